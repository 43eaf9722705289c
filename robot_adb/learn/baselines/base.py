"""The base class of all baselines."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from robot_adb.learn.baselines.models import AdditiveModel, CriticBatch, CriticConfig, QModel
from robot_adb.learn.regression import Regression


class Baseline(nn.Module, ABC):
    """A baseline, expressed as an offset from V(x).

    Attributes:
        model: The model of Q - V, or None. With `trajectory`, it defaults to an `AdditiveModel`.
        requires_mean_action: Whether the baseline is undefined for discrete actions.
    """

    model_type: ClassVar[type[AdditiveModel | QModel] | None] = None
    requires_mean_action: ClassVar[bool] = False

    def __init__(self, config: CriticConfig) -> None:
        super().__init__()
        self.config = config
        model_type = self.model_type or (AdditiveModel if config.trajectory else None)
        self.model: Any = model_type(config) if model_type else None

    @abstractmethod
    def compute_offsets(self, batch: CriticBatch) -> Tensor:
        """Return b_i - V for each action dimension, (B, m), or for all of them, (B, 1).

        A column that depends on its own factor biases the gradient, unless `compute_slopes` corrects it.
        """

    def compute_slopes(self, batch: CriticBatch) -> Tensor:
        """Return the analytic gradient with respect to the mean action: (B, m), or (B, 0) if it has none."""
        return batch.actions[:, :0]

    def create_regressions(self, batch: CriticBatch, residuals: Tensor) -> list[Regression]:
        """Return the regression problems that fit this baseline to the (B, 1) TD `residuals`."""
        return [] if self.model is None else [self.model.create_regression(batch, residuals)]
