"""The actor and the critic: separate modules, each with its own normaliser.

The names of their submodules, parameters and persistent buffers are keys in saved weights.
"""

import torch
from torch import Tensor, nn

from robot_adb.learn.baselines.base import Baseline
from robot_adb.learn.baselines.models import CriticBatch
from robot_adb.learn.distributions import Categorical, Distribution, Gaussian
from robot_adb.learn.factors import Factors, Groups
from robot_adb.learn.layers import (
    Architecture,
    PerAgentMLP,
    create_fourier_features,
    create_linear_layer,
    create_trunk,
)
from robot_adb.learn.memory import Recurrence

# Finite, so that a padding entry adds 0 and not NaN to a sum of p log p.
PADDING_LOGIT = -1e9


class Normaliser(nn.Module):
    """Standardises inputs by their running mean and variance, which are saved with the weights.

    Args:
        size: Number of input columns.
        excluded_size: Number of trailing columns whose statistics stay at mean 0 and variance 1.
    """

    CLIP_LIMIT = 10.0
    # Bounds the gain on an input that has been nearly constant so far.
    VARIANCE_EPSILON = 1e-4

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int, excluded_size: int = 0) -> None:
        super().__init__()
        self._tracked_size = size - excluded_size
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def forward(self, inputs: Tensor) -> Tensor:
        standardised = (inputs - self.mean) * (self.variance + self.VARIANCE_EPSILON).rsqrt()
        return standardised.clamp(-self.CLIP_LIMIT, self.CLIP_LIMIT)

    def update(self, inputs: Tensor) -> None:
        """Merge the statistics of a (B, size) batch into the running statistics."""
        self.count += len(inputs)
        fraction = len(inputs) / self.count
        batch_variance, batch_mean = torch.var_mean(inputs[:, : self._tracked_size], dim=0, correction=0)
        variance = self.variance[: self._tracked_size]
        mean = self.mean[: self._tracked_size]
        delta = batch_mean - mean
        variance += fraction * (batch_variance - variance + (1 - fraction) * delta**2)
        mean += fraction * delta


class Actor(nn.Module):
    """Maps the actor's observation and memory, and no other input, to a distribution of actions.

    Args:
        input_size: Width of the observation and the memory together.
        factors: The action's factors.
        architecture: The hidden layers.
        log_std_init: Initial log standard deviation of a continuous action.
        agents: Input columns by factor name. If not empty, each factor has its own MLP.
        recurrent_size: Number of trailing input columns that hold a GRU's hidden state.
    """

    padding: Tensor

    def __init__(
        self,
        input_size: int,
        factors: Factors,
        architecture: Architecture,
        log_std_init: float,
        agents: Groups,
        recurrent_size: int = 0,
    ) -> None:
        super().__init__()
        self._is_discrete = bool(factors.choice_counts)
        width = max(factors.choice_counts or [1])  # outputs for each action dimension
        self.normaliser = Normaliser(input_size, recurrent_size)
        self.recurrence = Recurrence(input_size - recurrent_size, recurrent_size) if recurrent_size else None
        self.trunk = create_trunk(input_size, Architecture([]) if agents else architecture)
        self.mean: nn.Module
        if agents:
            output_columns = [
                [j * width + k for j in factors.groups[name] for k in range(width)] for name in agents
            ]
            self.mean = PerAgentMLP(list(agents.values()), output_columns, architecture, gain=0.01)
        else:
            feature_size = architecture.get_output_size(input_size)
            self.mean = create_linear_layer(feature_size, factors.dimension_count * width, gain=0.01)
        if factors.choice_counts:
            is_padding = torch.arange(width) >= torch.tensor(factors.choice_counts)[:, None]
            self.register_buffer("padding", is_padding * PADDING_LOGIT, persistent=False)
        else:
            self.log_std = nn.Parameter(torch.full((factors.dimension_count,), float(log_std_init)))

    def forward(self, normalised_inputs: Tensor) -> Distribution:
        return self.create_distribution(self.update_hidden_state(normalised_inputs))

    def update_hidden_state(self, normalised_inputs: Tensor) -> Tensor:
        """Return the (B, input_size) inputs with the GRU's hidden state, if any, advanced one step."""
        return self.recurrence(normalised_inputs) if self.recurrence else normalised_inputs

    def create_distribution(self, inputs: Tensor) -> Distribution:
        """Return the action distribution for the output of `update_hidden_state`."""
        outputs = self.mean(self.trunk(inputs))
        if self._is_discrete:
            return Categorical((outputs.unflatten(-1, self.padding.shape) + self.padding).log_softmax(dim=-1))
        return Gaussian(outputs, self.log_std)


class Critic(nn.Module):
    """V(x) and the baseline's model, as heads on one trunk.

    Args:
        architecture: The trunk's hidden layers.
        baseline: The baseline, whose `config` also gives the critic's sizes.
        agents: Input columns by agent name. If not empty, each agent has its own MLP and value column.
    """

    def __init__(self, architecture: Architecture, baseline: Baseline, agents: Groups) -> None:
        super().__init__()
        config = baseline.config
        self.normaliser = Normaliser(config.input_size)
        self.trunk: nn.Module
        self.value: nn.Module
        if agents:
            self.trunk = nn.Identity()
            output_columns = [[index] for index in range(len(agents))]
            self.value = PerAgentMLP(list(agents.values()), output_columns, architecture, gain=1.0)
        else:
            if config.is_fourier:
                self.trunk = create_fourier_features(config.input_size)
            else:
                self.trunk = create_trunk(config.input_size, architecture)
            self.value = create_linear_layer(config.feature_size, 1, gain=1.0)
        self.baseline = baseline

    def forward(self, normalised_inputs: Tensor) -> Tensor:
        """Return V(x): (B, 1), or (B, agent count)."""
        return self.value(self.trunk(normalised_inputs))

    def evaluate_batch(self, normalised_inputs: Tensor, actions: Tensor, policy: Distribution) -> CriticBatch:
        """Run the trunk and the value head once, and return all that the baseline needs."""
        features = self.trunk(normalised_inputs)
        return CriticBatch(normalised_inputs, features, self.value(features), actions, policy)
