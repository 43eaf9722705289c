"""Reproduces the URDFs of runs that were trained before <origin quat_xyzw="..."> was supported."""

import atexit
import functools
import hashlib
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from robot_adb.config.task_file import map_file_paths
from robot_adb.config.toml_file import Table
from robot_adb.description.expand import read_xml


def remove_urdf_quaternions(table: Table) -> Table:
    """Return `table`, with a temporary copy without quat_xyzw in place of each URDF that has it.

    The run directory may be read-only, so it is not modified. Call `reject_xacro` first.
    """
    return map_file_paths(table, lambda _, path: str(_copy_without_quaternions(Path(path))))


def _copy_without_quaternions(path: Path) -> Path:
    if path.suffix.lower() != ".urdf" or not path.is_file():
        return path
    robot = read_xml(path, {}, {})
    origins = robot.findall(".//origin[@quat_xyzw]")
    if not origins:
        return path
    for origin in origins:
        del origin.attrib["quat_xyzw"]
    for mesh in robot.iter("mesh"):
        if filename := mesh.get("filename"):
            mesh.set("filename", str(path.parent / filename))
    contents = ElementTree.tostring(robot, "utf-8")
    copy_path = _get_temporary_directory() / f"{hashlib.sha256(contents).hexdigest()}.urdf"
    copy_path.write_bytes(contents)
    return copy_path


@functools.cache
def _get_temporary_directory() -> Path:
    directory = Path(tempfile.mkdtemp(prefix="robot-adb-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
