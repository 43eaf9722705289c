"""Reads an object for a task's scene from a URDF."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from robot_adb.description.convex import simplify_hull
from robot_adb.description.elements import MOVABLE_JOINT_TYPES
from robot_adb.description.meshes import compute_solid_hull, triangulate_parts
from robot_adb.description.prop import PropLink, PropModel
from robot_adb.description.repair import DEFAULT_MASS_KG, create_default_inertial, repair_inertial
from robot_adb.description.shapes import Hull, MeshFile, Part
from robot_adb.description.urdf import Urdf, read_urdf
from robot_adb.description.visuals import orient_glb_visuals
from robot_adb.errors import InputError

HULL_TOLERANCE_M = 1e-4
MAX_SHAPE_COUNT = 64
# A mesh with a smaller fraction of its hull's volume is reported as concave.
MIN_HULL_FILL_FRACTION = 0.9
GAZEBO_CONTACT_TAGS = ("mu1", "mu2", "kp", "kd", "collision")


def read_prop(path: Path) -> PropModel:
    """Return the repaired model of the object at `path`. It is fixed if its root link has no mass."""
    urdf = read_urdf(path)
    link_names = sorted(urdf.links, key=lambda name: len(urdf.get_chain_to(name)))
    parent_joints = {joint.child: joint for joint in urdf.joints.values()}
    if len(roots := urdf.get_root_links()) != 1:
        raise InputError(f"{path} must have exactly one root link, but has these: {', '.join(roots)}")
    if sum(len(link.collisions) for link in urdf.links.values()) + len(link_names) > MAX_SHAPE_COUNT:
        raise InputError(f"{path} has more than the limit of {MAX_SHAPE_COUNT} links and collision shapes")
    links: list[PropLink] = []
    repairs = [*urdf.repairs, *_list_ignored_contact_parameters(urdf)]
    root_is_free = urdf.links[link_names[0]].inertial is not None
    for name in link_names:
        link = urdf.links[name]
        joint = parent_joints.get(name)
        inertial = None
        if root_is_free or any(ancestor.kind in MOVABLE_JOINT_TYPES for ancestor in urdf.get_chain_to(name)):
            inertial, fault = repair_inertial(
                link.inertial, compute_solid_hull(triangulate_parts(link.collisions).reshape(-1, 3))
            )
            if fault:
                repairs.append(f"{name}: {fault}")
        if inertial is None and joint and joint.kind in MOVABLE_JOINT_TYPES:
            inertial = create_default_inertial(DEFAULT_MASS_KG, np.zeros(3))
            repairs.append(
                f"{name}: it moves but has no mass or collision shape, so it gets {DEFAULT_MASS_KG} kg"
            )
        if joint and joint.kind in MOVABLE_JOINT_TYPES and joint.lower == joint.upper:
            repairs.append(f"{joint.name}: both of its limits are {joint.lower:g}, so it is held there")
        collisions = [_convert_to_convex_part(part, urdf, name, repairs) for part in link.collisions]
        links.append(
            PropLink(
                name=name,
                parent=link_names.index(joint.parent) if joint else -1,
                joint=joint,
                inertial=inertial,
                collisions=collisions,
                visuals=orient_glb_visuals(link),
                friction=link.friction,
            )
        )
    return PropModel(links, [f"{path.name}: {message}" for message in repairs])


def _list_ignored_contact_parameters(urdf: Urdf) -> Iterator[str]:
    for link in urdf.xml.findall("link"):
        name = link.attrib["name"]
        elements = [*link.iterfind("contact/*"), *link.iterfind("collision/surface")]
        for gazebo in urdf.xml.iterfind("gazebo"):
            if gazebo.get("reference") == name:
                elements += [child for child in gazebo if child.tag in GAZEBO_CONTACT_TAGS]
        if tags := [f"<{element.tag}>" for element in elements if element.tag != "lateral_friction"]:
            yield f"{name}: ignored {', '.join(tags)}. Only <contact><lateral_friction> is simulated"


def _convert_to_convex_part(part: Part, urdf: Urdf, link: str, repairs: list[str]) -> Part:
    """Replace a mesh with its convex hull, and return any other shape unchanged."""
    if not isinstance(part.shape, MeshFile):
        return part
    triangles = triangulate_parts([Part(part.shape)])
    if (hull := compute_solid_hull(triangles.reshape(-1, 3))) is None:
        raise InputError(f"{urdf.path}: the collision mesh of {link} is flat")
    if abs(np.linalg.det(triangles - hull.centroid).sum()) / 6 < MIN_HULL_FILL_FRACTION * hull.volume:
        repairs.append(f"{link}: its mesh is hollow or concave, and collides as its convex hull")
    return Part(Hull(simplify_hull(hull.vertices, HULL_TOLERANCE_M)), part.pose)
