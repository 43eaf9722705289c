"""An experiment's finished runs, aggregated for each panel and variant."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from robot_adb.errors import InputError
from robot_adb.lab.manifest import read_manifest
from robot_adb.lab.statistics import (
    Estimate,
    bootstrap_ratio,
    bootstrap_statistic,
    compute_interquartile_mean,
)
from robot_adb.runs.directory import RESULT_FILE
from robot_adb.runs.progress import RECENT_EPISODES, read_progress

AXES = ("steps", "seconds")
CURVE_POINT_COUNT = 120

# One run's progress.csv, by column.
Log = dict[str, np.ndarray]


@dataclass
class Comparison:
    """One panel. `logs` maps each variant to its runs. A run that has ended keeps its last value."""

    metric: str
    target: float | None
    logs: dict[str, list[Log]] = field(default_factory=dict)

    def compute_curves(self, axis: str) -> tuple[np.ndarray, dict[str, Estimate]]:
        """Return a grid over `axis`, and each variant's metric on it, which is NaN after its longest run."""
        grid = self._create_grid(axis)
        curves = {}
        for name, logs in self.logs.items():
            nan_mask = np.where(grid <= max(log[axis][-1] for log in logs) + grid[1] - grid[0], 0, np.nan)
            estimate = bootstrap_statistic(
                compute_interquartile_mean, self._interpolate_logs(logs, axis, grid)
            )
            curves[name] = Estimate(*(component + nan_mask for component in estimate))
        return grid, curves

    def compute_metrics(self) -> dict[str, dict[str, Any]]:
        """Return a row for each variant. A `*_speedup` is the first variant's cost divided by this one's."""
        reference_logs = next(iter(self.logs.values()))
        grid = self._create_grid("steps")
        rows = {}
        for name, logs in self.logs.items():
            values = self._interpolate_logs(logs, "steps", grid)
            samples = {"final": values[:, -1], "average": values.mean(axis=1)}
            row: dict[str, Any] = {"runs": len(logs)}
            if self.target is not None:
                row["reached"] = sum(bool(self._get_target_mask(log).any()) for log in logs)
                for axis in AXES:
                    costs = self._get_costs_to_target(logs, axis)
                    samples[f"{axis}_to_target"] = costs
                    if logs is not reference_logs:
                        reference_costs = self._get_costs_to_target(reference_logs, axis)
                        speedup = bootstrap_ratio(compute_interquartile_mean, reference_costs, costs)
                        row[f"{axis}_speedup"] = speedup.to_dict()
            samples["seconds"] = np.array([log["seconds"][-1] for log in logs])
            for key, sample in samples.items():
                row[key] = bootstrap_statistic(compute_interquartile_mean, sample).to_dict()
            rows[name] = row
        return rows

    def _create_grid(self, axis: str) -> np.ndarray:
        columns = [log[axis] for logs in self.logs.values() for log in logs]
        start = min(column[0] for column in columns)
        return np.linspace(start, max(column[-1] for column in columns), CURVE_POINT_COUNT)

    def _interpolate_logs(self, logs: list[Log], axis: str, grid: np.ndarray) -> np.ndarray:
        return np.array([np.interp(grid, log[axis], log[self.metric]) for log in logs])

    def _get_target_mask(self, log: Log) -> np.ndarray:
        # A mean over fewer episodes could reach any target by chance.
        return (log[self.metric] >= self.target) & (log["episodes"] >= RECENT_EPISODES)

    def _get_costs_to_target(self, logs: list[Log], axis: str) -> np.ndarray:
        """Return `axis` where each run first reached the target, or else its last value, a lower bound."""
        return np.array(
            [log[axis][mask.argmax() if (mask := self._get_target_mask(log)).any() else -1] for log in logs]
        )


def read_experiment(output_directory: Path) -> tuple[str, dict[str, Comparison], int]:
    """Return the experiment's summary, its panels by name, and the number of unfinished runs."""
    manifest = read_manifest(output_directory)
    unfinished_count = 0
    panels: dict[str, Comparison] = {}
    for run in manifest.runs:
        run_directory = output_directory / run.directory
        if not (run_directory / RESULT_FILE).exists():
            unfinished_count += 1
            continue
        rows = [
            row
            for row in read_progress(run_directory)
            if np.isfinite([row[run.metric], row["seconds"]]).all()
        ]
        if not rows:
            raise InputError(f"{run_directory} logged no {run.metric}. Increase steps, or use another metric")
        panel = panels.setdefault(run.panel, Comparison(run.metric, run.target))
        log = {column: np.array([row[column] for row in rows]) for column in rows[0]}
        panel.logs.setdefault(run.variant, []).append(log)
    if not panels:
        raise InputError(f"{output_directory} has no finished run yet")
    return manifest.summary, panels, unfinished_count
