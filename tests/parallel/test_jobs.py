"""Jobs in real worker processes."""

import importlib
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from robot_adb.errors import RobotAdbError
from robot_adb.parallel.jobs import run_jobs
from robot_adb.parallel.local_backend import LocalBackend

PARENT_SCRIPT = """
import functools, pathlib, sys, job_functions
from robot_adb.parallel.jobs import run_jobs
from robot_adb.parallel.local_backend import LocalBackend
job = functools.partial(job_functions.write_pid_and_sleep, pathlib.Path(sys.argv[1]))
list(run_jobs(LocalBackend(), {"sleep": job}))
"""


@pytest.fixture
def job_functions(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("job_functions")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_are_reused_and_stopped():
    pids = dict(run_jobs(LocalBackend(), dict.fromkeys(range(6), os.getpid), worker_count=2))
    assert sorted(pids) == list(range(6))
    assert len(set(pids.values()) - {os.getpid()}) == 2
    assert all(map(has_exited, pids.values()))


def test_only_the_killed_job_restarts(job_functions, tmp_path, caplog):
    jobs = {"killed": partial(job_functions.kill_self_on_first_call, tmp_path / "marker"), "other": int}
    assert dict(run_jobs(LocalBackend(), jobs, 2)) == {"killed": "finished", "other": 0}
    assert caplog.messages == ["Restarting killed, since a worker process exited with status -9"]


def test_repeated_loss_raises_error():
    with pytest.raises(RobotAdbError, match=r"the worker for crash was lost 4 times: .* status 7"):
        list(run_jobs(LocalBackend(), {"crash": partial(os._exit, 7)}))


def test_exception_keeps_its_type_and_stops_other_workers(tmp_path):
    existing_children = set(psutil.Process().children())
    jobs = {"sleep": partial(time.sleep, 600), "read": (tmp_path / "absent").read_text}
    with pytest.raises(FileNotFoundError, match="in a worker process"):
        list(run_jobs(LocalBackend(), jobs, 2))
    assert set(psutil.Process().children()) <= existing_children


def test_unpicklable_exception_is_reported_with_its_traceback(job_functions):
    with pytest.raises(RuntimeError, match="UnpicklableError: two arguments"):
        list(run_jobs(LocalBackend(), {"raise": job_functions.raise_unpicklable_error}))


def test_busy_worker_exits_when_parent_is_killed(tmp_path):
    pid_path = tmp_path / "pid"
    with subprocess.Popen(
        [sys.executable, "-c", PARENT_SCRIPT, pid_path], cwd=Path(__file__).parent
    ) as parent:
        try:
            wait_until(pid_path.exists)
        finally:
            parent.kill()
    wait_until(partial(has_exited, int(pid_path.read_text())))
