"""A run directory. Nothing in it is pickled, and opening one executes none of its code."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from robot_adb.config import shipped
from robot_adb.config.task_file import apply_overrides, resolve_file_paths, resolve_settings
from robot_adb.config.toml_file import validate_table
from robot_adb.config.train_settings import Train
from robot_adb.errors import InputError
from robot_adb.files import LOCK_FILE, lock_directory, read_versioned_json, write_file_atomically
from robot_adb.runs.consent import apply_consent
from robot_adb.runs.migrations import RECORD_MIGRATIONS
from robot_adb.runs.record import RunRecord

RECORD_FILE = "run.json"
WEIGHTS_FILE = "policy.safetensors"
EVALUATION_FILE = "eval.json"
SUCCESS_MAP_FILE = "success-map.png"
LEARNING_CURVE_FILE = "learning-curve.png"
VIDEO_FILE = "video.webm"
RESULT_FILE = "result.json"
# These describe one set of weights, so they are deleted before the weights change.
DERIVED_FILES = (RESULT_FILE, EVALUATION_FILE, SUCCESS_MAP_FILE, LEARNING_CURVE_FILE, VIDEO_FILE)


@dataclass
class RunDirectory:
    path: Path
    record: RunRecord

    @classmethod
    def open(cls, run: str | Path) -> Self:
        """Read and migrate the record of `run`: a directory, or the name of a shipped policy."""
        path = shipped.list_policies().get(run, Path(run)) if isinstance(run, str) else run
        record_path = path / RECORD_FILE
        if not record_path.is_file():
            raise InputError(f"{path} is not a run directory: it has no {RECORD_FILE}")
        contents = read_versioned_json(record_path, RECORD_MIGRATIONS)
        return cls(path, validate_table(RunRecord, contents, f"{record_path} is damaged"))

    def load_settings(self, overrides: Mapping[str, Any] | None = None, task_code: Sequence[str] = ()) -> Any:
        """Return the run's settings, as its kind's subclass of `RunSettings`.

        Args:
            overrides: Values by dotted key, as for --set.
            task_code: The values of --task-code, which allow the run's own code to execute.
        """
        table = apply_consent(resolve_file_paths(self.record.settings, self.path), self.path, task_code)
        if self.record.ignore_quat_xyzw:
            # Deferred, because loading a policy does not need the XML libraries.
            from robot_adb.runs.urdf_quaternions import remove_urdf_quaternions

            table = remove_urdf_quaternions(table)
        return resolve_settings(apply_overrides(table, overrides or {}), source=str(self.path))

    def load_train_settings(self) -> Train:
        """Return the [train] table, which needs no task code."""
        return validate_table(Train, self.record.settings.get("train", {}), str(self.path))

    def save_record(self) -> None:
        contents = self.record.model_dump_json(indent=2) + "\n"
        write_file_atomically(self.path / RECORD_FILE, contents.encode())


@contextlib.contextmanager
def create_run_directory(path: Path | None, task_name: str) -> Iterator[Path]:
    """Yield an empty, locked directory: `path`, or the first unused runs/`task_name`-N."""
    path = path or _create_numbered_directory(task_name)
    path.mkdir(parents=True, exist_ok=True)
    # The first check keeps the lock file out of a foreign directory, and the second prevents a race.
    _check_empty(path)
    with lock_directory(path):
        _check_empty(path)
        yield path


@contextlib.contextmanager
def translate_tensor_errors(path: Path) -> Iterator[None]:
    """Raise `InputError` if the safetensors file at `path` is missing, truncated or from another run."""
    try:
        yield
    except (OSError, SafetensorError, RuntimeError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error


def _create_numbered_directory(task_name: str) -> Path:
    for number in itertools.count(1):
        path = Path("runs", f"{task_name}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


def _check_empty(path: Path) -> None:
    if any(child.name != LOCK_FILE for child in path.iterdir()):
        raise InputError(f"{path} is not empty. Choose another output directory, or use --resume")
