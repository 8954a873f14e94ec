"""Reduces a tile along an axis: within each thread, then each warp, and then the block.

All the threads that hold an element of the result get the same bits, since it may decide a branch.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from gpukern.ir import ZERO, Arithmetic, Value
from gpukern.tiles.gpu.arena import Buffer
from gpukern.tiles.gpu.barriers import Touch
from gpukern.tiles.gpu.code import InRegisters, ThreadCode, integer
from gpukern.tiles.gpu.layouts import LANE_BITS, projecting
from gpukern.types import FLOAT32

_BITS_AT_ONCE = 5  # so that no thread reads more than 32 partial results in a step
_PARTIAL_BYTES = 8 * 1024
_MOST_UNROLLED_LOADS = 16

_Combine = Callable[[Value, Value], Value]


def reduce(code: ThreadCode, name: str, tile: InRegisters, axis: int) -> InRegisters:
    """`name` is the binary op. The result keeps the axis, with an extent of 1."""
    layout, type = tile.layout, tile.registers[0].scalar
    is_extreme = name in ("minimum", "maximum") and type.is_float
    combine = functools.partial(code.op, name, attribute=Arithmetic.FAST if is_extreme else None)
    commutes = not is_extreme or (type is FLOAT32 and code.machine.orders_zeros)
    shape = (*layout.shape[:axis], 1, *layout.shape[axis + 1 :])
    project = projecting(layout.shape, shape)
    groups = defaultdict(list)
    for element, value in tile.registers.items():
        groups[project(element)].append(value)
    values = [_tree(combine, group) for group in groups.values()]

    distinct = [n for n, basis in enumerate(layout.threads) if basis]
    pending = [n for n in distinct if not project(layout.threads[n])]
    while pending:
        if code.machine.has_shuffles and pending[0] < LANE_BITS:
            bits = pending[:1]
            values = [_across_lanes(code, combine, x, 1 << bits[0], commutes) for x in values]
        else:
            bits = pending[:_BITS_AT_ONCE]
            count = max(_PARTIAL_BYTES // values[0].scalar.itemsize >> len(distinct), 1)
            batches = (values[n : n + count] for n in range(0, len(values), count))
            values = [x for each in batches for x in _across(code, combine, each, distinct, bits)]
        pending, distinct = pending[len(bits) :], [n for n in distinct if n not in bits]
    return InRegisters(layout.mapped(project, shape), dict(zip(groups, values, strict=True)))


def _tree(combine: _Combine, values: Sequence[Value]) -> Value:
    while len(values) > 1:
        values = list(map(combine, values[::2], values[1::2]))
    return values[0]


def _across_lanes(
    code: ThreadCode, combine: _Combine, value: Value, distance: int, commutes: bool
) -> Value:
    pair = value, code.op("shuffle_xor", value, integer(distance))
    if not commutes:  # Of two zeros, a maximum may choose by position.
        is_first = code.op("eq", code.op("and", code.rank(), integer(distance)), ZERO)
        pair = code.op("select", is_first, *pair), code.op("select", is_first, *pair[::-1])
    return combine(*pair)


def _across(
    code: ThreadCode,
    combine: _Combine,
    values: Sequence[Value],
    distinct: Sequence[int],
    bits: Sequence[int],
) -> Sequence[Value]:
    """Combines the values of the threads that differ in `bits`, through shared memory.

    Threads that agree in the `distinct` bits hold the same values, and so share their slots.
    """
    steps = {n: 1 << position for position, n in enumerate(distinct)}
    slots, threads = 1 << len(distinct), range(code.machine.thread_bits)
    buffer = Buffer(values[0].scalar, slots * len(values))
    array = code.shared(buffer.element)

    def places(slot: Value) -> list[Value]:
        first = code.op("add", slot, buffer.start)
        return [code.op("add", first, integer(n * slots)) for n in range(len(values))]

    def read(thread: Value) -> list[Value]:
        group = code.linear(0 if n in bits else steps.get(n, 0) for n in threads)
        slot = code.op("add", group, code.linear((steps[n] for n in bits), thread))
        return [code.op("load", array, index) for index in places(slot)]

    def add(thread: Value, totals: Sequence[Value]) -> list[Value]:
        return list(map(combine, totals, read(thread)))

    code.touch(Touch(buffer, writes=True))
    own = places(code.linear(steps.get(n, 0) for n in threads))
    for index, value in zip(own, values, strict=True):
        code.effect("store", array, index, value)
    code.touch(Touch(buffer, writes=False))
    is_short = len(values) << len(bits) <= _MOST_UNROLLED_LOADS
    return code.repeat(range(1, 1 << len(bits)), read(ZERO), add, unrolled=is_short)
