"""Gear constraints between the joints of one PyBullet body, for mimic joints and implicit damping.

Bullet applies joint damping explicitly, which diverges once damping * timestep / inertia exceeds 2. The
backward Euler step, (I + d dt) (v' - v) = dt (torque - d v), is the explicit one with an added joint-space
inertia of d dt. Bullet has no such parameter, so a damped joint drives a rotor with that reflected inertia.
"""

from robot_adb.sim.bullet.client import pybullet

# The rotor's speed over its joint's. A high ratio makes the rotor's reaction on the parent link negligible.
ROTOR_GEAR_RATIO = 1000.0
BULLET_MAX_JOINT_SPEED = 100.0
MAX_GEAR_FORCE = 1e9
# The fraction of a mimic joint's position error that each physics step corrects.
MIMIC_ERP = 0.2


def attach_damping_rotor(client: int, body: int, joint_index: int, rotor_index: int, damping: float) -> None:
    """Damps `joint_index` through `rotor_index`, a massless revolute link on the same parent."""
    timestep = pybullet.getPhysicsEngineParameters(client)["fixedTimeStep"]
    rotor_damping = damping / ROTOR_GEAR_RATIO**2
    pybullet.changeDynamics(
        body,
        rotor_index,
        localInertiaDiagonal=[rotor_damping * timestep] * 3,
        jointDamping=rotor_damping,
        physicsClientId=client,
    )
    # In a call of its own, since it redirects every other parameter to the base.
    max_speed = BULLET_MAX_JOINT_SPEED * ROTOR_GEAR_RATIO
    pybullet.changeDynamics(body, -1, maxJointVelocity=max_speed, physicsClientId=client)
    pybullet.setJointMotorControl2(
        body, rotor_index, pybullet.VELOCITY_CONTROL, force=0, physicsClientId=client
    )
    _create_gear(client, body, joint_index, rotor_index, gearRatio=-1 / ROTOR_GEAR_RATIO)


def attach_mimic_joint(
    client: int, body: int, joint_index: int, leader_index: int, multiplier: float, offset: float
) -> None:
    """Holds `joint_index` at `multiplier` times the position of `leader_index`, plus `offset`."""
    _create_gear(
        client,
        body,
        joint_index,
        leader_index,
        gearRatio=-multiplier,
        relativePositionTarget=offset,
        erp=MIMIC_ERP,
    )


def _create_gear(client: int, body: int, first_index: int, second_index: int, **parameters: float) -> None:
    zero = (0, 0, 0)
    constraint = pybullet.createConstraint(
        body,
        first_index,
        body,
        second_index,
        pybullet.JOINT_GEAR,
        (0, 0, 1),
        zero,
        zero,
        physicsClientId=client,
    )
    pybullet.changeConstraint(constraint, maxForce=MAX_GEAR_FORCE, physicsClientId=client, **parameters)
