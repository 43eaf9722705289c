from argparse import Namespace
from pathlib import Path

from robot_adb.cli.result import Result, align_columns
from robot_adb.files import check_plot_path
from robot_adb.lab.report import format_estimate
from robot_adb.lab.variance.plot import plot_variance
from robot_adb.lab.variance.run import run_variance_study
from robot_adb.runs.selection import select_task


def run_command(arguments: Namespace) -> Result:
    name, settings, policy = select_task(
        arguments.task, arguments.policy, dict(arguments.set), arguments.task_code
    )
    plot = arguments.plot or Path(f"{name}-variance.png")
    check_plot_path(plot)
    study = run_variance_study(
        settings, policy, arguments.states, arguments.fit_steps, arguments.seed or 0, arguments.workers
    )
    plot_variance(study, plot, name)
    lines = []
    for critic_kind, rows in study["critics"].items():
        cells = [[baseline, *map(format_estimate, row.values())] for baseline, row in rows.items()]
        gain = {key: format_estimate(metric) for key, metric in study["gain_of_optimal"][critic_kind].items()}
        lines += align_columns([[f"{critic_kind} critic", *rows["state"]], *cells])
        lines.append(
            "optimal's gain over state-optimal: predicted {predicted}, measured {measured}\n".format(**gain)
        )
    lines += ["Intervals are 95%. Relative is to the blind state baseline.", f"plot  {plot}"]
    return Result(study | {"plot": str(plot)}, "\n".join(lines))
