import itertools
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import robot_adb
from robot_adb.cli.main import main
from robot_adb.config.task_file import load_settings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.runs.train import train_new_run

DRIVER = """
import json, sys
import numpy as np, onnxruntime, robot_adb
session = onnxruntime.InferenceSession("policy.onnx")
size = json.load(open("policy.onnx.json"))["inputs"][1]["shape"][1]
env = robot_adb.make_env("blind-peg-robust")
episodes = []
for seed in range(8):
    observation, _ = env.reset(seed=seed)
    memory = np.zeros((1, size), np.float32)
    terminated = False
    steps = []
    while not terminated:
        action, memory = session.run(None, {"observation": observation["actor"][None], "memory": memory})
        steps.append((observation["actor"].tolist(), action[0].tolist()))
        observation, _, terminated, _, info = env.step(action[0])
    episodes.append((steps, info["is_success"]))
assert "torch" not in sys.modules
json.dump(episodes, sys.stdout)
"""


def export_with_command(task_or_run, directory):
    assert main(["export", str(task_or_run), "--onnx", str(directory / "policy.onnx")]) == 0
    return json.loads((directory / "policy.onnx.json").read_text())


def test_exported_model_runs_without_torch_and_matches_the_policy(tmp_path):
    description = export_with_command("blind-peg-robust", tmp_path)
    policy = robot_adb.load_policy("blind-peg-robust")
    process = subprocess.run([sys.executable, "-c", DRIVER], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for steps, succeeded in json.loads(process.stdout):
        state = None
        for observation, action in steps:
            expected, state = policy.predict({"actor": np.array(observation)}, state, deterministic=True)
            np.testing.assert_allclose(action, expected, atol=1e-4)
        assert succeeded

    model = (tmp_path / "policy.onnx").read_bytes()
    assert b"critic" not in model and b"site-packages" not in model and b".py" not in model
    metadata = onnxruntime.InferenceSession(model).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["robot_adb"]) == description
    assert (description["rate_hz"], description["controller"]["stiffness"]) == (10, [800] * 3 + [20] * 3)
    with robot_adb.make_env("blind-peg-robust") as env:
        observation = env.reset(seed=0)[0]["actor"]
        tip = env.batch_env.arms.tips[0]
    fields = {field["name"]: field for field in description["inputs"][0]["fields"]}
    assert sum(field["size"] for field in fields.values()) == len(observation)
    assert all(field["unit"] != "SI" for field in fields.values())
    tilt = fields["tip_tilt"]
    assert observation[tilt["start"] :][: tilt["size"]] * tilt["scale"] == pytest.approx(tip[3:], abs=0.002)


@pytest.mark.parametrize(
    ("task", "overrides"),
    [("CartPole-v1", {"train.history": 2}), ("two-agent-talk", {})],
    ids=["window", "agents"],
)
def test_other_actors_export_with_a_dynamic_batch_size(task, overrides, tmp_path):
    settings = load_settings(task, overrides, {"train.steps": 1, "train.n_steps": 16})
    train_new_run(create_task_spec(settings), task, tmp_path / "run", workers=1, device="cpu")
    description = export_with_command(tmp_path / "run", tmp_path)
    policy = robot_adb.load_policy(tmp_path / "run")
    rng = np.random.default_rng(0)
    inputs = {
        each["name"]: rng.standard_normal((37, each["shape"][1]), np.float32)
        for each in description["inputs"]
    }
    action, *memory = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    observation, *state = inputs.values()
    expected, state = policy.predict(observation, tuple(state) or None, deterministic=True)
    np.testing.assert_allclose(action, expected, atol=1e-5)
    np.testing.assert_equal(memory, list(state or ()))
    assert action.dtype == description["outputs"][0]["dtype"]


def test_export_matches_torch_for_signed_zero_tilts(tmp_path):
    (observation_input,) = export_with_command("blind-peg", tmp_path)["inputs"]
    start = next(field["start"] for field in observation_input["fields"] if field["name"] == "tip_tilt")
    tilts = list(itertools.product([0.0, -0.0, 0.4, -0.4, 1e-30, -1e-30], repeat=2))
    row = np.random.default_rng(0).uniform(-0.3, 0.3, observation_input["shape"][1]).astype(np.float32)
    observations = np.tile(row, (len(tilts), 1))
    observations[:, start : start + 2] = tilts
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"observation": observations}
    )
    expected, _ = robot_adb.load_policy("blind-peg").predict(observations, deterministic=True)
    np.testing.assert_allclose(actions, expected, atol=1e-4)
