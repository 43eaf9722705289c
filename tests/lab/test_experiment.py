import json
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robot_adb import InputError
from robot_adb.cli.main import main
from robot_adb.lab.comparison import Comparison
from robot_adb.lab.experiment import run_experiment
from robot_adb.lab.recipe import read_recipe
from robot_adb.lab.statistics import bootstrap_statistic, compute_interquartile_mean

RECIPE = """
summary = "<script>alert(1)</script>"
task = "two-agent-talk"
seeds = 2
steps = 5120
target = -45
set.train.n_epochs = 1

[variants."../$a$ <b>"]
set = { train.baseline = "state" }

[variants.stock]
stock = true
"""


def write_recipe(tmp_path, text=RECIPE):
    (tmp_path / "recipe.toml").write_text(text)
    return tmp_path / "recipe.toml"


def test_killed_experiment_resumes_and_report_escapes_names(tmp_path, robot_adb_json, capfd):
    recipe_path = write_recipe(tmp_path, RECIPE.replace("5120", "12_288"))
    output_directory = tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "robot_adb",
        "experiment",
        recipe_path,
        "--out",
        output_directory,
        "--workers",
        "2",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (
            any(output_directory.rglob("result.json")) and any(output_directory.glob("*/*/seed-1/check*/l*"))
        ):
            time.sleep(0.02)
        children = psutil.Process(process.pid).children()
        process.kill()
    deadline = time.monotonic() + 20
    while any(child.is_running() and child.status() != "zombie" for child in children):
        assert time.monotonic() < deadline, "a worker outlived the experiment"
        time.sleep(0.05)
    finished = {path: path.stat().st_mtime_ns for path in output_directory.rglob("result.json")}

    result, _ = robot_adb_json("experiment", recipe_path, "--out", output_directory)
    assert 0 < result["trained"] == 4 - len(finished) < 4
    assert all(path.stat().st_mtime_ns == mtime_ns for path, mtime_ns in finished.items())
    assert [row["runs"] for row in result["panels"]["two-agent-talk"].values()] == [2, 2]
    page = (output_directory / "report.html").read_text()
    assert "&lt;script&gt;" in page and "../$a$ &lt;b&gt;" in page
    assert "<script" not in page and "http" not in page.split("base64,")[0]
    assert {path.name for path in tmp_path.iterdir()} == {"recipe.toml", "out"}
    assert main(["report", str(output_directory), "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["panels"] == result["panels"]

    with pytest.raises(InputError, match="other settings"):
        run_experiment(*read_recipe(write_recipe(tmp_path)), output_directory)
    assert json.loads((output_directory / "experiment.json").read_text())["runs"][0]["seed"] == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("stock = true", "stok = true", "Did you mean 'variants.stock.stock'"),
        ("train.baseline", "train.basline", "Did you mean 'train.baseline'"),
        ("target = -45", "stop_at_target = true", "needs a target"),
        ("seeds = 2", "seeds = 2\nonly = ['stck']", "Did you mean 'stock'"),
        ("seeds = 2", "seeds = 2000", "seeds"),
    ],
)
def test_invalid_recipe_error_names_the_field(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_recipe(write_recipe(tmp_path, RECIPE.replace(old, new)))


def test_unrelated_output_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not an experiment directory"):
        run_experiment(*read_recipe(write_recipe(tmp_path)), tmp_path)


def test_shipped_recipes_are_valid(request):
    for recipe_path in (request.config.rootpath / "launch/recipes").iterdir():
        _, jobs = read_recipe(recipe_path)
        assert len({job.seed for job in jobs}) >= (3 if recipe_path.stem == "privilege-wide" else 5)
        assert len({job.directory for job in jobs}) == len(jobs)


def test_cost_to_target_is_first_crossing_or_last_step():
    def create_log(rate):
        steps = np.arange(1, 11) * 100.0
        early_outlier = np.where(steps == 100, 1, 0)
        return {
            "steps": steps,
            "seconds": steps / 50,
            "episodes": 100 - 99 * early_outlier,
            "up": early_outlier + rate * steps,
        }

    logs = {"slow": [create_log(0.001), create_log(0.0001)], "fast": [create_log(0.0046)] * 2}
    slow, fast = Comparison("up", 0.9, logs).compute_metrics().values()
    assert (slow["reached"], slow["steps_to_target"]) == (1, {"value": 950, "low": 900, "high": 1000})
    assert (fast["seconds_to_target"]["value"], fast["steps_speedup"]["value"]) == (4, 950 / 200)


@given(st.lists(st.floats(-100, 100), min_size=4, max_size=30))
def test_interquartile_mean_ignores_outlier(values):
    with_outlier = np.array([*sorted(values)[:-1], 1e9])
    assert compute_interquartile_mean(with_outlier) == pytest.approx(
        compute_interquartile_mean(np.array(values)), abs=1e-9
    )


def test_bootstrap_interval_has_about_95_percent_coverage():
    _, low, high = bootstrap_statistic(
        compute_interquartile_mean, np.random.default_rng(0).normal(size=(20, 300))
    )
    assert 0.89 < np.mean((low < 0) & (high > 0)) < 0.98
