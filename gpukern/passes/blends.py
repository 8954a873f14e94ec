"""Steers around a fault in LLVM's x86 back end, up to version 22 at least, with AVX-512.

A *blend* takes some bits from one value and the rest from another: `(a & M) | (b & ~M)`. LLVM makes
it one `vpternlog`. If a select then chooses between the blend and `a`, LLVM folds that in too, and
permutes the truth table the wrong way round. Its optimiser makes both blends and selects from much
else, such as `a // 8 * 8 + b % 8` and two stores, so whatever could become a blend is hidden.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Arithmetic, Builder, Constant, Function, Kernel, Loop, Op, Statement, Value
from gpukern.ir.ops import EXACT
from gpukern.passes.editing import edit, edit_ops, redefined
from gpukern.types import BOOL, INT64, Scalar

_JOINS = frozenset({"and", "or", "xor", "add", "sub", "select", "bitcast"})
_MOVES = frozenset({"shl", "shr", "cast", "widen"})
_CHAINS = _JOINS | _MOVES | {"not", "neg", "copysign", "eq", "ne"}
_ON_FLOATS = {"abs": "and", "neg": "neg", "copysign": "copysign", "bitcast": "bitcast"}
_BY_POWER_OF_TWO = {"mul": "shl", "udiv": "shr", "floordiv": "shr", "urem": "and", "mod": "and"}
_INVERSES = {"shl": "shr", "shr": "shl", "cast": "cast"}  # there and back clears bits

_Zero = Callable[[Builder, Scalar], Value]


def hide_blends(kernel: Kernel) -> Kernel:
    """Adds a zero that LLVM does not know to each integer in which two masked values meet."""

    @functools.cache
    def hidden(callee: Function) -> Function:
        """A callee has no position in the grid, so it takes that zero from its caller."""
        zero = Value(INT64, "zero")
        edited = with_callees(callee, lambda builder, type: builder.cast(zero, type))
        if not Dependences(edited).is_used(zero):
            return callee
        return dataclasses.replace(edited, parameters=(*callee.parameters, zero))

    def with_callees(function: Function, unknown_zero: _Zero) -> Function:
        def call(builder: Builder, op: Op) -> Op | None:
            if (callee := hidden(op.attribute_as(Function))) is op.attribute:
                return None
            zero = unknown_zero(builder, INT64)
            return redefined(op, op.name, *op.operands, zero, attribute=callee)

        return edit_ops(_hide(function, unknown_zero), {"routine", "invoke"}, call)

    return dataclasses.replace(kernel, function=with_callees(kernel.function, past_the_grid))


def _hide(function: Function, unknown_zero: _Zero) -> Function:
    dependences = Dependences(function)
    masks: Counter[Value] = Counter()  # how many there are in the chain of ops behind each value

    def masks_meeting(statement: Statement, result: Value) -> int:
        inputs = dependences.inputs[result]
        if isinstance(statement, Loop):  # once it is unrolled, those of two rounds meet
            return 2 * max(masks[each] for each in dependences.inputs[inputs[0]])
        if _bit_op(statement) == "select":  # on the test of a bit, it may become bitwise ops
            return masks[inputs[0]] + max(masks[each] for each in inputs[1:])
        if isinstance(statement, Op) and statement.name in _MOVES:
            inputs = inputs[:1]  # not a shift's count
        return sum(masks[each] for each in set(inputs)) if _bit_op(statement) in _CHAINS else 0

    def replace(statement: Statement) -> list[Statement] | None:
        builder, results = Builder(statement.span), list(statement.results)
        for position, result in enumerate(statement.results):
            count = masks_meeting(statement, result)
            if count > 1 and _bit_op(statement) in _JOINS and _is_wide_integer(result):
                results[position] = Value(result.type)
                # Negated, so that every bit of it is unknown.
                zero = builder.op("neg", unknown_zero(builder, result.scalar))
                builder.define("add", (results[position], zero), result, Arithmetic.NO_WRAP)
            else:
                masks[result] = max(count, _own_masks(statement, dependences))
        if not builder.statements:
            return None
        return [dataclasses.replace(statement, results=tuple(results)), *builder.statements]

    return edit(function, replace)


def past_the_grid(builder: Builder, type: Scalar) -> Value:
    """A zero that no compiler knows, though any can tell that it is less than two."""
    # Along the other axes, LLVM sees that the CPU target's block index is a remainder.
    count, index = (builder.op(name, attribute=2) for name in ("grid_dim", "block_index"))
    return builder.cast(builder.op("le", count, index), type)


def _is_wide_integer(value: Value) -> bool:
    """Narrower lanes have no masked `vpternlog`."""
    return isinstance(value.type, Scalar) and value.type.is_integer and value.type.bits >= 32


def _bit_op(statement: Statement) -> str:
    """The name of the op on integers that LLVM may make of a statement, or "" if there is none."""
    if not isinstance(statement, Op) or statement.name == "select":
        return "select"
    name, operands = statement.name, statement.operands
    if name not in EXACT:
        return ""
    if operands[0].scalar.is_float:
        return _ON_FLOATS.get(name, "")
    constants = [int(each.value) for each in operands if isinstance(each, Constant)]
    if name in ("lt", "le") and constants == [0]:  # a test of the sign bit
        return "and"
    if any(each.bit_count() == 1 for each in constants):
        return _BY_POWER_OF_TWO.get(name, name)
    return name


def _own_masks(statement: Statement, dependences: Dependences) -> int:
    """How many masks a statement stands for."""
    name, operands, ops = _bit_op(statement), statement.operands, dependences.ops
    if name == "copysign":
        return 2
    if name not in ("and", "or", *_INVERSES) or operands[0].type is BOOL:
        return 0
    moved = dependences.behind(operands, lambda each: each in ops and _bit_op(ops[each]) in _MOVES)
    sources = [*operands, *(operand for each in moved for operand in ops[each].operands)]
    earlier = {_bit_op(ops[each]) for each in sources if each in ops}
    sets_bits = name == "or" and any(isinstance(each, Constant) for each in operands)
    if name == "and" or sets_bits or _INVERSES.get(name) in earlier:
        return 2 if "xor" in earlier else 1  # `a ^ ((a ^ b) & M)` is a blend by itself
    return 0
