"""Each episode's step count, rewards, extremes and termination."""

import math
from typing import Any, NamedTuple

import numpy as np

from robot_adb.config.arm_settings import POLICY_HZ, TaskSettings
from robot_adb.control.jit import compile_kernel
from robot_adb.envs.task import Task
from robot_adb.errors import InputError, NonFiniteError

RUNNING, SUCCESS, TIMEOUT, OVERLOAD = range(4)


class RewardRules(NamedTuple):
    """`weights` has one entry for each of the task's costs."""

    weights: np.ndarray
    time_cost: float
    success_reward: float
    overload_cost: float
    max_force: float
    max_steps: int


class EpisodeState(NamedTuple):
    """`step_counts`, `returns` and `outcomes` are (N,). The rest have a row for each name, and N columns.

    `readings` holds this step's values, and `extremes` their maxima. The first row of each is the force.
    """

    step_counts: np.ndarray
    returns: np.ndarray
    outcomes: np.ndarray
    costs: np.ndarray
    readings: np.ndarray
    extremes: np.ndarray


class EpisodeTracker:
    def __init__(self, settings: TaskSettings, task: Task) -> None:
        reward, env_count = settings.reward, task.arms.count
        self._task = task
        self._cost_names = list(task.costs())
        self._extreme_names = ["peak_force_n", *task.extremes()]
        for name in set(self._cost_names) - type(reward).model_fields.keys():
            raise InputError(f"the cost {name} needs a weight: a field of that name in the task's Reward")
        self._rules = RewardRules(
            weights=np.array([getattr(reward, name) for name in self._cost_names], dtype=float),
            time_cost=reward.time,
            success_reward=reward.success,
            overload_cost=reward.overload,
            max_force=settings.episode.max_force,
            max_steps=settings.episode.steps,
        )
        self._state = EpisodeState(
            step_counts=np.zeros(env_count, np.int64),
            returns=np.zeros(env_count),
            outcomes=np.zeros(env_count, np.int64),
            costs=np.zeros((len(self._cost_names), env_count)),
            readings=np.zeros((len(self._extreme_names), env_count)),
            extremes=np.zeros((len(self._extreme_names), env_count)),
        )

    def get_state(self) -> dict[str, np.ndarray]:
        state = self._state
        extremes = {
            f"extreme.{name}": row for name, row in zip(self._extreme_names, state.extremes, strict=True)
        }
        return {"steps": state.step_counts, "return": state.returns} | extremes

    def reset(self, env_index: int) -> None:
        self._state.step_counts[env_index] = 0
        self._state.returns[env_index] = 0.0
        self._state.extremes[:, env_index] = -np.inf

    def compute_time_fractions(self) -> np.ndarray:
        """Return the (N, 1) fractions of the time limit that have passed."""
        return _divide_to_column(self._state.step_counts, self._rules.max_steps)

    def advance_episode_time(self, fractions: np.ndarray) -> None:
        step_counts = self._state.step_counts
        step_counts += (fractions * (self._rules.max_steps - step_counts)).astype(np.int64)

    def compute_rewards(self, has_diverged: np.ndarray) -> tuple[np.ndarray, dict[int, dict[str, Any]]]:
        """Return the rewards of the last step, and the final info of each episode that it ended."""
        task, state = self._task, self._state
        costs, extremes = task.costs(), task.extremes()
        for row, name in enumerate(self._cost_names):
            state.costs[row] = costs[name]
        for row, name in enumerate(self._extreme_names[1:], 1):
            state.readings[row] = extremes[name]
        state.outcomes[:] = task.succeeded()
        rewards = _compute_rewards(task.arms.wrenches, has_diverged, state, self._rules)
        return rewards, {
            env_index: {
                "is_success": outcome == SUCCESS,
                "overloaded": outcome == OVERLOAD,
                "blew_up": has_diverged.item(env_index),
                "time_s": state.step_counts.item(env_index) / POLICY_HZ,
                "extremes": dict(
                    zip(self._extreme_names, state.extremes[:, env_index].tolist(), strict=True)
                ),
                "hidden": {name: rows[env_index].tolist() for name, rows in task.hidden.items()},
                "return": state.returns.item(env_index),
                "steps": state.step_counts.item(env_index),
            }
            for env_index, outcome in enumerate(state.outcomes.tolist())
            if outcome != RUNNING
        }


@compile_kernel
def _divide_to_column(values: np.ndarray, divisor: int) -> np.ndarray:
    return (values / divisor).reshape(-1, 1)


@compile_kernel
def _compute_rewards(
    wrenches: np.ndarray, has_diverged: np.ndarray, state: EpisodeState, rules: RewardRules
) -> np.ndarray:
    """On entry, `state.outcomes` holds whether the task's success condition is met."""
    step_counts, returns, outcomes, costs, readings, extremes = state
    rewards = np.empty(len(step_counts))
    for index in range(len(step_counts)):
        step_counts[index] += 1
        force = math.sqrt(wrenches[index, 0] ** 2 + wrenches[index, 1] ** 2 + wrenches[index, 2] ** 2)
        readings[0, index] = force
        for row in range(len(extremes)):
            extremes[row, index] = max(extremes[row, index], readings[row, index])
        reward = -rules.time_cost
        max_step_cost = rules.time_cost
        for row in range(len(costs)):
            if math.isnan(costs[row, index]):
                raise NonFiniteError("one of the task's costs is NaN")
            reward -= rules.weights[row] * min(max(costs[row, index], 0.0), 1.0)
            max_step_cost += rules.weights[row]
        if force > rules.max_force or has_diverged[index]:
            # Charge max_step_cost for each remaining step, so an overload never beats a timeout.
            reward -= rules.overload_cost + max_step_cost * max(rules.max_steps - step_counts[index], 0)
            outcomes[index] = OVERLOAD
        elif outcomes[index]:
            reward += rules.success_reward
            outcomes[index] = SUCCESS
        elif step_counts[index] >= rules.max_steps:
            outcomes[index] = TIMEOUT
        rewards[index] = reward
        returns[index] += reward
    return rewards
