"""An analysis of affine indices across SIMD lanes, whose results are tested at run time.

`min(i, n - 1)`, `i % n` and `i // width` are not affine in the lane, so they would need a gather.
But in every gang except those at an edge, each equals `first + lane * step`. This module finds that
form, and emits the scalar test of whether the current gang has it.

A value's *pattern* is what is known without a test: its `step` from lane to lane, or `None`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from gpukern.ir import Constant, Op, Value
from gpukern.lowering.model import register_type
from gpukern.lowering.text import Operand, literal
from gpukern.targets.cpu.gang import Gang
from gpukern.types import UINT64, Scalar

ALWAYS, _NEVER = literal("i1", True), literal("i1", False)
_JOINS = {True: "and", False: "or"}
"""For each outcome, the op that has it only if both operands do."""
_MAX_DEPTH = 10
_MAX_STEP = 1 << 14


class Affine(NamedTuple):
    """Where the test `holds` is true, lane `n` has `first + (n ^ lane_xor) * step`, wrapped."""

    type: Scalar
    first: Operand
    step: int
    holds: Operand = ALWAYS
    lane_xor: Operand | None = None


class AffineAnalysis:
    """Emits its tests at the current end of the code. Make a new one for each place that asks."""

    def __init__(self, gang: Gang, ops: Mapping[Value, Op]) -> None:
        self.gang, self.body, self.ops = gang, gang.body, ops
        self._known: dict[Value, Affine | None] = {}

    def in_all_lanes(self, condition: Value, truth: bool) -> Operand:
        """Emits a test that the condition is `truth` in all lanes. It may give a false negative."""
        gang, tests = self.gang, []
        pending, seen = [(condition, truth)], set()
        while pending:
            condition, truth = claim = pending.pop()
            if claim in seen:
                continue
            seen.add(claim)
            match self.varying_op(condition):
                case Op("not", (inner,)) if gang.has(inner):
                    pending.append((inner, not truth))
                case Op(name, parts) if name == _JOINS[truth] and all(map(gang.has, parts)):
                    pending += ((part, truth) for part in reversed(parts))
                case _:
                    tests.append(self.test_lanes(condition, truth))
        return self.conjoin(*tests)

    def test_lanes(self, condition: Value, truth: bool) -> Operand:
        """As `in_all_lanes` for one comparison: by its affine sides, or else lane by lane."""
        match self.varying_op(condition):
            case Op("lt" | "le" as name, (x, y)):
                if (left := self.form_of(x, 0)) and (right := self.form_of(y, 0)):
                    return self.compare(name, left, right, truth)
        held = self.gang.held(condition)
        agreeing = self.body.compare("eq", held, held.like(truth))
        return self.gang.reduce("and", agreeing) if agreeing.lanes else agreeing

    def is_index_test(self, condition: Value) -> bool:
        """Whether a condition only compares values that are affine in the lane, as `i < n` does."""
        patterns, pending, seen = self.gang.patterns, [condition], set()
        while pending:
            if (part := pending.pop()) in seen or patterns.is_uniform(part):
                continue
            seen.add(part)
            match self.ops.get(part):
                case Op("and" | "or" | "not", parts):
                    pending += parts
                case Op("lt" | "le" | "eq" | "ne", sides):
                    if any(patterns[side].step is None for side in sides):
                        return False
                case _:
                    return False
        return True

    def varying_op(self, value: Value) -> Op | None:
        return None if self.gang.patterns.is_uniform(value) else self.ops.get(value)

    def form_of(self, value: Value, depth: int = _MAX_DEPTH) -> Affine | None:
        """The affine form of an integer that the gang has computed, looking back `depth` ops."""
        gang, type = self.gang, value.type
        if not (isinstance(type, Scalar) and type.is_integer and gang.has(value)) or type is UINT64:
            return None
        if (step := gang.patterns[value].step) is not None:
            return Affine(type, gang.held(value), step)
        if not depth or value not in self.ops:
            return None
        if value not in self._known:
            form = self.derive(self.ops[value], depth - 1)
            self._known[value] = form if form and abs(form.step) <= _MAX_STEP else None
        return self._known[value]

    def derive(self, op: Op, depth: int) -> Affine | None:
        """The form of an op's result, from those of its operands."""
        if op.name == "select":
            return self.selection(op, depth)
        forms = [form for each in op.operands if (form := self.form_of(each, depth))]
        if not forms or len(forms) < len(op.operands):
            return None
        x, y, holds = forms[0], forms[-1], self.conjoin(*(form.holds for form in forms))
        stepping, fixed = (x, y) if x.step else (y, x)
        stepping = stepping._replace(holds=holds)
        match op.name:
            case "cast" | "widen":
                element = register_type(op.value.scalar)
                first = self.body.resize(x.first, element, x.type.kind == "i")
                return self.unless_wrapped(x)._replace(type=op.value.scalar, first=first)
            case "abs":
                return self.requiring(x, self.compare("le", self.zero(x), x))
            case "add" | "sub" if not (fixed.step and (x.lane_xor or y.lane_xor)):
                step = x.step + y.step if op.name == "add" else x.step - y.step
                first = self.body.binary(op.name, x.first, y.first)
                return stepping._replace(first=first, step=step)
            case _ if fixed.step:  # the ops below need an operand that is the same in all lanes
                return None
            case "mul":
                factor = next((x.value for x in op.operands if isinstance(x, Constant)), None)
                if factor is not None or not stepping.step:
                    first = self.body.binary("mul", x.first, y.first)
                    return stepping._replace(first=first, step=stepping.step * (factor or 0))
            case "minimum" | "maximum":
                low, high = (stepping, fixed) if op.name == "minimum" else (fixed, stepping)
                return self.requiring(stepping, self.compare("le", low, high))
            case "udiv" | "urem" | "floordiv" | "mod" if not y.step:
                return self.division(op.name, stepping, y) if x.step else None
            case "and" | "xor" if stepping.step == 1 and not stepping.lane_xor:
                return self.bitwise(op, stepping, fixed.first)
        return None

    def selection(self, op: Op, depth: int) -> Affine | None:
        """The form of a `select`, for the gangs in which all lanes pick the same operand."""
        condition, *arms = op.operands
        [x, y] = (self.form_of(arm, depth) for arm in arms)
        if not x or not y:
            return None
        x = self.requiring(x, self.in_all_lanes_by_forms(condition, True, depth))
        y = self.requiring(y, self.in_all_lanes_by_forms(condition, False, depth))
        if x.step != y.step or x.lane_xor != y.lane_xor:
            return x if x.step >= y.step else y
        first = self.body.select(x.holds, x.first, y.first)
        return x._replace(first=first, holds=self.body.binary("or", x.holds, y.holds))

    def in_all_lanes_by_forms(self, condition: Value, truth: bool, depth: int) -> Operand:
        """As `in_all_lanes`, but a comparison's sides may be forms that need tests of their own."""
        match self.ops.get(condition):
            case Op("lt" | "le" as name, (x, y)):
                if (left := self.form_of(x, depth)) and (right := self.form_of(y, depth)):
                    return self.conjoin(
                        left.holds, right.holds, self.compare(name, left, right, truth)
                    )
        return self.in_all_lanes(condition, truth) if self.gang.has(condition) else _NEVER

    def division(self, name: str, x: Affine, divisor: Affine) -> Affine:
        """A quotient or remainder, where the lanes are not negative and share one quotient."""
        body = self.body
        is_positive = self.compare("lt", self.zero(x), divisor)
        by = body.select(is_positive, divisor.first, divisor.first.like(1))
        rest = x._replace(first=body.binary("urem", x.first, by))
        rest = self.requiring(
            rest,
            is_positive,
            *(self.compare("le", self.zero(x), each) for each in (x, rest)),
            self.compare("lt", rest, divisor),
        )
        if name in ("urem", "mod"):
            return rest
        return Affine(x.type, body.binary("udiv", x.first, by), 0, rest.holds)

    def bitwise(self, op: Op, x: Affine, bits: Operand) -> Affine:
        """The form of `x ^ bits` or `x & bits`, where `x` has a step of one."""
        body, lane_bits = self.body, bits.like(self.gang.lanes - 1)
        if op.name == "xor":  # its high bits pick another aligned gang; the low ones swap lanes
            is_aligned = body.compare(
                "eq", body.binary("and", x.first, lane_bits), lane_bits.like(0)
            )
            lane_xor = body.binary("and", bits, lane_bits)
            first = body.binary("xor", x.first, body.binary("xor", bits, lane_xor))
            return self.requiring(x, is_aligned)._replace(first=first, lane_xor=lane_xor)
        # A mask of low bits wraps, unless no lane carries out of it.
        above = body.binary("add", bits, bits.like(1))
        is_mask = body.compare("eq", body.binary("and", bits, above), bits.like(0))
        rest = x._replace(first=body.binary("and", x.first, bits))
        return self.requiring(rest, is_mask, self.compare("le", rest, Affine(x.type, bits, 0)))

    # Tests

    def conjoin(self, *tests: Operand) -> Operand:
        open_tests = [test for test in tests if test != ALWAYS] or [ALWAYS]
        return functools.reduce(functools.partial(self.body.binary, "and"), open_tests)

    def requiring(self, form: Affine, *tests: Operand) -> Affine:
        """The same form, holding only where these tests pass too."""
        return form._replace(holds=self.conjoin(form.holds, *tests))

    def zero(self, like: Affine) -> Affine:
        return Affine(like.type, like.first.like(0), 0)

    def unless_wrapped(self, form: Affine) -> Affine:
        return self.requiring(form, self.ends(form)[2])

    def compare(self, name: str, x: Affine, y: Affine, truth: bool = True) -> Operand:
        """Emits a test that `x < y` (`lt`) or `x <= y` (`le`) is `truth` in all lanes."""
        low, high = (x, y) if truth else (y, x)
        [_, below, low_fits], [above, _, high_fits] = self.ends(low), self.ends(high)
        is_ordered = self.body.compare("slt" if truth == (name == "lt") else "sle", below, above)
        return self.conjoin(is_ordered, low_fits, high_fits)

    def ends(self, form: Affine) -> tuple[Operand, Operand, Operand]:
        """The least and the greatest lane's value in 64 bits, and a test that no lane wraps."""
        body = self.body
        first = body.resize(form.first, "i64", form.type.kind == "i")
        if not form.step:
            return first, first, ALWAYS
        reach, (least, greatest) = form.step * (self.gang.lanes - 1), form.type.limits
        last = body.binary("add", first, first.like(reach))
        if reach > 0:
            return first, last, body.compare("sle", first, first.like(greatest - reach))
        return last, first, body.compare("sge", first, first.like(least - reach))
