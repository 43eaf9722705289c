"""Gives the critic the hidden state of an environment that keeps it out of its observations.

The environment exposes `privileged_space`, `privileged_observation` and `final_privileged_observation` as
attributes. `VecEnv.get_attr` reaches them through any wrapper, and in any process.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from robot_adb.errors import InputError
from robot_adb.learn.observations import ACTOR, PRIVILEGED, get_observation_groups


def get_privileged_space(env: VecEnv) -> spaces.Space | None:
    """Return the space of the hidden state, or None if `env` exposes none."""
    return env.get_attr("privileged_space", 0)[0] if env.has_attr("privileged_space") else None


def add_privileged_space(space: spaces.Space, privileged_space: spaces.Space | None) -> spaces.Space:
    """Return `space` with a privileged group, or unchanged if `privileged_space` is None."""
    if privileged_space is None:
        return space
    return spaces.Dict(get_observation_groups(space) | {PRIVILEGED: privileged_space})


def add_privileged_state(observations: Any, env: VecEnv) -> dict[str, np.ndarray]:
    """Return `observations`, which must be the latest from `env`, with the current hidden state."""
    try:
        return _join_groups(observations, np.array(env.get_attr("privileged_observation")))
    except AttributeError as error:
        raise InputError("this model's critic reads hidden state, which this environment lacks") from error


def add_final_privileged_state(infos: Sequence[dict], env: VecEnv) -> list[dict]:
    """Return `infos`, with the hidden state in the terminal observation of each truncated episode."""
    updated_infos = list(infos)
    for index, info in enumerate(infos):
        if info.get("TimeLimit.truncated"):
            (final_state,) = env.get_attr("final_privileged_observation", index)
            updated_infos[index] = info | {
                "terminal_observation": _join_groups(info["terminal_observation"], final_state)
            }
    return updated_infos


def _join_groups(observation: Any, privileged: np.ndarray) -> dict[str, np.ndarray]:
    return {
        ACTOR: observation[ACTOR] if isinstance(observation, dict) else observation,
        PRIVILEGED: privileged,
    }
