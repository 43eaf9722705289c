"""Estimates the inertials and joint limits that a description omits or gives implausible values for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import trimesh

from robot_adb.description.arm import Segment
from robot_adb.description.inertia import GRAVITY, Inertial

# Mass divided by convex hull volume, in kg/m^3. The default is typical of a collaborative arm.
DEFAULT_DENSITY = 1300.0
PLAUSIBLE_DENSITY_RANGE = (20.0, 30_000.0)
# A link's principal moments, divided by those of its hull at uniform density and the same mass.
# A thin shell gives about 1.7, and a motor in a light housing much less than 1.
PLAUSIBLE_INERTIA_RATIO_RANGE = (0.1, 2.5)
# For a link with no shape.
MAX_GYRATION_RADIUS_M = 0.6
DEFAULT_GYRATION_RADIUS_M = 0.03
DEFAULT_MASS_KG = 0.1
MIN_PRINCIPAL_MOMENT = 1e-7  # kg m^2
# Velocity limits, in rad/s or m/s. A limit below the minimum is treated as absent.
DEFAULT_ANGULAR_SPEED = 2.0
DEFAULT_LINEAR_SPEED = 0.5
MIN_SPEED = 0.02
# An estimated effort limit covers the weight of the horizontal arm times a safety factor, plus a tip force.
GRAVITY_SAFETY_FACTOR = 1.5
TIP_FORCE_N = 60.0
TOOL_LENGTH_M = 0.3


def repair_inertial(inertial: Inertial | None, hull: trimesh.Trimesh | None) -> tuple[Inertial | None, str]:
    """Validate a link's `inertial` against its convex `hull`.

    Returns:
        The inertial to use, which is None if both arguments are, and a message, or "" if nothing changed.
    """
    if hull is None:
        if inertial is None:
            return None, ""
        moments = np.linalg.eigvalsh(inertial.inertia)
        if moments[0] >= -1e-12 and moments[2] <= inertial.mass * MAX_GYRATION_RADIUS_M**2:
            return inertial, ""
        return create_default_inertial(
            inertial.mass, inertial.centre
        ), "inertia is implausible for its mass, so a default is used"
    uniform = Inertial(hull.volume, hull.center_mass, hull.moment_inertia)
    if (
        inertial is None
        or not PLAUSIBLE_DENSITY_RANGE[0] < inertial.mass / hull.volume < PLAUSIBLE_DENSITY_RANGE[1]
    ):
        mass = DEFAULT_DENSITY * hull.volume
        fault = (
            "it has no mass"
            if inertial is None
            else f"a mass of {inertial.mass:g} kg is implausible for its volume"
        )
        estimate = Inertial(mass, uniform.centre, DEFAULT_DENSITY * uniform.inertia)
        return estimate, f"{fault}, so {mass:.2g} kg is estimated from its shape"
    uniform = replace(uniform, mass=inertial.mass, inertia=uniform.inertia * inertial.mass / hull.volume)
    if np.linalg.norm(inertial.centre - uniform.centre) > hull.scale + 0.05:
        return uniform, "centre of mass is far outside its shape, so it and the inertia are estimated"
    ratios = np.linalg.eigvalsh(inertial.inertia) / np.linalg.eigvalsh(uniform.inertia)
    if ratios.min() < PLAUSIBLE_INERTIA_RATIO_RANGE[0] or ratios.max() > PLAUSIBLE_INERTIA_RATIO_RANGE[1]:
        estimate = replace(inertial, inertia=uniform.inertia)
        return estimate, "inertia is implausible for its size, so it is estimated from its shape"
    return inertial, ""


def create_default_inertial(mass: float, centre: np.ndarray) -> Inertial:
    """Return an isotropic inertial for a link that has no shape."""
    return Inertial(mass, centre, mass * DEFAULT_GYRATION_RADIUS_M**2 * np.eye(3))


def estimate_effort_limit(segments: Sequence[Segment]) -> float:
    """Return an effort limit for the joint of `segments[0]`, which supports all of `segments`."""
    joint_distances = np.cumsum([0.0, *(np.linalg.norm(segment.origin[:3, 3]) for segment in segments[1:])])
    weights = GRAVITY * np.array([segment.inertial.mass for segment in segments])
    if segments[0].prismatic:
        return float(GRAVITY_SAFETY_FACTOR * weights.sum() + TIP_FORCE_N)
    lever_arms = joint_distances + [np.linalg.norm(segment.inertial.centre) for segment in segments]
    return float(
        GRAVITY_SAFETY_FACTOR * weights @ lever_arms + TIP_FORCE_N * (joint_distances[-1] + TOOL_LENGTH_M)
    )


def repair_joint_limits(segments: Sequence[Segment], repairs: list[str]) -> list[Segment]:
    """Return `segments` with invalid effort, velocity and position limits replaced. Appends to `repairs`."""
    repaired_segments = []
    for index, segment in enumerate(segments):
        if not segment.effort > 0:
            segment = replace(segment, effort=estimate_effort_limit(segments[index:]))
            repairs.append(
                f"{segment.joint}: it has no effort limit, so {segment.effort:.3g} is estimated from its load"
            )
        if not segment.speed > MIN_SPEED:
            segment = replace(
                segment, speed=DEFAULT_LINEAR_SPEED if segment.prismatic else DEFAULT_ANGULAR_SPEED
            )
            repairs.append(f"{segment.joint}: it has no velocity limit, so it gets {segment.speed:g}")
        if not segment.lower < segment.upper:
            segment = replace(segment, lower=-np.inf, upper=np.inf)
            repairs.append(f"{segment.joint}: its position limits are an empty range, so they are ignored")
        repaired_segments.append(segment)
    return repaired_segments
