"""The joints and contact parameters of objects in a scene, against closed forms, in each engine."""

from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robot_adb.config.task_file import load_settings
from robot_adb.description.build_prop import read_prop
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.sim.props import Prop
from robot_adb.sim.simulation import Simulation

HZ, GRAVITY, MASS, MOMENT, LEVER = 120, 9.81, 1.0, 0.0017, 0.01
INERTIAL = f"""<inertial><origin xyz="{LEVER} 0 0"/><mass value="{MASS}"/>
    <inertia ixx="{MOMENT}" iyy="{MOMENT}" izz="{MOMENT}"/></inertial>"""


def format_link(name, joint_elements, kind="revolute", axis="0 1 0", link_elements=""):
    return f"""<link name="{name}">{INERTIAL}{link_elements}</link><joint name="{name}" type="{kind}">
        <parent link="base"/><child link="{name}"/><axis xyz="{axis}"/>{joint_elements}</joint>"""


@pytest.fixture(scope="module")
def empty_scene():
    return create_task_spec(load_settings("reach")).create_scene()


@pytest.fixture
def create_prop(tmp_path, empty_scene, engine):
    """The prop is at `position`, by default in free space and away from the arm."""
    with ExitStack() as cleanup:

        def create(links, base_elements="", position=(0.3, 0.3, 5)):
            path = tmp_path / "prop.urdf"
            path.write_text(f'<robot><link name="base">{base_elements}</link>{links}</robot>')
            simulation = Simulation(replace(empty_scene, props={"prop": read_prop(path)}), engine, range(1))
            cleanup.callback(simulation.close)
            prop = Prop(simulation, "prop")
            prop.place(0, position)
            return prop

        yield create


def simulate(prop, step_count):
    controller = SimpleNamespace(before_substep=len, after_substep=len)
    prop._simulation.step(step_count, controller)


@pytest.mark.parametrize("damping", [0.005, 0.5, 50])
def test_damped_hinge_follows_the_closed_form(create_prop, damping):
    """Under gravity: speed = torque / damping * (1 - exp(-damping * time / inertia))."""
    prop = create_prop(format_link("hinge", f'<dynamics damping="{damping}"/>', kind="continuous"))
    simulate(prop, 6)
    torque, inertia = MASS * GRAVITY * LEVER, MOMENT + MASS * LEVER**2
    expected_speed = torque / damping * -np.expm1(-damping * 6 / HZ / inertia)
    assert prop.speeds[0, 0] == pytest.approx(expected_speed, rel=0.02)


def test_damped_slider_falls_at_its_terminal_speed_after_a_change_of_mass(create_prop):
    prop = create_prop(format_link("slider", '<dynamics damping="400"/>', kind="prismatic", axis="0 0 -1"))
    prop.set_mass(0, "slider", 0.2)
    simulate(prop, 12)
    assert prop.speeds[0, 0] == pytest.approx(0.2 * GRAVITY / 400, rel=1e-3)


def test_damped_hinge_of_a_free_object_conserves_angular_momentum(create_prop):
    link = format_link("hinge", '<dynamics damping="5"/>', kind="continuous", axis="1 0 0")
    prop = create_prop(link, base_elements=INERTIAL)
    prop.speeds[0, 0] = 0.2
    simulate(prop, 30)
    assert (prop.speeds[0, 0], prop.twists[0, 3]) == pytest.approx((0, 0.1), abs=0.003)


@pytest.mark.parametrize("position", [0.0, 0.4])
def test_joint_with_equal_limits_is_held(create_prop, position):
    prop = create_prop(format_link("hinge", f'<limit lower="{position}" upper="{position}"/>'))
    simulate(prop, 30)
    assert prop.angles[0, 0] == pytest.approx(position, abs=1e-4)


def test_mimic_joint_follows_its_leader(create_prop):
    follower = format_link("follower", '<mimic joint="leader" multiplier="-2" offset="0.1"/>', axis="0 0 1")
    prop = create_prop(format_link("leader", "") + follower)
    simulate(prop, 30)
    leader_angle, follower_angle = prop.angles[0]
    assert leader_angle > 0.2
    assert follower_angle == pytest.approx(-2 * leader_angle + 0.1, abs=1e-3)


BOX = """<collision><geometry><box size="0.1 0.1 0.02"/></geometry></collision>"""


@pytest.mark.parametrize(("override", "expected"), [(None, 0.25), (0.6, 0.6)])
def test_sliding_block_decelerates_by_product_of_frictions(create_prop, override, expected):
    contact = '<contact><lateral_friction value="0.25"/><restitution value="0.5"/></contact>'
    prop = create_prop("", INERTIAL + BOX + contact, position=(0.3, 0.3, 0.01))
    if override:
        prop.set_friction(0, "base", override)
    prop.twists[0, 0] = 1.0
    simulate(prop, 24)
    assert (1 - prop.twists[0, 0]) * HZ / 24 == pytest.approx(0.5 * expected * GRAVITY, rel=0.1)
    assert "base: ignored <restitution>" in prop.model.repairs[0]


def test_free_prop_keeps_its_pose_and_spin_in_table_frame(create_prop):
    prop = create_prop("", INERTIAL + BOX)
    prop.place(0, (0.3, 0.3, 5), yaw=1.0)
    assert (*prop.positions[0], prop.yaws[0]) == pytest.approx((0.3, 0.3, 5, 1.0))
    prop.twists[0, 3:] = 0.5, 0.2, 0
    initial = Rotation.from_matrix(prop.rotations[0])
    simulate(prop, 60)
    assert prop.twists[0] == pytest.approx([0, 0, -GRAVITY / 2, 0.5, 0.2, 0], abs=1e-6)
    rotation = Rotation.from_matrix(prop.rotations[0]) * initial.inv()
    assert rotation.as_rotvec() == pytest.approx([0.25, 0.1, 0], abs=1e-4)


def test_edit_during_episode_applies_to_next_step(create_prop):
    prop = create_prop(format_link("hinge", "", kind="continuous"))
    prop.set_joint_friction(0, "hinge", 1.0)
    simulate(prop, 12)
    assert abs(prop.angles[0, 0]) < 1e-3
    prop.set_joint_friction(0, "hinge", 0.0)
    simulate(prop, 12)
    assert prop.angles[0, 0] > 0.2
