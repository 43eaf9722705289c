"""Finds the Python behind a task file's `kind`: a shipped module, or a user's own file."""

import functools
import hashlib
import importlib
import linecache
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from robot_adb.config import shipped
from robot_adb.errors import InputError, check_size, create_unknown_name_error

MAX_CODE_BYTES = 1_000_000


def is_user_code(kind: object) -> bool:
    return isinstance(kind, str) and kind.lower().endswith(".py")


def read_source(kind: object) -> bytes | None:
    """Return a user's source, or None for a shipped kind. Workers are sent it, and need no file."""
    if not is_user_code(kind):
        return None
    if not (path := Path(str(kind))).is_file():
        raise InputError(f"the task's code, {path}, does not exist")
    check_size(path, MAX_CODE_BYTES)
    return path.read_bytes()


def load_task_class(kind: object, source: bytes | None) -> Any:
    """Return a subclass of `Task`, or of `GymnasiumTask`."""
    if source is not None:
        return _execute_source(str(kind), source)
    if kind not in shipped.list_kinds():
        raise create_unknown_name_error("kind of task", kind, [*shipped.list_kinds(), "a .py file"])
    return importlib.import_module(f"robot_adb.tasks.{kind}").TASK


@functools.cache
def _execute_source(path: str, source: bytes) -> Any:
    module = ModuleType(f"robot_adb_task_{hashlib.sha256(path.encode() + source).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = path, module
    linecache.checkcache(path)
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        line_numbers = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        location = f"{path}, line {line_numbers[-1]}" if line_numbers else path
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error
    if not hasattr(getattr(module, "TASK", None), "settings_type"):
        raise InputError(f"{path} must end with TASK = its subclass of Task, which has a settings_type")
    if missing_methods := sorted(module.TASK.__abstractmethods__):
        raise InputError(f"{path}: {module.TASK.__name__} must define {', '.join(missing_methods)}")
    return module.TASK
