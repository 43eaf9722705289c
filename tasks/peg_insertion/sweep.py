"""Where the bore could still be, given the path that the peg has swept."""

import math

import numpy as np

from robot_adb import authoring as adb

MAX_GRID_SIZE = 40
# Columns of `statistics`.
NEW_COVERAGE, UNSWEPT, UNSWEPT_NEARBY, MEAN_RADIUS, DIRECTION = 0, 1, 2, 3, 4


class CoverageMap:
    """For each environment, a grid over the disc of the probability that a bore there would be detected.

    It reads only the arm's pose. The peg's lowest edge detects a bore within `detection_radius`, and travels
    `step_length` in a fast step.
    """

    def __init__(
        self, env_count: int, disc_radius: float, detection_radius: float, step_length: float
    ) -> None:
        disc_radius = max(disc_radius, detection_radius)
        ticks = np.linspace(
            -disc_radius, disc_radius, min(math.ceil(3 * disc_radius / detection_radius), MAX_GRID_SIZE) + 1
        )
        cells = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
        self._cells = cells[np.hypot(*cells.T) <= disc_radius + (ticks[1] - ticks[0]) / 4]
        self._disc_radius, self._detection_radius = disc_radius, detection_radius
        self._max_new_coverage = 2 * detection_radius * step_length / (math.pi * disc_radius**2)
        self.swept, self.statistics = np.zeros((env_count, len(self._cells))), np.zeros((env_count, 6))

    def update(self, edges: np.ndarray, contact_weights: np.ndarray) -> None:
        """`edges` (N, 2) are the pegs' lowest edges. `contact_weights` (N,) is 1 in contact, and 0 in air."""
        _update_coverage(
            edges, contact_weights, self._cells, self._detection_radius, self.swept, self.statistics
        )

    def compute_redundancy(self) -> np.ndarray:
        """Return 1 for a step that covered no new area, and 1 / e for a fast one over unswept area."""
        return np.exp(-self.statistics[:, NEW_COVERAGE] / self._max_new_coverage)

    def compute_signal(self) -> adb.Signal:
        return adb.Signal(
            self.statistics[:, UNSWEPT:] / (1, 1, self._disc_radius, 1, 1),
            1.0,
            ((DIRECTION - UNSWEPT, DIRECTION - UNSWEPT + 1),),
        )


@adb.compile_kernel
def _update_coverage(
    edges: np.ndarray,
    contact_weights: np.ndarray,
    cells: np.ndarray,
    detection_radius: float,
    swept: np.ndarray,
    statistics: np.ndarray,
) -> None:
    for index in range(len(edges)):
        statistics[index] = 0.0
        for cell in range(len(cells)):
            x, y = (
                (cells[cell, 0] - edges[index, 0]) / detection_radius,
                (cells[cell, 1] - edges[index, 1]) / detection_radius,
            )
            distance_squared = x * x + y * y
            # A second pass over a cell adds no coverage.
            added = max(contact_weights[index] / (1 + distance_squared**2) - swept[index, cell], 0.0)
            swept[index, cell] += added
            unswept, proximity = 1 - swept[index, cell], 1 / (1 + distance_squared / 6) ** 3
            statistics[index, NEW_COVERAGE] += added
            statistics[index, UNSWEPT] += unswept
            statistics[index, MEAN_RADIUS] += unswept * math.hypot(cells[cell, 0], cells[cell, 1])
            statistics[index, UNSWEPT_NEARBY] += unswept * proximity
            statistics[index, DIRECTION] += unswept * proximity * x
            statistics[index, DIRECTION + 1] += unswept * proximity * y
        total = statistics[index, UNSWEPT] + 1.0
        statistics[index] /= total
        statistics[index, UNSWEPT] = total / len(cells)
        statistics[index, UNSWEPT_NEARBY] *= 10.0
        statistics[index, DIRECTION:] *= 10.0
