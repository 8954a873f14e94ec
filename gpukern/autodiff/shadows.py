"""The shadows of the memory that a kernel owns."""

from __future__ import annotations

import dataclasses

from gpukern.ir import ONE, ZERO, Allocation, Builder, Constant, Op, Value
from gpukern.types import INT64, UINT8, Array, Space


class Shadows:
    def __init__(self) -> None:
        self._allocations: dict[Allocation, Allocation] = {}

    def allocate(self, builder: Builder, op: Op) -> Value:
        """The shadow of what an `allocate` of a fixed shape gives. It is not initialised."""
        own = op.allocation
        name = own.name and f"{own.name}'"
        shadow = self._allocations.setdefault(own, dataclasses.replace(own, name=name))
        return builder.define("allocate", (), Value(op.value.type, name), shadow)


def dynamic_shared(builder: Builder, op: Op) -> tuple[Value, Value]:
    """What an `allocate` of the dynamic block gives in a derived kernel, and its shadow.

    That kernel's block is the original one padded to 16 bytes, and then the shadow.
    """

    def compute(name: str, value: Value, number: int) -> Value:
        return builder.op(name, value, Constant(INT64, number))

    in_bytes = Allocation(Space.SHARED, UINT8, None)
    block = builder.op("allocate", type=Array(UINT8, 1, Space.SHARED), attribute=in_bytes)
    total = builder.op("extent", block, attribute=0)
    padded = compute("mul", compute("floordiv", compute("add", total, 31), 32), 16)
    itemsize = op.allocation.element.itemsize
    length = compute("floordiv", builder.op("sub", total, padded), itemsize)
    whole = builder.op("allocate", type=op.value.type, attribute=op.allocation)
    own = builder.op("slice", whole, ZERO, length, ONE, attribute=0)
    # Going through a view of bytes would lose the alignment that atomics need.
    pair = Array(op.allocation.element, 2, Space.SHARED)
    both = builder.op("strided", own, Constant(INT64, 2), padded, type=pair)
    return own, builder.op("subarray", both, ONE, type=op.value.type, attribute=1)
