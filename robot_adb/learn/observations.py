"""The observation groups that the policy accepts."""

from collections.abc import Mapping

from gymnasium import spaces

from robot_adb.errors import InputError

ACTOR = "actor"
PRIVILEGED = "privileged"


def get_observation_groups(space: spaces.Space) -> dict[str, spaces.Space]:
    """Return the Box of each group in `space`. A plain Box is the actor's group."""
    groups = dict(space.spaces) if isinstance(space, spaces.Dict) else {ACTOR: space}
    are_boxes = all(isinstance(group, spaces.Box) for group in groups.values())
    if not are_boxes or groups.keys() - {PRIVILEGED} != {ACTOR}:
        raise InputError(f'observations must be a Box, or Boxes named "actor" and "privileged", not {space}')
    return groups


def check_group_sizes(groups: Mapping[str, spaces.Space], expected_sizes: Mapping[str, int]) -> None:
    """Raise `InputError` if a group's flattened size differs from its entry in `expected_sizes`."""
    for name, space in groups.items():
        size = spaces.flatdim(space)
        if size != expected_sizes.get(name, size):
            raise InputError(
                f"policy_kwargs index the task's {expected_sizes[name]} columns of obs[{name!r}], "
                f"but a wrapper has changed their number to {size}. "
                "Omit policy_kwargs, or replace frame stacking with history=N"
            )
