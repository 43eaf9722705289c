"""Bring a probe's tip to a point above the table.

Hidden: `goal`, the point, uniform in an upright cylinder. Success: the tip is within `tolerance` of it.
"""

from typing import Any

import numpy as np

from robot_adb.authoring import (
    XY,
    InputError,
    NonNegative,
    Observations,
    Part,
    Positive,
    Reward,
    Script,
    Section,
    Setup,
    Signal,
    Sphere,
    Task,
    TaskSettings,
    point_in_disc,
    pose,
)

MAX_DISTANCE = 0.2


class Scene(Section):
    goal_radius: NonNegative
    goal_heights: tuple[Positive, Positive]
    tolerance: Positive


class ReachReward(Reward):
    distance: NonNegative


class Settings(TaskSettings):
    scene: Scene
    reward: ReachReward

    def check(self) -> None:
        if self.scene.goal_radius > self.control.reach or max(self.scene.goal_heights) > self.control.ceiling:
            raise InputError("the scene's goals lie beyond control.reach or above control.ceiling")


class Oracle(Script):
    def __call__(self, observations: Observations, starts: np.ndarray) -> np.ndarray:
        return self.upright_action(observations, self.told(observations, "goal_offset"))


class Reach(Task):
    settings_type = Settings
    scripts = {"oracle": Oracle}  # noqa: RUF012

    @classmethod
    def prepare(cls, settings: Any) -> Setup:
        return Setup(goal_radii=(settings.scene.goal_radius, settings.scene.tolerance))

    def draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"goal": self._sample_point(rng)}

    def start_tip(self, rng: np.random.Generator) -> np.ndarray:
        return np.append(self._sample_point(rng), (0.0, 0.0))

    def signals(self) -> dict[str, Signal]:
        return {
            "goal": Signal(self.hidden["goal"], 0.05, XY),
            "goal_offset": Signal(self._compute_offset(), 0.02, XY),
        }

    def costs(self) -> dict[str, np.ndarray]:
        return {"distance": np.linalg.norm(self._compute_offset(), axis=1) / MAX_DISTANCE}

    def succeeded(self) -> np.ndarray:
        return np.linalg.norm(self._compute_offset(), axis=1) < self.settings.scene.tolerance

    def visuals(self, env_index: int) -> list[Part]:
        return [
            Part(
                Sphere(self.settings.scene.tolerance),
                pose(self.hidden["goal"][env_index]),
                (0.1, 0.7, 0.3, 1.0),
            )
        ]

    def _sample_point(self, rng: np.random.Generator) -> np.ndarray:
        scene = self.settings.scene
        return np.append(point_in_disc(rng, scene.goal_radius), rng.uniform(*sorted(scene.goal_heights)))

    def _compute_offset(self) -> np.ndarray:
        return self.hidden["goal"] - self.arms.tips[:, :3]


TASK = Reach
