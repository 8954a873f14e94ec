"""Constants and scalar ops as OpenCL C expressions.

C widens small integers to `int` before it computes, and each result is narrowed again as it is
assigned to its variable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from gpukern.ir import Arithmetic, Constant, Op
from gpukern.lowering.model import lower_constant
from gpukern.targets.spir import names
from gpukern.types import BOOL, FLOAT32, UNSIGNED, Scalar

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_OPERATORS |= {"truncdiv": "/", "truncmod": "%", "shift_left": "<<", "shift_right": ">>"}
_OVERFLOWING = ("add", "sub", "mul", "shift_left")
_FUNCTIONS = names.FUNCTIONS | {"fabs": "fabs"}


def register_name(scalar: Scalar) -> str:
    return "bool" if scalar is BOOL else names.type_name(scalar)


def literal(constant: Constant) -> str:
    """Exactly of the constant's type, since built-ins are overloaded."""
    scalar, number = constant.scalar, constant.value
    type = names.type_name(scalar)
    if scalar is BOOL:
        return "true" if number else "false"
    if scalar.is_half:
        return f"(ushort){lower_constant(constant).text}"
    if scalar.is_integer:
        if number == -(2**63):
            return "LONG_MIN"
        suffix = {"int": "", "uint": "U", "long": "L", "ulong": "UL"}.get(type)
        if suffix is None or number == -(2**31):
            return f"({type}){number}"
        return f"({number}{suffix})" if number < 0 else f"{number}{suffix}"
    if not math.isfinite(number):
        bits = scalar.dtype.type(number).view(UNSIGNED[scalar.bits].dtype)
        return f"as_{type}({bits:#x}{'U' if scalar is FLOAT32 else 'UL'})"
    digits, exponent = number.hex().split("p")
    text = f"{digits.rstrip('0')}p{exponent}{'f' * (scalar is FLOAT32)}"
    return f"({text})" if text.startswith("-") else text


def expression(op: Op, operands: Sequence[str]) -> str | None:
    """`None` for an op that OpenCL C does not have."""
    if op.name in _FUNCTIONS:
        return f"{_FUNCTIONS[op.name]}({', '.join(operands)})"
    if op.name in _OPERATORS:
        x, y = operands
        if op.name in _OVERFLOWING and op.attribute is not Arithmetic.NO_WRAP:
            x, y = _wrapping(op, x), _wrapping(op, y)
        return f"{x} {_OPERATORS[op.name]} {y}"
    return _RULES[op.name](op, *operands) if op.name in _RULES else None


def _wrapping(op: Op, x: str) -> str:
    """An operand in a type whose overflow is defined."""
    scalar = op.value.scalar
    if scalar.is_float or (scalar.kind == "u" and scalar.bits >= 32):
        return x
    return f"({'ulong' if scalar.bits == 64 else 'uint'}){x}"


_RULES: dict[str, Callable[..., str]] = {
    "neg": lambda op, x: f"-{_wrapping(op, x)}",
    "not": lambda op, x: f"!{x}" if op.value.type is BOOL else f"~{x}",
    "select": lambda op, condition, x, y: f"{condition} ? {x} : {y}",
    "convert": lambda op, x: f"({register_name(op.value.scalar)}){x}",
    "bitcast": lambda op, x: f"as_{names.type_name(op.value.scalar)}({x})",
    "freeze": lambda op, x: x,
}
