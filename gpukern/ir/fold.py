"""Constant folding, and the identities that hold for every value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.ir import reference
from gpukern.ir.nodes import FALSE, TRUE, Constant, Value
from gpukern.ir.ops import OPS
from gpukern.types import BOOL, Scalar, Tile, Type

_RIGHT_IDENTITY = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "udiv": 1, "shl": 0, "shr": 0}
_RIGHT_IDENTITY |= {"or": 0, "xor": 0}
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor"})
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "cast": int,
}


def constant(type: Scalar, value: Any) -> Constant:
    """A Python or NumPy number as a constant of `type`: integers wrap and floats round."""
    if type.is_float:
        with np.errstate(over="ignore"):
            return Constant(type, float(type.dtype.type(value)))
    if type is BOOL:
        return TRUE if value else FALSE
    least = type.limits[0]
    return Constant(type, (int(value) - least) % (1 << type.bits) + least)


def fold(name: str, operands: tuple[Value, ...], type: Type) -> Value | None:
    """An existing value or a constant that equals the op, if there is one."""
    if isinstance(type, Tile):
        return _fold_tile(name, operands, type)
    if name == "select":
        return _fold_select(*operands)
    if not operands or not isinstance(type, Scalar):
        return None
    left, right = operands[0], operands[-1]
    if name in ("cast", "bitcast") and left.type is type:
        return left
    if not isinstance(right, Constant):
        if not isinstance(left, Constant) or name not in _COMMUTATIVE:
            return None
        left, right = right, left
    elif isinstance(left, Constant) and (len(operands) < 3 or _are_constant(operands)):
        return _evaluate(name, operands, type)
    return None if type.is_float else _fold_identity(name, left, right, type)


def _fold_tile(name: str, operands: tuple[Value, ...], type: Tile) -> Value | None:
    """Only another tile can stand for one: there are no constant tiles."""
    same = None
    if name == "select":
        same = _fold_select(*operands)
    elif name in ("cast", "bitcast", "tile_broadcast", "tile_reshape"):
        (same,) = operands
    return same if same and same.type == type else None


def _are_constant(operands: tuple[Value, ...]) -> bool:
    return all(isinstance(operand, Constant) for operand in operands)


def _fold_select(condition: Value, if_true: Value, if_false: Value) -> Value | None:
    if isinstance(condition, Constant):
        return if_true if condition.value else if_false
    if if_true == if_false:
        return if_true
    return condition if (if_true, if_false) == (TRUE, FALSE) else None


def _fold_identity(name: str, left: Value, right: Any, type: Scalar) -> Value | None:
    if _RIGHT_IDENTITY.get(name) == right.value:
        return left
    if name in ("mul", "and") and right.value == 0:
        return constant(type, 0)
    if type is BOOL and name in ("and", "or"):
        return left if name == "and" else TRUE
    return None


def _evaluate(name: str, operands: tuple[Any, ...], type: Scalar) -> Constant | None:
    if name == "index":
        at, size = (operand.value for operand in operands)
        return Constant(type, at % size) if -size <= at < size else None
    # Small arrays fold thousands of offsets, for which NumPy's scalars would be slow.
    if type.is_integer and name in _ON_INTEGERS and operands[0].type.is_integer:
        return constant(type, _ON_INTEGERS[name](*[operand.value for operand in operands]))
    function = OPS[name].reference
    if function is None:
        return None
    numbers = [operand.type.dtype.type(operand.value) for operand in operands]
    with np.errstate(all="ignore"):
        typed = function in (reference.cast, reference.bitcast)
        result = function(*numbers, type) if typed else function(*numbers)
    if name == "bitcast" and type.is_float and math.isnan(result):
        return None  # a Python float would lose the payload
    return constant(type, result)
