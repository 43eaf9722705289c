"""A default environment gives the hidden state to our critic, and to no stock algorithm."""

import copy
import pickle
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TimeLimit
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import robot_adb
from robot_adb import FactorizedNPG, FactorizedPPO, InputError

SHORT = {"episode.seconds": 0.5}
PENDULUM = "Pendulum-v1", {"env.privileged": [2], "env.options": {"max_episode_steps": 3}}


def make_single(privileged=False, wrapper=gymnasium.Wrapper, task=("blind-peg", SHORT)):
    return wrapper(robot_adb.make_env(*task, privileged=privileged))


def make_batch(privileged=False, task=("blind-peg", SHORT)):
    return robot_adb.make_vec_env(task[0], 2, workers=1, overrides=task[1], privileged=privileged)


def collect(env, algorithm=FactorizedPPO, **options):
    with closing(env):
        return algorithm("PrivilegedPolicy", env, n_steps=8, seed=0, device="cpu", **options).learn(1)


def test_stock_ppo_action_does_not_depend_on_goal():
    with gymnasium.make("robot_adb:BlindPeg-v0") as env:
        assert list(env.observation_space) == list(env.unwrapped.observation_space) == ["actor"]
        model = PPO("MultiInputPolicy", env, seed=0, device="cpu")
        left, right = (env.reset(seed=0, options={"goal": (x, 0)})[0] for x in (0.015, -0.015))
        assert np.array_equal(*(model.predict(each, deterministic=True)[0] for each in (left, right)))


@pytest.mark.parametrize("task", [("blind-peg", SHORT), PENDULUM])
@pytest.mark.parametrize(("privileged", "keys"), [(False, ["actor"]), (True, ["actor", "privileged"])])
def test_only_privileged_flag_adds_hidden_state_to_observations(task, privileged, keys):
    with make_single(privileged, task=task) as env, closing(make_batch(privileged, task)) as batch:
        assert list(env.reset()[0]) == list(env.step(env.action_space.sample())[0]) == keys
        assert list(batch.reset()) == list(batch.observation_space) == keys
        steps = [batch.step(np.zeros((2, *batch.action_space.shape))) for _ in range(5)]
        final = [info["terminal_observation"] for *_, infos in steps for info in infos if info]
        assert {tuple(each) for each in [*final, *(step[0] for step in steps)]} == {tuple(keys)}
        assert final


@pytest.mark.parametrize("algorithm", [FactorizedPPO, FactorizedNPG])
@pytest.mark.parametrize(
    "make",
    [
        make_single,
        make_batch,
        partial(make_single, wrapper=partial(TimeLimit, max_episode_steps=3)),
        partial(make_single, task=PENDULUM),
        partial(make_batch, task=PENDULUM),
        lambda privileged: VecMonitor(DummyVecEnv([partial(make_single, privileged)] * 2)),
    ],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_default_env_trains_to_same_weights_as_privileged_env(algorithm, make):
    hidden, visible = (collect(make(privileged), algorithm).policy for privileged in (False, True))
    assert hidden.critic_size > hidden.actor_size
    assert np.array_equal(hidden.parameters_to_vector(), visible.parameters_to_vector())


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_single(wrapper=FlattenObservation),
        lambda: make_single(wrapper=partial(FrameStackObservation, stack_size=2)),
        lambda: VecNormalize(make_batch()),
        lambda: VecFrameStack(VecExtractDictObs(make_batch(), "actor"), 2),
        lambda: SubprocVecEnv([make_single], start_method="fork"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_critic_reads_each_episodes_goal_through_wrappers(make):
    model = collect(make())
    rollout, actor_size = model.rollout_buffer, model.policy.actor_size
    goals = rollout.inputs[:, 0, actor_size : actor_size + 2]
    assert (goals.norm(dim=1) > 0).all() and (goals.norm(dim=1) <= 1).all()
    assert (goals[1:] != goals[:-1]).any(dim=1).tolist() == rollout.dones[:, 0].tolist()
    assert rollout.dones.any()


def test_saved_model_predicts_and_resumes_on_default_env(tmp_path):
    model = collect(make_batch())
    model.save(tmp_path / "model")
    with closing(make_batch()) as batch:
        observations = batch.reset()
        actions = FactorizedPPO.load(tmp_path / "model").predict(observations, deterministic=True)[0]
        assert actions == pytest.approx(model.predict(observations, deterministic=True)[0], abs=1e-5)
        loaded = FactorizedPPO.load(tmp_path / "model", batch).learn(1)
    assert loaded.rollout_buffer.inputs[..., loaded.policy.actor_size :].any()


def test_unprivileged_critic_reads_only_actor_input():
    policy = collect(make_batch(), privileged=False).policy
    assert policy.critic_size == policy.actor_size


def test_heading_columns_are_rejected_after_frame_stacking():
    with closing(VecFrameStack(make_batch(), 3)) as env, pytest.raises(InputError, match=r"24 columns.*72"):
        FactorizedPPO("PrivilegedPolicy", env, policy_kwargs=env.policy_kwargs, device="cpu")
    env = make_batch()
    policy = collect(env, policy_kwargs=env.policy_kwargs).policy
    assert not torch.equal(policy.rotate_to_heading(torch.arange(24.0)), torch.arange(24.0))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("task", ["BlindPeg", "Door"])
def test_copied_env_is_independent_and_continues_identically(clone, task):
    action = np.array([0.3, 0.1, 0.2, 0, 0], np.float32)
    with gymnasium.make(f"robot_adb:{task}-v0") as env:
        env.reset(seed=0)
        env.step(action)
        other = clone(env)
        expected = [env.step(action)[0]["actor"], env.reset()[0]["actor"]]
    with other:
        np.testing.assert_allclose(
            [other.step(action)[0]["actor"], other.reset()[0]["actor"]], expected, atol=1e-5
        )


def test_copying_vec_env_raises_type_error():
    with closing(make_batch()) as batch, pytest.raises(TypeError):
        copy.deepcopy(batch)
