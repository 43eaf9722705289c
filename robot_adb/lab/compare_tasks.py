"""Compares the start-up and step times of tasks with `blind-peg`, on one core, under one policy."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import batched

from robot_adb.errors import InputError
from robot_adb.lab.bench.common import TASK, ActionReplay, measure_interleaved, measure_seconds

ENV_COUNT = 32
STEP_COUNT = 30
ROUND_COUNT = 5
# An assembly task's environments take 1 GB. Each group is timed beside its own `blind-peg`.
MAX_OPEN_TASKS = 5
STARTUP_SCRIPT = "import sys, robot_adb; robot_adb.make_env(sys.argv[1]).reset()"


def measure_step_seconds(tasks: Sequence[str], policy: str) -> dict[str, float]:
    """Return each task's median time for one step of one environment."""
    with ExitStack() as cleanup:
        replays = {
            task: cleanup.enter_context(
                closing(ActionReplay(ENV_COUNT, 1, STEP_COUNT, task=task, policy=policy))
            )
            for task in tasks
        }
        return measure_interleaved(
            {task: replay.measure_seconds_per_env_step for task, replay in replays.items()}, ROUND_COUNT
        )


def print_comparison(tasks: Sequence[str], policy: str) -> None:
    step_seconds = measure_step_seconds([TASK, *tasks], policy)
    for task, seconds in step_seconds.items():
        startup_seconds = measure_seconds(
            partial(subprocess.run, [sys.executable, "-c", STARTUP_SCRIPT, task], check=True)
        )
        print(
            f"{task}: starts in {startup_seconds:.1f} s, steps in {1e6 * seconds:.0f} us, "
            f"{seconds / step_seconds[TASK]:.2f} times",
            flush=True,
        )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK")
    parser.add_argument("--policy", default=TASK, help="it must suit every task, as `oracle` does")
    arguments = parser.parse_args(argv)
    try:
        for tasks in list(batched(arguments.tasks, MAX_OPEN_TASKS, strict=False)) or [()]:
            print_comparison(tasks, arguments.policy)
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
