"""Measures the sideways gaps between a peg's and a socket's stacks, and centres the peg in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.optimize import linprog

from robot_adb.geometry.mate_sections import Outline, Stack

# Walls further apart than this, in metres, do not guide each other.
MAX_WALL_GAP = 2.5e-3
# A wall at this gap counts half as much as a touching wall.
HALF_WEIGHT_GAP = 7.5e-4
ALIGNMENT_EXPONENT = 8
MIN_FACING_COSINE = 0.9
MAX_WALL_LEVEL_COUNT = 16
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_PLAY_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True, eq=False)
class Gaps:
    """Boundary samples of a peg's and a socket's outline, each with its distance from the other outline."""

    points: np.ndarray  # (N, 2) in the socket's frame, midway across the gap
    distances: np.ndarray  # (N,) negative for an overlap
    gradients: np.ndarray  # (N, 2) derivative of the distance with respect to the peg's position
    is_facing: np.ndarray  # (N,) whether the sample's wall faces the other outline
    wall_lengths: np.ndarray  # (N,) the sample's length of boundary, reduced where the walls are not parallel

    @cached_property
    def minimum(self) -> float:
        return float(self.distances.min())

    @cached_property
    def fitting_length(self) -> float:
        """The length of wall, weighted by how close it is to the other part's wall."""
        return float(self.wall_lengths @ compute_gap_weights(self.distances))

    @cached_property
    def plays(self) -> np.ndarray:
        """The peg's total sideways travel along each of 12 lines. Infinite without a wall at both ends."""
        is_near = self.is_facing & (np.abs(self.distances) < MAX_WALL_GAP)
        cosines = self.gradients[is_near] @ _PLAY_DIRECTIONS.T
        travels = np.where(cosines > 0.5, self.distances[is_near, None] / np.maximum(cosines, 0.5), np.inf)
        return travels.min(axis=0, initial=np.inf).reshape(2, -1).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Level:
    """A range of heights, in the socket's frame, over which the gaps are constant."""

    low: float
    high: float
    gaps: Gaps


class Fit:
    """Two stacks, with the peg at the planar pose (x, y, yaw). `lift` arguments raise the peg along z."""

    def __init__(self, peg: Stack, socket: Stack, pose: np.ndarray | None = None) -> None:
        self.peg = peg
        self.socket = socket
        self.pose = np.zeros(3) if pose is None else pose
        self._gaps: dict[tuple[Outline, Outline], Gaps] = {}

    def get_gaps(self, peg: Outline, socket: Outline) -> Gaps:
        if (peg, socket) not in self._gaps:
            self._gaps[peg, socket] = measure_gaps(peg, socket, self.pose)
        return self._gaps[peg, socket]

    def get_path_levels(self, lift: float = 0.0) -> list[Level]:
        """Return the gaps between the shadows, which are those along the whole path."""
        low = self.peg.boundaries[0] + lift
        high = self.socket.boundaries[-1]
        return list(self._iterate_levels(self.peg.shadows, self.socket.shadows, low, high, lift))

    def get_wall_levels(self, lift: float = 0.0) -> list[Level]:
        """Return the gaps between the sections at the end of the path, sampled if there are many."""
        low = max(self.peg.boundaries[0] + lift, self.socket.boundaries[0])
        high = min(self.peg.boundaries[-1] + lift, self.socket.boundaries[-1])
        return list(
            self._iterate_levels(
                self.peg.sections, self.socket.sections, low, high, lift, MAX_WALL_LEVEL_COUNT
            )
        )

    def measure_wall_area(self, lift: float = 0.0) -> float:
        """Return the close-fitting wall area, over the levels that have walls on opposite sides."""
        return sum(
            (level.high - level.low) * level.gaps.fitting_length
            for level in self.get_wall_levels(lift)
            if np.isfinite(level.gaps.plays.min())
        )

    def find_seat(self, tolerance: float) -> float:
        """Return the lift at which the descending peg first overlaps by `tolerance`, or -infinity."""
        seat = -np.inf
        socket_index = 0
        # Shadows only grow, so the highest socket layer that a peg layer meets rises with the peg layer.
        for peg_low, peg in zip(self.peg.boundaries, self.peg.shadows, strict=False):
            while socket_index < len(self.socket.shadows):
                socket = self.socket.shadows[socket_index]
                if peg.is_empty or socket.is_empty or self.get_gaps(peg, socket).minimum > -tolerance:
                    break
                socket_index += 1
                seat = max(seat, self.socket.boundaries[socket_index] - peg_low)
        return float(seat)

    def _iterate_levels(
        self,
        pegs: list[Outline],
        sockets: list[Outline],
        low: float,
        high: float,
        lift: float,
        max_count: int | None = None,
    ) -> Iterator[Level]:
        peg_limits = self.peg.boundaries[1:-1] + lift
        socket_limits = self.socket.boundaries[1:-1]
        limits = np.unique(np.concatenate([[low, high], peg_limits, socket_limits]))
        limits = limits[(limits >= low) & (limits <= high)]
        if max_count is not None and len(limits) > max_count + 1:
            limits = np.linspace(low, high, max_count + 1)
        for start, end in pairwise(limits):
            peg = pegs[np.searchsorted(peg_limits, (start + end) / 2)]
            socket = sockets[np.searchsorted(socket_limits, (start + end) / 2)]
            if end - start > 1e-7 and not peg.is_empty and not socket.is_empty:
                yield Level(float(start), float(end), self.get_gaps(peg, socket))


def compute_gap_weights(distances: np.ndarray) -> np.ndarray:
    return (np.abs(distances) < MAX_WALL_GAP) / (1 + (distances / HALF_WEIGHT_GAP) ** 2)


def create_pose_matrix(pose: np.ndarray, lift: float = 0.0) -> np.ndarray:
    """Return the (4, 4) transform of the planar pose (x, y, yaw), raised by `lift`."""
    cosine = np.cos(pose[2])
    sine = np.sin(pose[2])
    return np.array([[cosine, -sine, 0, pose[0]], [sine, cosine, 0, pose[1]], [0, 0, 1, lift], [0, 0, 0, 1]])


def measure_gaps(peg: Outline, socket: Outline, pose: np.ndarray) -> Gaps:
    rotation = create_pose_matrix(pose)[:2, :2]
    peg_points = peg.segments[0] @ rotation.T + pose[:2]
    socket_points = socket.segments[0]
    peg_indices, peg_distances, peg_gradients = socket.measure_distances(peg_points, MAX_WALL_GAP)
    socket_indices, socket_distances, socket_gradients = peg.measure_distances(
        (socket_points - pose[:2]) @ rotation, MAX_WALL_GAP
    )
    socket_gradients = socket_gradients @ rotation.T
    points = np.concatenate([peg_points[peg_indices], socket_points[socket_indices]])
    distances = np.concatenate([peg_distances, socket_distances])
    point_gradients = np.concatenate([peg_gradients, socket_gradients])
    normals = np.concatenate([peg.normals[peg_indices] @ rotation.T, socket.normals[socket_indices]])
    lengths = np.concatenate([peg.segments[2][peg_indices], socket.segments[2][socket_indices]])
    alignments = np.maximum(-np.sum(normals * point_gradients, axis=1), 0)
    return Gaps(
        points=points - point_gradients * distances[:, None] / 2,
        distances=distances,
        gradients=np.concatenate([peg_gradients, -socket_gradients]),
        is_facing=alignments > MIN_FACING_COSINE,
        wall_lengths=lengths * alignments**ALIGNMENT_EXPONENT / 2,
    )


def equalize_gaps(gaps: Gaps, pose: np.ndarray) -> np.ndarray:
    """Return `pose` after one weighted least-squares step towards a uniform gap between the walls."""
    weights = gaps.wall_lengths * compute_gap_weights(gaps.distances)
    if weights.sum() < 1e-9:
        return pose
    weights = weights / weights.sum()
    jacobian, centre, radius = _compute_jacobian(gaps.points, gaps.gradients, weights)
    jacobian -= weights @ jacobian
    # The damping holds the directions that the walls leave free, such as a round peg's yaw.
    hessian = (jacobian.T * weights) @ jacobian + np.diag([1e-3, 1e-3, 5e-3])
    step = -np.linalg.solve(hessian, (jacobian.T * weights) @ gaps.distances)
    return _apply_step(pose, np.clip(step, -MAX_WALL_GAP / 2, MAX_WALL_GAP / 2), centre, radius)


def widen_gaps(gaps: list[Gaps], pose: np.ndarray, max_step: float, can_turn: bool) -> np.ndarray:
    """Return `pose` after the shortest step, within `max_step`, that maximises the smallest gap."""
    distances = np.concatenate([item.distances for item in gaps])
    indices = np.flatnonzero(distances < distances.min() + 3 * max_step)
    indices = indices[np.argsort(distances[indices], kind="stable")]
    points = np.concatenate([item.points for item in gaps])[indices]
    gradients = np.concatenate([item.gradients for item in gaps])[indices]
    jacobian, centre, radius = _compute_jacobian(points, gradients, np.full(len(points), 1 / len(points)))
    # Of the constraints with nearly the same coefficients, only the smallest gap can be active.
    rows = np.unique(np.round(jacobian * 40).astype(int) @ [1, 1 << 10, 1 << 20], return_index=True)[1]
    # The variables are the step's positive parts, its negative parts and the gap, in units of max_step.
    step_bounds = [(0, 1), (0, 1), (0, int(can_turn))]
    result = linprog(
        [0.1, 0.1, 0.02, 0.1, 0.1, 0.02, -1],
        A_ub=np.column_stack([-jacobian[rows], jacobian[rows], np.ones(len(rows))]),
        b_ub=distances[indices[rows]] / max_step,
        bounds=[*step_bounds, *step_bounds, (None, None)],
    )
    return _apply_step(pose, (result.x[:3] - result.x[3:6]) * max_step, centre, radius)


def _compute_jacobian(
    points: np.ndarray, gradients: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return d(gap) / d(x, y, radius * yaw) for a turn about the points' centre, the centre and radius."""
    centre = weights @ points
    arms = points - centre
    radius = max(float(np.sqrt(weights @ np.sum(arms**2, axis=1))), 1e-3)
    moments = arms[:, 0] * gradients[:, 1] - arms[:, 1] * gradients[:, 0]
    return np.column_stack([gradients, moments / radius]), centre, radius


def _apply_step(pose: np.ndarray, step: np.ndarray, centre: np.ndarray, radius: float) -> np.ndarray:
    yaw = step[2] / radius
    rotation = create_pose_matrix(np.array([0, 0, yaw]))[:2, :2]
    return np.append(centre + rotation @ (pose[:2] - centre) + step[:2], pose[2] + yaw)
