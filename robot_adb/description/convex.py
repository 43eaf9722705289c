"""Simplifies and offsets convex hulls."""

import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection


def simplify_hull(points: np.ndarray, tolerance: float) -> np.ndarray:
    """Return a small subset of the (V, D) `points`, such that none is over `tolerance` outside its hull."""
    points = points[ConvexHull(points).vertices]
    selected = set(range(min(4, len(points)))) | {*points.argmax(axis=0), *points.argmin(axis=0)}
    while True:
        planes = ConvexHull(points[sorted(selected)], qhull_options="QJ").equations
        distances = points @ planes[:, :-1].T + planes[:, -1]
        farthest = distances.argmax(axis=0)[distances.max(axis=0) > tolerance]
        if not (added := set(farthest.tolist()) - selected):
            return points[sorted(selected)]
        selected |= added


def shrink_hull(points: np.ndarray, distance: float) -> np.ndarray:
    """Return the vertices of the hull of `points`, with every face moved inwards by `distance`.

    The offset is limited to half the distance from the centroid to the nearest face.
    """
    planes = np.unique(ConvexHull(points).equations.round(12), axis=0)
    centroid = points.mean(axis=0)
    planes[:, -1] += min(distance, -(planes @ [*centroid, 1]).max() / 2)
    return HalfspaceIntersection(planes, centroid, qhull_options="Q12").intersections
