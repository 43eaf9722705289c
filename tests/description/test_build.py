import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from robot_adb import InputError
from robot_adb.description.build import build_arm
from robot_adb.description.inertia import combine_inertials, compute_cylinder_inertial
from robot_adb.description.shapes import pose
from robot_adb.description.urdf import read_urdf

URDF = """<robot name="stick">
  <link name="base"/>
  <link name="bar">
    <inertial><mass value="{mass}"/><inertia ixx="{moment}" iyy="{moment}" izz="{moment}"/></inertial>
    <collision><geometry>{geometry}</geometry></collision>
    <visual><geometry><mesh filename="absent.obj"/></geometry></visual>
  </link>
  <link name="finger"><inertial><mass value="1"/></inertial></link>
  <joint name="hinge" type="revolute">
    <parent link="base"/><child link="bar"/><axis xyz="0 0 1"/>
    <limit lower="-1" upper="1" effort="{effort}" velocity="2"/>
  </joint>
  <joint name="grip" type="prismatic"><parent link="bar"/><child link="finger"/><axis xyz="1 0 0"/></joint>
</robot>"""
CUBE_MOMENT = 3 * 0.2**2 / 6


def create_arm(directory, tool_link="bar", rotor_inertia=0.0, locked=None, efforts=None, **fields):
    defaults = {"moment": CUBE_MOMENT, "geometry": '<box size="0.2 0.2 0.2"/>', "effort": 5, "mass": 3}
    (directory / "arm.urdf").write_text(URDF.format(**defaults | fields))
    limits = {"efforts": efforts or {}, "speeds": {}}
    return build_arm(
        read_urdf(directory / "arm.urdf"),
        tool_link,
        rotor_inertia=rotor_inertia,
        locked=locked or {},
        **limits,
    )


def test_plausible_inertia_is_kept(tmp_path):
    arm = create_arm(tmp_path, moment=1.5 * CUBE_MOMENT)
    assert not any(repair.startswith("bar") for repair in arm.repairs)
    assert arm.segments[0].inertial.inertia == pytest.approx(1.5 * CUBE_MOMENT * np.eye(3))


@pytest.mark.parametrize("moment", [0, 1e-6, 1.0])
def test_implausible_inertia_is_estimated_from_shape(tmp_path, moment):
    arm = create_arm(tmp_path, moment=moment)
    assert any(repair.startswith("bar: inertia") for repair in arm.repairs)
    assert arm.segments[0].inertial.inertia == pytest.approx(CUBE_MOMENT * np.eye(3))


@pytest.mark.parametrize("mass", [0, -1, 1e-9, 3000])
def test_missing_or_implausible_mass_is_estimated_from_shape(tmp_path, mass):
    assert create_arm(tmp_path, mass=mass).segments[0].inertial.mass == pytest.approx(1300 * 0.2**3 + 1)


@given(st.floats(-1, 1e4), st.floats(-1, 1e3), st.floats(-5, 50), st.booleans())
def test_repaired_arm_has_positive_mass_inertia_and_limits(tmp_path_factory, mass, moment, effort, has_shape):
    geometry = {} if has_shape else {"geometry": ""}
    arm = create_arm(
        tmp_path_factory.mktemp("arm"), rotor_inertia=0.1, mass=mass, moment=moment, effort=effort, **geometry
    )
    (segment,) = arm.segments
    assert min(segment.inertial.mass, segment.effort, segment.speed) > 0
    assert np.linalg.eigvalsh(segment.inertial.inertia).min() > 0
    assert (segment.effort == effort) == (effort > 0) != any("effort" in repair for repair in arm.repairs)


def test_mimic_finger_follows_leader_locked_within_limits(tmp_path):
    mimic_finger = """<limit lower="0.1" upper="0.2"/></joint>
      <link name="twin"><inertial><mass value="1"/></inertial></link>
      <joint name="twin" type="prismatic"><parent link="bar"/><child link="twin"/><axis xyz="0 1 0"/>
      <mimic joint="grip" multiplier="-2"/></joint></robot>"""
    (tmp_path / "arm.urdf").write_text(
        URDF.format(moment=CUBE_MOMENT, geometry="", effort=5, mass=3).replace(
            "</joint>\n</robot>", mimic_finger
        )
    )
    arm = build_arm(
        read_urdf(tmp_path / "arm.urdf"), "bar", rotor_inertia=0, locked={}, efforts={}, speeds={}
    )
    assert arm.segments[0].inertial.centre == pytest.approx(np.array([0.1, -0.2, 0]) / 5)


def test_locked_finger_and_rotor_inertia_are_merged_into_segment(tmp_path):
    (segment,) = create_arm(tmp_path, rotor_inertia=0.5, locked={"grip": 0.4}).segments
    reduced_mass = 3 * 1 / (3 + 1)
    assert segment.inertial.mass == 4
    assert segment.inertial.centre == pytest.approx([0.1, 0, 0])
    assert segment.inertial.inertia[2, 2] == pytest.approx(CUBE_MOMENT + reduced_mass * 0.4**2 + 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool_link": "baar"}, "Did you mean 'bar'"),
        ({"tool_link": "base"}, "no joint moves"),
        ({"locked": {"grap": 0}}, "Did you mean 'grip'"),
        ({"efforts": {"hnge": 1}}, "Did you mean 'hinge'"),
        ({"geometry": '<box size="200 200 200"/>'}, "millimetres"),
        ({"geometry": '<box size="0,2 0,2 0,2"/>'}, "needs 3 numbers in size"),
        ({"effort": "lots"}, "lots"),
        ({"geometry": '<mesh filename="gone.stl"/>'}, "missing:\n  gone.stl"),
        ({"geometry": "<box"}, "arm.urdf"),
    ],
)
def test_invalid_input_raises_specific_error(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        create_arm(tmp_path, **options)


@given(st.floats(0.05, 0.95), st.lists(st.floats(-2, 2), min_size=6, max_size=6))
def test_combined_halves_equal_cylinder_inertial(cut_fraction, pose_values):
    transform = pose(pose_values[:3], Rotation.from_rotvec(pose_values[3:]).as_matrix())
    pieces = [
        compute_cylinder_inertial(0.1, cut_fraction, 1000).transform(
            transform @ pose((0, 0, (cut_fraction - 1) / 2))
        ),
        compute_cylinder_inertial(0.1, 1 - cut_fraction, 1000).transform(
            transform @ pose((0, 0, cut_fraction / 2))
        ),
    ]
    expected = compute_cylinder_inertial(0.1, 1, 1000).transform(transform)
    assert combine_inertials(pieces).centre == pytest.approx(expected.centre, abs=1e-9)
    assert combine_inertials(pieces).inertia == pytest.approx(expected.inertia, abs=1e-9)
