"""Applies range analysis: drops what cannot fail, and spells out `index` ops and loop counters."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from gpukern.analysis.ranges import Fit, Ranges, fit_of
from gpukern.ir import ONE, ZERO, Constant, Counter, Function, Loop, Op, Statement, Value, constant
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import BOOL, INT32, INT64, UINT32, UINT64


def apply_ranges(function: Function, ranges: Ranges) -> tuple[Function, dict[Value, Fit]]:
    """The new function, and how its values fit 32 bits."""
    rewriter = _Bounds(ranges)
    return rewriter.run(function), rewriter.fits


class _Bounds(Rewriter):
    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self.ranges = ranges
        # Parameters carry over as they are; every other value is replaced.
        self.fits = dict(ranges.fits)

    def rewrite(self, statement: Statement) -> None:
        before = len(self.statements)
        super().rewrite(statement)
        # A bound holds where its value is defined, so it does not pass to one defined earlier.
        if len(self.statements) > before:
            defined = self.statements[-1].results
            self.inherit([old for old in statement.results if self.get(old) in defined])

    def inherit(self, values: Sequence[Value]) -> None:
        self.fits.update((self.get(value), self.fit(value)) for value in values)

    def fit(self, value: Value) -> Fit:
        if isinstance(value, Constant) and value.scalar.is_integer:
            return fit_of(value.value, value.value)
        return self.fits.get(value, Fit.NOT)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        ranges = self.ranges
        if op.name == "index":
            return self.index(op, *operands)
        if op.name == "check" and ranges.safe[op]:
            return None
        if op.name == "mod" and ranges.near[op]:
            return self.wrap(op, *operands)
        if op.name in ("floordiv", "mod") and ranges.natural[op]:
            return self.op("udiv" if op.name == "floordiv" else "urem", *operands)
        if op.results and (outcome := ranges.decided.get(op.results[0])) is not None:
            return constant(BOOL, outcome)
        if op.name in ("lt", "le") and op.operands[0].type is INT64:
            # A value that fits 32 bits is on the same side of a far constant as zero is.
            for near, far in (op.operands, op.operands[::-1]):
                if self.fit(near) and isinstance(far, Constant) and abs(far.value) > 2**32:
                    return self.op(op.name, *(ZERO if x is near else x for x in op.operands))
        return self.copy(op, operands)

    def wrap(self, op: Op, x: Value, divisor: Value) -> Value:
        """A periodic boundary needs no division."""
        above = self.op("select", self.op("lt", x, divisor), x, self.op("sub", x, divisor))
        if self.ranges.natural[op]:
            return above
        is_negative = self.op("lt", x, constant(x.scalar, 0))
        return self.op("select", is_negative, self.op("add", x, divisor), above)

    def index(self, op: Op, written: Value, extent: Value) -> Value:
        is_natural, is_checked = self.ranges.natural[op], not self.ranges.safe[op]
        index = self.cast(written, INT64)
        self.fits[index] = self.fit(written)
        is_short = self.fit(written) and self.fit(extent)
        if not is_natural:
            is_negative = self.op("lt", written, constant(written.scalar, 0))
            index = self.op("select", is_negative, self.op("add", index, extent), index)
        if is_checked:
            # One unsigned comparison tests both ends.
            unsigned = UINT32 if is_short else UINT64
            inside = self.op("lt", self.cast(index, unsigned), self.cast(extent, unsigned))
            self.effect("check", inside, written, extent, attribute=op.attribute)
        # What the analysis knows of the result holds only past the check.
        self.fits[op.value] = Fit.NOT
        return index

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        def enter(carried: Sequence[Value]) -> Value:
            self.bind(loop.carried, carried)
            self.inherit(loop.carried)
            return self.splice(loop.test)[0]

        initial = self.get_all(loop.initial)
        if loop.counter is None:
            return self.loop(initial, enter, lambda carried: self.splice(loop.body))
        old = loop.counter
        counter = Counter(old.index, self.get(old.start), self.get(old.stop), self.get(old.step))
        direction, is_narrow, rounds = self.ranges.counting[loop]
        if is_narrow and not self.fit(counter.stop):  # it is so here, if not everywhere
            stop = self.cast(self.cast(counter.stop, INT32), INT64)
            self.fits[stop] = Fit.JUST
            counter = dataclasses.replace(counter, stop=stop)

        # The index is carried first and, where comparing it will not do, the rounds left second.
        def test(carried: Sequence[Value]) -> Value:
            index, left, *rest = carried
            index.name = old.index.name
            self.fits[index] = Fit(is_narrow)
            if direction:
                more = self.op("lt", *(index, counter.stop)[::direction])
            else:
                more = self.op("ne", left, constant(UINT64, 0))
            return self.op("and", more, enter(rest))

        def body(carried: Sequence[Value]) -> list[Value]:
            index, left = carried[:2]
            following = self.splice(loop.body, [old.index], [index])
            self.span = loop.span
            index = self.op("add", index, counter.step)
            self.fits[index] = Fit(is_narrow)
            return [index, self.op("sub", left, constant(UINT64, 1)), *following]

        left = constant(UINT64, 0) if direction else self.length(counter)
        return self.loop([counter.start, left, *initial], test, body, rounds=rounds)[2:]

    def length(self, counter: Counter) -> Value:
        """`len(range(start, stop, step))`, in uint64 so that it cannot overflow."""
        is_up = self.op("lt", ZERO, counter.step)
        low = self.op("select", is_up, counter.start, counter.stop)
        high = self.op("select", is_up, counter.stop, counter.start)
        gaps = self.cast(self.op("sub", self.op("sub", high, low), ONE), UINT64)
        stride = self.cast(self.op("abs", counter.step), UINT64)
        length = self.op("add", self.op("floordiv", gaps, stride), constant(UINT64, 1))
        return self.op("select", self.op("lt", low, high), length, constant(UINT64, 0))
