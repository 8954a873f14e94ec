"""Turns the scalar code for one element into code for whole tiles.

Each op that depends on a tile becomes the same op on tiles, and the others stay scalar. Calls are
inlined. Both arms of a branch run, and `select` chooses between their results. A *mask* says which
elements would have come this way, so that only those can fail a check or keep a loop going.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from gpukern.errors import CompileError
from gpukern.ir import (
    TRUE,
    Builder,
    Call,
    Constant,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Region,
    Value,
    constant,
    tiles,
    walk,
)
from gpukern.ir.nodes import with_callees
from gpukern.ir.ops import EFFECTS, ELEMENTWISE
from gpukern.passes.inline import Inliner
from gpukern.passes.rewriter import Built
from gpukern.types import INT32, Scalar


def lift(
    builder: Builder,
    region: Region,
    given: Mapping[Value, Value],
    what: str,
    keeps_rules: bool = False,
) -> list[Value]:
    """Builds a region with tiles for some of the scalars that it uses, and gives tiles.

    The tiles that are `given` must broadcast together. `what` names the operation in errors. With
    `keeps_rules`, a call of a function that has its own rule for derivatives becomes an `apply`.
    """
    shape = np.broadcast_shapes(*map(tiles.shape_of, given.values()))
    lifter = _Lifter(shape, what, keeps_rules)
    lifter.span = lifter.caller = builder.span
    results = lifter.splice(region, given.keys(), given.values())
    builder.statements += lifter.statements
    return [tiles.broadcast(builder, each, shape) for each in results]


class _Lifter(Inliner):
    def __init__(self, shape: tiles.Shape, what: str, keeps_rules: bool) -> None:
        super().__init__(may_invoke=False)
        self.shape = shape
        self.what = what
        self.keeps_rules = keeps_rules
        self.mask: Value = TRUE

    def refusal(self, reason: str) -> CompileError:
        hint = "Write it with operators, ufuncs and np.where, or use gk.tile.to_threads(t)."
        return CompileError(f"{self.what} cannot take a tile, since it {reason}", self.span, hint)

    def aligned(self, operands: Sequence[Value]) -> list[Value]:
        """Tiles are stretched only as far as the op needs, so work on a row is done once."""
        shape = np.broadcast_shapes(*map(tiles.shape_of, operands))
        return [tiles.broadcast(self, x, shape) if x.is_tile else x for x in operands]

    def compute(self, name: str, *operands: Value) -> Value:
        return self.op(name, *self.aligned(operands))

    def within_mask(self, condition: Value) -> Value:
        return condition if self.mask == TRUE else self.compute("and", self.mask, condition)

    @contextmanager
    def masked(self, mask: Value) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def over_all(self, name: str, value: Value) -> Value:
        return tiles.reduce(self, name, value, range(value.tile.ndim)) if value.is_tile else value

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "check" and op.attribute:
            self.check(op, *operands)
            return None
        if op.name == "apply":
            return self.apply(op.attribute_as(Function), operands)
        if op.name in ELEMENTWISE and isinstance(op.value.type, Scalar):
            return self.copy(op, self.aligned(operands))
        effect = EFFECTS[op.name]
        is_harmless = effect is Effect.PURE or (op.name in ("load", "index") and self.mask == TRUE)
        if is_harmless and not any(each.is_tile for each in operands) and not op.has_tile:
            return super().visit_op(op, operands)
        if op.name == "store" or effect in (Effect.PURE, Effect.READ, Effect.CHECK):
            raise self.refusal("uses an array for each element")
        raise self.refusal("has an effect besides its result")

    def check(self, op: Op, holds: Value, *shown: Value) -> None:
        """The message has the values of the first element that fails."""
        if self.mask != TRUE:
            holds = self.compute("or", self.op("not", self.mask), holds)
        if any(each.is_tile for each in shown):
            shown = tuple(map(self.at_first_failure(holds), shown))
        self.copy(op, (self.over_all("tile_min", holds), *shown))

    def at_first_failure(self, holds: Value) -> Callable[[Value], Value]:
        places = tiles.positions(self, self.shape, range(len(self.shape)))
        failing = self.compute("select", holds, constant(INT32, math.prod(self.shape)), places)
        is_first = self.op("eq", places, self.over_all("tile_min", failing))

        def pick(value: Value) -> Value:
            alone = self.compute("select", is_first, value, constant(value.scalar, -0.0))
            return self.over_all("tile_sum", alone)

        return pick

    def visit_if(self, statement: If) -> Sequence[Value]:
        condition = self.get(statement.condition)
        if isinstance(condition, Constant):
            return super().visit_if(statement)
        with self.masked(self.within_mask(condition)):
            then = self.splice(statement.then)
        with self.masked(self.within_mask(self.op("not", condition))):
            otherwise = self.splice(statement.otherwise)
        if not all(isinstance(each.type, Scalar) for each in statement.results):
            raise self.refusal("uses an array for each element")
        return [self.compute("select", condition, *x) for x in zip(then, otherwise, strict=True)]

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        """It runs while any element would, and the others keep their values."""
        counter = self.copy_counter(loop)
        if counter and any(x.is_tile for x in (counter.start, counter.stop, counter.step)):
            raise self.refusal("has a `for` loop whose range differs between elements")
        if not all(isinstance(each.type, Scalar) for each in loop.carried):
            raise self.refusal("uses an array for each element")

        def going_on(carried: Sequence[Value]) -> Value:
            return self.within_mask(self.splice(loop.test, loop.carried, carried)[0])

        def whole(values: Sequence[Value]) -> list[Value]:
            return [tiles.broadcast(self, each, self.shape) for each in values]

        def body(carried: Sequence[Value]) -> list[Value]:
            with self.masked(active := going_on(carried)):
                pairs = zip(whole(self.splice(loop.body)), carried, strict=True)
            return [self.compute("select", active, *pair) for pair in pairs]

        initial = whole(self.get_all(loop.initial))
        return self.loop(initial, lambda x: self.over_all("tile_max", going_on(x)), body, counter)

    def visit_call(self, call: Call) -> Sequence[Value]:
        if self.keeps_rules and call.callee.derivative and call.callee.derivative():
            return self.apply(call.callee, self.get_all(call.operands))
        return super().visit_call(call)

    def apply(self, function: Function, operands: Sequence[Value]) -> tuple[Value, ...]:
        """No mask goes with it, so it must be safe for the elements that would not call it."""
        if self.mask != TRUE and not _is_total(function):
            raise self.refusal(
                f"calls {function.name}(), which has a rule for its derivative and may raise or "
                "not end, for only some elements"
            )
        return tiles.apply(self, function, self.aligned(operands))


def _is_total(function: Function) -> bool:
    statements = walk(*(each.body for each in with_callees(function)))
    return not any(
        each.name == "check"
        if isinstance(each, Op)
        else isinstance(each, Loop) and not each.counter
        for each in statements
    )
