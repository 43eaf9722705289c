"""Any registered Gymnasium environment. An id given in place of a task starts from assets/gymnasium.toml."""

import sys
from pathlib import Path
from typing import Any

import gymnasium
from pydantic import Field, StrictInt

from robot_adb.authoring import GymnasiumTask, InputError, MarkPrivileged, RunSettings, Section


class Env(Section):
    id: str
    options: dict[str, Any] = Field(default_factory=dict)
    privileged: list[StrictInt | str] = Field(default_factory=list)


class Settings(RunSettings):
    env: Env


class GymnasiumEnv(GymnasiumTask):
    settings_type = Settings

    @staticmethod
    def make_env(settings: Any) -> gymnasium.Env:
        module, separator, name = settings.env.id.rpartition(":")
        if separator and module != "robot_adb" and str(Path.cwd()) not in sys.path:
            # Last, so that no file in the working directory shadows an installed package.
            sys.path.append(str(Path.cwd()))
        options = settings.env.options
        if getattr(gymnasium.registry.get(name), "entry_point", None) == "robot_adb.envs.gym_env:create":
            # The critic reads the hidden state, which our environments omit by default.
            options = {"privileged": True} | options
        try:
            env = gymnasium.make(settings.env.id, disable_env_checker=True, **options)
        except (gymnasium.error.Error, ModuleNotFoundError, TypeError, ValueError) as error:
            raise InputError(f"cannot make {settings.env.id}: {error}") from error
        if not settings.env.privileged:
            return env
        keys = isinstance(env.observation_space, gymnasium.spaces.Dict) and env.observation_space.keys()
        return MarkPrivileged(env, [*settings.env.privileged, *{"privileged"} & {*(keys or ())}])


TASK = GymnasiumEnv
