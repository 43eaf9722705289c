"""Cross-sections of assembled parts, with their collision shapes drawn over their meshes."""

from collections.abc import Sequence

import numpy as np
import trimesh
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from robot_adb.description.meshes import triangulate_parts
from robot_adb.description.shapes import Hull, Part
from robot_adb.envs.task import CrossSection

COLOURS = ("tab:orange", "tab:blue")
DPI = 100
# A plane exactly through vertices would give an ambiguous section.
PLANE_OFFSET = 1.7e-6


def render_cross_sections(section: CrossSection, width: int, height: int) -> np.ndarray:
    """Return a (height, width, 3) RGB image of two vertical sections and a horizontal one, in millimetres."""
    figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI, layout="constrained")
    planes = {1: 0.0, 0: 0.0, 2: section.height}
    for axes, (axis, level) in zip(figure.subplots(1, len(planes)), planes.items(), strict=True):
        for (name, (triangles, pieces)), colour in zip(section.parts.items(), COLOURS, strict=False):
            mesh_lines = _slice_triangles(triangles, axis, level)
            piece_lines = _slice_triangles(_triangulate_pieces(pieces), axis, level)
            axes.add_collection(LineCollection(mesh_lines, color=colour, linewidth=3, alpha=0.5, label=name))
            axes.add_collection(
                LineCollection(piece_lines, color="black", linewidth=0.5, label="collision shapes")
            )
        axes.set(title=f"{'xyz'[axis]} = {1000 * level:.3g} mm", aspect="equal", adjustable="datalim")
        axes.autoscale()
    handles = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=3, frameon=False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[:, :, :3]


def _triangulate_pieces(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return triangulate_parts(Part(Hull(points)) for points in pieces)


def _slice_triangles(triangles: np.ndarray, axis: int, level: float) -> list[np.ndarray]:
    """Return the segments, in millimetres, where the triangles cross the plane `axis` = `level`."""
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles), process=False)
    normal = np.eye(3)[axis]
    segments = trimesh.intersections.mesh_plane(mesh, normal, normal * (level + PLANE_OFFSET))
    return list(1000 * np.delete(segments, axis, axis=2))
