"""The calls of `eigh` and `svd` in a kernel, and what becomes of their values and vectors."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from gpukern.analysis.dependence import Dependences
from gpukern.autodiff.activity import Activity, reached
from gpukern.autodiff.rules import PARTIALS, is_float
from gpukern.errors import NOWHERE
from gpukern.ir import Constant, Function, If, Loop, Op, Region, Value, walk, walk_ops
from gpukern.ir.ops import ACCESSES, COLLECTIVES, PURE, WRITES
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
    """Follows a decomposition's results through the rest of its region, up to memory and tiles."""

    def __init__(self, op: Op, activity: Activity) -> None:
        self._op, self._activity = op, activity
        self._region = _rest_of_region(activity.function, op)
        self._graph: dict[Value, list[Value]] = defaultdict(list)
        for statement in walk(self._region):
            for source, target in activity.flows(statement):
                if isinstance(source, Value) and isinstance(target, Value) and is_float(target):
                    self._graph[source] += () if target.is_tile else (target,)
        left, values, right = self._spectrum = Spectrum.of(op, op.results)
        sides = [self._reached([x for each in side for x in each]) for side in (left, right)]
        self.of_values = self._reached(values)
        self.of_vectors = set.union(*sides)
        self.joins_sides = left is not right and bool(set.intersection(*sides))

    def _reached(self, starts: Sequence[Value]) -> set[Value]:
        found: set[Value] = set()
        pending = list(starts)
        while pending:
            if (value := pending.pop()) not in found and self._activity.is_useful(value):
                found.add(value)
                pending += self._graph.get(value, ())
        return found

    def undetermined_turns(self) -> list[Turn]:
        """Those that may change a result where their gap is zero, or meet values from elsewhere."""
        if not self.of_vectors:
            return []
        inputs = _Inputs(self._op, self._activity)
        turns = self._spectrum.turns()
        return [turn for turn in turns if not self._is_harmless(turn, inputs)]

    def _is_harmless(self, turn: Turn, inputs: _Inputs) -> bool:
        degrees = _Degrees(self._spectrum, turn, self.of_vectors)
        degrees.follow(self._region)
        if not (degrees.are_quadratic and degrees.are_settled(self._region.yields)):
            return False
        if not turn.side:
            return True
        pair = {self._spectrum.values[turn.i], self._spectrum.values[turn.j]}
        first, second = (inputs.of(degrees.factors[k], pair) for k in (turn.i, turn.j))
        return first == second


_Terms = frozenset[tuple[int, ...]]
"""The kinds of product that a float sums. Each has the numbers of the turning vectors in it."""
_NONE: _Terms = frozenset()


class _Degrees:
    """Checks that two vectors are used only as in `a q(v[i]) + b q(v[j])`, for a quadratic `q`.

    Turning them leaves such a sum as it is, if `a` and `b` are equal.
    """

    def __init__(self, spectrum: Spectrum, turn: Turn, followed: set[Value]) -> None:
        i, j, side = turn
        self.are_quadratic = True
        self.factors: dict[int, set[Value]] = {i: set(), j: set()}
        """What has multiplied each vector."""
        self._followed = followed
        self._terms: dict[Value, _Terms] = defaultdict(frozenset)
        for vectors, k in itertools.product((spectrum.left, spectrum.right), (i, j)):
            entries = vectors[k] if k < len(vectors) else ()
            self._terms.update(dict.fromkeys(followed.intersection(entries), frozenset({(k,)})))
        self._sum: _Terms = frozenset({(i, i), (j, j)})
        self._settled = {_NONE, self._sum} if side else {_NONE, self._sum, frozenset({(j, j)})}
        self._allowed = {_NONE, self._sum, *(frozenset({(k,) * n}) for k in (i, j) for n in (1, 2))}

    def are_settled(self, values: Iterable[Value]) -> bool:
        return all(self._terms[each] in self._settled for each in values)

    def follow(self, region: Region) -> None:
        for statement in region.statements:
            if isinstance(statement, Op):
                self._visit(statement)
            elif isinstance(statement, If):
                self.follow(statement.then)
                self.follow(statement.otherwise)
                self._merge(statement.results, statement.then.yields, statement.otherwise.yields)
            elif isinstance(statement, Loop):
                self._merge(statement.carried, statement.initial)
                self._repeat(statement)
                self._merge(statement.results, statement.carried)

    def _repeat(self, loop: Loop) -> None:
        before = None
        while self.are_quadratic and before != (now := [self._terms[x] for x in loop.carried]):
            before = now
            self.follow(loop.test)
            self.follow(loop.body)
            self._merge(loop.carried, loop.carried, loop.body.yields)

    def _visit(self, op: Op) -> None:
        is_access = op.name in ACCESSES or op.name in COLLECTIVES or op.has_tile
        if not is_access and self._followed.isdisjoint(op.results):
            return
        terms = [self._terms[each] for each in op.operands]
        match op.name, op.operands:
            case "add" | "sub", _:
                self._define(op.value, terms[0] | terms[1])
            case "neg" | "cast" | "variation" | "attach", _:
                self._define(op.value, terms[-1])
            case "mul" | "scale" | "fma", (left, right, *_):
                self._define(op.value, self._product(left, right).union(*terms[2:]))
            case "div", (left, right) if self.are_settled([right]):
                self._define(op.value, self._product(left, right))
            case "select", (_, first, second):
                self._merge(op.results, [first], [second])
            case _:
                self.are_quadratic &= self.are_settled(op.operands)

    def _product(self, *pair: Value) -> _Terms:
        if any(isinstance(each, Constant) and not each.value for each in pair):
            return _NONE
        turning = [each for each in pair if self._terms[each] not in (_NONE, self._sum)]
        vectors = tuple(k for each in turning for term in self._terms[each] for k in term)
        for k in vectors:
            self.factors[k].update(each for each in pair if each not in turning)
        return frozenset({vectors} if vectors else ())

    def _merge(self, results: Sequence[Value], *options: Sequence[Value]) -> None:
        """A choice between the two halves of the sum is not the sum."""
        for result, *values in zip(results, *options, strict=True):
            if result in self._followed:
                given = [self._terms[each] for each in values]
                self._define(result, terms := _NONE.union(*given))
                self.are_quadratic &= terms in given

    def _define(self, value: Value, terms: _Terms) -> None:
        self._terms[value] = terms
        self.are_quadratic &= terms in self._allowed


class _Inputs:
    """What floats are computed from, beside a decomposition. Equal computations count as one."""

    def __init__(self, decomposition: Op, activity: Activity) -> None:
        self._dependences = dependences = Dependences(activity.function)
        self._values = Spectrum.of(decomposition, decomposition.results).values
        users: dict[Hashable, list[Value]] = defaultdict(list)
        for value, inputs in dependences.inputs.items():
            op = dependences.ops.get(value)
            for each in () if op and (op.name in ACCESSES or is_decomposition(op)) else inputs:
                users[each].append(value)
        self._derived = reached(users, decomposition.results) - {*decomposition.results}
        self._vectors = {*decomposition.results} - {*self._values}
        self._firsts = _first_equals(activity)

    def of(self, factors: set[Value], alike: set[Value]) -> set[Hashable]:
        """The inputs, with `None` for those `alike`, and the ops' names. Signs are left out."""
        inner = self._dependences.behind(factors, self._derived.__contains__)
        found = {*factors, *(x for each in inner for x in self._dependences.inputs[each])}
        floats = filter(is_float, found - inner - self._vectors)
        telling = (x for x in floats if not (isinstance(x, Constant) and x.value in (-1, 0, 1)))
        ops = (op for each in inner if (op := self._dependences.ops.get(each)))
        names = {op.name for op in ops if op.name in PARTIALS} - {"neg", "mul", "add", "sub"}
        return names | {None if each in alike else self._firsts.get(each, each) for each in telling}


def _first_equals(activity: Activity) -> dict[Value, Value]:
    """For each op's result, the first that is computed in the same way."""
    ops = list(walk_ops(activity.function.body))
    written = {activity.memory(op.operands[0]) for op in ops if op.name in WRITES}
    firsts: dict[Value, Value] = {}
    known: dict[Hashable, Op] = {}
    for op in ops:
        is_fixed = op.name == "load" and activity.memory(op.operands[0]) not in written
        if is_fixed or op.name in PURE or op.name == "index":
            attribute = None if op.name == "index" else op.attribute
            operands = (firsts.get(each, each) for each in op.operands)
            same = known.setdefault((op.name, attribute, op.results[0].type, *operands), op)
            firsts.update(zip(op.results, same.results, strict=True))
    return firsts


def _rest_of_region(function: Function, op: Op) -> Region:
    regions = [function.body]
    for statement in walk(function.body):
        if isinstance(statement, If):
            regions += statement.then, statement.otherwise
        elif isinstance(statement, Loop):
            regions += statement.test, statement.body
    region = next(each for each in regions if op in each.statements)
    return Region(region.statements[region.statements.index(op) + 1 :], region.yields)
