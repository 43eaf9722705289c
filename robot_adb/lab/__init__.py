"""Measurements of the package and of the method."""
