"""Replaces the ops that a target lacks with library code, or with ops that it has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol

from gpukern.ir import Constant, Function, Op, Value
from gpukern.ir.ops import COLLECTIVES, MATHS, SHUFFLES
from gpukern.passes.counters import expand_counters
from gpukern.passes.outlining import InliningBudget
from gpukern.passes.rewriter import Built, Rewriter, rewrite_ops
from gpukern.types import BOOL, FLOAT16, FLOAT32, FLOAT64, UINT16, UINT32, UINT64, UNSIGNED, Scalar


class Machine(Protocol):
    """What the code is for. It gives library functions with every pass already applied."""

    def has(self, name: str, type: Scalar) -> bool:
        """Asked of maths, `fma`, collectives and casts of 16-bit floats."""

    def find(self, name: str, types: tuple[Scalar, ...]) -> Function: ...

    def prepare(self, function: Function) -> Function:
        """For a library function as the front end made it."""


def decompose(function: Function, machine: Machine, invokes: bool, word_shuffles: bool) -> Function:
    """With `invokes` the target takes `invoke` ops.

    With `word_shuffles` it moves nothing but uint32s between lanes.
    """
    return _Decomposer(machine, invokes, word_shuffles).run(function)


def unfuse_polynomials(function: Function, unfused: frozenset[Scalar]) -> Function:
    """Splits each `fma` of library code that need not be exact, since an exact one is so long."""

    def unfuse(rewriter: Rewriter, op: Op, x: Value, y: Value, addend: Value) -> Built:
        if op.value.type in unfused and isinstance(addend, Constant):
            return rewriter.op("add", rewriter.op("mul", x, y), addend)
        return rewriter.copy(op, (x, y, addend))

    return rewrite_ops(function, {"fma"}, unfuse)


class _Decomposer(Rewriter):
    def __init__(self, machine: Machine, invokes: bool, word_shuffles: bool) -> None:
        super().__init__()
        self.machine, self.invokes, self.word_shuffles = machine, invokes, word_shuffles
        self.budget = InliningBudget()
        # A target's passes do not enter a callee.
        self.finish: Callable[[Function], Function] = functools.cache(expand_counters)
        self.routine = functools.cache(self.decompose_routine)

    def decompose_routine(self, routine: Function) -> Function:
        inner = _RoutineDecomposer(self.machine, self.invokes, self.word_shuffles)
        inner.budget = self.budget
        return self.finish(inner.run(routine))

    def call(self, name: str, *operands: Value) -> Value:
        function = self.machine.find(name, tuple(operand.scalar for operand in operands))
        return self.use(function, operands, self.budget.should_inline(function))

    def use(self, function: Function, operands: tuple[Value, ...], inline: bool) -> Value:
        if self.invokes and not inline:
            type = function.body.yields[0].type
            return self.op("invoke", *operands, type=type, attribute=self.finish(function))
        copier = Rewriter()
        copier.statements = self.statements
        return copier.splice(function.body, function.parameters, operands)[0]

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        name = op.name
        if name == "invoke":
            return self.use(self.machine.prepare(op.attribute_as(Function)), operands, inline=False)
        if name == "routine":
            self.effect(name, *operands, attribute=self.routine(op.attribute_as(Function)))
            return None
        if name == "cast" and (operands[0].scalar.is_half or op.value.scalar.is_half):
            return self.convert(operands[0], op.value.scalar)
        if name == "syncwarp" and not self.machine.has(name, BOOL):
            self.effect("barrier")
            return None
        if name in MATHS or name == "fma" or (name in COLLECTIVES and operands):
            if not self.machine.has(name, operands[0].scalar):
                return self.call(name, *operands)
            if name in SHUFFLES and self.word_shuffles:
                return self.shuffle(name, *operands)
        return self.copy(op, operands)

    def convert(self, value: Value, to: Scalar) -> Value:
        """A cast from or to a 16-bit float, by way of float32."""
        source = value.scalar
        if source is to or isinstance(value, Constant):
            return self.cast(value, to)
        if source.is_half and not self.machine.has("cast", source):
            value = self.call(f"{source}_to_float32", self.op("bitcast", value, type=UINT16))
        elif source is FLOAT64 and to is FLOAT16:
            value = self.call("float64_to_float32_odd", value)
        else:
            value = self.cast(value, FLOAT32)
        if to.is_half and not self.machine.has("cast", to):
            return self.op("bitcast", self.call(f"float32_to_{to}", value), type=to)
        return self.cast(value, to)

    def shuffle(self, name: str, value: Value, lane: Value) -> Value:
        type = value.scalar
        if type.is_float:
            bits = self.op("bitcast", value, type=UNSIGNED[type.bits])
            return self.op("bitcast", self.shuffle(name, bits, lane), type=type)
        low = self.op(name, self.cast(value, UINT32), lane)
        if type.bits <= 32:
            return self.cast(low, type)
        half = Constant(UINT64, 32)
        high = self.op(
            name, self.cast(self.op("shr", self.cast(value, UINT64), half), UINT32), lane
        )
        upper = self.op("shl", self.cast(high, UINT64), half)
        return self.cast(self.op("or", upper, self.cast(low, UINT64)), type)


class _RoutineDecomposer(_Decomposer):
    """A routine's lanes are one vector, whatever the kernel's warps are."""

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        return self.copy(op, operands) if op.name in COLLECTIVES else super().visit_op(op, operands)
