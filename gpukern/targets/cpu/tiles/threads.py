"""Has one thread call the routines, in a kernel whose threads also do work of their own."""

from __future__ import annotations

import dataclasses

from gpukern.analysis.effects import op_names
from gpukern.errors import Triple
from gpukern.ir import ZERO, Builder, Function, Op, Region, Statement, Value, regions_of, uses_of
from gpukern.ir.nodes import walk
from gpukern.ir.ops import ATOMICS, COLLECTIVES, PURE
from gpukern.passes.editing import with_regions
from gpukern.passes.positions import rank_in_block
from gpukern.tiles.agreement import across_block
from gpukern.types import Array, Space

_OF_EACH_THREAD = frozenset(
    {"thread_index", "global_index", "lane", "print", *ATOMICS, *COLLECTIVES}
)
"""The ops by which threads differ, or show how many they are."""


def elect_leader(function: Function, block: Triple) -> Function:
    """Puts each run of calls between barriers, under a test for the block's first thread.

    A kernel whose threads all do the same is left alone, for `run_alone` to give it one thread.
    """
    if op_names(function).isdisjoint(_OF_EACH_THREAD - {"barrier"}):
        return function
    patterns = across_block(function, block)

    def is_for_leader(statement: Statement) -> bool:
        inside = list(walk(Region((statement,))))
        names = {each.name for each in inside if isinstance(each, Op)}
        if statement.results or "routine" not in names or not names.isdisjoint(_OF_EACH_THREAD):
            return False
        used = (value for each in inside for value in uses_of(each))
        return all(patterns.is_uniform(value) and not _is_private(value) for value in used)

    def split(region: Region) -> Region:
        builder = Builder()
        run: list[Statement] = []

        def flush() -> None:
            if run:
                builder.span = run[0].span
                builder.effect("barrier")
                is_first = builder.op("eq", rank_in_block(builder), ZERO)
                builder.branch(is_first, lambda: builder.statements.extend(run))
                builder.effect("barrier")
                run.clear()

        for each in region.statements:
            if (isinstance(each, Op) and each.name == "routine") or is_for_leader(each):
                run.append(each)
                continue
            if not isinstance(each, Op) or each.name not in PURE:
                flush()
            builder.statements.append(with_regions(each, *map(split, regions_of(each))))
        flush()
        return Region(tuple(builder.statements), region.yields)

    return dataclasses.replace(function, body=split(function.body))


def _is_private(value: Value) -> bool:
    return isinstance(value.type, Array) and value.type.space is Space.PRIVATE
