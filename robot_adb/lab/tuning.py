"""CMA-ES for the tuners, whose costs are noisy and are measured a generation at a time."""

import argparse
import sys
from collections.abc import Callable, Sequence

import cma
import numpy as np

MIN_CANDIDATES = 3


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_counts(
    parser: argparse.ArgumentParser, defaults: dict[str, int], argv: Sequence[str] | None
) -> argparse.Namespace:
    """Add a positive integer option for each of `defaults`, which includes "candidates", and parse `argv`."""
    for name, default in defaults.items():
        parser.add_argument(
            _format_flag(name), type=int, default=default, metavar="N", help=f"default: {default}"
        )
    arguments = parser.parse_args(argv)
    for name in defaults:
        minimum = MIN_CANDIDATES if name == "candidates" else 1
        if getattr(arguments, name) < minimum:
            parser.error(f"{_format_flag(name)} must be at least {minimum}, not {getattr(arguments, name)}")
    return arguments


def minimize_cost(
    measure_costs: Callable[[np.ndarray, int], Sequence[float]],
    initial_mean: np.ndarray,
    initial_std: float,
    generation_count: int,
    candidate_count: int,
) -> np.ndarray:
    """Run CMA-ES, and print each generation's costs to stderr.

    Args:
        measure_costs: Maps candidates, (candidate_count, dimensions), and the generation's index to costs.
        initial_mean: The start of the search, (dimensions,).
        initial_std: The initial standard deviation in every dimension.
        generation_count: The number of calls of `measure_costs`.
        candidate_count: The population size.

    Returns:
        The final mean. The best single candidate would be biased by noise in its cost.
    """
    rng = np.random.default_rng(0)
    # A NaN seed leaves NumPy's global generator alone.
    options = {"popsize": candidate_count, "seed": np.nan, "randn": lambda *shape: rng.standard_normal(shape)}
    strategy = cma.CMAEvolutionStrategy(initial_mean, initial_std, options | {"verbose": -9})
    for generation in range(generation_count):
        candidates = strategy.ask()
        costs = measure_costs(np.array(candidates), generation)
        strategy.tell(candidates, costs)
        print(
            f"generation {generation}: best {min(costs):.2f}, median {np.median(costs):.2f}", file=sys.stderr
        )
    return np.array(strategy.result.xfavorite)
