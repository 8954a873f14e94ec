"""The passes that fit a kernel to JAX. They run before `flatten`, while it still has arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.autodiff.arguments import parameters_of_leaves
from gpukern.autodiff.updates import real_parts
from gpukern.errors import NOWHERE, CompileError
from gpukern.ir import (
    ZERO,
    Call,
    Constant,
    Effect,
    Function,
    If,
    Op,
    Region,
    Statement,
    Value,
    walk_ops,
)
from gpukern.ir.nodes import with_callees
from gpukern.ir.ops import ALL_ACCESSES, EFFECTS
from gpukern.passes.editing import edit
from gpukern.passes.inline import Inliner
from gpukern.passes.positions import check_forall
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.signature import ArrayArgument, ScalarArgument, Signature
from gpukern.types import INT64, Array

_OF_THE_GRID = frozenset({"block_index", "grid_dim", "global_index", "global_size"})


def _keep(rewriter: Rewriter, call: Call) -> Sequence[Value]:
    """A call stays one, so that the helper keeps its rule and need not be inlined."""
    results = tuple(Value(each.type, each.name) for each in call.results)
    rewriter.statements.append(
        Call(call.callee, rewriter.get_all(call.operands), results, call.span)
    )
    return results


class _CallKeeper(Rewriter):
    visit_call = _keep


def load_numbers(function: Function, inner: Signature, outer: Signature) -> Function:
    """Each number of the `inner` signature that is an array in the `outer` is loaded from that."""
    rewriter, parameters = _CallKeeper(), list[Value]()
    rewriter.span = function.span
    leaves = zip(inner.leaves(), outer.leaves(), parameters_of_leaves(function, inner), strict=True)
    for leaf, given, own in leaves:
        if isinstance(leaf.argument, ScalarArgument) and isinstance(given.argument, ArrayArgument):
            parameters.append(cell := Value(Array(given.argument.element, 0), leaf.name))
            for old, part in zip(own, real_parts(rewriter, cell), strict=True):
                rewriter.values[old] = rewriter.cast(rewriter.op("load", part), old.scalar)
        else:
            parameters += own
    rewriter.splice(function.body)
    body = Region(tuple(rewriter.statements))
    return dataclasses.replace(function, parameters=tuple(parameters), body=body)


def add_batch_axis(
    function: Function, inner: Signature, arrays: Container[int], axis: int, blocks: int
) -> Function:
    """As `BatchedBody` says. Each thread takes its own row of the `arrays`, which are leaves."""
    batcher, parameters = _Batcher(inner.forall, axis, blocks), list[Value]()
    batcher.span = function.span
    row = batcher.row()
    for number, own in enumerate(parameters_of_leaves(function, inner)):
        if number in arrays and isinstance(type := own[0].type, Array):
            parameters.append(whole := Value(Array(type.element, type.ndim + 1), own[0].name))
            batcher.values[own[0]] = batcher.op("subarray", whole, row, type=type, attribute=0)
        else:
            parameters += own
    batcher.splice(function.body)
    body = Region(tuple(batcher.statements))
    return dataclasses.replace(function, parameters=tuple(parameters), body=body)


class _Batcher(Inliner):
    """Hides the batch from the ops that ask for a position, and inlines the helpers that do."""

    def __init__(self, forall: int | None, axis: int, blocks: int) -> None:
        super().__init__(may_invoke=False)
        self.forall, self.axis, self.blocks = forall, axis, Constant(INT64, blocks)
        self.asks_position = functools.cache(_asks_position)

    def row(self) -> Value:
        if self.forall:
            return self.op("global_index", attribute=(0, self.forall + 1))
        block = self.position("block_index")
        return block if self.blocks.value == 1 else self.op("floordiv", block, self.blocks)

    def position(self, name: str) -> Value:
        return self.op(name, type=INT64, attribute=self.axis)

    def block(self) -> Value:
        if self.blocks.value == 1:
            return ZERO
        return self.op("mod", self.position("block_index"), self.blocks)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name not in _OF_THE_GRID:
            return super().visit_op(op, operands)
        axis = op.attribute[0] if isinstance(op.attribute, tuple) else op.axis
        if self.forall:
            check_forall(op, self.forall)
            return self.op(op.name, attribute=(axis + 1, self.forall + 1))
        if axis != self.axis:
            return self.copy(op, operands)
        blocks = self.block() if op.name.endswith("index") else self.blocks
        if not op.name.startswith("global"):
            return self.cast(blocks, op.value.scalar)
        threads = self.op("mul", blocks, self.position("block_dim"))
        if op.name == "global_size":
            return threads
        return self.op("add", threads, self.position("thread_index"))

    def visit_call(self, call: Call) -> Sequence[Value]:
        if not self.asks_position(call.callee):
            return _keep(self, call)
        if call.callee.derivative and call.callee.derivative():
            raise CompileError(
                f"under jax.vmap, {call.callee.name} cannot ask for the thread's position, as it "
                "has a rule for its derivative",
                call.span,
                "Pass the position as an argument.",
            )
        return super().visit_call(call)


def _asks_position(function: Function) -> bool:
    """Whether a helper does, or one that it calls, or a user's rule for any of those."""
    functions = with_callees(function)
    for each in functions:
        if each.span is not NOWHERE and each.derivative and (rule := each.derivative()):
            rules = filter(None, (rule.forward, rule.reverse))
            functions += [x for found in rules for x in with_callees(found) if x not in functions]
    ops = walk_ops(*(each.body for each in functions))
    return any(op.name in _OF_THE_GRID for op in ops)


def drop_last_stores(function: Function, discarded: Container[int]) -> Function:
    """Leaves out the stores that nothing reads, to arrays that nobody reads after the launch.

    It takes a reverse kernel, in which a plain access without a barrier is to the thread's own
    element. `discarded` counts the parameters that are arrays, and these overlap no others.
    """
    ops, origins = list(walk_ops(function.body)), Dependences(function).origins
    if any(EFFECTS[op.name] in (Effect.WARP, Effect.BLOCK) for op in ops):
        return function
    arrays = (each for each in function.parameters if isinstance(each.type, Array))
    others = (op for op in ops if op.name in ALL_ACCESSES and op.name not in ("load", "store"))
    roots = {x for at, x in enumerate(arrays) if at in discarded}
    roots -= origins(op.operands[0] for op in others)
    dead: set[Statement] = set()

    def loaded_in(statement: Statement) -> set[Value]:
        inner = walk_ops(Region((statement,)))
        return origins(op.operands[0] for op in inner if op.name == "load")

    def visit(region: Region, unread: set[Value]) -> None:
        for statement in reversed(region.statements):
            match statement:
                case If():
                    visit(statement.then, unread)
                    visit(statement.otherwise, unread)
                case Op("store", [array, *_]) if origins([array]) <= unread:
                    dead.add(statement)
            unread = unread - loaded_in(statement)

    visit(function.body, roots)
    return edit(function, lambda each: [] if each in dead else None) if dead else function
