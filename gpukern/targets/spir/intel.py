"""Edits that steer around the faults of Intel's runtime for CPUs."""

from __future__ import annotations

import dataclasses
import itertools

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import has_barrier
from gpukern.ir import (
    Arithmetic,
    Builder,
    Constant,
    Kernel,
    Loop,
    Op,
    Parameter,
    Value,
    walk,
    walk_ops,
)
from gpukern.ir.ops import ACCESSES, COMPARISONS
from gpukern.lowering.memory import space_of
from gpukern.passes.editing import edit_ops, redefined
from gpukern.targets.spir.fusing import as_fma, fused
from gpukern.targets.spir.names import POSITIONS
from gpukern.targets.spir.opaque import opaque, unknown_zero, with_opaque_result
from gpukern.types import INT64, UNSIGNED, Space

_ARITHMETIC = ("add", "sub", "mul")
_SIGN_OPERANDS = {
    **dict.fromkeys(["neg", "add", "or", "xor"], ()),
    **dict.fromkeys(["mul", "div", "fma"], (0, 1)),
    "sub": (0,),
    "copysign": (1,),
}
"""The ops that can flip a sign, and the operands that make a float one do so if constant."""
_LINEAR = (*_ARITHMETIC, "neg", "not", "shl", "cast", "widen")
_BEYOND_INDICES = 1 << 62


def hide_wrapping(kernel: Kernel) -> Kernel:
    """Intel's CPU compiler takes arithmetic on the thread's index never to wrap.

    It assumes so where it sign-extends the result, and where it turns a comparison into the bounds
    of its loop over threads. To find those it moves terms across the comparison, which can wrap
    though the kernel's own arithmetic does not.
    """
    dependences = Dependences(kernel.function)
    indices: set[Value] = set()
    fragile: set[Value] = set()
    for op in walk_ops(kernel.body):
        if op.name in POSITIONS:
            indices.add(op.value)
        elif op.name in _LINEAR and op.value.scalar.is_integer and indices & set(op.operands):
            indices.add(op.value)
            has_offset = any(x not in indices and not isinstance(x, Constant) for x in op.operands)
            if has_offset or fragile & set(op.operands) or not _is_exact(op):
                fragile.add(op.value)

    def extends_sign(op: Op) -> bool:
        source, result = op.operands[0].scalar, op.value.scalar
        return source.kind == "i" and result.is_integer and source.bits < result.bits

    def replace(builder: Builder, op: Op) -> Op:
        operands = op.operands
        if op.name == "cast":
            if extends_sign(op) and not dependences.defined_by(operands[0], "load"):
                operands = (opaque(builder, operands[0]),)
        elif fragile & set(operands):
            operands = tuple(opaque(builder, x) if x in fragile else x for x in operands)
        elif indices & set(operands) and operands[0].type is INT64:
            operands = tuple(x if x in indices else _clamp(builder, x) for x in operands)
        return dataclasses.replace(op, operands=operands)

    return edit_ops(kernel, ("cast", *COMPARISONS), replace)


def _clamp(builder: Builder, bound: Value) -> Value:
    """A bound that every index compares with alike, but from which one can be subtracted."""
    bound = builder.op("maximum", bound, Constant(INT64, -_BEYOND_INDICES))
    bound = builder.op("minimum", bound, Constant(INT64, _BEYOND_INDICES))
    return bound if isinstance(bound, Constant) else opaque(builder, bound)


def hide_integer_negations(kernel: Kernel) -> Kernel:
    """Intel's CPU compiler takes the sign of `-x` from that of `x`, even for the least integer."""

    def replace(builder: Builder, op: Op) -> Op | None:
        type = op.value.scalar
        if type.kind != "i" or op.attribute is Arithmetic.NO_WRAP:
            return None
        factors = op.operands if op.name == "mul" else ()
        is_from_zero = op.name == "sub" and op.operands[0] == Constant(type, 0)
        if not (op.name == "neg" or is_from_zero or Constant(type, -1) in factors):
            return None
        return with_opaque_result(builder, op)

    return edit_ops(kernel, ("neg", "sub", "mul"), replace)


def part_sines_and_cosines(kernel: Kernel) -> Kernel:
    """Intel's CPU compiler loses a thread's cosine, if its loop also takes that angle's sine.

    It happens to the threads that leave the loop early. So the cosine's angle is hidden.
    """
    loops = (each for each in walk(kernel.body) if isinstance(each, Loop))
    repeated = {op for loop in loops for op in walk_ops(loop.test, loop.body)}
    if not any(op.name == "sin" for op in repeated):
        return kernel

    def replace(builder: Builder, op: Op) -> Op | None:
        if op not in repeated:
            return None
        type = op.value.scalar
        bits = builder.op("bitcast", op.operands[0], type=UNSIGNED[type.bits])
        return redefined(op, "cos", builder.op("bitcast", opaque(builder, bits), type=type))

    return edit_ops(kernel, ("cos",), replace)


def _is_exact(op: Op) -> bool:
    if op.name != "cast":
        return op.name == "widen" or op.attribute is Arithmetic.NO_WRAP
    source, result = op.operands[0].scalar, op.value.scalar
    return source.bits < result.bits and result.kind == "i"


def hide_negations(kernel: Kernel) -> Kernel:
    """Intel's CPU compiler gives all threads the same negated float, if it outlives a barrier.

    So the sign is flipped as an integer, and the optimiser is not shown the constants, such as a
    factor of -1, from which it would make a negation of its own.
    """
    if not has_barrier(kernel.body):
        return kernel
    unknown: set[Value] = set()
    for op in walk_ops(kernel.body):
        is_read = op.name in ACCESSES and space_of(op) in (Space.GLOBAL, Space.SHARED)
        is_derived = op.name not in ("select", "load") and any(
            each in unknown or isinstance(each, Parameter) for each in op.operands
        )
        if is_read or is_derived or op.name in POSITIONS:
            unknown.update(op.results)

    def may_negate(value: Value) -> bool:
        if isinstance(value, Constant):
            return value.value in (0, -1)
        return value not in unknown and not isinstance(value, Parameter)

    def replace(builder: Builder, op: Op) -> Op | None:
        if (type := op.value.scalar).bits < 32:
            return None
        bits = UNSIGNED[type.bits]
        sign = Constant(bits, 1 << (bits.bits - 1))

        def hidden(value: Value) -> Value:
            same = opaque(builder, builder.op("bitcast", value, type=bits))
            return builder.op("bitcast", same, type=type)

        def hidden_sign() -> Value:  # a constant would be drawn out of an `xor` again
            return builder.op("shr", sign, unknown_zero(builder, bits))

        def disguise(position: int, value: Value) -> Value:
            if type.is_float:
                is_exposed = position in _SIGN_OPERANDS[op.name] and (
                    op.name == "copysign" or may_negate(value)
                )
                return hidden(value) if is_exposed else value
            is_sign = isinstance(value, Constant) and abs(value.value) == sign.value
            return builder.cast(hidden_sign(), type) if is_sign else value

        if op.name == "neg" and type.is_float:
            pattern = builder.op("bitcast", *op.operands, type=bits)
            return redefined(op, "bitcast", builder.op("xor", pattern, hidden_sign()))
        operands = tuple(itertools.starmap(disguise, enumerate(op.operands)))
        return dataclasses.replace(op, operands=operands)

    return edit_ops(kernel, _SIGN_OPERANDS, replace)


def keep_reductions_in_order(kernel: Kernel) -> Kernel:
    """Intel's CPU compiler reassociates a loop's float sum or product unasked, but not an `fma`."""
    dependences = Dependences(kernel.function)
    loops = (each for each in walk(kernel.body) if isinstance(each, Loop))
    steps = {op for loop in loops for op in _reduction_steps(loop, dependences)}

    def replace(builder: Builder, op: Op) -> Op | None:
        if op not in steps or op.attribute is Arithmetic.FAST:
            return None
        (x, y), scalar = op.operands, op.value.scalar
        if op.name == "mul":
            return as_fma(builder, op, [x, y, Constant(scalar, -0.0)])
        return fused(builder, op, dependences) or as_fma(builder, op, [y, Constant(scalar, 1.0), x])

    return edit_ops(kernel, _ARITHMETIC, replace)


def _reduction_steps(loop: Loop, dependences: Dependences) -> list[Op]:
    """The float arithmetic that may start on a running total, in a variable or in memory."""
    steps = []
    for value in loop.carried:
        users = [user for user in dependences.users[value] if isinstance(user, Op)]
        # A value that is squared is no running total.
        if len(set(users)) == len(users):
            steps += users
    ops = list(walk_ops(loop.test, loop.body))
    stored = {op.operands[0] for op in ops if op.name == "store"}
    for op in ops:
        if op.name == "load" and op.operands[0] in stored:
            steps += (user for user in dependences.users[op.value] if isinstance(user, Op))
    return [op for op in steps if op.name in _ARITHMETIC and op.value.scalar.is_float]
