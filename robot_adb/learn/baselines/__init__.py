"""The baselines b_i(x, a_-i), one class for each row of the table in docs/method.md.

x is the critic's input, a_-i is the action without factor i, and z_i = grad log pi_i(a_i | o).
The advantage of factor i is GAE(V) - (b_i - V).
"""

from robot_adb.errors import create_unknown_name_error
from robot_adb.learn.baselines.action_dependent import Additive, MeanQ, MonteCarloQ, Optimal, QProp
from robot_adb.learn.baselines.base import Baseline
from robot_adb.learn.baselines.state_only import NoBaseline, State, StateOptimal

BASELINES: dict[str, type[Baseline]] = {
    "none": NoBaseline,
    "state": State,
    "state-optimal": StateOptimal,
    "mean-q": MeanQ,
    "mc-q": MonteCarloQ,
    "optimal": Optimal,
    "additive": Additive,
    "q-prop": QProp,
}


def get_baseline_class(name: str) -> type[Baseline]:
    """Return `BASELINES[name]`, or raise an `InputError` that lists the valid names."""
    if name not in BASELINES:
        raise create_unknown_name_error("baseline", name, BASELINES)
    return BASELINES[name]
