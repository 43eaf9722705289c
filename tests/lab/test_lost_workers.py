"""Workers that are killed for memory are replaced. Ray's calls are mocked, so no cluster starts."""

from types import SimpleNamespace

import numpy as np
import pytest

from robot_adb.config.task_file import load_settings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.lab import experiment
from robot_adb.lab.recipe import read_recipe
from robot_adb.parallel.pool import EnvPool
from robot_adb.parallel.worker import WorkerLostError


@pytest.fixture
def mock_ray(monkeypatch):
    """Run remote calls in `ray.get`. Those whose index is in `killed_calls` raise OutOfMemoryError."""
    ray = pytest.importorskip("ray")
    state = SimpleNamespace(call_count=0, killed_calls=())

    def create_remote(target):
        def submit(*arguments):
            if isinstance(target, type):
                return SimpleNamespace(call_method=create_remote(target(*arguments).call_method))
            return lambda: target(*arguments)

        handle = SimpleNamespace(remote=submit, options=lambda **_: handle)
        return handle

    def get_result(call, timeout=None):
        state.call_count += 1
        if state.call_count - 1 in state.killed_calls:
            raise ray.exceptions.OutOfMemoryError("killed because the node is low on memory")
        return call()

    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray must not start"))
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 1})
    monkeypatch.setattr(ray, "remote", create_remote)
    monkeypatch.setattr(ray, "get", get_result)
    monkeypatch.setattr(ray, "wait", lambda calls: (calls[:1], calls[1:]))
    monkeypatch.setattr(ray, "kill", lambda _: None)
    return state


@pytest.fixture
def recipe(tmp_path):
    text = 'task = "CartPole-v1"\nseeds = 1\nsteps = 16\nset.train.n_steps = 2\nvariants.plain = {}'
    (tmp_path / "recipe.toml").write_text(text)
    return read_recipe(tmp_path / "recipe.toml")


def test_pool_replaces_the_actor(mock_ray, caplog):
    mock_ray.killed_calls = {4}
    results = []
    for address in ("mock", None):
        with EnvPool(create_task_spec(load_settings("Pendulum-v1")), 2, 1, address) as pool:
            pool.reset([0, 1], [{}, {}])
            for _ in range(5):
                pool.start_step(np.ones((2, 1)))
                transition = pool.finish_step()
            results.append(transition)
    np.testing.assert_equal(*results)
    assert "OutOfMemoryError" in caplog.text


def test_experiment_restarts_a_run_a_limited_number_of_times(mock_ray, recipe, tmp_path):
    mock_ray.killed_calls = range(5)
    with pytest.raises(WorkerLostError, match=r"seed-0 was lost 4 times: .*OutOfMemoryError"):
        experiment.run_experiment(*recipe, tmp_path / "out", ray="mock")
    assert experiment.run_experiment(*recipe, tmp_path / "out", ray="mock") == 1
    assert (tmp_path / "out" / recipe[1][0].directory / "result.json").exists()
