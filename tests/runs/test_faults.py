"""Injects faults into real runs, and checks that they recover."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from robot_adb.cli.main import main
from robot_adb.config.task_file import load_settings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.parallel import pool as pools
from robot_adb.parallel.pool import EnvPool
from robot_adb.runs.directory import RunDirectory
from robot_adb.runs.model import create_model
from robot_adb.runs.progress import read_progress
from robot_adb.runs.train import resume_run, train_new_run

SMALL = {"train.n_envs": 8, "train.n_steps": 16, "train.steps": 1280, "episode.seconds": 2}
TRAINER = """
import json, sys
import robot_adb
from robot_adb.runs import model
model.CHECKPOINT_INTERVAL_STEPS = 1024
robot_adb.train("blind-peg", sys.argv[1], overrides=json.loads(sys.argv[2]), workers=2, device="cpu")
"""


def resume_directory(directory):
    run = RunDirectory.open(directory)
    return resume_run(run, create_task_spec(run.load_settings()), workers=1, device="cpu")


def read_log(directory):
    return [row | {"seconds": 0} for row in read_progress(directory)]


@pytest.fixture(autouse=True)
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr("robot_adb.runs.model.CHECKPOINT_INTERVAL_STEPS", 1024)


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("robot_adb.runs.model.CHECKPOINT_INTERVAL_STEPS", 1024)
        result = train_new_run(
            create_task_spec(load_settings("blind-peg", SMALL)),
            "blind-peg",
            directory,
            workers=1,
            device="cpu",
        )
    return result["weights_sha256"], read_log(directory)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signalled_run_leaves_no_worker_and_resumes_to_the_same_weights(
    signal_number, tmp_path, uninterrupted_run
):
    command = [sys.executable, "-c", TRAINER, tmp_path / "run", json.dumps(SMALL)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
        while len(read_progress(tmp_path / "run")) < 3:
            assert trainer.poll() is None, trainer.stderr.read()
            time.sleep(0.005)
        workers = psutil.Process(trainer.pid).children()
        trainer.send_signal(signal_number)
        stderr = trainer.communicate()[1]
    assert workers and all(
        not each.is_running() or each.status() == "zombie" for each in psutil.wait_procs(workers, 1)[1]
    )
    logged = read_progress(tmp_path / "run")[-1]["steps"]
    resumed = resume_directory(tmp_path / "run")
    np.testing.assert_equal((resumed["weights_sha256"], read_log(tmp_path / "run")), uninterrupted_run)
    if signal_number != signal.SIGKILL:
        assert ("--resume" in stderr, resumed["resumed_from_step"]) == (True, logged)


def test_run_killed_20_times_ends_with_the_same_weights_and_log(tmp_path):
    """With memory, a curriculum and a delay, which each add state to the checkpoint."""
    overrides = SMALL | {"train.n_envs": 2, "train.steps": 1280, "train.n_epochs": 1, "episode.seconds": 0.8}
    overrides |= {"curriculum.start.goal": 0.1}
    command = [
        sys.executable,
        Path(__file__).with_name("kill_repeatedly.py"),
        tmp_path,
        json.dumps(overrides),
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert len(set(json.loads(process.stdout))) > 5, "the kills should be spread over the run"
    for name in ("policy.safetensors", "run.json"):
        assert (tmp_path / "killed" / name).read_bytes() == (tmp_path / "uninterrupted" / name).read_bytes()
    np.testing.assert_equal(read_log(tmp_path / "killed"), read_log(tmp_path / "uninterrupted"))


def test_full_disk_leaves_the_last_checkpoint_intact(tmp_path, uninterrupted_run):
    half = create_task_spec(load_settings("blind-peg", SMALL | {"train.steps": 512}))
    train_new_run(half, "blind-peg", tmp_path, workers=1, device="cpu")
    uninterrupted = create_task_spec(load_settings("blind-peg", SMALL))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            resume_run(RunDirectory.open(tmp_path), uninterrupted, workers=1, device="cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.rglob("*.partial"))
    resumed = resume_directory(tmp_path)
    assert (resumed["resumed_from_step"], resumed["weights_sha256"]) == (512, uninterrupted_run[0])


def test_hung_worker_is_replaced_without_changing_results(monkeypatch, caplog):
    monkeypatch.setattr(pools, "MIN_TIMEOUT_SECONDS", 1)
    task_spec = create_task_spec(load_settings("blind-peg"))
    actions = np.tile([0.3, 0, -1, 0, 0.2], (4, 1))

    def run_steps(pool, hang_step):
        pool.reset(range(4), [{}] * 4)
        for step in range(8):
            if step == hang_step:
                os.kill(pool.workers[1].process.pid, signal.SIGSTOP)
            pool.start_step(actions)
            last = pool.finish_step()
        return last

    with EnvPool(task_spec, 4, workers=2) as hanging_pool, EnvPool(task_spec, 4, workers=1) as reference_pool:
        np.testing.assert_equal(run_steps(hanging_pool, 5), run_steps(reference_pool, None))
    assert "Replacing a worker, since a worker process did not reply" in caplog.text


@pytest.mark.parametrize("invalid_value", [np.nan, 1e9])
@pytest.mark.parametrize("task", ["blind-peg", "blind-push"])
def test_arm_blow_up_ends_one_episode_and_keeps_weights_finite(task, invalid_value, caplog):
    settings = load_settings(task, SMALL)
    blown_up_envs = []
    with EnvPool(create_task_spec(settings), 8, workers=1) as pool:
        model = create_model(pool, settings.train, 0, "cpu")
        arms = pool.workers[0].target.arms

        def inject_fault(local_variables, _):
            blown_up_envs.extend(
                env for env, info in enumerate(local_variables["infos"]) if info.get("blew_up")
            )
            assert np.abs(local_variables["rewards"]).max() < 30
            if model.num_timesteps == 40:
                arms.place(2, np.full(7, invalid_value), invalid_value)
            return True

        model.learn(128, inject_fault)
        # The arm that blew up must behave like a new one, including its contacts.
        with EnvPool(create_task_spec(settings), 8, workers=1) as fresh:
            for each in (pool, fresh):
                each.reset(range(8), [{}] * 8)
            for _ in range(10):
                for each in (pool, fresh):
                    each.start_step(np.tile([0.6, 0, -0.6, 0, 0], (8, 1)))
                np.testing.assert_equal(pool.finish_step(), fresh.finish_step())
    assert (blown_up_envs, pool.blow_up_count, "blew up" in caplog.text) == ([2], 1, True)
    assert all(torch.isfinite(tensor).all() for tensor in model.policy.state_dict().values())
    assert model.policy.critic.normaliser.variance.max() < 100


@pytest.mark.parametrize("invalid_value", [np.nan, 1e30])
def test_gymnasium_blow_up_ends_one_episode_and_keeps_weights_finite(invalid_value):
    settings = load_settings("Pendulum-v1", {"train.n_steps": 8})
    blown_up_envs = []
    with EnvPool(create_task_spec(settings), 4, workers=1) as pool:
        model = create_model(pool, settings.train, 0, "cpu")

        def inject_fault(local_variables, _):
            blown_up_envs.extend(
                env for env, info in enumerate(local_variables["infos"]) if info.get("blew_up")
            )
            if model.num_timesteps == 20:
                pool.workers[0].target._envs[2].env.unwrapped.state[:] = invalid_value
            return True

        model.learn(64, inject_fault)
    assert (blown_up_envs, pool.blow_up_count) == ([2], 1)
    assert all(torch.isfinite(tensor).all() for tensor in model.policy.state_dict().values())


def test_non_finite_weights_exit_with_status_1_and_keep_the_checkpoint(tmp_path, capfd):
    small = {"train.n_envs": 2, "train.n_steps": 8, "train.steps": 16, "train.n_epochs": 4}
    train_new_run(
        create_task_spec(load_settings("Pendulum-v1", small)), "", tmp_path, workers=1, device="cpu"
    )
    saved = {path: path.read_bytes() for path in tmp_path.rglob("*.safetensors")}
    run = RunDirectory.open(tmp_path)
    run.record.settings["train"]["learning_rate"] = 1e30
    run.save_record()
    assert main(["train", "--resume", str(tmp_path), "--steps", "32", "--workers", "1"]) == 1
    assert "robot-adb: the weights are no longer finite" in capfd.readouterr().err
    assert len(saved) == 2 and all(path.read_bytes() == data for path, data in saved.items())
