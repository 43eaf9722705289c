from argparse import Namespace
from pathlib import Path

from robot_adb.cli.result import Result, align_columns
from robot_adb.lab.report import format_table, write_report


def run_command(arguments: Namespace) -> Result:
    return create_report(arguments.directory)


def create_report(output_directory: Path) -> Result:
    data = write_report(output_directory)
    lines = []
    for name, panel in data["panels"].items():
        lines += [name, *align_columns(format_table(panel)), ""]
    if data["unfinished"]:
        lines.append(f"runs not finished, and left out: {data['unfinished']}")
    return Result(data, "\n".join([*lines, f"report  {data['report']}"]))
