"""One prop of the scene, with a copy in each environment."""

from typing import Any, NamedTuple

import numpy as np

from robot_adb.description.prop import PropModel
from robot_adb.description.shapes import Shape, pose
from robot_adb.sim.bullet.client import pybullet, split_pose
from robot_adb.sim.bullet.joint_couplings import ROTOR_GEAR_RATIO, attach_damping_rotor, attach_mimic_joint
from robot_adb.sim.bullet.world import CollisionGroup, Slot, Worlds
from robot_adb.sim.engine import PropParameters
from robot_adb.sim.prop_layout import ANGULAR_VELOCITY, LINEAR_VELOCITY, POSITION, QUATERNION, PropLayout

_JOINT_TYPES = {
    "prismatic": pybullet.JOINT_PRISMATIC,
    "revolute": pybullet.JOINT_REVOLUTE,
    "continuous": pybullet.JOINT_REVOLUTE,
}
_ARM_AND_TOOL = CollisionGroup.ARM | CollisionGroup.TOOL
_PROP_GROUPS = CollisionGroup.OBSTACLE | CollisionGroup.PROP
_FIXED_LINK_FILTER = _PROP_GROUPS, _ARM_AND_TOOL | CollisionGroup.MOVING_PROP
_MOVING_LINK_FILTER = _PROP_GROUPS | CollisionGroup.MOVING_PROP, _ARM_AND_TOOL | CollisionGroup.OBSTACLE


class _LinkRow(NamedTuple):
    """A link for `createMultiBody`. `parent` is the index of a row, or -1 for the base."""

    parent: int
    origin: np.ndarray
    joint_type: int = pybullet.JOINT_FIXED
    axis: tuple[float, ...] = (0, 0, 1)
    mass: float = 0.0
    inertial_frame: np.ndarray = pose()
    shape: Shape | None = None


class BulletProp:
    """A Bullet link holds one shape, so each shape has a massless link. So has each damped joint's rotor."""

    def __init__(
        self, worlds: Worlds, model: PropModel, state: np.ndarray, parameters: PropParameters
    ) -> None:
        self._slots = worlds.slots
        self._layout = layout = PropLayout(model)
        self._state = state
        self._parameters = parameters
        self._loaded = PropParameters(*(np.full_like(values, np.nan) for values in parameters))
        self._shape_owners = [index for index, link in enumerate(model.links) for _ in link.collisions]
        damped_joints = [name for name, joint in layout.joints.items() if joint.damping > 0]
        rows = _list_link_rows(layout, damped_joints)
        self._bodies = [_create_body(worlds, slot, layout, rows) for slot in self._slots]

        # Bullet renumbers links depth first, and names each "link" plus the number of its row.
        body, client = self._bodies[0], self._slots[0].client
        infos = [pybullet.getJointInfo(body, index, client) for index in range(len(rows))]
        self._link_ids = [-1, *(info[0] for info in sorted(infos[1:], key=lambda info: int(info[12][4:])))]
        first_rotor = len(model.links) + len(self._shape_owners)
        self._shape_ids = self._link_ids[len(model.links) : first_rotor]
        self._rotor_ids = dict(zip(damped_joints, self._link_ids[first_rotor:], strict=True))
        self._joint_ids = {name: self._link_ids[index] for name, index in layout.joint_links.items()}
        for env_index in range(len(self._slots)):
            self._configure_body(env_index)

    def load(self, env_index: int) -> None:
        """Apply the parameters and the state, and clear the cached contacts."""
        self._load_parameters(env_index)
        body, slot, state = self._bodies[env_index], self._slots[env_index], self._state[env_index]
        client = slot.client
        pybullet.resetBasePositionAndOrientation(
            body, state[POSITION] + slot.origin, state[QUATERNION], client
        )
        pybullet.resetBaseVelocity(body, state[LINEAR_VELOCITY], state[ANGULAR_VELOCITY], client)
        angles, speeds = state[self._layout.joint_positions], state[self._layout.joint_velocities]
        for (name, joint_id), angle, speed in zip(self._joint_ids.items(), angles, speeds, strict=True):
            pybullet.resetJointState(body, joint_id, angle, speed, client)
            if name in self._rotor_ids:
                pybullet.resetJointState(body, self._rotor_ids[name], 0.0, ROTOR_GEAR_RATIO * speed, client)
        for owner, shape_id in zip(self._shape_owners, self._shape_ids, strict=True):
            group, mask = _FIXED_LINK_FILTER if self._layout.is_fixed[owner] else _MOVING_LINK_FILTER
            pybullet.setCollisionFilterGroupMask(body, shape_id, group, mask, client)

    def store_state(self) -> None:
        joint_ids = list(self._joint_ids.values())
        for body, slot, state in zip(self._bodies, self._slots, self._state, strict=True):
            position, quaternion = pybullet.getBasePositionAndOrientation(body, slot.client)
            linear, angular = pybullet.getBaseVelocity(body, slot.client)
            joints = pybullet.getJointStates(body, joint_ids, slot.client) if joint_ids else ()
            state[:] = (
                *position,
                *quaternion,
                *linear,
                *angular,
                *(j[0] for j in joints),
                *(j[1] for j in joints),
            )
            state[POSITION] -= slot.origin

    def _load_parameters(self, env_index: int) -> None:
        masses, frictions, joint_frictions = (
            {
                int(index): float(values[env_index, index])
                for index in np.flatnonzero(values[env_index] != loaded[env_index])
            }
            for values, loaded in zip(self._parameters, self._loaded, strict=True)
        )
        for values, loaded in zip(self._parameters, self._loaded, strict=True):
            loaded[env_index] = values[env_index]
        for index, mass in masses.items():
            if self._layout.links[index].inertial:
                moments = self._layout.compute_moments(index, mass).tolist()
                # Setting the mass recomputes the inertia, so that needs a second call.
                self._change_dynamics(env_index, self._link_ids[index], mass=mass)
                self._change_dynamics(env_index, self._link_ids[index], localInertiaDiagonal=moments)
        for owner, shape_id in zip(self._shape_owners, self._shape_ids, strict=True):
            if owner in frictions:
                self._change_dynamics(env_index, shape_id, lateralFriction=frictions[owner])
        body, client = self._bodies[env_index], self._slots[env_index].client
        for index, force in joint_frictions.items():
            joint_id = list(self._joint_ids.values())[index]
            pybullet.setJointMotorControl2(
                body, joint_id, pybullet.VELOCITY_CONTROL, force=force, physicsClientId=client
            )

    def _configure_body(self, env_index: int) -> None:
        body, client = self._bodies[env_index], self._slots[env_index].client
        joint_ids = self._joint_ids
        self._change_dynamics(env_index, -1, linearDamping=0, angularDamping=0)
        for name, (lower, upper) in self._layout.joint_limits.items():
            self._change_dynamics(env_index, joint_ids[name], jointLowerLimit=lower, jointUpperLimit=upper)
        for name, rotor_id in self._rotor_ids.items():
            attach_damping_rotor(client, body, joint_ids[name], rotor_id, self._layout.joints[name].damping)
        for name, (leader, multiplier, offset) in self._layout.mimics.items():
            attach_mimic_joint(client, body, joint_ids[name], joint_ids[leader], multiplier, offset)

    def _change_dynamics(self, env_index: int, link_id: int, **dynamics: Any) -> None:
        client = self._slots[env_index].client
        pybullet.changeDynamics(self._bodies[env_index], link_id, physicsClientId=client, **dynamics)


def _list_link_rows(layout: PropLayout, damped_joints: list[str]) -> list[_LinkRow]:
    """Return a row for each link, then for each shape, then for each rotor."""
    # The first row replaces the root as a parent. Bullet treats a link that is fixed to link 0 of a fixed
    # base as static, even if link 0 moves.
    rows = [_LinkRow(-1, pose())]
    for link, inertial_frame in zip(layout.links[1:], layout.inertial_frames[1:], strict=True):
        assert link.joint is not None
        joint_type = _JOINT_TYPES.get(link.joint.kind, pybullet.JOINT_FIXED)
        mass = link.inertial.mass if link.inertial else 0
        rows.append(
            _LinkRow(link.parent, link.joint.origin, joint_type, tuple(link.joint.axis), mass, inertial_frame)
        )
    for index, link in enumerate(layout.links):
        rows += [_LinkRow(index, part.pose, shape=part.shape) for part in link.collisions]
    for name in damped_joints:
        joint, parent = layout.joints[name], layout.links[layout.joint_links[name]].parent
        rows.append(_LinkRow(parent, joint.origin, pybullet.JOINT_REVOLUTE, tuple(joint.axis)))
    return rows


def _create_body(worlds: Worlds, slot: Slot, layout: PropLayout, rows: list[_LinkRow]) -> int:
    root_inertial = layout.links[0].inertial
    root_position, root_quaternion = split_pose(layout.inertial_frames[0])
    positions, quaternions = zip(*(split_pose(row.origin) for row in rows), strict=True)
    centres, principal_axes = zip(*(split_pose(row.inertial_frame) for row in rows), strict=True)
    return pybullet.createMultiBody(
        baseMass=root_inertial.mass if root_inertial else 0,
        baseInertialFramePosition=root_position,
        baseInertialFrameOrientation=root_quaternion,
        linkMasses=[row.mass for row in rows],
        linkCollisionShapeIndices=[
            worlds.get_shape_id(slot.client, row.shape) if row.shape else -1 for row in rows
        ],
        linkVisualShapeIndices=[-1] * len(rows),
        linkPositions=positions,
        linkOrientations=quaternions,
        linkInertialFramePositions=centres,
        linkInertialFrameOrientations=principal_axes,
        linkParentIndices=[row.parent + 1 for row in rows],
        linkJointTypes=[row.joint_type for row in rows],
        linkJointAxis=[row.axis for row in rows],
        physicsClientId=slot.client,
    )
