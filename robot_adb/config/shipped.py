"""The paths of the tasks, robots and policies that ship with the package."""

import pkgutil
from importlib.resources import files
from pathlib import Path

TASKS = Path(str(files("robot_adb.tasks")))
ASSETS = Path(str(files("robot_adb.assets")))


def _index_by_stem(directory: Path, pattern: str) -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in directory.glob(pattern)))


def list_tasks() -> dict[str, Path]:
    return _index_by_stem(TASKS, "*.toml")


def list_kinds() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules([str(TASKS)]))


def list_robots() -> dict[str, Path]:
    return _index_by_stem(ASSETS / "robots", "*.toml")


def list_policies() -> dict[str, Path]:
    return _index_by_stem(ASSETS / "policies", "[a-z]*")


def get_gymnasium_id(task: str) -> str:
    return task.title().replace("-", "") + "-v0"
