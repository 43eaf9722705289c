"""The simulator alone: its overhead, how it scales with workers and environments, and its memory."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing

from robot_adb.config.arm_settings import POLICY_HZ
from robot_adb.envs.arm_batch import ArmBatchEnv
from robot_adb.lab.bench.common import TASK, ActionReplay, BenchmarkOptions, Metric, measure_interleaved
from robot_adb.parallel.worker import InProcessWorker
from robot_adb.sim.bullet.engine import BulletEngine
from robot_adb.sim.bullet.profiling import measure_required_calls, record_step_durations

MEMORY_PROBE = """
import sys, psutil, robot_adb
env = robot_adb.make_vec_env(sys.argv[1], int(sys.argv[2]), workers=2, seed=0)
robot_adb.FactorizedPPO("PrivilegedPolicy", env, n_steps=8, device="cpu").learn(16 * env.num_envs)
print(sum(each.memory_info().rss for each in [psutil.Process(), *psutil.Process().children()]))
"""


def run_benchmarks(options: BenchmarkOptions) -> Iterator[Metric]:
    rounds = options.select_size(9, 1)
    for env_count in (16, 32, 128)[: options.select_size(3, 1)]:
        yield from _measure_overhead(env_count, options.select_size(2048, 64) // env_count, rounds)
    for env_count in (32, 256)[: options.select_size(2, 1)]:
        step_count = options.select_size(4096, 64) // env_count
        with (
            closing(ActionReplay(env_count, 1, step_count)) as one,
            closing(ActionReplay(env_count, 2, step_count)) as two,
        ):
            cost = measure_interleaved(
                {"one": one.measure_seconds_per_env_step, "two": two.measure_seconds_per_env_step}, rounds
            )
        yield Metric(f"two workers, {env_count} envs", 1 / cost["two"], "steps/s")
        yield Metric(f"two workers, {env_count} envs, simulated time", 1 / cost["two"] / POLICY_HZ, "s/s")
        yield Metric(f"two workers over one, {env_count} envs", cost["one"] / cost["two"], "x")
    for env_count in (32, 128, 512, 1024)[: options.select_size(4, 1)]:
        with closing(ActionReplay(env_count, 2, options.select_size(8192, 64) // env_count)) as replay:
            cost = measure_interleaved(
                {"step": replay.measure_seconds_per_env_step}, options.select_size(3, 1)
            )
        yield Metric(f"cost per step, two workers, {env_count} envs", 1e6 * cost["step"], "us")
    env_count = options.select_size(256, 8)
    used_bytes = json.loads(
        subprocess.check_output([sys.executable, "-P", "-c", MEMORY_PROBE, TASK, str(env_count)])
    )
    yield Metric(f"memory while training, all processes, {env_count} envs", used_bytes / 1e9, "GB")


def _measure_overhead(env_count: int, step_count: int, rounds: int) -> Iterator[Metric]:
    with closing(ActionReplay(env_count, 1, step_count)) as replay:
        (worker,) = replay.pool.workers
        assert isinstance(worker, InProcessWorker) and isinstance(worker.target, ArmBatchEnv)
        engine = worker.target.arms.simulation.engine
        assert isinstance(engine, BulletEngine)
        substep_count = worker.target.settings.physics.hz // POLICY_HZ
        engine_seconds: list[float] = []

        def measure_overhead() -> float:
            with record_step_durations() as durations:
                total_seconds = replay.measure_seconds_per_env_step()
            engine_seconds.append(sum(durations) / replay.env_steps / substep_count)
            return total_seconds / substep_count - engine_seconds[-1]

        measurements = {
            "overhead": measure_overhead,
            "engine": lambda: engine_seconds[-1],
            "calls": lambda: measure_required_calls(engine, substep_count),
        }
        cost = measure_interleaved(measurements, rounds)
    scope = f"per arm and physics step, {env_count} arms"
    yield Metric(f"inside stepSimulation, {scope}", 1e6 * cost["engine"], "us")
    yield Metric(f"overhead, {scope}", 1e6 * cost["overhead"], "us")
    yield Metric(f"PyBullet reads and torques, {scope}", 1e6 * cost["calls"], "us")
    yield Metric(f"overhead divided by those calls, {env_count} arms", cost["overhead"] / cost["calls"], "x")
