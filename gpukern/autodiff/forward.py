"""Forward mode: beside each active float, the derived kernel computes its tangent.

Each active array has a shadow, of which it takes the same views, and a float's load or store is
repeated there. So the tangents need no barriers of their own, and race only if the values do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from gpukern.autodiff import rules
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.shadows import Shadows, dynamic_shared
from gpukern.ir import TRUE, Function, Loop, Op, Region, Value, constant
from gpukern.ir.ops import COLLECTIVES, REDUCTIONS, combiner
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import SIGNED, Array, Complex, Field, Scalar

_LOCKED = -0x1D2C3B
"""As the bits of a float32 or a float64, a NaN that no arithmetic makes."""


def add_tangents(
    function: Function, activity: Activity, shadows: Mapping[tuple[Value, ...], Value]
) -> Function:
    """Makes the `shadows` of the active parameters further parameters.

    That of a number, or of the two parts of a complex one, is an array with no axes.
    """
    derived = _Forward(activity, shadows).run(function)
    parameters = *function.parameters, *shadows.values()
    return dataclasses.replace(derived, name=f"{function.name}_jvp", parameters=parameters)


class _Forward(Rewriter):
    def __init__(self, activity: Activity, shadows: Mapping[tuple[Value, ...], Value]) -> None:
        super().__init__()
        self.activity = activity
        self.given = shadows
        self.shadows = Shadows()
        self.tangents: dict[Value, Value | None] = {}
        """By the original kernel's values. That of an array is its shadow."""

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
        return self.tangents.get(value) or rules.zero(value)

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
        built = self.copy(op, operands)
        results = (built,) if isinstance(built, Value) else built or ()
        if self.activity.is_shadowed(op):
            self.access(op, operands, results)
        elif any(map(self.activity.is_active, op.results)):
            self.tangents.update(zip(op.results, self.push(op, operands, results), strict=True))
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
        return rules.push(self, op, operands, results, tangents)

    def again(self, op: Op, *operands: Value) -> Value:
        return self.op(op.name, *operands, type=op.value.type, attribute=op.attribute)

    def access(self, op: Op, operands: Sequence[Value], results: Sequence[Value]) -> None:
        place = self.tangent(op.operands[0]), *(x for x in operands[1:] if x.is_integer)
        if op.name in ("load", "atomic_load", "take"):
            self.tangents[op.value] = self.again(op, *place)
        elif op.name in ("store", "atomic_store"):
            self.copy(op, (*place, self.tangent(op.operands[-1])))
        elif op.name == "atomic_add":
            if tangent := self.tangents.get(op.operands[-1]):
                self.again(op, *place, tangent)
        else:
            old, new = results[0], operands[-1]
            has_won = self.op("lt", *((new, old) if op.name == "atomic_min" else (old, new)))
            self.branch(
                has_won, lambda: self.publish(operands, place, self.tangent(op.operands[-1]))
            )

    def publish(self, operands: Sequence[Value], place: Sequence[Value], tangent: Value) -> None:
        """Stores the tangent of a new minimum or maximum, unless another thread has outdone it.

        The test and the store must be one step, so the shadow holds a special NaN meanwhile.
        """
        type, bits = tangent.scalar, SIGNED[tangent.scalar.bits]
        locked = constant(bits, _LOCKED)

        def attempt(_: object) -> list[Value]:
            seen = self.op("atomic_exch", *place, self.op("bitcast", locked, type=type))
            is_taken = self.op("eq", self.op("bitcast", seen, type=bits), locked)

            def update() -> None:
                self.effect("fence")
                stands = self.op("eq", self.op("atomic_load", *operands[:-1]), operands[-1])
                self.effect("atomic_store", *place, self.op("select", stands, tangent, seen))

            self.branch(is_taken, tuple, update)
            return [is_taken]

        self.effect("fence")
        self.loop([TRUE], lambda waiting: waiting[0], attempt)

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
