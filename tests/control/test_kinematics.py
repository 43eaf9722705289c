from pathlib import Path

import numpy as np
import pybullet_data
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from robot_adb.config import shipped
from robot_adb.config.task_file import PYBULLET_DATA, load_settings
from robot_adb.control import kinematics
from robot_adb.description.shapes import pose
from robot_adb.envs.task_spec import create_task_spec
from robot_adb.sim.bullet.client import pybullet


@pytest.fixture(scope="module", params=shipped.list_robots())
def task_spec(request):
    return create_task_spec(load_settings("blind-peg", {"robot": request.param}))


@given(seed=st.integers(0, 1000), joints=st.integers(1, 8))
def test_jacobian_matches_finite_differences(seed, joints):
    rng = np.random.default_rng(seed)
    rotations = Rotation.from_rotvec(rng.normal(size=(joints + 1, 3))).as_matrix()
    origins = np.array([pose(rng.normal(size=3), rotation) for rotation in rotations])
    prismatic, angles = rng.random(joints) < 0.3, rng.uniform(-3, 3, joints)

    def compute_frames(angles):
        result = np.empty((joints + 1, 3, 4))
        kinematics.compute_forward_kinematics(origins, prismatic, angles, result)
        return result

    jacobian = np.empty((6, joints))
    kinematics.compute_tip_jacobian(compute_frames(angles), prismatic, jacobian)
    for step, column in zip(1e-6 * np.eye(joints), jacobian.T, strict=True):
        ahead, behind = compute_frames(angles + step)[-1], compute_frames(angles - step)[-1]
        rotation_vector = Rotation.from_matrix(ahead[:, :3] @ behind[:, :3].T).as_rotvec()
        assert np.append(ahead[:, 3] - behind[:, 3], rotation_vector) / 2e-6 == pytest.approx(
            column, abs=1e-7
        )


def test_forward_kinematics_matches_pybullet_urdf_loader(task_spec):
    robot, mounted = task_spec.settings.robot, task_spec.mounted
    client = pybullet.connect(pybullet.DIRECT)
    urdf = Path(pybullet_data.getDataPath(), robot.urdf.removeprefix(PYBULLET_DATA))
    body = pybullet.loadURDF(str(urdf), mounted.base[:3, 3], useFixedBase=True, physicsClientId=client)
    infos = [pybullet.getJointInfo(body, j, client) for j in range(pybullet.getNumJoints(body, client))]
    joints, links = ({info[field].decode(): info[0] for info in infos} for field in (1, 12))
    angles = mounted.home + np.random.default_rng(0).uniform(-0.5, 0.5, len(mounted.home))
    for segment, angle in zip(mounted.arm.segments, angles, strict=True):
        pybullet.resetJointState(body, joints[segment.joint], angle, 0, client)
    position, rotation = pybullet.getLinkState(body, links[robot.tool_link], 0, 1, client)[4:6]
    pybullet.disconnect(client)
    tip = position + Rotation.from_quat(rotation).apply([0, 0, robot.tool_offset + mounted.tool.length])
    assert mounted.compute_frames(angles)[-1, :3, 3] == pytest.approx(tip, abs=1e-6)


@given(st.lists(st.floats(-1, 1), min_size=5, max_size=5))
def test_inverse_kinematics_converges_across_workspace(task_spec, fractions):
    # The xArm6's wrist is 0.26 rad from its singularity at home, where Newton's method does not converge.
    max_tilt = 0.1 if len(task_spec.mounted.home) == 6 else 0.3
    tip = np.array(fractions) * [0.06, 0.06, 0.03, max_tilt, max_tilt]
    angles = task_spec.mounted.solve_ik(tip)
    reached = task_spec.mounted.compute_frames(angles)[-1]
    expected = Rotation.from_rotvec([*tip[3:], 0]) * Rotation.from_euler("x", np.pi)
    assert reached[:3] == pytest.approx(pose(tip[:3], expected.as_matrix())[:3], abs=1e-8)
    assert kinematics.compute_tilt(reached) == pytest.approx(tip[3:], abs=1e-8)
    assert all(
        s.lower < angle < s.upper for s, angle in zip(task_spec.mounted.arm.segments, angles, strict=True)
    )


def test_gravity_torques_are_gradient_of_potential_energy(task_spec):
    mounted = task_spec.mounted

    def compute_energy(angles):
        bodies = zip(mounted.get_loaded_inertials(), mounted.compute_frames(angles), strict=False)
        return sum(9.81 * inertial.mass * inertial.transform(frame).centre[2] for inertial, frame in bodies)

    angles = mounted.home + np.random.default_rng(0).uniform(-0.5, 0.5, len(mounted.home))
    steps = 1e-6 * np.eye(len(angles))
    gradient = [(compute_energy(angles + step) - compute_energy(angles - step)) / 2e-6 for step in steps]
    assert mounted.compute_gravity_torques(angles) == pytest.approx(gradient, abs=1e-6)


@pytest.mark.parametrize("robot", shipped.list_robots())
def test_radius_of_gyration_is_proportional_to_link_size(robot):
    overrides = {
        "robot": robot,
        "robot.rotor_inertia": 0,
        "physics.hz": 20_000,
        "control.angular_damping": 0.1,
    }
    for segment in create_task_spec(load_settings("blind-peg", overrides)).mounted.arm.segments:
        moments, _ = segment.inertial.compute_principal_axes()
        size = np.linalg.norm(np.ptp(segment.hull.points, axis=0))
        assert 0.05 * size < np.sqrt(moments.max() / segment.inertial.mass) < 0.5 * size
