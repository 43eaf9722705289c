"""Follows <mimic> references between joints."""

from collections.abc import Container, Mapping

from robot_adb.description.elements import UrdfJoint


def resolve_mimic(
    joints: Mapping[str, UrdfJoint], name: str, independent: Container[str] = ()
) -> tuple[str, float, float]:
    """Return (leader, multiplier, offset), such that joint `name` is at multiplier * leader + offset.

    The leader mimics none of `joints`, or is in `independent`. In a cycle, it is the name that sorts first.
    """
    multiplier = 1.0
    offset = 0.0
    visited: dict[str, tuple[str, float, float]] = {}
    while name not in independent and (mimic := joints[name].mimic) and mimic[0] in joints:
        if name in visited:
            names = list(visited)
            cycle = names[names.index(name) :]
            return visited[min(cycle)]
        visited[name] = name, multiplier, offset
        offset += multiplier * mimic[2]
        multiplier *= mimic[1]
        name = mimic[0]
    return name, multiplier, offset
