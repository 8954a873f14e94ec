"""Computes integers in 16 bits where they fit, or where only their low bits are ever used.

Sums of pixels are written in int32 or int64 so that they cannot wrap. In 16 bits a register holds
two or four times as many, and one instruction multiplies them.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpukern.ir import Constant, Counter, If, Loop, Op, Region, Value, uses_of, walk, walk_ops
from gpukern.ir.ops import COMPARISONS
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.targets.cpu.costs import patterns_along_x
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.types import INT16, Scalar

_BITS = INT16.bits
# The low bits of these results depend only on the low bits of the operands.
_MODULAR = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "not", "select", "cast"})
# Each of these is monotonic in either operand, so its extremes are at the corners.
_MONOTONIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "minimum": min,
    "maximum": max,
    "cast": int,
}
_BY_CONSTANT: dict[str, Callable[..., int]] = {
    "shl": operator.lshift,
    "shr": operator.rshift,
    "udiv": operator.floordiv,
    "floordiv": operator.floordiv,
}
_BY_VALUE = frozenset({"minimum", "maximum", "abs", "shr", "udiv", "floordiv"})
_MOST_STEPS = 10_000  # statements times rounds, up to which intervals are followed round by round

_Interval = tuple[int, int]


def shorten(kernel: CpuKernel) -> CpuKernel:
    loads = (op.value for op in walk_ops(kernel.body) if op.name == "load")
    if kernel.is_scalar or not any(each.is_integer and not _is_wide(each) for each in loads):
        return kernel
    intervals = _Intervals()
    intervals.region(kernel.body, min(_MOST_STEPS // sum(1 for _ in walk(kernel.body)), 128))
    short = _find_short(kernel, intervals)
    return _Shortener(short, intervals).run(kernel) if short else kernel


def _is_wide(value: Value) -> bool:
    return value.is_integer and value.scalar.bits > _BITS


def _count_of(op: Op) -> int | None:
    """The constant by which an op shifts or divides, if it is a small positive one."""
    most = _BITS if op.name in ("shl", "shr") else INT16.limits[1]
    match op.operands:
        case _, Constant(value=int(count)) if op.name in _BY_CONSTANT and 0 < count < most:
            return count
    return None


class _Intervals:
    """The least and the greatest value of each integer."""

    def __init__(self) -> None:
        self.now: dict[Value, _Interval] = {}
        self.ever: dict[Value, _Interval] = {}

    def fits(self, value: Value) -> bool:
        low, high = self.ever.get(value) or self.of(value)
        return INT16.limits[0] <= low and high <= INT16.limits[1]

    def of(self, value: Value) -> _Interval:
        if isinstance(value, Constant) and value.is_integer:
            return value.value, value.value
        is_whole = isinstance(value.type, Scalar) and not value.type.is_float
        return self.now.get(value) or (value.scalar.limits if is_whole else (-(2**64), 2**64))

    def record(self, value: Value, *candidates: Iterable[int]) -> None:
        if value.is_integer:
            ends, limits = list(itertools.chain(*candidates)), value.scalar.limits
            has_wrapped = not ends or min(ends) < limits[0] or max(ends) > limits[1]
            low, high = self.now[value] = limits if has_wrapped else (min(ends), max(ends))
            least, greatest = self.ever.get(value, (low, high))
            self.ever[value] = min(least, low), max(greatest, high)

    def region(self, region: Region, most_rounds: int) -> list[_Interval]:
        for statement in region.statements:
            match statement:
                case Op(results=[result]) if result.is_integer:
                    self.record(result, self.extremes(statement))
                case If(_, then, otherwise, results):
                    arms = (self.region(arm, most_rounds) for arm in (then, otherwise))
                    for result, *intervals in zip(results, *arms, strict=True):
                        self.record(result, *intervals)
                case Loop():
                    self.loop(statement, most_rounds)
        return list(map(self.of, region.yields))

    def loop(self, loop: Loop, most_rounds: int) -> None:
        """Follows a short loop round by round. What a long one carries may be anything."""
        rounds = loop.rounds if loop.rounds and loop.rounds <= most_rounds else 0
        states: list[Sequence[Iterable[int]]] = [list(map(self.of, loop.initial))]
        if not rounds:
            states = [[()] * len(loop.carried)]
        for _ in range(rounds or 1):
            self.carry(loop.carried, states)
            self.region(loop.test, 0)
            following = self.region(loop.body, most_rounds // (rounds or 1))
            states += [following] if rounds else []
        self.carry(loop.carried, states)
        self.region(loop.test, 0)
        self.carry(loop.results, states)

    def carry(self, values: Sequence[Value], states: Sequence[Sequence[Iterable[int]]]) -> None:
        for value, *intervals in zip(values, *states, strict=True):
            self.record(value, *intervals)

    def extremes(self, op: Op) -> Iterable[int]:
        """Numbers between which an op's result lies; none, if that is unknown."""
        ends = list(map(self.of, op.operands))
        if op.name in _MONOTONIC or (op.name in _BY_CONSTANT and _count_of(op)):
            if op.name != "udiv" or ends[0][0] >= 0:
                function = _MONOTONIC.get(op.name) or _BY_CONSTANT[op.name]
                return itertools.starmap(function, itertools.product(*ends))
        elif op.name == "select":
            return *ends[1], *ends[2]
        elif op.name == "abs":
            return 0, *map(abs, ends[0])
        elif op.name == "and" and (masks := [high for low, high in ends if low >= 0]):
            return 0, min(masks)
        return ()


def _sources(kernel: CpuKernel) -> Iterator[tuple[Value, Sequence[Value], Op | None]]:
    """Each result with the values that it is made of, and its op unless it only passes one on."""
    for statement in walk(kernel.body):
        match statement:
            case Op(results=[result]):
                yield result, statement.operands, statement
            case If(_, then, otherwise, results):
                for result, *arms in zip(results, then.yields, otherwise.yields, strict=True):
                    yield result, arms, None
            case Loop(_, initial, carried, _, body, results):
                for each, result, *rounds in zip(
                    carried, results, initial, body.yields, strict=True
                ):
                    yield each, rounds, None
                    yield result, [each], None


def _demanded_bits(kernel: CpuKernel) -> dict[Value, int]:
    """How many low bits of each value matter."""
    passing = {
        result: (inputs, _count_of(op) or 0 if op and op.name == "shr" else 0)
        for result, inputs, op in _sources(kernel)
        if result.is_integer
        if not op or op.name in _MODULAR or (op.name in ("shl", "shr") and _count_of(op))
    }
    pending: list[tuple[Value, int]] = []
    for each in walk(kernel.body):
        if not isinstance(each, Op):
            pending += ((x, 64) for x in each.operands[: len(each.operands) - len(each.results)])
        elif not each.results or each.results[0] not in passing:
            pending += ((x, 64) for x in uses_of(each))
    demanded: dict[Value, int] = defaultdict(int)
    while pending:
        value, bits = pending.pop()
        if value.is_integer and (bits := min(bits, value.scalar.bits)) > demanded[value]:
            demanded[value] = bits
            inputs, shift = passing.get(value, ((), 0))
            pending += ((each, bits + shift) for each in inputs)
    return demanded


def _find_short(kernel: CpuKernel, intervals: _Intervals) -> set[Value]:
    """The wide vectors that can be computed in 16 bits, from no vector that cannot."""
    patterns, demanded = patterns_along_x(kernel.function), _demanded_bits(kernel)

    def is_wide_vector(value: Value) -> bool:
        return _is_wide(value) and not patterns.is_uniform(value)

    def can_be_short(result: Value, inputs: Sequence[Value], op: Op | None) -> bool:
        if not is_wide_vector(result) or not (intervals.fits(result) or demanded[result] <= _BITS):
            return False
        if not op or op.name in _MODULAR or (op.name == "shl" and _count_of(op)):
            return not any(isinstance(x.type, Scalar) and x.type.is_float for x in inputs)
        if op.name == "shr" and (count := _count_of(op)) and demanded[result] + count <= _BITS:
            return True
        return op.name in _BY_VALUE and all(map(intervals.fits, (result, *inputs)))

    sources = {each[0]: each[1] for each in _sources(kernel) if can_be_short(*each)}
    users = defaultdict(list)
    for result, inputs in sources.items():
        for each in filter(is_wide_vector, inputs):
            users[each].append(result)
    pending = [each for each in users if each not in sources]
    while pending:
        pending += (user for user in users[pending.pop()] if sources.pop(user, None) is not None)
    return set(sources)


class _Shortener(Rewriter):
    """Each short value maps to an int16, and is converted where a use wants its old type."""

    def __init__(self, short: set[Value], intervals: _Intervals) -> None:
        super().__init__()
        self.short, self.intervals = short, intervals

    def whole(self, old: Value) -> Value:
        return self.cast(self.get(old), old.scalar) if old in self.short else self.get(old)

    def shaped_like(self, model: Value, old: Value) -> Value:
        is_short = model in self.short and old.is_integer
        return self.cast(self.get(old), INT16) if is_short else self.whole(old)

    def copy_counter(self, loop: Loop) -> Counter | None:
        counter = super().copy_counter(loop)
        if counter is None:
            return None
        start, stop, step = map(self.whole, loop.operands[:3])
        return dataclasses.replace(counter, start=start, stop=stop, step=step)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        shorts = [each for each in op.operands if each in self.short]
        if op.results and op.results[0] in self.short:
            if op.name == "cast":
                return self.cast(operands[0], INT16)
            return self.op(op.name, *(self.shaped_like(op.value, each) for each in op.operands))
        if op.name == "cast" and op.value.is_integer and not _is_wide(op.value):
            return self.copy(op, operands)
        if op.name in COMPARISONS and shorts and all(map(self.intervals.fits, op.operands)):
            return self.op(op.name, *(self.cast(each, INT16) for each in operands))
        return self.copy(op, list(map(self.whole, op.operands)))

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.splice(region)
        return list(map(self.shaped_like, receivers, region.yields))

    def entering(self, loop: Loop) -> Sequence[Value]:
        return list(map(self.shaped_like, loop.carried, loop.initial))
