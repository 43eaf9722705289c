"""Samples witnesses: points outside a part that none of its convex pieces may contain.

They lie only where the other part can come, so a piece is free to fill every other concavity. In this module
the other part withdraws along +z, and the peg is mirrored to match.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter

from robot_adb.geometry.decomposition_surface import Surface, compute_lengths
from robot_adb.geometry.triangle_tree import TriangleTree, build_tree, compute_offsets, contains_points

# Each part's pieces may fill this fraction of the local gap.
GAP_FRACTION = 0.22
# The mate is the space within this distance of the volume that the other part sweeps.
MATE_DISTANCE = 1e-3
# Opposite a recess, this fraction of the gap stays open, up to MAX_RECESS_DEPTH.
RECESS_FRACTION = 0.55
MAX_RECESS_DEPTH = 1.5e-3
SEARCH_RADIUS = 8e-3
SEARCH_TOLERANCE = 0.3e-3
# The tolerance of the remaining faces that are visible from above, which only the hand can touch.
FAR_TOLERANCE = 4e-3
MIN_CELL_SIZE = 0.5e-3
MAX_CELLS_PER_AXIS = 160
CANDIDATE_COUNT = 100_000
MATE_SAMPLE_COUNT = 10_000
FAR_SAMPLE_COUNT = 4_000


@dataclass(frozen=True, eq=False)
class Witnesses:
    points: np.ndarray  # (N, 3)
    directions: np.ndarray  # (N, 3) unit vectors from the part's surface to each point
    tolerances: np.ndarray  # (N,) distances from the part's surface

    def concatenate(self, other: Witnesses) -> Witnesses:
        return Witnesses(
            np.concatenate([self.points, other.points]),
            np.concatenate([self.directions, other.directions]),
            np.concatenate([self.tolerances, other.tolerances]),
        )


def build_swept_tree(other: Surface, travel: float) -> TriangleTree:
    """Return triangles that include the lower and side boundary of the volume that `other` sweeps."""
    faces_down = other.normals[:, 2] < -1e-9
    is_silhouette = faces_down[other.edge_faces[:, 0]] != faces_down[other.edge_faces[:, 1]]
    starts, ends = other.vertices[other.edges[is_silhouette]].transpose(1, 0, 2)
    lift = np.array([0, 0, travel])
    walls = [np.stack([starts, ends, ends + lift], 1), np.stack([starts, ends + lift, starts + lift], 1)]
    return build_tree(np.concatenate([other.triangles[faces_down], *walls]))


def sample_witnesses(
    part: Surface, other: Surface, swept: TriangleTree, min_tolerance: float, rng: np.random.Generator
) -> Witnesses:
    """Return the witnesses of `part`. None is much closer to it than `min_tolerance`."""
    points, normals = part.sample_points(CANDIDATE_COUNT, rng)
    mate = select_near_points(swept, points, MATE_DISTANCE, MATE_SAMPLE_COUNT)
    samples = np.concatenate([points[mate], points[:FAR_SAMPLE_COUNT]])
    groups = [
        find_gap_points(part.tree, swept, samples, min_tolerance),
        *_sample_search_points(part, other, points, normals, rng),
    ]
    # Where the parts touch or overlap, the gap has no direction.
    touching = mate[compute_lengths(compute_offsets(swept, points[mate], MATE_DISTANCE)) < 4 * min_tolerance]
    groups.append(
        _select_clear(part.tree, points[touching] + min_tolerance * normals[touching], min_tolerance)
    )
    return create_witnesses(part.tree, rng.permutation(np.concatenate(groups)), min_tolerance)


def create_witnesses(part: TriangleTree, points: np.ndarray, min_tolerance: float) -> Witnesses:
    """Return those of `points` that are clear of `part`."""
    points = points[~contains_points(part, points)]
    offsets = compute_offsets(part, points, np.inf)
    tolerances = compute_lengths(offsets)
    is_clear = tolerances > 0.7 * min_tolerance
    return Witnesses(points[is_clear], -offsets[is_clear] / tolerances[is_clear, None], tolerances[is_clear])


def select_near_points(tree: TriangleTree, points: np.ndarray, distance: float, max_count: int) -> np.ndarray:
    """Return the indices of the first `max_count` of `points` that are within `distance` of `tree`."""
    indices = np.empty(0, int)
    for start in range(0, len(points), max_count // 2):
        offsets = compute_offsets(tree, points[start : start + max_count // 2], distance)
        indices = np.append(indices, start + np.flatnonzero(np.isfinite(offsets[:, 0])))
        if len(indices) >= max_count:
            break
    return indices[:max_count]


def find_gap_points(
    part: TriangleTree, swept: TriangleTree, samples: np.ndarray, min_tolerance: float
) -> np.ndarray:
    """Project `samples` to the swept volume and back, and return points in the gaps that this finds.

    The projection back skips a groove that is narrow beside the gap, such as a thread's, so it may be filled.
    """
    to_swept = compute_offsets(swept, samples, np.inf)
    swept_points = samples + to_swept
    to_part = compute_offsets(part, swept_points, np.inf)
    gaps = compute_lengths(to_part)
    is_clear = (gaps > min_tolerance / 100) & ~contains_points(part, swept_points)
    overlapping = ~is_clear & (gaps > min_tolerance / 100)
    surface_points = swept_points + to_part
    outwards = to_part / np.maximum(gaps, 1e-12)[:, None] * np.where(is_clear, -1, 1)[:, None]
    tolerances = np.maximum(
        np.maximum(GAP_FRACTION * gaps, gaps - MAX_RECESS_DEPTH) * is_clear, min_tolerance
    )
    gap_points = (surface_points + tolerances[:, None] * outwards)[is_clear | overlapping]
    sample_gaps = compute_lengths(to_swept)
    is_oblique = (to_swept * outwards).sum(axis=1) < 0.9 * sample_gaps
    recess = is_clear & is_oblique & (gaps > 4 * min_tolerance)
    fractions = np.minimum(RECESS_FRACTION * gaps[recess], MAX_RECESS_DEPTH) / sample_gaps[recess]
    return np.concatenate([gap_points, swept_points[recess] - fractions[:, None] * to_swept[recess]])


def _select_clear(part: TriangleTree, points: np.ndarray, tolerance: float) -> np.ndarray:
    return points[np.isinf(compute_offsets(part, points, 0.7 * tolerance)[:, 0])]


def _sample_search_points(
    part: Surface, other: Surface, points: np.ndarray, normals: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return witnesses for the faces that `other` reaches from above while it is off centre."""
    lower = part.vertices[:, :2].min(axis=0) - SEARCH_RADIUS
    extent = np.ptp(part.vertices[:, :2], axis=0) + 2 * SEARCH_RADIUS
    cell_size = max(MIN_CELL_SIZE, extent.max() / MAX_CELLS_PER_AXIS)
    shape = tuple((extent / cell_size).astype(int) + 1)

    def get_cells(positions: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.floor((positions[:, :2] - lower) / cell_size).astype(int).T)

    part_tops = np.full(shape, -np.inf)
    top_points = _sample_height_map(part, 1, cell_size, rng)
    np.maximum.at(part_tops, get_cells(top_points), top_points[:, 2])
    other_bottoms = np.full(shape, np.inf)
    bottom_points = _sample_height_map(other, -1, cell_size, rng)
    cells = np.stack(get_cells(bottom_points), axis=1)
    bottom_points = bottom_points[((cells >= 0) & (cells < shape)).all(axis=1)]
    np.minimum.at(other_bottoms, get_cells(bottom_points), bottom_points[:, 2])
    floor = _compute_reach_floor(part_tops, other_bottoms, SEARCH_RADIUS / cell_size)

    near = points + SEARCH_TOLERANCE * normals
    near = near[near[:, 2] >= minimum_filter(floor, 3)[get_cells(near)]][:FAR_SAMPLE_COUNT]
    cells = np.argwhere(np.isfinite(floor) & np.isfinite(part_tops))
    cells = rng.permutation(cells)[:FAR_SAMPLE_COUNT]
    above = np.column_stack([lower + (cells + 0.5) * cell_size, floor[tuple(cells.T)] + SEARCH_TOLERANCE])
    far = (points + FAR_TOLERANCE * normals)[: FAR_SAMPLE_COUNT // 2]
    far = far[far[:, 2] > part_tops[get_cells(far)]]
    return [
        _select_clear(part.tree, np.concatenate([near, above]), SEARCH_TOLERANCE),
        _select_clear(part.tree, far, FAR_TOLERANCE),
    ]


def _sample_height_map(surface: Surface, sign: int, cell_size: float, rng: np.random.Generator) -> np.ndarray:
    """Return about ten points per cell on the triangles that face along `sign` times z."""
    areas = surface.areas * np.maximum(sign * surface.normals[:, 2], 0)
    count = min(int(10 * areas.sum() / cell_size**2) + 1, 3 * CANDIDATE_COUNT)
    return np.concatenate([surface.vertices, surface.sample_faces(areas, count, rng)[0]])


def _compute_reach_floor(part_tops: np.ndarray, other_bottoms: np.ndarray, radius: float) -> np.ndarray:
    """Lower the other part at each offset within `radius` cells, and return its lowest height per cell."""
    floor = np.full_like(part_tops, np.inf)
    margin = int(radius)
    padded = np.pad(other_bottoms, margin, constant_values=np.inf)
    for row, column in np.ndindex(2 * margin + 1, 2 * margin + 1):
        if np.hypot(row - margin, column - margin) <= radius:
            bottoms = padded[row : row + floor.shape[0], column : column + floor.shape[1]]
            np.minimum(floor, bottoms + max((part_tops - bottoms).max(), 0), out=floor)
    return floor
