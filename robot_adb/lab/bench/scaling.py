"""The terms of a model of training time, which predicts the optimal number of workers.

One step of N environments on W workers takes

    fixed + arm N / W + message W + learner N
"""

import math
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from robot_adb.lab.bench.common import (
    ActionReplay,
    BenchmarkOptions,
    Metric,
    measure_interleaved,
    measure_seconds,
)
from robot_adb.lab.bench.throughput import create_default_model
from robot_adb.parallel.pool import MIN_TIMEOUT_SECONDS


def run_benchmarks(options: BenchmarkOptions) -> Iterator[Metric]:
    round_count = options.select_size(5, 1)
    step_count = options.select_size(60, 3)
    step_seconds = {}
    for env_count in (4, 64):
        with closing(ActionReplay(env_count, 1, step_count, options.ray)) as replay:
            step_seconds[env_count] = (
                env_count * measure_interleaved({"": replay.measure_seconds_per_env_step}, round_count)[""]
            )
    arm = (step_seconds[64] - step_seconds[4]) / 60
    with closing(ActionReplay(32, 2, step_count, options.ray)) as replay:
        measured = 32 * measure_interleaved({"": replay.measure_seconds_per_env_step}, round_count)[""]
        message = _measure_message_seconds(replay, options.select_size(500, 5))
    learner = _measure_learner_seconds(options)
    fixed = max(step_seconds[4] - 4 * arm - (message if options.ray else 0), 0)
    for name, seconds in {"fixed": fixed, "arm": arm, "message": message, "learner": learner}.items():
        yield Metric(name, 1e6 * seconds, "us")
    yield Metric("stepping 32 envs on 2 workers, modelled", 1e3 * (fixed + 16 * arm + 2 * message), "ms")
    yield Metric("stepping 32 envs on 2 workers, measured", 1e3 * measured, "ms")
    for env_count in (32, 256, 1024):
        worker_count = min(env_count, max(1, round(math.sqrt(arm * env_count / message))))
        peak_rate = env_count / (
            fixed + arm * env_count / worker_count + message * worker_count + learner * env_count
        )
        yield Metric(f"modelled peak for {env_count} envs, at {worker_count} workers", peak_rate, "steps/s")


def _measure_message_seconds(replay: ActionReplay, call_count: int) -> float:
    """Return the median round-trip time of a call that returns observations and runs no physics."""
    worker = replay.pool.workers[-1]
    fractions = [0.0] * (replay.pool.env_count // replay.pool.worker_count)

    def call_worker() -> None:
        worker.send("advance_episode_time", fractions)
        worker.receive(MIN_TIMEOUT_SECONDS)

    return float(np.median([measure_seconds(call_worker) for _ in range(call_count)]))


def _measure_learner_seconds(options: BenchmarkOptions) -> float:
    model = create_default_model(0, options.device)
    assert model.env is not None
    with closing(model.env):
        model.learn(1)
    return model.measure_seconds_per_iteration(model.device) / (model.n_steps * model.n_envs)
