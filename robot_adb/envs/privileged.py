"""Splits any environment's observation into the actor's group and the critic's privileged group."""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from robot_adb.envs.observation_fields import ObservationField, create_fields
from robot_adb.errors import InputError, create_unknown_name_error


class MarkPrivileged(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Makes the observation {"actor": Box, "privileged": Box}, both flat.

    `privileged` is a slice or a list of positions in the flattened observation, or keys of a Dict one.
    """

    def __init__(self, env: gymnasium.Env, privileged: slice | Iterable[int | str]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, privileged=privileged)
        gymnasium.ObservationWrapper.__init__(self, env)
        flat = spaces.flatten_space(self._inner_space) if self._inner_space.is_np_flattenable else None
        if not isinstance(flat, spaces.Box):
            raise InputError(f"observations must have a fixed size, and {self._inner_space} does not")
        hidden = np.zeros(flat.shape, dtype=bool)
        for part in [privileged] if isinstance(privileged, slice | str) else privileged:
            hidden[self._get_columns(part, len(hidden))] = True
        if hidden.all():
            raise InputError("the whole observation is privileged, which leaves the actor nothing to read")
        self._masks = {"actor": ~hidden} | ({"privileged": hidden} if hidden.any() else {})
        low, high = flat.low.astype(np.float32), flat.high.astype(np.float32)
        self.observation_space = spaces.Dict(
            {group: spaces.Box(low[mask], high[mask]) for group, mask in self._masks.items()}
        )

    @property
    def _inner_space(self) -> spaces.Space:
        return self.env.observation_space

    def observation(self, observation: Any) -> dict[str, np.ndarray]:
        flat = np.asarray(spaces.flatten(self._inner_space, observation), np.float32)
        return {group: flat[mask] for group, mask in self._masks.items()}

    def get_actor_fields(self) -> list[ObservationField]:
        """Return the mapping from the wrapped environment's observation to the columns of "actor"."""
        return create_fields(self._inner_space, self._masks["actor"])

    def _get_columns(self, part: slice | int | str, size: int) -> slice | int:
        if isinstance(part, str):
            keys = self._inner_space.spaces if isinstance(self._inner_space, spaces.Dict) else {}
            if part not in keys:
                raise create_unknown_name_error("key of the observation", part, keys)
            start = sum(spaces.flatdim(keys[name]) for name in list(keys)[: list(keys).index(part)])
            return slice(start, start + spaces.flatdim(keys[part]))
        if not isinstance(part, slice) and not -size <= part < size:
            raise InputError(f"the observation has {size} numbers, so position {part} cannot be privileged")
        return part


def group_observations(env: gymnasium.Env) -> gymnasium.Env:
    """Return `env` with flat groups. A part of a Dict that is named "privileged" never reaches the actor."""
    groups = env.observation_space.spaces if isinstance(env.observation_space, spaces.Dict) else {}
    flat = all(isinstance(group, spaces.Box) and len(group.shape) == 1 for group in groups.values())
    if flat and groups.keys() - {"privileged"} == {"actor"}:
        return env
    return MarkPrivileged(env, groups.keys() & {"privileged"})
