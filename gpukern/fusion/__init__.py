"""Runs a function of whole arrays, written with NumPy, as few kernels.

`traced` records the calls as a `graph`, by the rules in `elementwise` and `reductions`. `grouping`
cuts that into groups, `layout` orders the loops of each, and `nest` its statements. `body` makes a
kernel of a nest, with IR from `emission`, and `plans` launches it. What has no rule runs through
`unfused`. `budget` says what is better left to NumPy, and `shortcuts` repeats the operations of
device arrays.
"""

from gpukern.fusion.function import Fused, fuse
from gpukern.fusion.functions import RULES, assign
from gpukern.fusion.shortcuts import evaluate
from gpukern.fusion.traced import Traced

__all__ = ["RULES", "Fused", "Traced", "assign", "evaluate", "fuse"]
