"""Finds the loads that can be copied straight to shared memory, and those that can start early."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from gpukern.ir import ONE, TRUE, ZERO, Constant, Loop, Op, Region, Value, walk_ops
from gpukern.ir.ops import PURE
from gpukern.passes.rewriter import Rewriter
from gpukern.tiles.gpu import accesses
from gpukern.tiles.gpu.arena import Buffer
from gpukern.tiles.gpu.barriers import Touch
from gpukern.tiles.gpu.code import ThreadCode, integer
from gpukern.tiles.gpu.footprints import Footprints
from gpukern.tiles.gpu.layouts import Layout
from gpukern.tiles.gpu.machine import Machine
from gpukern.tiles.gpu.planning import Plan, access_layout
from gpukern.tiles.gpu.shared_memory import InShared
from gpukern.tiles.gpu.swizzles import WORD_BYTES, choose_swizzle
from gpukern.tiles.gpu.windows import Window
from gpukern.types import Array, Space

_LOOK_UPS = frozenset({"index", "load"})
_REPEATABLE = PURE | _LOOK_UPS


def copyable_loads(plan: Plan, machine: Machine) -> set[Op]:
    """Those that feed products, in whole words, with zeros beyond the edges."""
    found = set()
    for op, window in plan.windows.items():
        if op.name == "tile_load" and op.value in plan.readers and window.axis is not None:
            fill, tile = op.operands[-1], op.value.tile
            width = min(window.width, access_layout(tile, window, machine).run(window.axis))
            if _is_zero(fill) and width * tile.element.itemsize >= WORD_BYTES:
                found.add(op)
    return found


def _is_zero(value: Value) -> bool:
    return isinstance(value, Constant) and not value.value and math.copysign(1, value.value) > 0


class Prefetch(NamedTuple):
    loads: list[Op]
    addressing: list[Op]
    """The ops of the body that compute their operands from the counter, in order."""
    touches: list[Touch]


def find_prefetch(loop: Loop, copied: set[Op], footprints: Footprints) -> Prefetch | None:
    """The loop must take all its rounds, and must not write what it loads."""
    if loop.counter is None or loop.test.yields != (TRUE,):
        return None
    written = {each.memory for each in footprints.of(*loop.body.statements) if each.writes}

    def is_known_early(op: Op) -> bool:
        array = op.operands[0].type if op.name in ("load", "tile_load") else None
        if isinstance(array, Array) and array.space not in (Space.GLOBAL, Space.CONSTANT):
            return False
        is_computable = unknown.isdisjoint(op.operands)
        return is_computable and written.isdisjoint(each.memory for each in footprints.of(op))

    unknown, loads, steps = set(loop.carried), [], []
    for statement in loop.body.statements:
        if isinstance(statement, Op) and is_known_early(statement):
            if statement in copied:
                loads.append(statement)
            elif statement.name in _REPEATABLE and not statement.has_tile:
                steps.append(statement)
                continue
        unknown.update(statement.results)
    behind = footprints.dependences.behind
    needed = behind(x for op in loads for x in op.operands)
    addressing = [op for op in steps if not needed.isdisjoint(op.results)]
    indices = (x for op in addressing if op.name in _LOOK_UPS for x in op.operands)
    if loop.counter.index in behind(indices) and any(
        op.name == "check" for op in walk_ops(loop.body)
    ):
        return None  # The check may be what keeps a later round's index in range.
    return Prefetch(loads, addressing, footprints.of(*loads, *addressing)) if loads else None


class Copy(NamedTuple):
    window: Window
    layout: Layout
    """Which thread copies what."""
    tile: InShared


def plan_copy(load: Op, plan: Plan, machine: Machine, stages: int) -> Copy:
    tile, window = load.value.tile, plan.windows[load]
    layout, readings = access_layout(tile, window, machine), plan.readings(load.value)
    swizzle = choose_swizzle(layout, readings, tile.element, machine, window.axis)
    return Copy(window, layout, InShared(Buffer(tile.element, stages * tile.size), swizzle))


class Pipeline:
    """Each load has a ring of `stages` tiles, and a round copies for the one `stages - 1` later.

    One barrier a round then serves twice: this round's tiles have arrived, and all threads have
    finished with those of the round before, which the new copies replace.
    """

    def __init__(
        self, code: ThreadCode, plan: Plan, loop: Loop, prefetch: Prefetch, stages: int
    ) -> None:
        assert loop.counter
        self.code, self.counter, self.prefetch, self.stages = code, loop.counter, prefetch, stages
        self.copies = {op: plan_copy(op, plan, code.machine, stages) for op in prefetch.loads}
        self.buffers = [copy.tile.buffer for copy in self.copies.values()]
        self.touches = [*prefetch.touches, *(Touch(each, writes=True) for each in self.buffers)]

    def start(self) -> Value:
        """Copies for the first rounds, and gives the stage of the very first."""
        self.code.touch(*self.touches)
        for n in range(self.stages - 1):
            self.fetch(self.code.get(self.counter.start), n, integer(n))
        self.code.finish_copies(later_groups=self.stages - 1)
        return ZERO

    def advance(self, stage: Value) -> tuple[dict[Value, InShared], Value]:
        """Begins a round. Gives its tiles, and the stage of the next."""
        code, last = self.code, integer(self.stages - 1)
        code.effect("await_copies", attribute=self.stages - 2)
        code.touch(*self.touches, may_wait=False)
        code.touch(*(Touch(each, writes=False) for each in self.buffers))
        previous = code.op("select", code.op("eq", stage, ZERO), last, code.op("sub", stage, ONE))
        self.fetch(code.get(self.counter.index), self.stages - 1, previous)
        following = code.op("select", code.op("lt", stage, last), code.op("add", stage, ONE), ZERO)
        tiles = {op.value: replace(copy.tile, stage=stage) for op, copy in self.copies.items()}
        return tiles, following

    def fetch(self, index: Value, ahead: int, stage: Value) -> None:
        """Commits a group, which is empty if the loop ends sooner."""
        code = self.code
        stop, step = code.get_all((self.counter.stop, self.counter.step))
        is_rising = code.op("lt", ZERO, step)

        def precedes(x: Value, y: Value) -> Value:
            return code.op("select", is_rising, code.op("lt", x, y), code.op("lt", y, x))

        tests = []
        for _ in range(ahead):
            earlier, index = index, code.op("add", index, step)
            tests.append(precedes(earlier, index))  # It has not wrapped.

        def copy_all() -> None:
            copier = Rewriter()
            copier.values = {**code.values, self.counter.index: index}
            copier.statements = code.statements
            copier.splice(Region(tuple(self.prefetch.addressing)))
            for op, (window, layout, tile) in self.copies.items():
                corner = copier.get_all(op.operands[:-1])
                accesses.copy(code, corner, window, layout, replace(tile, stage=stage))

        code.branch(code.all_of([*tests, precedes(index, stop)]), copy_all, is_likely=True)
        code.effect("commit_copies")
