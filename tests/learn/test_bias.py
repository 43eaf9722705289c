"""Zero bias, against gradients known in closed form: gamma = lambda = 1, whole episodes and a ratio of 1.

Every problem hides a goal from a linear actor, and estimates come from the loss that training uses.
"""

import copy
import itertools

import pytest
import torch
from gymnasium import spaces

from robot_adb import PrivilegedPolicy
from robot_adb.lab.variance.terms import compute_sample_gradients
from robot_adb.learn.algorithm import compute_critic_loss
from robot_adb.learn.baselines import BASELINES
from robot_adb.learn.baselines.action_dependent import Additive, QProp
from robot_adb.learn.baselines.models import AdditiveModel
from robot_adb.learn.layers import Architecture
from robot_adb.learn.networks import Actor
from robot_adb.learn.rollout import Rollout

EPISODE_COUNT = 40_000
MAX_UNBIASED_Z_SCORE = 4.2
MIN_BIASED_Z_SCORE = 8
GOAL_MEAN = torch.tensor([0.5, -0.4, 0.1])
INITIAL_STATE = torch.tensor([0.3, 0.2, -0.5])
GROUP = {"pair": [0, 2]}


class LinearQuadratic:
    """s' = s + a, and the reward is -|s' - goal|^2 - a_0 a_1, with goal ~ N(GOAL_MEAN, I)."""

    actions = spaces.Box(-9, 9, (3,))

    def __init__(self, steps):
        self.steps = steps

    def step(self, state, goals, actions):
        return state + actions, -(state + actions - goals).square().sum(dim=1) - actions[:, 0] * actions[:, 1]

    def compute_expected_return(self, actor):
        gain = actor.mean.weight * (1 + actor.normaliser.VARIANCE_EPSILON) ** -0.5
        closed_loop = torch.eye(3) + gain
        noise = torch.diag((2 * actor.log_std).exp())
        mean = INITIAL_STATE
        covariance = torch.zeros(3, 3)
        total = 0
        for _ in range(self.steps):
            action = gain @ mean + actor.mean.bias
            total -= action[0] * action[1] + (gain @ covariance @ gain.T)[0, 1]
            mean = mean + action
            covariance = closed_loop @ covariance @ closed_loop.T + noise
            total -= (mean - GOAL_MEAN).square().sum() + covariance.trace() + 3
        return total


class DiscreteBandit:
    actions = spaces.MultiDiscrete([2, 3, 4])
    steps = 1
    step = LinearQuadratic.step

    def compute_expected_return(self, actor):
        all_actions = torch.tensor([*itertools.product(range(2), range(3), range(4))]).float()
        probabilities = (
            actor(actor.normaliser(INITIAL_STATE[None]))
            .log_probs(all_actions[:, None])
            .sum(dim=-1)
            .exp()[:, 0]
        )
        return probabilities @ self.step(INITIAL_STATE, GOAL_MEAN, all_actions)[1]


PROBLEMS = {"bandit": LinearQuadratic(1), "three steps": LinearQuadratic(3), "discrete": DiscreteBandit()}


def create_policy(problem, baseline, randomise_critic=True, **options):
    torch.manual_seed(0)
    # The privileged input is the goal and the time.
    observations = spaces.Dict({"actor": spaces.Box(-9, 9, (3,)), "privileged": spaces.Box(-9, 9, (4,))})
    policy = PrivilegedPolicy(
        observations, problem.actions, lambda _: 0.01, [32], baseline=baseline, draws=4, **options
    )
    policy.actor = Actor(3, policy.factors, Architecture([]), 0.0, {})
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in policy.actor.parameters():
            weight.uniform_(-0.5, 0.1, generator=generator)
        for weight in policy.critic.parameters() if randomise_critic else ():
            weight.normal_(0, 0.25)
    return policy


def collect_rollout(problem, policy, episode_count):
    rollout = Rollout(problem.steps, episode_count, policy)
    state = INITIAL_STATE.expand(episode_count, 3)
    goals = GOAL_MEAN + torch.randn(episode_count, 3)
    for step in range(problem.steps):
        hidden = torch.cat([goals, torch.full((episode_count, 1), step)], dim=1)
        rollout.sample_actions(step, {"actor": state, "privileged": hidden})
        state, rollout.rewards[step] = problem.step(state, goals, rollout.actions[step])
    rollout.dones[-1] = True
    return rollout


def estimate_gradients(problem, policy, transform=lambda samples: samples):
    """Return one estimate of the policy gradient for each episode."""
    samples = transform(
        collect_rollout(problem, policy, EPISODE_COUNT).compute_samples(gamma=1, gae_lambda=1)
    )
    return compute_sample_gradients(policy.actor, samples).view(problem.steps, EPISODE_COUNT, -1).sum(dim=0)


def compute_max_z_score(problem, policy, estimates):
    parts = torch.autograd.grad(
        problem.compute_expected_return(policy.actor), list(policy.actor.parameters())
    )
    true_gradient = torch.cat([part.flatten() for part in parts])
    return (
        ((estimates.mean(dim=0) - true_gradient) / (estimates.std(dim=0) / len(estimates) ** 0.5 + 1e-9))
        .abs()
        .max()
    )


def fit_critic(problem, policy):
    optimizer = torch.optim.Adam(policy.critic.parameters(), 0.01)
    for _ in range(20):
        samples = collect_rollout(problem, policy, 1280).compute_samples(1, 1)
        for batch in [*samples.iterate_minibatches(128 * problem.steps)] * 2:
            optimizer.zero_grad()
            compute_critic_loss(policy.critic, batch).backward()
            optimizer.step()
    return policy


def list_cases():
    for (name, problem), (baseline, baseline_class) in itertools.product(PROBLEMS.items(), BASELINES.items()):
        if not (baseline_class.requires_mean_action and name == "discrete"):
            yield pytest.param(problem, baseline, id=f"{name}, {baseline}")


@pytest.mark.parametrize(
    "options",
    [{}, {"factors": GROUP, "trajectory": True}, {"critic": "fourier", "trajectory": True}],
    ids=str,
)
@pytest.mark.parametrize(("problem", "baseline"), list(list_cases()))
def test_random_critic_adds_no_bias(problem, baseline, options):
    policy = create_policy(problem, baseline, **options)
    assert compute_max_z_score(problem, policy, estimate_gradients(problem, policy)) < MAX_UNBIASED_Z_SCORE


@pytest.mark.parametrize("name", PROBLEMS)
def test_fitted_critic_adds_no_bias_and_reduces_variance(name):
    problem = PROBLEMS[name]
    variances = {}
    configurations = [
        (n, {})
        for n, baseline_class in BASELINES.items()
        if not (baseline_class.requires_mean_action and name == "discrete")
    ]
    for baseline, options in [*configurations, ("additive", {"trajectory": True})]:
        policy = fit_critic(problem, create_policy(problem, baseline, randomise_critic=False, **options))
        estimates = estimate_gradients(problem, policy)
        assert compute_max_z_score(problem, policy, estimates) < MAX_UNBIASED_Z_SCORE, baseline
        variances["trajectory" if options else baseline] = estimates.var(dim=0).sum()
    assert variances["state"] < 0.7 * variances["none"]
    for baseline in variances.keys() - {"none", "state", "state-optimal"}:
        assert variances[baseline] < 0.95 * variances["state"], baseline
    if problem.steps > 1:
        assert variances["trajectory"] < 0.9 * variances["additive"]


@pytest.mark.parametrize("name", PROBLEMS)
def test_detects_baseline_that_depends_on_its_own_factor(name, monkeypatch):
    monkeypatch.setattr(
        Additive,
        "compute_offsets",
        lambda self, critic_batch: self.model.compute_advantages(critic_batch)[:, None],
    )
    policy = fit_critic(PROBLEMS[name], create_policy(PROBLEMS[name], "additive", randomise_critic=False))
    assert (
        compute_max_z_score(PROBLEMS[name], policy, estimate_gradients(PROBLEMS[name], policy))
        > MIN_BIASED_Z_SCORE
    )


def test_detects_trajectory_term_with_nonzero_mean(monkeypatch):
    monkeypatch.setattr(
        AdditiveModel, "compute_advantages", lambda self, critic_batch: 3 * critic_batch.inputs[:, 0]
    )
    problem = PROBLEMS["three steps"]
    policy = create_policy(problem, "additive", trajectory=True)
    assert compute_max_z_score(problem, policy, estimate_gradients(problem, policy)) > MIN_BIASED_Z_SCORE


def test_detects_normalisation_that_skips_analytic_term():
    problem = PROBLEMS["bandit"]
    policy = fit_critic(problem, create_policy(problem, "q-prop", randomise_critic=False))

    def compute_z_score(skip_slopes):
        def normalise_and_rescale(samples):
            scaled = samples.normalise_advantages()
            scale = samples.advantages.std()
            slopes = samples.slopes if skip_slopes else scaled.slopes
            return scaled._replace(advantages=scale * scaled.advantages, slopes=scale * slopes)

        return compute_max_z_score(
            problem, policy, estimate_gradients(problem, policy, normalise_and_rescale)
        )

    assert (
        compute_z_score(skip_slopes=False)
        < MAX_UNBIASED_Z_SCORE
        < MIN_BIASED_Z_SCORE
        < compute_z_score(skip_slopes=True)
    )


def test_detects_q_prop_gated_on_sampled_action(monkeypatch):
    problem = PROBLEMS["bandit"]
    slopes = QProp.compute_slopes
    policy = fit_critic(problem, create_policy(problem, "q-prop", randomise_critic=False))

    def compute_gated_slopes(self, critic_batch):
        values = slopes(self, critic_batch)
        return values * (
            (values * (critic_batch.actions - critic_batch.policy.mean)).sum(dim=1, keepdim=True).abs() > 1
        )

    monkeypatch.setattr(QProp, "compute_slopes", compute_gated_slopes)
    assert compute_max_z_score(problem, policy, estimate_gradients(problem, policy)) > MIN_BIASED_Z_SCORE


def test_detects_baseline_fitted_on_current_batch():
    problem = PROBLEMS["bandit"]
    policy = create_policy(problem, "additive", randomise_critic=False, critic="fourier")
    initial_weights = copy.deepcopy(policy.critic.state_dict())
    estimates = []
    for _ in range(1500):
        policy.critic.load_state_dict(initial_weights)
        rollout = collect_rollout(problem, policy, 4)
        batch = rollout.compute_samples(1, 1)
        critic_batch = policy.critic.evaluate_batch(batch.critic_inputs, batch.actions, batch.old_policy)
        policy.critic.baseline.model.create_regression(critic_batch, batch.residuals).solve(1e-6)
        estimates.append(rollout.compute_samples(1, 1))
    estimates = (
        compute_sample_gradients(policy.actor, batch.concatenate(estimates)).view(1500, 4, -1).mean(dim=1)
    )
    assert compute_max_z_score(problem, policy, estimates) > MIN_BIASED_Z_SCORE
