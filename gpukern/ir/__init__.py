"""The kernel IR: nodes, the op table, a builder, a printer and a verifier."""

from gpukern.ir.builder import Builder
from gpukern.ir.fold import constant
from gpukern.ir.kernel import PRINT_LOG_WORDS, Kernel, Mailbox
from gpukern.ir.messages import Hole, Message, Site
from gpukern.ir.nodes import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Allocation,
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
    walk,
    walk_ops,
)
from gpukern.ir.ops import OPS, WARP_SIZE, Arithmetic, Effect
from gpukern.ir.printer import format_function
from gpukern.ir.verifier import verify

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
    "verify",
    "walk",
    "walk_ops",
]
