"""Maps the parts of a Gymnasium observation to the columns of the actor's flat input."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel

KeyPath = list[str | int]


class ObservationField(BaseModel):
    """One array of the environment's observation, which fills the columns `start` to `start + size`.

    key      the Dict keys and Tuple indices that lead to the array. Empty if it is the whole observation
    shape    the array's shape. It is flattened in C order
    one_hot  for a discrete array, the (first value, value count) of each element, which is one-hot encoded
    indices  the flattened elements that the actor reads, or None for all
    """

    key: KeyPath
    shape: list[int]
    start: int
    size: int
    one_hot: list[tuple[int, int]] | None = None
    indices: list[int] | None = None

    def extract_columns(self, observation: Any) -> np.ndarray | None:
        """Return (size,) or (batch, size) values, or None if `observation` has no such array."""
        try:
            for key in self.key:
                observation = observation[key]
        except KeyError, IndexError, TypeError:
            return None
        array = np.asarray(observation)
        batch_shape = array.shape[: array.ndim - len(self.shape)]
        allowed_kinds = "iu" if self.one_hot else "biuf"
        if array.shape != (*batch_shape, *self.shape) or array.dtype.kind not in allowed_kinds:
            return None
        columns = array.reshape(*batch_shape, math.prod(self.shape))
        if self.one_hot:
            encoded = [
                columns[..., index, None] == np.arange(first, first + count)
                for index, (first, count) in enumerate(self.one_hot)
            ]
            columns = np.concatenate(encoded, axis=-1)
        return (columns if self.indices is None else columns[..., self.indices]).astype(np.float32)


def create_fields(space: spaces.Space, actor_mask: np.ndarray) -> list[ObservationField]:
    """Describe the columns of `spaces.flatten(space, ...)` that `actor_mask` selects.

    The result is empty if a part of `space` is not numeric.
    """
    fields = []
    offset = 0
    for key, leaf in _iterate_leaves(space, []):
        if leaf.shape is None:
            return []
        mask = actor_mask[offset : offset + spaces.flatdim(leaf)]
        if mask.any():
            fields.append(
                ObservationField(
                    key=key,
                    shape=list(leaf.shape),
                    start=int(actor_mask[:offset].sum()),
                    size=int(mask.sum()),
                    one_hot=_get_one_hot_ranges(leaf),
                    indices=None if mask.all() else np.flatnonzero(mask).tolist(),
                )
            )
        offset += len(mask)
    return fields


def flatten_observation(fields: Sequence[ObservationField], observation: Any) -> np.ndarray | None:
    """Return the actor's input, or None if `observation` does not have the structure of `fields`."""
    parts = []
    for field in fields:
        if (columns := field.extract_columns(observation)) is None:
            return None
        parts.append(columns)
    return np.concatenate(parts, axis=-1) if parts else None


def _iterate_leaves(space: spaces.Space, key: KeyPath) -> Iterator[tuple[KeyPath, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for name, child in space.spaces.items():
            yield from _iterate_leaves(child, [*key, name])
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _iterate_leaves(child, [*key, index])
    else:
        yield key, space


def _get_one_hot_ranges(space: spaces.Space) -> list[tuple[int, int]] | None:
    if isinstance(space, spaces.Discrete):
        return [(int(space.start), int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    return None
