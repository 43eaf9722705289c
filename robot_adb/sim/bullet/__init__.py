"""The PyBullet engine, and the renderer."""
