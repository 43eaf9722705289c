"""Kinematics, the control law, and the sensor and action models. Nothing here knows a physics engine."""
