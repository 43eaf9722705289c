"""Mass properties of rigid bodies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

GRAVITY = 9.81


@dataclass(frozen=True, eq=False)
class Inertial:
    """Mass (kg), centre of mass (m) and the 3x3 inertia about that centre (kg m^2), in one frame."""

    mass: float
    centre: np.ndarray
    inertia: np.ndarray

    def transform(self, pose: np.ndarray) -> Inertial:
        """Return this inertial moved by the (4, 4) `pose`."""
        rotation = pose[:3, :3]
        return Inertial(self.mass, rotation @ self.centre + pose[:3, 3], rotation @ self.inertia @ rotation.T)

    def compute_principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (3,) principal moments, and the (3, 3) rotation whose columns are their axes."""
        moments, axes = np.linalg.eigh(self.inertia)
        return moments, axes * np.sign(np.linalg.det(axes))


def combine_inertials(bodies: Sequence[Inertial]) -> Inertial:
    """Return the inertial of `bodies` fixed together, by the parallel-axis theorem."""
    mass = sum(body.mass for body in bodies)
    centre = np.sum([body.mass * body.centre for body in bodies], axis=0) / mass
    inertia = np.zeros((3, 3))
    for body in bodies:
        offset = body.centre - centre
        inertia += body.inertia + body.mass * (offset @ offset * np.eye(3) - np.outer(offset, offset))
    return Inertial(mass, centre, inertia)


def compute_cylinder_inertial(radius: float, length: float, density: float) -> Inertial:
    """Return the inertial of a solid cylinder along z, centred on the origin."""
    mass = density * np.pi * radius**2 * length
    transverse_moment = mass * (3 * radius**2 + length**2) / 12
    return Inertial(mass, np.zeros(3), np.diag([transverse_moment, transverse_moment, mass * radius**2 / 2]))
