"""Which policy options the algorithms take as arguments. Importing this module does not load torch."""

from robot_adb.config.policy_options import DEFAULT_OPTIONS, POLICY_OPTION_NAMES, PolicyOptions

__all__ = [
    "ALGORITHM_OPTION_NAMES",
    "DEFAULT_OPTIONS",
    "MEMORY_OPTION_NAMES",
    "POLICY_OPTION_NAMES",
    "PolicyOptions",
]

MEMORY_OPTION_NAMES = ("history", "recurrent")
# As in SB3, net_arch and log_std_init go in policy_kwargs.
ALGORITHM_OPTION_NAMES = tuple(
    name for name in POLICY_OPTION_NAMES if name not in ("net_arch", "log_std_init")
)
