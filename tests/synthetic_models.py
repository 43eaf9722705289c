"""Generates URDF text for small arms, and meshes for pegs and sockets."""

from itertools import pairwise

import numpy as np
import trimesh

# Each joint's axis, and the length of the link after it, as a fraction of the arm's size.
CHAINS = {
    "five": [("0 0 1", 0.15), ("0 1 0", 0.42), ("0 1 0", 0.42), ("0 1 0", 0.1), ("0 0 1", 0.06)],
    "five, no roll": [("0 0 1", 0.15), ("0 1 0", 0.42), ("0 1 0", 0.42), ("0 1 0", 0.08), ("1 0 0", 0.08)],
    "six": [
        ("0 0 1", 0.25),
        ("0 1 0", 0.45),
        ("0 1 0", 0.15),
        ("0 0 1", 0.3),
        ("0 1 0", 0.07),
        ("0 0 1", 0.03),
    ],
    "seven": [
        ("0 0 1", 0.3),
        ("0 1 0", 0.2),
        ("0 0 1", 0.25),
        ("0 1 0", 0.2),
        ("0 0 1", 0.25),
        ("0 1 0", 0.07),
        ("0 0 1", 0.03),
    ],
}


def create_arm_urdf(chain="six", size=0.8, effort=0, rail=False, tool_rpy="0 0 0", radius_scale=1):
    """Return a URDF with no inertials. Its links are cylinders along z, and its tool link is `tool0`."""
    elements = ['<link name="base"/>']
    parent = "base"
    parent_length = 0
    joints = [("0 1 0", 0.02), *CHAINS[chain]] if rail else CHAINS[chain]
    for index, (axis, length_fraction) in enumerate(joints):
        is_rail = rail and index == 0
        kind = "prismatic" if is_rail else "revolute"
        limit = 0.3 if is_rail else 2.7
        kind = "continuous" if axis == "0 0 1" and chain == "seven" else kind
        radius = size * (0.07 - 0.007 * index) * (radius_scale if index < 4 else 1)
        cylinder = f'<cylinder radius="{radius}" length="{size * length_fraction}"/>'
        elements.append(f"""<link name="l{index}"><collision>
            <origin xyz="0 0 {size * length_fraction / 2}"/><geometry>{cylinder}</geometry></collision></link>
          <joint name="j{index}" type="{kind}"><parent link="{parent}"/><child link="l{index}"/>
            <origin xyz="0 0 {parent_length}"/><axis xyz="{axis}"/>
            <limit lower="{-limit}" upper="{limit}" effort="{effort}" velocity="0"/></joint>""")
        parent = f"l{index}"
        parent_length = size * length_fraction
    elements.append(f"""<link name="tool0"/><joint name="flange" type="fixed"><parent link="{parent}"/>
        <child link="tool0"/><origin xyz="0 0 {parent_length}" rpy="{tool_rpy}"/></joint>""")
    return f'<robot name="synthetic">{"".join(elements)}</robot>'


def create_circle(diameter, sides=96):
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    return diameter / 2 * np.column_stack([np.cos(angles), np.sin(angles)])


def create_rectangle(length, width):
    return np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * (length / 2, width / 2)


def create_lofted_mesh(*rings):
    """Return the mesh through (outline, z) rings that all have the same number of vertices."""
    loops = [np.insert(outline, 2, z, axis=1) for outline, z in rings]
    faces = []
    for lower, upper in pairwise(loops):
        lower_next = np.roll(lower, -1, axis=0)
        upper_next = np.roll(upper, -1, axis=0)
        faces += [np.stack([lower, lower_next, upper_next], 1), np.stack([lower, upper_next, upper], 1)]
    return trimesh.Trimesh(**trimesh.triangles.to_kwargs(np.concatenate(faces)))


def create_peg_mesh(outline, length=0.06):
    return create_lofted_mesh((0 * outline, 0), (outline, 0), (outline, length), (0 * outline, length))


def create_socket_mesh(outline, mouth=None, chamfer=0.0, depth=0.02, floor=False):
    """Return a block with a bore that narrows from `mouth` to `outline` over the depth `chamfer`."""
    outside = 3 * outline
    mouth = outline if mouth is None else mouth
    bottom = [(0 * outline, -0.004), (outside, -0.004)] if floor else [(outline, 0), (outside, 0)]
    inside = [(mouth, depth), (outline, depth - chamfer), (outline, 0)]
    if floor:
        inside.append((0 * outline, 0))
    return create_lofted_mesh(*bottom, (outside, depth), *inside)
