"""Training on Gymnasium environments that follow the API loosely, or have structured observations."""

import json
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from robot_adb import InputError, load_policy
from robot_adb.cli.main import main
from robot_adb.config.task_file import load_settings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.parallel.pool import EnvPool
from robot_adb.runs.migrations import CHECKPOINT_MIGRATIONS
from robot_adb.runs.progress import read_progress
from robot_adb.runs.train import train_new_run

VECTOR = spaces.Box(-1, 1, (2,))
STRUCTURED = spaces.Dict(
    goal=VECTOR,
    grid=spaces.Box(-1, 1, (2, 2)),
    state=spaces.Dict(gear=spaces.Discrete(3, start=1), pair=spaces.Tuple([spaces.MultiDiscrete([2, 3])])),
)


class OneStepEnv(gymnasium.Env):
    action_space = VECTOR

    def __init__(self, behavior):
        self.behavior = behavior
        special_spaces = {"lists": spaces.Dict(actor=VECTOR, privileged=VECTOR), "structured": STRUCTURED}
        self.observation_space = special_spaces.get(behavior, VECTOR)

    def get_observation(self):
        if self.behavior == "lists":
            return {"actor": [0.0, 0.5], "privileged": [0.1, 0.2]}
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.behavior == "random_state":
            self.random_state = np.random.RandomState(seed)
        is_nan = self.behavior == "nan_reset" and self.np_random.random() < 0.1
        return np.full(2, np.nan) if is_nan else self.get_observation(), {}

    def step(self, action):
        is_success = self.behavior == "sparse" and self.np_random.random() < 0.1
        return (
            self.get_observation(),
            float(action[0]),
            True,
            False,
            {"is_success": True} if is_success else {},
        )


gymnasium.register("OneStep-v0", OneStepEnv)


def train_env(directory, behavior, overrides=None, **options):
    small = {"env.options.behavior": behavior, "train": {"steps": 512, "n_steps": 8, "n_epochs": 1}}
    task_spec = create_task_spec(load_settings("OneStep-v0", small, overrides))
    return train_new_run(task_spec, "task", directory, workers=1, device="cpu", **options)


@pytest.mark.parametrize("behavior", ["lists", "random_state"])
def test_environment_trains(tmp_path, behavior):
    result = train_env(tmp_path, behavior)
    assert (result["steps"], result["blow_ups"]) == (512, 0)


def test_nan_resets_are_truncated_and_counted(tmp_path):
    assert 30 < train_env(tmp_path, "nan_reset")["blow_ups"] < 75
    assert all(tensor.isfinite().all() for tensor in load_policy(tmp_path).state_dict().values())


def test_missing_is_success_counts_as_failure(tmp_path):
    result = train_env(tmp_path, "sparse", until_success=0.9)
    assert result["steps"] == 512
    assert all(0 < row["success_rate"] < 0.25 for row in [result, *read_progress(tmp_path)])


def test_migrated_snapshot_without_seed_limit_draws_62_bit_seeds():
    with EnvPool(create_task_spec(load_settings("OneStep-v0", {"env.options.behavior": ""})), 1) as pool:
        pool.reset([0], [{}])
        (state,) = pool.save_state()
        del state["seed_limit"]
        pool.restore_state(CHECKPOINT_MIGRATIONS[2]({"envs": [state]})["envs"])
        pool.start_step(np.zeros((1, 2)))
        pool.finish_step()
        rng = np.random.default_rng()
        rng.bit_generator.state = state["rng"]
        assert pool.save_state()[0]["seed"] == rng.integers(2**62)


def test_policy_and_export_take_a_dict_observation(tmp_path, monkeypatch):
    train_env(tmp_path / "run", "structured", {"env.privileged": ["goal", 3]})
    policy = load_policy(tmp_path / "run")
    samples = [STRUCTURED.sample() for _ in range(3)]
    flat = np.array([np.delete(spaces.flatten(STRUCTURED, each), [0, 1, 3]) for each in samples], np.float32)
    expected, _ = policy.predict(flat, deterministic=True)
    batch = gymnasium.vector.utils.create_empty_array(STRUCTURED, 3)
    batch = gymnasium.vector.utils.concatenate(STRUCTURED, samples, batch)
    np.testing.assert_array_equal(policy.predict(batch, deterministic=True)[0], expected)
    del samples[0]["goal"]
    np.testing.assert_allclose(policy.predict(samples[0], deterministic=True)[0], expected[0], atol=1e-6)
    with pytest.raises(InputError, match="state/gear"):
        policy.predict({"grid": samples[0]["grid"]})

    monkeypatch.chdir(tmp_path)
    assert main(["export", "run", "--onnx", "a.onnx", "--task-code", "OneStep-v0"]) == 0
    fields = json.loads((tmp_path / "a.onnx.json").read_text())["inputs"][0]["fields"]
    assert [(each["name"], each["start"], each["size"], each["indices"]) for each in fields] == [
        ("grid", 0, 3, [0, 2, 3]),
        ("state/gear", 3, 3, None),
        ("state/pair/0", 6, 5, None),
    ]
    (actions,) = onnxruntime.InferenceSession("a.onnx").run(None, {"observation": flat})
    np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_module_in_the_working_directory_is_found_by_workers(tmp_path, monkeypatch):
    entry_point = "gymnasium.envs.classic_control:PendulumEnv"
    (tmp_path / "local_env.py").write_text(
        f"import gymnasium\ngymnasium.register('Local-v0', {entry_point!r})"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with EnvPool(create_task_spec(load_settings("local_env:Local-v0")), 2, workers=2) as pool:
        assert pool.reset([0, 1], [{}, {}])["actor"].shape == (2, 3)


def test_our_gymnasium_id_gives_the_critic_the_hidden_state():
    with EnvPool(create_task_spec(load_settings("robot_adb:Reach-v0")), 1) as pool:
        assert pool.env_spaces.observation_space.keys() == {"actor", "privileged"}
