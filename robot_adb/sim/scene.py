"""The description of one environment's scene. It is plain data, which any engine can build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from robot_adb.control.mount import MountedArm
from robot_adb.description.prop import PropModel
from robot_adb.description.shapes import Part

# Bullet's default of 1 mm would act as a chamfer on every solid.
DEFAULT_EDGE_RADIUS = 1e-4
MAX_STATIC_BODIES = 24


@dataclass(frozen=True, eq=False)
class StaticBody:
    """Convex parts that move only between episodes.

    friction   is multiplied by the other surface's, which is 1 for the arm and the tool
    tool_only  if true, the arm's links and the props pass through it
    """

    parts: Sequence[Part]
    friction: float
    tool_only: bool = False


@dataclass(frozen=True, eq=False)
class SceneSpec:
    """`edge_radius` is the most by which an engine may round an edge."""

    arm: MountedArm
    static_bodies: Mapping[str, StaticBody]
    props: Mapping[str, PropModel]
    physics_hz: int
    solver_iterations: int
    edge_radius: float = DEFAULT_EDGE_RADIUS

    @property
    def colliding_segments(self) -> list[bool]:
        """A first revolute segment rotates in place just above the table, so testing it only costs time."""
        return [bool(index or segment.prismatic) for index, segment in enumerate(self.arm.arm.segments)]
