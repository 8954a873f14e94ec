"""Runs a function of whole arrays, written with NumPy, as few kernels.

| Step | Modules |
|---|---|
| Stand-ins answer NumPy's calls | `function`, `traced`, `values`, `slicing`, `storage`; `reach` |
| A `trace` records a `graph` | rules in `functions`, `elementwise`, `reductions`, `node_rules` |
| NumPy makes the other calls | `calls`, `unfused`; `budget` says which are too small to record |
| The graph becomes loops | `stages`, `grouping`, `layout`, `nest` |
| Those become kernels, and run | `body`, `emission`, `plans`, `steps` |

`shortcuts` repeats one operation on device arrays.
"""

from gpukern.fusion.function import Fused, fuse
from gpukern.fusion.functions import RULES, assign
from gpukern.fusion.shortcuts import combine, evaluate
from gpukern.fusion.traced import Traced
from gpukern.fusion.unfused import call_counterpart

__all__ = ["RULES", "Fused", "Traced", "assign", "call_counterpart", "combine", "evaluate", "fuse"]
