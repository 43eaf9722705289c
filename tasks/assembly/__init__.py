"""Assemble any two rigid parts that go together in a straight line. The socket stands alone, with no plate.

Hidden: `goal`, the socket's position over a disc, and the conditions in [randomise].
Success: the peg is within 2 mm of the assembled pose along the axis (a fifth of the engagement, if that is
less), within 2 mm sideways where the parts meet, within 5 degrees of the axis, and the meshes do not overlap.
"""

from .task import AssemblyTask

TASK = AssemblyTask
