"""Kernel IR to LLVM IR by a table of rules, or to C source by a dialect. It names no target."""

from gpukern.lowering.device_function import LoweredKernel, lower
from gpukern.lowering.emitter import Rule
from gpukern.lowering.model import DataModel
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.text import Body, ModuleText, Operand, literal

__all__ = [
    "SCALAR_RULES",
    "Body",
    "DataModel",
    "LoweredKernel",
    "ModuleText",
    "Operand",
    "Rule",
    "literal",
    "lower",
]
