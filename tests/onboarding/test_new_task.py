"""From a description with no inertials and no limits to a task that passes `check`."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import synthetic_models

from robot_adb import InputError
from robot_adb.config.task_file import load_settings
from robot_adb.control.impedance import compute_min_stable_hz
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.onboarding.check import check_task
from robot_adb.onboarding.new_task import write_task

VENDOR_DIRECTORY = Path(__file__).parents[3] / "shared/robots"


def create_task_settings(directory, text, tool_link="tool0", overrides=None, like="blind-peg"):
    (directory / "arm.urdf").write_text(text)
    robot = {"urdf": str(directory / "arm.urdf"), "tool_link": tool_link}
    write_task(directory / "task.toml", like, robot, overrides or {})
    return load_settings(directory / "task.toml")


@pytest.mark.parametrize(
    "arm_options",
    [
        {"chain": "five", "size": 0.4},
        {"chain": "five, no roll", "size": 0.6},
        {"chain": "six", "size": 0.4},
        {"chain": "six", "size": 1.4, "tool_rpy": "0 -1.5707963268 0"},
        {"chain": "six", "size": 1.4, "radius_scale": 2},
        {"chain": "six", "rail": True},
        {"chain": "six", "effort": 1},
        {"chain": "seven", "tool_rpy": "3.1415926536 0 0"},
    ],
    ids=str,
)
def test_generated_arm_passes_check(tmp_path, arm_options):
    task_spec = create_task_spec(
        create_task_settings(tmp_path, synthetic_models.create_arm_urdf(**arm_options))
    )
    report = check_task(task_spec)
    assert report.problems == []
    assert report.metrics["oracle_success_rate"] == 1
    assert any("no mass" in repair for repair in report.repairs)
    # The tool is collinear with the last link, for any orientation of the tool link's frame.
    frames = task_spec.mounted.compute_frames(task_spec.mounted.home)
    assert frames[-1, :2, 3] == pytest.approx(frames[-2, :2, 3], abs=1e-4)
    assert frames[-1, 2, 3] < frames[-2, 2, 3] - 0.07


@pytest.mark.parametrize("like", ["blind-peg-square", "blind-peg-robust"])
def test_light_arm_gains_are_stable_with_yaw_and_randomised_stiffness(tmp_path, like):
    settings = create_task_settings(
        tmp_path,
        synthetic_models.create_arm_urdf(size=0.4),
        overrides={"robot.rotor_inertia": 0.003},
        like=like,
    )
    task_spec = create_task_spec(settings)
    required_hz = compute_min_stable_hz(
        task_spec.mounted, task_spec.gains, settings.get_upper_bound("stiffness_scale", 1)
    )
    assert 0.8 < required_hz / settings.physics.hz < 0.91


def test_invalid_tool_link_lists_candidates_and_writes_no_file(tmp_path):
    with pytest.raises(InputError, match=r"most likely first:\n  tool0  \(6 joints\)\n  l5"):
        create_task_settings(tmp_path, synthetic_models.create_arm_urdf(), tool_link=None)
    with pytest.raises(InputError, match="only 3 joints"):
        create_task_settings(tmp_path, synthetic_models.create_arm_urdf(), tool_link="l2")
    assert not (tmp_path / "task.toml").exists()


def test_custom_arm_trains_and_run_evaluates_without_source_files(tmp_path, robot_adb_json):
    special_name = 'j2 "é" # \\'
    (tmp_path / "mön bras").mkdir()
    urdf = tmp_path / "mön bras/ARM.URDF"
    urdf.write_text(
        synthetic_models.create_arm_urdf().replace('"j2"', '"j2 &quot;é&quot; # \\"'),
        encoding="utf-8-sig",
        newline="\r\n",
    )
    robot_adb_json("new-task", "mine.toml", "--robot", urdf, "--tool-link", "tool0")
    text = (tmp_path / "mine.toml").read_text()
    robot = tomllib.loads(text)["robot"]
    assert (robot["urdf"], special_name in robot["home"], "# N/m" in text) == (
        "mön bras/ARM.URDF",
        True,
        True,
    )
    check_result, _ = robot_adb_json("check", "mine.toml")
    assert (check_result["ok"], check_result["problems"]) == (True, [])
    assert (tmp_path / check_result["picture"]).stat().st_size > 10_000

    train_result, _ = robot_adb_json("train", "mine.toml", "--steps", 512, "--set", "episode.seconds=0.5")
    urdf.unlink()
    (tmp_path / train_result["run"]).rename(tmp_path / "moved")
    assert (
        robot_adb_json("eval", "moved", "--episodes", 16)[0]["mean_return"]
        == train_result["eval"]["mean_return"]
    )
    assert str(tmp_path) not in (tmp_path / "moved/run.json").read_text()
    with pytest.raises(InputError, match="already exists"):
        write_task(tmp_path / "mine.toml", "blind-peg", None, {})


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        (
            {"observation.actor": ["tip_position", "tip_tilt", "goal_distance"]},
            "goal_distance depends on the hidden goal",
        ),
        ({"observation.actor": ["tip_position", "tip_tilt", "true_spin"]}, "no sensor noise"),
        ({"scene.clearance": -0.0001}, "does not fit"),
        ({"robot.efforts.panda_joint2": 5}, "panda_joint2 cannot hold"),
        ({"control.damping": 0.5}, "the tip settles"),
        ({"robot.tool_offset": 0.04}, "meets the table"),
        ({"robot.work_point": [0.76, 0]}, "out of reach"),
        (
            {"control.yaw_step": 0.1, "control.max_yaw": 1.6, "robot.home.panda_joint7": 2.5},
            "meets its limit",
        ),
        ({}, "succeeds in only 0%"),
    ],
)
def test_check_reports_problem(overrides, problem):
    # The oracle cannot succeed in 0.3 s, and the other checks do not need longer.
    settings = load_settings("blind-peg", {"episode.seconds": 0.3}, overrides)
    assert problem in " ".join(check_task(create_task_spec(settings)).problems)


def test_check_exits_with_1_when_actor_reads_object_state(tmp_path):
    leaking_override = "observation.actor=['tip_position', 'tip_tilt', 'opening']"
    command = [sys.executable, "-m", "robot_adb", "check", "door", "--set", leaking_override]
    command += ["--set", "episode.seconds=0.3"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, "opening depends on the state of door" in result.stdout) == (1, True)


@pytest.mark.skipif(not VENDOR_DIRECTORY.is_dir(), reason="the vendors' descriptions are not available")
@pytest.mark.parametrize(
    ("entry", "tool_link", "arguments", "axis"),
    [
        ("ur5/ur_description/urdf/ur5.urdf", "tool0", {}, 2),
        ("panda/example-robot-data/robots/panda_description/urdf/panda.urdf", "panda_link8", {}, 2),
        ("iiwa14/kuka_lbr_iiwa_support/urdf/lbr_iiwa_14_r820.xacro", "tool0", {}, 2),
        ("xarm6/xarm_description/urdf/xarm_device.urdf.xacro", "link_eef", {"dof": "6"}, 2),
        ("gen3/kortex_description/robots/gen3.xacro", "end_effector_link", {"dof": "7"}, 2),
        ("wx250s/xacro_generated/interbotix_descriptions/urdf/wx250s.urdf", "/ee_gripper_link", {}, 0),
    ],
)
def test_vendor_arm_passes_check(tmp_path, entry, tool_link, arguments, axis):
    robot = {"urdf": str(VENDOR_DIRECTORY / entry), "tool_link": tool_link, "xacro_args": arguments}
    table, *_ = write_task(tmp_path / "task.toml", "blind-peg", robot, {})
    assert table["robot"]["tool_axis"] == pytest.approx(np.eye(3)[axis], abs=1e-5)
    assert check_task(create_task_spec(load_settings(tmp_path / "task.toml"))).problems == []
