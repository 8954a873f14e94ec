"""Refuses a float's bits in dynamic shared memory, which kernels cut into arrays of several types.

Only the run shows where the cuts are. So each store notes the span of the bytes that its block has
written by it, and each read must lie outside the spans of the stores of other types.
"""

from __future__ import annotations

import dataclasses

from gpukern.autodiff.activity import DYNAMIC_SHARED, Activity, element_of
from gpukern.autodiff.refusals import refuse
from gpukern.errors import CompileError
from gpukern.ir import Allocation, Builder, Constant, Function, Op, Region, Value, walk_ops
from gpukern.ir.ops import ACCESSES, ALL_ACCESSES, CONVERGED, WRITES
from gpukern.passes.editing import edit_ops
from gpukern.types import INT32, INT64, UINT8, Array, Scalar, Space, holds_floats

_MIXED = (
    "this reads a part of dynamic shared memory that is also written as {}. A view of a float's "
    "bits has no derivative, and this memory needs one. Give each type a part of its own."
)


def mixed_accesses(activity: Activity) -> list[Op]:
    """Those to the dynamic block, if it is active and they have several types."""
    block, ops = activity.memory(DYNAMIC_SHARED), walk_ops(activity.function.body)
    found = [
        op for op in ops if op.name in ALL_ACCESSES and activity.memory(op.operands[0]) == block
    ]
    is_mixed = len({element_of(op.operands[0]) for op in found}) > 1
    return found if is_mixed and activity.is_active(found[0].operands[0]) else []


def check_types(function: Function, accesses: list[Op]) -> Function:
    if tiled := next((op for op in accesses if op.has_tile), None):
        raise CompileError(
            "a tile in dynamic shared memory has no derivative if that memory holds several types",
            tiled.span,
            "Give the tile's array a constant shape: gk.shared.array(shape, dtype).",
        )
    stores = [op for op in accesses if op.name in WRITES]
    start = Builder(function.span)

    def allocate(element: Scalar, shape: tuple[int] | None) -> Value:
        memory = Allocation(Space.SHARED, element, shape)
        return start.op("allocate", type=Array(element, 1, Space.SHARED), attribute=memory)

    block, spans = allocate(UINT8, None), allocate(INT32, (2 * len(stores),))
    lows = {op: Constant(INT64, 2 * at) for at, op in enumerate(stores)}
    highs = {op: Constant(INT64, 2 * at + 1) for at, op in enumerate(stores)}
    for op in stores:
        start.effect("store", spans, lows[op], Constant(INT32, INT32.limits[1]))
        start.effect("store", spans, highs[op], Constant(INT32, 0))
    start.effect("barrier", attribute=CONVERGED)

    def watch(builder: Builder, op: Op) -> None:
        if op not in accesses:
            return
        own = element_of(op.operands[0])
        low = builder.cast(builder.op("distance", block, _element(builder, op)), INT32)
        high = builder.op("add", low, Constant(INT32, own.itemsize))
        for store in stores if op.results else ():
            other = element_of(store.operands[0])
            if other != own and (holds_floats(own) or holds_floats(other)):
                begins, ends = (builder.op("atomic_load", spans, x[store]) for x in (lows, highs))
                meets = builder.op("lt", begins, high), builder.op("lt", low, ends)
                refuse(builder, builder.op("and", *meets), TypeError, _MIXED.format(other))
        if op in stores:
            builder.op("atomic_min", spans, lows[op], low)
            builder.op("atomic_max", spans, highs[op], high)

    body = edit_ops(function, ACCESSES, watch).body
    return dataclasses.replace(
        function, body=Region((*start.statements, *body.statements), body.yields)
    )


def _element(builder: Builder, access: Op) -> Value:
    """The view with no axes that an access reads or writes."""
    view, *indices = access.operands
    assert isinstance(view.type, Array)
    for ndim, index in zip(reversed(range(view.type.ndim)), indices, strict=False):
        type = Array(element_of(view), ndim, Space.SHARED)
        view = builder.op("subarray", view, index, type=type, attribute=0)
    return view
