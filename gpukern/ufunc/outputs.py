"""Checks how a generalised ufunc writes its outputs, which start uninitialised."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from typing import TypeGuard

import numpy as np

from gpukern import ir
from gpukern.analysis.dependence import Dependences
from gpukern.errors import Advice, CompileError, PrecisionWarning, Span
from gpukern.frontend.syntax.source import source_of
from gpukern.ir.ops import WRITES
from gpukern.types import Array, DType
from gpukern.ufunc.definition import Definition


def refuse_unwritten(definition: Definition, written: Collection[int] | None) -> None:
    """`written` has the positions of the arrays that compiled code may write, if there is any."""
    name, code = definition.name, definition.function.__code__
    try:
        source = source_of(definition.function)
    except CompileError:  # only a function that runs in Python gets here without its source
        return
    nodes = [*ast.walk(source.scope.node)]
    loops = [node for node in nodes if isinstance(node, ast.For | ast.While)]
    for position, output in enumerate(definition.parameters[definition.nin :], definition.nin):
        assert definition.layout is not None
        index = ", ".join("ijklmn"[: len(definition.layout.cores[position])]) or "0"
        hint = f"Store into its elements, as in {output}[{index}] = value."
        uses = [node for node in nodes if _reads(node, output)]
        is_unwritten = not uses if written is None else position not in written
        for assignment in _rebindings(nodes, output):
            around = (loop.lineno for loop in loops if assignment in ast.walk(loop))
            next_line = min(around, default=assignment.lineno)
            if is_unwritten or all(use.lineno < next_line for use in uses):
                problem = f"this gives the name '{output}' a new value, and not the output"
                raise CompileError(problem, source.span(assignment, name), hint)
        if is_unwritten:
            place = Span(code.co_filename, source.scope.node.lineno, function=name)
            raise CompileError(f"'{name}' never writes its output '{output}'", place, hint)


def _reads(node: ast.AST, name: str) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)


def _rebindings(nodes: list[ast.AST], name: str) -> Iterator[ast.stmt]:
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = (part for target in targets for part in ast.walk(target))
            if any(isinstance(x, ast.Name) and x.id == name and not _reads(x, name) for x in parts):
                yield node


def only_updated(definition: Definition, function: ir.Function) -> dict[int, Span]:
    """The outputs whose every store needs their old contents, as `out[0] += x` alone does."""
    dependences = Dependences(function)
    stores = [op for op in ir.walk_ops(function.body) if op.name in WRITES]

    def is_computed(value: ir.Value) -> bool:
        return value in dependences.ops and dependences.ops[value].name != "select"

    def is_update(store: ir.Op, output: ir.Value) -> bool:
        sources = map(dependences.ops.__getitem__, dependences.behind(store.operands, is_computed))
        loaded = (dependences.origins(op.operands[:1]) for op in sources if op.name == "load")
        return {output} in loaded

    found = {}
    for position, output in enumerate(_outputs(definition, function)):
        own = [store for store in stores if output in dependences.origins(store.operands[:1])]
        if own and all(is_update(store, output) for store in own):
            found[position] = own[0].span
    return found


def _outputs(definition: Definition, function: ir.Function) -> dict[ir.Value, str]:
    arrays = [each for each in function.parameters if isinstance(each.type, Array)]
    names = definition.parameters[definition.nin :]
    return dict(zip(arrays[-len(names) :], names, strict=True))


def lossy_stores(definition: Definition, function: ir.Function) -> Iterator[Advice]:
    """Finds fractions and indices stored in an output that merely took the inputs' dtype."""
    dependences = Dependences(function)
    outputs = _outputs(definition, function)
    choices = {
        result: arms
        for statement in ir.walk(function.body)
        if isinstance(statement, ir.If)
        for result, *arms in zip(
            statement.results, statement.then.yields, statement.otherwise.yields, strict=True
        )
    }

    def is_held(value: ir.Value, dtype: DType) -> bool:
        """Whether the value is always a constant or a narrower number that the dtype holds."""
        pending, seen = [value], set()
        while pending:
            each = pending.pop()
            if each in seen or np.can_cast(each.scalar.dtype, dtype):
                continue
            seen.add(each)
            op = dependences.ops.get(each)
            if isinstance(each, ir.Constant):
                with np.errstate(all="ignore"):
                    if np.asarray(each.value).astype(dtype).item() != each.value:
                        return False
            elif op is not None and op.name in ("cast", "select"):
                pending += op.operands[-2:]
            elif each in choices:
                pending += choices[each]
            else:
                return False
        return True

    for store in ir.walk_ops(function.body):
        cast = dependences.ops.get(store.operands[-1]) if store.name == "store" else None
        # A cast that the function spells out has the place of its own expression.
        if cast is None or cast.name != "cast" or cast.span != store.span:
            continue
        source, target = cast.operands[0].scalar, cast.value.scalar
        loses_fraction = source.is_float and not target.is_float
        loses_range = not source.is_float and target.itemsize < 4
        if (loses_fraction or loses_range) and not is_held(cast.operands[0], target.dtype):
            for origin in dependences.origins(store.operands[:1]) & outputs.keys():
                message = (
                    f"{definition.name} stores {source.dtype} values in '{outputs[origin]}', which "
                    f"is {target.dtype}. Give the output a type that holds them, with types= or "
                    f"out=; or, if the loss is meant, cast them with {outputs[origin]}.dtype.type()"
                )
                yield Advice(PrecisionWarning, message, store.span)
