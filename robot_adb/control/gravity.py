"""Gravity compensation, for the joints and for the wrist sensor."""

import numpy as np

from robot_adb.control.jit import compile_kernel
from robot_adb.control.kinematics import cross
from robot_adb.description.inertia import GRAVITY


@compile_kernel
def add_gravity_torques(
    frames: np.ndarray, prismatic: np.ndarray, masses: np.ndarray, centres: np.ndarray, torques: np.ndarray
) -> None:
    """Add the (J,) torques that hold the arm still. `centres` (J, 3) are in each segment's frame.

    It iterates from the wrist to the base, accumulating the weight and its moment about the origin.
    """
    weight = moment_x = moment_y = 0.0
    for j in range(len(prismatic) - 1, -1, -1):
        x, y = frames[j, 0, 3], frames[j, 1, 3]
        segment_weight = GRAVITY * masses[j]
        weight += segment_weight
        moment_x += segment_weight * x
        moment_y += segment_weight * y
        for axis in range(3):
            moment_x += segment_weight * frames[j, 0, axis] * centres[j, axis]
            moment_y += segment_weight * frames[j, 1, axis] * centres[j, axis]
        if prismatic[j]:
            torques[j] += weight * frames[j, 2, 2]
        else:
            moment = cross((moment_x - weight * x, moment_y - weight * y, 0.0), (0.0, 0.0, 1.0))
            torques[j] += moment[0] * frames[j, 0, 2] + moment[1] * frames[j, 1, 2]


@compile_kernel
def add_external_wrench(
    sensor_load: np.ndarray,
    tip_pose: np.ndarray,
    tool_weight: float,
    centre_to_tip: float,
    fraction: float,
    wrench: np.ndarray,
) -> None:
    """Add `fraction` of the external wrench about the tip to `wrench`. See `ArmState` for the frames.

    The external load is the opposite of what the wrist exerts, minus the tool's weight.
    """
    x = tool_weight * tip_pose[2, 0] - sensor_load[0]
    y = tool_weight * tip_pose[2, 1] - sensor_load[1]
    z = tool_weight * tip_pose[2, 2] - sensor_load[2]
    wrench[0] += fraction * x
    wrench[1] += fraction * y
    wrench[2] += fraction * z
    wrench[3] += fraction * (centre_to_tip * y - sensor_load[3])
    wrench[4] -= fraction * (centre_to_tip * x + sensor_load[4])
    wrench[5] -= fraction * sensor_load[5]
