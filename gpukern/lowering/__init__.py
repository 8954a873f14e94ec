"""Kernel IR to LLVM IR, through a data model and a table of rules. It names no target."""

from gpukern.lowering.device_function import DeviceFunction, lower
from gpukern.lowering.model import DataModel
from gpukern.lowering.scalars import SCALAR_RULES, Rule
from gpukern.lowering.text import Body, Module, Operand, literal

__all__ = [
    "SCALAR_RULES",
    "Body",
    "DataModel",
    "DeviceFunction",
    "Module",
    "Operand",
    "Rule",
    "literal",
    "lower",
]
