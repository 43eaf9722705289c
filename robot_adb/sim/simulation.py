"""An engine, with the edits that it has not yet loaded."""

from typing import NoReturn

import numpy as np

from robot_adb.sim.engine import Controller, Engine
from robot_adb.sim.scene import SceneSpec


def load_engine_class(name: str) -> type[Engine]:
    """Each engine imports its library on first use."""
    if name == "mujoco":
        from robot_adb.sim.mujoco.engine import MujocoEngine

        return MujocoEngine
    from robot_adb.sim.bullet.engine import BulletEngine

    return BulletEngine


class Simulation:
    """Edit `state` or `parameters`, then call `mark_modified`. The engine loads them before its next use."""

    def __init__(self, scene: SceneSpec, engine_name: str, env_indices: range) -> None:
        self.scene = scene
        self.env_count = len(env_indices)
        self.engine = load_engine_class(engine_name)(scene, env_indices)
        self.state = self.engine.state
        self.parameters = self.engine.parameters
        self._modified = set(range(self.env_count))
        self._is_closed = False

    def __getstate__(self) -> NoReturn:
        raise TypeError("a batch of simulations cannot be copied or pickled. Create another VecEnv instead")

    def mark_modified(self, env_index: int) -> None:
        self._check_open()
        self._modified.add(env_index)

    def load_modified(self) -> None:
        self._check_open()
        if self._modified:
            mask = np.zeros(self.env_count, bool)
            mask[list(self._modified)] = True
            self.engine.reset(mask)
            self._modified.clear()

    def step(self, substep_count: int, controller: Controller) -> None:
        self.load_modified()
        self.engine.step(substep_count, controller)

    def rebuild(self) -> None:
        self.engine.rebuild()
        self._modified.update(range(self.env_count))

    def close(self) -> None:
        self._is_closed = True
        self.engine.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("this environment has been closed")
