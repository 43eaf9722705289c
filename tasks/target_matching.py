"""Guess a fixed point in m dimensions, from Wu et al. (2018). An episode is one step, and pays -|a - c|^2.

c is standard normal, drawn once from `scene.target_seed`. Neither actor nor critic reads anything of it.
Success: a reward of -0.0025 per dimension or more.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field

from robot_adb.authoring import GymnasiumTask, RunSettings, Section

SOLVED_PER_DIMENSION = -0.0025
# Far enough from the target never to matter. Stable-Baselines3 needs a bound.
ACTION_LIMIT = 100.0


class Scene(Section):
    dimensions: int = Field(gt=0, le=100_000)
    target_seed: int = Field(default=0, ge=0)


class Settings(RunSettings):
    scene: Scene


class TargetMatchingEnv(gymnasium.Env):
    observation_space = spaces.Dict({"actor": spaces.Box(-1.0, 1.0, (1,))})

    def __init__(self, scene: Scene) -> None:
        self.action_space = spaces.Box(-ACTION_LIMIT, ACTION_LIMIT, (scene.dimensions,))
        self.target = np.random.default_rng(scene.target_seed).standard_normal(scene.dimensions)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        return {"actor": np.zeros(1, np.float32)}, {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        error = action - self.target
        reward = -float(error @ error)
        info = {"is_success": reward >= SOLVED_PER_DIMENSION * len(error)}
        return {"actor": np.zeros(1, np.float32)}, reward, True, False, info


class TargetMatching(GymnasiumTask):
    settings_type = Settings

    @staticmethod
    def make_env(settings: Any) -> gymnasium.Env:
        return TargetMatchingEnv(settings.scene)


TASK = TargetMatching
