"""The operator graph: whole-array values that have been asked for and not yet computed."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gpukern.jit.ordering import Order, Shape, dense_strides, normalised, order_of_operands
from gpukern.types import DType

Index = tuple[int | None, ...]
"""For each axis of a value, the axis of a loop nest that walks it; `None` if its extent is 1."""


class Kind(enum.IntEnum):
    """What a node is. The comments say what its `detail` holds."""

    LOAD = enum.auto()  # the strides of the array in its slot
    STORE = enum.auto()  # the same; its operand overwrites that array
    SCALAR = enum.auto()  # nothing; the number in its slot becomes a parameter
    MAP = enum.auto()  # an `Operation`, applied to operands that broadcast
    AXES = enum.auto()  # for each axis of the operand, its place in the result, or `None`
    REDUCE = enum.auto()  # the combining function and the axes, which stay with extent 1
    PARTIAL = enum.auto()  # the same, for each chunk of the operand along a new first axis


class Operation(NamedTuple):
    """A call that a kernel makes for each element. The result is then cast to its node's dtype."""

    name: str
    """As `explain` shows it."""
    function: Any = None
    """Anything that a kernel may call. Without one, the operand is the result."""
    casts: tuple[type | None, ...] = ()
    """If any, the class that each operand is first converted to."""
    constants: tuple[Any, ...] = ()
    """The arguments that follow the operands."""
    item: int | None = None
    """Which result is wanted, of a function that has several."""
    can_fail: bool = False
    weight: int = 1
    """How many additions it counts as, both in compiling and in running."""

    def for_outputs(self, dtypes: Sequence[DType]) -> list[tuple[Operation, DType]]:
        """An operation for each result of the function, with its dtype."""
        if len(dtypes) == 1:
            return [(self, dtypes[0])]
        return [(self._replace(item=item), dtype) for item, dtype in enumerate(dtypes)]


BROADCAST = Operation("broadcast")

Resolution = tuple[Sequence[DType], Sequence[tuple[Operation, DType]]]
"""The dtypes that a ufunc casts its inputs to, and the operation and the dtype of each output."""


class Node:
    """It never changes, and it compares by identity, as a trace makes only one of each."""

    __slots__ = (
        *("detail", "dtype", "inputs", "kind", "operands", "order", "overlaps", "shape", "size"),
        "slot",
    )

    def __init__(
        self,
        kind: Kind,
        detail: Any,
        dtype: DType,
        shape: Shape,
        operands: tuple[Node, ...] = (),
        order: Order = None,
        slot: int = -1,
        overlaps: tuple[tuple[int, bool], ...] = (),
    ) -> None:
        self.kind, self.detail, self.dtype, self.shape = kind, detail, dtype, shape
        self.operands, self.order = operands, order
        self.size = math.prod(shape)
        self.slot = slot
        """Where its array or its number is among the inputs of the trace, or of a run."""
        self.overlaps = overlaps
        """Of a stage's store: the slots that it may overlap, and whether each is the same view."""
        self.inputs: int = 1 << slot if slot >= 0 else 0
        """A bit for each slot that it needs, itself or through its operands."""
        for operand in operands:
            self.inputs |= operand.inputs


def weight_of(kind: Kind, detail: Any) -> int:
    return detail.weight if kind is Kind.MAP else 1


def in_order(roots: Iterable[Node]) -> dict[Node, int]:
    """Numbers all that the roots need, each node after its operands."""
    numbers: dict[Node, int] = {}
    for root in roots:
        if root not in numbers:
            _number(root, numbers)
    return numbers


def _number(node: Node, numbers: dict[Node, int]) -> None:
    for operand in node.operands:
        if operand not in numbers:
            _number(operand, numbers)
    numbers[node] = len(numbers)


def overlaps_of(numbers: dict[Node, int]) -> list[tuple[int, int, bool]]:
    """Each store and load that may share memory, and whether they are the very same view."""
    loads = {node.slot: number for node, number in numbers.items() if node.kind is Kind.LOAD}
    return [
        (number, loads[slot], is_same)
        for node, number in numbers.items()
        for slot, is_same in node.overlaps
        if slot in loads
    ]


def reduced_extents(node: Node) -> Shape:
    return tuple(node.operands[0].shape[axis] for axis in node.detail[1])


def operands_at(node: Node, index: Index, first_inner: int) -> list[tuple[Node, Index]]:
    """The elements that one element is made of. A reduction walks the inner axes of the loops."""
    if node.kind is Kind.AXES:
        return [(node.operands[0], tuple(None if at is None else index[at] for at in node.detail))]
    if node.kind in (Kind.REDUCE, Kind.PARTIAL):
        walked = list(index[1:] if node.kind is Kind.PARTIAL else index)
        for loop, axis in enumerate(node.detail[1], first_inner):
            walked[axis] = loop
        index = tuple(walked)
    return [(operand, _broadcast(operand.shape, index)) for operand in node.operands]


def loop_axes(index: Index) -> set[int]:
    return {axis for axis in index if axis is not None}


def _broadcast(shape: Shape, index: Index) -> Index:
    last = index[len(index) - len(shape) :]
    return tuple(None if extent == 1 else at for extent, at in zip(shape, last, strict=True))


def order_of_result(kind: Kind, detail: Any, shape: Shape, operands: Sequence[Node]) -> Order:
    """NumPy's. It shows in more than speed: it decides whether `y.reshape(-1)` is a view."""
    first = operands[0]
    if kind is Kind.AXES:
        moved = [detail[axis] for axis in first.order or range(len(detail))]
        return normalised(shape, [axis for axis in moved if axis is not None])
    if not any(operand.order for operand in operands):
        return None
    if kind is Kind.PARTIAL:
        return normalised(shape, [0, *(axis + 1 for axis in first.order or ())])
    dense = [(each.shape, dense_strides(each.shape, each.order, 1)) for each in operands]
    return order_of_operands(shape, *dense)
