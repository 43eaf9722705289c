"""The benchmarks run and their metrics are consistent. No test asserts a speed."""

import numpy as np
import pytest

from robot_adb.cli.arguments import BENCH_SECTIONS
from robot_adb.config.task_file import load_settings
from robot_adb.lab.bench import peers


def test_every_section_reports_metrics_with_consistent_ratios(robot_adb_json):
    result, _ = robot_adb_json("bench", "--quick", "--device", "cpu")
    assert list(result["sections"]) == list(BENCH_SECTIONS)
    metrics = {metric["name"]: metric for section in result["sections"].values() for metric in section}
    values = {name: metric["value"] for name, metric in metrics.items()}
    assert all(value >= 0 for value in values.values() if value is not None)
    label = "per arm and physics step, 16 arms"
    ratio = values[f"overhead, {label}"] / values[f"PyBullet reads and torques, {label}"]
    assert values["overhead divided by those calls, 16 arms"] == pytest.approx(ratio)
    assert values["ours, simulated time"] == pytest.approx(values["ours, training"] / 10)
    # Nothing learns the task in a second, and a timeout must be reported as a lower bound.
    assert metrics["SB3 defaults, median"]["unit"] == "s or more"


def test_reference_observation_does_not_depend_on_goal():
    with peers.create_blind_env() as env:
        observations = [env.reset(seed=0, options={"goal": goal})[0] for goal in [(0.01, 0), (-0.01, 0.01)]]
        assert env.unwrapped.batch_env.settings == load_settings("blind-peg")
    assert np.array_equal(*observations)
