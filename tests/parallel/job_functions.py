"""Jobs for test_jobs.py, in a module that a worker process can import."""

import os
import signal
import time


def kill_self_on_first_call(marker_path):
    if not marker_path.exists():
        marker_path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "finished"


def write_pid_and_sleep(pid_path):
    pid_path.with_suffix(".partial").write_text(str(os.getpid()))
    pid_path.with_suffix(".partial").rename(pid_path)
    time.sleep(600)


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def raise_unpicklable_error():
    raise UnpicklableError("two", "arguments")
