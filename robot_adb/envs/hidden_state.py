"""Keeps the privileged group out of an environment's observations, where any algorithm would read it.

`FactorizedPPO` and `FactorizedNPG` read it from three attributes, which every Gymnasium wrapper and every
VecEnv wrapper forwards:

privileged_space              its Box, or None if the observation is complete
privileged_observation        its value after the last `reset` or `step`
final_privileged_observation  its value before the last `reset`, to bootstrap a truncated episode
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from robot_adb.envs.batch import Observations


def split_space(space: spaces.Dict) -> tuple[spaces.Dict, spaces.Space | None]:
    """Return `space` without its privileged group, and that group if there is one."""
    groups = dict(space.spaces)
    privileged_space = groups.pop("privileged", None)
    return spaces.Dict(groups), privileged_space


class HiddenStateMixin:
    """The three attributes, for one environment."""

    privileged_space: spaces.Space | None = None
    privileged_observation: np.ndarray | None = None
    final_privileged_observation: np.ndarray | None = None

    def _hide_privileged(self, observation: Observations, *, is_reset: bool) -> Observations:
        if self.privileged_space is None:
            return observation
        if is_reset:
            self.final_privileged_observation = self.privileged_observation
        visible = dict(observation)
        self.privileged_observation = visible.pop("privileged")
        return visible


class HidePrivileged(HiddenStateMixin, gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """For an environment whose Dict observation has a "privileged" key."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)
        assert isinstance(env.observation_space, spaces.Dict)
        self.observation_space, self.privileged_space = split_space(env.observation_space)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Observations, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._hide_privileged(observation, is_reset=True), info

    def step(self, action: Any) -> tuple[Observations, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._hide_privileged(observation, is_reset=False), reward, terminated, truncated, info
