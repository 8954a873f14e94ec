"""Takes arrays apart: each becomes a pointer, an offset, extents and strides, and views vanish."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

from gpukern.analysis.launch import Launch
from gpukern.errors import CompileError, InternalError
from gpukern.ir import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Allocation,
    Arithmetic,
    Constant,
    Function,
    Loop,
    Op,
    Parameter,
    Region,
    Value,
    walk_ops,
)
from gpukern.ir.ops import ACCESSES, ADDRESSES, ARRAYS, ATOMICS, VECTORS
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.signature import ArrayArgument, Leaf, Signature, Word
from gpukern.structs import dataclass
from gpukern.types import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    Complex,
    Field,
    Pointer,
    Space,
    Type,
)

_ACCESSES = ACCESSES | ADDRESSES | {*VECTORS, "load_matrix", "load_matrix_transposed"}


@dataclass(frozen=True)
class _View:
    """Offset and strides count `unit` bytes, and the pointer is aligned to that."""

    pointer: Value
    offset: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    unit: int


def flatten(
    function: Function, signature: Signature | None, launch: Launch, disjoint: bool = False
) -> Function:
    """Parameters become words of the signature's frame, if there is one.

    In a small launch no offset exceeds 32 bits. In a `disjoint` one no written argument overlaps
    another.
    """
    flattener = Flattener(function, signature, launch, disjoint)
    flat = flattener.run(function)
    return flat if signature is None else dataclasses.replace(flat, parameters=())


def _array(type: Type) -> Array:
    if not isinstance(type, Array):
        raise InternalError(f"expected an array, found {type}")
    return type


class Flattener(Rewriter):
    def __init__(
        self, function: Function, signature: Signature | None, launch: Launch, disjoint: bool
    ) -> None:
        super().__init__()
        self.disjoint = disjoint
        self.allocations: dict[Value, Allocation] = {}
        self.views: dict[Value, _View] = {}
        self.single: dict[Value, Value] = {}  # a Python float's float32 twin in the frame
        self.dynamic = Parameter(Pointer(Space.SHARED), "dynamic", None)
        self.dynamic_bytes = Parameter(INT64, "shared_bytes", Word.SHARED_BYTES)
        self.fixed = {**launch.strides, **dict(signature.fixed if signature else ())}
        self.repeated = dict(signature.repeated if signature else ())
        self.sizes: dict[int, Value] = {}
        parameters = iter(function.parameters)
        leaves = signature.leaves() if signature else []
        for leaf in leaves:
            self.receive(leaf, parameters)
        # Arrays that meet after a branch must agree on a unit, so one stray array decides for all.
        self.all_aligned = all(
            leaf.argument.aligned for leaf in leaves if isinstance(leaf.argument, ArrayArgument)
        ) and not any(map(may_misalign, walk_ops(function.body)))
        # A launch is small in the units of its arguments, which says nothing of finer ones.
        self.small = (
            launch.small and self.all_aligned and not any(map(_refines, walk_ops(function.body)))
        )

    def size(self, name: str, word: int) -> Value:
        """An extent or a stride."""
        word = self.repeated.get(word, word)
        if word in self.fixed:
            return Constant(INT64, self.fixed[word])
        return self.sizes.setdefault(word, Parameter(INT64, name, word))

    def receive(self, leaf: Leaf, parameters: Iterator[Value]) -> None:
        argument, name, word = leaf.argument, leaf.name, leaf.word
        if isinstance(argument, ArrayArgument):
            axes = range(argument.ndim)
            shape = [self.size(f"{name}.shape{n}", word + 1 + n) for n in axes]
            strides = [self.size(f"{name}.stride{n}", word + 1 + argument.ndim + n) for n in axes]
            if argument.unit_axis is not None:
                step = argument.element.itemsize // argument.unit
                strides[argument.unit_axis] = Constant(INT64, step)
            pointer = Parameter(Pointer(Space.GLOBAL), name, word)
            view = _View(pointer, ZERO, tuple(shape), tuple(strides), argument.unit)
            self.views[next(parameters)] = view
            return
        parts = 2 if isinstance(argument.type, Complex) else 1
        for part in range(parts):
            old, first = next(parameters), word + part * argument.words // parts
            is_twin = argument.weak and old.type is FLOAT32
            new = self.values[old] = Parameter(old.type, name, first + is_twin)
            if argument.weak and old.type is FLOAT64:
                self.single[new] = Parameter(FLOAT32, name, first + 1)

    # Arrays as results of control flow

    def unit_of(self, array: Array) -> int:
        return array.element.alignment if self.all_aligned else 1

    def spread(self, values: Iterable[Value]) -> list[Value]:
        parts: list[Value] = []
        for value in values:
            if isinstance(value.type, Array):
                view = self.rescale(self.views[value], self.unit_of(value.type))
                parts += view.pointer, view.offset, *view.shape, *view.strides
            else:
                parts.append(self.get(value))
        return parts

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        """`new` holds each array in parts, as `spread` gives it."""
        rest = iter(new)
        for value in old:
            if isinstance(array := value.type, Array):
                pointer, offset, *axes = (next(rest) for _ in range(2 + 2 * array.ndim))
                shape, strides = tuple(axes[: array.ndim]), tuple(axes[array.ndim :])
                self.views[value] = _View(pointer, offset, shape, strides, self.unit_of(array))
            else:
                self.values[value] = next(rest)

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.splice(region)
        return self.spread(region.yields)

    def entering(self, loop: Loop) -> Sequence[Value]:
        return self.spread(loop.initial)

    # Ops

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name in _ACCESSES:
            return self.access(op, operands)
        if op.name == "copy_async":
            return self.copy_async(op, operands)
        if op.name == "cast" and op.value.type is FLOAT32 and operands[0] in self.single:
            return self.single[operands[0]]
        if op.name == "select" and isinstance(op.value.type, Array):
            pairs = zip(self.spread(op.operands[1:2]), self.spread(op.operands[2:]), strict=True)
            self.bind(op.results, [self.op("select", operands[0], *pair) for pair in pairs])
            return None
        if op.name not in ARRAYS:
            return self.copy(op, operands)
        if op.name == "allocate":
            self.views[op.value] = self.allocate(op.allocation)
            return None
        view = self.views[op.operands[0]]
        if op.name == "extent":
            return view.shape[op.axis]
        if op.name == "stride":
            return self.op("mul", view.strides[op.axis], Constant(INT64, view.unit))
        if op.name == "may_share":
            return TRUE if self.may_share(view, self.views[op.operands[1]]) else FALSE
        if op.name == "distance":
            return self.distance(view, self.views[op.operands[1]])
        self.views[op.value] = self.derive(op, view, operands[1:])
        return None

    def may_share(self, left: _View, right: _View) -> bool:
        pointers = left.pointer, right.pointer
        first, second = (self.allocations.get(each, each) for each in pointers)
        if first is second or pointers[0].type != pointers[1].type:
            return first is second
        if not all(isinstance(each, Allocation | Parameter) for each in (first, second)):
            return True  # It is chosen at run time.
        return pointers[0].type == Pointer(Space.GLOBAL) and not self.disjoint

    def distance(self, left: _View, right: _View) -> Value:
        pointers = left.pointer, right.pointer
        first, second = (self.op("mul", x.offset, Constant(INT64, x.unit)) for x in (left, right))
        gap = self.op("sub", second, first)
        if len({self.allocations.get(each, each) for each in pointers}) == 1:
            return gap
        if pointers[0].type == Pointer(Space.PRIVATE):
            raise CompileError(
                "this store may overlap a local array that is chosen at run time",
                self.span,
                "Write a `for` loop that copies the elements in the order you need.",
            )
        first, second = (self.op("address", each, ZERO, attribute=1) for each in pointers)
        return self.op("add", gap, self.op("sub", second, first))

    def access(self, op: Op, operands: tuple[Value, ...]) -> Built:
        view = self.views[op.operands[0]]
        indices, values = operands[1 : 1 + len(view.shape)], operands[1 + len(view.shape) :]
        array = _array(op.operands[0].type)
        if op.name in ATOMICS and view.unit < array.element.itemsize:
            raise CompileError(
                "an atomic operation needs an array whose elements are aligned",
                op.span,
                "Use an aligned array: not a packed record's field, nor a view of smaller items.",
            )
        # For indices in range every partial sum is the offset of some element, so none can wrap.
        offset = self.offset(view, indices, Arithmetic.NO_WRAP)
        return self.copy(
            dataclasses.replace(op, attribute=view.unit), (view.pointer, offset, *values)
        )

    def offset(self, view: _View, indices: Sequence[Value], flag: Arithmetic | None) -> Value:
        type = INT64 if view.pointer.type == Pointer(Space.GLOBAL) and not self.small else INT32
        offset = self.cast(view.offset, type)
        for pair in zip(indices, view.strides, strict=True):
            term = self.op("mul", *(self.cast(factor, type) for factor in pair), attribute=flag)
            offset = self.op("add", offset, term, attribute=flag)
        return offset

    def copy_async(self, op: Op, operands: tuple[Value, ...]) -> Built:
        """Both arrays have one unit. The source's offset may wrap where nothing is read."""
        to = self.views[op.operands[0]]
        second = 1 + len(to.shape)
        source = self.views[op.operands[second]]
        place = self.offset(to, operands[1:second], Arithmetic.NO_WRAP)
        offset = self.offset(source, operands[second + 1 : -2], None)
        places = to.pointer, place, source.pointer, offset
        return self.copy(dataclasses.replace(op, attribute=source.unit), (*places, *operands[-2:]))

    def allocate(self, allocation: Allocation) -> _View:
        itemsize, unit = allocation.element.itemsize, allocation.element.alignment
        if allocation.shape is None:
            extent = self.op("floordiv", self.dynamic_bytes, Constant(INT64, itemsize))
            return _View(self.dynamic, ZERO, (extent,), (Constant(INT64, itemsize // unit),), unit)
        pointer = self.op("allocate", type=Pointer(allocation.space), attribute=allocation)
        pointer.name = allocation.name
        self.allocations[pointer] = allocation
        return _View(pointer, ZERO, *_dense(allocation.shape, itemsize // unit), unit)

    def advance(self, view: _View, index: Value, axis: int) -> Value:
        return self.op("add", view.offset, self.op("mul", index, view.strides[axis]))

    def rescale(self, view: _View, unit: int) -> _View:
        if unit == view.unit:
            return view
        if unit > view.unit:
            raise InternalError("an array is less aligned than its type was taken to be")
        factor = Constant(INT64, view.unit // unit)
        offset, *strides = (self.op("mul", each, factor) for each in (view.offset, *view.strides))
        return _View(view.pointer, offset, view.shape, tuple(strides), unit)

    def derive(self, op: Op, view: _View, operands: Sequence[Value]) -> _View:
        element = _array(op.value.type).element
        shape, strides = list(view.shape), list(view.strides)
        offset, unit = view.offset, view.unit
        match op.name, op.attribute:
            case "subarray", int(axis):
                offset = self.advance(view, operands[0], axis)
                del shape[axis], strides[axis]
            case "slice", int(axis):
                start, shape[axis], step = operands
                offset = self.advance(view, start, axis)
                strides[axis] = self.op("mul", strides[axis], step)
            case "strided", _:
                shape.append(operands[0])
                strides.append(self.op("floordiv", operands[1], Constant(INT64, unit)))
            case "permute", tuple(axes):
                shape = [ONE if axis is None else shape[axis] for axis in axes]
                strides = [ZERO if axis is None else strides[axis] for axis in axes]
            case "field", Field() as field:
                view = self.rescale(view, unit := math.gcd(unit, element.alignment, field.offset))
                offset = self.op("add", view.offset, Constant(INT64, field.offset // unit))
                inner_shape, inner_strides = _dense(field.shape, element.itemsize // unit)
                shape, strides = [*shape, *inner_shape], [*view.strides, *inner_strides]
            case _:
                view = self.rescale(view, unit := math.gcd(unit, element.alignment))
                offset, strides = view.offset, list(view.strides)
                old_size = _array(op.operands[0].type).element.itemsize
                if old_size != element.itemsize:
                    nbytes = self.op("mul", shape[-1], Constant(INT64, old_size))
                    shape[-1] = self.op("floordiv", nbytes, Constant(INT64, element.itemsize))
                    strides[-1] = Constant(INT64, element.itemsize // unit)
        return _View(view.pointer, offset, tuple(shape), tuple(strides), unit)


def _dense(shape: Sequence[int], step: int) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """The extents and strides of a C-ordered array."""
    strides = (step * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return tuple(Constant(INT64, n) for n in shape), tuple(Constant(INT64, n) for n in strides)


def may_misalign(op: Op) -> bool:
    if op.name not in ("field", "reinterpret"):
        return False
    offset = op.attribute_as(Field).offset if op.name == "field" else 0
    guaranteed = math.gcd(_array(op.operands[0].type).element.alignment, offset)
    return guaranteed < _array(op.value.type).element.alignment


def _refines(op: Op) -> bool:
    if op.name not in ("field", "reinterpret"):
        return False
    old, new = _array(op.operands[0].type), _array(op.value.type)
    return old.space is Space.GLOBAL and new.element.alignment < old.element.alignment
