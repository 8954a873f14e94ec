"""Finds how much of a product is ever used, so that a block at an edge computes no more.

The rows and columns that lie beyond an array's edge are dead if the result only reaches stores,
element by element. What is in their place does no harm: no op on a tile traps.
"""

from __future__ import annotations

import functools

from gpukern.analysis.dependence import Dependences
from gpukern.ir import Builder, If, Loop, Op, Statement, Value
from gpukern.ir.ops import ELEMENTWISE, PURE
from gpukern.targets.cpu.tiles.windows import reach


def demand(builder: Builder, product: Value, dependences: Dependences) -> list[Value] | None:
    """Builds the number of rows and of columns that are needed, unless all may be."""
    stores = _final_stores(product, dependences)
    if not stores:
        return None
    edges = [
        [(*_root_axis(op.operands[0], axis, dependences), op.operands[1 + axis]) for op in stores]
        for axis in (0, 1)
    ]
    inputs = (x for each in edges for array, _, offset in each for x in (array, offset))
    if not all(_is_fixed(value, dependences) for value in dependences.behind(inputs)):
        return None

    @functools.cache
    def again(value: Value) -> Value:
        if (op := dependences.ops.get(value)) is None:
            return value
        return builder.op(
            op.name, *map(again, op.operands), type=value.type, attribute=op.attribute
        )

    def furthest(edges: list[tuple[Value, int, Value]], length: int) -> Value:
        ends = (reach(builder, again(x), axis, again(y), length).high for x, axis, y in edges)
        return functools.reduce(functools.partial(builder.op, "maximum"), ends)

    return list(map(furthest, edges, product.tile.shape))


def _final_stores(tile: Value, dependences: Dependences) -> list[Op] | None:
    """The writes that a tile reaches, if each element reaches only its own place in them."""
    tiles, stores = [tile], []
    for each in tiles:
        for user in dependences.users.get(each, ()):
            if isinstance(user, Op) and user.name in ("tile_store", "tile_atomic_add"):
                stores.append(user)
            elif following := _successors(each, user):
                tiles += (x for x in following if x not in tiles)
            else:
                return None
    return stores


def _successors(tile: Value, user: Statement) -> list[Value]:
    """The tiles that a statement makes of this one element by element, if it does nothing else."""
    match user:
        case Op(name, operands, results):
            is_start = name == "tile_matmul" and tile not in operands[:2]
            return list(results) if is_start or name in ELEMENTWISE else []
        case If(_, then, otherwise, results):
            rows = zip(results, then.yields, otherwise.yields, strict=True)
            return [result for result, *sources in rows if tile in sources]
        case Loop(_, initial, carried, _, body, results):
            slots = zip(carried, results, initial, body.yields, strict=True)
            return [x for slot in slots if tile in slot[2:] for x in slot[:2]]
    return []


def _root_axis(array: Value, axis: int, dependences: Dependences) -> tuple[Value, int]:
    """An axis of the same extent, in the array of which this is a part. That needs no index."""
    while op := dependences.defined_by(array, "subarray"):
        array, axis = op.operands[0], axis + (axis >= op.axis)
    return array, axis


def _is_fixed(value: Value, dependences: Dependences) -> bool:
    """Whether a step of a computation would give the same anywhere in the kernel."""
    if op := dependences.ops.get(value):
        return op.name in PURE and not op.has_tile
    return value not in dependences.inputs
