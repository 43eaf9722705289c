import functools
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from robot_adb.config.task_file import load_settings
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.parallel.pool import EnvPool
from robot_adb.runs.checkpoint import hash_weights, restore_checkpoint, save_checkpoint
from robot_adb.runs.model import create_model

TASKS = {"Pendulum-v1": {}, "CartPole-v1": {}, "door": {}, "blind-peg-square": {"episode.seconds": 0.5}}
OPTIONS = [{}, {"history": 2}, {"recurrent": 4}, {"algorithm": "npg"}, {"trajectory": True, "replay": 2}]
get_task_spec = functools.cache(lambda task: create_task_spec(load_settings(task, TASKS[task])))


@settings(max_examples=20)
@given(
    st.sampled_from(list(TASKS)),
    st.sampled_from(OPTIONS),
    st.sampled_from(["state", "additive", "mc-q", "state-optimal"]),
    st.integers(1, 3),
    st.integers(1, 4),
    st.integers(0, 2**32 - 1),
)
def test_restored_model_trains_to_the_same_weights(
    tmp_path_factory, task, options, baseline, env_count, rollout_count, seed
):
    small = {"baseline": baseline, "n_steps": 4, "net_arch": [8], "normalize_reward": True} | options
    task_spec = get_task_spec(task)
    directory = tmp_path_factory.mktemp("run")
    train = task_spec.settings.train.model_copy(update=small)
    task_spec = replace(task_spec, settings=task_spec.settings.model_copy(update={"train": train}))

    def learn(model, rollout_count):
        model.learn(4 * env_count * rollout_count, reset_num_timesteps=False)
        return hash_weights(model), list(model.ep_info_buffer)

    with EnvPool(task_spec, env_count, workers=1) as pool:
        model = create_model(pool, train, seed, "cpu")
        learn(model, rollout_count)
        save_checkpoint(directory, model, pool, 1.5)
        expected = learn(model, 2)
    with EnvPool(task_spec, env_count, workers=1) as pool:
        restored_model = create_model(pool, train, seed ^ 1, "cpu")
        assert restore_checkpoint(directory, restored_model, pool) == 1.5
        assert learn(restored_model, 2) == expected
