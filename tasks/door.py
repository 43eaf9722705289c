"""Push a door open with a probe.

Hidden: `side`, 1 if the hinge is towards +y and -1 if not, and the hinge's `friction`.
Success: the door has swung to `scene.open_angle`, which takes following it round towards its hinge.
"""

import numpy as np

from robot_adb.authoring import (
    NonNegative,
    Observations,
    Positive,
    Reward,
    Script,
    Section,
    Signal,
    Task,
    TaskSettings,
)


class Scene(Section):
    door: str
    width: Positive
    friction: tuple[NonNegative, NonNegative]
    open_angle: Positive


class DoorReward(Reward):
    closed: NonNegative


class Settings(TaskSettings):
    scene: Scene
    reward: DoorReward


class Oracle(Script):
    """Aims a little ahead of the door, two thirds of the way out from the hinge."""

    def __call__(self, observations: Observations, starts: np.ndarray) -> np.ndarray:
        side, ahead = self.told(observations, "side")[:, 0], self.told(observations, "opening")[:, 0] + 0.2
        width = self.settings.scene.width
        target = width * np.column_stack(
            [np.sin(ahead) / 1.5, side * (0.5 - np.cos(ahead) / 1.5), 0.15 + 0 * side]
        )
        move = target - self.sensed(observations, "tip_position")
        return self.upright_action(observations, move)


class Door(Task):
    settings_type = Settings
    scripts = {"oracle": Oracle}  # noqa: RUF012

    def draw(self, rng: np.random.Generator) -> dict[str, float]:
        return {"side": rng.choice([-1, 1]), "friction": rng.uniform(*self.settings.scene.friction)}

    def start_tip(self, rng: np.random.Generator) -> list[float]:
        return [rng.uniform(-0.03, -0.02), rng.uniform(-0.01, 0.01), 0.025, 0, 0]

    def place(self, env_index: int) -> None:
        door, side = self.props["door"], self._get_sides()[env_index]
        door.place(env_index, (0, side * self.settings.scene.width / 2, 0), yaw=0 if side > 0 else np.pi)
        door.set_joint_friction(env_index, "hinge", self.hidden["friction"][env_index, 0])

    def signals(self) -> dict[str, Signal]:
        return {
            "side": Signal(self._get_sides()[:, None], 1.0),
            "friction": Signal(self.hidden["friction"], 0.3),
            "opening": Signal(self._compute_opening()[:, None], 1.0),
        }

    def costs(self) -> dict[str, np.ndarray]:
        return {"closed": 1 - self._compute_opening() / self.settings.scene.open_angle}

    def succeeded(self) -> np.ndarray:
        return self._compute_opening() > self.settings.scene.open_angle

    def _get_sides(self) -> np.ndarray:
        return np.copysign(1.0, self.hidden["side"][:, 0])

    def _compute_opening(self) -> np.ndarray:
        return self._get_sides() * self.props["door"].angles[:, 0]


TASK = Door
