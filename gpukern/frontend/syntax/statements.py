"""Blocks and simple statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gpukern import ir
from gpukern.errors import CompileError, Span
from gpukern.frontend.rules import arrays, printing, sequences, stores
from gpukern.frontend.rules.operators import apply_binary
from gpukern.frontend.syntax import chains, deferred, expressions, instances, loops
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.syntax.paths import BREAK, CONTINUE, DEAD, NEXT, RETURN, Arm, flow_of
from gpukern.frontend.syntax.variables import Binding
from gpukern.frontend.terms import (
    NONE,
    Closure,
    Instance,
    Lazy,
    Memory,
    Method,
    Real,
    Reference,
    Static,
    Term,
    TileValue,
    Tuple,
    describe,
    is_none,
    protocols,
)
from gpukern.frontend.terms.conversions import as_view
from gpukern.frontend.terms.emitter import Unreachable
from gpukern.frontend.terms.mistakes import unsupported_syntax
from gpukern.frontend.terms.small_arrays import settled
from gpukern.types import Complex, Record

_MOST_OPEN_BRANCHES = 12
_DEEPEST_OPEN_BRANCH = 48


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

    def __init__(self, activation: Activation) -> None:
        self.activation = activation
        self.paths = activation.paths
        self._open: list[_OpenBranch] = []

    def proceed(self, live: int) -> bool:
        """Leaves out the threads that have exited, and tells whether any others can remain."""
        paths = self.paths
        if not paths.flow.exits & NEXT:
            return False
        if len(self._open) >= _MOST_OPEN_BRANCHES or paths.depth >= _DEEPEST_OPEN_BRANCH:
            self.close(live)
        flow = paths.flow
        if flow.exits != NEXT:
            exited = Arm(flow=flow_of(flow.exits & ~NEXT, *flow[1:]))
            self.branch(flow.running, Arm(), exited, live)
        return True

    def branch(self, condition: ir.Value, then: Arm, otherwise: Arm, live: int) -> None:
        for exited, going_on in ((then, otherwise), (otherwise, then)):
            if exited.flow.exits and not exited.flow.exits & NEXT and going_on.flow.exits & NEXT:
                span = self.activation.emitter.span
                self._open.append(_OpenBranch(condition, exited, going_on is then, span))
                self.paths.enter(going_on)
                return
        self.paths.merge(condition, then, otherwise, self.activation.liveness(live))

    def close(self, live: int) -> None:
        while self._open:
            condition, exited, is_then_open, self.activation.emitter.span = self._open.pop()
            rest = self.paths.leave()
            then, otherwise = (rest, exited) if is_then_open else (exited, rest)
            self.paths.merge(condition, then, otherwise, self.activation.liveness(live))

    def run(self, statements: Sequence[ast.stmt]) -> None:
        activation = self.activation
        for statement in statements:
            if not self.proceed(activation.scope.live_before[statement]):
                break
            try:
                if isinstance(statement, ast.If):
                    self._if(statement)
                else:
                    with self.paths.heap.iterating():
                        _execute(activation, statement)
            except Unreachable:
                self.paths.flow = DEAD

    def _if(self, node: ast.If) -> None:
        activation = self.activation
        if links := chains.long_chain(node):
            self._run_case(links, chains.find_cases(activation, links))
            return
        condition = expressions.test(activation, node.test)
        while isinstance(condition, ir.Constant):
            chosen = node.body if condition.value else node.orelse
            if len(chosen) != 1 or not isinstance(chosen[0], ast.If):
                self.run(chosen)
                return
            node = chosen[0]
            condition = expressions.test(activation, node.test)
        live = activation.scope.live_after[node]
        then, otherwise = (
            run_arm(activation, node.body, live),
            run_arm(activation, node.orelse, live),
        )
        activation.at(node.test)
        self.branch(condition, then, otherwise, live)

    def _run_case(self, links: list[ast.If], cases: chains.Cases) -> None:
        activation = self.activation
        if len(cases.numbers) == 1:
            (number,) = cases.numbers
            self.run(links[number].body if number < len(links) else links[-1].orelse)
            return
        live = activation.scope.live_after[links[0]]

        def run_half(half: chains.Cases) -> None:
            block = Block(activation)
            block._run_case(links, half)
            block.close(live)

        is_first, halves = cases.halves(activation)
        then, otherwise = (self.paths.arm(partial(run_half, half)) for half in halves)
        activation.at(links[0].test)
        self.branch(is_first, then, otherwise, live)


def run_block(activation: Activation, statements: Sequence[ast.stmt], live: int) -> None:
    """Translates statements, after which the variables in `live` are needed."""
    block = Block(activation)
    block.run(statements)
    block.close(live)


def run_arm(activation: Activation, statements: Sequence[ast.stmt], live: int) -> Arm:
    activation.paths.enter(Arm())
    run_block(activation, statements, live)
    return activation.paths.leave()


def _execute(activation: Activation, node: ast.stmt) -> None:
    match node:
        case ast.Assign(targets, value):
            activation.emitter.target = targets[0].id if isinstance(targets[0], ast.Name) else ""
            term = _assigned(activation, targets, value)
            activation.emitter.target = ""
            for target in targets:
                assign(activation, target, term)
            if isinstance(value, ast.BinOp):
                loops.warn_of_half_precision_sum(activation, targets[0], value, term)
        case ast.AugAssign():
            _update(activation, node)
        case ast.Expr(value):
            _refuse_uncalled(activation, value, expressions.operand(activation, value))
        case ast.For():
            loops.run_for(activation, node)
        case ast.While():
            loops.run_while(activation, node)
        case ast.Return():
            _return(activation, node)
        case ast.Break() | ast.Continue():
            activation.paths.flow = flow_of(BREAK if isinstance(node, ast.Break) else CONTINUE)
        case ast.AnnAssign(target=target, value=value):
            if value:
                assign(activation, target, _assigned(activation, [target], value))
        case ast.Assert():
            _assert(activation, node)
        case ast.Raise():
            _raise(activation, node)
        case ast.FunctionDef():
            function = expressions.define_function(activation, node)
            activation.write(node.name, function)
        case ast.Delete(targets):
            for target in targets:
                _delete(activation, target)
        case ast.Pass() | ast.Nonlocal() | ast.Global():
            pass
        case _:
            activation.at(node)
            raise unsupported_syntax(node)


def _assigned(activation: Activation, targets: list[ast.expr], value: ast.expr) -> Term:
    """The right side of an assignment, which gets memory only if its targets need that."""
    match targets:
        case [ast.Subscript() | ast.Attribute()]:
            return expressions.operand(activation, value)
        case [ast.Name()]:
            return deferred.held(activation.emitter, expressions.operand(activation, value))
    return expressions.evaluate(activation, value)


def _refuse_uncalled(activation: Activation, node: ast.expr, term: Term) -> None:
    is_function = isinstance(term, Static) and callable(term.value)
    is_function = is_function or isinstance(term, Closure | Method)
    if is_function and isinstance(node, ast.Name | ast.Attribute):
        activation.at(node)
        name = activation.text(node)
        raise CompileError(f"'{name}' is never called", hint=f"Write {name}().")


def assign(activation: Activation, target: ast.expr, term: Term) -> None:
    match target:
        case ast.Name(name):
            activation.at(target)
            activation.write(name, term)
        case ast.Tuple(targets) | ast.List(targets):
            activation.at(target)
            for each, item in zip(targets, _spread(activation, targets, term), strict=True):
                assign(activation, each.value if isinstance(each, ast.Starred) else each, item)
        case _:
            _, write = _accessors(activation, target)
            write(term)


def _spread(activation: Activation, targets: list[ast.expr], term: Term) -> Sequence[Term]:
    """An item for each target, and a tuple for the one with a star."""
    stars = [at for at, each in enumerate(targets) if isinstance(each, ast.Starred)]
    if not stars:
        return sequences.unpack(activation.emitter, term, len(targets))
    items = sequences.listed(activation.emitter, term, "unpacking with *")
    start, stop = stars[0], len(items) - (len(targets) - stars[0] - 1)
    if stop < start:
        raise CompileError(f"cannot unpack {len(items)} values into at least {len(targets) - 1}")
    return *items[:start], Tuple(items[start:stop]), *items[stop:]


def _accessors(
    activation: Activation, target: ast.expr
) -> tuple[Callable[[], Term], Callable[[Term], object]]:
    """How to read and to write a subscript or an attribute on the left of `=`."""
    assert isinstance(target, ast.Subscript | ast.Attribute)
    emitter = activation.emitter
    owner = expressions.evaluate(activation, target.value)
    if isinstance(target, ast.Subscript):
        key = expressions.evaluate(activation, target.slice)
    else:
        key = Static(activation.callee.mangled(target.attr))
    activation.at(target)
    if isinstance(target, ast.Subscript) and protocols.defines(emitter, owner, "__setitem__"):
        return (
            partial(expressions.get_item, activation, owner, key, activation.text(target.value)),
            partial(protocols.invoke, emitter, owner, "__setitem__", key),
        )
    if isinstance(target, ast.Attribute) and isinstance(owner, Instance | Reference):
        name = activation.callee.mangled(target.attr)
        return (
            partial(instances.attribute, activation, owner, name),
            partial(instances.assign, activation, owner, name),
        )
    lvalue = _lvalue(activation, target, owner, key)

    def write(term: Term) -> None:
        if lvalue[1] is None and term is lvalue[0]:  # as after `a[i] += x`
            return
        is_record = isinstance(lvalue[0].type.element, Record)  # which takes a tuple's own items
        stores.write(emitter, lvalue, term if is_record else sequences.as_stored(emitter, term))

    return partial(arrays.read, emitter, lvalue), write


def _lvalue(
    activation: Activation, target: ast.Subscript | ast.Attribute, owner: Term, key: Term
) -> arrays.LValue:
    emitter = activation.emitter
    owner = as_view(emitter, owner)
    if isinstance(owner, Memory):
        if isinstance(target, ast.Subscript):
            index = sequences.as_sequence(emitter, key)
            return arrays.locate(emitter, owner, index, activation.text(target.value))
        if isinstance(owner.type.element, Record):
            return arrays.locate_field(emitter, owner, key)
    what = "an item" if isinstance(target, ast.Subscript) else f"the attribute '{target.attr}'"
    hint = "Only arrays and records can be changed. Pass results out through an array."
    if isinstance(owner, Tuple):
        hint = "A tuple cannot change. Build a new one, or use an array: np.array(t)."
    elif isinstance(owner, TileValue):
        hint = "A tile cannot change. Make a new one: t = np.where(gk.tile.arange(n) == i, x, t)."
    elif protocols.is_object(owner) and isinstance(target, ast.Subscript):
        hint = "Assign to a field, or define __setitem__ in its class."
    elif protocols.is_object(owner) and isinstance(target, ast.Attribute):
        hint = f"It is captured. Use a copy: dataclasses.replace(item, {target.attr}=value)."
    elif isinstance(getattr(owner, "type", None), Complex):
        hint = "Assign a whole number, complex(re, im), or store to a view: a.real[i] = x."
    raise CompileError(f"cannot assign to {what} of {describe(owner)}", hint=hint)


def _update(activation: Activation, node: ast.AugAssign) -> None:
    target = node.target
    read, write = (None, None) if isinstance(target, ast.Name) else _accessors(activation, target)
    old = read() if read else expressions.evaluate(activation, target)
    value = expressions.operand(activation, node.value)
    activation.at(node)
    new = apply_binary(
        expressions.SYMBOLS[type(node.op)], activation.emitter, old, value, in_place=True
    )
    if write:
        activation.at(target)
        write(new)
    else:
        assign(activation, target, settled(activation.emitter, new))
    if isinstance(new, Real) and new.type.is_half:
        total = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
        loops.warn_of_half_precision_sum(activation, target, total, new)


def _delete(activation: Activation, target: ast.expr) -> None:
    activation.at(target)
    variable = activation.variables.get(target.id) if isinstance(target, ast.Name) else None
    if variable is None:
        raise CompileError("a kernel can delete only its own variables")
    activation.paths.bind(variable, None)


def _return(activation: Activation, node: ast.Return) -> None:
    term = expressions.evaluate(activation, node.value) if node.value else NONE
    activation.at(node)
    if activation.yielded is not None:
        if activation.paths.depth != activation.depth:
            raise CompileError("an __iter__ that yields cannot return early at run time")
        term = Lazy((Tuple(tuple(activation.yielded)),), iter)
    if activation.is_kernel and not is_none(term):
        raise CompileError(
            "a kernel cannot return a value",
            hint="Store the result in an array that is passed as an argument: out[i] = value.",
        )
    activation.paths.bind(activation.result, Binding(term, activation.emitter.span))
    activation.paths.flow = flow_of(RETURN)


def _assert(activation: Activation, node: ast.Assert) -> None:
    def fail() -> None:
        text = (
            expressions.evaluate(activation, node.msg)
            if node.msg
            else Static(activation.text(node.test))
        )
        activation.at(node)
        printing.fail(activation.emitter, AssertionError, [text])

    holds = expressions.test(activation, node.test)
    if holds == ir.FALSE:
        fail()
    elif holds != ir.TRUE:
        activation.paths.merge(holds, Arm(), activation.paths.arm(fail), activation.liveness(0))


def _raise(activation: Activation, node: ast.Raise) -> None:
    call = node.exc if isinstance(node.exc, ast.Call) else None
    raised = expressions.evaluate(activation, call.func if call else node.exc) if node.exc else NONE
    arguments = [expressions.evaluate(activation, each) for each in call.args] if call else []
    activation.at(node)
    match raised:
        case Static(type() as exception) if issubclass(exception, Exception):
            if not (call and call.keywords):
                printing.fail(activation.emitter, exception, arguments)
    raise CompileError(
        "`raise` needs an exception class, with or without a message",
        hint='For example: raise ValueError(f"bad value {x}").',
    )
