"""The decomposition of Tucker et al. (2018). Of g, g' and g'', only g'' has another first action:

trajectory = |g - g'|^2 / 2      action = g.g' - g.g''      state = g.g'' - |E g|^2
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, func

from robot_adb.learn.networks import Actor
from robot_adb.learn.samples import Samples
from robot_adb.learn.surrogate import compute_policy_losses

TERMS = ("trajectory", "action", "state")


def compute_sample_gradients(actor: Actor, samples: Samples) -> Tensor:
    """Return each sample's policy gradient estimate under the training loss, (samples, weights)."""

    def compute_loss(weights: dict[str, Tensor], *row: Any) -> Tensor:
        batch = samples.with_columns(*(column[None] for column in row))
        return compute_policy_losses(func.functional_call(actor, weights, batch.actor_inputs), batch).sum()

    weights = {name: weight.detach() for name, weight in actor.named_parameters()}
    columns = samples.get_columns()
    gradients = func.vmap(func.grad(compute_loss), (None, *[0] * len(columns)))(weights, *columns)
    return -torch.cat([gradient.flatten(1) for gradient in gradients.values()], dim=1)


class TermAccumulator:
    """Accumulates the terms by environment, since only states of different environments are independent."""

    def __init__(self) -> None:
        self._products: list[Tensor] = []
        self._sums: Any = 0.0

    def add_gradients(self, first: Tensor, repeated: Tensor, resampled: Tensor) -> None:
        """Add g, g' and g'' for one state of each environment, each (envs, weights)."""
        same_action = (first * repeated).sum(dim=1)
        same_state = ((first + repeated) * resampled).sum(dim=1) / 2
        trajectory = (first - repeated).square().sum(dim=1) / 2
        self._products.append(torch.stack([trajectory, same_action - same_state, same_state], dim=1))
        self._sums = self._sums + (first + repeated + resampled) / 3

    def compute_terms(self) -> np.ndarray:
        """Return each environment's estimate of `TERMS`, (envs, 3)."""
        terms = torch.stack(self._products).double().mean(dim=0)
        means = self._sums.double() / len(self._products)
        # Multiplying by the other environments' mean keeps each one's own noise out of |E g|^2.
        terms[:, 2] -= (means * (means.sum(dim=0) - means)).sum(dim=1) / (len(means) - 1)
        return terms.numpy()
