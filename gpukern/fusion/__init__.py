"""Runs a function of whole arrays, written with NumPy, as few kernels.

`traced` records the calls as a `graph`, by the rules in `elementwise` and `reductions`. `grouping`
cuts that into loop nests, `layout` orders their loops, `source` writes each as an ordinary kernel,
and `plans` launches them. What has no rule runs through `unfused`.
"""

from gpukern.fusion.function import Fused, evaluate, fuse
from gpukern.fusion.traced import Traced, has_rule

__all__ = ["Fused", "Traced", "evaluate", "fuse", "has_rule"]
