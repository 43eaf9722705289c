"""Baselines that do not depend on the action."""

import torch
from torch import Tensor

from robot_adb.learn.baselines.base import Baseline
from robot_adb.learn.baselines.models import CriticBatch, CriticConfig
from robot_adb.learn.layers import create_linear_layer
from robot_adb.learn.regression import Regression


class NoBaseline(Baseline):
    """`none`: b_i = 0. V is still used for bootstrapping, unless lambda is 1."""

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        return -batch.values


class State(Baseline):
    """`state`: b_i = V(x), which gives standard GAE."""

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        return torch.zeros_like(batch.values)


class StateOptimal(Baseline):
    """`state-optimal`: b_i = E[z.z Q] / E[z.z] over the whole action, by regression weighted with z.z."""

    def __init__(self, config: CriticConfig) -> None:
        super().__init__(config)
        self.shift = create_linear_layer(config.feature_size, 1, gain=0.01)

    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        return self.shift(batch.features)

    def create_regressions(self, batch: CriticBatch, residuals: Tensor) -> list[Regression]:
        weights = batch.policy.compute_squared_score_norms(batch.actions).sum(dim=1, keepdim=True)
        sqrt_weights = (weights / (weights.mean() + 1e-12)).sqrt()
        regression = Regression(
            self.shift, batch.features, sqrt_weights * residuals, sqrt_weights[:, :, None]
        )
        return [*super().create_regressions(batch, residuals), regression]
