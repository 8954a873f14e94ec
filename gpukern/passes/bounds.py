"""Applies range analysis: drops what cannot fail, and records what is known of loop counters."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from gpukern.analysis.ranges import Fit, Ranges, fit_in
from gpukern.ir import ZERO, Constant, Function, Loop, Op, Statement, Value, constant
from gpukern.passes.indices import is_in_range, wrap_index
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import BOOL, INT32, INT64, UINT64


def apply_ranges(function: Function, ranges: Ranges) -> Function:
    """Adds the values of the new function to `ranges.fits`."""
    return _Bounds(ranges).run(function)


class _Bounds(Rewriter):
    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self.ranges = ranges
        self.fits, self.fit = ranges.fits, functools.partial(fit_in, ranges.fits)
        self.signed: dict[Value, Value] = {}
        """The int64 from which a uint64 was cast."""

    def rewrite(self, statement: Statement) -> None:
        before = len(self.statements)
        super().rewrite(statement)
        # A bound holds where its value is defined, so it does not pass to one defined earlier.
        if len(self.statements) > before:
            defined = self.statements[-1].results
            self.inherit([old for old in statement.results if self.get(old) in defined])

    def inherit(self, values: Sequence[Value]) -> None:
        self.fits.update((self.get(value), self.fit(value)) for value in values)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        ranges = self.ranges
        if op.name == "index":
            return self.index(op, *operands)
        if op.name == "cast" and op.value.type is UINT64 and operands[0].type is INT64:
            self.signed[op.value] = operands[0]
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

    def index(self, op: Op, written: Value, extent: Value) -> Built:
        """Leaves a check, a wrap or neither. An op that needs both stays as it is."""
        is_natural, is_safe = self.ranges.natural[op], self.ranges.safe[op]
        if not is_natural and not is_safe:
            return self.copy(op, (written, extent))
        # What the analysis knows of the result holds only past the check.
        self.fits[op.value] = Fit.NOT
        if is_natural and is_safe and op.operands[0] in self.signed:
            # A cast there and back would hide that neighbouring threads have neighbouring indices.
            return self.signed[op.operands[0]]
        index = self.cast(written, INT64)
        self.fits[index] = self.fit(written)
        if not is_natural:
            return wrap_index(self, index, extent)
        if not is_safe:
            type = INT32 if self.fit(written) and self.fit(extent) else INT64
            inside = is_in_range(self, index, extent, type)
            self.effect("check", inside, written, extent, attribute=op.attribute)
        return index

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        def test(carried: Sequence[Value]) -> Value:
            self.bind(loop.carried, carried)
            self.inherit(loop.carried)
            return self.splice(loop.test)[0]

        rounds = None
        if counter := self.copy_counter(loop):
            direction, is_narrow, rounds = self.ranges.counting[loop]
            counter = dataclasses.replace(counter, direction=direction)
            self.fits[counter.index] = Fit(is_narrow)
        initial = self.get_all(loop.initial)
        return self.loop(initial, test, lambda carried: self.splice(loop.body), counter, rounds)
