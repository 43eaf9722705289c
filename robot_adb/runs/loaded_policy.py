"""Loads a run's policy, which also accepts its environment's own observation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from safetensors.torch import load_file

from robot_adb.envs.observation_fields import ObservationField, flatten_observation
from robot_adb.errors import InputError, NonFiniteError
from robot_adb.learn.policy import PrivilegedPolicy
from robot_adb.runs.directory import RECORD_FILE, WEIGHTS_FILE, RunDirectory, translate_tensor_errors
from robot_adb.runs.policy_arguments import get_policy_arguments


class LoadedPolicy(PrivilegedPolicy):
    """`predict` takes the observation that `observation_fields` describes, or the actor's flat input."""

    observation_fields: Sequence[ObservationField] = ()

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        if (actor_input := flatten_observation(self.observation_fields, observation)) is not None:
            observation = {"actor": actor_input}
        elif isinstance(observation, Mapping) and "actor" not in observation:
            shapes = {"/".join(map(str, field.key)): field.shape for field in self.observation_fields}
            raise InputError(
                f"the observation has the keys {list(observation)}. "
                f"The policy needs these keys and shapes: {shapes or {'actor': [self.observation_size]}}"
            )
        return super().predict(observation, state, episode_start, deterministic)


def load_policy(run: str | Path) -> PrivilegedPolicy:
    """Load the policy of a run directory or of a shipped task, on the CPU. Use its `predict`."""
    return load_run_policy(RunDirectory.open(run))


def load_run_policy(run: RunDirectory) -> PrivilegedPolicy:
    record = run.record
    train = run.load_train_settings()
    try:
        groups = {
            name: spaces.Box(-np.inf, np.inf, (size,)) for name, size in record.observation_sizes.items()
        }
        policy = LoadedPolicy(
            spaces.Dict(dict(groups)),
            record.actions.create_space(),
            lambda _: train.learning_rate,
            **get_policy_arguments(train, record.policy_kwargs),
        )
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{run.path / RECORD_FILE} describes no valid policy: {error}") from error
    policy.observation_fields = record.observation_fields
    weights_path = run.path / WEIGHTS_FILE
    with translate_tensor_errors(weights_path):
        policy.load_state_dict(load_file(weights_path))
    for name, tensor in policy.state_dict().items():
        if not tensor.isfinite().all():
            raise NonFiniteError(f"{weights_path} contains NaN or infinity in {name}")
    return policy
