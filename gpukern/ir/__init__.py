"""The kernel IR: nodes, the op table, a builder, a printer and a verifier."""

import importlib
from typing import TYPE_CHECKING

from gpukern.ir.kernel import *
from gpukern.ir.messages import *

if TYPE_CHECKING:
    from gpukern.ir.builder import *
    from gpukern.ir.fold import *
    from gpukern.ir.nodes import *
    from gpukern.ir.ops import *
    from gpukern.ir.printer import *
    from gpukern.ir.verifier import *
else:
    _PARTS = ("nodes", "ops", "fold", "builder", "printer", "verifier")

    def __getattr__(name: str) -> object:
        """The rest loads on first use, as a process that finds its kernels cached needs none."""
        if not name.startswith("_") and name not in (*_PARTS, "reference"):
            for part in _PARTS:
                members = vars(importlib.import_module(f"{__name__}.{part}"))
                if name in members:
                    return globals().setdefault(name, members[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
