"""Times PyBullet's own calls, so that a benchmark can separate them from our overhead."""

import contextlib
import time
from collections.abc import Iterator
from unittest import mock

from robot_adb.sim.bullet.client import pybullet
from robot_adb.sim.bullet.engine import BulletEngine


@contextlib.contextmanager
def record_step_durations() -> Iterator[list[float]]:
    """Yield a list that receives the seconds of each `stepSimulation` call."""
    durations: list[float] = []
    step_simulation = pybullet.stepSimulation

    def time_step(client: int) -> None:
        start_time = time.perf_counter()
        step_simulation(client)
        durations.append(time.perf_counter() - start_time)

    with mock.patch.object(pybullet, "stepSimulation", time_step):
        yield durations


def measure_required_calls(engine: BulletEngine, substep_count: int) -> float:
    """Return the seconds, per arm and substep, of the calls that read the sensors and set the torques."""
    torques = tuple(engine.state.joint_torques[0].tolist())
    joint_ids = list(range(len(torques)))
    link_ids = [*joint_ids, len(joint_ids)]
    get_joint_states, set_torques = pybullet.getJointStates, pybullet.setJointMotorControlArray
    mode = pybullet.TORQUE_CONTROL
    seconds = 0.0
    for client, rows in engine.worlds.rows.items():
        bodies = engine.arm_ids[rows.start : rows.stop]
        for _ in range(substep_count):
            start_time = time.perf_counter()
            for body in bodies:
                get_joint_states(body, link_ids, client)
            for body in bodies:
                set_torques(body, joint_ids, mode, torques, torques, torques, torques, torques, client)
            seconds += time.perf_counter() - start_time
            pybullet.stepSimulation(client)
    return seconds / substep_count / len(engine.arm_ids)
