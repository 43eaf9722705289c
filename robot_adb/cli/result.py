"""A command's result, and the text formatting that commands share."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Result(NamedTuple):
    """`data` is printed with --json, and `text` otherwise."""

    data: dict[str, Any]
    text: str
    exit_status: int = 0


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
