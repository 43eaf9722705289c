"""The PyBullet engine."""

import itertools
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from robot_adb.control.jit import compile_kernel
from robot_adb.sim.bullet.arm_body import create_arms
from robot_adb.sim.bullet.client import pybullet
from robot_adb.sim.bullet.prop_body import BulletProp
from robot_adb.sim.bullet.static_body import BulletStaticBody
from robot_adb.sim.bullet.world import CollisionGroup, Worlds
from robot_adb.sim.engine import Controller, create_parameters, create_state
from robot_adb.sim.scene import SceneSpec


class BulletEngine:
    """Implements `Engine`."""

    def __init__(self, scene: SceneSpec, env_indices: range) -> None:
        self._scene = scene
        self._env_indices = env_indices
        self._tool_link = len(scene.arm.home)
        self.state = create_state(scene, len(env_indices))
        self.parameters = create_parameters(scene, len(env_indices))
        self._loaded_enabled = self.parameters.static_enabled.copy()
        self._build_worlds()

    def step(self, substep_count: int, controller: Controller) -> None:
        """One world takes all of its substeps before the next, so that it stays in the processor's cache."""
        self.worlds.apply_contact_threshold()
        for step_world in self._world_steppers:
            step_world(substep_count, controller)
        for prop in self._props:
            prop.store_state()

    def reset(self, mask: np.ndarray) -> None:
        links = list(range(self._tool_link))
        for env_index in mask.nonzero()[0].tolist():
            positions, velocities = self.state.joints[env_index, :, :, None].tolist()
            client = self.worlds.slots[env_index].client
            pybullet.resetJointStatesMultiDof(self.arm_ids[env_index], links, positions, velocities, client)
            self._set_tool_mask(env_index)
            poses = self.parameters.static_poses[env_index].tolist()
            frictions = self.parameters.static_frictions[env_index].tolist()
            for body, body_pose, friction in zip(self._static_bodies, poses, frictions, strict=True):
                body.load(env_index, body_pose, friction)
            for prop in self._props:
                prop.load(env_index)

    def rebuild(self) -> None:
        """Bullet permanently disables a body whose pose has been NaN."""
        self.close()
        self._build_worlds()

    def measure_tool_distance(self, env_index: int, body_index: int) -> float:
        return self._static_bodies[body_index].measure_distance(
            env_index, self.arm_ids[env_index], self._tool_link
        )

    def close(self) -> None:
        self.worlds.close()

    def _build_worlds(self) -> None:
        scene = self._scene
        with tempfile.TemporaryDirectory() as mesh_directory:
            self.worlds = worlds = Worlds(scene, self._env_indices, Path(mesh_directory))
            self.arm_ids = create_arms(worlds, scene)
            self._static_bodies = [
                BulletStaticBody(worlds, body, index)
                for index, body in enumerate(scene.static_bodies.values())
            ]
            self._static_groups = [body.group for body in self._static_bodies]
            self._props = [
                BulletProp(worlds, model, self.state.props[name], self.parameters.props[name])
                for name, model in scene.props.items()
            ]
        self._world_steppers = [
            self._create_world_stepper(client, rows) for client, rows in worlds.rows.items()
        ]

    def _set_tool_mask(self, env_index: int) -> None:
        """Apply `static_enabled`. This also clears the tool's cached contacts."""
        self._loaded_enabled[env_index] = enabled = self.parameters.static_enabled[env_index]
        mask = sum(itertools.compress(self._static_groups, enabled.tolist()), int(CollisionGroup.PROP))
        client = self.worlds.slots[env_index].client
        pybullet.setCollisionFilterGroupMask(
            self.arm_ids[env_index], self._tool_link, CollisionGroup.TOOL, mask, client
        )

    def _create_world_stepper(self, client: int, env_indices: range) -> Callable[[int, Controller], None]:
        """Return the innermost loop for one world, with every lookup done in advance."""
        rows = slice(env_indices.start, env_indices.stop)
        bodies = self.arm_ids[rows]
        joint_ids = list(range(self._tool_link))
        link_ids = [*joint_ids, self._tool_link]
        # A row holds each link's joint position, then the sensor's wrench.
        readings = np.zeros((len(bodies), len(link_ids) + 6))
        pack_readings = struct.Struct(f"{readings.shape[1]}d").pack_into
        unpack_torques = struct.Struct(f"{len(joint_ids)}d").iter_unpack
        pack_arguments: list[tuple[int, list]] = [
            (body, [row.data, 0]) for body, row in zip(bodies, readings, strict=True)
        ]
        hz = float(self._scene.physics_hz)
        joints, sensor_loads = self.state.joints[rows], self.state.sensor_loads[rows]
        torques = self.state.joint_torques[rows].data
        enabled, loaded_enabled = self.parameters.static_enabled[rows], self._loaded_enabled[rows]
        set_torques, get_joint_states = pybullet.setJointMotorControlArray, pybullet.getJointStates
        mode = pybullet.TORQUE_CONTROL

        def step_world(substep_count: int, controller: Controller) -> None:
            before_substep, after_substep = controller.before_substep, controller.after_substep
            for _ in range(substep_count):
                before_substep(env_indices)
                if enabled.tobytes() != loaded_enabled.tobytes():
                    for row in (enabled != loaded_enabled).any(axis=1).nonzero()[0].tolist():
                        self._set_tool_mask(env_indices[row])
                for body, forces in zip(bodies, unpack_torques(torques)):  # noqa: B905 (a keyword is slower)
                    # Torque control ignores the other four lists, and keywords would cost a third more.
                    set_torques(body, joint_ids, mode, forces, forces, forces, forces, forces, client)
                pybullet.stepSimulation(client)
                for body, destination in pack_arguments:
                    values = destination.copy()
                    for state in get_joint_states(body, link_ids, client):
                        values.append(state[0])
                    values += state[2]  # the last link is the tool
                    pack_readings(*values)
                _store_readings(readings, hz, joints, sensor_loads)
                after_substep(env_indices)

        return step_world


@compile_kernel
def _store_readings(readings: np.ndarray, hz: float, joints: np.ndarray, sensor_loads: np.ndarray) -> None:
    joint_count = joints.shape[2]
    for arm in range(len(joints)):
        for j in range(joint_count):
            # Bullet advances a joint by its new velocity times the timestep, so this difference is exact.
            joints[arm, 1, j] = (readings[arm, j] - joints[arm, 0, j]) * hz
            joints[arm, 0, j] = readings[arm, j]
        for axis in range(6):
            sensor_loads[arm, axis] = readings[arm, joint_count + 1 + axis]
