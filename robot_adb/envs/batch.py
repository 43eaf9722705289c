"""The interface of a batch of environments, with an arm or without."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from robot_adb.config.arm_settings import ACTION_VECTORS
from robot_adb.control.signals import OBSERVATION_LIMIT, Layout
from robot_adb.envs.observation_fields import ObservationField

Observations = dict[str, np.ndarray]


class Transition(NamedTuple):
    """`final_infos` maps each environment whose episode ended to its info."""

    observations: Observations
    rewards: np.ndarray
    final_infos: dict[int, dict[str, Any]]


@dataclass(frozen=True)
class EnvSpaces:
    """`policy_kwargs` is the structure that the task gives `PrivilegedPolicy`. Only arms have `layouts`.

    `observation_fields` maps a Gymnasium environment's own observation to the actor's columns.
    """

    observation_space: spaces.Dict
    action_space: spaces.Space
    policy_kwargs: dict[str, Any]
    layouts: dict[str, Layout] = field(default_factory=dict)
    observation_fields: list[ObservationField] = field(default_factory=list)


def create_arm_spaces(layouts: dict[str, Layout], action_size: int, heading: str) -> EnvSpaces:
    groups = {
        group: spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, layout.scales.shape)
        for group, layout in layouts.items()
    }
    policy_kwargs = {}
    # The heading must be one of the actor's own inputs.
    if heading in layouts["actor"].names:
        policy_kwargs["heading"] = _create_heading(layouts["actor"], layouts["privileged"], heading)
    return EnvSpaces(spaces.Dict(dict(groups)), spaces.Box(-1.0, 1.0, (action_size,)), policy_kwargs, layouts)


def _create_heading(actor: Layout, privileged: Layout, along: str) -> dict[str, Any]:
    inputs = [
        [start + x, start + y]
        for layout, start in ((actor, 0), (privileged, len(actor.scales)))
        for pairs in layout.vectors.values()
        for x, y in pairs
    ]
    return {"along": actor.vectors[along][0], "inputs": inputs, "actions": [*map(list, ACTION_VECTORS)]}


class BatchEnv(Protocol):
    """The calls that a pool makes on each of its batches. Arguments have one entry per environment."""

    def get_spaces(self) -> EnvSpaces: ...

    def reset(self, seeds: Sequence[int | None], options: Sequence[Mapping[str, Any]]) -> Observations: ...

    def reset_curriculum(self) -> None:
        """Put later episodes at the start of the task's curriculum, if it has one."""

    def advance_episode_time(self, fractions: Sequence[float]) -> Observations:
        """Advance each step counter by fractions[i] of its remaining steps. No effect with no time limit."""

    def step_with_autoreset(self, actions: np.ndarray) -> Transition:
        """Step as a VecEnv does: an ended episode's last observation moves to its info."""

    def save_state(self) -> list[dict[str, Any]]:
        """Return each environment's state, as JSON values."""

    def restore_state(self, snapshot: Sequence[Mapping[str, Any]]) -> Observations:
        """Two batches that are restored from one snapshot continue identically."""

    def set_seeds(self, seeds: Sequence[int]) -> None:
        """Reseed the random generators, without changing any other state."""

    def close(self) -> None: ...
