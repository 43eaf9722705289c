"""The schema of run.json in the current format. `migrations` converts the earlier formats."""

import math
import platform
from importlib import metadata
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel, ConfigDict

from robot_adb.config.run_settings import RunSettings
from robot_adb.envs.batch import EnvSpaces
from robot_adb.envs.observation_fields import ObservationField
from robot_adb.runs.migrations import FORMAT_VERSION

PACKAGES = ("robot_adb", "pybullet", "stable-baselines3", "torch", "numpy", "numba", "gymnasium")


class ActionSpaceRecord(BaseModel):
    """A Box, or a discrete space if `choices` is set. A bound of length 1 applies to every dimension."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    shape: list[int]
    low: list[float]
    high: list[float]
    choices: list[int] | None

    @classmethod
    def from_space(cls, space: Any) -> Self:
        if isinstance(space, spaces.Box):
            low = _compress_bound(space.low)
            high = _compress_bound(space.high)
            return cls(shape=list(space.shape), low=low, high=high, choices=None)
        choices = np.ravel(space.nvec if space.shape else space.n).tolist()
        return cls(shape=space.shape, low=[-1.0], high=[1.0], choices=choices)

    def create_space(self) -> spaces.Space:
        if self.choices and self.shape:
            return spaces.MultiDiscrete(np.reshape(self.choices, self.shape))
        if self.choices:
            return spaces.Discrete(self.choices[0])
        low = np.resize(np.array(self.low, np.float32), self.shape)
        high = np.resize(np.array(self.high, np.float32), self.shape)
        return spaces.Box(low, high)


class RunRecord(BaseModel):
    """The contents of run.json. No field has a default, so a new field needs a migration.

    Attributes:
        init: The policy that supplied the initial weights, if any.
        ignore_quat_xyzw: Whether the run was trained without the quat_xyzw rotations in its URDFs.
        policy_kwargs: The policy's arguments that refer to observation columns, such as `heading`.
        settings: The resolved task file, with paths relative to the run directory.
    """

    format_version: int
    task: str
    seed: int
    init: str | None
    until_success: float | None
    until_return: float | None
    ignore_quat_xyzw: bool
    observation_sizes: dict[str, int]
    observation_fields: list[ObservationField]
    action_size: int
    actions: ActionSpaceRecord
    policy_kwargs: dict[str, Any]
    versions: dict[str, str]
    settings: dict[str, Any]


def create_record(settings: RunSettings, env_spaces: EnvSpaces, task_name: str, seed: int) -> RunRecord:
    """Return the record of a run that starts from random weights and has no stopping target."""
    versions = get_package_versions()
    if getattr(getattr(settings, "physics", None), "engine", None) == "mujoco":
        versions["mujoco"] = metadata.version("mujoco")
    return RunRecord(
        format_version=FORMAT_VERSION,
        task=task_name,
        seed=seed,
        init=None,
        until_success=None,
        until_return=None,
        ignore_quat_xyzw=False,
        observation_sizes={name: spaces.flatdim(box) for name, box in env_spaces.observation_space.items()},
        observation_fields=env_spaces.observation_fields,
        action_size=math.prod(env_spaces.action_space.shape or ()),
        actions=ActionSpaceRecord.from_space(env_spaces.action_space),
        policy_kwargs=env_spaces.policy_kwargs,
        versions=versions,
        settings=settings.model_dump(mode="json"),
    )


def get_package_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in PACKAGES}


def _compress_bound(bound: np.ndarray) -> list[float]:
    values = bound.flatten().tolist()
    return values[:1] if len(set(values)) == 1 else values
