"""Proposes poses for a peg by matching the pins and holes in its sections with those in a socket's."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from robot_adb.geometry.mate_features import Feature, Stage, View, Wall
from robot_adb.geometry.mate_fit import MAX_WALL_GAP, compute_gap_weights, create_pose_matrix

MAX_MATCH_COUNT = 150
# The same two features can occur in many pairs of stages.
MAX_REPEAT_COUNT = 3
MAX_YAW_COUNT = 4
YAWS = np.radians(np.arange(360))


@dataclass(frozen=True, eq=False)
class Match:
    """A pin in one part and a hole of about its size in the other."""

    peg: View
    socket: View
    peg_stage: Stage
    socket_stage: Stage
    peg_feature: Feature
    socket_feature: Feature

    @property
    def walls(self) -> tuple[Wall, Wall]:
        """The peg's and the socket's."""
        return self.peg_stage.walls[self.peg_feature], self.socket_stage.walls[self.socket_feature]

    @property
    def length(self) -> float:
        return min(wall.effective_height for wall in self.walls)

    def estimate_wall_area(self) -> float:
        features = (self.peg_feature, self.socket_feature)
        radii = [math.sqrt(feature.area / math.pi) for feature in features]
        errors = np.array([radii[0] - radii[1], features[0].radius - features[1].radius])
        return float(2 * math.pi * min(radii) * self.length * compute_gap_weights(errors).mean())


@dataclass(frozen=True, eq=False)
class Candidate:
    match: Match
    pose: np.ndarray  # (x, y, yaw) of the peg's view in the socket's view
    score: float
    is_slot: bool  # whether the close walls are mostly on two opposite sides


def propose_candidates(peg_views: list[View], socket_views: list[View]) -> list[Candidate]:
    """Return approximate poses, in descending order of their estimated close-fitting wall area."""
    matches = [
        Match(peg, socket, peg_stage, socket_stage, peg_feature, socket_feature)
        for peg, socket in product(peg_views, socket_views)
        for peg_stage, socket_stage in product(peg.stages, socket.stages)
        for peg_feature, socket_feature in product(peg_stage.features, socket_stage.features)
        if peg_feature.is_hole != socket_feature.is_hole
        and abs(peg_feature.radius - socket_feature.radius) < MAX_WALL_GAP
    ]
    matches.sort(key=lambda match: -match.estimate_wall_area())
    repeat_counts: Counter[tuple[object, ...]] = Counter()
    candidates: list[Candidate] = []
    scan_count = 0
    for match in matches:
        features = (match.peg_feature, match.socket_feature)
        cells = [round(value / 5e-4) for item in features for value in (*item.centre, item.radius)]
        key = (match.peg, match.socket, *cells)
        repeat_counts[key] += 1
        if repeat_counts[key] <= MAX_REPEAT_COUNT:
            candidates += _scan_yaws(match)
            if (scan_count := scan_count + 1) == MAX_MATCH_COUNT:
                break
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _scan_yaws(match: Match) -> Iterator[Candidate]:
    """Turn the peg about the matched features, and yield the best yaws."""
    points, _, lengths = match.peg_stage.shadow.segments
    stride = 1 + len(points) // 250
    arms = (points[::stride] - match.peg_feature.centre) @ [1, 1j]
    normals = match.peg_stage.shadow.normals[::stride] @ [1, 1j]
    lengths = np.add.reduceat(lengths, np.arange(0, len(lengths), stride))
    # The scan starts at the yaw that changes the files' relative orientation least.
    relative = match.socket.frame.T @ match.peg.frame
    yaws = YAWS + np.arctan2(relative[1, 0] - relative[0, 1], relative[0, 0] + relative[1, 1])
    turned = (np.exp(1j * yaws)[:, None] * arms)[..., None].view(float) + match.socket_feature.centre
    distances = match.socket_stage.sample_distances(turned)
    weights = compute_gap_weights(distances) * lengths
    fits = weights.sum(axis=1) + 1e-12
    overlaps = np.clip(-distances / 5e-4 - 0.2, 0, 1) @ lengths
    scores = fits - 3 * overlaps
    margin = 0.03 * fits.max()
    is_open = scores >= scores.max() - margin
    # A round mate scores the same at every yaw, and keeps the first.
    if is_round := bool(np.ptp(scores) <= 2 * margin):
        is_open[1:] = False
        is_open[0] = True
    indices: list[int] = []
    while is_open.any() and len(indices) < 4 * MAX_YAW_COUNT:
        index = 0 if is_round else int(np.where(is_open, scores, -np.inf).argmax())
        is_open &= np.cos(YAWS - YAWS[index]) < np.cos(np.radians(20))
        indices.append(index)
    indices = sorted(indices, key=lambda index: -np.cos(YAWS[index]))[:MAX_YAW_COUNT]
    # The yaw with the most close wall, though it overlaps, explains a refusal such as a wrong pitch.
    if fits.max() > 1.1 * fits[indices].max():
        indices.append(int(fits.argmax()))
    for rank, index in enumerate(indices):
        rotation = create_pose_matrix(np.array([0, 0, yaws[index]]))[:2, :2]
        position = match.socket_feature.centre - rotation @ match.peg_feature.centre
        # The normals' first harmonic is 1 for a wall on one side, and their second is 1 for a slot.
        one_sidedness, slot_likeness = (abs(weights[index] @ normals**k) / fits[index] for k in (1, 2))
        enclosure = (1 - one_sidedness) * (1 - slot_likeness / 2)
        score = fits[index] ** 2 / (fits[index] + 2 * overlaps[index]) * enclosure * match.length
        yield Candidate(
            match, np.append(position, yaws[index]), float(score) * 0.9**rank, bool(slot_likeness > 0.6)
        )
