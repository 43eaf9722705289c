"""The variance of every estimator, term by term."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from robot_adb.lab.variance.terms import TERMS
from robot_adb.view.plots import save_figure


def plot_variance(study: dict[str, Any], path: Path, title: str) -> None:
    """Plot the result of `study_variance` as a bar for each estimator, with a panel for each term."""
    critics = study["critics"]
    names = list(critics["blind"])
    reference_total = critics["blind"]["state"]["total"]["value"] or 1.0
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    figure.suptitle(f"{title}: the gradient's variance, with 95% intervals", parse_math=False)
    figure.supxlabel("as a fraction of the total with a blind state baseline", fontsize="medium")
    # With no baseline the variance can be a thousand times the rest, so that bar is clipped.
    max_total = max(
        row["total"]["high"] for rows in critics.values() for name, row in rows.items() if name != "none"
    )
    height = 0.8 / len(critics)
    x_limit = 1.05 * max_total / reference_total
    for axes, term in zip(figure.subplots(1, 4, sharex=True, sharey=True), (*TERMS, "total"), strict=True):
        for index, (critic_kind, rows) in enumerate(critics.items()):
            value, low, high = (
                np.array([list(rows[name][term].values()) for name in names], float).T / reference_total
            )
            positions = np.arange(len(names)) - 0.4 + height * (index + 0.5)
            axes.barh(positions, value, height, label=f"{critic_kind} critic")
            axes.hlines(positions, low, high, color="black", linewidth=1)
            for position, clipped_value in zip(
                positions[value > x_limit], value[value > x_limit], strict=True
            ):
                axes.text(
                    0.98 * x_limit,
                    position,
                    f"{clipped_value:,.1f}",
                    ha="right",
                    va="center",
                    color="white",
                    size=8,
                )
        axes.set(title=term, xlim=(-0.03 * x_limit, x_limit), ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), names)
        axes.grid(axis="x", alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower right", ncols=2, frameon=False)
    save_figure(figure, path, dpi=100)
