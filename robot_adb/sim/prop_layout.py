"""The indices and frames of a prop that the engines and the task's handle must agree on."""

import numpy as np

from robot_adb.description.elements import MOVABLE_JOINT_TYPES
from robot_adb.description.mimic import resolve_mimic
from robot_adb.description.prop import PropModel
from robot_adb.description.shapes import pose

# Columns of a prop's state. The joints' positions follow, and then their velocities.
POSITION, QUATERNION, LINEAR_VELOCITY, ANGULAR_VELOCITY = (
    slice(0, 3),
    slice(3, 7),
    slice(7, 10),
    slice(10, 13),
)
ROOT_STATE_SIZE = 13
MIN_MOMENT = 1e-9
# Replaces the infinite side of a one-sided limit.
MAX_JOINT_POSITION = 1e9


class PropLayout:
    """The root's state is that of its centre of mass and principal axes, with an xyzw quaternion.

    joints           the moving joints by name, in the order of the state's columns
    joint_links      the index of each one's child link
    joint_limits     the finite range of each one that has a limit
    mimics           the leader, multiplier and offset of each one that follows another
    inertial_frames  each link's centre of mass and principal axes, in its own frame
    is_fixed         whether each link is rigidly attached to the world
    """

    def __init__(self, model: PropModel) -> None:
        self.links = links = model.links
        moving = {
            index: link.joint
            for index, link in enumerate(links)
            if link.joint and link.joint.kind in MOVABLE_JOINT_TYPES
        }
        self.joints = {joint.name: joint for joint in moving.values()}
        self.joint_links = {joint.name: index for index, joint in moving.items()}
        self.joint_limits = {
            name: np.clip([joint.lower, joint.upper], -MAX_JOINT_POSITION, MAX_JOINT_POSITION)
            for name, joint in self.joints.items()
            if joint.lower <= joint.upper and np.isfinite([joint.lower, joint.upper]).any()
        }
        mimics = {name: resolve_mimic(self.joints, name) for name in self.joints}
        self.mimics = {name: mimic for name, mimic in mimics.items() if mimic[0] != name}
        self.inertial_frames = [
            pose(link.inertial.centre, link.inertial.compute_principal_axes()[1]) if link.inertial else pose()
            for link in links
        ]
        self.is_fixed = [link.inertial is None and links[0].inertial is None for link in links]
        self.joint_positions = slice(ROOT_STATE_SIZE, ROOT_STATE_SIZE + len(self.joints))
        self.joint_velocities = slice(self.joint_positions.stop, ROOT_STATE_SIZE + 2 * len(self.joints))

    def compute_moments(self, link_index: int, mass: float) -> np.ndarray:
        """Return a link's principal moments of inertia, scaled to `mass`."""
        inertial = self.links[link_index].inertial
        assert inertial is not None
        return inertial.compute_principal_axes()[0].clip(MIN_MOMENT) * mass / inertial.mass
