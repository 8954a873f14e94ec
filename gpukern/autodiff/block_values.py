"""The numbers that the threads of a tile kernel's block hold in common.

A number's adjoint is ordinarily the sum of those that its threads have. A tile op uses the number
once for the whole block, so only one thread takes that share, and a tile's reduction sums those of
all threads. Arithmetic that only tile ops use needs neither: every thread holds its whole adjoint.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from gpukern.analysis.effects import has_tiles
from gpukern.autodiff import rules
from gpukern.autodiff.activity import Activity, reached
from gpukern.autodiff.memories import Memories
from gpukern.ir import ZERO, Builder, Loop, Op, Value, tiles, walk
from gpukern.ir.ops import TILE_REDUCTIONS
from gpukern.passes.positions import rank_in_block


class WholeAdjoints:
    """The floats of which each thread has the whole adjoint, and the passage to and from those."""

    def __init__(self, activity: Activity) -> None:
        self._values = _used_only_by_tiles(activity) if has_tiles(activity.function) else set()

    def from_tile(self, builder: Builder, number: Value, shares: Value) -> Value:
        """What a tile op adds to a number's adjoint, from the share of each element."""
        total = tiles.reduce(builder, "tile_sum", shares, range(shares.tile.ndim))
        return total if number in self._values else _in_first_thread(builder, total)

    def for_threads(self, builder: Builder, value: Value, adjoint: Value) -> Value:
        """The thread's part of an adjoint."""
        return _in_first_thread(builder, adjoint) if value in self._values else adjoint

    def for_op(self, builder: Builder, op: Op, adjoint: Value) -> Value:
        """The adjoint of an op's first result, in the form that the op's rule takes."""
        result = op.results[0]
        if result.is_tile or op.name in rules.DIFFERENTIABLE:
            return adjoint
        if op.name not in TILE_REDUCTIONS:
            return self.for_threads(builder, result, adjoint)
        return adjoint if result in self._values else builder.op("block_sum", adjoint)


def _in_first_thread(builder: Builder, adjoint: Value) -> Value:
    is_first = builder.op("eq", rank_in_block(builder), ZERO)
    return builder.op("select", is_first, adjoint, rules.zero(adjoint))


def _used_only_by_tiles(activity: Activity) -> set[Hashable]:
    """Numbers that arithmetic or control flow connects are all taken, or none of them."""
    neighbours: dict[Hashable, list[Hashable]] = defaultdict(list)
    of_tiles, of_threads = [], []
    for statement in walk(activity.function.body):
        for source, target in activity.flows(statement):
            if not isinstance(source, Value) or not rules.is_float(source) or source.is_tile:
                continue
            if not activity.is_useful(source):
                continue
            name = statement.name if isinstance(statement, Op) else None
            if isinstance(target, Value) and target.is_tile and name != "tile_from_threads":
                of_tiles.append(source)
            elif name is None or name in rules.DIFFERENTIABLE:
                neighbours[source].append(target)
                neighbours[target].append(source)
            else:
                of_threads.append(source)
    return reached(neighbours, of_tiles) - reached(neighbours, of_threads)


def common_values(memories: Memories) -> set[Value]:
    """In a kernel with tiles, the values that all threads compute, and compute alike."""
    if not has_tiles(memories.function):
        return set()
    from gpukern.tiles.agreement import across_block

    assert memories.setting.threads.block
    patterns = across_block(memories.function, memories.setting.threads.block)
    found: set[Value] = set()
    for statement, parents in memories.parents.items():
        if patterns.divergent.isdisjoint((*parents, statement)):
            carried = statement.carried if isinstance(statement, Loop) else ()
            found.update(filter(patterns.is_uniform, (*statement.results, *carried)))
    return found
