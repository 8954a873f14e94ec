"""Finds the source lines that make a kernel slow, for a listing to mark."""

from __future__ import annotations

from collections.abc import Iterator

from gpukern.analysis.uniformity import Group, Patterns, classify, row_of
from gpukern.errors import Span, Triple
from gpukern.ir import WARP_SIZE, Function, Op, walk_ops
from gpukern.types import FLOAT64, Pointer, Space

_FAR_MEMORY = Pointer(Space.GLOBAL), Pointer(Space.CONSTANT)


def find_remarks(function: Function, block: Triple | None) -> tuple[tuple[str, Span], ...]:
    """Each "float64", "gather", "scatter" and "bounds check" of a flat, optimised function."""
    lanes = min(block[0] & -block[0], WARP_SIZE) if block else WARP_SIZE
    patterns = classify(function, Group(lanes, row_of(lanes), lambda op: op.name == "load"))
    ops = walk_ops(function.body)
    return tuple(dict.fromkeys((kind, op.span) for op in ops for kind in _kinds(op, patterns)))


def _kinds(op: Op, patterns: Patterns) -> Iterator[str]:
    if any(value.type is FLOAT64 for value in (*op.operands, *op.results)):
        yield "float64"
    if op.name in ("check", "index") and op.site.exception is IndexError:
        yield "bounds check"
    if op.name in ("load", "store") and op.operands[0].type in _FAR_MEMORY:
        pointer, offset, *stored = op.operands
        step, itemsize = patterns[offset].step, (stored or op.results)[0].scalar.itemsize
        if step is None or abs(step) * op.unit > itemsize or not patterns.is_uniform(pointer):
            yield "scatter" if stored else "gather"
