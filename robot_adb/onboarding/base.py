"""The orientation of an arm's base, and the space that its fixed links occupy."""

import itertools

import numpy as np
from scipy.spatial.transform import Rotation

from robot_adb.description.arm import Arm
from robot_adb.description.meshes import get_readable_triangles

# The value of robot.base_rpy that turns each horizontal axis of the root link upwards.
QUARTER_TURN = round(np.pi / 2, 9)
UPRIGHT_RPY = {
    "+y": (QUARTER_TURN, 0.0, 0.0),
    "-y": (-QUARTER_TURN, 0.0, 0.0),
    "+x": (0.0, -QUARTER_TURN, 0.0),
    "-x": (0.0, QUARTER_TURN, 0.0),
}
MIN_AXIS_ALIGNMENT = 0.999
# As fractions of the arm's length: its minimum extent along the first axis, and a wall mount's height.
MIN_EXTENT_RATIO = 0.08
MIN_WALL_HEIGHT_RATIO = 0.25
# The minimum free height above the table.
MIN_FREE_HEIGHT_M = 0.15
RAY_GRID_SIZE = 7


def find_sideways_axis(arm: Arm) -> str | None:
    """Return a key of `UPRIGHT_RPY`, if the arm rises from its base along that axis and not along z."""
    poses = _get_joint_poses(arm)
    # The first joint may be a rail.
    index = int(arm.segments[0].prismatic)
    if index + 1 >= len(poses) or arm.segments[index].prismatic:
        return None
    axis = poses[index, :3, 2]
    column = int(np.abs(axis).argmax())
    if column == 2 or abs(axis[column]) < MIN_AXIS_ALIGNMENT:
        return None
    extents = poses[index + 1 :, column, 3] - arm.mount[column, 3]
    threshold = MIN_EXTENT_RATIO * _get_arm_length(arm)
    # The joint nearest the base decides, since the zero pose may fold the rest back.
    extent = next((value for value in extents if abs(value) > threshold), None)
    return None if extent is None else ("+" if extent > 0 else "-") + "xy"[column]


def is_wall_mounted(arm: Arm) -> bool:
    """Whether a sideways arm is high enough above the root link's origin to be a wall mount."""
    return bool(_get_joint_poses(arm)[0, 2, 3] > MIN_WALL_HEIGHT_RATIO * _get_arm_length(arm))


def _get_joint_poses(arm: Arm) -> np.ndarray:
    """Return (J, 4, 4) poses in the root link's frame, with every joint at zero."""
    return np.array(list(itertools.accumulate((segment.origin for segment in arm.segments), np.matmul)))


def _get_arm_length(arm: Arm) -> float:
    return float(sum(np.linalg.norm(segment.origin[:3, 3]) for segment in arm.segments[1:]))


class BaseGeometry:
    """The shapes that are fixed to the root link, such as a bench, in the axes of `robot.work_point`."""

    def __init__(self, arm: Arm, base_rpy: tuple[float, float, float]) -> None:
        rotation = Rotation.from_euler("xyz", base_rpy).as_matrix()
        self.mount_height = float(rotation[2] @ arm.mount[:3, 3])
        self._first_joint_height = float(rotation[2] @ arm.segments[0].origin[:3, 3])
        second_joint_height = rotation[2] @ _get_joint_poses(arm)[:2][-1, :3, 3]
        self.is_inverted = bool(
            second_joint_height < self.mount_height - MIN_EXTENT_RATIO * _get_arm_length(arm)
        )
        self._triangles = get_readable_triangles(arm.base_collisions) @ rotation.T

    def get_surface_height(self, work_point: tuple[float, float], radius: float) -> float:
        """Return the highest surface near `work_point` that is below the first joint, or -inf."""
        heights = np.concatenate([heights for heights, _ in self._cast_vertical_rays(work_point, radius)])
        return float(heights[heights <= self._first_joint_height + 1e-6].max(initial=-np.inf))

    def is_obstructed(self, work_point: tuple[float, float], work_height: float, radius: float) -> bool:
        """Whether the space above the table is inside a shape, or has less than `MIN_FREE_HEIGHT_M`."""
        for heights, normal_signs in self._cast_vertical_rays(work_point, radius):
            is_above = heights > work_height + 1e-3
            # From inside a solid, a ray leaves through more upward faces than it enters downward ones.
            if (
                normal_signs[is_above].sum() > 0
                or (heights[is_above] < work_height + MIN_FREE_HEIGHT_M).any()
            ):
                return True
        return False

    def _cast_vertical_rays(
        self, centre: tuple[float, float], radius: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each ray of a grid, the height of each hit and the sign of that face's normal z."""
        planar = self._triangles[:, :, :2] - centre
        is_near = (planar.min(axis=1) <= radius).all(axis=1) & (planar.max(axis=1) >= -radius).all(axis=1)
        planar = planar[is_near]
        corner_heights = self._triangles[is_near, :, 2]
        hits = []
        # The irregular shift keeps the rays off the edges of axis-aligned shapes.
        for point in itertools.product(np.linspace(-radius, radius, RAY_GRID_SIZE), repeat=2):
            vertices = planar - point - (1.3e-7, 2.9e-7)
            second = np.roll(vertices, -1, axis=1)
            third = np.roll(vertices, -2, axis=1)
            weights = second[..., 0] * third[..., 1] - second[..., 1] * third[..., 0]
            is_hit = (weights > 0).all(axis=1) | (weights < 0).all(axis=1)
            areas = weights[is_hit].sum(axis=1)
            hits.append(((weights[is_hit] * corner_heights[is_hit]).sum(axis=1) / areas, np.sign(areas)))
        return hits
