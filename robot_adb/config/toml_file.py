"""Reads a TOML file into a pydantic model, and reports errors with the file's field names."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from robot_adb.errors import (
    InputError,
    check_nesting,
    check_size,
    create_nesting_error,
    create_unknown_name_error,
)

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

MAX_FILE_BYTES = 1_000_000

Table = dict[str, Any]


def read_toml(path: Path) -> Table:
    """Parse the file at `path`. Raise `InputError` if it is malformed, too large or too deeply nested."""
    try:
        check_size(path, MAX_FILE_BYTES)
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8") from error
    except RecursionError:
        raise create_nesting_error(path) from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
    check_nesting(table, path)
    return table


def validate_table[Model: BaseModel](model: type[Model], table: Table, source: str) -> Model:
    """Return `table` as a `model`, or raise a one-line `InputError` that starts with `source`."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        # A misspelt field also leaves the right one missing, and the misspelling is the cause.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise InputError(f"{source}: {_format_error(details, model)}") from None


def _get_nested_model(model: Any, names: list[str]) -> type[BaseModel]:
    for name in names:
        model = (
            get_args(model)[-1] if get_origin(model) in (dict, list) else model.model_fields[name].annotation
        )
        if type(None) in get_args(model):
            model = get_args(model)[0]
    return model


def _format_error(details: ErrorDetails, model: Any) -> str:
    names = [str(name) for name in details["loc"]]
    field = ".".join(names)
    match details["type"]:
        case "extra_forbidden":
            valid_names = [
                ".".join([*names[:-1], name]) for name in _get_nested_model(model, names[:-1]).model_fields
            ]
            return str(create_unknown_name_error("field", field, valid_names))
        case "missing":
            return f"{field} is missing"
        case "value_error":
            return f"{field} {details['ctx']['error']}".strip()
        case "model_type":
            return f"{field} must be a table, not {details['input']!r}"
    return f"{field} {details['msg'].removeprefix('Input ')}, not {details['input']!r}"
