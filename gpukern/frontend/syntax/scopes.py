"""The variables of one function, and where each is still needed.

A set of variables is an int with a bit for each. Only a variable that is read later is merged
where paths meet, so one that is not may have any type on each path.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Sequence
from inspect import Parameter, Signature
from typing import Any

ALWAYS = 1
"""The bit of every variable that a nested function can see. It is in every set."""
RESULT = 2
"""The bit of the value that the function returns."""
EVERYTHING = -1

FunctionNode = ast.FunctionDef | ast.Lambda
LoopNode = ast.For | ast.While
ComprehensionNode = ast.ListComp | ast.GeneratorExp


class Scope:
    """What can be said about a function before the types of its arguments are known."""

    def __init__(self, node: FunctionNode, anonymous: str = "<lambda>") -> None:
        self.node = node
        self.name = node.name if isinstance(node, ast.FunctionDef) else anonymous
        self.nested: dict[ast.AST, Scope] = {}
        self.comprehensions: dict[ast.AST, Scope] = {}
        self.nonlocals: set[str] = set()
        self.globals: set[str] = set()
        self.assigned_in: dict[ast.AST, int] = {}
        """For each loop, the variables that it assigns."""
        self.live_before: dict[ast.AST, int] = {}
        self.live_after: dict[ast.AST, int] = {}
        self.live_at_head: dict[ast.AST, int] = {}
        """For each loop, the variables that are live as an iteration begins."""
        self._bits: dict[str, int] = {}
        self._effects: dict[ast.AST, tuple[int, int]] = {}

        arguments = node.args
        listed = *arguments.posonlyargs, *arguments.args, arguments.vararg
        listed += *arguments.kwonlyargs, arguments.kwarg
        self.parameters = [each.arg for each in listed if each]
        self.body = _body_of(node)
        assigned = self._mask(self.parameters) | self._record_block(self.body)

        outer = self.nonlocals | self.globals
        names = [name for name, bit in self._bits.items() if bit & assigned and name not in outer]
        captured = {name for inner in self.nested.values() for name in inner.free}
        rebound = {name for inner in self.nested.values() for name in inner.rebinds}
        self.locals = {name: ALWAYS if name in captured else self._bits[name] for name in names}
        self.free: set[str] = (self._bits.keys() | captured) - self.locals.keys()
        self.rebinds: set[str] = (self.nonlocals | rebound) - self.locals.keys()
        """Variables of enclosing functions that this one, or one inside it, assigns."""
        self.nonlocally_assigned = [name for name in self.locals if name in rebound]
        """Its own variables that a nested function assigns."""

        while True:
            heads = dict(self.live_at_head)
            self._liveness(self.body, ALWAYS, ALWAYS, ALWAYS)
            if heads == self.live_at_head:
                break

    def names(self, mask: int) -> list[str]:
        return [name for name, bit in self._bits.items() if bit & mask]

    @functools.cached_property
    def signature(self) -> Signature:
        """The parameters. One that has a default has `None` for it."""
        arguments = self.node.args
        positional: list[tuple[ast.arg, Any]]
        positional = [(each, Parameter.POSITIONAL_ONLY) for each in arguments.posonlyargs]
        positional += [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in arguments.args]
        required = len(positional) - len(arguments.defaults)
        parameters = [
            Parameter(each.arg, kind, default=Parameter.empty if position < required else None)
            for position, (each, kind) in enumerate(positional)
        ]
        if arguments.vararg:
            parameters.append(Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL))
        for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            value = None if default else Parameter.empty
            parameters.append(Parameter(each.arg, Parameter.KEYWORD_ONLY, default=value))
        if arguments.kwarg:
            parameters.append(Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD))
        return Signature(parameters)

    def _mask(self, names: Iterable[str]) -> int:
        mask = 0
        for name in names:
            mask |= self._bits.setdefault(name, 4 << len(self._bits))
        return mask

    def _record_block(self, statements: list[ast.stmt]) -> int:
        """Notes what each statement reads and overwrites, and gives all that they may assign."""
        everything = 0
        for statement in statements:
            match statement:
                case ast.If() | ast.While():
                    if isinstance(statement, ast.While):
                        _move_assignments_out_of_test(statement)
                    assigned = self._record_uses(statement, statement.test)
                case ast.For():
                    assigned = self._record_uses(statement, statement.iter)
                    assigned |= self._record_uses(statement.target, statement.target)
                case _:
                    everything |= self._record_uses(statement, statement)
                    continue
            self.assigned_in[statement] = assigned = assigned | self._record_block(statement.body)
            everything |= assigned | self._record_block(statement.orelse)
        return everything

    def _record_uses(self, key: ast.AST, root: ast.AST) -> int:
        """Files under `key` what `root` reads and overwrites, and gives all that it may assign."""
        read: list[str] = []
        overwritten: list[str] = []
        maybe_assigned: list[str] = []
        pending = [root]
        while pending:
            match node := pending.pop():
                case ast.Name():
                    (read if isinstance(node.ctx, ast.Load) else overwritten).append(node.id)
                case ast.Constant():
                    pass
                case ast.BinOp():
                    pending += node.left, node.right
                case ast.AugAssign(target=ast.Name(name)):
                    read.append(name)
                    pending += node.target, node.value
                case ast.NamedExpr(ast.Name(name)):
                    maybe_assigned.append(name)
                    pending.append(node.value)
                case ast.AnnAssign(target=target, value=value):
                    pending += (target, value) if value else ()
                case ast.FunctionDef() | ast.Lambda():
                    self.nested[node] = Scope(node)
                    pending += filter(None, (*node.args.defaults, *node.args.kw_defaults))
                    if isinstance(node, ast.FunctionDef):
                        overwritten.append(node.name)
                        pending += node.decorator_list
                case ast.ListComp() | ast.GeneratorExp():
                    inner = self.comprehensions[node] = Scope(_as_function(node), self.name)
                    pending.append(node.generators[0].iter)
                    # It runs within the statement, but a function made in it may run later.
                    read += sorted(inner.free)
                    if inner.nested:
                        self.nested[node] = inner
                case ast.Nonlocal(names):
                    self.nonlocals.update(names)
                case ast.Global(names):
                    self.globals.update(names)
                case _:
                    pending += ast.iter_child_nodes(node)
        self._effects[key] = self._mask(read), self._mask(overwritten)
        return self._effects[key][1] | self._mask(maybe_assigned)

    def _liveness(self, statements: Sequence[ast.stmt], live: int, broken: int, head: int) -> int:
        """What is live before the statements, given what is after them, `break` and `continue`."""
        for statement in reversed(statements):
            after = self.live_after[statement] = live
            read, overwritten = self._effects[statement]
            match statement:
                case ast.If():
                    live = self._liveness(statement.body, after, broken, head)
                    live |= self._liveness(statement.orelse, after, broken, head)
                case ast.For() | ast.While():
                    live = self._loop_liveness(statement, broken, head)
                case ast.Break():
                    live = broken
                case ast.Continue():
                    live = head
                case ast.Return() | ast.Raise():
                    live = ALWAYS
            live = self.live_before[statement] = live & ~overwritten | read
        return live

    def _loop_liveness(self, loop: LoopNode, broken: int, head: int) -> int:
        after = self.live_after[loop]
        so_far = self.live_at_head.get(loop, ALWAYS)
        ended = self._liveness(loop.orelse, after, broken, head)
        live = self._liveness(loop.body, so_far, after, so_far)
        if isinstance(loop, ast.For):
            read, overwritten = self._effects[loop.target]
            live = live & ~overwritten | read | ended
        elif not (isinstance(loop.test, ast.Constant) and loop.test.value):
            live |= self._effects[loop][0] | ended
        self.live_at_head[loop] = live
        return live


def _body_of(node: FunctionNode) -> list[ast.stmt]:
    """The statements, ending in a `return`."""
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return [*node.body, ast.copy_location(ast.Return(None), node)]


def _as_function(node: ComprehensionNode) -> ast.Lambda:
    """A function that assigns and reads the same names as a comprehension does in its own scope."""
    inside = [node.elt, *(clause.iter for clause in node.generators[1:])]
    for clause in node.generators:
        inside += clause.target, *clause.ifs
    body = ast.copy_location(ast.Tuple(inside, ast.Load()), node)
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), body), node)


def _move_assignments_out_of_test(loop: ast.While) -> None:
    """Makes `while (x := f()):` a `while True:`, since a loop's body cannot see its test's values.

    With an `else` that itself leaves an outer loop it stays, and is refused when it is compiled.
    """
    if not any(isinstance(node, ast.NamedExpr) for node in ast.walk(loop.test)):
        return
    inside = (node for statement in loop.orelse for node in ast.walk(statement))
    if not any(isinstance(node, ast.Break | ast.Continue) for node in inside):
        ending = ast.If(loop.test, [ast.Pass()], [*loop.orelse, ast.Break()])
        ending = ast.fix_missing_locations(ast.copy_location(ending, loop.test))
        loop.test = ast.copy_location(ast.Constant(True), loop.test)
        loop.body, loop.orelse = [ending, *loop.body], []
