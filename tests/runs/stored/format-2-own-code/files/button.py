# button.py
import numpy as np

from robot_adb import authoring as adb


class Scene(adb.Section):
    button: str
    radius: adb.Positive


class Reward(adb.Reward):
    distance: adb.NonNegative  # one weight for each cost


class Settings(adb.TaskSettings):
    scene: Scene
    reward: Reward


class Oracle(adb.Script):
    def __call__(self, observations, starts):
        return self.upright_action(observations, 2 * self.told(observations, "goal_offset"))


class Button(adb.Task):
    settings_type = Settings
    scripts = {"oracle": Oracle}

    def __init__(self, settings, arms, setup):
        super().__init__(settings, arms, setup)
        self.tallies["nearest"] = np.zeros((arms.count, 1))

    def after_step(self):
        closeness = 1 / (1 + np.linalg.norm(self.offset(), axis=1, keepdims=True) / 0.02)
        np.maximum(self.tallies["nearest"], closeness, out=self.tallies["nearest"])

    def draw(self, rng):
        return {"goal": adb.point_in_disc(rng, self.settings.scene.radius)}

    def start_tip(self, rng):
        return [0, 0, 0.04, 0, 0]

    def place(self, env):
        self.props["button"].place(env, (*self.hidden["goal"][env], 0))

    def signals(self):
        return {"goal_offset": adb.Signal(self.offset(), 0.02)}

    def costs(self):
        return {"distance": np.linalg.norm(self.offset(), axis=1) / 0.06 * (1 - self.tallies["nearest"][:, 0] / 2)}

    def succeeded(self):
        return self.props["button"].angles[:, 0] > 0.003

    def offset(self):
        return self.props["button"].positions - self.arms.tips[:, :3]


TASK = Button
