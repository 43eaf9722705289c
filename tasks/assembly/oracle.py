"""A scripted policy that reads the socket's pose."""

import numpy as np

from robot_adb import authoring as adb


class Oracle(adb.Script):
    """It hovers above the socket until it is aligned, enters slowly, and stops at the assembled pose."""

    def __call__(self, observations: adb.Observations, starts: np.ndarray) -> np.ndarray:
        step = self.settings.control.step
        offset = self.told(observations, "goal_offset")
        yaw_offset = self.told(observations, "yaw_offset")
        height = self.told(observations, "mouth_gap")[:, 0]
        guide_radius, _, clearance = self.told(observations, "part_sizes").T
        error = np.hypot(*offset[:, :2].T) + guide_radius * np.abs(yaw_offset[:, 0])
        is_aligned = error < np.where(clearance > 0, 0.35 * clearance, 2e-4)
        # A full action also deflects the tip sideways, so the approach to the mouth is slow.
        push = np.where(height > -0.001, -np.maximum(height, 0) - 0.002, -step)
        push = np.maximum(push, 1.5 * offset[:, 2])
        hover = np.where(error < 5e-4, -height / 2 - 2e-4, 0.003 - height)
        vertical = np.where(is_aligned | (height < -0.001), push, hover)
        gain = 1 / (1 + self.settings.get_upper_bound("delay", 0))
        move = np.column_stack([gain * offset[:, :2], vertical])
        return self.upright_action(observations, move, 0.0, 1.5 * gain * yaw_offset)
