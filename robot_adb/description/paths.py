"""Resolves the file references in a robot description without ROS."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from robot_adb.errors import InputError

# Limits of the package search: ancestors of the description, and the depth and directories under each.
MAX_LEVELS_UP = 5
MAX_LEVELS_DOWN = 3
MAX_DIRECTORY_COUNT = 3000
_PACKAGE_REFERENCE = re.compile(
    r"(?:file://)?(?:(?:package|model)://+|\$\(find(?:-pkg-share)? +)([^/)]+)\)?/*(.*)"
)


class FileLocator:
    """Resolves package names and file references relative to one description.

    A fallback always matches the whole path within the package, so a missing mesh is never replaced by
    another that has the same file name.

    Args:
        description_path: The URDF or xacro file.
        packages: Directories by package name, which take precedence over the search.

    Attributes:
        fallback_notices: An ordered set of messages about references that were resolved by a fallback.
    """

    def __init__(self, description_path: Path, packages: Mapping[str, str]) -> None:
        self._ancestors = list(description_path.resolve().parents)
        self._package_overrides = {name: Path(directory) for name, directory in packages.items()}
        self.fallback_notices: dict[str, None] = {}
        for name, directory in self._package_overrides.items():
            if not directory.is_dir():
                raise InputError(f"the package {name} was given as {directory}, which is not a directory")

    def find_package(self, name: str, require_manifest: bool = False) -> Path | None:
        """Return the nearest package `name`. With `require_manifest`, a search result needs a package.xml."""
        if name in self._package_overrides:
            return self._package_overrides[name]
        ancestor = next(
            (directory for directory in self._ancestors if name in _get_package_names(directory)), None
        )
        if ancestor:
            return ancestor
        for scope in self._search_scopes:
            matches = [directory for directory, names in scope if name in names]
            # A repository is often named after the package inside it.
            with_manifest = [directory for directory in matches if (directory / "package.xml").is_file()]
            if with_manifest or require_manifest:
                matches = with_manifest
            if matches:
                depth = min(len(directory.parts) for directory in matches)
                return _get_unique_path(
                    [directory for directory in matches if len(directory.parts) == depth],
                    f"the package {name}",
                )
        return None

    def find_file(self, reference: str) -> Path | None:
        """Resolve a relative, absolute, file://, package:// or $(find) reference, or return None."""
        text = reference.strip().replace("\\", "/")
        for variant in dict.fromkeys([text, unquote(text)]):
            match = _PACKAGE_REFERENCE.fullmatch(variant)
            resolved_path = (
                self._find_in_package(*match.groups())
                if match
                else self._find_by_path(variant.removeprefix("file://"))
            )
            if resolved_path:
                return resolved_path
        return None

    def _find_in_package(self, name: str, relative_path: str) -> Path | None:
        package = self.find_package(name)
        if package and (resolved_path := _find_case_insensitive(package, relative_path)):
            return resolved_path
        if name in self._package_overrides:
            return None
        # PyBullet's own files write package://meshes/..., where the "package" is a plain directory.
        for directory in self._ancestors[: MAX_LEVELS_UP + 1]:
            if resolved_path := _find_case_insensitive(directory, f"{name}/{relative_path}"):
                return resolved_path
            if resolved_path := _find_case_insensitive(directory, relative_path):
                self.fallback_notices[f"package {name} was resolved to the directory {directory.name}"] = None
                return resolved_path
        if package or "/" not in relative_path:
            return None
        # Search only nearby directories: further away, the same path probably belongs to another robot.
        siblings = [directory for scope in self._search_scopes[:3] for directory, _ in scope]
        matches = [path for sibling in siblings if (path := _find_case_insensitive(sibling, relative_path))]
        if not matches:
            return None
        resolved_path = _get_unique_path(matches, f"{relative_path} of the package {name}")
        directory = resolved_path.parents[relative_path.count("/")]
        self.fallback_notices[f"package {name} was resolved to {directory.name}"] = None
        return resolved_path

    def _find_by_path(self, path: str) -> Path | None:
        if resolved_path := _find_case_insensitive(self._ancestors[0], path):
            return resolved_path
        parts = [part for part in path.split("/") if part not in ("", ".", "..")]
        is_absolute = path.startswith("/") or ":" in path
        # An absolute path from another machine still ends with the path within its package.
        for start in range(max(len(parts) - 1, 1) if is_absolute else 1):
            locations = [(ancestor, parts[start:]) for ancestor in self._ancestors[: MAX_LEVELS_UP + 1]]
            may_be_package = is_absolute and start + 2 < len(parts)
            if may_be_package and (package := self.find_package(parts[start], require_manifest=True)):
                locations.insert(0, (package, parts[start + 1 :]))
            for directory, suffix_parts in locations:
                if resolved_path := _find_case_insensitive(directory, "/".join(suffix_parts)):
                    notice = f"mesh paths that do not exist were resolved under {directory.name}"
                    self.fallback_notices[notice] = None
                    return resolved_path
        return None

    @cached_property
    def _search_scopes(self) -> list[list[tuple[Path, set[str]]]]:
        """For each ancestor, nearest first: the new directories under it, each with its package names."""
        scopes = []
        excluded = None
        for root in self._ancestors[:-1][: MAX_LEVELS_UP + 1]:
            directories = itertools.islice(_iterate_subdirectories(root, excluded), MAX_DIRECTORY_COUNT)
            scopes.append([(directory, _get_package_names(directory)) for directory in directories])
            excluded = root
        return scopes


def _iterate_subdirectories(root: Path, excluded: Path | None) -> Iterator[Path]:
    """Yield the visible directories under `root` breadth first, except for the subtree `excluded`."""
    level = [root]
    for _ in range(MAX_LEVELS_DOWN):
        next_level = []
        for directory in level:
            for name in sorted(next(os.walk(directory), ("", [], []))[1]):
                if not name.startswith(".") and directory / name != excluded:
                    next_level.append(directory / name)
                    yield next_level[-1]
        level = next_level


def _get_package_names(directory: Path) -> set[str]:
    """Return the directory's name, and the name in its package.xml if it has one."""
    try:
        match = re.search(
            r"<name>\s*(.*?)\s*</name>", (directory / "package.xml").read_text(errors="replace")
        )
    except OSError:
        match = None
    return {directory.name, match[1]} if match else {directory.name}


def _find_case_insensitive(directory: Path, relative_path: str) -> Path | None:
    """Return the file at `relative_path`. Descriptions from Windows or macOS often have the wrong case."""
    path = directory
    for part in Path(relative_path).parts:
        if os.path.exists(path / part):  # noqa: PTH110 (Path.exists can raise PermissionError)
            path /= part
            continue
        _, directories, files = next(os.walk(path), ("", [], []))
        matches = [name for name in (*directories, *files) if name.casefold() == part.casefold()]
        if len(matches) != 1:
            return None
        path /= matches[0]
    return path.resolve() if path.is_file() else None


def _get_unique_path(paths: list[Path], description: str) -> Path:
    """Return the one path that all of `paths` resolve to, or raise `InputError`."""
    distinct = sorted({path.resolve() for path in paths})
    if len(distinct) > 1:
        raise InputError(
            f"{description} could be any of {', '.join(map(str, distinct))}. "
            "Select one with --package NAME=DIR"
        )
    return distinct[0]
