"""Trains one uninterrupted run, and another that is killed 20 times. Prints the steps logged at each kill.

Each attempt is a fork, so torch is imported once.
"""

import json
import os
import random
import signal
import sys
import threading
from pathlib import Path

import torch._dynamo  # noqa: F401 (the optimiser would load it in every fork)

from robot_adb.config.task_file import load_settings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.runs import model
from robot_adb.runs.directory import RunDirectory
from robot_adb.runs.progress import read_progress
from robot_adb.runs.train import resume_run, train_new_run

model.CHECKPOINT_INTERVAL_STEPS = 32
directory = Path(sys.argv[1])
rng = random.Random(0)
task_spec = create_task_spec(load_settings("blind-peg-robust", json.loads(sys.argv[2])))
task_spec.create_env(range(1)).close()


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def train_in_fork(run, file_events=None, delay=0.0):
    """Kill the fork `delay` seconds after `file_events` opens and renames of temporary files."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def count_file_event(event, arguments):
        nonlocal file_events
        if file_events and event in ("open", "os.rename") and str(arguments[0]).endswith(".partial"):
            file_events -= 1
            if not file_events:
                threading.Timer(delay, kill_self).start() if delay else kill_self()

    sys.addaudithook(count_file_event)
    if (run / "run.json").exists():
        resume_run(RunDirectory.open(run), task_spec, workers=1, device="cpu")
    else:
        train_new_run(task_spec, "task", run, workers=1, device="cpu")
    os._exit(0)


assert train_in_fork(directory / "uninterrupted") == 0
logged = []
for kill in range(20):
    assert (
        train_in_fork(directory / "killed", rng.randint(4, 20), kill % 2 * rng.uniform(0, 0.015))
        == -signal.SIGKILL
    )
    logged.append(len(read_progress(directory / "killed")))
assert train_in_fork(directory / "killed") == 0
print(logged)
