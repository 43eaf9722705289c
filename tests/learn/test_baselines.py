"""Each baseline matches a brute-force evaluation of its formula."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from robot_adb import PrivilegedPolicy
from robot_adb.learn.distributions import Gaussian
from robot_adb.learn.regression import Regression
from robot_adb.learn.rollout import Rollout
from robot_adb.learn.surrogate import compute_policy_losses

BOX = spaces.Box(-1, 1, (3,))
MULTI_DISCRETE = spaces.MultiDiscrete([2, 3, 4])
parametrize_factors = pytest.mark.parametrize("factors", [[[0], [1], [2]], [[2, 0], [1]]], ids=str)
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def create_baseline_and_batch(baseline, actions, factors=(), row_count=6, **options):
    groups = {str(members): members for members in factors if len(members) > 1}
    policy = PrivilegedPolicy(BOX, actions, lambda _: 0.1, [8], baseline=baseline, factors=groups, **options)
    for weight in policy.parameters():
        weight.normal_(0, 0.3)
    inputs = torch.randn(row_count, 3)
    old_policy = policy.actor(inputs)
    return policy.critic.baseline, policy.critic.evaluate_batch(inputs, old_policy.sample(), old_policy)


def replace_dimensions(batch, members, values):
    actions = batch.actions.clone()
    actions[:, members] = values[..., members]
    return actions


@parametrize_factors
@pytest.mark.parametrize("critic", ["mlp", "fourier"])
def test_mean_q_equals_model_with_one_factor_at_its_mean(factors, critic):
    baseline, batch = create_baseline_and_batch("mean-q", BOX, factors, row_count=3000, critic=critic)
    for members in factors:
        expected = baseline.model(batch, replace_dimensions(batch, members, batch.policy.mean))
        np.testing.assert_allclose(baseline.compute_offsets(batch)[:, members[0]], expected, atol=1e-5)


@parametrize_factors
@pytest.mark.parametrize("name", ["mc-q", "optimal", "additive"])
@pytest.mark.parametrize("space", [BOX, MULTI_DISCRETE], ids=["box", "discrete"])
def test_expectation_baselines_match_sum_over_factor_values(space, name, factors):
    baseline, batch = create_baseline_and_batch(name, space, factors, draws=4000)
    offsets = baseline.compute_offsets(batch)
    for members in factors:
        axes = [np.linspace(-9, 9, 37) if space is BOX else range(space.nvec[j]) for j in members]
        total = weights = 0
        for values in itertools.product(*axes):
            actions = batch.actions.clone()
            actions[:, members] = torch.tensor(values).float()
            weight = batch.policy.log_probs(actions)[:, members].sum(dim=1).exp()
            if name == "optimal":
                weight = weight * batch.policy.compute_squared_score_norms(actions)[:, members].sum(dim=1)
            modified_batch = batch._replace(actions=actions)
            q = (
                baseline.model.compute_advantages(modified_batch)
                if name == "additive"
                else baseline.model(modified_batch, actions)
            )
            total = total + weight * q
            weights = weights + weight
        tolerance = 0.05 if space is BOX and name != "additive" else 1e-4
        for member in members:
            np.testing.assert_allclose(offsets[:, member], total / weights, atol=tolerance)


@pytest.mark.parametrize("space", [BOX, MULTI_DISCRETE], ids=["box", "discrete"])
def test_score_norms_match_autograd(space):
    _, batch = create_baseline_and_batch("state", space, row_count=1)
    with torch.enable_grad():
        leaves = [part.clone().requires_grad_() for part in batch.policy]
        policy = (
            Gaussian(*leaves) if space is BOX else batch.policy.with_outputs(leaves[0].log_softmax(dim=-1))
        )
        for j, log_prob in enumerate(policy.log_probs(batch.actions)[0]):
            square = sum(z.square().sum() for z in torch.autograd.grad(log_prob, leaves, retain_graph=True))
            assert float(batch.policy.compute_squared_score_norms(batch.actions)[0, j]) == pytest.approx(
                square.item(), rel=1e-4
            )


def test_state_optimal_converges_to_its_closed_form():
    """For Q = e^2 in one standard dimension, E[z.z Q] / E[z.z] = (3 + 10) / (1 + 2)."""
    baseline, batch = create_baseline_and_batch("state-optimal", spaces.Box(-1, 1, (1,)), row_count=400_000)
    standard = Gaussian(torch.zeros(400_000, 1), torch.zeros(1))
    batch = batch._replace(policy=standard, actions=standard.sample(), features=0 * batch.features)
    baseline.create_regressions(batch, batch.actions.square())[0].solve(1e-6)
    assert float(baseline.compute_offsets(batch)[0]) == pytest.approx(13 / 3, rel=0.03)


def test_q_prop_clipping_is_independent_of_sampled_action():
    policy = PrivilegedPolicy(BOX, BOX, lambda _: 0.1, [8], baseline="q-prop")
    rollout = Rollout(1, 500, policy)
    rollout.sample_actions(0, np.ones((500, 3)))
    batch = rollout.compute_samples(1, 1)
    batch = batch._replace(advantages=0 * batch.advantages)
    slope_direction = batch.slopes / batch.slopes.norm(dim=1, keepdim=True)
    near, far = (
        compute_policy_losses(
            batch.old_policy.with_outputs(batch.old_policy.mean + d * slope_direction), batch, 0.2
        )
        for d in (0.19, 0.21)
    )
    np.testing.assert_allclose(near, -0.19 * batch.slopes.norm(dim=1), rtol=1e-3)
    assert not far.any()


@given(st.integers(1, 60), st.integers(1, 4), st.floats(0.02, 2))
def test_least_squares_fits_quadratics_in_primal_and_dual_form(row_count, dimension_count, std):
    torch.manual_seed(row_count)
    policy = Gaussian(
        torch.full((row_count, dimension_count), 1.5), torch.full((dimension_count,), std).log()
    )
    basis = policy.compute_centred_basis(policy.sample())
    features = torch.randn(row_count, 2)
    head = torch.nn.Linear(2, 2 * dimension_count)
    targets = (torch.nn.Linear(2, 2 * dimension_count)(features) * basis.flatten(1)).sum(dim=1, keepdim=True)
    regression = Regression(head, features, targets, basis)
    initial_loss = regression.compute_loss()
    regression.solve(1e-7)
    assert regression.compute_loss() < 1e-4 * initial_loss + 1e-10
