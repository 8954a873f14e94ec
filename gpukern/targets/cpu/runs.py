"""Finds with scalar arithmetic where a gang's lanes are evenly spaced, and where they all agree.

An index that is clamped, wrapped or split into row and column varies freely as far as its pattern
can say. Yet in all gangs but those at an edge, it is as regular as the thread's own index.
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


class Run(NamedTuple):
    """If `holds`, lane `n` has `first + (n ^ twist) * step`, wrapped to the type."""

    type: Scalar
    first: Operand
    step: int
    holds: Operand = ALWAYS
    twist: Operand | None = None


class Runs:
    """Writes its tests where the gang's code now ends, so it serves for one question."""

    def __init__(self, gang: Gang, ops: Mapping[Value, Op]) -> None:
        self.gang, self.body, self.ops = gang, gang.body, ops
        self._known: dict[Value, Run | None] = {}

    def is_throughout(self, condition: Value, truth: bool) -> Operand:
        """True only if the condition is `truth` in all lanes."""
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
                    tests.append(self.agrees(condition, truth))
        return self.all(*tests)

    def agrees(self, condition: Value, truth: bool) -> Operand:
        """As `is_throughout`, for a condition that is not taken apart."""
        match self.varying_op(condition):
            case Op("lt" | "le" as name, (x, y)):
                if (left := self.of(x, 0)) and (right := self.of(y, 0)):
                    return self.compare(name, left, right, truth)
        held = self.gang.held(condition)
        agreeing = self.body.compare("eq", held, held.like(truth))
        return self.gang.reduce("and", agreeing) if agreeing.lanes else agreeing

    def is_scalar_test(self, condition: Value) -> bool:
        """Whether a condition compares only values that are linear in the lane, as guards do."""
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

    def of(self, value: Value, depth: int = _MAX_DEPTH) -> Run | None:
        """The run that a value mostly is, looking back through at most `depth` ops."""
        gang, type = self.gang, value.type
        if not (isinstance(type, Scalar) and type.is_integer and gang.has(value)) or type is UINT64:
            return None
        if (step := gang.patterns[value].step) is not None:
            return Run(type, gang.held(value), step)
        if not depth or value not in self.ops:
            return None
        if value not in self._known:
            run = self.derive(self.ops[value], depth - 1)
            self._known[value] = run if run and abs(run.step) <= _MAX_STEP else None
        return self._known[value]

    def derive(self, op: Op, depth: int) -> Run | None:
        if op.name == "select":
            return self.choice(op, depth)
        runs = [run for each in op.operands if (run := self.of(each, depth))]
        if not runs or len(runs) < len(op.operands):
            return None
        x, y, holds = runs[0], runs[-1], self.all(*(run.holds for run in runs))
        moving, fixed = (x, y) if x.step else (y, x)
        moving = moving._replace(holds=holds)
        match op.name:
            case "cast" | "widen":
                element = register_type(op.value.scalar)
                first = self.body.resize(x.first, element, x.type.kind == "i")
                return self.unless_wrapped(x)._replace(type=op.value.scalar, first=first)
            case "abs":
                return self.given(x, self.compare("le", self.zero(x), x))
            case "add" | "sub" if not (fixed.step and (x.twist or y.twist)):
                step = x.step + y.step if op.name == "add" else x.step - y.step
                first = self.body.binary(op.name, x.first, y.first)
                return moving._replace(first=first, step=step)
            case _ if fixed.step:
                return None
            case "mul":
                factors = [each.value for each in op.operands if isinstance(each, Constant)]
                if factors or not moving.step:
                    first = self.body.binary("mul", x.first, y.first)
                    return moving._replace(first=first, step=moving.step * sum(factors))
            case "minimum" | "maximum":
                low, high = (moving, fixed) if op.name == "minimum" else (fixed, moving)
                return self.given(moving, self.compare("le", low, high))
            case "udiv" | "urem" | "floordiv" | "mod" if not y.step:
                return self.division(op.name, moving, y) if x.step else None
            case "and" | "xor" if moving.step == 1 and not moving.twist:
                return self.bitwise(op, moving, fixed.first)
        return None

    def choice(self, op: Op, depth: int) -> Run | None:
        condition, *arms = op.operands
        [x, y] = (self.of(arm, depth) for arm in arms)
        if not x or not y:
            return None
        x = self.given(x, self.is_mostly(condition, True, depth))
        y = self.given(y, self.is_mostly(condition, False, depth))
        if x.step != y.step or x.twist != y.twist:
            return x if x.step >= y.step else y
        first = self.body.select(x.holds, x.first, y.first)
        return x._replace(first=first, holds=self.body.binary("or", x.holds, y.holds))

    def is_mostly(self, condition: Value, truth: bool, depth: int) -> Operand:
        """As `is_throughout`, but it may miss the gangs in which a run is broken."""
        match self.ops.get(condition):
            case Op("lt" | "le" as name, (x, y)):
                if (left := self.of(x, depth)) and (right := self.of(y, depth)):
                    return self.all(left.holds, right.holds, self.compare(name, left, right, truth))
        return self.is_throughout(condition, truth) if self.gang.has(condition) else _NEVER

    def division(self, name: str, x: Run, divisor: Run) -> Run:
        """Holds where the lanes are not negative and share one quotient."""
        body = self.body
        is_positive = self.compare("lt", self.zero(x), divisor)
        by = body.select(is_positive, divisor.first, divisor.first.like(1))
        rest = x._replace(first=body.binary("urem", x.first, by))
        rest = self.given(
            rest,
            is_positive,
            *(self.compare("le", self.zero(x), each) for each in (x, rest)),
            self.compare("lt", rest, divisor),
        )
        if name in ("urem", "mod"):
            return rest
        return Run(x.type, body.binary("udiv", x.first, by), 0, rest.holds)

    def bitwise(self, op: Op, x: Run, bits: Operand) -> Run:
        body, last = self.body, bits.like(self.gang.lanes - 1)
        if op.name == "xor":  # the partners of an aligned gang are another such, in a new order
            is_aligned = body.compare("eq", body.binary("and", x.first, last), last.like(0))
            twist = body.binary("and", bits, last)
            first = body.binary("xor", x.first, body.binary("xor", bits, twist))
            return self.given(x, is_aligned)._replace(first=first, twist=twist)
        # A mask of low bits wraps, unless no lane carries out of it.
        above = body.binary("add", bits, bits.like(1))
        is_mask = body.compare("eq", body.binary("and", bits, above), bits.like(0))
        rest = x._replace(first=body.binary("and", x.first, bits))
        return self.given(rest, is_mask, self.compare("le", rest, Run(x.type, bits, 0)))

    # Tests

    def all(self, *tests: Operand) -> Operand:
        open_tests = [test for test in tests if test != ALWAYS] or [ALWAYS]
        return functools.reduce(functools.partial(self.body.binary, "and"), open_tests)

    def given(self, run: Run, *tests: Operand) -> Run:
        return run._replace(holds=self.all(run.holds, *tests))

    def zero(self, like: Run) -> Run:
        return Run(like.type, like.first.like(0), 0)

    def unless_wrapped(self, run: Run) -> Run:
        return self.given(run, self.ends(run)[2])

    def compare(self, name: str, x: Run, y: Run, truth: bool = True) -> Operand:
        """True only if `lt` or `le` has this outcome in all lanes."""
        low, high = (x, y) if truth else (y, x)
        [_, below, is_whole], [above, _, is_whole_too] = self.ends(low), self.ends(high)
        is_ordered = self.body.compare("slt" if truth == (name == "lt") else "sle", below, above)
        return self.all(is_ordered, is_whole, is_whole_too)

    def ends(self, run: Run) -> tuple[Operand, Operand, Operand]:
        """The least and greatest lanes in 64 bits, and whether they are so as none has wrapped."""
        body = self.body
        first = body.resize(run.first, "i64", run.type.kind == "i")
        if not run.step:
            return first, first, ALWAYS
        reach, (least, greatest) = run.step * (self.gang.lanes - 1), run.type.limits
        last = body.binary("add", first, first.like(reach))
        if reach > 0:
            return first, last, body.compare("sle", first, first.like(greatest - reach))
        return last, first, body.compare("sge", first, first.like(least - reach))
