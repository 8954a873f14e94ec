"""Scalar ops as OpenCL C expressions, none of which is undefined for any operand.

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
_FUNCTIONS = names.EXACT | names.MATHS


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


def expression(op: Op, operands: Sequence[str]) -> str:
    if op.name in _FUNCTIONS:
        return f"{_FUNCTIONS[op.name]}({', '.join(operands)})"
    return _RULES[op.name](op, *operands)


def _wrapping(scalar: Scalar, x: str) -> str:
    """An integer in a type whose overflow is defined."""
    return x if scalar.kind == "u" and scalar.bits >= 32 else f"({_wrapping_type(scalar)}){x}"


def _wrapping_type(scalar: Scalar) -> str:
    return "ulong" if scalar.bits == 64 else "uint"


def _binary(op: Op, x: str, y: str) -> str:
    return f"{x} {_OPERATORS[op.name]} {y}"


def _arithmetic(op: Op, x: str, y: str) -> str:
    scalar = op.value.scalar
    if scalar.is_float or op.attribute is Arithmetic.NO_WRAP:
        return _binary(op, x, y)
    return _binary(op, _wrapping(scalar, x), _wrapping(scalar, y))


def _absolute(op: Op, x: str) -> str:
    """PoCL 3 takes the `abs` of the least integer to be positive."""
    return f"fabs({x})" if op.value.scalar.is_float else f"{x} < 0 ? {_negate(op, x)} : {x}"


def _negate(op: Op, x: str) -> str:
    return f"-{x}" if op.value.scalar.is_float else f"-{_wrapping(op.value.scalar, x)}"


def _divide_unsigned(op: Op, x: str, y: str) -> str:
    operator = "/" if op.name in ("udiv", "floordiv") else "%"
    scalar = op.value.scalar
    result = f"{_wrapping(scalar, x)} {operator} {_wrapping(scalar, y)}"
    is_safe = isinstance(divisor := op.operands[1], Constant) and divisor.value
    return result if is_safe else f"{y} ? {result} : 0"


def _divide_flooring(op: Op, x: str, y: str) -> str:
    if op.value.scalar.kind == "u":
        return _divide_unsigned(op, x, y)
    divisor = op.operands[1].value if isinstance(op.operands[1], Constant) else 0
    if divisor > 0 and divisor.bit_count() == 1:
        return f"{x} & ({y} - 1)" if op.name == "mod" else f"{x} >> {divisor.bit_length() - 1}"
    rounded_up = f"({x} % {y} != 0 && ({x} ^ {y}) < 0)"
    if op.name == "mod":
        usual, special = f"{x} % {y} + ({rounded_up} ? {y} : 0)", "0"
    else:
        usual, special = f"{x} / {y} - {rounded_up}", _wrapping(op.value.scalar, x) + f" * {y}"
    return usual if divisor not in (0, -1) else f"{y} == 0 || {y} == -1 ? {special} : {usual}"


def _extreme(op: Op, x: str, y: str) -> str:
    keep = f"{x} {'<' if op.name == 'minimum' else '>'} {y}"
    if op.value.scalar.is_float:
        keep = f"({keep}) | ({x} != {x})"
    return f"{keep} ? {x} : {y}"


def _shift(op: Op, x: str, count: str) -> str:
    scalar = op.value.scalar
    shifted = f"{_wrapping(scalar, x)} << {count}" if op.name == "shl" else f"{x} >> {count}"
    if isinstance(known := op.operands[1], Constant) and 0 <= known.value < scalar.bits:
        return shifted
    beyond = f"{x} >> {scalar.bits - 1}" if op.name == "shr" and scalar.kind == "i" else "0"
    return f"{_wrapping(scalar, count)} < {scalar.bits} ? {shifted} : {beyond}"


def _reverse_bits(op: Op, x: str) -> str:
    """Reverses each byte by multiplying, which spreads its bits, picks them and gathers them."""
    size, type = op.value.scalar.itemsize, _wrapping_type(op.value.scalar)
    spread = (f"(uchar)({x} >> {8 * byte}) * 0x80200802UL & 0x884422110UL" for byte in range(size))
    gathered = (f"({type})(uchar)(({bits}) * 0x101010101UL >> 32)" for bits in spread)
    return " | ".join(f"{byte} << {8 * (size - 1 - at)}" for at, byte in enumerate(gathered))


def _cast(op: Op, x: str) -> str:
    source, to = op.operands[0].scalar, op.value.scalar
    if not (source.is_float and to.is_integer):
        return f"({register_name(to)}){x}"
    # Spelled out, since OpenCL only recommends that `convert_*_sat` give zero for NaN.
    least, greatest = to.limits
    low, high = (literal(Constant(source, float(limit))) for limit in (least, greatest + 1))
    below = f"{x} <= {low} ? {literal(Constant(to, least))} : 0"
    inside = f"{x} > {low} ? ({register_name(to)}){x} : {below}"
    return f"{x} >= {high} ? {literal(Constant(to, greatest))} : {inside}"


_RULES: dict[str, Callable[..., str]] = {
    **dict.fromkeys(_OPERATORS, _binary),
    **dict.fromkeys(["add", "sub", "mul"], _arithmetic),
    **dict.fromkeys(["floordiv", "mod"], _divide_flooring),
    **dict.fromkeys(["udiv", "urem"], _divide_unsigned),
    **dict.fromkeys(["minimum", "maximum"], _extreme),
    **dict.fromkeys(["shl", "shr"], _shift),
    "neg": _negate,
    "abs": _absolute,
    "not": lambda op, x: f"!{x}" if op.value.type is BOOL else f"~{x}",
    "brev": _reverse_bits,
    "select": lambda op, condition, x, y: f"{condition} ? {x} : {y}",
    "cast": _cast,
    "bitcast": lambda op, x: f"as_{names.type_name(op.value.scalar)}({x})",
    "widen": lambda op, x: x,
}
