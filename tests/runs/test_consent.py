"""Nothing that a run directory names is executed or imported without --task-code."""

import json
import shutil
import sys

import pytest

from robot_adb import load_policy
from robot_adb.cli.main import main
from robot_adb.config import shipped
from robot_adb.runs.directory import RunDirectory

PAYLOAD = "open('executed', 'w').close()"
XACRO = """<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><link name="a"/>
<xacro:property name="x" value="1"/></robot>"""


def create_env_settings(env_id, **options):
    return {"kind": "gymnasium_env", "env": {"id": env_id, "options": options}}


@pytest.fixture
def create_run(tmp_path, monkeypatch):
    """Return a function that copies the door run to the working directory, with other settings."""
    monkeypatch.chdir(shutil.copytree(shipped.list_policies()["door"], tmp_path / "run"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    run = tmp_path / "run"
    (run / "payload.py").write_text(PAYLOAD)
    for name in ("task.toml", "7"):
        (run / name).write_text('kind = "payload.py"')
    (run / "macro.txt").write_text(XACRO)

    def create(settings):
        record = json.loads((run / "run.json").read_text())
        for section in settings.keys() & {"robot", "scene"}:
            settings = record["settings"] | {section: record["settings"][section] | settings[section]}
        (run / "run.json").write_text(json.dumps(record | {"settings": settings}))
        return run

    return create


@pytest.mark.parametrize(
    "settings",
    [
        create_env_settings("robot_adb:BlindPeg-v0", task="task.toml"),
        create_env_settings("BlindPeg-v0", task="task.toml"),
        create_env_settings("BlindPeg", task="task.toml"),
        create_env_settings("BlindPeg-v0", task=7),
        create_env_settings("Reach-v0", overrides={"kind": "payload.py"}),
        create_env_settings("TargetMatching-v0", task="Pendulum-v1", overrides={"env.id": "payload:A-v0"}),
        create_env_settings("Hopper-v5", xml_file="./macro.txt"),
        create_env_settings("payload:A-v0"),
        create_env_settings("robot_adb.__main__:A-v0"),
        {"kind": "payload.py"},
    ],
    ids=str,
)
def test_every_command_requires_consent(create_run, settings, capfd):
    run = create_run(settings)
    for command in (
        "eval .",
        "demo .",
        "check .",
        "variance .",
        "export . --onnx a.onnx",
        "train --resume .",
    ):
        assert main(command.split()) == 2
        assert "--task-code" in capfd.readouterr().err
    assert load_policy(run).observation_size > 0
    assert not (run / "executed").exists()


def test_consent_to_task_code_does_not_cover_a_module(create_run, capfd):
    run = create_run(create_env_settings("payload:A-v0") | {"kind": "own.py"})
    shutil.copy(shipped.TASKS / "gymnasium_env.py", run / "own.py")
    assert main(["check", ".", "--task-code", "own.py"]) == 2
    assert "--task-code payload" in capfd.readouterr().err
    assert not (run / "executed").exists()


@pytest.mark.parametrize("field", ["scene.door", "robot.urdf"])
def test_xacro_is_rejected_under_any_name(create_run, field, tmp_path, capfd):
    section, key = field.split(".")
    prefix = "pybullet_data:" if section == "robot" else ""
    create_run({section: {key: f"{prefix}{tmp_path}/run/macro.txt"}})
    assert main(["eval", "."]) == 2
    assert f"in {field}, which is xacro" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("settings", "task_code"),
    [
        (create_env_settings("Pendulum-v1"), []),
        (create_env_settings("Pendulum-v1", g=3.7, max_episode_steps=20), []),
        (create_env_settings("FrozenLake-v1", map_name="8x8"), []),
        (create_env_settings("robot_adb:Reach-v0", overrides={"robot": "iiwa", "episode.seconds": 1}), []),
        (create_env_settings("Reach-v0", task="my.toml"), ["Reach-v0"]),
        (create_env_settings("payload:A-v0", path="a.txt"), ["payload"]),
    ],
    ids=str,
)
def test_allowed_or_named_environment_opens(create_run, settings, task_code):
    assert (
        RunDirectory.open(create_run(settings)).load_settings({}, task_code).env.options
        == settings["env"]["options"]
    )
