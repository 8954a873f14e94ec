"""The routine for a matrix product: a register-blocked micro-kernel, in two loops over the result.

The micro-kernel keeps a few rows of a few vectors in registers. For each step along the inner axis
it loads those vectors of the right factor, and broadcasts one element a row of the left.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gpukern.ir import Arithmetic, Value
from gpukern.targets.cpu.processor import Processor
from gpukern.targets.cpu.tiles.expressions import Expression
from gpukern.targets.cpu.tiles.places import COLUMN, ROW, Place
from gpukern.targets.cpu.tiles.routines import Routine
from gpukern.targets.cpu.tiles.streams import Prefetcher, Stream

_MOST_ROWS = 12


class Product(NamedTuple):
    """`result = start + left @ right`. Each expression has the axes of its own matrix."""

    left: Expression
    right: Expression
    start: Expression
    result: Place
    demand: Sequence[Value] | None
    """The rows and columns beyond which the result is never used."""


def blocking(cpu: Processor, columns: int, lanes: int) -> tuple[int, int]:
    """The most rows of the micro-kernel, and its vectors in each: 6 by 2 on AVX2.

    Besides the sums, registers hold a row of the right factor, an element, and maybe a product.
    """
    vectors = min(columns // lanes, cpu.vector_registers // 8)
    rows = (cpu.vector_registers - vectors - 2) // vectors
    return min(rows - rows % 2, _MOST_ROWS), vectors


def split_rows(rows: int, most: int) -> list[range]:
    """Bands of `most` rows, and then one or two of nearly as many: 32 is 4 * 6 + 2 * 4.

    A band of just two would wait for its own sums.
    """
    if rows <= most:
        return [range(0, rows, rows)]
    rest = rows % most
    if not rest:
        return [range(0, rows, most)]
    height = rest
    if 2 * rest < most:
        rest += most
        height = rest // 2
    bands = range(0, rows - rest, most), range(rows - rest, rows, height)
    return [each for each in bands if each]


def build_product(
    routine: Routine, cpu: Processor, product: Product, streams: list[Stream]
) -> None:
    """A strip of the right factor stays in the first cache, while the left one passes by."""
    rows, columns = product.result.type.shape
    most, vectors = blocking(cpu, columns, routine.lanes)
    strips, bands = range(0, columns, vectors * routine.lanes), split_rows(rows, most)
    bottom, right = map(routine.take, product.demand) if product.demand else (None, None)
    prefetcher = Prefetcher(routine, streams, strips, bands[0])

    def block(band: range, column: Value, row: Value) -> None:
        if band is bands[0]:
            prefetcher.step(column, row)
        _micro_kernel(
            routine,
            product,
            [routine.shift(row, n) for n in range(band.step)],
            [routine.shift(column, n * routine.lanes) for n in range(vectors)],
        )

    def strip(column: Value) -> None:
        for band in bands:
            routine.repeat(band, functools.partial(block, band, column), stop=bottom)

    routine.repeat(strips, strip, stop=right)


def _micro_kernel(
    routine: Routine, product: Product, rows: Sequence[Value], columns: Sequence[Value]
) -> None:
    """It is not unrolled, since LLVM would then load several steps at once, and spill the sums."""
    depth = product.left.root.tile.tile.shape[1]
    mode = Arithmetic.CONTRACT if product.result.type.element.is_float else None

    def element(matrix: Expression, *indices: Value) -> Value:
        pairs = zip(matrix.root.axes, indices, strict=True)
        point = {axis: index for axis, index in pairs if axis is not None}
        return matrix.evaluate(routine, point)[matrix.root]

    def step(k: Value, *sums: Value) -> list[Value]:
        rights = [element(product.right, k, column) for column in columns]
        lefts = (element(product.left, row, k) for row in rows)
        terms = (routine.op("mul", x, y, attribute=mode) for x in lefts for y in rights)
        return [routine.op("add", *x, attribute=mode) for x in zip(sums, terms, strict=True)]

    points = [(row, column) for row in rows for column in columns]
    starts = [element(product.start, *point) for point in points]
    totals = routine.repeat(range(depth), step, starts)
    for (row, column), total in zip(points, totals, strict=True):
        routine.store(routine.grid(product.result), {ROW: row, COLUMN: column}, total)
