"""Represents a part as a stack of level sections, for insertion along -z.

A layer's *shadow* is the union of the sections from the part's leading end to that layer. The straight path
is free exactly if the peg's and the socket's shadows are disjoint at every height of the assembled pair.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from manifold3d import CrossSection, JoinType
from scipy.spatial import KDTree

from robot_adb.geometry.mate_axes import Part

# Lengths are in metres.
MIN_POINT_SPACING = 3e-4
MAX_SUBDIVISION_COUNT = 400
NEIGHBOUR_COUNT = 4
# A level crease is sampled this far below and above its height.
CREASE_OFFSET = 1e-5
MIN_CREASE_SEPARATION = 4e-5
MAX_CREASE_SLOPE = 0.05
MIN_AREA = 1e-13
SIMPLIFICATION_TOLERANCE = 1e-6
# Sections that differ by less than this are equal, whatever the rounding of the file's coordinates.
ROUNDING_TOLERANCE = 2e-6


class Outline:
    """A planar region's boundary as short segments, with signed distance queries."""

    def __init__(self, region: CrossSection) -> None:
        self.region = region
        self.is_empty = region.area() < MIN_AREA

    @cached_property
    def segments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (N, 2) start points, (N, 2) unit tangents and (N,) lengths. The region is on the left."""
        polygons = self.region.to_polygons()
        starts = np.concatenate(polygons)
        vectors = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons]) - starts
        lengths = np.linalg.norm(vectors, axis=1)
        spacing = max(MIN_POINT_SPACING, lengths.sum() / MAX_SUBDIVISION_COUNT)
        counts = np.ceil(lengths / spacing).astype(int)
        indices = np.repeat(np.arange(len(starts)), counts)
        fractions = (np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]) / counts[indices]
        points = starts[indices] + fractions[:, None] * vectors[indices]
        return points, vectors[indices] / lengths[indices, None], lengths[indices] / counts[indices]

    @cached_property
    def normals(self) -> np.ndarray:
        """The segments' (N, 2) outward unit normals."""
        return self.segments[1][:, ::-1] * [1, -1]

    @cached_property
    def _tree(self) -> KDTree:
        starts, tangents, lengths = self.segments
        return KDTree(starts + tangents * lengths[:, None] / 2)

    def find_normal(self, point: np.ndarray) -> np.ndarray:
        """Return the outward normal of the segment whose midpoint is nearest to `point`."""
        return self.normals[self._tree.query(point)[1]]

    def measure_distances(self, points: np.ndarray, max_distance: float) -> tuple[np.ndarray, ...]:
        """Return the indices, signed distances (negative inside) and distance gradients of some `points`.

        They include all points that are inside or within `max_distance`, and always the nearest point.
        """
        starts, tangents, lengths = self.segments
        is_inside = np.array(self.region.winding_number(np.ascontiguousarray(points))) != 0
        bounds = self._tree.query(points, distance_upper_bound=max_distance + lengths.max())[0]
        is_selected = is_inside | np.isfinite(bounds)
        selected = np.flatnonzero(is_selected) if is_selected.any() else np.arange(len(points))
        points = points[selected]
        indices = self._tree.query(points, k=min(NEIGHBOUR_COUNT, len(starts)))[1]
        offsets = points[:, None] - starts[indices]
        along = np.clip(np.einsum("nki,nki->nk", offsets, tangents[indices]), 0, lengths[indices])
        offsets -= along[..., None] * tangents[indices]
        squares = np.einsum("nki,nki->nk", offsets, offsets)
        nearest = np.arange(len(points)), squares.argmin(axis=1)
        signed = np.where(is_inside[selected], -1, 1) * np.sqrt(squares[nearest])
        gradients = self.normals[indices[nearest]]
        np.divide(offsets[nearest], signed[:, None], out=gradients, where=np.abs(signed[:, None]) > 1e-9)
        return selected, signed, gradients


@dataclass(frozen=True, eq=False)
class Stack:
    """A part's layers, from the lowest. Layer i lies between boundaries[i] and boundaries[i + 1]."""

    boundaries: np.ndarray
    sections: list[Outline]
    shadows: list[Outline]


def select_crease_heights(part: Part, low: float, high: float, max_count: int) -> list[float]:
    """Return the heights between `low` and `high` of the heaviest level creases, where sections change."""
    ends = part.vertices[part.creases]
    heights = ends[:, :, 2].mean(axis=1)
    vectors = ends[:, 1] - ends[:, 0]
    is_level = np.abs(vectors[:, 2]) < MAX_CREASE_SLOPE * np.linalg.norm(vectors, axis=1)
    is_level &= (heights > low) & (heights < high)
    values, groups = np.unique(heights[is_level].round(6), return_inverse=True)
    weights = np.bincount(groups, part.crease_weights[is_level], len(values)).astype(float)
    separation = MIN_CREASE_SEPARATION if len(values) > max_count else 2 * CREASE_OFFSET
    selected: list[float] = []
    while len(selected) < max_count and weights.any():
        selected.append(float(values[weights.argmax()]))
        weights[np.abs(values - selected[-1]) < separation] = 0
    return selected


def create_heights(low: float, high: float, uniform_count: int, crease_heights: list[float]) -> np.ndarray:
    """Return sorted sample heights: uniform from `low` to `high`, and on both sides of each crease."""
    creases = np.array([low, high, *crease_heights])
    uniform = low + (high - low) * (np.arange(uniform_count) + 0.5) / uniform_count
    uniform = uniform[np.abs(uniform[:, None] - creases).min(axis=1) > 2 * CREASE_OFFSET]
    heights = np.unique(np.concatenate([uniform, creases - CREASE_OFFSET, creases + CREASE_OFFSET]))
    heights = heights[(heights > low) & (heights < high)]
    return heights if len(heights) else np.array([(low + high) / 2])


def create_stack(
    part: Part, heights: np.ndarray, is_peg: bool, tolerance: float = ROUNDING_TOLERANCE
) -> Stack:
    """Slice `part` at `heights`, and merge consecutive sections that agree to within `tolerance`."""
    limits = np.concatenate(
        [[heights[0] - CREASE_OFFSET], (heights[1:] + heights[:-1]) / 2, [heights[-1] + CREASE_OFFSET]]
    )
    boundaries = []
    sections: list[Outline] = []
    for height, limit in zip(heights, limits, strict=False):
        region = part.solid.slice(height).simplify(SIMPLIFICATION_TOLERANCE)
        if (
            not sections
            or extends_region(region, sections[-1].region, tolerance)
            or extends_region(sections[-1].region, region, tolerance)
        ):
            sections.append(Outline(region))
            boundaries.append(limit)
    step = 1 if is_peg else -1
    shadows: list[Outline] = []
    for section in sections[::step]:
        if not shadows or not extends_region(shadows[-1].region, section.region, tolerance):
            shadows.append(section)
        elif extends_region(section.region, shadows[-1].region, tolerance):
            shadows.append(Outline((shadows[-1].region + section.region).simplify(SIMPLIFICATION_TOLERANCE)))
        else:
            shadows.append(shadows[-1])
    return Stack(np.array([*boundaries, limits[-1]]), sections, shadows[::step])


def extends_region(region: CrossSection, reference: CrossSection, tolerance: float) -> bool:
    """Return whether a piece of `region` thicker than `tolerance` lies outside `reference`."""
    excess = region - reference
    area = excess.area()
    if area < max(tolerance**2, 1e-10):
        return False
    # An offset is slow, and is not needed if the mean thickness already exceeds the tolerance.
    perimeter = sum(np.hypot(*(ring - np.roll(ring, 1, axis=0)).T).sum() for ring in excess.to_polygons())
    if 2 * area > tolerance * perimeter:
        return True
    return excess.offset(-tolerance / 2, JoinType.Miter).area() > MIN_AREA
