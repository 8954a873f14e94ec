"""Shows that all threads of a block reach each op on tiles together, with the same operands."""

from __future__ import annotations

import math

from gpukern.analysis.uniformity import UNIFORM, VARYING, Group, Patterns, classify
from gpukern.errors import CompileError, Triple
from gpukern.ir import WARP_SIZE, Function, If, Loop, Op, Value, regions_of, walk, walk_ops
from gpukern.ir.ops import TILE_ACCESSES
from gpukern.signature import Signature
from gpukern.types import Array, Space

_SOURCES = (
    "Compute it from gk.blockIdx, arguments, and what is loaded at such indices; not from "
    "gk.threadIdx, gk.grid, an atomic or a local array."
)


def require_agreement(function: Function, signature: Signature) -> None:
    """Raises `CompileError` where that cannot be shown. The function has tiles, and no calls."""
    first = next(op for op in walk_ops(function.body) if op.has_tile)
    patterns = across_block(function, _require_block(first, signature))
    for statement in walk(function.body):
        if isinstance(statement, Op):
            if statement.has_tile and statement.name != "tile_from_threads":
                _require_same_operands(statement, patterns)
        elif isinstance(statement, If | Loop) and statement in patterns.divergent:
            _require_no_tiles(statement)


def across_block(function: Function, block: Triple) -> Patterns:
    """Which values all threads of a block share, before `flatten`. Tiles are among them."""
    x, y, z = (UNIFORM if extent == 1 else VARYING for extent in block)
    return classify(function, Group(0, (x, y, z), _reads_common_memory))


def _reads_common_memory(op: Op) -> bool:
    """Threads that load one element get one value, unless the kernel has a race."""
    if op.name not in ("load", "tile_load"):
        return False
    array = op.operands[0].type
    return isinstance(array, Array) and array.space not in (Space.PRIVATE, Space.TEMPORARY)


def _require_block(op: Op, signature: Signature) -> Triple:
    hint = "Launch it as kern[grid, 128](...), with a block for each tile of the result."
    if signature.forall is not None:
        problem = "forall cannot run a kernel that uses tiles: it chooses the blocks itself"
        raise CompileError(problem, op.span, hint)
    assert signature.block  # The front end makes no tile without one.
    if (threads := math.prod(signature.block)) % WARP_SIZE:
        problem = f"tiles need a block that is a multiple of {WARP_SIZE} threads, not {threads}"
        raise CompileError(problem, op.span, f"{hint} The block need not match a tile's shape.")
    return signature.block


def _require_same_operands(op: Op, patterns: Patterns) -> None:
    for position, operand in enumerate(op.operands):
        if operand.is_tile or patterns.is_uniform(operand):
            continue
        role, hint = _role(op, position), _SOURCES
        if role == "number":
            hint += " For a tile of each thread's number, use gk.tile.from_threads(x)."
        subject = f"the {role} '{operand.name}'" if _has_name(operand) else f"the {role}"
        problem = f"{subject} in this tile operation may differ between the threads of a block"
        raise CompileError(problem, op.span, hint)


def _role(op: Op, position: int) -> str:
    if op.name in TILE_ACCESSES:
        return "array" if not position else "offset" if position < len(op.operands) - 1 else "fill"
    return "condition" if (op.name, position) == ("select", 0) else "number"


def _has_name(value: Value) -> bool:
    return value.name.isidentifier()


def _require_no_tiles(statement: If | Loop) -> None:
    op = next((op for op in walk_ops(*regions_of(statement)) if op.has_tile), None)
    if op is None and not any(each.is_tile for each in statement.results):
        return
    kind = "branch" if isinstance(statement, If) else "loop"
    raise CompileError(
        "all threads of a block must reach a tile operation together, but they may part at the "
        f"{kind} on line {statement.span.line}",
        (op or statement).span,
        f"Its condition must be the same in all threads. {_SOURCES} Loads and stores of tiles "
        "need no test for an array's edge.",
    )
