"""Interquartile means and bootstrap intervals, after Agarwal et al. (2021)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLE_COUNT = 2000


class Estimate(NamedTuple):
    """A value and its 95% confidence interval, or arrays of them. The interval of one sample is NaN."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def to_dict(self) -> dict[str, float | None]:
        """Return the fields of a scalar estimate for JSON, with None for a non-finite value."""
        return {
            name: float(number) if np.isfinite(number) else None for name, number in self._asdict().items()
        }


def compute_interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis=axis)


def bootstrap_statistic(
    statistic: Callable[..., np.ndarray], *samples: np.ndarray, paired: bool = False
) -> Estimate:
    """Estimate `statistic(*samples, axis)` by a percentile bootstrap along the first axis."""
    value = statistic(*samples, axis=0)
    if min(map(len, samples)) < 2:
        return Estimate(value, value * np.nan, value * np.nan)
    result = stats.bootstrap(
        samples,
        statistic,
        n_resamples=RESAMPLE_COUNT,
        paired=paired,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, *result.confidence_interval)


def bootstrap_ratio(
    average: Callable[..., np.ndarray], numerator: np.ndarray, denominator: np.ndarray, paired: bool = False
) -> Estimate:
    """Estimate `average(numerator) / average(denominator)`. `paired` resamples both by the same indices."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return bootstrap_statistic(
            lambda a, b, axis: average(a, axis=axis) / average(b, axis=axis),
            numerator,
            denominator,
            paired=paired,
        )
