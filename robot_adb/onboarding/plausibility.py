"""Detects descriptions that parse but are almost certainly wrong, such as those in the wrong units.

These are heuristics, so `new-task` and `check` apply them, and opening a stored run does not.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from robot_adb.description.elements import MOVABLE_JOINT_TYPES, UrdfJoint, UrdfLink
from robot_adb.description.meshes import compute_solid_hull, get_readable_triangles, triangulate_parts
from robot_adb.description.prop import PropModel
from robot_adb.description.repair import PLAUSIBLE_DENSITY_RANGE
from robot_adb.description.shapes import MeshFile
from robot_adb.description.urdf import Urdf
from robot_adb.errors import InputError

ORIGIN_ATTRIBUTES = ("xyz", "rpy", "quat_xyzw")
# The sum of the joint offsets after the first rotary joint. The largest industrial arms have about 6 m.
MIN_ARM_LENGTH_M = 0.08
MAX_ARM_LENGTH_M = 8.0
MAX_MOUNT_OFFSET_M = 50.0
# A magnitude in this range is assumed to be in degrees. Two turns are 12.6 rad.
# Values above the range mean "no limit".
MIN_DEGREES = 13.0
MAX_DEGREES = 360.0
# A prismatic limit in this range is assumed to be in mm. A symmetric one from 999 up means "no limit".
MIN_MILLIMETRES = 30.0
MAX_MILLIMETRES = 20_000.0
UNLIMITED_TRAVEL = 999.0
# A link's bounding-box diagonal, divided by the distance to its next joint.
MIN_SIZE_RATIO = 0.3
# Relative to the arm's length: the cube root of a link's volume, and a vertex's distance from its origin.
MAX_THICKNESS_RATIO = 0.35
MAX_EXTENT_RATIO = 3.0
MESH_SCALE_ADVICE = "Correct its <mesh> scale: 0.001 for millimetres, 0.01 for centimetres, 0.0254 for inches"


def check_arm_description(urdf: Urdf, tool_link: str, locked: Mapping[str, float]) -> None:
    """Raise `InputError` with every fault in the chain to `tool_link`."""
    chain = urdf.get_chain_to(tool_link)
    arm_joints = list(itertools.dropwhile(lambda joint: joint.kind not in ("revolute", "continuous"), chain))
    arm_length = sum(_get_offset(joint) for joint in arm_joints[1:])
    faults = [
        *_find_detached_links(urdf, chain[0].parent if chain else tool_link),
        *_find_origin_faults(urdf),
        *_find_limit_faults(chain),
        *_find_lock_faults(urdf, locked),
    ]
    if sum(joint.kind in MOVABLE_JOINT_TYPES for joint in arm_joints) > 3:
        # The shapes are measured against the offsets, so they are tested only if those are plausible.
        faults += list(_find_offset_faults(chain, arm_length)) or _find_shape_faults(
            urdf, arm_joints, arm_length
        )
    _raise_for_faults(str(urdf.path), faults)


def check_props(props: Mapping[str, PropModel]) -> None:
    """Raise `InputError` for the first object in the scene that has implausible joint limits."""
    for name, prop in props.items():
        _raise_for_faults(
            f"the object {name}", _find_limit_faults([link.joint for link in prop.links if link.joint])
        )


def _raise_for_faults(source: str, faults: Iterable[str]) -> None:
    if lines := "".join(f"\n  {fault}" for fault in faults):
        raise InputError(f"{source} cannot be simulated as written:{lines}")


def _find_limit_faults(joints: Sequence[UrdfJoint]) -> Iterator[str]:
    """Yield a message for limits that are swapped, in degrees or in millimetres."""
    movable = [joint for joint in joints if joint.kind in MOVABLE_JOINT_TYPES]
    for joint in movable:
        limits = f"joint {joint.name} has lower={joint.lower:g} and upper={joint.upper:g}"
        magnitude = max(abs(joint.lower), abs(joint.upper))
        is_unlimited = joint.lower == -joint.upper and joint.upper >= UNLIMITED_TRAVEL
        if joint.lower > joint.upper:
            yield f"{limits}, so lower is above upper. Swap the limits, or delete both for unlimited travel"
        elif (
            joint.kind == "prismatic" and MIN_MILLIMETRES <= magnitude <= MAX_MILLIMETRES and not is_unlimited
        ):
            yield f"{limits}, which look like millimetres. URDF's unit is metres: divide them by 1000"
    in_degrees = [
        joint
        for joint in movable
        if joint.kind == "revolute" and (_is_degrees(joint.lower) or _is_degrees(joint.upper))
    ]
    # An arm's last joint may turn many times, so it is no evidence by itself.
    if in_degrees and not (len(movable) > 3 and in_degrees[0] is movable[-1]):
        ranges = ", ".join(f"{joint.name} ({joint.lower:g} to {joint.upper:g})" for joint in in_degrees)
        yield (
            f"the limits of {ranges} look like degrees. URDF's unit is radians: multiply lower, upper and "
            'velocity by pi / 180. A joint with no limits takes type="continuous"'
        )


def _is_degrees(angle: float) -> bool:
    if not MIN_DEGREES < abs(angle) <= MAX_DEGREES:
        return False
    is_multiple_of_pi = abs(angle / np.pi - round(angle / np.pi)) < 0.01
    return angle == round(angle) or not is_multiple_of_pi


def _get_offset(joint: UrdfJoint) -> float:
    return float(np.linalg.norm(joint.origin[:3, 3]))


def _find_detached_links(urdf: Urdf, arm_root: str) -> Iterator[str]:
    """Yield a message for extra root links. One with no child, mass or shape, such as `world`, is allowed."""
    parents = {joint.parent for joint in urdf.joints.values()}
    detached = [
        name
        for name in urdf.get_root_links()
        if name != arm_root and (name in parents or urdf.links[name].inertial or urdf.links[name].visuals)
    ]
    if detached:
        names = ", ".join(map(repr, detached))
        yield (
            f"it has {len(detached) + 1} root links, {arm_root!r} and {names}, and URDF allows one. "
            f"Attach {names} with a <joint>, or delete it"
        )


def _find_origin_faults(urdf: Urdf) -> Iterator[str]:
    for owner in (*urdf.xml.findall("joint"), *urdf.xml.findall("link")):
        label = f"an <origin> of {owner.tag} {owner.get('name')}"
        for origin in (
            *owner.findall("origin"),
            *owner.findall("inertial/origin"),
            *owner.findall("collision/origin"),
        ):
            for name, value in origin.items():
                if name not in ORIGIN_ATTRIBUTES and ":" not in name:
                    yield f"{label} has the unknown attribute {name}={value!r}. Use xyz, rpy or quat_xyzw"
            rpy = origin.get("rpy", "")
            if any(_is_degrees(float(word)) for word in rpy.replace(",", " ").split()):
                yield f"{label} has rpy={rpy!r}, which looks like degrees. Multiply it by pi / 180"


def _find_lock_faults(urdf: Urdf, locked: Mapping[str, float]) -> Iterator[str]:
    for name, position in locked.items():
        if (
            (joint := urdf.joints.get(name))
            and joint.lower < joint.upper
            and not joint.lower <= position <= joint.upper
        ):
            yield f"robot.locked.{name} is {position:g}. Give a value from {joint.lower:g} to {joint.upper:g}"


def _find_offset_faults(chain: Sequence[UrdfJoint], arm_length: float) -> Iterator[str]:
    longest = max(chain, key=_get_offset)
    if not MIN_ARM_LENGTH_M < arm_length < MAX_ARM_LENGTH_M or _get_offset(longest) > MAX_MOUNT_OFFSET_M:
        yield (
            f"its joint origins make the arm {arm_length:.4g} m long, and joint {longest.name} is "
            f"{_get_offset(longest):.4g} m from its parent. URDF's unit is metres: convert each <origin> xyz "
            "that is in millimetres, centimetres or inches"
        )


def _find_shape_faults(urdf: Urdf, arm_joints: Sequence[UrdfJoint], arm_length: float) -> Iterator[str]:
    # By link name: its size, and the distance to its next joint.
    mesh_sizes: dict[str, tuple[float, float]] = {}
    undersized: dict[str, None] = {}
    spans = {joint.parent: _get_offset(joint) for joint in arm_joints[1:]}
    for name, link in urdf.links.items():
        if not any(joint is arm_joints[0] for joint in urdf.get_chain_to(name)):
            continue
        if (hull := compute_solid_hull(_get_solid_triangles(link).reshape(-1, 3))) is None:
            continue
        has_mesh = any(isinstance(part.shape, MeshFile) for part in link.collisions or link.visuals)
        density = link.inertial.mass / hull.volume if link.inertial else 0.0
        extent = np.linalg.norm(hull.vertices, axis=1).max()
        is_too_thick = (
            np.cbrt(hull.volume) > MAX_THICKNESS_RATIO * arm_length and density < PLAUSIBLE_DENSITY_RANGE[0]
        )
        if extent > MAX_EXTENT_RATIO * arm_length or (has_mesh and is_too_thick):
            advice = "Sizes and <origin> xyz must be in metres"
            if has_mesh:
                advice = f"{MESH_SCALE_ADVICE}. {advice}"
            yield (
                f"link {name} is {hull.scale:.3g} m across and extends {extent:.3g} m from its origin, "
                f"on an arm {arm_length:.3g} m long. {advice}"
            )
        elif has_mesh and name in spans:
            mesh_sizes[name] = hull.scale, spans[name]
            # A link's origin may lie far along its joint's axis, so its size alone is no evidence.
            if hull.scale < MIN_SIZE_RATIO * spans[name] and density > PLAUSIBLE_DENSITY_RANGE[1]:
                undersized[name] = None
    if len(mesh_sizes) > 2:
        total_size, total_span = np.sum(list(mesh_sizes.values()), axis=0)
        if total_size < MIN_SIZE_RATIO * total_span:
            undersized = dict.fromkeys(mesh_sizes)
    if undersized:
        name = max(undersized, key=spans.__getitem__)
        yield (
            f"the meshes of {', '.join(undersized)} are too small for the arm: {name} is "
            f"{mesh_sizes[name][0]:.3g} m across, and its next joint is {spans[name]:.3g} m away. "
            f"{MESH_SCALE_ADVICE}"
        )


def _get_solid_triangles(link: UrdfLink) -> np.ndarray:
    """Return the triangles that the link's mass would be estimated from."""
    if link.collisions or link.inertial:
        return triangulate_parts(link.collisions, sides=32)
    return get_readable_triangles(link.visuals)
