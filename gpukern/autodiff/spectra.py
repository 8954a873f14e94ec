"""The calls of `eigh` and `svd` in a kernel, and what becomes of their values and vectors."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gpukern.autodiff.activity import Activity
from gpukern.autodiff.rules import is_float
from gpukern.errors import NOWHERE
from gpukern.ir import Function, If, Loop, Op, Region, Value, walk, walk_ops
from gpukern.ir.ops import ACCESSES, COLLECTIVES
from gpukern.library import jacobi

OPAQUE = frozenset({"apply", "gamma", "lgamma"})
"""The ops whose tangents call a function, so that `rules.push` cannot be applied twice."""

_Vectors = Sequence[Sequence[Value]]


def calls(op: Op, *functions: Callable[..., Any]) -> bool:
    """Whether an op applies one of some functions of the library."""
    if op.name != "apply":
        return False
    callee = op.attribute_as(Function)
    return callee.span is NOWHERE and any(callee.name == each.__name__ for each in functions)


def is_decomposition(op: Op) -> bool:
    return calls(op, jacobi.eigh, jacobi.svd)


class Turn(NamedTuple):
    """A rotation of vector `j` towards vector `i`, which is free where its gap is zero.

    The gap is `values[j] - side * values[i]`, and the right vectors turn `side` times as fast as
    the left ones. So `side` is 1, or -1 for two zeros, or 0 for a zero and a spare left vector.
    """

    i: int
    j: int
    side: int


class Spectrum(NamedTuple):
    """The results of a decomposition. Those of `eigh` have the same vectors on both sides."""

    left: _Vectors
    values: Sequence[Value]
    right: _Vectors

    @classmethod
    def of(cls, op: Op, results: Sequence[Value]) -> Spectrum:
        """`results` stand for the op's own."""
        entries = len(op.operands)
        if calls(op, jacobi.eigh):
            n = math.isqrt(entries)
            vectors = _rows(results[n:], n)
            return cls(vectors, results[:n], vectors)
        shapes = ((entries // n, n) for n in range(1, entries + 1) if entries % n == 0)
        m, n = next((m, n) for m, n in shapes if m * m + n + n * n == len(results))
        left, values, right = results[: m * m], results[m * m : m * m + n], results[m * m + n :]
        return cls(_rows(left, m), values, _rows(right, n))

    @property
    def is_symmetric(self) -> bool:
        return self.left is self.right

    def turns(self) -> list[Turn]:
        m, n = len(self.left), len(self.values)
        sides = (1,) if self.is_symmetric else (1, -1)
        pairs = [Turn(i, j, side) for i, j in itertools.combinations(range(n), 2) for side in sides]
        return pairs + [Turn(i, j, 0) for i in range(n, m) for j in range(n)]


def _rows(entries: Sequence[Value], length: int) -> _Vectors:
    return [entries[start : start + length] for start in range(0, len(entries), length)]


class Uses:
    """Follows the results of a decomposition through the rest of its region, but not into memory.

    A float is *partial* if it comes from some of the vectors and not from all, so that it must
    change when they turn. One that comes from all, as an entry of `u @ vt` does, need not.
    """

    def __init__(self, op: Op, activity: Activity) -> None:
        self._activity = activity
        self._region = region = _rest_of_region(activity.function, op)
        self._graph: dict[Value, list[Value]] = defaultdict(list)
        for statement in walk(region):
            for source, target in activity.flows(statement):
                if isinstance(source, Value) and isinstance(target, Value) and is_float(target):
                    self._graph[source].append(target)
        left, values, right = Spectrum.of(op, op.results)
        by_vector = [self._reached([*left[k], *right[k]]) for k in range(len(values))]
        self.of_values = self._reached(values)
        self.of_vectors = self._reached([x for each in left for x in each]).union(*by_vector)
        self._whole = set.intersection(*by_vector)
        sides = (self._reached([x for each in side for x in each]) for side in (left, right))
        self._joins_sides = left is not right and bool(set.intersection(*sides))

    def is_partial(self, value: Value) -> bool:
        return value in self.of_vectors and value not in self._whole

    def make_a_rotation(self) -> bool:
        """Whether the vectors are used as in `u @ vt`: both sides together, and all of them."""
        return self._joins_sides and not any(map(self.is_partial, self._leaving()))

    def borrow_values(self, other: Uses) -> bool:
        """Whether single vectors meet the values of another call, and none of their own."""
        borrowed = other.of_values - self.of_vectors - self.of_values
        partial = (x for x in self.of_vectors - other.of_values if self.is_partial(x))
        products = {y for x in partial for y in self._graph.get(x, ())}
        ops = (op for op in walk_ops(self._region) if products.intersection(op.results))
        factors = {x for op in ops for x in op.operands if x not in self.of_vectors}
        return bool(factors & borrowed) and not factors & self.of_values

    def are_lost(self) -> bool:
        """Whether values and vectors may meet where they cannot be followed."""
        leaving = set(self._leaving())
        if any(map(self.is_partial, leaving)) and leaving & self.of_values:
            return True
        reloaded: set[Value] = set()
        while (more := self._reached(list(self._reloaded(self.of_values | reloaded)))) != reloaded:
            reloaded = more
        if any(self.is_partial(x) and reloaded.intersection(y) for x, y in self._graph.items()):
            return True
        return any(
            any(map(self.is_partial, op.operands)) and self.of_values.intersection(op.operands)
            for op in walk_ops(self._region)
            if op.name in OPAQUE
        )

    def _reached(self, starts: Sequence[Value]) -> set[Value]:
        found: set[Value] = set()
        pending = list(starts)
        while pending:
            if (value := pending.pop()) not in found and self._activity.is_useful(value):
                found.add(value)
                pending += self._graph.get(value, ())
        return found

    def _leaving(self) -> Iterator[Value]:
        yield from self._region.yields
        for op in walk_ops(self._region):
            if op.name in ACCESSES or op.name in COLLECTIVES:
                yield from op.operands

    def _reloaded(self, values: set[Value]) -> Iterator[Value]:
        """The loads and collectives that may give back one of some values."""
        filled = set()
        for statement in walk(self._region):
            # A loop's later rounds see all its stores.
            ops = walk_ops(statement.body) if isinstance(statement, Loop) else [statement]
            for op in ops:
                if isinstance(op, Op) and values.intersection(op.operands):
                    if op.name in ACCESSES:
                        filled.add(self._activity.memory(op.operands[0]))
                    elif op.name in COLLECTIVES:
                        yield from op.results
            match statement:
                case Op(name, (array, *_)) if name in ACCESSES:
                    if self._activity.memory(array) in filled:
                        yield from statement.results


def _rest_of_region(function: Function, op: Op) -> Region:
    regions = [function.body]
    for statement in walk(function.body):
        if isinstance(statement, If):
            regions += statement.then, statement.otherwise
        elif isinstance(statement, Loop):
            regions += statement.test, statement.body
    region = next(each for each in regions if op in each.statements)
    return Region(region.statements[region.statements.index(op) + 1 :], region.yields)
