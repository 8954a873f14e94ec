"""Derivatives through `eigh` and `svd` where values are repeated, or nearly so.

A change of the matrix turns two vectors by an angle `shear / gap`. A result `y` that is the same
for any choice of vectors, such as `(u * f(s)) @ vt`, has `dy/dangle = 0` where the gap is zero. So
its derivative has a term 0 / 0, of which the limit is `shear * d²y / (dangle dgap)`.

Where the gap is small, the shear is kept from the decomposition's rule, and that term is added
instead. It arises in the ops that multiply something from the vectors with something from the
values, and from there it spreads as any derivative does. No value changes.

That holds only if the values are the decomposition's own, and if the result can be followed. For
the pairs of vectors of which `spectra` cannot show that, a small gap is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpukern.autodiff import rules
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.refusals import refuse
from gpukern.autodiff.spectra import OPAQUE, Spectrum, Turn, Uses, calls, is_decomposition
from gpukern.ir import (
    Constant,
    Function,
    Loop,
    Op,
    Region,
    Value,
    constant,
    walk_ops,
)
from gpukern.library.matrix_derivatives import inverse_gap
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.runner import run_pass

_Enclosing = dict[Op, frozenset[Function]]
_Tangents = dict[Value, Value | None]

_UNDETERMINED = (
    "the vectors of svd or eigh have no derivative here, since two values are equal or nearly so. "
    "A matrix such as (u * f(s)) @ vt has one, if this kernel makes it from the values of the same "
    "call, and stores no vector. Use gk.polar for a rotation."
)
_SECOND_DERIVATIVE = (
    "the vectors of svd or eigh have no second derivative here, since two values are equal or "
    "nearly so. Use gk.polar for a rotation, or give the helper that calls this a rule with "
    "@gk.custom_jvp."
)


def treat_repeated_values(activity: Activity, enclosing: _Enclosing) -> Activity:
    """Readies the active decompositions for their rules. `enclosing` is kept up to date."""
    # A treatment adds ops to the uses of later decompositions, so all are judged first.
    unsure = [Uses(op, activity).undetermined_turns() for op in _decompositions(activity)]
    for number, turns in enumerate(unsure):
        if _is_guarded(op := _decompositions(activity)[number], activity):
            continue
        if function := _with_limits(op, activity, enclosing, turns):
            activity = activity.again(function)
        if turns:
            checker = _GapChecker(_decompositions(activity)[number], enclosing, turns)
            activity = activity.again(run_pass(checker.run, activity.function))
    if guards := _guards(activity):
        activity = activity.again(run_pass(_Refuser(guards, enclosing).run, activity.function))
    return activity


def _with_limits(
    op: Op, activity: Activity, enclosing: _Enclosing, refused: Sequence[Turn]
) -> Function | None:
    uses, turns = Uses(op, activity), Spectrum.of(op, op.results).turns()
    if not (turns := [each for each in turns if each not in refused]):
        return None
    if uses.of_values & uses.of_vectors:
        limits = _Limits(op, enclosing, uses, turns)
        function = run_pass(limits.run, activity.function)
        if limits.has_terms:
            return run_pass(remove_dead_code, function)
    if uses.joins_sides:  # As in `u @ vt`, the limits are zero, but quotients would be noise.
        limits = _Limits(op, enclosing, uses, [each for each in turns if each.side == 1])
        return run_pass(remove_dead_code, run_pass(limits.run, activity.function))
    return None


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
    def __init__(self, enclosing: _Enclosing) -> None:
        super().__init__()
        self.enclosing = enclosing

    def copy(self, op: Op, operands: Sequence[Value]) -> Built:
        built = super().copy(op, operands)
        if op in self.enclosing and isinstance(new := self.statements[-1], Op):
            self.enclosing[new] = self.enclosing[op]
        return built

    def results(self, op: Op, operands: Sequence[Value]) -> tuple[Value, ...]:
        built = self.copy(op, operands)
        return (built,) if isinstance(built, Value) else built or ()

    def held(self, values: Iterable[Value]) -> list[Value]:
        return [
            self.op("hold", x) if rules.is_float(x) and not isinstance(x, Constant) else x
            for x in values
        ]

    def refuse(self, condition: Value, message: str) -> None:
        refuse(self, condition, np.linalg.LinAlgError, message)

    def times(self, value: Value, factor: float) -> Value:
        return self.op("mul", value, constant(value.scalar, factor))

    def total(self, terms: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(self.op, "add"), terms)

    def is_near(self, values: Sequence[Value], turn: Turn) -> Value:
        """Whether a gap is so small that a quotient would lose more than a limit does."""
        (i, j, side), eps = turn, _precision(values[0])
        gap = self.op("sub", values[j], self.times(values[i], side)) if side else values[j]
        largest = self.op("maximum", self.op("abs", values[0]), self.op("abs", values[-1]))
        bounds = self.times(self.op("abs", values[j]), eps**0.5), self.times(largest, eps**0.75)
        return self.op("le", self.op("abs", gap), self.total(bounds))

    def outer(self, spectrum: Spectrum, i: int, j: int) -> list[Value]:
        """Left vector `i` times right vector `j`, by columns, as a decomposition takes a matrix."""
        return [self.op("mul", x, y) for y in spectrum.right[j] for x in spectrum.left[i]]


def _precision(value: Value) -> float:
    return float(np.finfo(f"float{value.scalar.bits}").eps)


class _Refuser(_Pass):
    def __init__(self, guards: Sequence[Op], enclosing: _Enclosing) -> None:
        super().__init__(enclosing)
        self.guards = set(guards)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op in self.guards:
            self.refuse(
                self.op("le", self.op("abs", operands[0]), operands[-1]), _SECOND_DERIVATIVE
            )
        return self.copy(op, operands)


class _GapChecker(_Pass):
    def __init__(self, decomposition: Op, enclosing: _Enclosing, turns: Sequence[Turn]) -> None:
        super().__init__(enclosing)
        self.decomposition = decomposition
        self.turns = turns

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        results = self.results(op, operands)
        for turn in self.turns if op is self.decomposition else ():
            self.refuse(self.is_near(Spectrum.of(op, results).values, turn), _UNDETERMINED)
        return results


class _Limit(NamedTuple):
    shear: Value
    """Zero. Its derivative is the matrix's shear if the gap is small, and otherwise zero too."""
    by_angle: _Tangents
    by_gap: _Tangents


class _Limits(_Pass):
    """Adds the limits. The tangents are constants, and are kept by the original kernel's values."""

    def __init__(
        self, decomposition: Op, enclosing: _Enclosing, uses: Uses, turns: Sequence[Turn]
    ) -> None:
        super().__init__(enclosing)
        self.decomposition = decomposition
        self.uses = uses
        self.turns = turns
        self.limits: list[_Limit] = []
        self.has_terms = False

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op is self.decomposition:
            return self.decompose(op, operands)
        results = self.results(op, operands)
        if op.name not in rules.DIFFERENTIABLE or not any(map(self.tangents_of, op.results)):
            return results
        point = self.held(operands), self.held(results)
        terms = [self.term(limit, op, *point) for limit in self.limits]
        if not any(terms):
            return results
        self.has_terms = True
        return self.op("attach", results[0], self.total(filter(None, (*results, *terms))))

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
        amount = self.times(amount, 0.5 if side else 1)
        is_near = self.is_near(spectrum.values, turn)
        return self.op("select", is_near, amount, rules.zero(amount)), pattern

    def seeds(self, op: Op, spectrum: Spectrum, turn: Turn) -> tuple[_Tangents, _Tangents]:
        (i, j, side), own = turn, Spectrum.of(op, op.results)
        by_angle: _Tangents = {}
        for keys, vectors, rate in (own.left, spectrum.left, 1), (own.right, spectrum.right, side):
            if rate:
                by_angle.update(
                    zip(keys[j], (self.times(x, rate) for x in vectors[i]), strict=True)
                )
                by_angle.update(
                    zip(keys[i], (self.times(x, -rate) for x in vectors[j]), strict=True)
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
