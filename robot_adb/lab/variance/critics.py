"""Fits every baseline to one batch of a frozen policy's experience."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from robot_adb.learn.baselines import BASELINES
from robot_adb.learn.networks import Critic
from robot_adb.learn.policy import PrivilegedPolicy
from robot_adb.learn.rollout import Rollout
from robot_adb.learn.samples import Samples

TRAJECTORY_ESTIMATOR = "additive + trajectory"
HELD_OUT_FRACTION = 1 / 8
BATCH_SIZE = 256
LEARNING_RATE = 2e-3
VALUE_ROUNDS = 4
VALUE_LAMBDA = 0.95
VALUE_STEPS = 600
MODEL_STEPS = 2400
VALIDATION_INTERVAL = 100


@dataclass
class Estimators:
    """A fitted critic for each baseline. All use the V in `policy`, so that its quality favors none."""

    policy: PrivilegedPolicy
    critics: dict[str, Critic]

    @torch.no_grad()
    def estimate_first_step(
        self, rollout: Rollout, gamma: float, gae_lambda: float
    ) -> Iterator[tuple[str, Samples]]:
        """Yield each estimator's name and its samples of the first step, in unscaled reward units."""
        rollout = rollout.with_policy(self.policy)
        all_samples = rollout.compute_samples(gamma, gae_lambda)
        first_samples = all_samples.select_rows(slice(rollout.dones.shape[1]))
        scale = self.policy.get_reward_scale()
        for name, critic in self.critics.items():
            outputs = critic.evaluate_batch(
                first_samples.critic_inputs, first_samples.actions, first_samples.old_policy
            )
            outputs = outputs._replace(values=first_samples.returns - first_samples.advantages)
            advantages = first_samples.advantages - critic.baseline.compute_offsets(outputs)
            yield (
                name,
                first_samples._replace(
                    advantages=scale * advantages, slopes=scale * critic.baseline.compute_slopes(outputs)
                ),
            )
            if name == "additive":
                all_outputs = critic.evaluate_batch(
                    all_samples.critic_inputs, all_samples.actions, all_samples.old_policy
                )
                future_sums = rollout.compute_future_sums(
                    critic.baseline.model.compute_advantages(all_outputs), gamma, gae_lambda
                )
                yield (
                    TRAJECTORY_ESTIMATOR,
                    first_samples._replace(advantages=scale * (advantages - future_sums[: len(advantages)])),
                )


def fit_estimators(
    create_policy: Callable[[str], PrivilegedPolicy], rollout: Rollout, gamma: float
) -> Estimators:
    """Fit V, and then each baseline's model. `create_policy` takes a baseline's name."""
    policy = create_policy("state")
    value_critic = policy.critic
    rollout = rollout.with_policy(policy)
    rollout.update_reward_scale(gamma)
    value_critic.normaliser.update(policy.rotate_to_heading(rollout.inputs).flatten(0, 1))
    env_count = rollout.dones.shape[1]
    # Whole environments are held out, since consecutive steps are strongly correlated.
    held_out = torch.arange(rollout.dones.size) % env_count < env_count * HELD_OUT_FRACTION
    for _ in range(VALUE_ROUNDS):
        samples = rollout.compute_samples(gamma, VALUE_LAMBDA)
        with torch.no_grad():
            value_critic.value.get_parameter("bias").add_(samples.advantages.mean())
        _fit_critic(value_critic, partial(_compute_value_loss, value_critic), samples, held_out, VALUE_STEPS)

    samples = rollout.compute_samples(gamma, VALUE_LAMBDA)
    critics: dict[str, Critic] = {}
    fitted: dict[type, Critic] = {}
    for name, baseline in BASELINES.items():
        if baseline.requires_mean_action and policy.factors.choice_counts:
            continue
        critic = create_policy(name).critic
        critics[name] = critic
        # Baselines with the same model type share one set of fitted weights.
        if fitted_critic := fitted.get(baseline.model_type or baseline):
            critic.load_state_dict(fitted_critic.state_dict())
        elif list(critic.baseline.parameters()):
            critic.trunk.load_state_dict(value_critic.trunk.state_dict())
            _fit_critic(critic, partial(_compute_model_loss, critic), samples, held_out, MODEL_STEPS)
            fitted[baseline.model_type or baseline] = critic
    return Estimators(policy, critics)


def _compute_value_loss(critic: Critic, batch: Samples) -> Tensor:
    return (critic(batch.critic_inputs) - batch.returns).square().mean()


def _compute_model_loss(critic: Critic, batch: Samples) -> Tensor:
    outputs = critic.evaluate_batch(batch.critic_inputs, batch.actions, batch.old_policy)
    return torch.stack(
        [
            regression.compute_loss()
            for regression in critic.baseline.create_regressions(outputs, batch.residuals)
        ]
    ).sum()


def _fit_critic(
    critic: Critic, compute_loss: Callable[[Samples], Tensor], samples: Samples, held_out: Tensor, steps: int
) -> None:
    """Minimize `compute_loss`, and keep the weights with the lowest loss on the `held_out` rows."""
    validation_samples = samples.select_rows(held_out)
    training_indices = (~held_out).nonzero()[:, 0]
    optimizer = torch.optim.Adam(critic.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    best_loss = torch.inf
    best_weights = critic.state_dict()
    for step in range(steps + 1):
        if step % VALIDATION_INTERVAL == 0:
            with torch.no_grad():
                if (validation_loss := float(compute_loss(validation_samples))) < best_loss:
                    best_loss = validation_loss
                    best_weights = copy.deepcopy(critic.state_dict())
        optimizer.zero_grad()
        compute_loss(
            samples.select_rows(training_indices[torch.randint(len(training_indices), (BATCH_SIZE,))])
        ).backward()
        optimizer.step()
        schedule.step()
    critic.load_state_dict(best_weights)
