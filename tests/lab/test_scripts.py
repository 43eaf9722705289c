"""The tuning and measurement scripts, at their smallest sizes."""

import json
import re
import tomllib

import numpy as np
import pytest

from robot_adb.config.task_file import load_settings
from robot_adb.lab import compare_tasks, soak, tune_reference, tune_spiral
from robot_adb.lab.bench.learning import REPORT_SEEDS
from robot_adb.lab.bench.peers import ReferenceSettings
from robot_adb.lab.tuning import minimize_cost


def test_search_finds_minimum_reproducibly():
    def measure_costs(points, _):
        return np.square(points - [1, -2]).sum(axis=1).tolist()

    results = [minimize_cost(measure_costs, np.zeros(2), 0.5, 30, 8) for _ in range(2)]
    assert results[0] == pytest.approx([1, -2], abs=0.02)
    np.testing.assert_equal(*results)


def test_tune_spiral_prints_valid_changed_table(capsys):
    tune_spiral.main(["blind-peg", "--generations=1", "--candidates=4", "--episodes=2", "--seconds=2"])
    overrides = tomllib.loads(capsys.readouterr().out)
    shipped_spiral = load_settings("blind-peg").spiral
    assert overrides["spiral"].keys() == {name for name, value in shipped_spiral if value}
    assert load_settings("blind-peg", overrides).spiral != shipped_spiral


@pytest.mark.parametrize(
    ("arguments", "message"), [(["reach"], "no [spiral] table"), (["peg", "--candidates=1"], "at least 3")]
)
def test_tune_spiral_rejects_invalid_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        tune_spiral.main(arguments)
    assert message in capsys.readouterr().err


def test_tune_reference_ranks_finalists_on_unused_seeds(monkeypatch, capsys):
    assert (
        tune_reference.decode_settings(tune_reference.encode_settings(ReferenceSettings()))
        == ReferenceSettings()
    )
    seeds_by_round = []

    def run_in_process(_, trials, __):
        seeds_by_round.append({seed for _, seed in trials})
        return {key: trial.func(*trial.args[:2], timeout_seconds=0.01) for key, trial in trials.items()}

    monkeypatch.setattr(tune_reference, "run_jobs", run_in_process)
    tune_reference.main(["--generations=1", "--candidates=3", "--seeds=1", "--final-seeds=1"])
    assert seeds_by_round == [{100}, {101}]
    assert max(REPORT_SEEDS) < 100
    ranking = re.findall(r"^(\w+): [\d.]+ s, ReferenceSettings\(", capsys.readouterr().out, re.MULTILINE)
    assert sorted(ranking) == ["current", "tuned"]


def test_soak_reports_memory_and_exit_status(capfd):
    assert soak.main(["eval", "absent-task"]) == 2
    report = json.loads(capfd.readouterr().out)
    assert report["seconds"] > 0
    assert report["peak_mb"] >= max(report["tenths_mb"]) > 1


def test_compare_tasks_refuses_incompatible_policy(capsys):
    with pytest.raises(SystemExit):
        compare_tasks.main(["--policy", "door"])
    assert "the policy door is for a door task" in capsys.readouterr().err


def test_compare_tasks_reports_ratio_to_default_task(monkeypatch, capsys):
    monkeypatch.setattr(compare_tasks, "ENV_COUNT", 2)
    monkeypatch.setattr(compare_tasks, "ROUND_COUNT", 1)
    compare_tasks.main(["assembly", "--policy", "oracle"])
    rows = re.findall(r"(\S+): starts in \S+ s, steps in (\d+) us, (\S+) times", capsys.readouterr().out)
    (default_task, default_us, default_ratio), (task, step_us, ratio) = rows
    assert (default_task, default_ratio, task) == ("blind-peg", "1.00", "assembly")
    assert float(ratio) == pytest.approx(int(step_us) / int(default_us), rel=0.02, abs=0.01)
