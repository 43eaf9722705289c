"""Forward and inverse kinematics of a serial chain, compiled, because they run at every physics step.

A chain is `origins` (J + 1, 4, 4), each frame in the one before with the tip's last, and `prismatic` (J,).
Joint j moves frame j about or along its own z axis. Results go into arrays that the caller owns.
"""

import math

import numpy as np

from robot_adb.control.jit import compile_kernel, inline_kernel

Vector = tuple[float, float, float]


@inline_kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_kernel
def get_column(matrix: np.ndarray, index: int) -> Vector:
    return matrix[0, index], matrix[1, index], matrix[2, index]


@compile_kernel
def compute_forward_kinematics(
    origins: np.ndarray, prismatic: np.ndarray, angles: np.ndarray, frames: np.ndarray
) -> None:
    """Fill `frames` (J + 1, 3, 4) with every segment's pose, and last the tip's."""
    for row in range(3):
        for column in range(4):
            frames[0, row, column] = origins[0, row, column]
    for j in range(len(angles)):
        cos, sin, slide = (
            (1.0, 0.0, angles[j]) if prismatic[j] else (math.cos(angles[j]), math.sin(angles[j]), 0.0)
        )
        for row in range(3):
            x, y, z = frames[j, row, 0], frames[j, row, 1], frames[j, row, 2]
            x, y, w = cos * x + sin * y, cos * y - sin * x, frames[j, row, 3] + slide * z
            frames[j, row, 0], frames[j, row, 1], frames[j, row, 3] = x, y, w
            for column in range(4):
                frames[j + 1, row, column] = (
                    x * origins[j + 1, 0, column]
                    + y * origins[j + 1, 1, column]
                    + z * origins[j + 1, 2, column]
                )
            frames[j + 1, row, 3] += w


@compile_kernel
def compute_tip_jacobian(frames: np.ndarray, prismatic: np.ndarray, jacobian: np.ndarray) -> None:
    """Fill `jacobian` (6, J), which maps joint velocities to the tip's linear and angular velocity."""
    tip = len(prismatic)
    for j in range(tip):
        axis = frames[j, 0, 2], frames[j, 1, 2], frames[j, 2, 2]
        lever = (
            frames[tip, 0, 3] - frames[j, 0, 3],
            frames[tip, 1, 3] - frames[j, 1, 3],
            frames[tip, 2, 3] - frames[j, 2, 3],
        )
        linear = cross(axis, lever)
        for row in range(3):
            jacobian[row, j] = axis[row] if prismatic[j] else linear[row]
            jacobian[row + 3, j] = 0.0 if prismatic[j] else axis[row]


@compile_kernel
def compute_pose_error(current: np.ndarray, target: np.ndarray, error: np.ndarray) -> None:
    """Fill `error` (6,) with the translation and rotation (axis times sine) from `current` to `target`."""
    for row in range(3):
        error[row] = target[row, 3] - current[row, 3]
        error[row + 3] = 0.0
    for axis in range(3):
        rotation = cross(get_column(current, axis), get_column(target, axis))
        for row in range(3):
            error[row + 3] += rotation[row] / 2


@compile_kernel
def orthonormalise(rows: np.ndarray, right_side: np.ndarray) -> None:
    """Gram-Schmidt on the equations `rows @ x = right_side`, so that `rows.T @ right_side` solves them."""
    for i in range(rows.shape[0]):
        for earlier in range(i):
            projection = 0.0
            for j in range(rows.shape[1]):
                projection += rows[i, j] * rows[earlier, j]
            for j in range(rows.shape[1]):
                rows[i, j] -= projection * rows[earlier, j]
            right_side[i] -= projection * right_side[earlier]
        square = 0.0
        for j in range(rows.shape[1]):
            square += rows[i, j] ** 2
        # A singular direction is dropped. With under six joints, so is a nearly singular rotation.
        scale = 1 / math.sqrt(square) if square > (0.05 if i > 2 and rows.shape[1] < 6 else 1e-10) else 0.0
        for j in range(rows.shape[1]):
            rows[i, j] *= scale
        right_side[i] *= scale


@compile_kernel
def solve_inverse_kinematics(
    origins: np.ndarray, prismatic: np.ndarray, target: np.ndarray, angles: np.ndarray
) -> bool:
    """Update `angles` by Newton's method until the tip is at `target`. Return whether it converged.

    With under six joints it converges when the position matches and the tilt error is at its minimum.
    """
    joint_count = len(angles)
    frames, jacobian, error = np.empty((joint_count + 1, 3, 4)), np.empty((6, joint_count)), np.empty(6)
    for _ in range(100):
        compute_forward_kinematics(origins, prismatic, angles, frames)
        compute_pose_error(frames[joint_count], target, error)
        distance = 0.0
        for row in range(6):
            distance += abs(error[row])
        if distance < 1e-9:
            return True
        compute_tip_jacobian(frames, prismatic, jacobian)
        position_error = abs(error[0]) + abs(error[1]) + abs(error[2])
        orthonormalise(jacobian, error)
        if joint_count < 6 and position_error + np.abs(error).sum() < 1e-9:
            return frames[joint_count, 2, 2] < 0
        for j in range(joint_count):
            change = 0.0
            for row in range(6):
                change += jacobian[row, j] * error[row]
            angles[j] += min(max(change, -0.2), 0.2)
    return False


@compile_kernel
def set_tilted_pose(x: float, y: float, z: float, tilt_x: float, tilt_y: float, pose: np.ndarray) -> None:
    """Fill `pose` (3, 4): a tool that points down, rotated by the rotation vector (tilt_x, tilt_y, 0)."""
    angle = math.hypot(tilt_x, tilt_y) + 1e-30
    a, b = tilt_x / angle, tilt_y / angle
    sin, versine = math.sin(angle), 1 - math.cos(angle)
    pose[0, 0], pose[0, 1], pose[0, 2], pose[0, 3] = 1 - versine * b * b, -versine * a * b, -sin * b, x
    pose[1, 0], pose[1, 1], pose[1, 2], pose[1, 3] = versine * a * b, versine * a * a - 1, sin * a, y
    pose[2, 0], pose[2, 1], pose[2, 2], pose[2, 3] = -sin * b, -sin * a, versine - 1, z


@compile_kernel
def add_yaw(yaw: float, pose: np.ndarray) -> None:
    """Rotate a `set_tilted_pose` about its own axis, anticlockwise as seen from above."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    for row in range(3):
        x, y = pose[row, 0], pose[row, 1]
        pose[row, 0], pose[row, 1] = cos * x - sin * y, sin * x + cos * y


@compile_kernel
def compute_overhang(tilt_x: float, tilt_y: float, yaw: float, radius: float, points: np.ndarray) -> float:
    """Return the depth of a tool's lowest point below its tip. With no (V, 3) `points`, it is a cylinder."""
    if not len(points):
        return radius * math.sin(math.hypot(tilt_x, tilt_y))
    pose = np.empty((3, 4))
    lowest = np.inf
    set_tilted_pose(0.0, 0.0, 0.0, tilt_x, tilt_y, pose)
    add_yaw(yaw, pose)
    for index in range(len(points)):
        lowest = min(
            lowest,
            pose[2, 0] * points[index, 0] + pose[2, 1] * points[index, 1] + pose[2, 2] * points[index, 2],
        )
    return -lowest


@compile_kernel
def compute_yaw(pose: np.ndarray) -> float:
    """The inverse of `add_yaw`."""
    return math.atan2(pose[1, 0] + pose[0, 1], pose[0, 0] - pose[1, 1])


@compile_kernel
def compute_tilt(pose: np.ndarray) -> tuple[float, float]:
    """The inverse of `set_tilted_pose`, for the direction of the tool's axis."""
    sin = math.hypot(pose[0, 2], pose[1, 2]) + 1e-30
    scale = math.atan2(sin, -pose[2, 2]) / sin
    return scale * pose[1, 2], -scale * pose[0, 2]
