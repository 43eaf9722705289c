"""Matches a link's visual meshes to its frame, and reports those that cannot be drawn."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from robot_adb.description.elements import UrdfLink
from robot_adb.description.mesh_formats import VISUAL_FORMATS
from robot_adb.description.meshes import get_readable_triangles, read_mesh
from robot_adb.description.shapes import MeshFile, Part, pose
from robot_adb.errors import InputError

Y_UP_TO_Z_UP = pose(rotation=[[1, 0, 0], [0, 0, -1], [0, 1, 0]])


def orient_glb_visuals(link: UrdfLink) -> list[Part]:
    """Return `link.visuals`, with GLB meshes taken as Y-up if that fits the collision shapes better.

    glTF specifies Y-up, but many robot descriptions store their GLB meshes in the link's own axes.
    """
    is_glb = [
        isinstance(part.shape, MeshFile) and part.shape.path.suffix.lower() == ".glb" for part in link.visuals
    ]
    if not any(is_glb) or not len(collision_triangles := get_readable_triangles(link.collisions)):
        return link.visuals
    rotated = [
        replace(part, pose=part.pose @ Y_UP_TO_Z_UP) if rotate else part
        for part, rotate in zip(link.visuals, is_glb, strict=True)
    ]

    def compute_bounds_error(visuals: list[Part]) -> float:
        if not len(triangles := get_readable_triangles(visuals)):
            return np.inf
        errors = [bound(triangles, (0, 1)) - bound(collision_triangles, (0, 1)) for bound in (np.min, np.max)]
        return float(np.abs(errors).sum())

    return min(link.visuals, rotated, key=compute_bounds_error)


def list_unreadable_visuals(visuals: Iterable[Part]) -> Iterator[str]:
    """Yield a message for each mesh that fails to parse."""
    for path in dict.fromkeys(part.shape.path for part in visuals if isinstance(part.shape, MeshFile)):
        try:
            read_mesh(path, VISUAL_FORMATS)
        except (InputError, OSError) as error:
            yield f"a visual mesh is not drawn: {error}"
