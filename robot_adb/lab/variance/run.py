"""Runs the variance study on a task and a named policy."""

import sys
from pathlib import Path
from typing import Any

from robot_adb.config.run_settings import RunSettings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.lab.variance.study import ENV_COUNT, study_variance
from robot_adb.parallel.pool import EnvPool
from robot_adb.runs.agents import load_compatible_policy, load_compatible_run
from robot_adb.runs.model import create_model


def run_variance_study(
    settings: RunSettings,
    policy: str | Path | None,
    state_count: int,
    fit_steps: int,
    seed: int,
    workers: int | None,
) -> dict[str, Any]:
    """`policy` is a run directory or a shipped task. With None or "untrained", a new policy is measured."""
    with EnvPool(create_task_spec(settings), ENV_COUNT, workers) as pool:
        if policy is None or policy == "untrained":
            print("Measuring an untrained policy.", file=sys.stderr)
            frozen_policy = create_model(pool, settings.train, seed, "cpu").policy
        else:
            run = load_compatible_run(policy, settings, ["untrained"])
            frozen_policy = load_compatible_policy(run, pool.env_spaces)
        return study_variance(pool, frozen_policy, settings.train, state_count, fit_steps, seed)
