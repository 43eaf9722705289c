"""Heuristics for an arm's tool link, and for the tool's direction and offset."""

import re
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from robot_adb.description.arm import Arm
from robot_adb.description.elements import MOVABLE_JOINT_TYPES
from robot_adb.description.meshes import get_readable_triangles
from robot_adb.description.urdf import Urdf

_TOOL_LINK_NAME = re.compile(
    r"tool|flange|tcp|end_?effector|(^|[^a-z])ee(f|$|[^a-z])|hand|gripper", re.IGNORECASE
)
_ACCESSORY_LINK_NAME = re.compile(
    r"finger|knuckle|jaw|mover|pad|camera|optical|depth|color|prop", re.IGNORECASE
)
MAX_CANDIDATE_COUNT = 6
# A smaller offset is not used as evidence of the tool's direction.
MIN_OFFSET_M = 0.005


class _Candidate(NamedTuple):
    link: str
    has_tool_name: bool
    joint_count: int
    depth: int


def list_tool_link_candidates(urdf: Urdf) -> list[tuple[str, int]]:
    """Return (link name, number of joints that move it) for each candidate, most likely first."""
    candidates = []
    for link in urdf.links:
        chain = urdf.get_chain_to(link)
        joint_count = sum(joint.kind in MOVABLE_JOINT_TYPES for joint in chain)
        is_accessory = any(joint.mimic or _ACCESSORY_LINK_NAME.search(joint.child) for joint in chain)
        if joint_count and not is_accessory:
            candidates.append(_Candidate(link, bool(_TOOL_LINK_NAME.search(link)), joint_count, len(chain)))
    max_joint_count = max((candidate.joint_count for candidate in candidates), default=0)
    # The longest chain may end in a gripper's motor, so a link named like a tool may have one joint fewer.
    candidates = [
        candidate
        for candidate in candidates
        if candidate.joint_count >= (max_joint_count - 1 if candidate.has_tool_name else max_joint_count)
    ]
    candidates.sort(key=attrgetter("has_tool_name", "joint_count", "depth"), reverse=True)
    return [(candidate.link, candidate.joint_count) for candidate in candidates[:MAX_CANDIDATE_COUNT]]


def estimate_tool_axis(arm: Arm) -> np.ndarray:
    """Return the (3,) direction out of the arm in the tool link's frame. Vendors share no convention."""
    segment = arm.segments[-1]
    segment_to_tool = arm.flange[:3, :3].T
    # Positions are in the last segment's frame, where the last joint rotates about z.
    wrist = np.linalg.inv(segment.origin)[:3, 3]
    centre = (
        segment.inertial.centre
        if segment.hull is None
        else (segment.hull.points.min(0) + segment.hull.points.max(0)) / 2
    )
    tool_position = arm.flange[:3, 3] if np.linalg.norm(arm.flange[:3, 3]) > MIN_OFFSET_M else centre
    axial_offset = next(
        (z for z in (tool_position[2] - wrist[2], centre[2] - wrist[2]) if abs(z) > MIN_OFFSET_M), 0.0
    )
    radial_offset = np.hypot(*tool_position[:2])
    if radial_offset > max(3 * MIN_OFFSET_M, abs(axial_offset)):
        # The last joint's axis is perpendicular to the tool, so take the nearest axis of the tool link.
        direction = segment_to_tool @ (tool_position * (1, 1, 0))
        return np.sign(direction) * (np.abs(direction) == np.abs(direction).max())
    return segment_to_tool[:, 2] * (np.sign(axial_offset) or np.sign(segment_to_tool[2, 2]) or 1.0)


def compute_tool_offset(arm: Arm, axis: np.ndarray) -> float:
    """Return how far the last segment extends past the tool link along the unit vector `axis`, in m.

    Visual shapes are included, because fingers often have no collision shape.
    """
    segment = arm.segments[-1]
    visual_points = get_readable_triangles(segment.visuals).reshape(-1, 3)
    points = visual_points if segment.hull is None else np.concatenate([segment.hull.points, visual_points])
    return float(((points - arm.flange[:3, 3]) @ arm.flange[:3, :3] @ axis).max(initial=0))
