"""Reads URDF, xacro and mesh files into a validated, repaired model of an arm or an object."""
