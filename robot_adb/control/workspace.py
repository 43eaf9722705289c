"""Measures a mounted arm's reach, clearance and load over a task's workspace."""

from typing import NamedTuple

import numpy as np

from robot_adb.control.mount import MountedArm
from robot_adb.errors import InputError

# The characteristic length: metres of tip travel that are weighted like one radian of rotation.
CHARACTERISTIC_LENGTH = 0.15
# An arm with less is at a singularity.
MIN_DEXTERITY = 0.005


class Workspace(NamedTuple):
    """An upright cylinder about the table's origin. A plate of this half-width lies below z = 0."""

    reach: float
    lowest: float
    highest: float
    tilt: float
    yaw: float
    plate: float

    def sample_tips(self) -> np.ndarray:
        """Return tip coordinates around the rim at both heights, and tilted each way at the centre."""
        ring = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
        rim = [
            (*(self.reach * direction), z, 0, 0)
            for direction in ring
            for z in (max(self.lowest, 0), self.highest)
        ]
        return np.array(
            [(0, 0, self.lowest, 0, 0), *rim, *((0, 0, 0, *(self.tilt * direction)) for direction in ring)]
        )


class WorkspaceMetrics(NamedTuple):
    """Each metric's worst value over the workspace, and the joints that limit the first and the last.

    limit_margin  to a joint limit
    clearance     of the arm, over the table and the plate
    dexterity     the least singular value of the Jacobian, in metres per radian. It is zero at a singularity
    load          the fraction of a joint's effort limit that gravity takes
    """

    limit_margin: float
    clearance: float
    dexterity: float
    load: float
    tightest_joint: str
    weakest_joint: str


def evaluate_workspace(mounted: MountedArm, space: Workspace) -> WorkspaceMetrics | None:
    """Return None if part of the workspace is out of reach."""
    try:
        poses = [mounted.solve_ik(tip) for tip in space.sample_tips()]
        poses += [mounted.solve_ik(np.zeros(5), yaw) for yaw in (-space.yaw, space.yaw) if yaw]
    except InputError:
        return None
    segments = mounted.arm.segments
    margins = np.min([mounted.compute_limit_margins(angles) for angles in poses], axis=0)
    torques = np.max([np.abs(mounted.compute_gravity_torques(angles)) for angles in poses[1:9:2]], axis=0)
    loads = torques / np.array([segment.effort for segment in segments])
    return WorkspaceMetrics(
        limit_margin=float(margins.min()),
        clearance=min(compute_clearance(mounted, angles, space.plate) for angles in poses),
        dexterity=min(compute_dexterity(mounted, angles) for angles in poses),
        load=float(loads.max()),
        tightest_joint=segments[margins.argmin()].joint,
        weakest_joint=segments[loads.argmax()].joint,
    )


def compute_dexterity(mounted: MountedArm, angles: np.ndarray) -> float:
    jacobian = mounted.compute_jacobian(angles) * np.repeat([1, CHARACTERISTIC_LENGTH], 3)[:, None]
    return float(np.linalg.svd(jacobian, compute_uv=False)[-1])


def compute_clearance(mounted: MountedArm, angles: np.ndarray, plate: float) -> float:
    """Return the arm's distance to the table and the plate. Like the engines, it skips the first segment."""
    table, gaps = mounted.table, [np.inf]
    half_table = np.array(table.shape.size[:2]) / 2  # type: ignore[union-attr]
    frames = mounted.compute_frames(angles)
    for index, segment in enumerate(mounted.arm.segments[1:], start=1):
        local_points = np.zeros((1, 3)) if segment.hull is None else segment.hull.points
        points = local_points @ frames[index, :3, :3].T + frames[index, :3, 3]
        # A long link can cross an edge between its corners.
        points = np.concatenate([points, (points + points.mean(axis=0)) / 2])
        for centre, half_width, top in ((table.pose[:2, 3], half_table, mounted.table_top), (0, plate, 0)):
            lateral_gap = (np.abs(points[:, :2] - centre) - half_width).max(axis=1)
            gaps.append(np.maximum(lateral_gap, points[:, 2] - top).min())
    return float(min(gaps))
