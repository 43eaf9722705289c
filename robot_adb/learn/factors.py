"""The partition of an action's dimensions into factors."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from robot_adb.errors import InputError
from robot_adb.learn.distributions import QUADRATURE_NODE_COUNT, Distribution

# If a factor has more combinations of nodes than this, expectations are estimated by sampling.
MAX_GRID_SIZE = 256

Groups = Mapping[str, Sequence[int]]


def get_choice_counts(space: spaces.Space) -> list[int] | None:
    """Return the number of values of each action dimension, or None if `space` is continuous."""
    if isinstance(space, spaces.Box):
        return None
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or np.any(space.start):
        raise InputError(f"actions must be a Box, or a Discrete or MultiDiscrete from 0, not {space}")
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()


class Factors(nn.Module):
    """Maps action dimensions to factors. Each of `groups` is one factor, as is each unlisted dimension.

    Attributes:
        count: Number of factors.
        factor_indices: (m,) the factor of each dimension.
        dimension_order: (m,) the dimensions, sorted by factor.
        node_indices: (K, m) quadrature grid. Row k holds the k-th combination of every factor's nodes.
        grid_mask: (K, 1, count) False where a factor has fewer than k + 1 combinations.
    """

    factor_indices: Tensor
    dimension_order: Tensor
    node_indices: Tensor
    grid_mask: Tensor

    def __init__(self, space: spaces.Space, groups: Groups | None = None) -> None:
        super().__init__()
        self.choice_counts = get_choice_counts(space)
        self.dimension_count = len(self.choice_counts) if self.choice_counts else spaces.flatdim(space)
        self.groups = {name: list(members) for name, members in (groups or {}).items()}
        grouped = [dimension for members in self.groups.values() for dimension in members]
        for name, members in self.groups.items():
            if not members or not all(
                0 <= j < self.dimension_count and grouped.count(j) == 1 for j in members
            ):
                raise InputError(
                    f"factor {name!r} must list action dimensions from 0 to {self.dimension_count - 1} "
                    f"that no other factor has, not {members}"
                )
        factors = [*self.groups.values(), *([j] for j in range(self.dimension_count) if j not in grouped)]
        self.count = len(factors)
        self._split_sizes = [*map(len, self.groups.values()), self.dimension_count - len(grouped)]
        self._register_index_buffers(factors)

    def _register_index_buffers(self, factors: list[list[int]]) -> None:
        radices = self.choice_counts or [QUADRATURE_NODE_COUNT] * self.dimension_count
        grid_sizes = [math.prod(radices[j] for j in members) for members in factors]
        rows = np.arange(max(grid_sizes) if max(grid_sizes) <= MAX_GRID_SIZE else 0)
        factor_indices = np.zeros(self.dimension_count, int)
        node_indices = np.zeros((len(rows), self.dimension_count), int)
        for factor_index, members in enumerate(factors):
            factor_indices[members] = factor_index
            # A factor's node indices are the digits of the row index in mixed radix.
            quotients = rows
            for j in members:
                quotients, node_indices[:, j] = np.divmod(quotients, radices[j])
        buffers = {
            "factor_indices": factor_indices,
            "dimension_order": np.concatenate(factors),
            "node_indices": node_indices,
            "grid_mask": rows[:, None, None] < np.array([min(size, MAX_GRID_SIZE) for size in grid_sizes]),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.as_tensor(array), persistent=False)

    def sum_by_factor(self, values: Tensor, dim: int = -1) -> Tensor:
        """Reduce axis `dim` from one entry for each dimension to one for each factor."""
        if not self.groups:
            return values
        # index_add would use atomic additions on CUDA, whose order differs between runs.
        *grouped, ungrouped = values.index_select(dim, self.dimension_order).split(self._split_sizes, dim)
        return torch.cat([*(group.sum(dim, keepdim=True) for group in grouped), ungrouped], dim)

    def expand_to_dimensions(self, values: Tensor) -> Tensor:
        """Expand (..., count) values to (..., m), by repeating each factor's value for its dimensions."""
        return values[..., self.factor_indices] if self.groups else values

    def create_quadrature(
        self, policy: Distribution, sample_count: int, exact: bool
    ) -> tuple[Tensor, Tensor]:
        """Return nodes and weights for an expectation over each factor separately.

        Args:
            policy: The distribution of B actions.
            sample_count: Number of Monte Carlo samples, if the grid is not used.
            exact: Whether to use the grid, provided that it has at most `MAX_GRID_SIZE` rows.

        Returns:
            (K, B, m) actions, and weights that broadcast to (K, B, count).
        """
        if exact and len(self.node_indices):
            actions, log_weights = policy.get_quadrature_nodes(self.node_indices)
            return actions, self.sum_by_factor(log_weights).exp() * self.grid_mask
        return policy.sample_many(sample_count), policy.outputs.new_full(
            (sample_count, 1, 1), 1 / sample_count
        )
