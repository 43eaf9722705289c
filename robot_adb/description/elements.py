"""Parses the <link> and <joint> elements of a URDF document."""

import math
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from robot_adb.description.inertia import Inertial
from robot_adb.description.shapes import DEFAULT_COLOUR, Box, Colour, Cylinder, MeshFile, Part, Sphere, pose
from robot_adb.errors import InputError, create_unknown_name_error

MOVABLE_JOINT_TYPES = ("revolute", "continuous", "prismatic")
ROTATION_TOLERANCE_RAD = 0.01


@dataclass(frozen=True)
class UrdfLink:
    """A <link>. `inertial` is None if its mass is absent or not positive."""

    inertial: Inertial | None
    collisions: list[Part]
    visuals: list[Part]
    friction: float


@dataclass(frozen=True)
class UrdfJoint:
    """A <joint>.

    Attributes:
        kind: The `type` attribute.
        origin: (4, 4) pose of the child link in the parent link, at position zero.
        axis: (3,) unit vector in the child link's frame.
        soft_limits: The range of <safety_controller>, if it is narrower than `lower` to `upper`.
        mimic: The leading joint's name, the multiplier and the offset.
    """

    name: str
    kind: str
    parent: str
    child: str
    origin: np.ndarray
    axis: np.ndarray
    lower: float
    upper: float
    soft_limits: tuple[float, float] | None
    effort: float
    speed: float
    damping: float
    friction: float
    mimic: tuple[str, float, float] | None

    @property
    def default_position(self) -> float:
        """The position nearest to zero within the limits."""
        return statistics.median((self.lower, 0.0, self.upper))

    def compute_transform(self, position: float) -> np.ndarray:
        """Return the (4, 4) transform of the joint at `position`, in rad or m."""
        if self.kind == "prismatic":
            return pose(position * self.axis)
        return pose(rotation=Rotation.from_rotvec(position * self.axis).as_matrix())


def _get_child(element: Element, tag: str) -> Element:
    """Return the child `tag`, or an empty element, because most URDF children are optional."""
    child = element.find(tag)
    return Element(tag) if child is None else child


def _parse_numbers(element: Element, attribute: str, default: str = "0 0 0") -> tuple:
    """Parse an attribute that holds as many numbers as `default`."""
    text = element.get(attribute) or default
    count = len(default.split())
    try:
        numbers = tuple(map(float, text.replace(", ", " ").split()))
    except ValueError:
        numbers = ()
    # A limit may be infinite.
    if len(numbers) != count or any(
        math.isnan(number) or (math.isinf(number) and element.tag not in ("limit", "safety_controller"))
        for number in numbers
    ):
        noun = "numbers" if count > 1 else "number"
        raise InputError(f"<{element.tag}> needs {count} {noun} in {attribute}, not {text!r}")
    return numbers


def _parse_number(element: Element, attribute: str, default: float = 0.0) -> float:
    return _parse_numbers(element, attribute, str(default))[0]


def _parse_origin(element: Element) -> np.ndarray:
    origin = _get_child(element, "origin")
    rotation = Rotation.from_euler("xyz", _parse_numbers(origin, "rpy"))
    if text := origin.get("quat_xyzw"):
        if not any(quaternion := _parse_numbers(origin, "quat_xyzw", "0 0 0 1")):
            raise InputError(f"<origin> needs a unit quaternion in quat_xyzw, not {text!r}")
        euler_rotation = rotation
        rotation = Rotation.from_quat(quaternion)
        if origin.get("rpy") and not rotation.approx_equal(euler_rotation, atol=ROTATION_TOLERANCE_RAD):
            raise InputError(
                f"<origin> has rpy={origin.get('rpy')!r} and quat_xyzw={text!r}, which differ. Delete one"
            )
    return pose(_parse_numbers(origin, "xyz"), rotation.as_matrix())


def parse_colours(robot: Element) -> dict[str | None, Colour | None]:
    """Return the colour of each named material."""
    return {
        material.get("name"): _parse_colour(material)
        for material in robot.iter("material")
        if _parse_colour(material)
    }


def _parse_colour(material: Element) -> Colour | None:
    try:
        return _parse_numbers(material.findall("color")[0], "rgba", "1 1 1 1")
    except IndexError, InputError:
        return None


def parse_link(link: Element, colours: dict[str | None, Colour | None]) -> UrdfLink:
    def parse_parts(tag: str) -> list[Part]:
        parts = []
        for element in link.findall(tag):
            material = _get_child(element, "material")
            colour = _parse_colour(material) or colours.get(material.get("name"))
            if (shape := element.find("geometry/*")) is not None:
                parts += [
                    replace(part, colour=colour).transform(_parse_origin(element))
                    for part in _parse_shape(shape)
                ]
        return parts

    collisions = parse_parts("collision")
    visuals = parse_parts("visual") or [replace(part, colour=DEFAULT_COLOUR) for part in collisions]
    friction = _parse_number(_get_child(_get_child(link, "contact"), "lateral_friction"), "value", 1.0)
    return UrdfLink(_parse_inertial(_get_child(link, "inertial")), collisions, visuals, max(friction, 0.0))


def _parse_inertial(inertial: Element) -> Inertial | None:
    mass = _parse_number(_get_child(inertial, "mass"), "value")
    if mass <= 0:
        return None
    inertia = _get_child(inertial, "inertia")
    tensor = [[_parse_number(inertia, "i" + "".join(sorted(a + b))) for a in "xyz"] for b in "xyz"]
    return Inertial(mass, np.zeros(3), np.array(tensor)).transform(_parse_origin(inertial))


def _parse_shape(shape: Element) -> list[Part]:
    match shape.tag:
        case "box":
            return [Part(Box(_parse_numbers(shape, "size")))]
        case "cylinder":
            return [Part(Cylinder(_parse_number(shape, "radius"), _parse_number(shape, "length")))]
        case "capsule":
            radius = _parse_number(shape, "radius")
            length = _parse_number(shape, "length")
            caps = [Part(Sphere(radius), pose((0, 0, z))) for z in (-length / 2, length / 2)]
            return [Part(Cylinder(radius, length)), *caps] if length else caps[:1]
        case "sphere":
            return [Part(Sphere(_parse_number(shape, "radius")))]
        case "mesh":
            is_uniform = len(shape.get("scale", "").split()) == 1
            scale = (
                _parse_numbers(shape, "scale", "1") * 3
                if is_uniform
                else _parse_numbers(shape, "scale", "1 1 1")
            )
            return [Part(MeshFile(Path(shape.attrib["filename"]), scale))]
    raise create_unknown_name_error("geometry", shape.tag, ["box", "cylinder", "capsule", "sphere", "mesh"])


def _parse_soft_limits(controller: Element, lower: float, upper: float) -> tuple[float, float] | None:
    soft_lower = max(lower, _parse_number(controller, "soft_lower_limit", -np.inf))
    soft_upper = min(upper, _parse_number(controller, "soft_upper_limit", np.inf))
    # Exporters write an empty range for limits that were not filled in.
    if soft_lower >= soft_upper or (soft_lower, soft_upper) == (lower, upper):
        return None
    return soft_lower, soft_upper


def parse_joint(joint: Element) -> UrdfJoint:
    name = joint.attrib["name"]
    kind = joint.attrib["type"]
    if kind not in (valid_kinds := [*MOVABLE_JOINT_TYPES, "fixed", "floating", "planar"]):
        raise create_unknown_name_error(f"type of joint {name}:", kind, valid_kinds)
    limit, dynamics, mimic = (_get_child(joint, tag) for tag in ("limit", "dynamics", "mimic"))
    axis = np.array(
        _parse_numbers(_get_child(joint, "axis"), "xyz", "1 0 0")
        if kind in MOVABLE_JOINT_TYPES
        else (1.0, 0, 0)
    )
    if not axis.any():
        raise InputError(f"joint {name} has an axis of length zero")
    leader = mimic.get("joint")
    lower = -np.inf
    upper = np.inf
    if kind != "continuous" and (limit.get("lower") or limit.get("upper")):
        lower = _parse_number(limit, "lower")
        upper = _parse_number(limit, "upper")
    return UrdfJoint(
        name=name,
        kind=kind,
        parent=_get_child(joint, "parent").attrib["link"],
        child=_get_child(joint, "child").attrib["link"],
        origin=_parse_origin(joint),
        axis=axis / np.linalg.norm(axis),
        lower=lower,
        upper=upper,
        soft_limits=_parse_soft_limits(_get_child(joint, "safety_controller"), lower, upper),
        effort=_parse_number(limit, "effort"),
        speed=_parse_number(limit, "velocity"),
        damping=_parse_number(dynamics, "damping"),
        friction=_parse_number(dynamics, "friction"),
        mimic=(leader, _parse_number(mimic, "multiplier", 1), _parse_number(mimic, "offset"))
        if leader
        else None,
    )
