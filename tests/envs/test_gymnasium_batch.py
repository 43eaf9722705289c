"""Anyone's Gymnasium environment."""

import json

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robot_adb
from robot_adb import InputError, MarkPrivileged
from robot_adb.config.task_file import load_settings
from robot_adb.envs.privileged import group_observations
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.runs import train as training
from robot_adb.runs.directory import RunDirectory


def named_pendulum(*names):
    env = gymnasium.make("Pendulum-v1")
    space = gymnasium.spaces.Dict({name: gymnasium.spaces.Box(-8, 8, (1,)) for name in names})
    return gymnasium.wrappers.TransformObservation(
        env, lambda observation: {name: observation[[index]] for index, name in enumerate(names)}, space
    )


@given(st.sets(st.integers(0, 3), min_size=1, max_size=3))
def test_marked_indices_are_privileged(hidden):
    full_observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
    env = MarkPrivileged(gymnasium.make("CartPole-v1"), sorted(hidden))
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    assert np.array_equal(observation["privileged"], full_observation[sorted(hidden)])
    assert np.array_equal(observation["actor"], np.delete(full_observation, sorted(hidden)))


def test_marked_keys_and_privileged_key_are_hidden():
    full_observation, _ = gymnasium.make("Pendulum-v1").reset(seed=0)
    for env in (
        MarkPrivileged(named_pendulum("z", "y", "x"), ["y"]),
        group_observations(named_pendulum("z", "privileged", "a")),
    ):
        observation, _ = env.reset(seed=0)
        assert (observation["privileged"].tolist(), sorted(observation["actor"])) == (
            [full_observation[1]],
            sorted(full_observation[[0, 2]]),
        )


@pytest.mark.parametrize(
    ("marked", "message"), [([7], "has 3 numbers"), (["speed"], "unknown key"), (slice(None), "nothing")]
)
def test_invalid_privileged_index_raises_input_error(marked, message):
    with pytest.raises(InputError, match=message):
        MarkPrivileged(gymnasium.make("Pendulum-v1"), marked)


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1", "two-agent-talk"])
def test_snapshot_restores_another_batch(task):
    task_spec = create_task_spec(load_settings(task))
    first, second = task_spec.create_env(range(3)), task_spec.create_env(range(3))
    space = gymnasium.vector.utils.batch_space(first.get_spaces().action_space, 3)
    space.seed(0)
    first.reset([1, 2, 3], [{}] * 3)
    for _ in range(27):
        first.step_with_autoreset(space.sample())
    second.restore_state(json.loads(json.dumps(first.save_state())))
    for actions in [space.sample() for _ in range(200)]:
        np.testing.assert_equal(first.step_with_autoreset(actions), second.step_with_autoreset(actions))


def test_truncation_is_bootstrapped_and_termination_is_not():
    env = robot_adb.make_vec_env(
        "CartPole-v1", 4, workers=1, seed=0, overrides={"env.options.max_episode_steps": 14}
    )
    model = robot_adb.FactorizedPPO("PrivilegedPolicy", env, n_steps=200, seed=0).learn(800)
    rollout = model.rollout_buffer
    cut_short = {(step, env) for step, env, _ in rollout.truncations}
    assert 0 < len(cut_short) < rollout.dones.sum()
    samples = rollout.compute_samples(0.9, 0.8)
    targets = (samples.residuals + model.policy.critic(samples.critic_inputs)).view(200, 4).detach()
    for step, index in zip(*rollout.dones.nonzero(), strict=True):
        assert (abs(targets[step, index] - 1) > 1e-4) == ((step, index) in cut_short)


def test_gymnasium_run_resumes_exactly_with_any_worker_count(tmp_path):
    def task_spec(steps):
        return create_task_spec(
            load_settings("Pendulum-v1", {"train.n_steps": 32, "train.steps": steps, "env.privileged": [2]})
        )

    full_observation = training.train_new_run(
        task_spec(1024), "whole", tmp_path / "whole", workers=1, device="cpu"
    )
    training.train_new_run(task_spec(512), "half", tmp_path / "half", workers=2, device="cpu")
    resumed = training.resume_run(
        RunDirectory.open(tmp_path / "half"), task_spec(1024), workers=1, device="cpu"
    )
    assert resumed["weights_sha256"] == full_observation["weights_sha256"]
    policy = robot_adb.load_policy(tmp_path / "half")
    assert (policy.actor_size, policy.critic_size, policy.action_space.high.tolist()) == (2, 3, [2.0])


def test_policy_trained_on_id_controls_unwrapped_env(robot_adb_json, tmp_path):
    trained, _ = robot_adb_json("train", "CartPole-v1", "--until-return", 90, "--workers", 1)
    assert (trained["success_rate"], trained["run"]) == (None, "runs/CartPole-v1-1")
    assert trained["eval"]["mean_return"] >= 90
    policy, env = robot_adb.load_policy(tmp_path / trained["run"]), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(80):
        observation, _, terminated, _, _ = env.step(policy.predict(observation, deterministic=True)[0])
        assert not terminated
