"""Carries out an op on tiles: by its NumPy reference for each block, or as one wide access."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpukern.ir import OPS, Op
from gpukern.ir.ops import TILE_ACCESSES, TILE_REDUCTIONS
from gpukern.targets.sanitizer.instructions import TileOperation
from gpukern.targets.sanitizer.threads import Threads

if TYPE_CHECKING:
    from gpukern.targets.sanitizer.machine import VirtualMachine

_TAKE_SHAPE = frozenset({"tile_splat", "tile_arange", "tile_broadcast", "tile_reshape"})


def run_on_tiles(
    machine: VirtualMachine, instruction: TileOperation, address: int, threads: Threads
) -> None:
    op, registers, size = instruction.op, machine.registers, machine.batch.block_size
    blocks, ranks = np.divmod(threads, size)
    is_first = np.diff(blocks, prepend=-1) != 0
    leaders, rows = threads[is_first], np.cumsum(is_first) - 1
    operands = [registers.read_each(each, leaders) for each in instruction.operands]
    results: Any
    if op.name == "tile_to_threads":
        registers.write(instruction.result, threads, np.stack(list(operands[0]))[rows, ranks])
        return
    if op.name == "tile_from_threads":
        results = np.zeros((len(leaders), size), op.value.scalar.dtype)
        results[rows, ranks] = registers.read(instruction.operands[0], threads)
    elif op.name in TILE_ACCESSES:
        results = _access(machine, op, machine.tick(address), leaders, operands)
    else:
        results = [_evaluate(op, [each[row] for each in operands]) for row in range(len(leaders))]
    for value in op.results:
        dtype = object if value.is_tile else value.scalar.dtype
        registers.write(instruction.result, threads, np.fromiter(results, dtype)[rows])


def _evaluate(op: Op, operands: Sequence[Any]) -> Any:
    reference = OPS[op.name].reference
    assert reference
    if op.name in _TAKE_SHAPE:
        return reference(*operands, op.value.tile.shape)
    if op.name in TILE_REDUCTIONS:
        return reference(*operands, op.axis)
    if op.name in ("cast", "bitcast"):
        return reference(*operands, op.value.scalar)
    return reference(*operands)


def _access(
    machine: VirtualMachine, op: Op, now: int, leaders: Threads, operands: Sequence[NDArray[Any]]
) -> NDArray[Any]:
    """The tiles that were loaded or stored. These, and the operands, have a row for each block."""
    is_load = op.name == "tile_load"
    shape = (op.value if is_load else op.operands[-1]).tile.shape
    rank, full = len(shape), (len(leaders), *shape)
    numbers, offsets, *axes, last = (each.reshape(-1, *[1] * rank) for each in operands)
    extents, strides, starts = axes[:rank], axes[rank:-rank], axes[-rank:]
    inside = np.ones(full, np.bool_)
    for axis, steps in enumerate(np.indices(shape, sparse=True)):
        index = starts[axis] + steps
        inside &= (index >= 0) & (index < extents[axis])
        offsets = offsets + index * strides[axis]
    tiles = np.broadcast_to(last, full).copy() if is_load else np.stack(list(operands[-1]))
    owners = np.broadcast_to(leaders.reshape(numbers.shape), full)
    for number in np.unique(numbers):
        if (chosen := inside & (numbers == number)).any():
            values = () if is_load else (tiles[chosen],)
            array = machine.arrays[number]
            found = machine.touch(op, array, owners[chosen], now, offsets[chosen], *values)
            if is_load:
                tiles[chosen] = found
    return tiles
