"""Insert a peg into a bore in a plate.

Hidden: `goal`, the bore's centre, uniform over a disc. The peg's start pose is independent of it.
Success: the tip is 20 mm deep, or 80% of the way down a shallower bore, and the parts do not overlap.
"""

from .task import PegInsertion

TASK = PegInsertion
