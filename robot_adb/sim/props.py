"""A task's handle on one prop: an object, loaded from a URDF, that can move."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from robot_adb.description.shapes import create_yaw_pose, pose
from robot_adb.errors import create_unknown_name_error
from robot_adb.sim.prop_layout import ANGULAR_VELOCITY, LINEAR_VELOCITY, POSITION, QUATERNION, PropLayout
from robot_adb.sim.simulation import Simulation


class Prop:
    """Arrays are in the table's frame, as of the last control step. A pose is that of the root link.

    positions (N, 3), rotations (N, 3, 3), yaws (N,)
    twists          (N, 6) the linear velocity of the root's centre of mass, and its angular velocity
    angles, speeds  (N, J) of the moving joints, in the order of `joint_names`
    """

    def __init__(self, simulation: Simulation, name: str) -> None:
        self.model = simulation.scene.props[name]
        self._simulation = simulation
        self._layout = PropLayout(self.model)
        self._parameters = simulation.parameters.props[name]
        self._link_names = [link.name for link in self.model.links]
        self.joint_names = list(self._layout.joints)
        self.state = simulation.state.props[name]
        self.twists = self.state[:, LINEAR_VELOCITY.start : ANGULAR_VELOCITY.stop]
        self.angles = self.state[:, self._layout.joint_positions]
        self.speeds = self.state[:, self._layout.joint_velocities]
        for env_index in range(simulation.env_count):
            self.place(env_index, (0.0, 0.0, 0.0))

    @property
    def rotations(self) -> np.ndarray:
        principal_axes = self._layout.inertial_frames[0][:3, :3]
        return Rotation.from_quat(self.state[:, QUATERNION]).as_matrix() @ principal_axes.T

    @property
    def positions(self) -> np.ndarray:
        centre = self._layout.inertial_frames[0][:3, 3]
        return self.state[:, POSITION] - (self.rotations @ centre if centre.any() else 0)

    @property
    def yaws(self) -> np.ndarray:
        rotations = self.rotations
        return np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0])

    # The manual shows these parameters' names, so `env` is an environment's index here.
    def place(
        self, env: int, position: ArrayLike, yaw: float = 0.0, angles: Mapping[str, float] = {}
    ) -> None:
        """Put it at rest. A joint not in `angles` follows its leader, or is as near zero as it can be."""
        frame = pose(position) @ create_yaw_pose(yaw) @ self._layout.inertial_frames[0]
        self.state[env] = 0.0
        self.state[env, POSITION] = frame[:3, 3]
        self.state[env, QUATERNION] = Rotation.from_matrix(frame[:3, :3]).as_quat()
        positions = {name: joint.default_position for name, joint in self._layout.joints.items()}
        positions.update(angles)
        for name, (leader, multiplier, offset) in self._layout.mimics.items():
            positions[name] = angles.get(name, multiplier * positions[leader] + offset)
        for name, angle in positions.items():
            self.angles[env, _find_index("joint", name, self.joint_names)] = angle
        self._simulation.mark_modified(env)

    def set_mass(self, env: int, link: str, mass: float) -> None:
        """The link's inertia scales with its mass."""
        link_index = _find_index("link", link, self._link_names)
        if self.model.links[link_index].inertial is None:
            moving_links = [each.name for each in self.model.links if each.inertial]
            raise create_unknown_name_error("link that moves", link, moving_links)
        self._set_parameter(self._parameters.masses, env, link_index, mass)

    def set_friction(self, env: int, link: str, friction: float) -> None:
        """It is multiplied by the other surface's: 1 for the tool, and 0.5 for the table."""
        link_index = _find_index("link", link, self._link_names)
        self._set_parameter(self._parameters.frictions, env, link_index, friction)

    def set_joint_friction(self, env: int, joint: str, resistance: float) -> None:
        """`resistance` is the torque, or force, that is needed to move the joint."""
        joint_index = _find_index("joint", joint, self.joint_names)
        self._set_parameter(self._parameters.joint_frictions, env, joint_index, resistance)

    def compute_frames(self, env_index: int) -> list[np.ndarray]:
        """Return each link's pose."""
        frames = [pose(self.positions[env_index], self.rotations[env_index])]
        angles = dict(zip(self.joint_names, self.angles[env_index], strict=True))
        for link in self.model.links:
            if joint := link.joint:
                frames.append(
                    frames[link.parent] @ joint.origin @ joint.compute_transform(angles.get(joint.name, 0))
                )
        return frames

    def _set_parameter(self, values: np.ndarray, env_index: int, column: int, value: float) -> None:
        if values[env_index, column] != value:
            values[env_index, column] = value
            self._simulation.mark_modified(env_index)


def _find_index(kind: str, name: str, names: list[str]) -> int:
    if name not in names:
        raise create_unknown_name_error(kind, name, names)
    return names.index(name)
