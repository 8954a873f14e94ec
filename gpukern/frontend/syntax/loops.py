"""`for` and `while`. A body is translated again until its variables' types reach a fixed point."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.rules import sequences
from gpukern.frontend.syntax import calls, expressions, statements
from gpukern.frontend.syntax.activations import Activation, EnclosingLoop
from gpukern.frontend.syntax.heap import (
    Field,
    cells_in,
    is_gone,
)
from gpukern.frontend.syntax.loop_origins import LoopOrigins
from gpukern.frontend.syntax.paths import (
    BREAK,
    CONTINUE,
    DEAD,
    NEXT,
    RETURN,
    RUNNING,
    Arm,
    binding_leaves,
    conform_binding,
    fill_binding,
    flow_of,
    join_bindings,
)
from gpukern.frontend.syntax.scopes import LoopNode
from gpukern.frontend.syntax.variables import Binding, Variable
from gpukern.frontend.terms import (
    Conflict,
    Lazy,
    Memory,
    Range,
    Real,
    Term,
    Tuple,
    form,
    is_numeric,
    parts,
)
from gpukern.frontend.terms.emitter import Emitter, Unreachable
from gpukern.frontend.terms.merging import generalise
from gpukern.types import BOOL, INT64

Templates = dict[Variable, Binding | None]
_Body = Callable[[Callable[[], Term]], None]
"""Translates one iteration of a `for`, given the function that emits its item."""


class _Attempt(NamedTuple):
    """One translation of a loop, for some guess at the types of its variables."""

    heads: Templates
    test: ir.Region
    body: Arm
    origins: LoopOrigins


class _LoopExit(NamedTuple):
    """How threads may have come out of a loop. The flags are as in a `Flow`."""

    can_finish: bool
    exits: int
    looping: ir.Value
    not_returned: ir.Value


def run_for(activation: Activation, node: ast.For) -> None:
    iterable = expressions.evaluate(activation, node.iter)
    activation.at(node.iter)
    iterable = sequences.iterated(activation.emitter, iterable)

    def body(item: Callable[[], Term]) -> None:
        activation.at(node.iter)
        try:
            statements.assign(activation, node.target, item())
        except Unreachable:
            activation.paths.flow = DEAD
        _run_body(activation, node)

    _finish(activation, node, _iterate(activation, node, iterable, body))


def run_while(activation: Activation, node: ast.While) -> None:
    _finish(activation, node, _loop(activation, node, None, partial(_run_body, activation, node)))


def _run_body(activation: Activation, node: LoopNode) -> None:
    statements.run_block(activation, node.body, activation.loop.head)


def _iterate(activation: Activation, node: ast.For, iterable: Term, body: _Body) -> _LoopExit:
    """Emits the loop or the loops that go through an iterable, or else unrolls it."""
    emitter = activation.emitter
    activation.at(node.iter)
    if isinstance(iterable, Lazy) and sequences.is_product(iterable) and iterable.items:
        return _nest(activation, node, iterable.items, (), body)
    at: Callable[[ir.Value], Term]
    if isinstance(iterable, Range):
        start, stop, step = sequences.bounds_of(emitter, iterable)
        at = partial(sequences.range_number, emitter, iterable)
    else:
        items = sequences.items_of(emitter, iterable)
        if items.is_unrolled:
            return _unroll(activation, node, items, body)
        start, stop, step, at = ir.ZERO, items.length, ir.ONE, items.at
    counter = ir.Counter(ir.Value(INT64), start, stop, step)
    return _loop(activation, node, counter, partial(body, partial(at, counter.index)))


def _nest(
    activation: Activation,
    node: ast.For,
    factors: tuple[Term, ...],
    chosen: tuple[Term, ...],
    body: _Body,
) -> _LoopExit:
    """A product as one loop for each factor, inside those that gave the `chosen` items."""

    def run_inner(item: Callable[[], Term]) -> None:
        activation.at(node.iter)
        items = (*chosen, item())
        if len(items) == len(factors):
            body(lambda: Tuple(items))
            return
        context = activation.context
        activation.context = (*context, node)
        can_finish, exits, looping, not_returned = _nest(activation, node, factors, items, body)
        activation.context = context
        exits = exits & (BREAK | RETURN) | (NEXT if can_finish else 0)  # `break` leaves them all
        activation.paths.flow = flow_of(exits, looping, looping, not_returned)

    return _iterate(activation, node, factors[len(chosen)], run_inner)


def _unroll(
    activation: Activation, node: ast.For, items: sequences.Items, body: _Body
) -> _LoopExit:
    """Translates the body once for each item that there may be."""
    paths, emitter = activation.paths, activation.emitter
    count = items.bound or 0
    sequences.require_unrollable(count)
    emitter.expressions += count
    if emitter.expressions > limits.EXPRESSIONS:
        raise calls.too_large()
    outer, context = activation.loop, activation.context
    head = activation.scope.live_at_head[node]
    activation.loop = EnclosingLoop(outer.node, activation.scope.live_after[node], head)

    def run_iteration(position: ir.Value) -> None:
        body(partial(items.at, position))
        if paths.flow.exits & CONTINUE:
            exits, _, looping, not_returned = paths.flow
            paths.flow = flow_of(exits & ~CONTINUE | NEXT, looping, looping, not_returned)

    block = statements.Block(activation)
    for number in range(count):
        if not block.proceed(head):
            break
        activation.context = (*context, node, number)
        position = ir.constant(INT64, number)
        exists = emitter.op("lt", position, items.length)
        if exists == ir.TRUE:
            run_iteration(position)
        else:  # a tuple zipped with something that may be shorter
            arm = paths.arm(partial(run_iteration, position))
            block.branch(exists, arm, Arm(), head)
    block.close(head)
    activation.loop, activation.context = outer, context
    exits, _, looping, not_returned = paths.flow
    return _LoopExit(bool(exits & NEXT), exits, looping, not_returned)


def _loop(
    activation: Activation, node: LoopNode, counter: ir.Counter | None, iterate: Callable[[], None]
) -> _LoopExit:
    """Emits an IR loop. `iterate` translates one iteration."""
    scope, emitter = activation.scope, activation.emitter
    names = scope.names(scope.assigned_in[node])
    assigned = dict.fromkeys(
        [*filter(None, map(activation.variable, names)), *activation.paths.nonlocally_assigned]
    )
    outer = activation.loop
    activation.loop = EnclosingLoop(node, scope.live_after[node], scope.live_at_head[node])
    carried = [variable for variable in assigned if variable.bit & activation.loop.head]
    attempt = _find_types(activation, node, carried, iterate)
    needed = activation.liveness(activation.loop.head)(attempt.body.flow.exits)
    activation.loop = outer

    activation.at(node.iter if isinstance(node, ast.For) else node.test)
    builder = _LoopBuilder(emitter, attempt.body, attempt.origins)
    results: Templates = {}
    for variable, head in attempt.heads.items():
        results[variable] = head and builder.carry(variable, head, bool(variable.bit & needed))
    for variable in (*assigned, activation.result):
        if variable not in attempt.heads and variable.bit & needed:
            last = attempt.body.binding(variable)
            if last and any(map(is_gone, cells_in(last.term))):
                last = attempt.origins.at_end(attempt.body, variable)
            results[variable] = last and builder.carry_out(last)
    ending = builder.emit(counter, attempt.test)
    for variable, binding in results.items():
        activation.paths.bind(variable, activation.paths.heap.closed_binding(binding))
    return ending


def _find_types(
    activation: Activation, node: LoopNode, carried: list[Variable], iterate: Callable[[], None]
) -> _Attempt:
    """Translates the loop, widening the types of the `carried` variables until they hold."""
    emitter, paths = activation.emitter, activation.paths
    # Starting from what an outer loop's last attempt found keeps nested loops from multiplying.
    found = activation.session.loop_types.setdefault((paths, activation.context, node), {})
    origins = LoopOrigins(paths.heap)

    def first_guess(variable: Variable) -> Binding | None:
        before = origins.at_start(variable)
        return before and before._replace(term=generalise(emitter, before.term))

    templates: Templates = {}
    for variable in carried:
        template = first_guess(variable)
        earlier = found.get(variable.name) if activation.sees(variable) else None
        templates[variable] = join_bindings(emitter, template, earlier) if earlier else template
    unassigned = [v for v in carried if v.binding is None and v.early_reads is None]
    # A failed attempt leaves nothing behind.
    advice, allocations = len(emitter.advice), len(emitter.allocations)
    nonlocals, expression_count = len(paths.nonlocally_assigned), emitter.expressions
    while True:
        early_reads: list[CompileError] = []
        for variable in unassigned:
            variable.early_reads = early_reads
        attempt = _attempt(activation, node, templates, iterate, origins)
        # Which fields the body assigns shows only once it has been translated.
        fields = {
            each: first_guess(each)
            for each in attempt.body.changes
            if isinstance(each, Field) and not is_gone(each) and each not in templates
        }
        origins.end_round(attempt.body, templates | fields)
        needed = activation.liveness(activation.loop.head)(attempt.body.flow.exits)
        made = set(emitter.allocations[allocations:])
        widened = {
            variable: _widen(emitter, template, origins.at_end(attempt.body, variable), made)
            if variable.bit & needed and attempt.body.flow.exits
            else template
            for variable, template in (templates | fields).items()
        }
        if not fields and all(_form(widened[each]) == _form(templates[each]) for each in templates):
            break
        templates = widened
        del emitter.advice[advice:], emitter.allocations[allocations:]
        del paths.nonlocally_assigned[nonlocals:]
        emitter.expressions = expression_count
    for variable in unassigned:
        variable.early_reads = None
    if early_reads:
        raise early_reads[-1]
    for variable, template in templates.items():
        if template and is_numeric(template.term) and activation.sees(variable):
            found[variable.name] = template._replace(assigned=ir.TRUE)
    return attempt


def _widen(
    emitter: Emitter, template: Binding | None, last: Binding | None, made: set[ir.Allocation]
) -> Binding | None:
    """The template for a variable that also holds what the end of the body left in it."""
    arrays = [part for part in parts(last.term) if isinstance(part, Memory)] if last else []
    if last and any(root in made for array in arrays for root in array.roots):
        problem = f"keeps an array made in a loop (line {last.span.line}) past that round"
        hint = "Every round gets the same memory. Make the arrays before the loop, and swap them."
        return Binding(Conflict(problem, hint), last.span)
    return join_bindings(emitter, template, last)


def _form(template: Binding | None) -> Hashable:
    """What must stay the same from one attempt to the next, for the types to be final."""
    if template is None:
        return None
    roots = tuple(part.roots for part in parts(template.term) if isinstance(part, Memory))
    return form(template.term), roots, template.assigned is ir.TRUE


def _attempt(
    activation: Activation,
    node: LoopNode,
    templates: Templates,
    iterate: Callable[[], None],
    origins: LoopOrigins,
) -> _Attempt:
    paths = activation.paths
    heads: Templates = {}
    for variable, template in templates.items():
        leaves = binding_leaves(template) if template else []
        fresh = [ir.Value(leaf.type, variable.name) for leaf in leaves]
        heads[variable] = template and fill_binding(template, fresh)
    paths.enter(Arm(is_loop=True))
    for variable, head in heads.items():
        paths.bind(variable, paths.heap.closed_binding(head))
    test = _test(activation, node) if isinstance(node, ast.While) else ir.Region((), (ir.TRUE,))
    if test.yields[0] == ir.FALSE:
        paths.flow = DEAD
    else:
        iterate()
    return _Attempt(heads, test, paths.leave(), origins)


def _test(activation: Activation, node: ast.While) -> ir.Region:
    outcome: list[ir.Value] = []
    arm = activation.paths.arm(lambda: outcome.append(expressions.test(activation, node.test)))
    for changed in arm.changes:
        is_field = isinstance(changed, Field) and not is_gone(changed)
        if is_field or activation.sees(changed) or changed in activation.paths.nonlocally_assigned:
            activation.at(node.test)
            raise CompileError(
                f"this loop's condition assigns '{changed.name}'",
                hint="Write `while True:`, and test the condition with `if` and `break`.",
            )
    return ir.Region(tuple(arm.statements), (outcome[0] if outcome else ir.FALSE,))


class _LoopBuilder:
    """Collects what a `Loop` carries."""

    def __init__(self, emitter: Emitter, body: Arm, origins: LoopOrigins) -> None:
        self.emitter = emitter
        self.origins = origins
        self.body = body
        self.rows: list[tuple[ir.Value, ir.Value, ir.Value, ir.Value]] = []
        """For each value: as it begins, within an iteration, at the end of one, and afterwards."""

    def add(
        self, initial: ir.Value, following: ir.Value, carried: ir.Value | None = None
    ) -> ir.Value:
        carried = carried or ir.Value(initial.type, following.name)
        self.rows.append((initial, carried, following, ir.Value(carried.type, carried.name)))
        return self.rows[-1][-1]

    def carry(self, variable: Variable, head: Binding, is_needed: bool) -> Binding:
        """A variable that one iteration hands to the next."""
        emitter = self.emitter
        initial = conform_binding(emitter, self.origins.at_start(variable), head)
        following = carried = binding_leaves(head)
        if is_needed and self.body.flow.exits:
            following = self.body.conform(emitter, self.origins.at_end(self.body, variable), head)
        return fill_binding(head, list(map(self.add, initial, following, carried)))

    def carry_out(self, last: Binding) -> Binding:
        """A variable that matters only in the iteration that leaves the loop."""
        pairs = zip(conform_binding(self.emitter, None, last), binding_leaves(last), strict=True)
        results = [
            end if isinstance(end, ir.Constant) else self.add(zero, end) for zero, end in pairs
        ]
        return fill_binding(last, results)

    def emit(self, counter: ir.Counter | None, test: ir.Region) -> _LoopExit:
        flow, span = self.body.flow, self.emitter.span
        can_finish = counter is not None or test.yields[0] != ir.TRUE
        looping: ir.Value = ir.TRUE
        not_returned: ir.Value = ir.TRUE
        if flow.exits & (BREAK | RETURN):
            goes_on = ir.Value(BOOL, "looping")
            looping = self.add(ir.TRUE, flow.looping, goes_on)
            if test.yields[0] == ir.TRUE and not test.statements:
                test = ir.Region((), (goes_on,))
            else:
                both = ir.If(goes_on, test, ir.Region((), (ir.FALSE,)), (ir.Value(BOOL),), span)
                test = ir.Region((both,), both.results)
        if flow.exits & RETURN:
            not_returned = self.add(ir.TRUE, flow.not_returned) if flow.exits & BREAK else looping
        initial, carried, following, results = (tuple(r[n] for r in self.rows) for n in range(4))
        body = ir.Region(tuple(self.body.statements), following)
        self.emitter.statements.append(
            ir.Loop(counter, initial, carried, test, body, results, span)
        )
        return _LoopExit(can_finish, flow.exits, looping, not_returned)


def _finish(activation: Activation, node: LoopNode, ending: _LoopExit) -> None:
    """Goes on after a loop: through its `else`, for the threads that ran it to the end."""
    paths, live = activation.paths, activation.scope.live_after[node]
    can_finish, exits, looping, not_returned = ending
    early = (NEXT if exits & BREAK else 0) | exits & RETURN
    if not (node.orelse and can_finish):
        paths.flow = flow_of(
            early | (NEXT if can_finish else 0), not_returned, not_returned, not_returned
        )
        if not paths.flow.exits:
            raise Unreachable
        return
    paths.flow = RUNNING
    if not early:
        statements.run_block(activation, node.orelse, live)
        return
    finished = statements.run_arm(activation, node.orelse, live)
    activation.at(node)
    left = Arm(flow=flow_of(early, not_returned, not_returned, not_returned))
    paths.merge(looping, finished, left, activation.liveness(live))


def warn_of_half_precision_sum(
    activation: Activation, target: ast.expr, value: ast.BinOp, total: Term
) -> None:
    """Warns if `target = value` adds to the same 16-bit float in every iteration."""
    loop = activation.loop.node
    if not (loop and isinstance(total, Real) and total.type.is_half):
        return
    name = activation.text(target)
    if not isinstance(value.op, ast.Add | ast.Sub):
        return
    if name not in (activation.text(value.left), activation.text(value.right)):
        return
    if isinstance(target, ast.Name):
        variable = activation.variable(name)
        accumulates = bool(variable and variable.bit & activation.scope.live_at_head[loop])
    else:
        used = {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
        accumulates = used.isdisjoint(activation.scope.names(activation.scope.assigned_in[loop]))
    if accumulates:
        activation.at(value)
        activation.emitter.advise(
            f"this loop accumulates '{name}' in {total.type}, which rounds small terms away. "
            "Sum in a variable that starts as np.float32(0), and convert once at the end."
        )
