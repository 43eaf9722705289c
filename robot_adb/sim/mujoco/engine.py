"""The MuJoCo engine. All environments share one model, and each is loaded into it for its step."""

import contextlib
from collections.abc import Iterator

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from robot_adb.sim.engine import MAX_QUERY_DISTANCE, Controller, create_parameters, create_state
from robot_adb.sim.mujoco.model import TOOL_BIT, SceneModel
from robot_adb.sim.prop_layout import ANGULAR_VELOCITY, LINEAR_VELOCITY, POSITION, QUATERNION
from robot_adb.sim.scene import SceneSpec

XYZW_TO_WXYZ = [3, 0, 1, 2]
WXYZ_TO_XYZW = [1, 2, 3, 0]
# The fields that differ between environments.
DATA_FIELDS = ("qpos", "qvel", "qacc_warmstart", "mocap_pos", "mocap_quat")
MODEL_FIELDS = (
    *("geom_friction", "pair_friction", "dof_frictionloss", "body_mass", "body_inertia"),
    *("body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0"),
)


@contextlib.contextmanager
def _disable_log_file() -> Iterator[None]:
    """On a divergence MuJoCo writes MUJOCO_LOG.TXT in the working directory. The setting is process-wide."""
    previous, config = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    config.logto_file = False
    config.set()
    try:
        yield
    finally:
        previous.set()


class MujocoEngine:
    """Implements `Engine`."""

    def __init__(self, scene: SceneSpec, env_indices: range) -> None:
        self.state = create_state(scene, len(env_indices))
        self.parameters = create_parameters(scene, len(env_indices))
        self._joint_count = len(scene.arm.home)
        self._scene_model = SceneModel(scene)
        self.model = self._scene_model.model
        self.data = mujoco.MjData(self.model)
        fields = [getattr(self.data, name) for name in DATA_FIELDS]
        fields += [getattr(self.model, name) for name in MODEL_FIELDS]
        # Pairs of a live array and its saved copy for each environment.
        self._fields = [(field, np.repeat(field[None], len(env_indices), axis=0)) for field in fields]
        self._mean_inertias = np.full(len(env_indices), self.model.stat.meaninertia)
        self._loaded_enabled = b""

    @_disable_log_file()
    def step(self, substep_count: int, controller: Controller) -> None:
        model, data, joint_count = self.model, self.data, self._joint_count
        inner_steps = self._scene_model.inner_steps
        positions, velocities = data.qpos[:joint_count], data.qvel[:joint_count]
        applied_torques, sensor_data = data.qfrc_applied[:joint_count], data.sensordata
        for env_index, (joints, load) in enumerate(
            zip(self.state.joints, self.state.sensor_loads, strict=True)
        ):
            env_indices = range(env_index, env_index + 1)
            self._activate_env(env_index)
            for _ in range(substep_count):
                controller.before_substep(env_indices)
                self._apply_enabled(env_index)
                applied_torques[:] = self.state.joint_torques[env_index]
                load.fill(0.0)
                for _ in range(inner_steps):
                    mujoco.mj_step(model, data)
                    load += sensor_data
                load /= inner_steps
                joints[0] = positions
                joints[1] = velocities
                controller.after_substep(env_indices)
            self._save_env(env_index)
            for name in self.state.props:
                self._store_prop_state(env_index, name)

    def reset(self, mask: np.ndarray) -> None:
        model, data, scene_model = self.model, self.data, self._scene_model
        for env_index in mask.nonzero()[0].tolist():
            for geoms, friction in zip(
                scene_model.static_geoms, self.parameters.static_frictions[env_index], strict=True
            ):
                model.geom_friction[geoms, 0] = friction
            if self.state.props:
                self._load_prop_parameters(env_index)
            mujoco.mj_resetData(model, data)
            data.qpos[: self._joint_count], data.qvel[: self._joint_count] = self.state.joints[env_index]
            poses = self.parameters.static_poses[env_index]
            data.mocap_pos[scene_model.static_mocap_ids] = poses[:, :3]
            data.mocap_quat[scene_model.static_mocap_ids] = poses[:, 3:][:, XYZW_TO_WXYZ]
            for name in self.state.props:
                self._load_prop_state(env_index, name)
            self._save_env(env_index)

    def rebuild(self) -> None:
        mujoco.mj_resetData(self.model, self.data)

    def measure_tool_distance(self, env_index: int, body_index: int) -> float:
        self._activate_env(env_index)
        mujoco.mj_kinematics(self.model, self.data)
        return min(
            mujoco.mj_geomDistance(self.model, self.data, tool_geom, geom, MAX_QUERY_DISTANCE, None)
            for tool_geom in self._scene_model.tool_geoms
            for geom in self._scene_model.static_geoms[body_index]
        )

    def close(self) -> None:
        """The model and its data are freed with this object."""

    def _activate_env(self, env_index: int) -> None:
        for live, saved in self._fields:
            live[:] = saved[env_index]
        self.model.stat.meaninertia = self._mean_inertias[env_index]

    def _save_env(self, env_index: int) -> None:
        for live, saved in self._fields:
            saved[env_index] = live
        self._mean_inertias[env_index] = self.model.stat.meaninertia

    def _apply_enabled(self, env_index: int) -> None:
        enabled = self.parameters.static_enabled[env_index]
        if enabled.tobytes() != self._loaded_enabled:
            self._loaded_enabled = enabled.tobytes()
            affinities = self.model.geom_conaffinity
            for geoms, is_enabled in zip(self._scene_model.static_geoms, enabled.tolist(), strict=True):
                affinities[geoms] = affinities[geoms] & ~TOOL_BIT | (TOOL_BIT if is_enabled else 0)

    def _load_prop_parameters(self, env_index: int) -> None:
        model, scene_model = self.model, self._scene_model
        for name, parameters in self.parameters.props.items():
            layout = scene_model.layouts[name]
            for index, body in enumerate(scene_model.prop_bodies[name]):
                model.geom_friction[scene_model.prop_geoms[name][index], 0] = parameters.frictions[
                    env_index, index
                ]
                if layout.links[index].inertial:
                    model.body_mass[body] = mass = parameters.masses[env_index, index]
                    model.body_inertia[body] = layout.compute_moments(index, mass)
            dofs = model.jnt_dofadr[scene_model.prop_joints[name]]
            model.dof_frictionloss[dofs] = parameters.joint_frictions[env_index]
        products = model.geom_friction[model.pair_geom1, :1] * model.geom_friction[model.pair_geom2, :1]
        model.pair_friction[:, :2] = products.clip(mujoco.mjMINMU)
        mujoco.mj_setConst(model, self.data)

    def _load_prop_state(self, env_index: int, name: str) -> None:
        model, data = self.model, self.data
        state, layout = self.state.props[name][env_index], self._scene_model.layouts[name]
        root, joints = self._scene_model.prop_bodies[name][0], self._scene_model.prop_joints[name]
        data.qpos[model.jnt_qposadr[joints]] = state[layout.joint_positions]
        data.qvel[model.jnt_dofadr[joints]] = state[layout.joint_velocities]
        quaternion = state[QUATERNION][XYZW_TO_WXYZ]
        if layout.is_fixed[0]:
            data.mocap_pos[model.body_mocapid[root]] = state[POSITION]
            data.mocap_quat[model.body_mocapid[root]] = quaternion
            return
        # A free joint's angular velocity is in the body's frame.
        local_angular_velocity = Rotation.from_quat(state[QUATERNION]).apply(
            state[ANGULAR_VELOCITY], inverse=True
        )
        free_joint = data.joint(model.body_jntadr[root])
        free_joint.qpos = *state[POSITION], *quaternion
        free_joint.qvel = *state[LINEAR_VELOCITY], *local_angular_velocity

    def _store_prop_state(self, env_index: int, name: str) -> None:
        model, data = self.model, self.data
        state, layout = self.state.props[name][env_index], self._scene_model.layouts[name]
        root, joints = self._scene_model.prop_bodies[name][0], self._scene_model.prop_joints[name]
        state[layout.joint_positions] = data.qpos[model.jnt_qposadr[joints]]
        state[layout.joint_velocities] = data.qvel[model.jnt_dofadr[joints]]
        if not layout.is_fixed[0]:
            free_joint = data.joint(model.body_jntadr[root])
            state[POSITION] = free_joint.qpos[:3]
            state[QUATERNION] = free_joint.qpos[3:][WXYZ_TO_XYZW]
            state[LINEAR_VELOCITY] = free_joint.qvel[:3]
            mujoco.mju_rotVecQuat(state[ANGULAR_VELOCITY], free_joint.qvel[3:], free_joint.qpos[3:])
