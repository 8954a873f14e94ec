"""Derivatives through `eigh` and `svd` where values are repeated, or nearly so.

A change of the matrix turns two vectors by an angle `shear / gap`. A result `y` that is the same
for any choice of vectors, such as `(u * f(s)) @ vt`, has `dy/dangle = 0` where the gap is zero. So
its derivative has a term 0 / 0, of which the limit is `shear * d²y / (dangle dgap)`.

Where the gap is small, the shear is kept from the decomposition's rule, and that term is added
instead. It arises in the ops that multiply something from the vectors with something from the
values, and from there it spreads as any derivative does. No value changes.

That needs the tangents along each angle and each gap, which are not followed through memory. If
values and vectors may meet beyond it, the matrix is moved instead, until its values are apart.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpukern.autodiff import rules
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.spectra import OPAQUE, Spectrum, Turn, Uses, calls, is_decomposition
from gpukern.errors import NOWHERE
from gpukern.ir import (
    Constant,
    Derivative,
    Function,
    Loop,
    Message,
    Op,
    Region,
    Site,
    Value,
    constant,
    walk_ops,
)
from gpukern.library.matrix_derivatives import inverse_gap
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.passes.runner import run_pass
from gpukern.types import Scalar

_Enclosing = dict[Op, frozenset[Function]]
_Tangents = dict[Value, Value | None]

_TWO_CALLS = (
    "these vectors have no derivative, since two values are equal or nearly so, and they are used "
    "with the values of another call. Take both from one call of svd or eigh."
)
_SECOND_DERIVATIVE = (
    "the vectors of svd or eigh have no second derivative here, since two values are equal or "
    "nearly so. Use gk.polar for a rotation, or give the helper that calls this a rule with "
    "@gk.custom_jvp."
)


def treat_repeated_values(activity: Activity, enclosing: _Enclosing) -> Activity:
    """Readies the active decompositions for their rules. `enclosing` is kept up to date."""
    for number in range(len(_decompositions(activity))):
        op = _decompositions(activity)[number]
        if _is_guarded(op, activity):
            continue
        if function := _treated(op, activity, enclosing):
            activity = activity.again(function)
    if guards := _guards(activity):
        activity = activity.again(run_pass(_Refuser(guards, enclosing).run, activity.function))
    return activity


def _treated(op: Op, activity: Activity, enclosing: _Enclosing) -> Function | None:
    uses, turns = Uses(op, activity), Spectrum.of(op, op.results).turns()
    others = (Uses(each, activity) for each in _decompositions(activity) if each is not op)
    if any(map(uses.borrow_values, others)):
        return run_pass(_GapChecker(op, enclosing).run, activity.function)
    if uses.are_lost():
        return run_pass(_Splitter(op, enclosing).run, activity.function)
    if uses.of_values & uses.of_vectors:
        limits = _Limits(op, enclosing, uses, turns)
        function = run_pass(limits.run, activity.function)
        if limits.has_terms:
            return run_pass(remove_dead_code, function)
    if uses.make_a_rotation():  # The limits are zero, but the rule's quotients would be noise.
        limits = _Limits(op, enclosing, uses, [each for each in turns if each.side == 1])
        return run_pass(remove_dead_code, run_pass(limits.run, activity.function))
    return None


def needs_own_launch(function: Function) -> bool:
    """Whether a prepared kernel may compute other values than the kernel itself, or refuse."""
    return any(
        calls(op, _split) or (op.name == "check" and _is_refusal(op.attribute))
        for op in walk_ops(function.body)
    )


def _is_refusal(site: object) -> bool:
    return isinstance(site, Site) and site.message.parts == (_TWO_CALLS,)


def _active_ops(activity: Activity) -> list[Op]:
    return [
        op for op in walk_ops(activity.function.body) if any(map(activity.is_active, op.results))
    ]


def _decompositions(activity: Activity) -> list[Op]:
    return [op for op in _active_ops(activity) if is_decomposition(op)]


def _guards(activity: Activity) -> list[Op]:
    """What an earlier derivative has left, which has no derivative at repeated values."""
    return [op for op in _active_ops(activity) if calls(op, inverse_gap, _split)]


def _is_guarded(decomposition: Op, activity: Activity) -> bool:
    gaps = {op.operands[0] for op in _guards(activity)}
    ops = (op for op in walk_ops(activity.function.body) if gaps.intersection(op.results))
    return any(each in decomposition.results for op in ops for each in op.operands)


@functools.cache
def _split(type: Scalar) -> Function:
    """The identity, which marks how far a value is moved."""
    x, y, dx = Value(type), Value(type), Value(type)
    rule = Derivative(Function("rule", (x, y, dx), Region((), (dx,)), NOWHERE), None)
    return Function(_split.__name__, (x,), Region((), (x,)), NOWHERE, lambda: rule)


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
        site = Site(np.linalg.LinAlgError, Message((message,)), self.span)
        self.effect("check", self.op("not", condition), attribute=site)

    def times(self, value: Value, factor: float) -> Value:
        return self.op("mul", value, constant(value.scalar, factor))

    def total(self, terms: Iterable[Value]) -> Value:
        return functools.reduce(functools.partial(self.op, "add"), terms)

    def largest(self, values: Sequence[Value]) -> Value:
        return self.op("maximum", self.op("abs", values[0]), self.op("abs", values[-1]))

    def near(self, value: Value, largest: Value) -> Value:
        """The gap beside a value within which a quotient would lose more than a limit does."""
        eps = _precision(value)
        return self.op("add", self.times(self.op("abs", value), eps**0.5), self.floor(largest))

    def floor(self, largest: Value) -> Value:
        """The size below which a value counts as zero."""
        return self.times(largest, _precision(largest) ** 0.75)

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
            size = self.op("abs", operands[0])
            if calls(op, _split):
                is_near = self.op("lt", rules.zero(size), size)
            else:
                is_near = self.op("le", size, operands[-1])
            self.refuse(is_near, _SECOND_DERIVATIVE)
        return self.copy(op, operands)


class _GapChecker(_Pass):
    """Refuses near values, where the gap that the vectors meet may be that of another call."""

    def __init__(self, decomposition: Op, enclosing: _Enclosing) -> None:
        super().__init__(enclosing)
        self.decomposition = decomposition

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        results = self.results(op, operands)
        if op is self.decomposition:
            values = Spectrum.of(op, results).values
            for value, other in itertools.pairwise(values):
                gap = self.op("abs", self.op("sub", value, other))
                self.refuse(self.op("le", gap, self.near(value, self.largest(values))), _TWO_CALLS)
        return results


class _Splitter(_Pass):
    """Decomposes a matrix whose near values have been raised apart, by constants."""

    def __init__(self, decomposition: Op, enclosing: _Enclosing) -> None:
        super().__init__(enclosing)
        self.decomposition = decomposition

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op is not self.decomposition:
            return self.copy(op, operands)
        spectrum = Spectrum.of(op, self.results(op, self.held(operands)))
        moved = list(operands)
        for k, shift in self.shifts(spectrum).items():
            marked = self.op("apply", shift, type=shift.type, attribute=_split(shift.scalar))
            is_kept = self.op("eq", marked, rules.zero(marked))
            for at, entry in enumerate(self.outer(spectrum, k, k)):
                raised = self.op("fma", marked, entry, moved[at])
                moved[at] = self.op("select", is_kept, moved[at], raised)
        return self.copy(op, moved)

    def shifts(self, spectrum: Spectrum) -> dict[int, Value]:
        values, zero = spectrum.values, rules.zero(spectrum.values[0])
        largest = self.largest(values)
        unit = self.op("select", self.op("eq", largest, zero), constant(zero.scalar, 1), largest)
        ascending = range(len(values)) if spectrum.is_symmetric else reversed(range(len(values)))
        # Spare vectors stand for zeros.
        below: Value | None = zero if len(spectrum.left) > len(values) else None
        shifts = {}
        for k in ascending:
            value = values[k]
            if below:
                size = self.op("abs", value)
                is_zero = self.op("le", size, self.floor(largest))
                step = self.times(self.op("select", is_zero, unit, size), _precision(value) ** 0.5)
                step = self.op("maximum", step, self.floor(largest))
                value = self.op("maximum", value, self.op("add", below, step))
                shifts[k] = self.op("sub", value, values[k])
            below = value
        return shifts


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
        (i, j, side), values = turn, spectrum.values
        pattern, gap = self.outer(spectrum, i, j), values[j]
        if side:
            combine = functools.partial(self.op, "add" if side > 0 else "sub")
            pattern = list(map(combine, pattern, self.outer(spectrum, j, i)))
            gap = self.op("sub", gap, self.times(values[i], side))
        amount = self.total(self.op("scale", x, y) for x, y in zip(changes, pattern, strict=True))
        amount = self.times(amount, 0.5 if side else 1)
        is_near = self.op("le", self.op("abs", gap), self.near(values[j], self.largest(values)))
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
