"""Baselines that depend on the state and on the other factors' actions."""

import torch
from torch import Tensor

from robot_adb.learn.baselines.base import Baseline
from robot_adb.learn.baselines.models import AdditiveModel, CriticBatch, QModel


class MeanQ(Baseline):
    """`mean-q`: b_i = Q(x, a with a_i replaced by its mean)."""

    model_type = QModel
    requires_mean_action = True

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        q_values = self.model.evaluate_substitutions(batch, batch.policy.mode()[None])
        return self.config.factors.expand_to_dimensions(q_values[0])


class MonteCarloQ(Baseline):
    """`mc-q`: b_i = E[Q(x, a)] over a_i, from M samples, or by the exact sum for a discrete factor."""

    model_type = QModel

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        factors = self.config.factors
        is_discrete = bool(factors.choice_counts)
        actions, weights = factors.create_quadrature(batch.policy, self.config.draws, exact=is_discrete)
        q_values = self.model.evaluate_substitutions(batch, actions)
        return factors.expand_to_dimensions((weights * q_values).sum(dim=0))


class Optimal(Baseline):
    """`optimal`: b_i = E[z_i.z_i Q] / E[z_i.z_i] over a_i alone, by quadrature or by the exact sum."""

    model_type = QModel

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        factors = self.config.factors
        actions, weights = factors.create_quadrature(batch.policy, self.config.draws, exact=True)
        weights = weights * factors.sum_by_factor(batch.policy.compute_squared_score_norms(actions))
        weighted_sum = (weights * self.model.evaluate_substitutions(batch, actions)).sum(dim=0)
        return factors.expand_to_dimensions(weighted_sum / (weights.sum(dim=0) + 1e-20))


class Additive(Baseline):
    """`additive`: b_i = V(x) + sum over j != i of P_j(x, a_j), for all i in one forward pass."""

    model_type = AdditiveModel

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        factors = self.config.factors
        terms = self.model.compute_terms(batch)
        return terms.sum(dim=1, keepdim=True) - factors.expand_to_dimensions(factors.sum_by_factor(terms))


class QProp(Baseline):
    """`q-prop`: b = V(x) + g . (a - mean), where g = dQ/da at the mean. g . grad(mean) is added back."""

    model_type = QModel
    requires_mean_action = True

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        return (self.compute_slopes(batch) * (batch.actions - batch.policy.mode())).sum(dim=1, keepdim=True)

    @torch.enable_grad()
    def compute_slopes(self, batch: CriticBatch) -> Tensor:
        mean = batch.policy.mode().detach().requires_grad_()
        return torch.autograd.grad(self.model(batch, mean).sum(), mean)[0]
