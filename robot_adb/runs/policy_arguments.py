"""Maps a [train] table to the arguments of `PrivilegedPolicy`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from robot_adb.config.train_settings import Train


def get_policy_arguments(train: Train, structure: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the options in `train` into `structure`, which is the task's `EnvSpaces.policy_kwargs`.

    An empty `train.factors` keeps the task's factors.
    """
    options = asdict(train.get_policy_options())
    if not options["factors"]:
        del options["factors"]
    return {**structure, **options}
