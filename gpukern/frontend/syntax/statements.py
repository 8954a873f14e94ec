"""Blocks and simple statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gpukern import ir
from gpukern.errors import CompileError, Span
from gpukern.frontend.rules import arrays, printing, sequences
from gpukern.frontend.syntax import chains, expressions, loops
from gpukern.frontend.syntax.frames import Frame
from gpukern.frontend.syntax.paths import BREAK, CONTINUE, DEAD, NEXT, RETURN, Arm, Binding, flow_of
from gpukern.frontend.terms import (
    NONE,
    Closure,
    Lazy,
    Memory,
    Method,
    Real,
    Static,
    Table,
    Term,
    Tuple,
    View,
    describe,
    is_none,
    protocols,
)
from gpukern.frontend.terms.conversions import as_view
from gpukern.frontend.terms.emitter import Unreachable
from gpukern.frontend.terms.mistakes import unsupported_syntax
from gpukern.types import Complex, Record

_MOST_OPEN_BRANCHES = 12
_CROWDED_DEPTH = 48


class _OpenBranch(NamedTuple):
    condition: ir.Value
    exited: Arm
    is_then_open: bool
    span: Span


class Block:
    """A run of statements. After an early exit, the rest goes into the arm that did not take it.

    That arm stays open until the block ends. Once many are open they are closed, and the rest is
    guarded by a flag instead, so that a long row of exits does not nest without bound.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.paths = frame.paths
        self._open: list[_OpenBranch] = []

    def proceed(self, live: int) -> bool:
        """Leaves out the threads that have exited, and tells whether any others can remain."""
        paths = self.paths
        if not paths.flow.exits & NEXT:
            return False
        if len(self._open) >= _MOST_OPEN_BRANCHES or paths.depth >= _CROWDED_DEPTH:
            self.close(live)
        flow = paths.flow
        if flow.exits != NEXT:
            exited = Arm(flow=flow_of(flow.exits & ~NEXT, *flow[1:]))
            self.branch(flow.going, Arm(), exited, live)
        return True

    def branch(self, condition: ir.Value, then: Arm, otherwise: Arm, live: int) -> None:
        for exited, going_on in ((then, otherwise), (otherwise, then)):
            if exited.flow.exits and not exited.flow.exits & NEXT and going_on.flow.exits & NEXT:
                span = self.frame.emitter.span
                self._open.append(_OpenBranch(condition, exited, going_on is then, span))
                self.paths.enter(going_on)
                return
        self.paths.merge(condition, then, otherwise, self.frame.liveness(live))

    def close(self, live: int) -> None:
        while self._open:
            condition, exited, is_then_open, self.frame.emitter.span = self._open.pop()
            arms = self.paths.leave(), exited
            then, otherwise = arms if is_then_open else arms[::-1]
            self.paths.merge(condition, then, otherwise, self.frame.liveness(live))

    def run(self, statements: Sequence[ast.stmt]) -> None:
        frame = self.frame
        for statement in statements:
            if not self.proceed(frame.scope.live_before[statement]):
                break
            try:
                if isinstance(statement, ast.If):
                    self._if(statement)
                else:
                    _execute(frame, statement)
            except Unreachable:
                self.paths.flow = DEAD

    def _if(self, node: ast.If) -> None:
        frame = self.frame
        if links := chains.long_chain(node):
            self._one_case(links, chains.find_cases(frame, links))
            return
        condition = expressions.test(frame, node.test)
        while isinstance(condition, ir.Constant):
            chosen = node.body if condition.value else node.orelse
            if len(chosen) != 1 or not isinstance(chosen[0], ast.If):
                self.run(chosen)
                return
            node = chosen[0]
            condition = expressions.test(frame, node.test)
        live = frame.scope.live_after[node]
        then, otherwise = run_arm(frame, node.body, live), run_arm(frame, node.orelse, live)
        frame.at(node.test)
        self.branch(condition, then, otherwise, live)

    def _one_case(self, links: list[ast.If], cases: chains.Cases) -> None:
        frame = self.frame
        if len(cases.numbers) == 1:
            (number,) = cases.numbers
            self.run(links[number].body if number < len(links) else links[-1].orelse)
            return
        live = frame.scope.live_after[links[0]]

        def run_half(half: chains.Cases) -> None:
            block = Block(frame)
            block._one_case(links, half)
            block.close(live)

        is_first, halves = cases.halves(frame)
        then, otherwise = (self.paths.arm(partial(run_half, half)) for half in halves)
        frame.at(links[0].test)
        self.branch(is_first, then, otherwise, live)


def run_block(frame: Frame, statements: Sequence[ast.stmt], live: int) -> None:
    """Translates statements, after which the variables in `live` are needed."""
    block = Block(frame)
    block.run(statements)
    block.close(live)


def run_arm(frame: Frame, statements: Sequence[ast.stmt], live: int) -> Arm:
    frame.paths.enter(Arm())
    run_block(frame, statements, live)
    return frame.paths.leave()


def _execute(frame: Frame, node: ast.stmt) -> None:
    evaluate = expressions.evaluate
    match node:
        case ast.Assign(targets, value):
            frame.emitter.target = targets[0].id if isinstance(targets[0], ast.Name) else ""
            term = evaluate(frame, value)
            frame.emitter.target = ""
            for target in targets:
                assign(frame, target, term)
            if isinstance(value, ast.BinOp):
                loops.notice_sum(frame, targets[0], value, term)
        case ast.AugAssign():
            _update(frame, node)
        case ast.Expr(value):
            _discard(frame, value, evaluate(frame, value))
        case ast.For():
            loops.run_for(frame, node)
        case ast.While():
            loops.run_while(frame, node)
        case ast.Return():
            _return(frame, node)
        case ast.Break() | ast.Continue():
            frame.paths.flow = flow_of(BREAK if isinstance(node, ast.Break) else CONTINUE)
        case ast.AnnAssign(target=target, value=value):
            if value:
                assign(frame, target, evaluate(frame, value))
        case ast.Assert():
            _assert(frame, node)
        case ast.Raise():
            _raise(frame, node)
        case ast.FunctionDef():
            function = expressions.define_function(frame, node)
            frame.write(node.name, function)
        case ast.Delete(targets):
            for target in targets:
                _delete(frame, target)
        case ast.Pass() | ast.Nonlocal() | ast.Global():
            pass
        case _:
            frame.at(node)
            raise unsupported_syntax(node)


def _discard(frame: Frame, node: ast.expr, term: Term) -> None:
    is_function = isinstance(term, Static) and callable(term.value)
    is_function = is_function or isinstance(term, Closure | Method)
    if is_function and isinstance(node, ast.Name | ast.Attribute):
        frame.at(node)
        name = frame.text(node)
        raise CompileError(f"'{name}' is never called", hint=f"Write {name}().")


def assign(frame: Frame, target: ast.expr, term: Term) -> None:
    match target:
        case ast.Name(name):
            frame.at(target)
            frame.write(name, term)
        case ast.Tuple(targets) | ast.List(targets):
            frame.at(target)
            for each, item in zip(targets, _spread(frame, targets, term), strict=True):
                assign(frame, each.value if isinstance(each, ast.Starred) else each, item)
        case _:
            _, write = _accessors(frame, target)
            write(term)


def _spread(frame: Frame, targets: list[ast.expr], term: Term) -> Sequence[Term]:
    """An item for each target, and a tuple for the one with a star."""
    stars = [at for at, each in enumerate(targets) if isinstance(each, ast.Starred)]
    if not stars:
        return sequences.unpack(frame.emitter, term, len(targets))
    items = sequences.listed(frame.emitter, term, "unpacking with *")
    start, stop = stars[0], len(items) - (len(targets) - stars[0] - 1)
    if stop < start:
        raise CompileError(f"cannot unpack {len(items)} values into at least {len(targets) - 1}")
    return *items[:start], Tuple(items[start:stop]), *items[stop:]


def _accessors(
    frame: Frame, target: ast.expr
) -> tuple[Callable[[], Term], Callable[[Term], object]]:
    """How to read and to write a subscript or an attribute on the left of `=`."""
    assert isinstance(target, ast.Subscript | ast.Attribute)
    emitter = frame.emitter
    owner = expressions.evaluate(frame, target.value)
    if isinstance(target, ast.Subscript):
        key = expressions.evaluate(frame, target.slice)
    else:
        key = Static(frame.callee.mangled(target.attr))
    frame.at(target)
    if isinstance(target, ast.Subscript) and protocols.defines(emitter, owner, "__setitem__"):
        return (
            partial(expressions.get_item, frame, owner, key, frame.text(target.value)),
            partial(protocols.invoke, emitter, owner, "__setitem__", key),
        )
    place = _place(frame, target, owner, key)

    def write(term: Term) -> None:
        is_record = isinstance(place[0].type.element, Record)  # which takes a tuple's own items
        arrays.write(emitter, place, term if is_record else sequences.as_sequence(emitter, term))

    return partial(arrays.read, emitter, place), write


def _place(
    frame: Frame, target: ast.Subscript | ast.Attribute, owner: Term, key: Term
) -> arrays.Place:
    emitter = frame.emitter
    if isinstance(owner, Table):
        owner = as_view(emitter, owner)
    if isinstance(owner, Memory):
        if isinstance(target, ast.Subscript):
            index = sequences.as_sequence(emitter, key)
            return arrays.locate(emitter, owner, index, frame.text(target.value))
        if isinstance(owner.type.element, Record):
            return arrays.locate_field(emitter, owner, key)
    what = "an item" if isinstance(target, ast.Subscript) else f"the attribute '{target.attr}'"
    hint = "Only arrays and records can be changed. Pass results out through an array."
    if isinstance(owner, Tuple):
        hint = "A tuple cannot change. Build a new one, or use gk.local.array(n, dtype)."
    elif isinstance(getattr(owner, "type", None), Complex):
        hint = "Assign a whole number, complex(re, im), or store to a view: a.real[i] = x."
    raise CompileError(f"cannot assign to {what} of {describe(owner)}", hint=hint)


def _update(frame: Frame, node: ast.AugAssign) -> None:
    target = node.target
    read, write = (None, None) if isinstance(target, ast.Name) else _accessors(frame, target)
    old = read() if read else expressions.evaluate(frame, target)
    value = expressions.evaluate(frame, node.value)
    frame.at(node)
    if read is None and isinstance(old, View | Table):
        name = frame.text(target)
        hint = f"Update one element, as in {name}[i] += x, or {name}[()] += x if it has no axes."
        raise CompileError(f"'{name}' is an array, which cannot be updated as a whole", hint=hint)
    new = expressions.operate(frame, node.op, old, value, in_place=True)
    if write:
        frame.at(target)
        write(new)
    else:
        assign(frame, target, new)
    if isinstance(new, Real) and new.type.is_half:
        total = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
        loops.notice_sum(frame, target, total, new)


def _delete(frame: Frame, target: ast.expr) -> None:
    frame.at(target)
    variable = frame.variables.get(target.id) if isinstance(target, ast.Name) else None
    if variable is None:
        raise CompileError("a kernel can delete only its own variables")
    frame.paths.bind(variable, None)


def _return(frame: Frame, node: ast.Return) -> None:
    term = expressions.evaluate(frame, node.value) if node.value else NONE
    frame.at(node)
    if frame.yielded is not None:
        if frame.paths.depth != frame.depth:
            raise CompileError("an __iter__ that yields cannot return early at run time")
        term = Lazy((Tuple(tuple(frame.yielded)),), iter)
    if frame.is_kernel and not is_none(term):
        raise CompileError(
            "a kernel cannot return a value",
            hint="Store the result in an array that is passed as an argument: out[i] = value.",
        )
    frame.paths.bind(frame.result, Binding(term, frame.emitter.span))
    frame.paths.flow = flow_of(RETURN)


def _assert(frame: Frame, node: ast.Assert) -> None:
    def fail() -> None:
        text = expressions.evaluate(frame, node.msg) if node.msg else Static(frame.text(node.test))
        frame.at(node)
        printing.fail(frame.emitter, AssertionError, [text])

    holds = expressions.test(frame, node.test)
    if holds == ir.FALSE:
        fail()
    elif holds != ir.TRUE:
        frame.paths.merge(holds, Arm(), frame.paths.arm(fail), frame.liveness(0))


def _raise(frame: Frame, node: ast.Raise) -> None:
    call = node.exc if isinstance(node.exc, ast.Call) else None
    raised = expressions.evaluate(frame, call.func if call else node.exc) if node.exc else NONE
    arguments = [expressions.evaluate(frame, each) for each in call.args] if call else []
    frame.at(node)
    match raised:
        case Static(type() as exception) if issubclass(exception, Exception):
            if not (call and call.keywords):
                printing.fail(frame.emitter, exception, arguments)
    raise CompileError(
        "`raise` needs an exception class, with or without a message",
        hint='For example: raise ValueError(f"bad value {x}").',
    )
