"""Reads a URDF or xacro file into links and joints, and finds its meshes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from robot_adb.description.elements import (
    MOVABLE_JOINT_TYPES,
    UrdfJoint,
    UrdfLink,
    parse_colours,
    parse_joint,
    parse_link,
)
from robot_adb.description.expand import read_xml
from robot_adb.description.mesh_references import resolve_mesh_references
from robot_adb.description.paths import FileLocator
from robot_adb.errors import InputError, create_unknown_name_error

MAX_JOINT_COUNT = 500
# By root element.
OTHER_FORMATS = {
    "mujoco": "MJCF (MuJoCo)",
    "mujocoinclude": "MJCF (MuJoCo)",
    "sdf": "SDF (Gazebo)",
    "COLLADA": "COLLADA",
    "launch": "a ROS launch file",
    "package": "a ROS package manifest",
}


@dataclass(frozen=True)
class Urdf:
    """A parsed description.

    Attributes:
        xml: The document, with xacro expanded, absolute mesh paths, and unusable meshes removed.
        repairs: A message for each part of the description that was changed or ignored.
    """

    path: Path
    xml: Element
    links: dict[str, UrdfLink]
    joints: dict[str, UrdfJoint]
    repairs: list[str]

    def get_chain_to(self, link: str) -> list[UrdfJoint]:
        """Return the joints from the root link to `link`, in that order."""
        if link not in self.links:
            raise create_unknown_name_error("tool link", link, self.links)
        parent_joints = {joint.child: joint for joint in self.joints.values()}
        chain: list[UrdfJoint] = []
        while link in parent_joints:
            chain.insert(0, parent_joints.pop(link))
            link = chain[0].parent
        if any(joint.child == link for joint in chain):
            raise InputError(f"{self.path}: the joints above link {link!r} form a loop")
        return chain

    def get_root_links(self) -> list[str]:
        """Return the links that are no joint's child. A valid description has one."""
        children = {joint.child for joint in self.joints.values()}
        return [name for name in self.links if name not in children]

    def compute_zero_pose(self, link: str) -> np.ndarray:
        """Return the (4, 4) pose of `link` in the root link's frame, with every joint at zero."""
        return np.linalg.multi_dot(
            [np.eye(4), np.eye(4), *(joint.origin for joint in self.get_chain_to(link))]
        )


def read_urdf(path: Path, xacro_args: Mapping[str, str] = {}, packages: Mapping[str, str] = {}) -> Urdf:
    """Parse and validate a URDF or xacro file.

    Args:
        path: The file.
        xacro_args: Values of xacro arguments, by name.
        packages: Directories of ROS packages, by name. Other packages are searched for near `path`.

    Raises:
        InputError: If the file is malformed, or a collision mesh is missing.
    """
    robot = read_xml(path, xacro_args, packages)
    if robot.find("link") is None:
        raise InputError(_describe_missing_links(path, robot))
    if len(robot.findall("joint")) > MAX_JOINT_COUNT:
        raise InputError(f"{path} has more than the limit of {MAX_JOINT_COUNT} joints")
    try:
        repairs = resolve_mesh_references(robot, FileLocator(path, packages))
        colours = parse_colours(robot)
        links = {link.attrib["name"]: parse_link(link, colours) for link in robot.findall("link")}
        joints = {joint.attrib["name"]: parse_joint(joint) for joint in robot.findall("joint")}
        for joint in joints.values():
            for name in {joint.parent, joint.child} - links.keys():
                raise create_unknown_name_error(f"link in joint {joint.name}:", name, links)
    except KeyError as error:
        raise InputError(f"{path}: an element lacks its {error} attribute") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    names_by_fault: dict[str, list] = {
        "names two links": [element.get("name") for element in robot.findall("link")],
        "names two joints": [element.get("name") for element in robot.findall("joint")],
        "has two parents": [joint.child for joint in joints.values()],
    }
    for fault, names in names_by_fault.items():
        for duplicate, count in Counter(names).most_common(1):
            if count > 1:
                raise InputError(f"{path}: {duplicate!r} {fault}")
    repairs += _list_joint_repairs(joints)
    return Urdf(path, robot, links, joints, repairs)


def _describe_missing_links(path: Path, root: Element) -> str:
    if root.tag in OTHER_FORMATS:
        return f"{path} is {OTHER_FORMATS[root.tag]}, not URDF or xacro. Give the URDF, or convert it to one"
    if root.tag != "robot":
        return f"{path} is not URDF or xacro: its root element is <{root.tag}>, not <robot>"
    if root.find("group") is not None or root.find("disable_collisions") is not None:
        return f"{path} is SRDF (MoveIt), not URDF or xacro. Give the URDF that it annotates"
    return f"{path} describes no links. If it only defines macros, give the file that calls them"


def _list_joint_repairs(joints: Mapping[str, UrdfJoint]) -> Iterator[str]:
    for name, joint in joints.items():
        if joint.kind not in (*MOVABLE_JOINT_TYPES, "fixed"):
            yield f"{name}: a {joint.kind} joint is treated as fixed"
        elif joint.kind in ("revolute", "prismatic") and (joint.lower, joint.upper) == (-np.inf, np.inf):
            yield f"{name}: it has no position limits, so its travel is unlimited"
        if joint.mimic and joint.mimic[0] not in joints:
            yield f"{name}: its <mimic> is ignored, because there is no joint {joint.mimic[0]!r}"
    if restricted := [name for name, joint in joints.items() if joint.soft_limits]:
        yield (
            f"{', '.join(restricted)}: <safety_controller> soft limits bound an arm's workspace in "
            "`new-task` and `check`, and the simulator stops at <limit>"
        )
