"""The boundary between a task and a physics engine. Arrays cross it, and no engine handle does.

Shapes use N environments, J arm joints and S static bodies. Poses are in the table's frame.
"""

from typing import NamedTuple, Protocol

import numpy as np

from robot_adb.sim.prop_layout import PropLayout
from robot_adb.sim.scene import SceneSpec

MAX_QUERY_DISTANCE = 0.01
IDENTITY_POSE = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)


class SimState(NamedTuple):
    """What changes during a step.

    joints         (N, 2, J) the arm's joint positions, then velocities
    joint_torques  (N, J)    applied in the next substep
    sensor_loads   (N, 6)    the wrench of the wrist on the tool, about the tool's centre, in its frame
    props          (N, k)    for each prop, with the columns of `PropLayout`. It is updated after `step`
    """

    joints: np.ndarray
    joint_torques: np.ndarray
    sensor_loads: np.ndarray
    props: dict[str, np.ndarray]


class PropParameters(NamedTuple):
    """`masses` and `frictions` are (N, links), and `joint_frictions` is (N, moving joints)."""

    masses: np.ndarray
    frictions: np.ndarray
    joint_frictions: np.ndarray


class SimParameters(NamedTuple):
    """What `reset` loads. `static_enabled` also applies before every substep.

    static_poses      (N, S, 7) position and xyzw quaternion
    static_frictions  (N, S)
    static_enabled    (N, S)    whether the tool collides with the body
    """

    static_poses: np.ndarray
    static_frictions: np.ndarray
    static_enabled: np.ndarray
    props: dict[str, PropParameters]


class Controller(Protocol):
    """An engine may take all substeps of some environments before it starts on others."""

    def before_substep(self, env_indices: range) -> None:
        """May change `static_enabled`."""

    def after_substep(self, env_indices: range) -> None:
        """Read `joints` and `sensor_loads`, and write `joint_torques`."""


class Engine(Protocol):
    """An environment's trajectory depends on its index in `env_indices`, and not on which others exist."""

    state: SimState
    parameters: SimParameters

    def __init__(self, scene: SceneSpec, env_indices: range) -> None: ...

    def step(self, substep_count: int, controller: Controller) -> None: ...

    def reset(self, mask: np.ndarray) -> None:
        """Load `state` and `parameters` where the (N,) `mask` is true, and clear those cached contacts."""

    def rebuild(self) -> None:
        """Discard all internal state, after a divergence. Every environment then needs a `reset`."""

    def measure_tool_distance(self, env_index: int, body_index: int) -> float:
        """Return the signed distance from the tool to a static body, up to `MAX_QUERY_DISTANCE`."""

    def close(self) -> None: ...


def create_state(scene: SceneSpec, env_count: int) -> SimState:
    joints = np.zeros((env_count, 2, len(scene.arm.home)))
    joints[:, 0] = scene.arm.home
    props = {}
    for name, model in scene.props.items():
        props[name] = np.zeros((env_count, PropLayout(model).joint_velocities.stop))
        props[name][:, : len(IDENTITY_POSE)] = IDENTITY_POSE
    return SimState(joints, np.zeros_like(joints[:, 0]), np.zeros((env_count, 6)), props)


def create_parameters(scene: SceneSpec, env_count: int) -> SimParameters:
    def repeat_rows(values: list[float]) -> np.ndarray:
        return np.tile(np.array(values, float), (env_count, 1))

    shape = env_count, len(scene.static_bodies)
    return SimParameters(
        static_poses=np.tile(IDENTITY_POSE, (*shape, 1)),
        static_frictions=repeat_rows([body.friction for body in scene.static_bodies.values()]),
        static_enabled=np.ones(shape, bool),
        props={
            name: PropParameters(
                masses=repeat_rows([link.inertial.mass if link.inertial else 0 for link in model.links]),
                frictions=repeat_rows([link.friction for link in model.links]),
                joint_frictions=repeat_rows([joint.friction for joint in PropLayout(model).joints.values()]),
            )
            for name, model in scene.props.items()
        },
    )
