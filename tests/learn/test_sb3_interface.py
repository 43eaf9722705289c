"""Arguments and callbacks behave as in Stable-Baselines3's PPO, or are rejected by name."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from robot_adb import FactorizedNPG, FactorizedPPO, InputError, MarkPrivileged
from robot_adb.config.train_settings import Train
from robot_adb.learn.options import PolicyOptions


def make_model(algorithm=FactorizedPPO, **options):
    options = {"n_steps": 16, "seed": 0, "device": "cpu"} | options
    return algorithm("PrivilegedPolicy", make_vec_env("Pendulum-v1", 2), **options)


class StepCallback(BaseCallback):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        self.function(self.locals)
        return True


@pytest.mark.parametrize("algorithm", [FactorizedPPO, FactorizedNPG])
def test_reward_edits_in_callback_are_stored(algorithm):
    model = make_model(algorithm).learn(1, StepCallback(lambda variables: variables["rewards"].fill(7)))
    assert (model.rollout_buffer.rewards == 7).all()


def test_callback_locals_include_those_of_stock_ppo():
    local_names = []
    stock_local_names = []
    model = make_model()

    def check_locals(variables):
        actions = torch.as_tensor(variables["actions"])
        values, log_probs, _ = model.policy.evaluate_actions(variables["obs_tensor"], actions)
        torch.testing.assert_close((variables["values"], variables["log_probs"]), (values, log_probs))
        local_names.append(set(variables))

    model.learn(1, StepCallback(check_locals))
    PPO("MlpPolicy", "Pendulum-v1", n_steps=2, batch_size=2, device="cpu").learn(
        1, StepCallback(lambda variables: stock_local_names.append(set(variables)))
    )
    assert len(local_names) == 16
    assert stock_local_names[0] <= local_names[0]


def test_callback_does_not_change_weights():
    weights = [
        make_model().learn(64, callback).policy.parameters_to_vector()
        for callback in (None, StepCallback(len))
    ]
    assert np.array_equal(*weights)


def test_net_arch_dict_and_activation_fn_shape_networks(tmp_path):
    policy_kwargs = {"net_arch": {"pi": [32], "vf": [64, 8]}, "activation_fn": torch.nn.ReLU}
    make_model(policy_kwargs=policy_kwargs).learn(1).save(tmp_path / "model")
    policy = FactorizedPPO.load(tmp_path / "model").policy
    assert [layer.out_features for layer in policy.actor.trunk[::2]] == [32]
    assert [layer.out_features for layer in policy.critic.trunk[::2]] == [64, 8]
    assert {type(layer) for layer in [*policy.actor.trunk[1::2], *policy.critic.trunk[1::2]]} == {
        torch.nn.ReLU
    }


@pytest.mark.parametrize(("target_kl", "epoch_count"), [(None, 5), (100.0, 5), (1e-7, 2)])
def test_target_kl_stops_update_early(target_kl, epoch_count):
    assert make_model(target_kl=target_kl).learn(1)._n_updates == epoch_count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip_range_vf": 0.2}, "unknown argument 'clip_range_vf'"),
        ({"rollout_buffer_class": dict}, "unknown argument 'rollout_buffer_class'"),
        ({"policy_kwargs": {"ortho_init": False}}, "policy_kwargs 'ortho_init'"),
        ({"policy_kwargs": {"net_arch": {"qf": [8]}}}, "net_arch 'qf'"),
        ({"policy_kwargs": {"net_arch": [{"pi": [8]}]}}, "positive integers"),
        ({"n_steps": 2**40}, r"n_steps = 1099511627776 .* GB"),
        ({"replay": 2**40}, r"replay = 1099511627776 .* GB"),
    ],
)
def test_unsupported_argument_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        make_model(**options)


@pytest.mark.parametrize(
    ("algorithm", "file_name", "expected_action"),
    [(FactorizedPPO, "ppo.zip", 0.0097467126), (FactorizedNPG, "npg.zip", 0.0630144104)],
)
def test_model_saved_by_first_release_predicts_and_trains(algorithm, file_name, expected_action):
    env = make_vec_env(lambda: MarkPrivileged(gymnasium.make("Pendulum-v1"), [2]), 2)
    model = algorithm.load(Path(__file__).parent / "stored" / file_name, env, device="cpu")
    observation = {"actor": np.full(2, 0.5, np.float32)}
    action, _ = model.predict(observation, deterministic=True)
    assert action.item() == pytest.approx(expected_action, abs=1e-6)
    assert model.learn(32, reset_num_timesteps=False).num_timesteps == 96
    assert model.predict(observation, deterministic=True)[0] != action


@pytest.mark.parametrize(
    ("algorithm", "name", "critic"), [(FactorizedPPO, "ppo", "mlp"), (FactorizedNPG, "npg", "fourier")]
)
def test_algorithm_and_train_table_have_same_policy_defaults(algorithm, name, critic):
    expected = PolicyOptions(critic=critic)
    assert make_model(algorithm).policy.options == expected
    assert Train(algorithm=name).get_policy_options() == replace(expected, net_arch=[128, 128], factors={})
