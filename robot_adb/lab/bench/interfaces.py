"""Latency of the user-facing interfaces: commands, start-up, the Gymnasium env and the VecEnv."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import robot_adb
from robot_adb.lab.bench.common import TASK, BenchmarkOptions, Metric, measure_interleaved, measure_seconds

ENV_STARTUP_SCRIPT = f"import robot_adb; robot_adb.make_env({TASK!r}).reset()"
VEC_ENV_STARTUP_SCRIPT = f"import robot_adb; robot_adb.make_vec_env({TASK!r}).reset()"


def run_benchmarks(options: BenchmarkOptions) -> Iterator[Metric]:
    yield from _measure_commands(options)
    yield from _measure_envs(options.select_size(3000, 20))


def _measure_commands(options: BenchmarkOptions) -> Iterator[Metric]:
    episode_count = options.select_size(1000, 4)
    commands = {
        "--help": "--help",
        "list": "list",
        f"eval of {episode_count:,} episodes": f"eval {TASK} --episodes {episode_count}",
        "demo --video, one episode": "demo --video demo.webm --episodes 1",
        "train for one rollout, start to video": f"train {TASK} --steps 1 --set episode.seconds=2",
    }
    programs = {name: ["-m", "robot_adb", *line.split()] for name, line in commands.items()}
    programs |= {
        "start-up to a reset env": ["-c", ENV_STARTUP_SCRIPT],
        "start-up to a reset VecEnv": ["-c", VEC_ENV_STARTUP_SCRIPT],
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, arguments in list(programs.items())[: options.select_size(len(programs), 3)]:
            call = partial(
                subprocess.run,
                [sys.executable, *arguments],
                cwd=temporary_directory,
                check=True,
                capture_output=True,
            )
            yield Metric(
                name,
                measure_interleaved({name: partial(measure_seconds, call)}, options.select_size(3, 1))[name],
                "s",
            )


def _measure_envs(step_count: int) -> Iterator[Metric]:
    policy = robot_adb.load_policy(TASK)
    with robot_adb.make_env(TASK, render_mode="rgb_array") as env:
        observation, _ = env.reset(seed=0)
        yield Metric(
            "Gymnasium env, reset",
            1e6 * measure_seconds(lambda: [env.reset() for _ in range(step_count)]) / step_count,
            "us",
        )
        actions = []
        env.reset(seed=0)
        for _ in range(step_count):
            actions.append(policy.predict(observation, deterministic=True)[0])
            observation, _, terminated, _, _ = env.step(actions[-1])
            observation = env.reset()[0] if terminated else observation
        env.reset(seed=0)
        seconds = measure_seconds(lambda: [env.reset() for action in actions if env.step(action)[2]])
        yield Metric("Gymnasium env, stepping", step_count / seconds, "steps/s")
        env.render()
        yield Metric(
            "Gymnasium env, render", 1e3 * measure_seconds(lambda: [env.render() for _ in range(5)]) / 5, "ms"
        )
    with closing(robot_adb.make_vec_env(TASK, seed=0)) as vec_env:
        first_observation = vec_env.reset()

        def run_policy() -> None:
            observation = first_observation
            for _ in range(step_count // 10):
                observation = vec_env.step(policy.predict(observation, deterministic=True)[0])[0]  # type: ignore[assignment]

        yield Metric(
            "VecEnv, stepping with policy.predict",
            step_count // 10 * vec_env.num_envs / measure_seconds(run_policy),
            "steps/s",
        )
