"""Measures how deep two triangle meshes overlap.

A traversal of both trees finds the triangles that intersect. A flood fill from those finds every edge inside
the other solid, and a bisection finds each edge's deepest point.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from robot_adb.geometry.triangle_tree import (
    STACK_SIZE,
    TriangleTree,
    Vector,
    add_scaled,
    build_tree,
    compute_triangle_offset,
    contains_point,
    cross,
    dot,
    find_closest_triangle,
    find_crossings,
    fit_boxes,
    get_corner,
    get_leaf_range,
    get_triangle,
    intersect_triangle,
    kernel,
    subtract,
)

MAX_DEPTH = 0.5e-3
# The result is at most this far below the depth of the deepest edge.
DEPTH_TOLERANCE = 2e-6


class _Topology(NamedTuple):
    faces: np.ndarray  # (T, 3) vertex indices, in the tree's order
    vertex_faces: np.ndarray  # (3 * T,) face indices, grouped by vertex
    vertex_starts: np.ndarray  # (V + 1,) the start of each vertex's group
    body_faces: np.ndarray  # one face of each connected surface


class PenetrationGauge:
    """Takes the (T, 3, 3) triangles of two closed surfaces, in the assembled pose."""

    def __init__(self, peg_triangles: np.ndarray, socket_triangles: np.ndarray) -> None:
        self._peg = build_tree(peg_triangles)
        self._socket = build_tree(socket_triangles)
        self._peg_topology = _build_topology(self._peg.triangles)
        self._socket_topology = _build_topology(self._socket.triangles)

    def compute_penetration(self, peg_motion: np.ndarray) -> float:
        """Return the largest depth of an edge of either mesh inside the other solid, from 0 to MAX_DEPTH.

        `peg_motion` is the peg's (4, 4) rigid motion from the assembled pose.
        """
        peg = TriangleTree(np.empty_like(self._peg.triangles), np.empty_like(self._peg.boxes))
        _transform_triangles(self._peg.triangles, np.array(peg_motion, float, order="C"), peg.triangles)
        fit_boxes(peg)
        peg_flags = np.zeros(len(peg.triangles), bool)
        socket_flags = np.zeros(len(self._socket.triangles), bool)
        _flag_intersections(peg, self._socket, peg_flags, socket_flags)
        # A body that is completely inside the other solid intersects nothing.
        peg_flags[self._peg_topology.body_faces] = True
        socket_flags[self._socket_topology.body_faces] = True
        depth = _search_surface(peg.triangles, self._peg_topology, peg_flags, self._socket, 0.0)
        depth = _search_surface(self._socket.triangles, self._socket_topology, socket_flags, peg, depth)
        return min(depth, MAX_DEPTH)


def _build_topology(triangles: np.ndarray) -> _Topology:
    corners = triangles.reshape(-1, 3)
    order = np.lexsort(corners.T)
    is_first = np.append(True, np.diff(corners[order], axis=0).any(axis=1))
    vertex_indices = np.empty(len(corners), np.int32)
    vertex_indices[order] = np.cumsum(is_first) - 1
    faces = vertex_indices.reshape(-1, 3)
    edges = (vertex_indices, np.roll(faces, 1, axis=1).ravel())
    graph = coo_array((np.ones(len(corners), bool), edges), shape=(is_first.sum(),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return _Topology(
        faces,
        (order // 3).astype(np.int32),
        np.flatnonzero(np.append(is_first, True)),
        np.unique(labels[faces[:, 0]], return_index=True)[1],
    )


@kernel
def _transform_triangles(triangles: np.ndarray, motion: np.ndarray, output: np.ndarray) -> None:
    for index in range(len(triangles)):
        for corner in range(3):
            point = get_corner(triangles, index, corner)
            for axis in range(3):
                row = (motion[axis, 0], motion[axis, 1], motion[axis, 2])
                output[index, corner, axis] = dot(row, point) + motion[axis, 3]


@kernel
def _flag_intersections(a: TriangleTree, b: TriangleTree, a_flags: np.ndarray, b_flags: np.ndarray) -> None:
    """Set the flag of every triangle that intersects a triangle of the other tree."""
    a_boxes, b_boxes = a.boxes, b.boxes
    stack = np.empty((STACK_SIZE, 2), np.int64)
    stack[0, 0], stack[0, 1], size = 1, 1, 1
    while size > 0:
        size -= 1
        a_node, b_node = stack[size, 0], stack[size, 1]
        separation, size_difference = -1.0, 0.0
        for axis in range(3):
            a_lower, a_upper = a_boxes[a_node, 0, axis], a_boxes[a_node, 1, axis]
            b_lower, b_upper = b_boxes[b_node, 0, axis], b_boxes[b_node, 1, axis]
            separation = max(separation, a_lower - b_upper, b_lower - a_upper)
            size_difference += (a_upper - a_lower) - (b_upper - b_lower)
        if separation > 0:
            continue
        is_a_leaf, is_b_leaf = a_node >= len(a_boxes) // 2, b_node >= len(b_boxes) // 2
        if not (is_a_leaf and is_b_leaf):
            splits_a = is_b_leaf or (not is_a_leaf and size_difference > 0)
            for child in range(2):
                stack[size, 0] = 2 * a_node + child if splits_a else a_node
                stack[size, 1] = b_node if splits_a else 2 * b_node + child
                size += 1
            continue
        a_start, a_stop = get_leaf_range(a, a_node)
        b_start, b_stop = get_leaf_range(b, b_node)
        for a_index in range(a_start, a_stop):
            for b_index in range(b_start, b_stop):
                if _intersects(get_triangle(a.triangles, a_index), get_triangle(b.triangles, b_index)):
                    a_flags[a_index] = b_flags[b_index] = True


@kernel
def _intersects(a: tuple[Vector, Vector, Vector], b: tuple[Vector, Vector, Vector]) -> bool:
    for first, second in ((a, b), (b, a)):
        normal = cross(subtract(first[1], first[0]), subtract(first[2], first[0]))
        heights = (dot(normal, second[0]), dot(normal, second[1]), dot(normal, second[2]))
        if not min(heights) <= dot(normal, first[0]) <= max(heights):
            return False
    for first, second in ((a, b), (b, a)):
        for corner in range(3):
            if intersect_triangle(first, second[corner], subtract(second[corner - 1], second[corner])) >= 0:
                return True
    return False


@kernel
def _search_surface(
    triangles: np.ndarray, topology: _Topology, flags: np.ndarray, solid: TriangleTree, depth: float
) -> float:
    """Return the larger of `depth` and the deepest edge in `solid`, starting from the flagged triangles."""
    stack = np.empty(STACK_SIZE, np.int64)
    fractions = np.empty(len(solid.triangles) + 1)
    ray_fractions = np.empty(len(solid.triangles))
    intervals = np.empty((STACK_SIZE, 2))
    is_visited = np.zeros(len(topology.vertex_starts), np.bool_)
    is_queued = np.zeros(len(triangles), np.bool_)
    queue = np.empty(len(triangles), np.int64)
    size, nearest = 0, len(solid.triangles) - 1
    for face in range(len(triangles)):
        if flags[face]:
            is_queued[face], queue[size] = True, face
            size += 1
    while size > 0 and depth < MAX_DEPTH:
        size -= 1
        face = queue[size]
        for corner in range(3):
            vertex = topology.faces[face, corner]
            origin = get_corner(triangles, face, corner)
            # A triangle that does not intersect the surface is queued only if it is completely inside.
            if not is_visited[vertex] and (
                not flags[face] or contains_point(solid, origin, ray_fractions, stack)
            ):
                for position in range(topology.vertex_starts[vertex], topology.vertex_starts[vertex + 1]):
                    neighbour = topology.vertex_faces[position]
                    if not is_queued[neighbour]:
                        is_queued[neighbour], queue[size] = True, neighbour
                        size += 1
            is_visited[vertex] = True
            if vertex > topology.faces[face, (corner + 1) % 3]:
                continue  # The adjacent triangle has this edge in the opposite direction.
            step = subtract(get_corner(triangles, face, (corner + 1) % 3), origin)
            count = find_crossings(solid, origin, step, fractions, stack) if flags[face] else 0
            fractions[count] = 1.0
            for index in range(count + 1):
                intervals[0, 0], intervals[0, 1] = fractions[index - 1] if index else 0.0, fractions[index]
                depth, nearest = _search_interval(
                    solid, origin, step, intervals, depth, nearest, ray_fractions, stack
                )
    return depth


@kernel
def _search_interval(
    solid: TriangleTree,
    origin: Vector,
    step: Vector,
    intervals: np.ndarray,
    depth: float,
    nearest: int,
    ray_fractions: np.ndarray,
    stack: np.ndarray,
) -> tuple[float, int]:
    """Bisect the fractions `intervals[0]` of a segment, between which it does not cross the surface.

    Return the larger of `depth` and the interval's depth, and the triangle to try first in the next call.
    """
    size = 1
    is_inside = False
    while size > 0 and depth < MAX_DEPTH:
        size -= 1
        lower, upper = intervals[size, 0], intervals[size, 1]
        # The distance to one triangle is convex along a segment, so its ends bound the depth.
        triangle = get_triangle(solid.triangles, nearest)
        lower_offset = compute_triangle_offset(triangle, add_scaled(origin, step, lower))
        upper_offset = compute_triangle_offset(triangle, add_scaled(origin, step, upper))
        bound = np.sqrt(max(dot(lower_offset, lower_offset), dot(upper_offset, upper_offset)))
        if bound <= depth + DEPTH_TOLERANCE:
            continue
        middle = (lower + upper) / 2
        point = add_scaled(origin, step, middle)
        index, distance = find_closest_triangle(solid, point, MAX_DEPTH + DEPTH_TOLERANCE, stack)
        nearest = index if index >= 0 else nearest
        if distance > depth + DEPTH_TOLERANCE / 2:
            is_inside = is_inside or contains_point(solid, point, ray_fractions, stack)
            if not is_inside:
                break
            depth = distance
        if distance + (upper - middle) * np.sqrt(dot(step, step)) > depth + DEPTH_TOLERANCE:
            intervals[size, 1] = intervals[size + 1, 0] = middle
            intervals[size + 1, 1] = upper
            size += 2
    return depth, nearest
