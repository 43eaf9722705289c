"""Action distributions with m independent dimensions. Actions are (..., B, m) floats, also when discrete."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Gauss-Hermite quadrature with 5 nodes is exact for polynomials up to degree 9.
QUADRATURE_NODE_COUNT = 5


class Gaussian(NamedTuple):
    """A diagonal Gaussian. `mean` is (B, m) and `log_std` is (m,)."""

    mean: Tensor
    log_std: Tensor

    @property
    def outputs(self) -> Tensor:
        """The parameters that have a batch dimension."""
        return self.mean

    def with_outputs(self, outputs: Tensor) -> Gaussian:
        return Gaussian(outputs, self.log_std)

    def detach(self) -> Gaussian:
        """Return a copy that has no gradient and is unaffected by optimizer steps."""
        return Gaussian(self.mean.detach(), self.log_std.detach().clone())

    def mode(self) -> Tensor:
        return self.mean

    def sample(self) -> Tensor:
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def sample_many(self, count: int) -> Tensor:
        """Return (count, B, m) samples in antithetic pairs, which average a linear function exactly."""
        noise = torch.randn((count + 1) // 2, *self.mean.shape, device=self.mean.device)
        return self.mean + self.log_std.exp() * torch.cat([noise, -noise])[:count]

    def get_quadrature_nodes(self, node_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (K, B, m) Gauss-Hermite nodes at the (K, m) `node_indices`, and their log weights."""
        nodes, weights = self.mean.new_tensor(
            np.array(np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT))
        )
        indices = node_indices[:, None]
        return self.mean + self.log_std.exp() * nodes[indices], (weights / weights.sum()).log()[indices]

    def standardise_actions(self, actions: Tensor) -> Tensor:
        return (actions - self.mean) * (-self.log_std).exp()

    def log_probs(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each dimension, (..., B, m)."""
        return -0.5 * self.standardise_actions(actions).square() - (self.log_std + HALF_LOG_TWO_PI)

    def compute_squared_score_norms(self, actions: Tensor) -> Tensor:
        """Return z . z for each dimension, where z is the log-probability's gradient in mean and log_std."""
        square = self.standardise_actions(actions).square()
        return square * (-2 * self.log_std).exp() + (square - 1).square()

    def encode_actions(self, actions: Tensor) -> Tensor:
        """Return `actions` as network inputs, (..., B, m)."""
        return actions

    def compute_centred_basis(self, actions: Tensor) -> Tensor:
        """Return a and a^2 / 2, each minus its expectation, (B, 2, m)."""
        offset = actions - self.mean
        return torch.stack([offset, (offset * (actions + self.mean) - (2 * self.log_std).exp()) / 2], dim=1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_TWO_PI)).sum()

    def compute_kl_from(self, old: Distribution) -> Tensor:
        """Return KL(old || self), averaged over the batch."""
        assert isinstance(old, Gaussian)
        log_std_ratio = old.log_std - self.log_std
        squared_shifts = self.standardise_actions(old.mean).square().mean(dim=0)
        return ((squared_shifts + (2 * log_std_ratio).expm1()) / 2 - log_std_ratio).sum()


class Categorical(NamedTuple):
    """Independent categorical distributions, with the same methods as `Gaussian`.

    `log_p` is (B, m, K). A dimension with fewer than K choices is padded with zero probability.
    """

    log_p: Tensor

    @property
    def outputs(self) -> Tensor:
        return self.log_p

    def with_outputs(self, outputs: Tensor) -> Categorical:
        return Categorical(outputs)

    def detach(self) -> Categorical:
        return Categorical(self.log_p.detach())

    def mode(self) -> Tensor:
        return self.log_p.argmax(dim=-1).float()

    def sample(self) -> Tensor:
        return self.sample_many(1)[0]

    def sample_many(self, count: int) -> Tensor:
        samples = torch.multinomial(self.log_p.exp().flatten(0, 1), count, replacement=True)
        return samples.T.reshape(count, *self.log_p.shape[:2]).float()

    def get_quadrature_nodes(self, node_indices: Tensor) -> tuple[Tensor, Tensor]:
        actions = node_indices[:, None].float().expand(-1, len(self.log_p), -1)
        return actions, self.log_probs(actions)

    def log_probs(self, actions: Tensor) -> Tensor:
        return (self._encode_one_hot(actions) * self.log_p).sum(dim=-1)

    def compute_squared_score_norms(self, actions: Tensor) -> Tensor:
        """Return z . z for each dimension, where z is the log-probability's gradient in the logits."""
        return (self._encode_one_hot(actions) - self.log_p.exp()).square().sum(dim=-1)

    def encode_actions(self, actions: Tensor) -> Tensor:
        """Return the concatenated one-hot encodings, (..., B, m K)."""
        return self._encode_one_hot(actions).flatten(-2)

    def compute_centred_basis(self, actions: Tensor) -> Tensor:
        """Return the one-hot encoding minus the probabilities, (B, K, m)."""
        return (self._encode_one_hot(actions) - self.log_p.exp()).mT

    def entropy(self) -> Tensor:
        return -(self.log_p.exp() * self.log_p).sum(dim=(1, 2))

    def compute_kl_from(self, old: Distribution) -> Tensor:
        assert isinstance(old, Categorical)
        return (old.log_p.exp() * (old.log_p - self.log_p)).sum(dim=(1, 2)).mean()

    def _encode_one_hot(self, actions: Tensor) -> Tensor:
        return (actions[..., None] == torch.arange(self.log_p.shape[-1], device=actions.device)).float()


Distribution = Gaussian | Categorical
