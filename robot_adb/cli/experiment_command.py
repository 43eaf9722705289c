from argparse import Namespace
from pathlib import Path

from robot_adb.cli.report_command import create_report
from robot_adb.cli.result import Result
from robot_adb.lab.experiment import run_experiment
from robot_adb.lab.recipe import read_recipe


def run_command(arguments: Namespace) -> Result:
    summary, jobs = read_recipe(arguments.recipe)
    output_directory = arguments.out or Path("runs", "experiments", arguments.recipe.stem)
    try:
        trained_count = run_experiment(summary, jobs, output_directory, arguments.workers, arguments.ray)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Run the same command to continue.") from None
    data, text, _ = create_report(output_directory)
    return Result(data | {"runs": len(jobs), "trained": trained_count, "out": str(output_directory)}, text)
