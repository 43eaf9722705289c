"""Variants of descriptions and meshes that exporters, editors and version control produce."""

import re

import numpy as np
import pytest
import synthetic_models
import trimesh

from robot_adb import InputError
from robot_adb.description.build import build_arm
from robot_adb.description.bundle import bundle_description
from robot_adb.description.meshes import get_readable_triangles, read_mesh, triangulate_parts
from robot_adb.description.urdf import read_urdf

BOX = trimesh.creation.box((0.1, 0.2, 0.3))
BINARY_STL = BOX.export(file_type="stl")
ASCII_STL = BOX.export(file_type="stl_ascii")
OBJ = BOX.export(file_type="obj", header=None).strip()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 684\n"
XACRO = '<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'


def write_file(path, contents):
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def load_arm(path, locked=None):
    return build_arm(read_urdf(path), "tool0", rotor_inertia=0, locked=locked or {}, efforts={}, speeds={})


def get_extents(triangles):
    return np.ptp(triangles.reshape(-1, 3), axis=0)


def create_mesh_element(tag, filename):
    return f'<{tag}><geometry><mesh filename="{filename}"/></geometry></{tag}>'


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("windows-1252.obj", f"# Größe geändert\n{OBJ}".encode("cp1252")),
        ("bom.obj", OBJ.encode("utf-8-sig")),
        ("tabs.obj", OBJ.replace(" ", "\t").replace("\n", "\n  ")),
        ("utf-16.stl", ASCII_STL.encode("utf-16")),
        ("padded.stl", BINARY_STL + b"\r\n"),
        ("zero-count.stl", BINARY_STL[:80] + bytes(4) + BINARY_STL[84:]),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_mesh_variant_loads_all_triangles(tmp_path, name, contents):
    (mesh,) = read_mesh(write_file(tmp_path / name, contents))
    assert mesh.triangles == pytest.approx(BOX.triangles)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (BINARY_STL[:400], "truncated.*declares 12 triangles.*hold 6"),
        (ASCII_STL + ASCII_STL[:600], "truncated.*endsolid"),
        (LFS_POINTER, "Git LFS pointer"),
        ("\n<!DOCTYPE html><html></html>", "HTML page"),
    ],
    ids=["binary", "ascii", "lfs", "html"],
)
def test_incomplete_mesh_error_names_the_cause(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        read_mesh(write_file(tmp_path / "part.stl", contents))


def test_collada_ignores_broken_material_and_rejects_broken_geometry(tmp_path):
    pieces = [BOX, BOX.copy().apply_translation((0, 0, 1))]
    text = trimesh.exchange.dae.export_collada(pieces).decode()
    unbound = re.sub(r'(<instance_material [^>]*target=")#', r"\1#undefined", text, count=1)
    assert unbound != text
    meshes = read_mesh(write_file(tmp_path / "material.dae", unbound))
    assert get_extents(np.concatenate([mesh.triangles for mesh in meshes]))[2] == pytest.approx(1.3)
    malformed = text.replace("<p>", "<p>corrupt ", 1)
    with pytest.raises(InputError, match=r"geometry .* is malformed"):
        read_mesh(write_file(tmp_path / "geometry.dae", malformed))


@pytest.mark.parametrize(
    ("encoding", "suffix"), [("Shift_JIS", "urdf"), ("Shift_JIS", "xacro"), ("UTF-16", "urdf")]
)
def test_description_is_decoded_and_its_bundled_copy_has_the_same_names(tmp_path, encoding, suffix):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + synthetic_models.create_arm_urdf().replace(
        '"j2"', '"ひじ関節"'
    )
    path = write_file(tmp_path / f"arm.{suffix}", text.encode(encoding))
    for description in (path, bundle_description(path, tmp_path / "files", {}, {})):
        assert load_arm(description).segments[2].joint == "ひじ関節"


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("arm.xml", "<mujoco><worldbody/></mujoco>", "MJCF"),
        ("arm.sdf", '<sdf><model><link name="a"/></model></sdf>', "SDF"),
        ("arm.srdf", '<robot><group name="a"/></robot>', "SRDF"),
        ("arm.usda", "#usda 1.0", "USD"),
        ("arm.urdf", LFS_POINTER.decode(), "Git LFS"),
    ],
)
def test_other_format_is_named(tmp_path, name, contents, message):
    with pytest.raises(InputError, match=message):
        read_urdf(write_file(tmp_path / name, contents))


def test_declaration_with_version_zero_is_accepted(tmp_path):
    path = write_file(tmp_path / "arm.urdf", '<?xml version="0.0" ?>' + synthetic_models.create_arm_urdf())
    assert len(load_arm(path).segments) == 6


def test_xacro_argument_must_be_declared_or_read(tmp_path):
    body = """<xacro:arg name="arm_type" default="small"/><link name="$(arg arm_type)"/>
        <xacro:if value="0"><link name="$(arg gripper)"/></xacro:if>"""
    path = write_file(tmp_path / "arm.xacro", XACRO.format(body))
    assert list(read_urdf(path, {"arm_type": "large", "gripper": "none"}).links) == ["large"]
    with pytest.raises(InputError, match=r"unknown xacro argument 'type'.*arm_type, gripper"):
        read_urdf(path, {"type": "large"})


def test_quaternion_origin_equals_its_rpy(tmp_path):
    expected = load_arm(
        write_file(tmp_path / "rpy.urdf", synthetic_models.create_arm_urdf(tool_rpy=f"{np.pi / 2} 0 0"))
    )
    text = synthetic_models.create_arm_urdf().replace('rpy="0 0 0"', 'quat_xyzw="0.7071068 0 0 0.7071068"')
    assert load_arm(write_file(tmp_path / "quat.urdf", text)).flange == pytest.approx(expected.flange)
    with pytest.raises(InputError, match="which differ"):
        read_urdf(write_file(tmp_path / "both.urdf", text.replace("quat_xyzw", 'rpy="0 1 0" quat_xyzw')))


@pytest.mark.parametrize("contents", [bytes(80), bytes(84), b"solid frame\r\nendsolid frame\r\n"], ids=len)
def test_link_with_an_empty_mesh_is_a_frame(tmp_path, contents):
    write_file(tmp_path / "frame.STL", contents)
    link = f'<link name="tool0">{create_mesh_element("collision", "frame.STL")}</link>'
    arm = load_arm(
        write_file(
            tmp_path / "arm.urdf", synthetic_models.create_arm_urdf().replace('<link name="tool0"/>', link)
        )
    )
    assert "tool0: its collision mesh is ignored, because frame.STL has no triangles" in arm.repairs
    assert "tool0: no mass or shape, so it is treated as a frame" in arm.repairs


def test_visual_shapes_give_mass_and_hull_when_there_are_no_others(tmp_path):
    expected = load_arm(write_file(tmp_path / "collisions.urdf", synthetic_models.create_arm_urdf()))
    arm = load_arm(
        write_file(
            tmp_path / "visuals.urdf", synthetic_models.create_arm_urdf().replace("collision>", "visual>")
        )
    )
    for segment, expected_segment in zip(arm.segments, expected.segments, strict=True):
        assert segment.inertial.mass == pytest.approx(expected_segment.inertial.mass, rel=0.01)
        assert get_extents(segment.hull.points) == pytest.approx(
            get_extents(expected_segment.hull.points), abs=0.002
        )


@pytest.mark.parametrize(
    ("name", "contents", "expected_scale"),
    [
        ("z-up.glb", BOX.export(file_type="glb"), 1),
        ("y-up.glb", trimesh.creation.box((0.1, 0.3, 0.2)).export(file_type="glb"), 1),
        ("unsupported.fbx", b"Kaydara FBX Binary", 1.1),
        ("pointer.dae", LFS_POINTER, 1.1),
    ],
    ids=["z-up", "y-up", "unsupported", "lfs"],
)
def test_visual_mesh_is_drawn_or_replaced_by_the_collision_shape(tmp_path, name, contents, expected_scale):
    write_file(tmp_path / name, contents)
    collision = '<collision><geometry><box size="0.11 0.22 0.33"/></geometry></collision>'
    link = f'<link name="base">{collision}{create_mesh_element("visual", name)}</link>'
    path = write_file(
        tmp_path / "arm.urdf", synthetic_models.create_arm_urdf().replace('<link name="base"/>', link)
    )
    assert any(name in repair for repair in load_arm(path).repairs) == (expected_scale != 1)
    for description in (path, bundle_description(path, tmp_path / "files", {}, {})):
        triangles = get_readable_triangles(load_arm(description).base_visuals)
        assert get_extents(triangles) == pytest.approx(expected_scale * BOX.extents)


def test_capsule_has_hemispherical_ends(tmp_path):
    link = '<link name="a"><collision><geometry>{}</geometry></collision></link>'
    link = link.format('<capsule radius="0.02" length="0.1"/>')
    urdf = read_urdf(write_file(tmp_path / "capsule.urdf", f"<robot>{link}</robot>"))
    points = triangulate_parts(urdf.links["a"].collisions).reshape(-1, 3)
    distances = np.linalg.norm(points - (points * (0, 0, 1)).clip(-0.05, 0.05), axis=1)
    assert (distances.max(), points[:, 2].max()) == pytest.approx((0.02, 0.07))


def test_mimic_chain_is_resolved_in_any_order(tmp_path):
    mimics = {
        "c": '<mimic joint="b" multiplier="3" offset="0.01"/>',
        "b": '<mimic joint="a" multiplier="2"/>',
        "a": "",
    }
    fingers = "".join(
        f"""<link name="{name}"/><joint name="{name}" type="prismatic">
        <parent link="l5"/><child link="{name}"/><limit lower="0" upper="1"/>{mimic}</joint>"""
        for name, mimic in mimics.items()
    ).replace(
        '<link name="c"/>',
        '<link name="c"><visual><geometry><sphere radius="0.01"/></geometry></visual></link>',
    )
    path = write_file(
        tmp_path / "arm.urdf", synthetic_models.create_arm_urdf().replace("</robot>", f"{fingers}</robot>")
    )
    fingertip = load_arm(path, locked={"a": 0.02}).segments[-1].visuals[-1]
    assert fingertip.pose[0, 3] == pytest.approx(3 * 2 * 0.02 + 0.01)


def test_locked_rail_leaves_the_chain_and_moves_the_arm(tmp_path):
    arm = load_arm(
        write_file(tmp_path / "arm.urdf", synthetic_models.create_arm_urdf(rail=True)), locked={"j0": 0.25}
    )
    assert [segment.joint for segment in arm.segments] == ["j1", "j2", "j3", "j4", "j5", "j6"]
    assert arm.segments[0].origin[:3, 3] == pytest.approx([0, 0.25, 0.016])
