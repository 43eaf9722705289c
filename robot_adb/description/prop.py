"""The model of an object in a task's scene. It is plain data, so it can be sent to worker processes."""

from dataclasses import dataclass

from robot_adb.description.elements import UrdfJoint
from robot_adb.description.inertia import Inertial
from robot_adb.description.shapes import Part


@dataclass(frozen=True, eq=False)
class PropLink:
    """One link. `parent` is an index into `PropModel.links`. The root has parent -1 and no joint."""

    name: str
    parent: int
    joint: UrdfJoint | None
    inertial: Inertial | None
    collisions: list[Part]
    visuals: list[Part]
    friction: float


@dataclass(frozen=True, eq=False)
class PropModel:
    """A tree of links, with parents before children. If the root has no mass, it is fixed."""

    links: list[PropLink]
    repairs: list[str]
