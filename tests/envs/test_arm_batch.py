import json

import numpy as np
import pytest
from scipy import stats

import robot_adb
from robot_adb import InputError
from robot_adb.parallel.vec_env import TaskVecEnv


def test_goals_are_uniform_and_independent_of_start_poses(make_batch_env):
    batch_env = make_batch_env(env_count=8)
    goals, tips = [], []
    for _ in range(250):
        batch_env.reset([None] * 8, [{}] * 8)
        goals.append(batch_env.task.hidden["goal"].copy())
        tips.append(batch_env.arms.tips.copy())
    goals, tips = np.concatenate(goals), np.concatenate(tips)
    assert stats.kstest(np.square(goals).sum(axis=1) / 0.02**2, "uniform").pvalue > 0.01
    assert stats.kstest(np.arctan2(*goals.T) / (2 * np.pi) + 0.5, "uniform").pvalue > 0.01
    assert (tips[:, 2] - 0.01 * np.hypot(*tips[:, 3:].T)).min() >= 0.005
    assert np.abs(np.corrcoef(goals.T, tips.T)[:2, 2:]).max() < 0.08


def test_sensor_noise_matches_settings(make_batch_env):
    batch_env = make_batch_env(env_count=8)
    positions, forces = [], []
    for _ in range(90):
        observations = batch_env.step(np.zeros((8, 5))).observations["actor"]
        positions.append(
            batch_env.layouts["actor"].read(observations, "tip_position") - batch_env.arms.tips[:, :3]
        )
        forces.append(
            batch_env.layouts["actor"].read(observations, "wrist_force") - batch_env.arms.wrenches[:, :3]
        )
    assert np.std(positions) == pytest.approx(0.00005, rel=0.05)
    assert np.std(forces) == pytest.approx(0.25, rel=0.05)


def test_each_action_moves_its_own_coordinate(make_batch_env):
    batch_env = make_batch_env(env_count=5, overrides={"control.ceiling": 0.1})
    for _ in range(2):
        batch_env.step(np.tile([0.0, 0, 1, 0, 0], (5, 1)))
    for _ in range(10):
        batch_env.step(np.zeros((5, 5)))
    before = batch_env.arms.tips.copy()
    for _ in range(3):
        batch_env.step(np.eye(5))
    displacement = (batch_env.arms.tips - before) / [0.015, 0.015, 0.015, 0.15, 0.15]
    assert np.diag(displacement).min() > 0.7
    assert np.abs(displacement - np.diag(np.diag(displacement))).max() < 0.5


def test_targets_are_clipped_to_workspace(make_batch_env):
    batch_env = make_batch_env(goals=[(-0.1, -0.1)])
    for _ in range(60):
        batch_env.step(np.array([[9.0, 9, 9, 9, 9]]))
    x, y, z, *tilt = batch_env.arms.tips[0]
    assert (np.hypot(x, y), z, np.hypot(*tilt)) == pytest.approx((0.04, 0.06, 0.3), rel=0.01)


def test_overload_fails_with_lower_return_than_worst_timeout():
    def run_episode(action):
        env.reset(seed=0, options={"goal": (0.1, -0.1)})
        while not (step := env.step(np.array(action)))[2]:
            pass
        return step[4]

    with robot_adb.make_env("blind-peg", {"control.step": 0.1}) as env:
        overload, timeout = run_episode([0, 0, -1, 0, 0]), run_episode([-1, 1, 1, 0, 0])
    assert (overload["overloaded"], overload["is_success"], timeout["overloaded"]) == (True, False, False)
    assert overload["extremes"]["peak_force_n"] > 50
    assert overload["steps"] < timeout["steps"] == 100
    assert overload["return"] < timeout["return"]


def test_snapshot_restores_exactly_in_another_batch(make_batch_env):
    first, second = (
        make_batch_env(env_count=8),
        make_batch_env(env_count=8, overrides={"episode.seconds": 10}),
    )
    actions = np.random.default_rng(0).uniform(-1, 1, (140, 8, 5)) - [0, 0, 0.7, 0, 0]
    for action in actions[:20]:
        first.step_with_autoreset(action)
        second.step_with_autoreset(action[::-1])
    snapshot, before = json.loads(json.dumps(first.save_state())), first.get_observations()
    np.testing.assert_equal(first.restore_state(snapshot), before)
    np.testing.assert_equal(second.restore_state(snapshot), before)
    for action in actions[20:]:
        np.testing.assert_equal(first.step_with_autoreset(action), second.step_with_autoreset(action))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gaol": (0, 0)}, "Did you mean 'goal'"),
        ({"goal": (0, 0, 0)}, "2 finite numbers"),
        ({"goal": (np.nan, 0)}, "2 finite numbers"),
        ({"goal": "middle"}, "2 finite numbers"),
        ({"goal": (10, -5)}, "off the plate"),
    ],
)
def test_invalid_reset_option_raises_input_error(make_batch_env, options, message):
    with pytest.raises(InputError, match=message):
        make_batch_env().reset([0], [options])


def test_closed_batch_rejects_step_and_reset(make_batch_env):
    closed = make_batch_env()
    closed.close()
    make_batch_env()
    with pytest.raises(RuntimeError, match="closed"):
        closed.step(np.zeros((1, 5)))
    with pytest.raises(RuntimeError, match="closed"):
        closed.reset([0], [{}])


def test_staggering_shortens_only_first_episodes():
    pool = robot_adb.make_vec_env("blind-peg", 4, workers=1, overrides={"episode.seconds": 0.8}).pool
    env = TaskVecEnv(pool, staggered=True)
    env.reset()
    ends = np.array([env.step(np.zeros((4, 5)))[2] for _ in range(16)])
    assert [(1 + column.nonzero()[0]).tolist() for column in ends.T] == [[8, 16], [6, 14], [4, 12], [2, 10]]


def test_signal_vectors_rotate_with_scene(make_batch_env):
    """Two arms do the same thing a quarter turn apart, so in the heading's frame they read nearly alike."""
    noiseless = dict.fromkeys(("position_noise", "tilt_noise", "force_noise", "torque_noise"), 0)
    batch_env = make_batch_env(
        env_count=2, overrides={"sensors": noiseless}, goals=[(0.06, 0.02), (-0.02, 0.06)]
    )
    for env in range(2):
        batch_env.arms.place(env, batch_env.arms.mounted.solve_ik(np.array([0, 0, 0.004, 0, 0])))
    batch_env.arms.update_tips()
    for _ in range(12):
        observations = batch_env.step(
            np.array([[0.4, 0.1, -0.8, 0.1, 0.2], [-0.1, 0.4, -0.8, -0.2, 0.1]])
        ).observations
    env_spaces = batch_env.get_spaces()
    spaces = env_spaces.observation_space, env_spaces.action_space
    policy = robot_adb.PrivilegedPolicy(*spaces, lambda _: 0.1, **env_spaces.policy_kwargs)
    inputs = policy.create_critic_input(observations)
    assert np.ptp(inputs.numpy(), axis=0).max() > 3
    assert np.ptp(policy.rotate_to_heading(inputs).numpy(), axis=0).max() < 0.3


def test_wrong_action_shape_raises_input_error(make_batch_env):
    with pytest.raises(InputError, match=r"shape \(2, 5\), not \(1, 5\)"):
        make_batch_env(env_count=2).step(np.zeros((1, 5)))
