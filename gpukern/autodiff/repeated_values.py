"""Derivatives through `eigh` and `svd` where values are repeated, or nearly so.

A change of the matrix turns two vectors by an angle `shear / gap`. A result `y` that is the same
for any choice of vectors, such as `(u * f(s)) @ vt`, has `dy/dangle = 0` where the gap is zero. So
its derivative has a term 0 / 0, of which the limit is `shear * d²y / (dangle dgap)`.

Where the gap is small, the shear is kept from the decomposition's rule, and that term is added
instead. It arises in the ops that multiply something from the vectors with something from the
values, and from there it spreads as any derivative does. No value changes.

For the pairs of vectors of which `invariance` cannot show that their turn leaves every result as it
is, a small gap is refused.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.autodiff import rules
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.invariance import Weight, judge
from gpukern.autodiff.refusals import refuse
from gpukern.autodiff.spectra import OPAQUE, Spectrum, Turn, Uses, calls, is_decomposition
from gpukern.ir import (
    TRUE,
    Builder,
    Constant,
    Function,
    Loop,
    Op,
    Region,
    Statement,
    Value,
    constant,
    walk_ops,
)
from gpukern.library.matrix_derivatives import inverse_gap
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import edit
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.runner import run_pass

_Enclosing = dict[Op, frozenset[Function]]
_Tangents = dict[Value, Value | None]

_SLACK = 16
_UNDETERMINED = (
    "the vectors of svd or eigh have no derivative here, since two values are equal or nearly so. "
    "A matrix such as (u * f(s)) @ vt has one, if this kernel makes it from the values of the same "
    "call, with one f for them all that has no step here, and stores no vector. Where singular "
    "values are zero, so must f be. Use gk.polar for a rotation."
)
_SPARE = (
    "a result depends on which spare vectors svd chose to complete its square factor, so it has no "
    "derivative. Pass full_matrices=False, or use those vectors only together, as in a projection."
)
_SECOND_DERIVATIVE = (
    "the vectors of svd or eigh have no second derivative here, since two values are equal or "
    "nearly so. Use gk.polar for a rotation, or give the helper that calls this a rule with "
    "@gk.custom_jvp."
)


class _Notes(NamedTuple):
    """What is known of some ops. The passes here hand it on to their copies."""

    enclosing: _Enclosing
    turns: dict[Op, list[Turn]]
    """For a decomposition, the turns that need a limit."""
    weights: dict[Op, list[tuple[int, Turn, Weight]]]
    """For a product, what to check of it, with the number of the decomposition and the turn."""


def treat_repeated_values(activity: Activity, enclosing: _Enclosing) -> Activity:
    """Readies the active decompositions for their rules. `enclosing` is kept up to date."""
    notes = _Notes(enclosing, {}, {})
    refusals: dict[Value, Builder] = {}
    # A treatment adds ops to the uses of other decompositions, so all are judged first.
    for number, op in enumerate(_decompositions(activity)):
        if not _is_guarded(op, activity):
            _judge(number, op, Uses(op, activity), notes, refusals)
    if refusals:
        activity = activity.again(edit(activity.function, functools.partial(_checked, refusals)))
    for number in range(len(_decompositions(activity))):
        if (op := _decompositions(activity)[number]) in notes.turns:
            function = run_pass(
                _Limits(number, op, notes, Uses(op, activity)).run, activity.function
            )
            activity = activity.again(run_pass(remove_dead_code, function))
    if guards := _guards(activity):
        activity = activity.again(run_pass(_Refuser(guards, notes).run, activity.function))
    return activity


def _judge(number: int, op: Op, uses: Uses, notes: _Notes, refusals: dict[Value, Builder]) -> None:
    """`refusals` gets the checks to make, by a result of the statement that they follow."""
    spectrum, spare = uses.spectrum, uses.spectrum.spare_turns()
    for turn in (*spectrum.turns(), *spare) if uses.of_vectors else ():
        verdict = judge(uses, turn)
        for outcomes in verdict.harms:
            later = (x for each in uses.region.statements for x in each.results if x in outcomes)
            code = refusals.setdefault([op.results[0], *later][-1], Builder(op.span))
            tests = [x if outcome else code.op("not", x) for x, outcome in outcomes.items()]
            tests.append(TRUE if turn in spare else _is_near(code, spectrum.values, turn))
            condition = functools.reduce(functools.partial(code.op, "and"), tests)
            _refuse(code, condition, _SPARE if turn in spare else _UNDETERMINED)
        if verdict.is_seen and not verdict.always_harms and turn not in spare:
            notes.turns.setdefault(op, []).append(turn)
            for weight in verdict.weights:
                notes.weights.setdefault(weight.product, []).append((number, turn, weight))


def _checked(refusals: dict[Value, Builder], statement: Statement) -> list[Statement]:
    checks = (refusals[each].statements for each in statement.results if each in refusals)
    return [statement, *itertools.chain(*checks)]


def _refuse(builder: Builder, condition: Value, message: str) -> None:
    refuse(builder, condition, np.linalg.LinAlgError, message)


def _times(builder: Builder, value: Value, factor: float) -> Value:
    return builder.op("mul", value, constant(value.scalar, factor))


def _precision(value: Value) -> float:
    return float(np.finfo(f"float{value.scalar.bits}").eps)


def _nearness(builder: Builder, values: Sequence[Value], turn: Turn) -> Value:
    """The gap below which a quotient would lose more than a limit does."""
    eps = _precision(values[0])
    own, first, last = (builder.op("abs", values[at]) for at in (turn.j, 0, -1))
    largest = builder.op("maximum", first, last)
    return builder.op("add", _times(builder, own, eps**0.5), _times(builder, largest, eps**0.75))


def _is_near(builder: Builder, values: Sequence[Value], turn: Turn) -> Value:
    i, j, side = turn
    gap = builder.op("sub", values[j], _times(builder, values[i], side)) if side else values[j]
    return builder.op("le", builder.op("abs", gap), _nearness(builder, values, turn))


def _active_ops(activity: Activity) -> list[Op]:
    return [
        op for op in walk_ops(activity.function.body) if any(map(activity.is_active, op.results))
    ]


def _decompositions(activity: Activity) -> list[Op]:
    return [op for op in _active_ops(activity) if is_decomposition(op)]


def _guards(activity: Activity) -> list[Op]:
    """What an earlier derivative has left, which has no derivative at repeated values."""
    return [op for op in _active_ops(activity) if calls(op, inverse_gap)]


def _is_guarded(decomposition: Op, activity: Activity) -> bool:
    gaps = {op.operands[0] for op in _guards(activity)}
    ops = (op for op in walk_ops(activity.function.body) if gaps.intersection(op.results))
    return any(each in decomposition.results for op in ops for each in op.operands)


class _Pass(Rewriter):
    def __init__(self, notes: _Notes) -> None:
        super().__init__()
        self.notes = notes

    def copy(self, op: Op, operands: Sequence[Value]) -> Built:
        built = super().copy(op, operands)
        tables: Sequence[dict[Op, Any]] = self.notes
        for table in tables:
            if op in table and isinstance(new := self.statements[-1], Op):
                table[new] = table[op]
        return built

    def results(self, op: Op, operands: Sequence[Value]) -> tuple[Value, ...]:
        built = self.copy(op, operands)
        return (built,) if isinstance(built, Value) else built or ()

    def held(self, values: Iterable[Value]) -> list[Value]:
        return [
            self.op("hold", x) if rules.is_float(x) and not isinstance(x, Constant) else x
            for x in values
        ]

    def total(self, terms: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(self.op, "add"), terms)

    def outer(self, spectrum: Spectrum, i: int, j: int) -> list[Value]:
        """Left vector `i` times right vector `j`, by columns, as a decomposition takes a matrix."""
        return [self.op("mul", x, y) for y in spectrum.right[j] for x in spectrum.left[i]]


class _Refuser(_Pass):
    def __init__(self, guards: Sequence[Op], notes: _Notes) -> None:
        super().__init__(notes)
        self.guards = set(guards)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op in self.guards:
            _refuse(
                self, self.op("le", self.op("abs", operands[0]), operands[-1]), _SECOND_DERIVATIVE
            )
        return self.copy(op, operands)


class _Limit(NamedTuple):
    shear: Value
    """Zero. Its derivative is the matrix's shear if the gap is small, and otherwise zero too."""
    by_angle: _Tangents
    by_gap: _Tangents


class _Limits(_Pass):
    """Adds the limits. The tangents are constants, and are kept by the original kernel's values."""

    def __init__(self, number: int, decomposition: Op, notes: _Notes, uses: Uses) -> None:
        super().__init__(notes)
        self.number, self.decomposition, self.uses = number, decomposition, uses
        self.turns = notes.turns[decomposition]
        self.limits: list[_Limit] = []
        self.first_weights: dict[tuple[Turn, int], Value] = {}

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op is self.decomposition:
            return self.decompose(op, operands)
        for number, turn, weight in self.notes.weights.get(op, ()):
            if number == self.number:
                self.check(op.operands[weight.position], turn, weight.group)
        results = self.results(op, operands)
        if op.name not in rules.DIFFERENTIABLE or not any(map(self.tangents_of, op.results)):
            return results
        point = self.held(operands), self.held(results)
        terms = [self.term(limit, op, *point) for limit in self.limits]
        if not any(terms):
            return results
        return self.op("attach", results[0], self.total(filter(None, (*results, *terms))))

    def check(self, weight: Value, turn: Turn, group: int | None) -> None:
        """A weight must be as near to its group's first, or to zero, as their slopes imply."""
        other: Value = rules.zero(weight)
        if group is not None:
            other = self.first_weights.setdefault((turn, group), weight)
        if other is weight:
            return
        values, pair = self.get_all(self.uses.spectrum.values), self.get_all((weight, other))
        by_gap, type = self.limits[self.turns.index(turn)].by_gap, weight.scalar
        slopes = (self.cast(by_gap.get(x) or rules.zero(x), type) for x in (weight, other))
        reach = self.cast(_times(self, _nearness(self, values, turn), _SLACK), type)
        bound = self.op("mul", self.total(self.op("abs", x) for x in slopes), reach)
        rounding = _times(self, self.op("abs", pair[1]), _precision(values[0]) ** 0.5)
        distance = self.op("abs", self.op("sub", *pair))
        is_large = self.op("lt", self.op("add", bound, rounding), distance)
        span, self.span = self.span, self.decomposition.span
        _refuse(self, self.op("and", _is_near(self, values, turn), is_large), _UNDETERMINED)
        self.span = span

    def decompose(self, op: Op, matrix: Sequence[Value]) -> Built:
        """The two calls differ only in their derivatives, so `conclude` makes them one."""
        spectrum = Spectrum.of(op, self.results(op, self.held(matrix)))
        changes, kept = [self.op("variation", x) for x in matrix], list(matrix)
        for turn in self.turns:
            shear, pattern = self.shear(spectrum, turn, changes)
            self.limits.append(_Limit(shear, *self.seeds(op, spectrum, turn)))
            removed = (self.op("scale", shear, entry) for entry in pattern)
            kept = [self.op("sub", x, y) for x, y in zip(kept, removed, strict=True)]
        return self.copy(op, [self.op("attach", x, y) for x, y in zip(matrix, kept, strict=True)])

    def shear(
        self, spectrum: Spectrum, turn: Turn, changes: Sequence[Value]
    ) -> tuple[Value, list[Value]]:
        """`_Limit.shear`, and the change of the matrix for each unit of it."""
        i, j, side = turn
        pattern = self.outer(spectrum, i, j)
        if side:
            combine = functools.partial(self.op, "add" if side > 0 else "sub")
            pattern = list(map(combine, pattern, self.outer(spectrum, j, i)))
        amount = self.total(self.op("scale", x, y) for x, y in zip(changes, pattern, strict=True))
        amount = _times(self, amount, 0.5 if side else 1)
        is_near = _is_near(self, spectrum.values, turn)
        return self.op("select", is_near, amount, rules.zero(amount)), pattern

    def seeds(self, op: Op, spectrum: Spectrum, turn: Turn) -> tuple[_Tangents, _Tangents]:
        (i, j, side), own = turn, Spectrum.of(op, op.results)
        by_angle: _Tangents = {}
        for keys, vectors, rate in (own.left, spectrum.left, 1), (own.right, spectrum.right, side):
            if rate:
                by_angle.update(
                    zip(keys[j], (_times(self, x, rate) for x in vectors[i]), strict=True)
                )
                by_angle.update(
                    zip(keys[i], (_times(self, x, -rate) for x in vectors[j]), strict=True)
                )
        rates = {j: 0.5, i: -0.5 * side} if side else {j: 1.0}
        type = own.values[j].scalar
        return by_angle, {own.values[k]: constant(type, rate) for k, rate in rates.items()}

    def term(
        self, limit: _Limit, op: Op, operands: Sequence[Value], results: Sequence[Value]
    ) -> Value | None:
        """Passes both tangents through an op. Gives what its curvature adds to the derivative."""
        self.push(limit.by_gap, op, operands, results)
        with self.nested() as statements:
            self.push(limit.by_angle, op, operands, results)
        self.statements += statements
        if op.name in OPAQUE or not (by_angle := limit.by_angle.get(op.value)):
            return None
        pairs = zip((*operands, *results), (*op.operands, *op.results), strict=True)
        by_both: _Tangents = {new: limit.by_gap.get(old) for new, old in pairs}
        for each in statements:
            if isinstance(each, Op) and each.name in rules.DIFFERENTIABLE:
                self.push(by_both, each, each.operands, each.results)
        if not (curvature := by_both.get(by_angle)):
            return None
        return self.op("scale", self.cast(limit.shear, curvature.scalar), curvature)

    def push(
        self, tangents: _Tangents, op: Op, operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        if any(map(tangents.get, rules.sources(op))):
            seeds = [tangents.get(each) for each in op.operands]
            pushed = rules.push(self, op, operands, results, seeds)
            tangents.update(zip(op.results, pushed, strict=True))

    # Control flow carries the tangents after all the values.

    def tangents_of(self, value: Value) -> list[_Tangents]:
        """The tables in which a value may have an entry."""
        angles = [each.by_angle for each in self.limits if value in self.uses.of_vectors]
        return angles + [each.by_gap for each in self.limits if value in self.uses.of_values]

    def with_tangents(self, values: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        pairs = zip(values, receivers, strict=True)
        more = (each.get(x) or rules.zero(x) for x, to in pairs for each in self.tangents_of(to))
        return [*self.get_all(values), *more]

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        old, new = list(old), list(new)
        super().bind(old, new[: len(old)])
        places = ((table, value) for value in old for table in self.tangents_of(value))
        for (table, value), tangent in zip(places, new[len(old) :], strict=False):
            table[value] = tangent

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.splice(region)
        return self.with_tangents(region.yields, receivers)

    def entering(self, loop: Loop) -> Sequence[Value]:
        return self.with_tangents(loop.initial, loop.carried)
