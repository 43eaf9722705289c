"""Validates the Python API's arguments, with the limits that the command line also applies."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

from robot_adb.errors import InputError

type TaskCode = str | Path | Sequence[str | Path]


class NumberRange(NamedTuple):
    """An inclusive range of `int` or `float` values."""

    number_type: type
    low: float
    high: float

    def describe(self) -> str:
        return f"{'an integer' if self.number_type is int else 'a number'} from {self.low:,} to {self.high:,}"

    def validate(self, name: str, value: Any) -> Any:
        """Return `value` as `number_type`, or raise an `InputError` that names the argument."""
        accepted_type = Integral if self.number_type is int else Real
        if (
            isinstance(value, bool)
            or not isinstance(value, accepted_type)
            or not self.low <= float(value) <= self.high
        ):
            raise InputError(f"{name} must be {self.describe()}, not {value!r}")
        return self.number_type(value)

    def validate_optional(self, name: str, value: Any) -> Any:
        return None if value is None else self.validate(name, value)


SEED_RANGE = NumberRange(int, 0, 2**32 - 1)
STEPS_RANGE = NumberRange(int, 1, 10**12)
EPISODES_RANGE = NumberRange(int, 1, 10**6)
WORKERS_RANGE = NumberRange(int, 1, 1024)
SUCCESS_RATE_RANGE = NumberRange(float, 0, 1)
RETURN_RANGE = NumberRange(float, -1e18, 1e18)


def validate_overrides(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy of `overrides`, with strings in place of `Path` values."""
    if overrides is None:
        return {}
    if not isinstance(overrides, Mapping) or not all(isinstance(key, str) for key in overrides):
        raise InputError(f'overrides must be a dict such as {{"train.steps": 4096}}, not {overrides!r}')
    return {key: str(value) if isinstance(value, Path) else value for key, value in overrides.items()}


def list_task_code(task_code: TaskCode) -> list[str]:
    return [str(task_code)] if isinstance(task_code, str | Path) else [str(name) for name in task_code]
