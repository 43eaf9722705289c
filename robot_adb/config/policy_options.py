"""The policy's options and their defaults, shared by the [train] table, the policy and both algorithms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class PolicyOptions:
    """The options of `PrivilegedPolicy` that do not depend on the task's observation layout.

    Attributes:
        net_arch: Hidden layer widths: one list for both networks, or {"pi": actor's, "vf": critic's}.
        log_std_init: Initial log standard deviation of a continuous action.
        baseline: A row of the table in docs/method.md. "state" gives the standard policy gradient.
        privileged: Whether the critic reads `obs["privileged"]`, or the environment's hidden state.
        trajectory: Whether to also subtract the modelled advantages of later actions.
        factors: Named groups of action dimensions, such as {"left": [0, 1]}. An unlisted dimension is
            its own factor.
        critic: "mlp", "fourier" (linear in random features, fitted by least squares) or "per-agent".
        draws: Number of action samples for an expectation that has no closed form.
        normalize_reward: Whether to divide rewards by the running standard deviation of the return.
        history: Number of previous observations that the actor and the critic also read.
        recurrent: Size of the actor's GRU state, which the critic also reads. Excludes `history`.
    """

    net_arch: Sequence[int] | Mapping[str, Sequence[int]] = (128, 128)
    log_std_init: float = 0.0
    baseline: str = "additive"
    privileged: bool = True
    trajectory: bool = False
    factors: Mapping[str, Sequence[int]] | None = None
    critic: str = "mlp"
    draws: int = 10
    normalize_reward: bool = False
    history: int = 0
    recurrent: int = 0


POLICY_OPTION_NAMES = tuple(field.name for field in fields(PolicyOptions))
# The natural policy gradient defaults to the critic of Wu et al. (2018).
DEFAULT_OPTIONS = {"ppo": PolicyOptions(), "npg": PolicyOptions(critic="fourier")}
