"""List comprehensions and generator expressions, which are unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.rules import sequences
from gpukern.frontend.syntax import calls, expressions, statements
from gpukern.frontend.syntax.activations import Activation, Callee
from gpukern.frontend.syntax.paths import Arm
from gpukern.frontend.syntax.scopes import ALWAYS, ComprehensionNode
from gpukern.frontend.syntax.variables import Binding, Variable
from gpukern.frontend.terms import Generator, List, Literal, Term, python
from gpukern.frontend.terms.conversions import truth
from gpukern.types import INT64

_Guard = Callable[[Callable[[], None]], None]
"""Translates one round of a comprehension, for the threads that still want items."""


def evaluate(activation: Activation, node: ComprehensionNode) -> Term:
    """A list, or a generator that waits for the function that it is given to."""
    for each in ast.walk(node):
        if isinstance(each, ast.NamedExpr):
            activation.at(each)
            hint = "Write a `for` loop over gk.static(...)."
            raise CompileError("kernels do not support := in a comprehension", hint=hint)
    first = expressions.evaluate(activation, node.generators[0].iter)
    comprehension = Comprehension(activation, node, first)
    if isinstance(node, ast.ListComp):
        return List(tuple(comprehension.items()))
    return Generator((), comprehension)


class Comprehension:
    """One run of a comprehension. As in Python, its variables are in a scope of their own."""

    def __init__(self, outer: Activation, node: ComprehensionNode, first: Term) -> None:
        """`first` is what the first `for` goes over, which is evaluated in the outer scope."""
        scope, source = outer.scope.comprehensions[node], outer.callee.source
        callee = Callee(scope, source, outer.callee.function, outer)
        self._activation = Activation(outer.session, outer.paths, callee, (*outer.context, node))
        self._node = node
        self._first = first
        self._count = 0

    def items(self) -> list[Term]:
        items: list[Term] = []
        self._run(lambda translate: translate(), items.append)
        return items

    def vote(self, is_all: bool) -> ir.Value:
        """`all` or else `any` of the items. A thread computes none after the one that decides."""
        paths, emitter = self._activation.paths, self._activation.emitter
        outcome = Variable("", ALWAYS)

        def take(item: Term) -> None:
            paths.bind(outcome, Binding(python(truth(emitter, item)), emitter.span))

        def so_far() -> ir.Value:
            assert outcome.binding is not None
            return truth(emitter, outcome.binding.term)

        def unless_decided(translate: Callable[[], None]) -> None:
            goes_on = so_far() if is_all else emitter.op("not", so_far())
            if goes_on == ir.TRUE:
                translate()
            elif goes_on != ir.FALSE:
                paths.merge(goes_on, paths.arm(translate), Arm(), lambda _: ALWAYS)

        take(Literal(is_all))
        self._run(unless_decided, take)
        paths.forget([outcome])
        return so_far()

    def _run(self, guard: _Guard, take: Callable[[Term], None]) -> None:
        activation, emitter = self._activation, self._activation.emitter
        span, call_term = emitter.span, emitter.call_term
        emitter.call_term = partial(calls.call, activation)
        try:
            with activation.paths.heap.iterating():
                self._unroll(0, self._first, guard, take)
        finally:
            emitter.call_term = call_term
        activation.paths.forget(v for v in activation.variables.values() if v.bit != ALWAYS)
        emitter.span = span

    def _unroll(
        self, depth: int, iterable: Term, guard: _Guard, take: Callable[[Term], None]
    ) -> None:
        """Translates the `for` at some depth, and all that follows it, once for each item."""
        activation, emitter = self._activation, self._activation.emitter
        clause, *inner = self._node.generators[depth:]
        activation.at(clause.iter)
        items = sequences.items_of(emitter, sequences.iterated(emitter, iterable))

        def run_round(position: ir.Value) -> None:
            activation.at(clause.iter)
            statements.assign(activation, clause.target, items.at(position))
            if not all(map(self._passes, clause.ifs)):
                return
            if inner:
                following = expressions.evaluate(activation, inner[0].iter)
                self._unroll(depth + 1, following, guard, take)
                return
            self._count += 1
            sequences.require_unrollable(self._count)
            take(expressions.evaluate(activation, self._node.elt))

        context = activation.context
        for number in range(sequences.constant_length(emitter, items, "a comprehension")):
            activation.context = (*context, number)
            guard(partial(run_round, ir.constant(INT64, number)))
        activation.context = context

    def _passes(self, condition: ast.expr) -> bool:
        outcome = expressions.test(self._activation, condition)
        if not isinstance(outcome, ir.Constant):
            raise CompileError(
                "the `if` of a comprehension must be known at compile time, as its length must be",
                hint="Choose the item instead, as in sum(x if x > 0 else 0 for x in v).",
            )
        return bool(outcome.value)
