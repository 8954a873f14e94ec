"""The calls of `eigh` and `svd` in a kernel, and what becomes of their values and vectors."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpukern.autodiff.activity import Activity
from gpukern.autodiff.rules import is_float
from gpukern.errors import NOWHERE
from gpukern.ir import Function, If, Loop, Op, Region, Value, walk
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

    def spare_turns(self) -> list[Turn]:
        """Those among the left vectors that have no value, which are always free."""
        spare = range(len(self.values), len(self.left))
        return [Turn(i, j, 1) for i, j in itertools.combinations(spare, 2)]


def _rows(entries: Sequence[Value], length: int) -> _Vectors:
    return [entries[start : start + length] for start in range(0, len(entries), length)]


class Uses:
    """Follows a decomposition's results through the rest of its region, up to memory and tiles."""

    def __init__(self, op: Op, activity: Activity) -> None:
        self.activity = activity
        self.region = _rest_of_region(activity.function, op)
        self._graph: dict[Value, list[Value]] = defaultdict(list)
        for statement in walk(self.region):
            for source, target in activity.flows(statement):
                if isinstance(source, Value) and isinstance(target, Value) and is_float(target):
                    self._graph[source] += () if target.is_tile else (target,)
        left, values, right = self.spectrum = Spectrum.of(op, op.results)
        self.of_values = self._reached(values)
        self.of_vectors = self._reached([x for each in (*left, *right) for x in each])

    def _reached(self, starts: Sequence[Value]) -> set[Value]:
        found: set[Value] = set()
        pending = list(starts)
        while pending:
            if (value := pending.pop()) not in found and self.activity.is_useful(value):
                found.add(value)
                pending += self._graph.get(value, ())
        return found


def _rest_of_region(function: Function, op: Op) -> Region:
    regions = [function.body]
    for statement in walk(function.body):
        if isinstance(statement, If):
            regions += statement.then, statement.otherwise
        elif isinstance(statement, Loop):
            regions += statement.test, statement.body
    region = next(each for each in regions if op in each.statements)
    return Region(region.statements[region.statements.index(op) + 1 :], region.yields)
