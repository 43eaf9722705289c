"""Searches for an arm's work point, table height and home pose."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robot_adb.config.arm_settings import Robot, TaskSettings
from robot_adb.control import kinematics
from robot_adb.control.mount import MountedArm, solve_home_pose
from robot_adb.control.workspace import (
    MIN_DEXTERITY,
    Workspace,
    WorkspaceMetrics,
    compute_clearance,
    compute_dexterity,
    evaluate_workspace,
)
from robot_adb.description.arm import Arm
from robot_adb.description.shapes import compute_directions
from robot_adb.envs.task import Setup
from robot_adb.envs.task_spec import mount_robot
from robot_adb.errors import InputError
from robot_adb.onboarding.base import BaseGeometry

# Fractions of the arm's reach. Heights are in order of preference, starting level with the mount.
DISTANCE_FRACTIONS = (0.25, 0.32, 0.39, 0.46, 0.53, 0.6, 0.68, 0.76)
HEIGHT_FRACTIONS = (0.0, -0.08, -0.2, 0.15, 0.35, -0.4, 0.6, -0.65, -0.9)
INVERTED_HEIGHT_FRACTIONS = (-0.9, -0.65, -1.1, -0.4, -0.2, 0.0)
BEARINGS = (0.0, 0.5, -0.5, 1.0)  # multiples of pi
SAMPLE_COUNT = 3000
IK_START_COUNT = 24
FINAL_CANDIDATE_COUNT = 10
RANK_DISCOUNT = 0.97
SURFACE_GAP_M = 0.001
# A placement at the edge of the arm's reach is used only if there is no other.
ENVELOPE_MARGIN_M = 0.01
MARGINAL_SCORE_FACTOR = 0.01
# A larger margin or clearance does not raise the score.
TARGET_LIMIT_MARGIN_RAD = 0.35
TARGET_CLEARANCE_M = 0.05
EARLY_STOP_SCORE = 0.2


class Placement(NamedTuple):
    score: float
    robot: Robot
    mounted: MountedArm


def create_workspace(settings: TaskSettings, setup: Setup) -> Workspace:
    """Return the region that the tip must be able to reach in this task."""
    control = settings.control
    plate_width = getattr(getattr(settings, "scene", None), "plate_width", 0.0)
    lowest = max(setup.table_top, -0.02) if setup.table_top < 0 else 0.005
    yaw = control.max_yaw if control.yaw_step else 0.0
    return Workspace(
        control.reach, lowest, min(control.ceiling, 0.03), control.max_tilt, yaw, plate_width / 2
    )


def find_placement(arm: Arm, robot: Robot, setup: Setup, workspace: Workspace) -> Placement:
    """Return the best placement found. Its `robot` has `work_point`, `work_height` and `home` set.

    Raises:
        InputError: If no candidate reaches the whole of `workspace` with the tool pointing down.
    """
    rng = np.random.default_rng(0)
    lower, upper = np.clip([segment.working_limits for segment in arm.segments], -np.pi, np.pi).T
    mounted_at_origin = mount_robot(
        arm, robot.model_copy(update={"work_point": (0, 0), "work_height": 0}), setup
    )
    samples = rng.uniform(lower, upper, (SAMPLE_COUNT, len(lower)))
    tip_poses = np.array([_compute_tip_pose(mounted_at_origin, angles) for angles in samples])
    first_joint_position = mounted_at_origin.origins[0, :3, 3]
    reach = float(np.hypot(*(tip_poses[:, :2, 3] - first_joint_position[:2]).T).max()) - setup.tool.length
    base = BaseGeometry(arm, robot.base_rpy)
    best: Placement | None = None
    heights = INVERTED_HEIGHT_FRACTIONS if base.is_inverted else HEIGHT_FRACTIONS
    for rank, (height, bearing) in enumerate(itertools.product(heights, BEARINGS)):
        candidates: list[Placement] = []
        for distance in DISTANCE_FRACTIONS:
            direction = np.array([np.cos(np.pi * bearing), np.sin(np.pi * bearing)])
            point = first_joint_position[:2] + distance * reach * direction
            work_point = tuple((point.round(3) + 0.0).tolist())
            work_height = base.mount_height + height * reach
            # A table that is level with a bench goes just above it, to avoid z-fighting.
            surface_height = base.get_surface_height(work_point, workspace.reach) + SURFACE_GAP_M
            work_height = round(max(work_height, surface_height), 3)
            if base.is_obstructed(work_point, work_height, workspace.reach):
                continue
            candidate_robot = robot.model_copy(update={"work_point": work_point, "work_height": work_height})
            # Start IK from the samples whose tip is nearest to the work point and points downwards.
            tip_distances = np.linalg.norm(tip_poses[:, :, 3] - [*point, work_height], axis=1)
            nearest = (tip_distances / reach + tip_poses[:, 2, 2]).argsort()[:IK_START_COUNT]
            candidates += _iterate_candidates(arm, candidate_robot, setup, samples[nearest], workspace)
        candidates.sort(key=lambda candidate: -candidate.score)
        for candidate in candidates[:FINAL_CANDIDATE_COUNT]:
            if metrics := evaluate_workspace(candidate.mounted, workspace):
                score = _compute_score(metrics, reach, candidate.mounted) * RANK_DISCOUNT**rank
                if metrics.dexterity < MIN_DEXTERITY or not _reaches_envelope(candidate.mounted, workspace):
                    score *= MARGINAL_SCORE_FACTOR
                if best is None or score > best.score:
                    best = candidate._replace(score=score)
        if best and best.score > EARLY_STOP_SCORE * RANK_DISCOUNT**rank:
            break
    if best is None or best.score <= 0:
        raise InputError(
            f"no pose of these {len(lower)} joints points the tool straight down over the whole workspace. "
            "Check the tool link, or give the tool's direction with --set robot.tool_axis=[X,Y,Z]"
        )
    return best


def _reaches_envelope(mounted: MountedArm, workspace: Workspace) -> bool:
    """Whether inverse kinematics converges just outside the workspace, from the table's top upwards."""
    radius = workspace.reach + ENVELOPE_MARGIN_M
    heights = mounted.table_top - ENVELOPE_MARGIN_M, workspace.highest + ENVELOPE_MARGIN_M
    try:
        for (x, y), z in itertools.product(radius * compute_directions(np.arange(8) * np.pi / 4), heights):
            mounted.solve_ik(np.array([x, y, z, 0, 0]))
    except InputError:
        return False
    return True


def _compute_tip_pose(mounted: MountedArm, angles: np.ndarray) -> np.ndarray:
    """Return the tip's (3, 4) pose."""
    frames = np.empty((len(mounted.origins), 3, 4))
    kinematics.compute_forward_kinematics(mounted.origins, mounted.prismatic, angles, frames)
    return frames[-1]


def _iterate_candidates(
    arm: Arm, robot: Robot, setup: Setup, initial_angles: np.ndarray, workspace: Workspace
) -> Iterator[Placement]:
    """Yield the distinct IK solutions from `initial_angles`. For speed, only the home pose is scored."""
    initial = mount_robot(arm, robot, setup)
    visited = set()
    limits = [segment.working_limits for segment in arm.segments]
    midpoints = np.array(
        [(lower + upper) / 2 if np.isfinite(upper - lower) else 0 for lower, upper in limits]
    )
    for start in initial_angles:
        try:
            centred_angles = _centre_joints(solve_home_pose(initial, start, limits=False), midpoints)
            mounted = solve_home_pose(initial, centred_angles.round(4))
        except InputError:
            continue
        if (key := tuple(mounted.home.round(1))) not in visited:
            visited.add(key)
            home = mounted.home
            names = [segment.joint for segment in arm.segments]
            score = (
                compute_dexterity(mounted, home)
                * min(mounted.compute_limit_margins(home).min() / (2 * TARGET_LIMIT_MARGIN_RAD), 1)
                * min(compute_clearance(mounted, home, workspace.plate) / (1.5 * TARGET_CLEARANCE_M), 1)
                * _compute_posture_score(mounted)
            )
            angles = dict(zip(names, (centred_angles.round(4) + 0.0).tolist(), strict=True))
            yield Placement(score, robot.model_copy(update={"home": angles}), mounted)


def _centre_joints(mounted: MountedArm, midpoints: np.ndarray) -> np.ndarray:
    """Return joint positions nearer to `midpoints`, by moving in the null space of tip position and tilt."""
    angles = mounted.home.copy()
    is_rotary = ~mounted.prismatic
    angles -= is_rotary * 2 * np.pi * ((angles - midpoints) / (2 * np.pi)).round()
    jacobian = np.empty((6, len(angles)))
    frames = np.empty((len(angles) + 1, 3, 4))
    for step in range(16):
        kinematics.compute_forward_kinematics(mounted.origins, mounted.prismatic, angles, frames)
        kinematics.compute_tip_jacobian(frames, mounted.prismatic, jacobian)
        error = [*-frames[-1, :, 3], -frames[-1, 1, 2], frames[-1, 0, 2]]
        # The last three iterations only correct the tip's error.
        gain = 0.4 if step < 13 else 0.0
        centring_step = (gain * (midpoints - angles)).clip(-0.3, 0.3)
        correction = np.linalg.lstsq(jacobian[:5], error - jacobian[:5] @ centring_step, rcond=0.01)[0]
        angles += centring_step + correction
    return angles


def _compute_posture_score(mounted: MountedArm) -> float:
    """Return a score from 0 to 1 that prefers an elbow-up, planar pose that does not fold backwards.

    This substitutes for self-collision, which is not simulated.
    """
    origins = mounted.compute_frames(mounted.home)[:-1, :3, 3]
    planar_offsets = origins[:, :2] - origins[0, :2]
    forward = -origins[0, :2] / (np.linalg.norm(origins[0, :2]) + 1e-9)
    arm_length = np.linalg.norm(np.diff(origins, axis=0), axis=1).sum() + 1e-9
    backward_extent = max(-(planar_offsets @ forward).min(), 0) / arm_length
    chord = origins[-1] - origins[1]
    up = np.array([*(-chord[2] * forward), chord[:2] @ forward])
    elbow_drop = max(-((origins[1:] - origins[1]) @ up).min() / (np.linalg.norm(up) + 1e-9), 0) / arm_length
    lateral_extent = np.abs(planar_offsets @ (forward[::-1] * (1, -1))).max() / arm_length
    # A wrist that approaches from below clears the table at home, but collides when it tilts.
    wrist_drop = max(origins[-1, 2] - origins[-4:, 2].min(), 0) / arm_length if len(origins) > 3 else 0
    return float(np.exp(-3 * (backward_extent + elbow_drop + lateral_extent) - 25 * wrist_drop))


def _compute_score(metrics: WorkspaceMetrics, reach: float, mounted: MountedArm) -> float:
    if min(metrics.limit_margin, metrics.clearance) <= 0:
        return 0.0
    limit_score = min(metrics.limit_margin / TARGET_LIMIT_MARGIN_RAD, 1)
    clearance_score = min(metrics.clearance / TARGET_CLEARANCE_M, 1)
    posture_score = _compute_posture_score(mounted)
    return limit_score * clearance_score * posture_score * metrics.dexterity / (0.1 * min(reach, 0.8))
