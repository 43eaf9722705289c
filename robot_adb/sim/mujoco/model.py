"""Compiles a scene into a MuJoCo model."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from robot_adb.description.inertia import GRAVITY, Inertial
from robot_adb.description.shapes import Box, Compound, Cylinder, Hull, Part, Sphere, pose
from robot_adb.sim.prop_layout import MIN_MOMENT, PropLayout
from robot_adb.sim.scene import SceneSpec

# MuJoCo's default contacts let a tool sink millimetres into a surface. These settings make them rigid.
MIN_HZ = 960
TIME_CONSTANT_STEPS = 2
IMPEDANCE = (0.99, 0.999, 0.0001, 0.5, 2)
# Bits of a geom's contype. Other geoms list them in conaffinity.
ARM_BIT, TOOL_BIT = 1, 2


class SceneModel:
    """A compiled `model`, with the ids of the scene's elements. The arm's joints come first in `qpos`.

    inner_steps    MuJoCo steps in one substep
    static_geoms   the geoms of each static body, which is mocap body `static_mocap_ids[i]`
    prop_bodies    the body of each link of each prop
    prop_geoms     the geoms of each link of each prop
    prop_joints    each prop's moving joints
    """

    def __init__(self, scene: SceneSpec) -> None:
        self.inner_steps = math.ceil(MIN_HZ / scene.physics_hz)
        self._spec = spec = mujoco.MjSpec()
        spec.compiler.degree = False
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        spec.option.timestep = 1 / (scene.physics_hz * self.inner_steps)
        spec.option.gravity = [0, 0, -GRAVITY]
        spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
        # A diverged state must reach the environment, which counts it.
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
        self._solref = [TIME_CONSTANT_STEPS * spec.option.timestep, 1]
        self._moments: list[tuple[Any, np.ndarray]] = []

        tool_geoms = self._add_arm(scene)
        static_bodies = [spec.worldbody.add_body(mocap=True) for _ in scene.static_bodies]
        static_geoms = [
            [
                self._add_geom(body, part, conaffinity=TOOL_BIT if each.tool_only else TOOL_BIT | ARM_BIT)
                for part in _expand_compounds(each.parts)
            ]
            for body, each in zip(static_bodies, scene.static_bodies.values(), strict=True)
        ]
        self.layouts = {name: PropLayout(model) for name, model in scene.props.items()}
        props = {name: self._add_prop(layout) for name, layout in self.layouts.items()}
        obstacles = [
            geom
            for geoms, body in zip(static_geoms, scene.static_bodies.values(), strict=True)
            if not body.tool_only
            for geom in geoms
        ]
        self._add_prop_pairs({name: geoms for name, (_, geoms, _) in props.items()}, obstacles)

        self.model = model = spec.compile()
        # A link that includes its rotor's inertia fails the compiler's triangle inequality check.
        for body, moments in self._moments:
            model.body_inertia[body.id] = moments
        mujoco.mj_setConst(model, mujoco.MjData(model))
        self.tool_geoms = _get_ids(tool_geoms)
        self.static_mocap_ids = [model.body_mocapid[body.id] for body in static_bodies]
        self.static_geoms = [_get_ids(geoms) for geoms in static_geoms]
        self.prop_bodies = {name: _get_ids(bodies) for name, (bodies, _, _) in props.items()}
        self.prop_geoms = {name: [_get_ids(each) for each in geoms] for name, (_, geoms, _) in props.items()}
        self.prop_joints = {name: _get_ids(joints) for name, (_, _, joints) in props.items()}

    def _add_arm(self, scene: SceneSpec) -> list:
        """Return the tool's geoms."""
        mounted, body = scene.arm, self._spec.worldbody
        for segment, origin, collides in zip(
            mounted.arm.segments, mounted.origins[:-1], scene.colliding_segments, strict=True
        ):
            body = self._add_body(body, origin, segment.inertial)
            limits = [segment.lower, segment.upper] if np.isfinite(segment.lower) else None
            self._add_joint(body, segment.prismatic, (0, 0, 1), limits)
            if segment.hull and collides:
                self._add_geom(body, Part(segment.hull), contype=ARM_BIT)
        tool = self._add_body(body, mounted.origins[-1] @ mounted.tool_centre, mounted.tool_inertial)
        tool.add_site(name="sensor")
        for kind in (mujoco.mjtSensor.mjSENS_FORCE, mujoco.mjtSensor.mjSENS_TORQUE):
            self._spec.add_sensor(type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="sensor")
        return [
            self._add_geom(tool, part, contype=TOOL_BIT)
            for part in _expand_compounds([Part(mounted.tool_shape)])
        ]

    def _add_prop(self, layout: PropLayout) -> tuple[list, list[list], list]:
        """Return the links' bodies, their geoms, and the joints. The root's frame is its inertial one."""
        to_body_frames = [np.linalg.inv(layout.inertial_frames[0]), *[pose()] * (len(layout.links) - 1)]
        root_inertial = layout.links[0].inertial
        if root_inertial:
            moments = layout.compute_moments(0, root_inertial.mass)
            centred = Inertial(root_inertial.mass, np.zeros(3), np.diag(moments))
            bodies = [self._add_body(self._spec.worldbody, pose(), centred)]
            bodies[0].add_freejoint()
        else:
            bodies = [self._spec.worldbody.add_body(mocap=True)]
        for link in layout.links[1:]:
            assert link.joint is not None
            origin = to_body_frames[link.parent] @ link.joint.origin
            bodies.append(self._add_body(bodies[link.parent], origin, link.inertial))
        geoms = [
            [
                self._add_geom(body, part.transform(frame), conaffinity=ARM_BIT | TOOL_BIT)
                for part in link.collisions
            ]
            for body, link, frame in zip(bodies, layout.links, to_body_frames, strict=True)
        ]
        joints = {}
        for name, joint in layout.joints.items():
            limits = layout.joint_limits.get(name)
            is_locked = limits is not None and limits[0] == limits[1]
            body = bodies[layout.joint_links[name]]
            joints[name] = self._add_joint(
                body, joint.kind == "prismatic", joint.axis, None if is_locked else limits, joint.damping
            )
            if is_locked:
                self._couple_joints(joints[name].name, "", 0.0, joint.lower)
        for name, (leader, multiplier, offset) in layout.mimics.items():
            self._couple_joints(joints[name].name, joints[leader].name, multiplier, offset)
        return bodies, geoms, list(joints.values())

    def _add_prop_pairs(self, prop_geoms: dict[str, list[list]], obstacles: list) -> None:
        """A prop's contacts with anything but the arm are explicit pairs, whose friction can be a product."""
        groups = [[(geom, True) for geom in obstacles]]
        for name, link_geoms in prop_geoms.items():
            links = zip(link_geoms, self.layouts[name].is_fixed, strict=True)
            groups.append([(geom, is_fixed) for geoms, is_fixed in links for geom in geoms])
        for group_pair in itertools.combinations(groups, 2):
            for (first, is_first_fixed), (second, is_second_fixed) in itertools.product(*group_pair):
                if not (is_first_fixed and is_second_fixed):
                    self._spec.add_pair(
                        geomname1=first.name, geomname2=second.name, solref=self._solref, solimp=IMPEDANCE
                    )

    def _add_body(self, parent: Any, frame: np.ndarray, inertial: Inertial | None) -> Any:
        position, quaternion = _split_pose(frame)
        if inertial is None:
            return parent.add_body(pos=position, quat=quaternion)
        moments, axes = inertial.compute_principal_axes()
        moments = moments.clip(MIN_MOMENT)
        centre, principal_axes = _split_pose(pose(inertial.centre, axes))
        body = parent.add_body(
            pos=position,
            quat=quaternion,
            mass=inertial.mass,
            inertia=np.full(3, moments.mean()),
            ipos=centre,
            iquat=principal_axes,
            explicitinertial=True,
        )
        self._moments.append((body, moments))
        return body

    def _add_joint(self, body: Any, is_prismatic: bool, axis: Any, limits: Any, damping: float = 0.0) -> Any:
        return body.add_joint(
            name=f"joint{len(self._spec.joints)}",
            type=mujoco.mjtJoint.mjJNT_SLIDE if is_prismatic else mujoco.mjtJoint.mjJNT_HINGE,
            axis=axis,
            range=(0, 0) if limits is None else limits,
            damping=damping,
            solref_limit=self._solref,
            solimp_limit=IMPEDANCE,
            solref_friction=self._solref,
            solimp_friction=IMPEDANCE,
        )

    def _couple_joints(self, follower: str, leader: str, multiplier: float, offset: float) -> None:
        """Constrain `follower` to multiplier * leader + offset. An empty `leader` is the constant 0."""
        equality = self._spec.add_equality(
            type=mujoco.mjtEq.mjEQ_JOINT, name1=follower, name2=leader, solref=self._solref, solimp=IMPEDANCE
        )
        equality.data[:5] = offset, multiplier, 0, 0, 0

    def _add_geom(self, body: Any, part: Part, contype: int = 0, conaffinity: int = 0) -> Any:
        shape: dict[str, Any]
        match part.shape:
            case Box(size):
                shape = {"type": mujoco.mjtGeom.mjGEOM_BOX, "size": np.divide(size, 2)}
            case Cylinder(radius, length):
                shape = {"type": mujoco.mjtGeom.mjGEOM_CYLINDER, "size": [radius, length / 2, 0]}
            case Sphere(radius):
                shape = {"type": mujoco.mjtGeom.mjGEOM_SPHERE, "size": [radius, 0, 0]}
            case Hull(points):
                mesh = self._spec.add_mesh(name=f"hull{len(self._spec.meshes)}", uservert=points.ravel())
                shape = {"type": mujoco.mjtGeom.mjGEOM_MESH, "meshname": mesh.name}
            case _:
                raise TypeError(
                    f"{type(part.shape).__name__} cannot collide. Use Box, Cylinder, Sphere or Hull"
                )
        position, quaternion = _split_pose(part.pose)
        return body.add_geom(
            name=f"geom{len(self._spec.geoms)}",
            pos=position,
            quat=quaternion,
            contype=contype,
            conaffinity=conaffinity,
            # A contact with the arm or the tool takes the other geom's friction.
            priority=0 if contype else 1,
            solref=self._solref,
            solimp=IMPEDANCE,
            **shape,
        )


def _expand_compounds(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        shapes = part.shape.hulls if isinstance(part.shape, Compound) else [part.shape]
        yield from (Part(shape, part.pose) for shape in shapes)


def _split_pose(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return frame[:3, 3], Rotation.from_matrix(frame[:3, :3]).as_quat(scalar_first=True)


def _get_ids(elements: list) -> np.ndarray:
    return np.array([element.id for element in elements], int)
