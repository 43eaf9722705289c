"""Copies a user's meshes, URDFs and task code into a run directory, and hashes them."""

import tempfile
from pathlib import Path

from robot_adb.config import kinds
from robot_adb.config.arm_settings import Robot
from robot_adb.config.run_settings import RunSettings
from robot_adb.config.task_file import Table, map_file_paths
from robot_adb.errors import InputError

FILES_DIRECTORY = "files"


def store_files(settings: RunSettings, run_directory: Path) -> Table:
    """Copy each file that `settings` names, and return the settings with paths relative to the run."""
    table = settings.model_dump(mode="json")

    def store_file(field: str, path: str) -> str:
        if field == "kind" and settings._source is not None:
            contents = settings._source
        elif not Path(path).is_file():
            return path
        elif kinds.is_user_code(path):
            contents = Path(path).read_bytes()
        else:
            return (
                _bundle_file(table, field, Path(path), run_directory / FILES_DIRECTORY)
                .relative_to(run_directory)
                .as_posix()
            )
        (run_directory / FILES_DIRECTORY).mkdir(exist_ok=True)
        (run_directory / FILES_DIRECTORY / Path(path).name).write_bytes(contents)
        return f"{FILES_DIRECTORY}/{Path(path).name}"

    stored_table = map_file_paths(table, store_file)
    if "robot" in table:
        stored_table["robot"] |= {"xacro_args": {}, "packages": {}}
    return stored_table


def hash_files(table: Table) -> dict[str, str]:
    """Return a content hash for each field that names a mesh or a URDF. That of a URDF covers its meshes.

    A file and its copy in a run directory have the same hash.
    """
    hashes = {}
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)

        def hash_file(field: str, path: str) -> str:
            if Path(path).is_file() and not kinds.is_user_code(path):
                hashes[field] = _bundle_file(table, field, Path(path), directory).stem
            return path

        map_file_paths(table, hash_file)
    return hashes


def check_code_unchanged(settings: RunSettings, stored_table: Table, run_directory: Path) -> None:
    """Raise `InputError` if the task code in `settings` differs from the run's copy."""
    copy_path = run_directory / str(stored_table.get("kind"))
    if settings._source is not None and copy_path.is_file() and copy_path.read_bytes() != settings._source:
        raise InputError(
            f"{settings.kind} differs from the code that {run_directory} was trained with. "
            f"Resume with --task-code {copy_path}, or start a new run"
        )


def _bundle_file(table: Table, field: str, path: Path, directory: Path) -> Path:
    from robot_adb.description.bundle import bundle_description

    if field == "robot.urdf" and "robot" in table:
        robot = Robot.model_construct(**table["robot"])
        return bundle_description(path, directory, robot.xacro_strings, robot.packages)
    return bundle_description(path, directory, {}, {})
