"""Runs a recipe's unfinished jobs in parallel, one for each CPU, on this machine or on Ray."""

import contextlib
import copy
import io
import json
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from robot_adb.envs.task_spec import TaskSpec, create_task_spec
from robot_adb.files import lock_directory, write_file_atomically
from robot_adb.lab.manifest import write_manifest
from robot_adb.lab.recipe import Job
from robot_adb.parallel.backends import open_backend
from robot_adb.parallel.jobs import run_jobs
from robot_adb.runs.directory import RESULT_FILE, RunDirectory


def run_experiment(
    summary: str,
    jobs: Sequence[Job],
    output_directory: Path,
    workers: int | None = None,
    ray: str | None = None,
) -> int:
    """Train each job that has no result in `output_directory`, and return how many those were.

    Args:
        summary: The recipe's summary, for the report.
        jobs: All jobs of the recipe, in the order in which to start them.
        output_directory: The experiment's directory, which is locked until the function returns.
        workers: The number of concurrent runs. The default is the number of CPUs.
        ray: The address of a Ray cluster to train on.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(output_directory):
        pending_jobs = [job for job in jobs if not (output_directory / job.directory / RESULT_FILE).exists()]
        variant_settings = {job.variant_key: job.settings for job in pending_jobs}
        task_specs = {key: create_task_spec(settings) for key, settings in variant_settings.items()}
        write_manifest(summary, jobs, output_directory)
        calls: dict[Path, partial[Any]] = {}
        for job in pending_jobs:
            run_directory = output_directory / job.directory
            task_spec = task_specs[job.variant_key]
            if ray:
                calls[run_directory] = partial(_train_remotely, job, task_spec, _read_files(run_directory))
            else:
                calls[run_directory] = partial(_train_job, job, task_spec, run_directory)
        with (
            open_backend(ray or None) as backend,
            contextlib.closing(run_jobs(backend, calls, workers)) as results,
        ):
            finished_count = len(jobs) - len(pending_jobs)
            for run_directory, files in tqdm(results, total=len(jobs), initial=finished_count, unit=" runs"):
                if ray:
                    _write_files(files, run_directory)
    return len(pending_jobs)


def _train_remotely(job: Job, task_spec: TaskSpec, files: dict[str, bytes]) -> dict[str, bytes]:
    """Train on a node that shares no disk. Take the run directory's contents, and return the new ones."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = Path(temporary_directory, "run")
        _write_files(files, run_directory)
        # Ray deserializes arrays as read-only, for which Numba would compile every function again.
        _train_job(job, copy.deepcopy(task_spec), run_directory)
        return _read_files(run_directory)


def _read_files(directory: Path) -> dict[str, bytes]:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def _write_files(files: dict[str, bytes], directory: Path) -> None:
    # The result file marks the run as finished, so it is written last.
    for name in sorted(files, key=RESULT_FILE.__eq__):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(directory / name, files[name])


def _train_job(job: Job, task_spec: TaskSpec, run_directory: Path) -> None:
    """Resume the job from its checkpoint, or start it again if it has none, and write its result file."""
    import torch

    from robot_adb.lab.stock import train_stock
    from robot_adb.runs.checkpoint import CHECKPOINT_FILE
    from robot_adb.runs.train import resume_run, train_new_run

    torch.set_num_threads(1)
    thresholds = job.get_stop_threshold("success_rate"), job.get_stop_threshold("episode_return")
    # The report compares the target with the training curves, and the stock variant stops by the same rule.
    options: dict[str, Any] = {"workers": 1, "device": "cpu", "use_training_episodes": True}
    with contextlib.redirect_stderr(io.StringIO()):
        if (run_directory / CHECKPOINT_FILE).exists():
            metrics = resume_run(RunDirectory.open(run_directory), task_spec, **options)
        else:
            shutil.rmtree(run_directory, ignore_errors=True)
            if job.stock:
                metrics = train_stock(task_spec, run_directory, job.seed, *thresholds)
            else:
                metrics = train_new_run(task_spec, job.task, run_directory, job.seed, *thresholds, **options)
    metrics.pop("run", None)
    write_file_atomically(run_directory / RESULT_FILE, json.dumps(metrics).encode())
