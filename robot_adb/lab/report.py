"""An experiment's report, as one self-contained HTML page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from robot_adb.config import shipped
from robot_adb.files import write_file_atomically
from robot_adb.lab.comparison import AXES, Comparison, read_experiment

REPORT_FILE = "report.html"
CURVES_FILE = "curves.png"
AXIS_LABELS = {"steps": "environment steps", "seconds": "seconds, on one core"}
METRIC_LABELS = {"success_rate": "success", "episode_return": "return"}
COLUMN_LABELS = {
    "runs": "runs",
    "reached": "reached the target",
    "steps_to_target": "steps to it",
    "steps_speedup": "times fewer",
    "seconds_to_target": "seconds to it",
    "seconds_speedup": "times less",
    "final": "at the end",
    "average": "averaged over training",
    "seconds": "seconds a run",
}


def write_report(output_directory: Path) -> dict[str, Any]:
    """Write the report and an image of its curves into the experiment's directory, and return the metrics."""
    summary, panels, unfinished = read_experiment(output_directory)
    metrics = {name: panel.compute_metrics() for name, panel in panels.items()}
    image = io.BytesIO()
    _plot_curves(panels).savefig(image, format="png", dpi=100)
    template = (shipped.ASSETS / "report.html").read_text("utf-8")
    page = (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            title=output_directory.resolve().name,
            summary=summary,
            unfinished=unfinished,
            panels=[
                (name, panel, METRIC_LABELS[panel.metric], format_table(metrics[name]))
                for name, panel in panels.items()
            ],
            curves=base64.b64encode(image.getvalue()).decode(),
        )
    )
    write_file_atomically(output_directory / CURVES_FILE, image.getvalue())
    write_file_atomically(output_directory / REPORT_FILE, page.encode())
    return {"report": str(output_directory / REPORT_FILE), "unfinished": unfinished, "panels": metrics}


def format_table(metrics: dict[str, dict[str, Any]]) -> list[list[str]]:
    """Return a header row, and a row of formatted metrics for each variant."""
    keys = [key for key in COLUMN_LABELS if any(key in row for row in metrics.values())]
    rows = [[name, *(format_estimate(row.get(key, "")) for key in keys)] for name, row in metrics.items()]
    return [["", *(COLUMN_LABELS[key] for key in keys)], *rows]


def format_estimate(estimate: Any) -> str:
    """Format an `Estimate.to_dict` as "value (low to high)", and any other value with `str`."""
    if not isinstance(estimate, dict):
        return str(estimate)
    value, low, high = (
        "?" if number is None else f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
        for number in estimate.values()
    )
    return value if estimate["low"] is None else f"{value} ({low} to {high})"


def _plot_curves(panels: dict[str, Comparison]) -> Figure:
    figure = Figure(figsize=(10.5, 3.2 * len(panels)), layout="constrained")
    variant_names = list(dict.fromkeys(name for panel in panels.values() for name in panel.logs))
    rows = figure.subplots(len(panels), len(AXES), squeeze=False, sharey="row")
    for row, (title, panel) in zip(rows, panels.items(), strict=True):
        for axes, axis in zip(row, AXES, strict=True):
            grid, curves = panel.compute_curves(axis)
            lines = []
            for name, curve in curves.items():
                color = f"C{variant_names.index(name) % 10}"
                lines += axes.plot(grid, curve.value, color=color)
                axes.fill_between(grid, curve.low, curve.high, color=color, alpha=0.18, linewidth=0)
            if panel.target is not None:
                axes.axhline(panel.target, color="0.4", linestyle=":")
                # A cost that falls towards zero by orders of magnitude is unreadable on a linear axis.
                if panel.target < 0 and min(curve.value[0] for curve in curves.values()) < 30 * panel.target:
                    axes.set_yscale("symlog", linthresh=-panel.target / 10)
            axes.set(xlabel=AXIS_LABELS[axis], xlim=(0, None))
            axes.grid(alpha=0.3)
        row[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        row[0].set_ylabel(METRIC_LABELS[panel.metric])
        row[0].set_title(title, parse_math=False, loc="left")
        if panel.metric == "success_rate":
            row[0].yaxis.set_major_formatter(PercentFormatter(1))
        for text in row[1].legend(lines, list(curves), fontsize="small", loc="lower right").get_texts():
            text.set_parse_math(False)
    return figure
