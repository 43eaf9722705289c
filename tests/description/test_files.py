"""File references, mesh formats and xacro, without ROS."""

import numpy as np
import pytest
import trimesh

from robot_adb import InputError
from robot_adb.description import expand
from robot_adb.description.meshes import triangulate_parts
from robot_adb.description.urdf import read_urdf

CUBE = trimesh.creation.box((0.1, 0.2, 0.3))
XACRO = '<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'


def create_link(reference, scale="1 1 1", tag="collision", name="a"):
    mesh = f'<mesh filename="{reference}" scale="{scale}"/>'
    return f'<link name="{name}"><{tag}><geometry>{mesh}</geometry></{tag}></link>'


def write_files(directory, files):
    for name, contents in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def write_and_read_urdf(directory, files, body, entry="repo/arm/urdf/arm.urdf", **options):
    write_files(directory, files | {entry: XACRO.format(body)})
    return read_urdf(directory / entry, **options)


def get_extents(urdf):
    return np.ptp(triangulate_parts(urdf.links["a"].collisions).reshape(-1, 3), axis=0)


STL = CUBE.export(file_type="stl")
OTHER_STL = trimesh.creation.box().export(file_type="stl")


@pytest.mark.parametrize(
    ("reference", "files"),
    [
        ("../meshes/m.stl", {"repo/arm/meshes/m.stl": STL}),
        ("meshes/m.stl", {"repo/arm/meshes/m.stl": STL}),
        ("..\\Meshes\\M.STL", {"repo/arm/meshes/m.stl": STL}),
        ("../my%20meshes/m.stl", {"repo/arm/my meshes/m.stl": STL}),
        ("package://arm/meshes/m.stl", {"repo/arm/meshes/m.stl": STL}),
        ("package://wrong_name/meshes/m.stl", {"repo/arm/meshes/m.stl": STL}),
        ("package://wrong_name/meshes/m.stl", {"repo/sibling/meshes/m.stl": STL}),
        (
            "package://parts/meshes/m.stl",
            {"repo/parts/meshes/m.stl": STL, "repo/arm/meshes/m.stl": OTHER_STL},
        ),
        (
            "package://parts/meshes/m.stl",
            {
                "far/x-main/meshes/m.stl": STL,
                "far/x-main/package.xml": "<package><name>parts</name></package>",
                "repo/arm/meshes/m.stl": OTHER_STL,
            },
        ),
        ("$(find arm)/meshes/m.stl", {"repo/arm/meshes/m.stl": STL}),
        ("file://$(find arm)/meshes/m.stl", {"repo/arm/meshes/m.stl": STL}),
        ("file:///home/someone/ws/install/arm/share/arm/meshes/m.stl", {"repo/arm/meshes/m.stl": STL}),
        ("C:\\Users\\someone\\old\\meshes\\m.stl", {"repo/arm/meshes/m.stl": STL}),
    ],
)
def test_mesh_reference_is_resolved(tmp_path, reference, files):
    assert get_extents(write_and_read_urdf(tmp_path, files, create_link(reference))) == pytest.approx(
        CUBE.extents
    )


def test_ambiguous_package_requires_explicit_directory(tmp_path):
    files = {"repo/one/meshes/m.stl": STL, "repo/two/meshes/m.stl": OTHER_STL}
    body = create_link("package://gone/meshes/m.stl")
    with pytest.raises(InputError, match=r"could be any of .*one.*two"):
        write_and_read_urdf(tmp_path, files, body)
    assert get_extents(
        write_and_read_urdf(tmp_path, files, body, packages={"gone": str(tmp_path / "repo/one")})
    ) == pytest.approx(CUBE.extents)


def test_missing_collision_meshes_are_listed_and_not_matched_by_file_name(tmp_path):
    files = {"repo/arm/meshes/visual/m.stl": STL, "repo/arm/meshes/other/collision/m.stl": STL}
    body = (
        create_link("package://arm/meshes/collision/m.stl")
        + create_link("lost.obj", name="b")
        + create_link("visual.dae", tag="visual", name="c")
    )
    with pytest.raises(InputError, match=r"missing:\n  package://arm/meshes/collision/m.stl\n  lost.obj\nIf"):
        write_and_read_urdf(tmp_path, files, body)
    assert (
        "visual meshes"
        in write_and_read_urdf(tmp_path, files, create_link("visual.dae", tag="visual")).repairs[0]
    )


def test_absolute_path_does_not_resolve_to_unrelated_package(tmp_path):
    with pytest.raises(InputError, match="are missing"):
        write_and_read_urdf(
            tmp_path,
            {"other/meshes/collision/m.stl": STL},
            create_link("file:///ws/share/gripper/meshes/collision/m.stl"),
        )


def create_dae_in_millimetres():
    text = CUBE.copy().apply_scale(1000).export(file_type="dae").decode()
    return text.replace("<up_axis>", '<unit name="mm" meter="0.001"/><up_axis>')


@pytest.mark.parametrize(
    ("name", "contents", "scale"),
    [
        ("m.STL", CUBE.export(file_type="stl_ascii").replace("\n", "\r\n"), "1 1 1"),
        ("m.stl", b"solid but binary".ljust(80) + STL[80:], "1 1 1"),
        ("m.obj", CUBE.copy().apply_scale((1000, 100, 10)).export(file_type="obj"), "0.001 0.01 -0.1"),
        ("m.dae", CUBE.export(file_type="dae"), "1"),
        ("m.dae", create_dae_in_millimetres(), "1 1 1"),
    ],
    ids=["ascii", "binary", "scaled", "dae", "dae with a unit"],
)
def test_mesh_formats_give_same_extents(tmp_path, name, contents, scale):
    urdf = write_and_read_urdf(tmp_path, {f"repo/arm/urdf/{name}": contents}, create_link(name, scale))
    assert get_extents(urdf) == pytest.approx(CUBE.extents, rel=1e-5)


def test_xacro_resolves_arguments_includes_and_yaml(tmp_path):
    macro = (
        '<xacro:macro name="part" params="s">'
        + create_link("file://$(find renamed)/meshes/m.stl", "${s} ${s} ${s}")
        + "</xacro:macro>"
    )
    files = {
        "repo/common/part.xacro": XACRO.format(macro),
        "repo/arm/meshes/m.stl": STL,
        "repo/arm/config/c.yaml": "factor: 2",
    }
    body = """<xacro:arg name="size" default="1"/><xacro:include filename="$(find common)/part.xacro"/>
        <xacro:property name="file" value="$(find renamed)/config/c.yaml"/>
        <gazebo><parameters>$(find not_needed)/x.yaml</parameters></gazebo>
        <xacro:part s="${$(arg size) * xacro.load_yaml(file)['factor']}"/>"""
    assert get_extents(write_and_read_urdf(tmp_path, files, body, xacro_args={"size": "3"})) == pytest.approx(
        6 * CUBE.extents
    )
    with pytest.raises(InputError, match="unknown xacro argument 'sise'"):
        write_and_read_urdf(tmp_path, files, body, xacro_args={"sise": "3"})
    with pytest.raises(InputError, match=r"cannot find package://absent/x\.xacro.*--package"):
        write_and_read_urdf(tmp_path, {}, '<xacro:include filename="$(find absent)/x.xacro"/>')
    with pytest.raises(InputError, match="only defines macros"):
        write_and_read_urdf(tmp_path, {}, macro)


def test_undeclared_prefixes_and_comma_separators_are_accepted(tmp_path):
    body = '<link name="a"><collision><drake:hydroelastic/><geometry><box size="0.1, 0.2, 0.3"/></geometry>'
    assert get_extents(write_and_read_urdf(tmp_path, {}, body + "</collision></link>")) == pytest.approx(
        CUBE.extents
    )


def test_unbounded_expansion_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(expand, "XACRO_TIMEOUT_SECONDS", 1)
    with pytest.raises(InputError, match="timed out after 1 s"):
        write_and_read_urdf(tmp_path, {}, '<xacro:property name="p" value="${9**9**9}"/><link name="${p}"/>')
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    write_files(
        tmp_path, {"bomb.urdf": f'<!DOCTYPE robot [<!ENTITY e0 "ha">{entities}]><robot name="&e10;"/>'}
    )
    with pytest.raises(InputError, match="amplification"):
        read_urdf(tmp_path / "bomb.urdf")
