"""The matrix product, on a matrix unit or by each thread's own multiplications.

Either way the result's layout decides those of the factors: a thread needs the rows of the left
one and the columns of the right one in which it holds results.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from gpukern.analysis.alignment import WIDEST_ACCESS
from gpukern.ir import Arithmetic, Op, Value
from gpukern.ir.matrices import Fragment, MatrixUnit
from gpukern.structs import dataclass
from gpukern.tiles.gpu.barriers import Touch
from gpukern.tiles.gpu.code import Registers, ThreadCode
from gpukern.tiles.gpu.layouts import (
    Layout,
    axis_bits,
    bits_of,
    combinations,
    in_order,
    log2,
    spread,
    union,
)
from gpukern.tiles.gpu.machine import Machine
from gpukern.tiles.gpu.shared_memory import InShared, reader
from gpukern.tiles.gpu.swizzles import WORD_BYTES

_DEEPEST_STEP = 4  # the terms that a round of the portable loop adds to each result

Factor = Registers | InShared


@dataclass(frozen=True)
class Product:
    """With a unit, each layout's first registers are the elements of one fragment.

    Without one, the factors' layouts cover one round of a loop along the inner axis.
    """

    unit: MatrixUnit | None
    left: Layout
    right: Layout
    result: Layout
    skipped: int = 0
    """The bits of the inner index that stay zero, if this is one slice of a longer product."""


# Layouts


def unit_for(op: Op, machine: Machine) -> MatrixUnit | None:
    left, right, total = op.operands
    shape = (*total.tile.shape, right.tile.shape[0])
    for unit in machine.units:
        is_allowed = unit.factor is left.scalar and (
            unit.is_exact or op.attribute is Arithmetic.FAST
        )
        fits = all(map(int.__le__, unit.shape, shape)) and machine.threads % unit.lanes == 0
        if is_allowed and fits:
            return unit
    return None


def _indices(bases: Sequence[tuple[int, int]], columns: int) -> tuple[int, ...]:
    return tuple(row * columns + column for row, column in bases)


def result_layout(op: Op, machine: Machine, keeps_rows: bool) -> Layout:
    """Each thread or warp gets a block that is nearly square, as that needs the fewest loads.

    With `keeps_rows` a warp gets whole rows, as the left factor of another product has them.
    """
    shape, bits = op.value.tile.shape, machine.thread_bits
    rows, columns = axis_bits(shape, 0), axis_bits(shape, 1)
    if unit := unit_for(op, machine):
        threads = list(_indices(unit.c.lanes, shape[1]))
        while len(threads) < bits:
            has_rows, has_columns = (
                len(rows) > log2(unit.shape[0]),
                len(columns) > log2(unit.shape[1]),
            )
            if has_rows and (keeps_rows or len(rows) >= len(columns) or not has_columns):
                threads.append(rows.pop())
            else:
                threads.append(columns.pop() if has_columns else 0)
        return spread(shape, threads)
    across = min(
        max((bits + len(columns) - len(rows)) // 2, bits - len(rows), 0), bits, len(columns)
    )
    widest = WIDEST_ACCESS // op.value.scalar.itemsize if machine.has_vectors else 1
    vector = min(log2(widest), len(columns) - across)
    return in_order(shape, [*columns[vector : vector + across], *rows], bits)


def can_accumulate(unit: MatrixUnit | None, layout: Layout) -> bool:
    if unit is None:
        return True
    lanes, elements = (_indices(each, layout.shape[1]) for each in (unit.c.lanes, unit.c.elements))
    return layout.threads[: len(lanes)] == lanes and set(elements) <= set(layout.registers)


def plan_product(op: Op, machine: Machine, result: Layout, held: Layout) -> Product:
    """`held` is the layout in which the left factor would be computed."""
    (rows, depth), columns = op.operands[0].tile.shape, result.shape[1]
    if (unit := unit_for(op, machine)) is None:
        widest = WIDEST_ACCESS // op.operands[0].scalar.itemsize if machine.has_vectors else 1
        later = depth - min(widest, depth, _DEEPEST_STEP)
        left = spread((rows, depth), [each // columns * depth for each in result.threads])
        right = spread((depth, columns), [each % columns for each in result.threads])
        return Product(None, left.without(later), right.without(later * columns), result)

    warps = result.threads[len(unit.c.lanes) :]
    result = spread(result.shape, result.threads, _indices(unit.c.elements, columns))

    def with_order(inner: dict[int, int]) -> Product:
        def of_left(bases: Sequence[tuple[int, int]]) -> list[int]:
            return [row * depth + inner.get(k, 0) for row, k in bases]

        def of_right(bases: Sequence[tuple[int, int]]) -> list[int]:
            return [inner.get(k, 0) * columns + column for k, column in bases]

        threads = of_left(unit.a.lanes) + [each // columns * depth for each in warps]
        left = spread((rows, depth), threads, of_left(unit.a.elements))
        threads = of_right(unit.b.lanes) + [each % columns for each in warps]
        return Product(
            unit, left, spread((depth, columns), threads, of_right(unit.b.elements)), result
        )

    inner = _inner_order(unit.a, held, depth)
    if inner and (product := with_order(inner)).left.threads == held.threads:
        return product
    return with_order({bit: bit for bit in bits_of(depth - 1)})


def _inner_order(fragment: Fragment, held: Layout, depth: int) -> dict[int, int] | None:
    """The terms of a sum may come in any order: this is the one in which the lanes have them."""
    inner = {k: basis for (_, k), basis in zip(fragment.lanes, held.threads, strict=False) if k}
    if not all(0 < basis < depth for basis in inner.values()):
        return None
    others = (bits_of(depth - 1 & ~union(each)) for each in (inner, inner.values()))
    return inner | dict(zip(*others, strict=True))


# Code


def multiply(
    code: ThreadCode, product: Product, left: Factor, right: Factor, total: Registers
) -> Registers:
    code.touch(*(Touch(x.buffer, writes=False) for x in (left, right) if isinstance(x, InShared)))
    if product.unit is None:
        assert isinstance(left, InShared)
        assert isinstance(right, InShared)
        return _by_threads(code, product, left, right, total)
    readers = (
        reader(code, factor, layout) if isinstance(factor, InShared) else factor.__getitem__
        for factor, layout in ((left, product.left), (right, product.right))
    )
    return _on_unit(code, product, product.unit, tuple(readers), dict(total))


def _on_unit(
    code: ThreadCode,
    product: Product,
    unit: MatrixUnit,
    readers: Sequence[Callable[[int], Value]],
    total: Registers,
) -> Registers:
    depth, columns = product.right.shape
    layouts = product.left, product.right, product.result
    fragments = [
        combinations(layout.registers[: len(fragment.elements)])
        for layout, fragment in zip(layouts, (unit.a, unit.b, unit.c), strict=True)
    ]
    packed, types = WORD_BYTES // unit.factor.itemsize, [unit.total] * unit.c.size

    @functools.cache
    def words(side: int, first: int) -> list[Value]:
        values = [readers[side](first | each) for each in fragments[side]]
        return [code.op("pack", *values[n : n + packed]) for n in range(0, len(values), packed)]

    steps = combinations(x for x in product.left.without(fragments[0][-1]).registers if x < depth)
    corners = sorted(product.result.without(fragments[2][-1]).elements)
    for k in steps:
        for corner in corners:
            row, column = divmod(corner, columns)
            factors = *words(0, row * depth + k), *words(1, k * columns + column)
            elements = [corner | each for each in fragments[2]]
            before = map(total.__getitem__, elements)
            after = code.several("mma", *factors, *before, types=types, attribute=unit)
            total.update(zip(elements, after, strict=True))
    return total


def _by_threads(
    code: ThreadCode, product: Product, left: InShared, right: InShared, total: Registers
) -> Registers:
    (depth, columns), type = product.right.shape, total[0].scalar
    step = product.left.without(-depth).elements
    later = bits_of(depth - len(step) - product.skipped)

    def multiply_add(x: Value, y: Value, addend: Value) -> Value:
        if type.is_float and type not in code.machine.unfused:
            return code.op("fma", x, y, addend)
        return code.op("add", code.op("mul", x, y), addend)

    def part(tile: InShared, layout: Layout, stride: int, number: Value) -> Callable[[int], Value]:
        bases = [tile.swizzle(bit * stride) for bit in later]
        moved = dataclasses.replace(
            tile, flip=code.linear(bases, number), flipped_bits=union(bases)
        )
        read = reader(code, moved, layout)
        return functools.cache(lambda element: code.cast(read(element), type))

    def add_terms(number: Value, sums: Sequence[Value]) -> Sequence[Value]:
        a, b = part(left, product.left, 1, number), part(right, product.right, columns, number)
        places = [divmod(element, columns) for element in total]
        for k in step:
            sums = [
                multiply_add(a(row * depth + k), b(k * columns + column), addend)
                for (row, column), addend in zip(places, sums, strict=True)
            ]
        return sums

    sums = code.repeat(range(1 << len(later)), list(total.values()), add_terms)
    return dict(zip(total, sums, strict=True))
