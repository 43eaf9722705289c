import tomllib
from argparse import Namespace

from robot_adb.cli.result import Result
from robot_adb.config import shipped


def run_command(arguments: Namespace) -> Result:
    tasks = {
        name: tomllib.loads(path.read_text("utf-8"))["summary"] for name, path in shipped.list_tasks().items()
    }
    robots = list(shipped.list_robots())
    lines = ["Tasks:", *(f"  {name:<16} {summary}" for name, summary in tasks.items())]
    lines += ["", f"Robots, for --set robot=NAME: {', '.join(robots)}"]
    return Result({"tasks": tasks, "robots": robots}, "\n".join(lines))
