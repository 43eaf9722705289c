"""Two points in a plane, each of which knows only where the other should go, after Wu et al. (2018).

An agent reads its own position, the other's goal, the other's last message and the time. Its action is a
move and a message, two numbers each. Both are paid minus the sum of the distances to their goals.
Success: both end within `scene.tolerance` of them.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic import Field

from robot_adb.authoring import GymnasiumTask, Positive, RunSettings, Section

AGENTS = ("first", "second")
OBSERVATION_SIZE, ACTION_SIZE, ARENA_HALF_WIDTH = 7, 4, 2.0


class Scene(Section):
    steps: int = Field(gt=1, le=10_000)
    speed: Positive
    tolerance: Positive


class Settings(RunSettings):
    scene: Scene


class TwoAgentTalkEnv(gymnasium.Env):
    observation_space = spaces.Dict(
        {"actor": spaces.Box(-ARENA_HALF_WIDTH, ARENA_HALF_WIDTH, (2 * OBSERVATION_SIZE,))}
    )
    action_space = spaces.Box(-1.0, 1.0, (2 * ACTION_SIZE,))

    def __init__(self, scene: Scene) -> None:
        self._scene, self._steps = scene, 0
        self._observations = np.zeros((2, OBSERVATION_SIZE), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._steps, self._observations[:] = 0, 0
        self._observations[:, :4] = self.np_random.uniform(-1, 1, (2, 4))
        return {"actor": self._observations.flatten()}, {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        scene, observations, actions = (
            self._scene,
            self._observations,
            np.clip(action, -1, 1).reshape(2, ACTION_SIZE),
        )
        self._steps += 1
        observations[:, :2] = (observations[:, :2] + scene.speed * actions[:, :2]).clip(
            -ARENA_HALF_WIDTH, ARENA_HALF_WIDTH
        )
        observations[:, 4:6], observations[:, 6] = actions[::-1, 2:], self._steps / scene.steps
        distances = np.hypot(*(observations[:, :2] - observations[::-1, 2:4]).T).tolist()
        terminated = self._steps >= scene.steps
        info = {"is_success": max(distances) < scene.tolerance} if terminated else {}
        return {"actor": observations.flatten()}, -sum(distances), terminated, False, info


class TwoAgentTalk(GymnasiumTask):
    settings_type = Settings

    @staticmethod
    def make_env(settings: Any) -> gymnasium.Env:
        return TwoAgentTalkEnv(settings.scene)

    @staticmethod
    def policy_kwargs(settings: Any) -> dict[str, Any]:
        def split_columns(size: int) -> dict[str, list[int]]:
            return {name: list(range(n * size, (n + 1) * size)) for n, name in enumerate(AGENTS)}

        return {"agents": split_columns(OBSERVATION_SIZE), "factors": split_columns(ACTION_SIZE)}


TASK = TwoAgentTalk
