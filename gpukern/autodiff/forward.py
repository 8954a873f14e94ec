"""Forward mode: beside each active float, the derived kernel computes its tangent.

Each active array has a shadow, of which it takes the same views, and a float's load or store is
repeated there. So the tangents need no barriers of their own, and race only if the values do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from gpukern.autodiff import rules, tile_rules
from gpukern.autodiff.activity import Activity, element_of
from gpukern.autodiff.shadows import Shadows, dynamic_shared
from gpukern.ir import TRUE, Function, Loop, Op, Region, Value, constant, walk_ops
from gpukern.ir.ops import ATOMICS, COLLECTIVES, REDUCTIONS, WRITES, combiner
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import SIGNED, Array, Complex, Field, Scalar

_LOCKED = {16: -0x3B, 32: -0x1D2C3B, 64: -0x1D2C3B}
"""By a float's size, the bits of a NaN that no arithmetic makes."""


def add_tangents(
    function: Function, activity: Activity, shadows: Mapping[tuple[Value, ...], Value]
) -> Function:
    """Makes the `shadows` of the active parameters further parameters.

    That of a number, or of the two parts of a complex one, is an array with no axes.
    """
    derived = _Forward(activity, shadows).run(function)
    parameters = *function.parameters, *shadows.values()
    return dataclasses.replace(derived, name=f"{function.name}_jvp", parameters=parameters)


def _ordered_memories(activity: Activity) -> set[Hashable]:
    """Those in which an atomic reads what others update, so tangents must keep the same order."""
    ops = [op for op in walk_ops(activity.function.body) if op.name in ATOMICS]
    updates = (op for op in ops if op.name in WRITES and activity.is_shadowed(op))
    updated = {activity.memory(op.operands[0]) for op in updates}
    return updated & {activity.memory(op.operands[0]) for op in ops if activity.is_observed(op)}


class _Forward(Rewriter):
    def __init__(self, activity: Activity, shadows: Mapping[tuple[Value, ...], Value]) -> None:
        super().__init__()
        self.activity = activity
        self.given = shadows
        self.shadows = Shadows()
        self.tangents: dict[Value, Value | None] = {}
        """By the original kernel's values. That of an array is its shadow."""
        self.ordered = _ordered_memories(activity)

    def visit_function(self, function: Function) -> Sequence[Value]:
        for parameters, shadow in self.given.items():
            if isinstance(parameters[0].type, Array):
                self.tangents[parameters[0]] = shadow
                continue
            for parameter, part in zip(parameters, self.real_parts(shadow), strict=True):
                self.tangents[parameter] = self.cast(self.op("load", part), parameter.scalar)
        return self.splice(function.body)

    def real_parts(self, number: Value) -> list[Value]:
        assert isinstance(number.type, Array)
        if not isinstance(element := number.type.element, Complex):
            return [number]
        part = element.part
        halves = Field("real", part, 0), Field("imag", part, part.itemsize)
        return [self.op("field", number, type=Array(part, 0), attribute=half) for half in halves]

    def tangent(self, value: Value) -> Value:
        return self.tangents.get(value) or rules.zeros(self, value)

    # Control flow carries the tangents of its active values after all the values.

    def with_tangents(self, values: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        pairs = zip(values, receivers, strict=True)
        active = (value for value, receiver in pairs if self.activity.is_active(receiver))
        return [*self.get_all(values), *map(self.tangent, active)]

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        old, new = list(old), list(new)
        super().bind(old, new[: len(old)])
        self.tangents.update(
            zip(filter(self.activity.is_active, old), new[len(old) :], strict=False)
        )

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.splice(region)
        return self.with_tangents(region.yields, receivers)

    def entering(self, loop: Loop) -> Sequence[Value]:
        return self.with_tangents(loop.initial, loop.carried)

    # Ops

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "allocate" and op.allocation.shape is None:
            own, self.tangents[op.value] = dynamic_shared(self, op)
            return own
        is_atomic = op.name in ATOMICS and self.activity.is_shadowed(op)
        if is_atomic and self.activity.memory(op.operands[0]) in self.ordered:
            return self.in_one_step(op, operands)
        built = self.copy(op, operands)
        results = (built,) if isinstance(built, Value) else built or ()
        if self.activity.is_shadowed(op):
            self.access(op, operands, results)
        elif any(map(self.activity.is_active, op.results)):
            for result, tangent in zip(op.results, self.push(op, operands, results), strict=True):
                self.tangents[result] = tangent and rules.shaped_as(self, tangent, result)
        return built

    def push(self, op: Op, operands: Sequence[Value], results: Sequence[Value]) -> rules.Seeds:
        tangents = [self.tangents.get(each) for each in op.operands]
        if op.name == "allocate":
            return [self.shadows.allocate(self, op)]
        if isinstance(results[0].type, Array):
            pairs = zip(operands, tangents, strict=True)
            return [
                self.again(op, *(x if isinstance(x.type, Scalar) else t or x for x, t in pairs))
            ]
        if op.name in COLLECTIVES:
            return [self.collective(op, operands, results[0], self.tangent(op.operands[0]))]
        if op.name in tile_rules.DIFFERENTIABLE:
            return [tile_rules.push(self, op, operands, tangents)]
        return rules.push(self, op, operands, results, tangents)

    def again(self, op: Op, *operands: Value) -> Value:
        return self.op(op.name, *operands, type=op.value.type, attribute=op.attribute)

    def place(self, access: Op, operands: Sequence[Value]) -> Sequence[Value]:
        return self.tangent(access.operands[0]), *(x for x in operands[1:] if x.is_integer)

    def access(self, op: Op, operands: Sequence[Value], results: Sequence[Value]) -> None:
        place = self.place(op, operands)
        if op.name in ("load", "atomic_load", "take"):
            self.tangents[op.value] = self.again(op, *place)
        elif op.name == "tile_load":
            self.tangents[op.value] = self.again(op, *place, rules.zero(op.value))
        elif op.name in ("store", "atomic_store", "tile_store"):
            self.copy(op, (*place, self.tangent(op.operands[-1])))
        elif op.name in ("atomic_add", "tile_atomic_add"):
            if tangent := self.tangents.get(op.operands[-1]):
                self.copy(op, (*place, tangent))
        else:
            has_won = rules.replaces(self, op.name, results[0], operands[-1])
            self.branch(has_won, lambda: self.publish(op, operands))

    def publish(self, extreme: Op, operands: Sequence[Value]) -> None:
        """Stores the tangent of a new minimum or maximum, unless another thread has outdone it."""

        def update(old: Value) -> list[Value]:
            stands = self.op("eq", self.op("atomic_load", *operands[:-1]), operands[-1])
            return [self.op("select", stands, self.tangent(extreme.operands[-1]), old)]

        self.effect("fence")
        self.locked(self.place(extreme, operands), update, 0)

    def in_one_step(self, op: Op, operands: Sequence[Value]) -> Value | None:
        """Does an atomic and its tangent's, with no other thread's between them."""

        def update(old: Value) -> list[Value]:
            result = self.copy(op, operands)
            new = old if op.name == "atomic_load" else self.tangent(op.operands[-1])
            self.effect("fence")
            if not isinstance(result, Value):
                return [new]
            if op.name == "atomic_add":
                new = rules.plus(self, old, new) or new
            elif op.name != "atomic_load":
                new = self.op(
                    "select", rules.replaces(self, op.name, result, operands[-1]), new, old
                )
            return [new, result, old]

        found = self.locked(self.place(op, operands), update, 2 * len(op.results))
        self.tangents.update(zip(op.results, found[1:], strict=True))
        return found[0] if found else None

    def locked(
        self, place: Sequence[Value], update: Callable[[Value], list[Value]], count: int
    ) -> Sequence[Value]:
        """Changes an element of a shadow, which holds a special NaN meanwhile.

        From the old tangent, `update` gives the new one, and `count` floats to hand back.
        """
        type = element_of(place[0])
        assert isinstance(type, Scalar)
        bits = SIGNED[type.bits]
        mark = constant(bits, _LOCKED[type.bits])

        def attempt(carried: Sequence[Value]) -> list[Value]:
            seen = self.op("atomic_exch", *place, self.op("bitcast", mark, type=type))
            is_taken = self.op("eq", self.op("bitcast", seen, type=bits), mark)

            def holding() -> list[Value]:
                self.effect("fence")
                new, *results = update(seen)
                self.op("atomic_exch", *place, new)
                return results

            return [is_taken, *self.branch(is_taken, lambda: carried[1:], holding)]

        return self.loop([TRUE, *[constant(type, 0)] * count], lambda x: x[0], attempt)[1:]

    def collective(self, op: Op, operands: Sequence[Value], result: Value, tangent: Value) -> Value:
        if op.name not in REDUCTIONS or combiner(op.name) == "add":
            return self.again(op, tangent, *operands[1:])
        scope, own = op.name.partition("_")[0], operands[0]
        if combiner(op.name) == "mul":
            share = self.op("scale", tangent, rules.product_of_others(self, scope, own))
        else:
            is_chosen = rules.is_chosen(self, scope, own, result)
            share = self.op("select", is_chosen, tangent, constant(tangent.scalar, 0))
        return self.op(f"{scope}_sum", share)
