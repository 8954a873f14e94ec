"""Brings a kernel into the form that both modes take, and a derived one back to ordinary IR.

A call of a function that has its own rule becomes an `apply` op. If its operands are active, a rule
for forward mode is then written out as ops, which either mode differentiates as it does any others:

    y = f(x)    becomes    y = attach(f(hold(x)), rule(hold(x), variation(x)))

The rule is linear in its last operand, so its derivative is the rule itself. `conclude` turns the
`apply` back into a call, and so a derivative of the derived kernel finds the rule again.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from gpukern.analysis.effects import has_tiles
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.arrays import promote_small_arrays
from gpukern.autodiff.dynamic_memory import check_types, mixed_accesses
from gpukern.autodiff.normal_form import unroll_short_loops
from gpukern.autodiff.products import expand_products
from gpukern.autodiff.repeated_values import treat_repeated_values
from gpukern.autodiff.rules import derivative_of, is_float, zero, zeros
from gpukern.autodiff.spectra import is_decomposition
from gpukern.autodiff.tile_products import expand_tile_products
from gpukern.autodiff.tile_rules import separate_fills
from gpukern.errors import NOWHERE
from gpukern.ir import Builder, Call, Function, Op, Region, Value, walk_ops
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.inline import Inliner, require_inlinable
from gpukern.passes.lifting import lift
from gpukern.passes.rewriter import Built, Rewriter, rewrite_ops
from gpukern.passes.runner import run_pass
from gpukern.passes.temporaries import has_temporaries, place_temporaries


def prepare(
    function: Function, seeds: Sequence[Value], overlaps: Sequence[Sequence[Value]] = ()
) -> Activity:
    """The activity of a kernel, whose `function` has the same parameters, and no calls.

    It has no temporaries either. Raises `CompileError` for what has no derivative.
    """
    function = _without_calls(function)
    if has_tiles(function):
        function = run_pass(separate_fills, function)
    enclosing: dict[Op, frozenset[Function]] = {}
    while True:
        activity = Activity(function, seeds, overlaps)
        if not any(_needs_expansion(op, activity) for op in walk_ops(function.body)):
            activity.refuse_what_has_no_derivative()
            if accesses := mixed_accesses(activity):
                return activity.again(run_pass(check_types, function, accesses))
            return activity
        activity = treat_repeated_values(activity, enclosing)
        function = run_pass(expand_rules, activity.function, activity, enclosing)
        function = run_pass(remove_dead_code, function)


def _without_calls(function: Function) -> Function:
    function = run_pass(inline_all_but_ruled, function)
    if has_temporaries(function):
        function = run_pass(place_temporaries, function, False)
    if any(map(is_decomposition, walk_ops(function.body))):  # `spectra` follows only numbers.
        function = run_pass(promote_small_arrays, function)
        function = run_pass(promote_small_arrays, run_pass(unroll_short_loops, function))
    return run_pass(remove_dead_code, function)


def inline_all_but_ruled(function: Function) -> Function:
    class RuleKeeper(Inliner):
        def visit_call(self, call: Call) -> Sequence[Value]:
            if not call.results or not derivative_of(call.callee):
                return super().visit_call(call)
            operands, types = self.get_all(call.operands), [each.type for each in call.results]
            return self.several("apply", *operands, types=types, attribute=call.callee)

    require_inlinable(function)
    return RuleKeeper(may_invoke=False).run(function)


def _needs_expansion(op: Op, activity: Activity) -> bool:
    if op.name != "apply" or not any(map(activity.is_active, op.results)):
        return False
    rule = derivative_of(op.attribute_as(Function))
    return rule is None or rule.reverse is None


def expand_rules(
    function: Function, activity: Activity, enclosing: dict[Op, frozenset[Function]]
) -> Function:
    """`enclosing` gives, for the `apply` ops that rules have brought in, whose rules those were.

    A linear function's rule applies the function to the tangent. That call is just inlined.
    """
    return _Expander(activity, enclosing).run(function)


class _Expander(Inliner):
    def __init__(self, activity: Activity, enclosing: dict[Op, frozenset[Function]]) -> None:
        super().__init__(may_invoke=False)
        self.activity = activity
        self.enclosing = enclosing
        self.within: frozenset[Function] = frozenset()
        self.without_calls = functools.cache(_without_calls)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name != "apply":
            return super().visit_op(op, operands)
        within = self.within | self.enclosing.get(op, frozenset())
        if not _needs_expansion(op, self.activity):
            return self.apply(op, operands, within)
        callee = op.attribute_as(Function)
        if callee in within or not (rule := derivative_of(callee)) or not rule.forward:
            return self.inlined(op, callee, operands, within)
        pairs = list(zip(operands, map(self.activity.is_active, op.operands), strict=True))
        held = [self.op("hold", x) if is_active else x for x, is_active in pairs]
        results = self.apply(op, held, within)
        variations = (
            self.op("variation", x) if is_active else zero(x)
            for x, is_active in pairs
            if is_float(x)
        )
        given = *held, *results, *variations
        tangents = iter(self.inlined(op, rule.forward, given, within | {callee}))
        return tuple(self.op("attach", x, next(tangents)) if is_float(x) else x for x in results)

    def apply(
        self, op: Op, operands: Sequence[Value], within: frozenset[Function]
    ) -> tuple[Value, ...]:
        results = tuple(Value(each.type, each.name) for each in op.results)
        new = Op("apply", tuple(operands), results, op.attribute, self.span)
        self.statements.append(new)
        self.enclosing[new] = within
        return results

    def inlined(
        self, op: Op, function: Function, operands: Iterable[Value], within: frozenset[Function]
    ) -> tuple[Value, ...]:
        if op.has_tile:
            with self.nested() as statements:
                results = _lifted(self, op, self.without_calls(function), operands)
            self.enclosing.update(dict.fromkeys(walk_ops(Region(tuple(statements))), within))
            self.statements += statements
            return results
        outer, self.within = self.within, within
        call = Call(self.without_calls(function), tuple(operands), (), op.span)
        results = tuple(self.visit_call(call))
        self.within, self.span = outer, op.span
        return results


def _lifted(
    builder: Builder, op: Op, function: Function, operands: Iterable[Value]
) -> tuple[Value, ...]:
    """The function of an `apply` on tiles, or its rule, written out for each element."""
    given = dict(zip(function.parameters, operands, strict=True))
    return tuple(lift(builder, function.body, given, f"{op.attribute_as(Function).name}()"))


def conclude(function: Function, is_differentiated: bool) -> Function:
    """Removes the ops of `ir.ops.DERIVATION`, but for those that a further derivative needs."""
    function = remove_dead_code(rewrite_ops(function, ("hold", "attach", "variation"), _value))
    function = rewrite_ops(function, ("apply",), functools.partial(_call, is_differentiated))
    if is_differentiated:
        return function
    function = rewrite_ops(function, ("take",), _exchange)
    if has_tiles(function):
        function = run_pass(expand_tile_products, function)
    return run_pass(expand_products, _without_stops(function))


def _without_stops(function: Function) -> Function:
    class Remover(Rewriter):
        def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
            return operands[0] if op.name == "stop_gradient" else self.copy(op, operands)

        def visit_call(self, call: Call) -> Sequence[Value]:
            callee = call.callee if call.callee.span is NOWHERE else _without_stops(call.callee)
            return _call_of(self, callee, self.get_all(call.operands), call.results)

    return Remover().run(function)


def _value(builder: Builder, op: Op, first: Value, *others: Value) -> Value:
    return zeros(builder, first) if op.name == "variation" else first


def _exchange(builder: Builder, op: Op, *place: Value) -> Value:
    return builder.op("atomic_exch", *place, zero(op.value))


def _call(is_differentiated: bool, builder: Rewriter, op: Op, *operands: Value) -> Built:
    callee = op.attribute_as(Function)
    if op.has_tile:
        if is_differentiated:
            return builder.copy(op, operands)
        return _lifted(builder, op, callee, operands)
    if is_decomposition(op):  # `repeated_values` repeats it, and later passes merge no loops.
        for earlier in builder.statements:
            if isinstance(earlier, Call) and (earlier.callee, earlier.operands) == (
                callee,
                operands,
            ):
                return earlier.results
    return _call_of(builder, callee, operands, op.results)


def _call_of(
    builder: Builder, callee: Function, operands: tuple[Value, ...], like: Sequence[Value]
) -> tuple[Value, ...]:
    results = tuple(Value(each.type, each.name) for each in like)
    builder.statements.append(Call(callee, operands, results, builder.span))
    return results
