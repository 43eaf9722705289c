"""Builds the arms. Links 0 to J - 1 are an arm's segments, and link J is its tool."""

import numpy as np

from robot_adb.description.shapes import pose
from robot_adb.sim.bullet.client import pybullet, split_pose
from robot_adb.sim.bullet.world import CollisionGroup, Slot, Worlds
from robot_adb.sim.scene import SceneSpec


def create_arms(worlds: Worlds, scene: SceneSpec) -> list[int]:
    """Return a torque-controlled body for each slot, with a force sensor at the tool's joint."""
    mounted = scene.arm
    segments = mounted.arm.segments
    inertials = [segment.inertial for segment in segments]
    principal = [inertial.compute_principal_axes() for inertial in inertials]
    # The sensor reads in the tool's inertial frame, so that must equal the tool's own frame.
    inertials.append(mounted.tool_inertial)
    principal.append((np.diag(inertials[-1].inertia), np.eye(3)))
    origins = [*mounted.origins[:-1], mounted.origins[-1] @ mounted.tool_centre]
    positions, quaternions = zip(*map(split_pose, origins), strict=True)
    centres = [pose(inertial.centre, axes) for inertial, (_, axes) in zip(inertials, principal, strict=True)]
    centre_positions, centre_quaternions = zip(*map(split_pose, centres), strict=True)
    joint_types = [pybullet.JOINT_PRISMATIC if s.prismatic else pybullet.JOINT_REVOLUTE for s in segments]
    shapes = [*(segment.hull for segment in segments), mounted.tool_shape]

    def create_arm(slot: Slot) -> int:
        body = pybullet.createMultiBody(
            baseMass=0,
            basePosition=slot.origin.tolist(),
            linkMasses=[inertial.mass for inertial in inertials],
            linkCollisionShapeIndices=[worlds.get_shape_id(slot.client, s) if s else -1 for s in shapes],
            linkVisualShapeIndices=[-1] * len(shapes),
            linkPositions=positions,
            linkOrientations=quaternions,
            linkInertialFramePositions=centre_positions,
            linkInertialFrameOrientations=centre_quaternions,
            linkParentIndices=list(range(len(shapes))),
            linkJointTypes=[*joint_types, pybullet.JOINT_FIXED],
            linkJointAxis=[(0, 0, 1)] * len(shapes),
            physicsClientId=slot.client,
        )
        _configure_arm(slot.client, body, scene, [moments for moments, _ in principal])
        return body

    return [create_arm(slot) for slot in worlds.slots]


def _configure_arm(client: int, body: int, scene: SceneSpec, moments: list[np.ndarray]) -> None:
    def change_dynamics(link: int, **dynamics: object) -> None:
        pybullet.changeDynamics(body, link, physicsClientId=client, **dynamics)

    segments = scene.arm.arm.segments
    change_dynamics(-1, linearDamping=0, angularDamping=0)
    pybullet.setCollisionFilterGroupMask(body, -1, 0, 0, client)
    for link, diagonal in enumerate(moments):
        # Bullet multiplies the two bodies' friction, so with 1 the other body's applies.
        change_dynamics(link, localInertiaDiagonal=diagonal.tolist(), lateralFriction=1.0)
    for link, (segment, collides) in enumerate(zip(segments, scene.colliding_segments, strict=True)):
        if np.isfinite(segment.lower):
            change_dynamics(link, jointLowerLimit=segment.lower, jointUpperLimit=segment.upper)
        # Every joint starts with a velocity motor, which would oppose the torques.
        pybullet.setJointMotorControl2(body, link, pybullet.VELOCITY_CONTROL, force=0, physicsClientId=client)
        mask = CollisionGroup.OBSTACLE if collides else 0
        pybullet.setCollisionFilterGroupMask(body, link, CollisionGroup.ARM, mask, client)
    pybullet.enableJointForceTorqueSensor(body, len(segments), True, client)
