"""The kernel IR: nodes, the op table, a builder, a printer and a verifier."""

import importlib
from typing import TYPE_CHECKING

from gpukern.ir.kernel import PRINT_LOG_WORDS, Kernel, Mailbox
from gpukern.ir.messages import Hole, Message, Site

if TYPE_CHECKING:
    from gpukern.ir.builder import Builder
    from gpukern.ir.fold import constant
    from gpukern.ir.nodes import (
        FALSE,
        ONE,
        TRUE,
        ZERO,
        Allocation,
        Arithmetic,
        Attribute,
        Call,
        Constant,
        Counter,
        Function,
        If,
        Loop,
        Op,
        Parameter,
        Region,
        Statement,
        Value,
        regions_of,
        uses_of,
        walk,
        walk_ops,
    )
    from gpukern.ir.ops import OPS, WARP_SIZE, Effect
    from gpukern.ir.printer import format_function
    from gpukern.ir.verifier import verify
else:

    def __getattr__(name: str) -> object:
        """The rest loads on first use, as a process that finds its kernels cached needs none."""
        if name in __all__:
            for part in ("nodes", "ops", "fold", "builder", "printer", "verifier"):
                members = vars(importlib.import_module(f"{__name__}.{part}"))
                if name in members:
                    return globals().setdefault(name, members[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "FALSE",
    "ONE",
    "OPS",
    "PRINT_LOG_WORDS",
    "TRUE",
    "WARP_SIZE",
    "ZERO",
    "Allocation",
    "Arithmetic",
    "Attribute",
    "Builder",
    "Call",
    "Constant",
    "Counter",
    "Effect",
    "Function",
    "Hole",
    "If",
    "Kernel",
    "Loop",
    "Mailbox",
    "Message",
    "Op",
    "Parameter",
    "Region",
    "Site",
    "Statement",
    "Value",
    "constant",
    "format_function",
    "regions_of",
    "uses_of",
    "verify",
    "walk",
    "walk_ops",
]
