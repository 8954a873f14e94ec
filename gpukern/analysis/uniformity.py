"""How values differ across a group of threads: not at all, by a fixed step a lane, or freely."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpukern.errors import Triple
from gpukern.ir import WARP_SIZE, Constant, Counter, Function, If, Loop, Op, Region, Value
from gpukern.ir.ops import OPS, PURE, Effect
from gpukern.structs import dataclass
from gpukern.types import Scalar

_MAX_STEP = 1 << 14  # keeps the lanes of a narrowed value clear of wrapping
_MAX_ALIGNMENT = 1 << 7  # divides the size of every integer type, so wrapping preserves it


class Pattern(NamedTuple):
    """Lane `n` holds `first + n * step`, where `first` is a multiple of `alignment`."""

    step: int | None
    alignment: int = 1


UNIFORM, VARYING = Pattern(0), Pattern(None)


@dataclass(frozen=True)
class Group:
    """Some threads of one block, and the sense in which their values are compared."""

    lanes: int
    thread_index: tuple[Pattern, Pattern, Pattern]
    is_uniform: Callable[[Op], bool]
    """Whether an op that is not pure gives one result to all, if its operands are uniform."""
    within_warp: bool = False
    """Whether the threads are lanes of one warp, and so share the result of a warp's reduction."""
    active_only: bool = False
    """Whether threads that have left a loop are left out of the comparison while it runs."""
    merges_vary: bool = False
    """Whether to take the results of all `if`s and loops as varying."""


class Patterns:
    def __init__(self, known: Mapping[Value, Pattern]) -> None:
        self._known = known
        self.divergent: set[If | Loop] = set()
        """The branches and loops at which the threads may go different ways."""

    def __getitem__(self, value: Value) -> Pattern:
        if isinstance(value, Constant) and value.scalar.is_integer:
            return Pattern(0, math.gcd(value.value, _MAX_ALIGNMENT))
        return self._known.get(value, UNIFORM)

    def is_uniform(self, value: Value) -> bool:
        return self._known.get(value, UNIFORM).step == 0


def classify(function: Function, group: Group, parameters: Pattern = UNIFORM) -> Patterns:
    """The pattern of every value of a function without calls, given that of all its parameters."""
    classifier = _Classifier(group)
    classifier.known.update(dict.fromkeys(function.parameters, parameters))
    classifier.region(function.body)
    return classifier.patterns


def whole_block(is_uniform: Callable[[Op], bool], merges_vary: bool = False) -> Group:
    return Group(0, (VARYING,) * 3, is_uniform, merges_vary=merges_vary)


def row_of(lanes: int) -> tuple[Pattern, Pattern, Pattern]:
    """The thread indices of `lanes` threads that are next to each other along x."""
    return Pattern(1, lanes), UNIFORM, UNIFORM


def has_warps_in_rows(block: Triple | None) -> bool:
    """Whether the lanes of each warp are known to be next to each other along x."""
    return block is not None and (block[0] % WARP_SIZE == 0 or block[1:] == (1, 1))


def in_warp(block: Triple | None) -> tuple[Pattern, Pattern, Pattern]:
    """The thread indices of a warp's lanes."""
    return row_of(WARP_SIZE) if has_warps_in_rows(block) else (VARYING,) * 3


def _join(a: Pattern, b: Pattern) -> Pattern:
    return Pattern(a.step, min(a.alignment, b.alignment)) if a.step == b.step else VARYING


def _linear(step: int, alignment: int) -> Pattern:
    return Pattern(step, min(alignment, _MAX_ALIGNMENT)) if abs(step) <= _MAX_STEP else VARYING


class _Classifier:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.known: dict[Value, Pattern] = {}
        self.patterns = Patterns(self.known)

    def region(self, region: Region) -> list[Pattern]:
        for statement in region.statements:
            match statement:
                case Op(results=results) if results:
                    self.known.update(dict.fromkeys(results, self.op(statement)))
                case If(condition, then, otherwise):
                    joined = map(_join, self.region(then), self.region(otherwise))
                    self.merge(statement, list(joined), self.patterns.is_uniform(condition))
                case Loop():
                    self.loop(statement)
        return [self.patterns[value] for value in region.yields]

    def merge(self, statement: If | Loop, patterns: list[Pattern], agree: bool) -> None:
        if not agree:
            self.patterns.divergent.add(statement)
        if self.group.merges_vary or not agree:
            patterns = [VARYING] * len(patterns)
        self.known.update(zip(statement.results, patterns, strict=True))

    def counter(self, counter: Counter) -> bool:
        """Classifies the index, and says whether all threads have as many rounds."""
        start, stop, step = (self.patterns[x] for x in (counter.start, counter.stop, counter.step))
        index = VARYING
        if start.step is not None and step.step == 0:
            index = Pattern(start.step, min(start.alignment, step.alignment))
        self.known[counter.index] = index
        is_aligned = 0 < self.group.lanes <= min(index.alignment, stop.alignment)
        ends_together = index.step == 1 and counter.direction > 0 and is_aligned
        return stop.step == 0 and (index.step == 0 or ends_together)

    def loop(self, loop: Loop) -> None:
        # Patterns only ever get weaker, so a nested loop resumes from where it last settled.
        entering = [self.patterns[value] for value in loop.initial]
        state = list(map(_join, entering, map(self.known.get, loop.carried, entering)))
        counts_alike = loop.counter is None or self.counter(loop.counter)
        while True:
            self.known.update(zip(loop.carried, state, strict=True))
            diverges = self.region(loop.test)[0].step != 0 or not counts_alike
            if diverges and loop.counter and not self.group.active_only:
                self.known[loop.counter.index] = VARYING
            following = list(map(_join, state, self.region(loop.body)))
            if diverges and not self.group.active_only:
                following = [VARYING] * len(state)
            if following == state:
                break
            state = following
        self.merge(loop, state, not diverges)

    def op(self, op: Op) -> Pattern:
        if op.name == "thread_index":
            return self.group.thread_index[op.axis]
        if op.name == "lane":
            return VARYING
        if op.name == "global_index":
            return (
                VARYING if self.group.thread_index[op.attribute_as(tuple)[0]].step != 0 else UNIFORM
            )
        if op.name == "global_id":
            return self.global_id(self.group.thread_index[op.axis], op.operands[0])
        row = OPS[op.name]
        if row.is_uniform and (row.effect is Effect.BLOCK or self.group.within_warp):
            return UNIFORM
        patterns = [self.patterns[operand] for operand in op.operands]
        steps = [pattern.step for pattern in patterns if pattern.step is not None]
        if len(steps) < len(patterns):
            return VARYING
        if op.name == "index":  # under a predicate, the other threads skip it
            return VARYING if any(steps) or self.group.merges_vary else UNIFORM
        if op.name not in PURE:
            return UNIFORM if not any(steps) and self.group.is_uniform(op) else VARYING
        if op.operands and isinstance(last := op.operands[-1].type, Scalar) and last.is_integer:
            pattern = self.integer(op, steps, [each.alignment for each in patterns])
            if pattern:
                return pattern
        return VARYING if any(steps) else UNIFORM

    def global_id(self, thread: Pattern, block_size: Value) -> Pattern:
        if isinstance(block_size, Constant) and block_size.value == 1:
            return UNIFORM
        alignment = min(thread.alignment, self.patterns[block_size].alignment)
        return VARYING if thread.step is None else Pattern(thread.step, alignment)

    def integer(self, op: Op, steps: list[int], alignments: list[int]) -> Pattern | None:
        first, last = op.operands[0], op.operands[-1]
        number = last.value if isinstance(last, Constant) else None
        match op.name:
            case "add":
                return _linear(steps[0] + steps[1], min(alignments))
            case "sub":
                return _linear(steps[0] - steps[1], min(alignments))
            case "neg":
                return _linear(-steps[0], alignments[0])
            case "mul":
                factor = first.value if isinstance(first, Constant) else number
                if factor is not None or not any(steps):
                    return _linear(sum(steps) * (factor or 0), math.prod(alignments))
            case "shl" if number is not None and 0 <= number < last.scalar.bits:
                return _linear(steps[0] << number, alignments[0] << number)
            case "widen":
                return Pattern(steps[0], alignments[0])
            case "cast" if op.value.scalar.is_integer:
                if not steps[0] or op.value.scalar.bits <= first.scalar.bits:
                    return Pattern(steps[0], alignments[0])
            case "select" if not steps[0] and steps[1] == steps[2]:
                return Pattern(steps[1], min(alignments[1:]))
        # Lanes that count up from a multiple of their number never straddle a multiple of it.
        lanes = self.group.lanes
        if not lanes or steps != [1, 0] or alignments[0] < lanes:
            if op.name == "le" and lanes and steps == [0, 1] and min(alignments) >= lanes:
                return UNIFORM
            return None
        divides = number is not None and number > 0 and number % lanes == 0
        match op.name:
            case "lt" if alignments[1] >= lanes:
                return UNIFORM
            case "floordiv" | "udiv" if divides:
                return UNIFORM
            case "shr" if number is not None and number >= lanes.bit_length() - 1:
                return UNIFORM
            case "mod" | "urem" if divides:
                return Pattern(1, lanes)
            case "and" if number is not None and (number + 1) % lanes == 0:
                return Pattern(1, lanes)
            case "and" if alignments[1] >= lanes:
                return Pattern(0, lanes)
        return None
