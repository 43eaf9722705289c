"""Copies a description and its meshes into one directory, as self-contained URDF with xacro expanded."""

import copy
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from robot_adb.description.mesh_formats import PART_FORMATS, VISUAL_FORMATS
from robot_adb.description.urdf import read_urdf


def bundle_description(
    path: Path, output_directory: Path, xacro_args: Mapping[str, str], packages: Mapping[str, str]
) -> Path:
    """Copy the mesh, URDF or xacro file at `path` to `output_directory`, and return the copy's path."""
    output_directory.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in PART_FORMATS:
        return Path(
            shutil.copyfile(
                path, _get_content_addressed_path(output_directory, path.read_bytes(), path.suffix)
            )
        )
    robot = copy.deepcopy(read_urdf(path, xacro_args, packages).xml)
    # Other elements are for ROS, and can contain a robot's address and password.
    robot[:] = [element for element in robot if element.tag in ("link", "joint", "material")]
    for link in robot.findall("link"):
        for element in [child for child in link if child.tag in ("visual", "collision")]:
            if (mesh := element.find("geometry/mesh")) is None:
                continue
            source = Path(mesh.attrib["filename"])
            if source.suffix.lower() in VISUAL_FORMATS:
                mesh.set("filename", bundle_description(source, output_directory, {}, {}).name)
            else:
                # Other formats are never read, and copying them would let a description copy any file.
                link.remove(element)
    contents = ElementTree.tostring(robot, "utf-8")
    (output_path := _get_content_addressed_path(output_directory, contents, ".urdf")).write_bytes(contents)
    return output_path


def _get_content_addressed_path(output_directory: Path, contents: bytes, suffix: str) -> Path:
    return output_directory / (hashlib.sha256(contents).hexdigest()[:16] + suffix.lower())
