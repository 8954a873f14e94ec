"""`for` and `while`. A body is translated again until the types of what it carries settle."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.rules import sequences
from gpukern.frontend.syntax import expressions, statements
from gpukern.frontend.syntax.frames import Frame, Round
from gpukern.frontend.syntax.paths import (
    BREAK,
    CONTINUE,
    DEAD,
    NEXT,
    RETURN,
    RUNNING,
    Arm,
    Binding,
    Variable,
    binding_leaves,
    conform_binding,
    fill_binding,
    flow_of,
    join_bindings,
)
from gpukern.frontend.syntax.scopes import Loop
from gpukern.frontend.terms import Conflict, Memory, Range, Real, Term, form, is_numeric, parts
from gpukern.frontend.terms.emitter import Emitter, Unreachable
from gpukern.frontend.terms.merging import loosen
from gpukern.types import BOOL, INT64

Templates = dict[Variable, Binding | None]


class _Trial(NamedTuple):
    """One translation of a loop, for some guess at the types of its variables."""

    heads: Templates
    test: ir.Region
    body: Arm


class _Ending(NamedTuple):
    """How threads may have come out of a loop. The flags are as in a `Flow`."""

    can_finish: bool
    exits: int
    looping: ir.Value
    staying: ir.Value


def run_for(frame: Frame, node: ast.For) -> None:
    emitter = frame.emitter
    iterable = expressions.evaluate(frame, node.iter)
    frame.at(node.iter)
    iterable = sequences.iterated(emitter, iterable)
    at: Callable[[ir.Value], Term]
    if isinstance(iterable, Range):
        start, stop, step = sequences.bounds_of(emitter, iterable)
        at = partial(sequences.counted, emitter, iterable)
    else:
        items = sequences.items_of(emitter, iterable)
        if items.is_unrolled:
            _finish(frame, node, _unroll(frame, node, items, sequences.most_items(iterable) or 0))
            return
        start, stop, step, at = ir.ZERO, items.length, ir.ONE, items.at
    counter = ir.Counter(ir.Value(INT64), start, stop, step)

    def begin() -> None:
        frame.at(node.iter)
        statements.assign(frame, node.target, at(counter.index))

    _finish(frame, node, _loop(frame, node, counter, begin))


def run_while(frame: Frame, node: ast.While) -> None:
    _finish(frame, node, _loop(frame, node, None, lambda: None))


def _unroll(frame: Frame, node: ast.For, items: sequences.Items, count: int) -> _Ending:
    paths, emitter = frame.paths, frame.emitter
    if isinstance(items.length, ir.Constant):
        count = items.length.value
    sequences.require_unrollable(count)
    outer, place = frame.round, frame.place
    head = frame.scope.live_at_head[node]
    frame.round = Round(outer.loop, frame.scope.live_after[node], head)

    def run_round(position: ir.Value) -> None:
        frame.at(node.iter)
        _run_round(frame, node, lambda: statements.assign(frame, node.target, items.at(position)))
        if paths.flow.exits & CONTINUE:
            exits, _, looping, staying = paths.flow
            paths.flow = flow_of(exits & ~CONTINUE | NEXT, looping, looping, staying)

    block = statements.Block(frame)
    for number in range(count):
        if not block.proceed(head):
            break
        frame.place = (*place, node, number)
        position = ir.constant(INT64, number)
        exists = emitter.op("lt", position, items.length)
        if exists == ir.TRUE:
            run_round(position)
        else:  # a tuple zipped with something that may be shorter
            arm = paths.arm(lambda: run_round(position))  # noqa: B023
            block.branch(exists, arm, Arm(), head)
    block.close(head)
    frame.round, frame.place = outer, place
    exits, _, looping, staying = paths.flow
    return _Ending(bool(exits & NEXT), exits, looping, staying)


def _loop(
    frame: Frame, node: Loop, counter: ir.Counter | None, begin: Callable[[], None]
) -> _Ending:
    scope, emitter = frame.scope, frame.emitter
    names = scope.names(scope.assigned_in[node])
    assigned = dict.fromkeys([*filter(None, map(frame.variable, names)), *frame.paths.volatile])
    outer = frame.round
    frame.round = Round(node, scope.live_after[node], scope.live_at_head[node])
    carried = [variable for variable in assigned if variable.bit & frame.round.head]
    trial = _settle(frame, node, carried, begin)
    needed = frame.liveness(frame.round.head)(trial.body.flow.exits)
    frame.round = outer

    frame.at(node.iter if isinstance(node, ast.For) else node.test)
    builder = _LoopBuilder(emitter, trial.body)
    results: Templates = {}
    for variable, head in trial.heads.items():
        results[variable] = head and builder.carry(variable, head, bool(variable.bit & needed))
    for variable in (*assigned, frame.result):
        if variable not in trial.heads and variable.bit & needed:
            last = trial.body.binding(variable)
            results[variable] = last and builder.take_out(last)
    ending = builder.emit(counter, trial.test)
    for variable, binding in results.items():
        frame.paths.bind(variable, binding)
    return ending


def _settle(frame: Frame, node: Loop, carried: list[Variable], begin: Callable[[], None]) -> _Trial:
    emitter, paths = frame.emitter, frame.paths
    # Starting from what an outer loop's last trial found keeps nested loops from multiplying.
    found = frame.session.settled.setdefault((paths, frame.place, node), {})
    templates: Templates = {}
    for variable in carried:
        template = variable.binding and variable.binding._replace(
            term=loosen(emitter, variable.binding.term)
        )
        earlier = found.get(variable.name) if frame.variable(variable.name) is variable else None
        templates[variable] = join_bindings(emitter, template, earlier) if earlier else template
    doubtful = [v for v in carried if v.binding is None and v.early_reads is None]
    marks = len(emitter.advice), len(emitter.allocations), len(paths.volatile), emitter.expressions
    while True:
        early_reads: list[CompileError] = []
        for variable in doubtful:
            variable.early_reads = early_reads
        trial = _try(frame, node, templates, begin)
        needed = frame.liveness(frame.round.head)(trial.body.flow.exits)
        made = set(emitter.allocations[marks[1] :])
        widened = {
            variable: _widen(emitter, template, trial.body.binding(variable), made)
            if variable.bit & needed and trial.body.flow.exits
            else template
            for variable, template in templates.items()
        }
        if all(_form(widened[each]) == _form(templates[each]) for each in carried):
            break
        templates = widened
        del emitter.advice[marks[0] :], emitter.allocations[marks[1] :], paths.volatile[marks[2] :]
        emitter.expressions = marks[3]
    for variable in doubtful:
        variable.early_reads = None
    if early_reads:
        raise early_reads[-1]
    for variable, template in templates.items():
        if template and is_numeric(template.term) and frame.variable(variable.name) is variable:
            found[variable.name] = template._replace(assigned=ir.TRUE)
    return trial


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
    if template is None:
        return None
    roots = tuple(part.roots for part in parts(template.term) if isinstance(part, Memory))
    return form(template.term), roots, template.assigned is ir.TRUE


def _try(frame: Frame, node: Loop, templates: Templates, begin: Callable[[], None]) -> _Trial:
    paths = frame.paths
    heads: Templates = {}
    for variable, template in templates.items():
        leaves = binding_leaves(template) if template else []
        fresh = [ir.Value(leaf.type, variable.name) for leaf in leaves]
        heads[variable] = template and fill_binding(template, fresh)
    paths.enter(Arm(changes=heads))
    test = _test(frame, node) if isinstance(node, ast.While) else ir.Region((), (ir.TRUE,))
    if test.yields[0] == ir.FALSE:
        paths.flow = DEAD
    else:
        _run_round(frame, node, begin)
    return _Trial(heads, test, paths.leave())


def _run_round(frame: Frame, node: Loop, begin: Callable[[], None]) -> None:
    try:
        begin()
    except Unreachable:
        frame.paths.flow = DEAD
    statements.run_block(frame, node.body, frame.round.head)


def _test(frame: Frame, node: ast.While) -> ir.Region:
    outcome: list[ir.Value] = []
    arm = frame.paths.arm(lambda: outcome.append(expressions.test(frame, node.test)))
    visible = (variable for variable in arm.changes if frame.variable(variable.name) is variable)
    if changed := next(visible, None) or next(
        iter(arm.changes.keys() & frame.paths.volatile), None
    ):
        frame.at(node.test)
        raise CompileError(
            f"this loop's condition assigns '{changed.name}'",
            hint="Write `while True:`, and test the condition with `if` and `break`.",
        )
    return ir.Region(tuple(arm.statements), (outcome[0] if outcome else ir.FALSE,))


class _LoopBuilder:
    """Collects what a `Loop` carries."""

    def __init__(self, emitter: Emitter, body: Arm) -> None:
        self.emitter = emitter
        self.body = body
        self.rows: list[tuple[ir.Value, ir.Value, ir.Value, ir.Value]] = []

    def add(
        self, initial: ir.Value, following: ir.Value, carried: ir.Value | None = None
    ) -> ir.Value:
        carried = carried or ir.Value(initial.type, following.name)
        self.rows.append((initial, carried, following, ir.Value(carried.type, carried.name)))
        return self.rows[-1][-1]

    def carry(self, variable: Variable, head: Binding, is_needed: bool) -> Binding:
        """A variable that one round hands to the next."""
        emitter = self.emitter
        initial = conform_binding(emitter, variable.binding, head)
        following = carried = binding_leaves(head)
        if is_needed and self.body.flow.exits:
            with emitter.nested() as conversions:
                following = conform_binding(emitter, self.body.binding(variable), head)
            self.body.statements += conversions
        return fill_binding(head, list(map(self.add, initial, following, carried)))

    def take_out(self, last: Binding) -> Binding:
        """A variable that matters only in the round that leaves the loop."""
        both = zip(conform_binding(self.emitter, None, last), binding_leaves(last), strict=True)
        results = [b if isinstance(b, ir.Constant) else self.add(a, b) for a, b in both]
        return fill_binding(last, results)

    def emit(self, counter: ir.Counter | None, test: ir.Region) -> _Ending:
        flow, span = self.body.flow, self.emitter.span
        can_finish = counter is not None or test.yields[0] != ir.TRUE
        looping: ir.Value = ir.TRUE
        staying: ir.Value = ir.TRUE
        if flow.exits & (BREAK | RETURN):
            going = ir.Value(BOOL, "looping")
            looping = self.add(ir.TRUE, flow.looping, going)
            if test.yields[0] == ir.TRUE and not test.statements:
                test = ir.Region((), (going,))
            else:
                both = ir.If(going, test, ir.Region((), (ir.FALSE,)), (ir.Value(BOOL),), span)
                test = ir.Region((both,), both.results)
        if flow.exits & RETURN:
            staying = self.add(ir.TRUE, flow.staying) if flow.exits & BREAK else looping
        initial, carried, following, results = (
            zip(*self.rows, strict=True) if self.rows else [()] * 4
        )
        body = ir.Region(tuple(self.body.statements), following)
        self.emitter.statements.append(
            ir.Loop(counter, initial, carried, test, body, results, span)
        )
        return _Ending(can_finish, flow.exits, looping, staying)


def _finish(frame: Frame, node: Loop, ending: _Ending) -> None:
    """Goes on after a loop: through its `else`, for the threads that ran it to the end."""
    paths, live = frame.paths, frame.scope.live_after[node]
    can_finish, exits, looping, staying = ending
    early = (NEXT if exits & BREAK else 0) | exits & RETURN
    if not (node.orelse and can_finish):
        paths.flow = flow_of(early | (NEXT if can_finish else 0), staying, staying, staying)
        if not paths.flow.exits:
            raise Unreachable
        return
    paths.flow = RUNNING
    if not early:
        statements.run_block(frame, node.orelse, live)
        return
    finished = statements.run_arm(frame, node.orelse, live)
    frame.at(node)
    left = Arm(flow=flow_of(early, staying, staying, staying))
    paths.merge(looping, finished, left, frame.liveness(live))


def notice_sum(frame: Frame, target: ast.expr, value: ast.BinOp, total: Term) -> None:
    """Warns if `target = value` adds to the same 16-bit float in every round of a loop."""
    loop = frame.round.loop
    if not (loop and isinstance(total, Real) and total.type.is_half):
        return
    name = frame.text(target)
    if not isinstance(value.op, ast.Add | ast.Sub):
        return
    if name not in (frame.text(value.left), frame.text(value.right)):
        return
    if isinstance(target, ast.Name):
        variable = frame.variable(name)
        accumulates = bool(variable and variable.bit & frame.scope.live_at_head[loop])
    else:
        used = {node.id for node in ast.walk(target) if isinstance(node, ast.Name)}
        accumulates = used.isdisjoint(frame.scope.names(frame.scope.assigned_in[loop]))
    if accumulates:
        frame.at(value)
        frame.emitter.advise(
            f"this loop accumulates '{name}' in {total.type}, which rounds small terms away. "
            "Sum in a variable that starts as np.float32(0), and convert once at the end."
        )
