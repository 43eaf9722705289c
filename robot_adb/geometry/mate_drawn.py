"""Recognises parts that are drawn assembled, and corrects an assembled pose by under a millimetre or so."""

from dataclasses import dataclass

import numpy as np

from robot_adb.geometry.mate_axes import DISTINCT_AXIS_ANGLE, Part
from robot_adb.geometry.mate_fit import Fit, widen_gaps
from robot_adb.geometry.mate_metrics import (
    CREASE_LEVEL_COUNT,
    UNIFORM_LEVEL_COUNT,
    AlignedPair,
    Mate,
    MateMetrics,
    compute_seat_lift,
    measure_pair,
)

# Lengths are in metres.
MAX_CORRECTION = 1.2e-3
CORRECTION_STEPS = (6e-4, 2e-4, 1e-4)
# A correction must widen the smallest gap by this, so that a centred pose stays exactly as it is.
MIN_GAP_GAIN = 2e-6
# Below this gap the correction may also turn the peg about the insertion direction.
MIN_GAP_WITHOUT_TURN = 1e-5
# An axis of a part replaces a nearly parallel axis of the file if it widens the smallest gap by this.
MIN_AXIS_GAIN = 5e-5
# A peg that protrudes by this much can be gripped.
GRIP_LENGTH = 0.01
DOWNWARD_PREFERENCE = 1.5
SCREENING_LEVEL_COUNT = 6


@dataclass(frozen=True, eq=False)
class MeasuredMate:
    mate: Mate
    metrics: MateMetrics


@dataclass(frozen=True, eq=False)
class _Path:
    pair: AlignedPair
    gap: float
    score: float


def find_drawn_mate(peg: Part, socket: Part, axes: list[np.ndarray]) -> MeasuredMate | None:
    """Return the mate at the pose as drawn, along an axis of the files or one of `axes`.

    The result has an interference if the parts nearly fit as drawn, and is None if they are not assembled.
    """
    lows = np.maximum(peg.vertices.min(axis=0), socket.vertices.min(axis=0))
    if (lows >= np.minimum(peg.vertices.max(axis=0), socket.vertices.max(axis=0))).any():
        return None
    axes = [*np.eye(3), *(axis for axis in axes if np.abs(axis).max() < np.cos(1e-3))]
    vertical_axes = [axis for axis in axes if abs(axis[2]) > np.cos(DISTINCT_AXIS_ANGLE)]
    other_axes = [axis for axis in axes if abs(axis[2]) <= np.cos(DISTINCT_AXIS_ANGLE)]
    failures = []
    for group in (vertical_axes, other_axes):
        for path in sorted(_screen_paths(peg, socket, group), key=lambda path: -path.score):
            result = correct_mate(peg, socket, path.pair.mate)
            if result.metrics.interference is not None:
                failures.append(result)
            elif result.metrics.guided_length > 0:
                return None if _is_depth_accidental(peg, socket, path.pair) else result
    return max(failures, key=lambda result: result.metrics.clearance, default=None)


def correct_mate(peg: Part, socket: Part, mate: Mate, max_descent: float = 0.0) -> MeasuredMate:
    """Centre the peg in its clearance, and move it to the lowest free height within `max_descent`."""
    pair = AlignedPair(peg, socket, mate)
    seat_lift = compute_seat_lift(pair.measure_engagement())
    pose = np.zeros(3)
    if fit := pair.create_fit(seat_lift, UNIFORM_LEVEL_COUNT // 2, CREASE_LEVEL_COUNT):
        pose = _centre_peg(fit)
    lift = 0.0
    if pair.find_overlap(pose, MAX_CORRECTION) is None:
        lift = pair.find_free_lift(pose, -max_descent, MAX_CORRECTION)
    if pose.any() or lift:
        pair = AlignedPair(peg, socket, pair.create_mate(pose, lift))
    return MeasuredMate(pair.mate, measure_pair(pair))


def _is_depth_accidental(peg: Part, socket: Part, pair: AlignedPair) -> bool:
    """Return whether the peg passes loosely through the socket only because it is centred on its origin."""
    peg_offset, socket_offset = (
        np.linalg.norm(part.vertices.min(axis=0) + part.vertices.max(axis=0)) / 2 for part in (peg, socket)
    )
    return bool(
        peg_offset < 1e-4 < socket_offset
        and pair.peg.bottom < pair.socket.bottom - MAX_CORRECTION
        and pair.find_overlap(np.zeros(3), -MAX_CORRECTION) is None
    )


def _screen_paths(peg: Part, socket: Part, axes: list[np.ndarray]) -> list[_Path]:
    """Return the directions along which walls guide the peg and a correction could free its path."""
    paths: list[_Path] = []
    for direction in (sign * axis + 0.0 for axis in axes for sign in (-1, 1)):
        if (path := _evaluate_path(AlignedPair(peg, socket, Mate(np.eye(4), direction)))) is None:
            continue
        parallel = [
            other for other in paths if other.pair.mate.direction @ direction > np.cos(DISTINCT_AXIS_ANGLE)
        ]
        if all(path.gap > other.gap + MIN_AXIS_GAIN for other in parallel):
            paths = [*(other for other in paths if other not in parallel), path]
    return paths


def _evaluate_path(pair: AlignedPair) -> _Path | None:
    lift = min(MAX_CORRECTION, (pair.socket.top - pair.peg.bottom) / 5)
    if (fit := pair.create_fit(lift, SCREENING_LEVEL_COUNT, 3)) is None:
        return None
    gap = min((level.gaps.minimum for level in fit.get_path_levels()), default=np.inf)
    if gap < -MAX_CORRECTION or (area := fit.measure_wall_area()) == 0:
        return None
    wall_top = max(level.high for level in fit.get_wall_levels() if np.isfinite(level.gaps.plays.min()))
    score = area * (1 + np.clip((pair.peg.top - wall_top) / GRIP_LENGTH, 0, 1))
    is_downward = pair.mate.direction[2] < -np.cos(DISTINCT_AXIS_ANGLE)
    return _Path(pair, gap, score * (DOWNWARD_PREFERENCE if is_downward else 1))


def _centre_peg(fit: Fit) -> np.ndarray:
    """Return the planar pose near `fit.pose` with the widest smallest gap."""
    levels = fit.get_path_levels()
    if not any(np.isfinite(level.gaps.plays.min()) for level in levels):
        return fit.pose
    for can_turn in (False, True):
        for max_step in CORRECTION_STEPS:
            gaps = list(dict.fromkeys(level.gaps for level in fit.get_path_levels()))
            gap = min(item.minimum for item in gaps)
            pose = widen_gaps(gaps, fit.pose, max_step, can_turn)
            if np.abs(pose - fit.pose).max() < MIN_GAP_GAIN:
                break
            moved = Fit(fit.peg, fit.socket, pose)
            if min(level.gaps.minimum for level in moved.get_path_levels()) > gap + MIN_GAP_GAIN:
                fit = moved
        if min(level.gaps.minimum for level in fit.get_path_levels()) > MIN_GAP_WITHOUT_TURN:
            break
    return fit.pose
