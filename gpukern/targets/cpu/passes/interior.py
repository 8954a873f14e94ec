"""Gives the threads that are away from every edge a copy of the kernel without its edge cases.

A stencil clamps or wraps its indices, though that changes only those of the first and last few
threads of a row. This pass is index-set splitting: it decides each such comparison in the usual
way, and works out the range of x, the *interior*, over which all those decisions hold. There every
index is affine, and needs neither a test nor a gather.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gpukern.analysis.effects import op_names
from gpukern.analysis.polynomial import Polynomial, add, difference, multiply, number, unknown
from gpukern.ir import (
    Arithmetic,
    Attribute,
    Builder,
    Constant,
    Counter,
    If,
    Loop,
    Op,
    Parameter,
    Region,
    Value,
    constant,
    walk,
    walk_ops,
)
from gpukern.ir.ops import ACCESSES, COLLECTIVES, PURE
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import redefined
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.types import BOOL, INT32, INT64, UINT32

_EDGE_CASES = frozenset({"select", "minimum", "maximum", "index", "check"})
_MOST_STATEMENTS = 1500
_MOST_FOR_AN_ACCESS = 40  # statements; beyond, the indices are too little of the work
_SMALL_ARM = 6  # statements
_FAR = 32  # a constant from which on a limit is taken for the far edge
_LARGEST_FACTOR = 1 << 16
_X = (0,)
"""The monomial that stands for the thread's index along x."""


class _Form(NamedTuple):
    """A linear function of x, of loop counters, and of int32s that do not depend on x."""

    terms: Polynomial
    is_exact: bool = True
    """Otherwise the value may have wrapped."""


def split_interior(kernel: CpuKernel) -> CpuKernel:
    names = op_names(kernel.function)
    if kernel.is_scalar or not names.isdisjoint(COLLECTIVES):
        return kernel
    if names.isdisjoint(_EDGE_CASES) and sum(isinstance(x, If) for x in walk(kernel.body)) < 2:
        return kernel
    accesses = sum(op.name in ACCESSES for op in walk_ops(kernel.body))
    if _size(kernel.body) > min(_MOST_STATEMENTS, _MOST_FOR_AN_ACCESS * accesses):
        return kernel
    specialiser = _Specialiser(kernel.body)
    inside = specialiser.run(kernel.function)
    if not specialiser.has_gained:
        return kernel
    before, condition = specialiser.prologue, specialiser.range_test()
    choice = If(condition, inside.body, kernel.body, (), kernel.function.span)
    function = dataclasses.replace(kernel.function, body=Region((*before.statements, choice)))
    return dataclasses.replace(kernel, function=remove_dead_code(function), interior=condition)


def _size(region: Region) -> int:
    return sum(1 for _ in walk(region))


class _Prologue(Builder):
    """Builds each op once."""

    def __init__(self) -> None:
        super().__init__()
        self.built: dict[Hashable, Value] = {}

    def define(
        self, name: str, operands: tuple[Value, ...], result: Value, attribute: Attribute
    ) -> Value:
        if attribute is Arithmetic.NO_WRAP:  # that held only under the branches around it
            attribute = None
        key = name, operands, result.type, attribute
        if key not in self.built:
            self.built[key] = super().define(name, operands, result, attribute)
        return self.built[key]


class _Specialiser(Rewriter):
    def __init__(self, body: Region) -> None:
        super().__init__()
        self.outermost = set(body.statements)
        self.prologue = _Prologue()
        self.has_gained = False
        self.ops: dict[Value, Op] = {}
        self.invariant: dict[Value, Value] = {}
        """The values that do not depend on x or on memory, each as the prologue computes it."""
        self.forms: dict[Value, _Form] = {}
        self.symbols: dict[Value, int] = {Value(INT32, "x"): 0}
        self.counters: dict[int, tuple[Polynomial, Polynomial]] = {}
        """The least and the greatest value of each counter, by its symbol."""
        self.limits: list[Polynomial] = []
        """What is at least zero in the interior."""

    # Linear forms

    def define(
        self, name: str, operands: tuple[Value, ...], result: Value, attribute: Attribute
    ) -> Value:
        op = self.ops[result] = Op(name, operands, (result,), attribute, self.span)
        if (name, attribute) == ("thread_index", 0):
            if result.type is INT32:
                self.forms[result] = _Form({_X: 1})
        elif result.type in (INT32, INT64) and (form := self.derive(op)):
            self.forms[result] = form
        if early := self.hoist(op):
            self.invariant[result] = early
            op = redefined(op, "cast", early)  # a value of its own, whose form holds only here
        self.statements.append(op)
        return result

    def hoist(self, op: Op) -> Value | None:
        """Builds an op in the prologue, if it depends neither on x nor on memory."""
        if op.name not in PURE or op.value.type not in (INT32, INT64, BOOL):
            return None
        operands = [self.early(each) for each in op.operands]
        if not all(operands) or (op.name, op.attribute) == ("thread_index", 0):
            return None
        name, type = op.name, op.value.type
        return self.prologue.op(name, *filter(None, operands), type=type, attribute=op.attribute)

    def early(self, value: Value) -> Value | None:
        return value if isinstance(value, Constant | Parameter) else self.invariant.get(value)

    def form(self, value: Value) -> _Form | None:
        if isinstance(value, Constant):
            is_modest = value.scalar.is_integer and abs(value.value) < 1 << 32
            return _Form(number(value.value)) if is_modest else None
        known, early = self.forms.get(value), self.early(value)
        if early and value.type is INT32 and not (known and known.is_exact):
            return _Form(self.symbol(early))
        return known

    def symbol(self, value: Value) -> Polynomial:
        return unknown(self.symbols.setdefault(value, len(self.symbols)))

    def derive(self, op: Op) -> _Form | None:
        if op.name not in ("add", "sub", "neg", "mul", "cast", "widen"):
            return None
        if not (x := self.form(op.operands[0])) or not (y := self.form(op.operands[-1])):
            return None
        match op.name:
            case "add" | "sub":
                terms = add(x.terms, y.terms, 1 if op.name == "add" else -1)
            case "neg":
                terms = add({}, x.terms, -1)
            case "mul" if any(isinstance(each, Constant) for each in op.operands):
                terms = multiply(x.terms, y.terms)
            case "cast" | "widen":
                terms = x.terms
            case _:
                return None
        if any(abs(n) > (_LARGEST_FACTOR if key else 1 << 40) for key, n in terms.items()):
            return None
        cannot_wrap = op.value.type is INT64 or op.attribute is Arithmetic.NO_WRAP
        return _Form(terms, x.is_exact and y.is_exact and cannot_wrap)

    def exactly(self, value: Value) -> Polynomial | None:
        form = self.form(value)
        return form.terms if form and form.is_exact else None

    def slope(self, terms: Polynomial) -> int:
        return self.least(terms).get(_X, 0)

    def least(self, terms: Polynomial) -> Polynomial:
        """The least value over all rounds of the loops."""
        for symbol, (low, high) in reversed(self.counters.items()):
            if factor := terms.get((symbol,)):
                end = difference(low if factor > 0 else high, unknown(symbol))
                terms = add(terms, end, factor)
        return terms

    def copy_counter(self, loop: Loop) -> Counter | None:
        counter = super().copy_counter(loop)
        if counter and counter.direction:
            start, stop = self.exactly(counter.start), self.exactly(counter.stop)
            if start is not None and stop is not None:
                ends = start, add(stop, number(-counter.direction))
                self.forms[counter.index] = _Form(self.symbol(counter.index))
                low, high = ends if counter.direction > 0 else ends[::-1]
                self.counters[self.symbols[counter.index]] = low, high
        return counter

    # Decisions

    def require(self, *limits: Polynomial) -> bool:
        """Narrows the interior to where these are at least zero, if each of them depends on x."""
        if not all(map(self.slope, limits)):
            return False
        self.limits += map(self.least, limits)
        return True

    def require_order(self, low: Value, high: Value, gap: int) -> bool:
        x, y = self.exactly(low), self.exactly(high)
        return x is not None and y is not None and self.require(difference(y, x, gap))

    def require_index(self, index: Value, extent: Value) -> bool:
        x, y = self.exactly(index), self.exactly(extent)
        return x is not None and y is not None and self.require(x, difference(y, x, 1))

    def require_unequal(self, left: Value, right: Value) -> bool:
        """Takes the side of the limit on which the middle of a row is likely to be."""
        x, y = self.exactly(left), self.exactly(right)
        if x is None or y is None:
            return False
        gap = difference(x, y) if self.slope(difference(x, y)) > 0 else difference(y, x)
        is_far = any(factor < (0 if key else -_FAR) for key, factor in gap.items())
        return self.require(add(number(-1), gap, -1 if is_far else 1))

    def decide(self, condition: Value, truth: bool, depth: int = 4) -> Value:
        """What is left of a condition once its comparisons are taken to make it `truth`."""
        is_decided = False
        match self.ops.get(condition):
            case Op("not", (inner,)) if depth:
                return self.op("not", self.decide(inner, not truth, depth - 1))
            case Op("and" | "or" as name, parts) if depth and truth == (name == "and"):
                return self.op(name, *(self.decide(part, truth, depth - 1) for part in parts))
            case Op("lt", (index, extent)) if index.type is UINT32:
                is_decided = truth and self.require_index(*map(self.signed, (index, extent)))
            case Op("lt" | "le" as name, (x, y)):
                low, high = (x, y) if truth else (y, x)
                is_decided = self.require_order(low, high, int(truth == (name == "lt")))
            case Op("eq" | "ne" as name, (x, y)) if truth == (name == "ne"):
                is_decided = self.require_unequal(x, y)
        return constant(BOOL, truth) if is_decided else condition

    def signed(self, value: Value) -> Value:
        op = self.ops.get(value)
        return (
            op.operands[0] if op and op.name == "cast" and op.operands[0].type is INT32 else value
        )

    def plainness(self, value: Value) -> tuple[int, ...]:
        """Greater for the operand that is likelier to be the usual one, and not an edge's."""
        if (form := self.form(value)) and (slope := self.slope(form.terms)):
            return 2, slope > 0, -len(form.terms)
        return (int(not form and not isinstance(value, Constant)),)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        known = len(self.limits)
        match op.name, operands:
            case "minimum" | "maximum", _ if op.value.type in (INT32, INT64):
                edge, usual = sorted(operands, key=self.plainness)
                ordered = (usual, edge) if op.name == "minimum" else (edge, usual)
                built: Built = usual if self.require_order(*ordered, 0) else self.copy(op, operands)
            case "index", (index, extent) if self.require_index(index, extent):
                built = self.cast(index, op.value.scalar)
            case "check", (condition, *shown):
                built = self.copy(op, (self.decide(condition, True), *shown))
            case "select", (condition, x, y) if self.plainness(x) != self.plainness(y):
                condition = self.decide(condition, self.plainness(x) > self.plainness(y))
                built = self.copy(op, (condition, x, y))
            case _:
                built = self.copy(op, operands)
        self.has_gained |= len(self.limits) > known
        return built

    def visit_if(self, statement: If) -> Sequence[Value]:
        then, otherwise = _size(statement.then), _size(statement.otherwise)
        condition, known = self.get(statement.condition), len(self.limits)
        if then != otherwise and min(then, otherwise) <= max(_SMALL_ARM, max(then, otherwise) // 4):
            condition = self.decide(condition, then > otherwise)
            # The kernel's outermost guard gets an unmasked copy without this pass.
            self.has_gained |= len(self.limits) > known and statement not in self.outermost
        return self.branch(
            condition, lambda: self.splice(statement.then), lambda: self.splice(statement.otherwise)
        )

    # The interior

    def range_test(self) -> Value:
        """Builds, in the prologue, the test of whether a thread is in the interior."""
        op, symbols = self.prologue.op, list(self.symbols)
        tightest: dict[frozenset[tuple[tuple[int, ...], int]], int] = {}
        for limit in self.limits:
            key, offset = frozenset(x for x in limit.items() if x[0]), limit.get((), 0)
            tightest[key] = min(tightest.get(key, offset), offset)
        lows: list[Value] = [Constant(INT64, 0)]
        highs: list[Value] = [Constant(INT64, INT32.limits[1] - 1)]
        for key, offset in tightest.items():
            terms = dict(sorted(key))
            total: Value = Constant(INT64, offset)
            slope = terms.pop(_X)
            for (symbol,), factor in terms.items():
                wide = self.prologue.cast(symbols[symbol], INT64)
                total = op("add", total, op("mul", wide, Constant(INT64, factor)))
            bound = op("floordiv", total, Constant(INT64, abs(slope)))
            if slope > 0:
                lows.append(op("neg", bound))
            else:
                highs.append(bound)
        low = functools.reduce(functools.partial(op, "maximum"), lows)
        high = functools.reduce(functools.partial(op, "minimum"), highs)
        low = op("minimum", low, Constant(INT64, INT32.limits[1]))
        high = op("maximum", high, Constant(INT64, -1))
        x = op("thread_index", type=INT32, attribute=0)
        first, last = (self.prologue.cast(each, INT32) for each in (low, high))
        return op("and", op("le", first, x), op("le", x, last))
