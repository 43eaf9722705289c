"""A bounding volume hierarchy over triangles, with closest-point, segment and containment queries.

The tree is complete and implicit: node 1 is the root, node i has children 2i and 2i + 1, and the second half
of the nodes are leaves. Kernels pass points as tuples, which need no allocation.
"""

from typing import NamedTuple

import numba
import numpy as np

type Vector = tuple[float, float, float]

STACK_SIZE = 128
# Containment rays are parallel to no axis or diagonal, so they do not graze the edges of CAD meshes.
RAY_DIRECTION = (0.8012345, 0.5234567, 0.2898765)

kernel = numba.njit(cache=True, error_model="numpy")


class TriangleTree(NamedTuple):
    triangles: np.ndarray  # (T, 3, 3), in leaf order
    boxes: np.ndarray  # (2 * leaf count, 2, 3): each node's lower and upper corner


def build_tree(triangles: np.ndarray) -> TriangleTree:
    """Split the (T, 3, 3) `triangles` at medians, down to leaves of one or two triangles."""
    centres = triangles.min(axis=1) + triangles.max(axis=1)
    count = len(triangles)
    order = np.arange(count)
    depth = count.bit_length() - 1
    for level in range(depth):
        limits = np.arange(2**level + 1) * count // 2**level
        nodes = np.repeat(np.arange(2**level), np.diff(limits))
        ordered = centres[order]
        extents = np.maximum.reduceat(ordered, limits[:-1]) - np.minimum.reduceat(ordered, limits[:-1])
        order = order[np.lexsort((ordered[np.arange(count), extents.argmax(axis=1)[nodes]], nodes))]
    tree = TriangleTree(np.ascontiguousarray(triangles[order], float), np.zeros((2 ** (depth + 1), 2, 3)))
    fit_boxes(tree)
    return tree


@kernel
def get_leaf_range(tree: TriangleTree, node: int) -> tuple[int, int]:
    leaf_count = len(tree.boxes) // 2
    start = (node - leaf_count) * len(tree.triangles)
    return start // leaf_count, (start + len(tree.triangles)) // leaf_count


@kernel
def fit_boxes(tree: TriangleTree) -> None:
    """Recompute `tree.boxes` from `tree.triangles`."""
    triangles, boxes = tree
    for node in range(len(boxes) - 1, len(boxes) // 2 - 1, -1):
        start, stop = get_leaf_range(tree, node)
        for axis in range(3):
            lower, upper = np.inf, -np.inf
            for index in range(start, stop):
                for corner in range(3):
                    lower = min(lower, triangles[index, corner, axis])
                    upper = max(upper, triangles[index, corner, axis])
            boxes[node, 0, axis] = lower
            boxes[node, 1, axis] = upper
    for node in range(len(boxes) // 2 - 1, 0, -1):
        for axis in range(3):
            boxes[node, 0, axis] = min(boxes[2 * node, 0, axis], boxes[2 * node + 1, 0, axis])
            boxes[node, 1, axis] = max(boxes[2 * node, 1, axis], boxes[2 * node + 1, 1, axis])


@kernel
def get_corner(corners: np.ndarray, index: int, corner: int) -> Vector:
    return corners[index, corner, 0], corners[index, corner, 1], corners[index, corner, 2]


@kernel
def add_scaled(a: Vector, b: Vector, scale: float) -> Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@kernel
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def get_triangle(triangles: np.ndarray, index: int) -> tuple[Vector, Vector, Vector]:
    return (
        (triangles[index, 0, 0], triangles[index, 0, 1], triangles[index, 0, 2]),
        (triangles[index, 1, 0], triangles[index, 1, 1], triangles[index, 1, 2]),
        (triangles[index, 2, 0], triangles[index, 2, 1], triangles[index, 2, 2]),
    )


@kernel
def compute_triangle_offset(triangle: tuple[Vector, Vector, Vector], point: Vector) -> Vector:
    """Return the vector from `point` to the closest point of `triangle`."""
    a, b, c = subtract(triangle[0], point), subtract(triangle[1], point), subtract(triangle[2], point)
    normal = cross(subtract(b, a), subtract(c, a))
    if min(dot(cross(a, b), normal), dot(cross(b, c), normal), dot(cross(c, a), normal)) > 0:
        return add_scaled((0.0, 0.0, 0.0), normal, dot(a, normal) / dot(normal, normal))
    closest = a
    for start, end in ((a, b), (b, c), (c, a)):
        edge = subtract(end, start)
        offset = add_scaled(start, edge, min(1.0, max(0.0, -dot(start, edge) / (dot(edge, edge) + 1e-40))))
        if dot(offset, offset) < dot(closest, closest):
            closest = offset
    return closest


@kernel
def intersect_triangle(triangle: tuple[Vector, Vector, Vector], start: Vector, step: Vector) -> float:
    """Return the fraction of `step` at which the segment from `start` crosses `triangle`, or -1."""
    a, b, c = subtract(triangle[0], start), subtract(triangle[1], start), subtract(triangle[2], start)
    u, v, w = dot(cross(a, b), step), dot(cross(b, c), step), dot(cross(c, a), step)
    if min(u, v, w) < 0 < max(u, v, w) or u + v + w == 0:
        return -1.0
    fraction = dot(cross(a, b), c) / (u + v + w)
    return fraction if 0 <= fraction <= 1 else -1.0


@kernel
def find_closest_triangle(
    tree: TriangleTree, point: Vector, max_distance: float, stack: np.ndarray
) -> tuple[int, float]:
    """Return the closest triangle's index and distance, or -1 and `max_distance` if none is closer."""
    triangles, boxes = tree
    best_index, best_square = -1, max_distance**2
    stack[0], size = 1, 1
    while size > 0:
        size -= 1
        node = stack[size]
        if _compute_box_square(get_corner(boxes, node, 0), get_corner(boxes, node, 1), point) >= best_square:
            continue
        if node < len(boxes) // 2:
            left, right = 2 * node, 2 * node + 1
            left_square = _compute_box_square(get_corner(boxes, left, 0), get_corner(boxes, left, 1), point)
            right_square = _compute_box_square(
                get_corner(boxes, right, 0), get_corner(boxes, right, 1), point
            )
            stack[size], stack[size + 1] = (right, left) if left_square < right_square else (left, right)
            size += 2
            continue
        start, stop = get_leaf_range(tree, node)
        for index in range(start, stop):
            offset = compute_triangle_offset(get_triangle(triangles, index), point)
            if dot(offset, offset) < best_square:
                best_index, best_square = index, dot(offset, offset)
    return best_index, np.sqrt(best_square)


@kernel
def _compute_box_square(lower: Vector, upper: Vector, point: Vector) -> float:
    """Return the squared distance from `point` to the box."""
    x = max(lower[0] - point[0], point[0] - upper[0], 0.0)
    y = max(lower[1] - point[1], point[1] - upper[1], 0.0)
    z = max(lower[2] - point[2], point[2] - upper[2], 0.0)
    return x * x + y * y + z * z


@kernel
def find_crossings(
    tree: TriangleTree, origin: Vector, step: Vector, fractions: np.ndarray, stack: np.ndarray
) -> int:
    """Write the sorted fractions of `step` at which the segment crosses a triangle. Return their count."""
    triangles, boxes = tree
    inverse = (1 / (step[0] + 1e-30), 1 / (step[1] + 1e-30), 1 / (step[2] + 1e-30))
    count = 0
    stack[0], size = 1, 1
    while size > 0:
        size -= 1
        node = stack[size]
        entry, departure = 0.0, 1.0
        for axis in range(3):
            lower = (boxes[node, 0, axis] - origin[axis] - 1e-12) * inverse[axis]
            upper = (boxes[node, 1, axis] - origin[axis] + 1e-12) * inverse[axis]
            entry, departure = max(entry, min(lower, upper)), min(departure, max(lower, upper))
        if entry > departure:
            continue
        if node < len(boxes) // 2:
            stack[size], stack[size + 1] = 2 * node, 2 * node + 1
            size += 2
            continue
        start, stop = get_leaf_range(tree, node)
        for index in range(start, stop):
            fraction = intersect_triangle(get_triangle(triangles, index), origin, step)
            if fraction >= 0:
                position = count
                while position > 0 and fractions[position - 1] > fraction:
                    fractions[position] = fractions[position - 1]
                    position -= 1
                fractions[position] = fraction
                count += 1
    return count


@kernel
def contains_point(tree: TriangleTree, point: Vector, fractions: np.ndarray, stack: np.ndarray) -> bool:
    """Return whether a ray from `point` crosses the closed surface an odd number of times."""
    lower, upper = get_corner(tree.boxes, 1, 0), get_corner(tree.boxes, 1, 1)
    if _compute_box_square(lower, upper, point) > 0:
        return False
    step = add_scaled((0.0, 0.0, 0.0), RAY_DIRECTION, 2 * (upper[0] - lower[0]))
    return find_crossings(tree, point, step, fractions, stack) % 2 == 1


@kernel
def compute_offsets(tree: TriangleTree, points: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the (N, 3) vectors from `points` to the surface, infinite beyond `max_distance`."""
    offsets = np.empty_like(points)
    stack = np.empty(STACK_SIZE, np.int64)
    for row in range(len(points)):
        point = (points[row, 0], points[row, 1], points[row, 2])
        index = find_closest_triangle(tree, point, max_distance, stack)[0]
        offset = (np.inf, np.inf, np.inf)
        if index >= 0:
            offset = compute_triangle_offset(get_triangle(tree.triangles, index), point)
        offsets[row, 0], offsets[row, 1], offsets[row, 2] = offset
    return offsets


@kernel
def contains_points(tree: TriangleTree, points: np.ndarray) -> np.ndarray:
    """Return whether each of the (N, 3) `points` is inside the closed surface."""
    is_inside = np.empty(len(points), np.bool_)
    stack = np.empty(STACK_SIZE, np.int64)
    fractions = np.empty(len(tree.triangles))
    for row in range(len(points)):
        point = (points[row, 0], points[row, 1], points[row, 2])
        is_inside[row] = contains_point(tree, point, fractions, stack)
    return is_inside
