"""The files of a run directory stay consistent with each other, and are read as editors save them."""

import json
import shutil

import numpy as np
import pytest

from robot_adb import InputError
from robot_adb.cli.main import main
from robot_adb.config import shipped
from robot_adb.config.task_file import load_settings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.runs.directory import RunDirectory
from robot_adb.runs.progress import read_progress
from robot_adb.runs.train import resume_run, train_new_run

SMALL = {"train.n_envs": 2, "train.n_steps": 64, "train.n_epochs": 1, "train.steps": 250}


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train_new_run(
        create_task_spec(load_settings("CartPole-v1", SMALL)), "task", directory, workers=1, device="cpu"
    )
    return directory


@pytest.fixture
def run(original_run, tmp_path):
    return shutil.copytree(original_run, tmp_path / "run")


def resume_directory(directory, overrides=None, task_code=()):
    opened = RunDirectory.open(directory)
    return resume_run(
        opened, create_task_spec(opened.load_settings(overrides, task_code)), workers=1, device="cpu"
    )


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_resume_with_fewer_steps_is_rejected_and_changes_nothing(run, capfd):
    before = read_files(run)
    assert main(["train", "--resume", str(run), "--steps", "100", "--workers", "1"]) == 2
    assert "already trained for 256 steps" in capfd.readouterr().err
    assert read_files(run) == before


def test_results_are_deleted_only_when_the_weights_change(run):
    paths = [run / name for name in ("eval.json", "success-map.png", "video.webm", "learning-curve.png")]
    for path in paths:
        path.touch()
    assert resume_directory(run)["steps"] == 256
    assert all(path.exists() for path in paths)
    assert resume_directory(run, {"train.steps": 384})["steps"] == 384
    assert not any(path.exists() for path in paths)


def test_resume_rejects_edited_task_code(tmp_path):
    code = shutil.copy(shipped.TASKS / "target_matching.py", tmp_path / "own.py")
    settings = load_settings("target-matching", SMALL, {"kind": str(code), "train.algorithm": "ppo"})
    train_new_run(create_task_spec(settings), "task", tmp_path / "run", workers=1, device="cpu")
    assert resume_directory(tmp_path / "run", {"train.steps": 384}, [str(code)])["steps"] == 384
    code.write_text(code.read_text().replace("reward = -", "reward = -2 * "))
    with pytest.raises(InputError, match="differs from the code"):
        resume_directory(tmp_path / "run", {"train.steps": 512}, [str(code)])


@pytest.mark.parametrize(
    "convert",
    [
        lambda text: "\ufeff" + text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(),
        lambda text: text.replace("nan", "") + ",,,\n\n",
        lambda text: text.replace("\n", ",note\n"),
        lambda text: text + "384,0.5,na",
    ],
    ids=["bom", "spreadsheet", "empty cells", "extra column", "truncated"],
)
def test_progress_is_read_as_saved_by_other_programs(run, convert):
    expected = read_progress(run)
    (run / "progress.csv").write_bytes(convert((run / "progress.csv").read_text()).encode())
    np.testing.assert_equal(read_progress(run), expected)
    resume_directory(run, {"train.steps": 384})
    assert [row["steps"] for row in read_progress(run)] == [128, 256, 384]


@pytest.mark.parametrize(("old", "new", "message"), [(",", ";", "line 1"), ("\n128,", "\nmany,", "line 2")])
def test_invalid_progress_names_the_line(run, old, new, message):
    (run / "progress.csv").write_text((run / "progress.csv").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_progress(run)


@pytest.mark.parametrize("depth", [1200, 200_000])
@pytest.mark.parametrize(("command", "name"), [("eval", "run.json"), ("report", "experiment.json")])
def test_deeply_nested_json_is_rejected(run, command, name, depth, capfd):
    record = json.loads((run / "run.json").read_text())
    record["settings"]["deep"] = "DEEP"
    (run / name).write_text(json.dumps(record).replace('"DEEP"', '{"a":' * depth + "1" + "}" * depth))
    assert main([command, str(run)]) == 2
    assert "nested deeper" in capfd.readouterr().err
