"""Calls and reductions as ordinary launches, on any device. An operand is as `as_operand` gives."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpukern.arrays import DeviceArray
from gpukern.jit import ordering, transfer
from gpukern.jit.foreign import is_instance
from gpukern.jit.ordering import Order
from gpukern.runtime.device import Device
from gpukern.runtime.views import Resident, View, view_of_numpy
from gpukern.ufunc.definition import Definition, DType
from gpukern.ufunc.kernels import FOLD_LENGTH
from gpukern.ufunc.launching import Kernels
from gpukern.ufunc.layout import Shape, elementwise, fit
from gpukern.ufunc.operands import WEAK, can_read, host_array, shape_of, type_of
from gpukern.ufunc.resolution import Casting, TypedLoop, can_cast


@dataclass(frozen=True)
class Place:
    """Where a call runs, and where its results are left: `home` is `None` for the host."""

    device: Device
    home: Device | None
    is_cupy: bool

    @property
    def is_elsewhere(self) -> bool:
        """Whether the call is beyond NumPy's reach."""
        return self.home is not None or self.device.target != "cpu"

    def allocate(self, shape: Shape, dtype: DType, order: Order) -> View:
        if self.home is not None:
            return ordering.allocate(self.home, shape, dtype, order)
        strides = ordering.dense_strides(shape, order, dtype.itemsize) if order else None
        return view_of_numpy(np.ndarray(shape, dtype, strides=strides))

    def present(self, view: View) -> Any:
        """A new result, as the kind of array that the inputs were."""
        if view.device is None:
            array: Any = view.owner
            return array if view.shape else array[()]
        result = DeviceArray(view)
        return sys.modules["cupy"].asarray(result) if self.is_cupy else result


def place_of(device: Device, home: Device | None, operands: Sequence[Any]) -> Place:
    owners = [each.owner for each in operands if isinstance(each, View)]
    is_cupy = bool(owners) and all(is_instance(owner, "cupy", "ndarray") for owner in owners)
    return Place(device, home, is_cupy)


def call(
    definition: Definition,
    kernels: Kernels,
    loop: TypedLoop,
    place: Place,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    where: Any,
    casting: Casting,
) -> list[View]:
    """Gives every output. `where` and each of `outputs` may be `None`."""
    name, nin = definition.name, len(inputs)
    names = definition.operand_names(len(outputs))
    layout = definition.layout or elementwise(nin, len(outputs))
    _check_operands(name, names, loop, inputs, outputs, casting)
    shapes = tuple(None if each is None else shape_of(each) for each in (*inputs, *outputs))
    shape, cores = fit(layout, name, names, shapes, () if where is None else shape_of(where))

    arrays = zip((*inputs, *outputs, where), (*cores, ()), strict=True)
    models = [_stretched(_view(x), shape, core).strides for x, core in arrays if shape_of(x)]
    results = [
        _new_output(place, shape, core, dtype, models) if output is None else _view(output)
        for output, core, dtype in zip(outputs, cores[nin:], loop.outputs, strict=True)
    ]
    if 0 in shape:
        return results
    # The function sees the arrays of a generalised ufunc, so those are converted beforehand.
    written = [
        _copy(view, dtype) if kind is None and view.dtype != dtype else view
        for view, dtype, kind in zip(results, loop.outputs, loop.kinds[nin:], strict=True)
    ]
    read = [
        _input(operand, dtype, kind, written, is_elementwise=not definition.layout)
        for operand, dtype, kind in zip(inputs, loop.inputs, loop.kinds, strict=False)
    ]
    mask = None if where is None else _input(_mask(where), np.dtype(bool), None, written, True)

    operands = [*read, *written, mask]
    views = {
        position: _stretched(operand, shape, cores[position] if position < len(cores) else ())
        for position, operand in enumerate(operands)
        if isinstance(operand, View)
    }
    extents, strides = _merged_axes(shape, list(views.values()), [*views].index(nin))
    for (position, view), outer in zip(views.items(), strides, strict=True):
        core, steps = view.shape[len(shape) :], view.strides[len(shape) :]
        if not core and position < len(cores) and loop.kinds[position] is None:
            core, steps = (1,), (view.dtype.itemsize,)
        operands[position] = _argument(view._replace(shape=extents + core, strides=outer + steps))
    with place.device:
        kernels.broadcasting.forall(extents)(
            loop.kinds, len(extents), tuple(operands[:nin]), tuple(operands[nin:-1]), operands[-1]
        )
    for result, view in zip(results, written, strict=True):
        if view is not result:
            assign(result, view)
    return results


def _new_output(
    place: Place, shape: Shape, core: Shape, dtype: DType, strides: Sequence[Shape]
) -> View:
    """The axes of the loop lie in memory as those of the operands do, and the core's come last."""
    order = ordering.order_of_operands(shape, strides)
    inner = range(len(shape), len(shape) + len(core))
    return place.allocate(shape + core, dtype, order and (*order, *inner))


def reduce(
    definition: Definition,
    kernels: Kernels,
    loop: TypedLoop,
    place: Place,
    array: Any,
    out: Any,
    axis: Any,
    keepdims: bool,
    initial: Any,
    where: Any,
) -> View:
    """A tree: each level folds runs along one axis, the last axis first, so order is kept."""
    source, dtype = _view(array), loop.outputs[0]
    ndim = len(source.shape)
    axes = sorted(range(ndim) if axis is None else normalize_axis_tuple(axis, ndim))
    kept = [position for position in range(ndim) if keepdims or position not in axes]
    shape = tuple(1 if position in axes else source.shape[position] for position in kept)
    if out is not None and _view(out).shape != shape:
        raise ValueError(
            f"{definition.name}.reduce: out has shape {_view(out).shape}, and the result {shape}"
        )
    steps = [source.strides[position] * (position not in axes) for position in kept]
    order = ordering.order_of_operands(shape, [tuple(steps)])
    if source.device is None:
        source = _view(np.asarray(array, dtype))
    mask = None
    if where is not None:
        mask = _view(_mask(where))
        if np.broadcast_shapes(mask.shape, source.shape) != source.shape:
            raise ValueError(
                f"{definition.name}.reduce: where has shape {mask.shape}, which cannot be "
                f"broadcast to {source.shape}"
            )
        mask = _argument(_stretched(mask, source.shape, ()))

    while axes:
        along = axes[-1]
        runs = max(-(-source.shape[along] // FOLD_LENGTH), 1)
        if runs == 1:
            axes.pop()
        extents = (*source.shape[:along], runs, *source.shape[along + 1 :])
        folded = transfer.allocate(place.device, extents, dtype)
        start = identity_as(definition, dtype) if axes else np.asarray(initial, dtype)[()]
        with place.device:
            kernels.folding.forall(extents)(
                loop.kinds, along, _argument(source), mask, start, Resident(folded)
            )
        source, mask = folded, None

    source = source._replace(shape=shape, strides=tuple(source.strides[each] for each in kept))
    if out is None and place.home is place.device and not order:
        return source
    result = place.allocate(shape, dtype, order) if out is None else _view(out)
    assign(result, source)
    return result


def identity_as(definition: Definition, dtype: DType) -> Any:
    """As `astype` converts it, so that -1 has all bits set in an unsigned type too."""
    identity = np.asarray(definition.identity)
    if dtype.kind in "iu" and np.isinf(identity):
        return dtype.type(np.iinfo(dtype).max if identity > 0 else np.iinfo(dtype).min)
    return identity.astype(dtype)[()]


def assign(target: View, source: View) -> None:
    if not target.writable:
        raise ValueError("output array is read-only")
    if target.device is None:
        host_array(target)[...] = transfer.to_host(source)
    else:
        transfer.assign(target, source)


def _check_operands(
    ufunc: str,
    names: Sequence[str],
    loop: TypedLoop,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    casting: Casting,
) -> None:
    for position, (name, operand) in enumerate(zip(names, (*inputs, *outputs), strict=True)):
        if operand is None:
            continue
        source, target = type_of(operand), loop.dtypes[position]
        if position >= len(inputs):
            if not _view(operand).writable:
                raise ValueError(f"{ufunc}: the output '{name}' is read-only")
            source, target = target, _view(operand).dtype
        if not can_cast(source, target, casting):
            raise TypeError(
                f"Cannot cast '{name}' of ufunc '{ufunc}' from {np.dtype(source)} to {target} "
                f"with casting rule '{casting}'"
            )


def _mask(where: Any) -> Any:
    if type_of(where) != np.bool and shape_of(where):
        raise TypeError(f"where must be an array of bools, not of {type_of(where)}")
    return where if isinstance(where, View) else np.asarray(where, bool)


def _input(
    operand: Any, dtype: DType, kind: Any, written: Sequence[View], is_elementwise: bool
) -> Any:
    """A number for the kernel, or a view that no thread writes before another has read it."""
    if kind in WEAK:
        return operand
    if not isinstance(operand, View):
        is_cast_by_kernel = kind and shape_of(operand) and can_read(operand.dtype, dtype)
        array = np.asarray(operand, None if is_cast_by_kernel else dtype)
        if not array.ndim and kind is not None:
            return array[()]
        operand = view_of_numpy(array)
    start, end = operand.span()
    for output in written:
        low, high = output.span()
        is_in_place = is_elementwise and operand[:5] == output[:5]
        if output.device is operand.device and start < high and low < end and not is_in_place:
            return _copy(operand, operand.dtype if kind else dtype)
    return _copy(operand, dtype) if kind is None and operand.dtype != dtype else operand


def _copy(view: View, dtype: DType) -> View:
    if view.device is None:
        return view_of_numpy(host_array(view).astype(dtype))
    return transfer.copy(view, view.device, dtype)


def _view(operand: Any) -> View:
    return operand if isinstance(operand, View) else view_of_numpy(np.asarray(operand))


def _argument(view: View) -> Any:
    return Resident(view) if view.device else host_array(view)


def _stretched(view: View, shape: Shape, core: Shape) -> View:
    rank = len(view.shape) - len(core)
    outer = (
        stride * (size != 1) for size, stride in zip(view.shape[:rank], view.strides, strict=False)
    )
    strides = (*[0] * (len(shape) - rank), *outer, *view.strides[rank:])
    return view._replace(shape=shape + core, strides=strides)


def _merged_axes(shape: Shape, views: Sequence[View], leader: int) -> tuple[Shape, list[Shape]]:
    """As few axes as cover the shape, with the leader's densest last, and each view's strides."""
    axes = [(size, [view.strides[axis] for view in views]) for axis, size in enumerate(shape)]
    merged: list[tuple[int, list[int]]] = []
    for size, strides in sorted(axes, key=lambda axis: -abs(axis[1][leader])):
        if merged and size != 1 and merged[-1][1] == [size * stride for stride in strides]:
            merged[-1] = merged[-1][0] * size, strides
        elif size != 1:
            merged.append((size, strides))
    sizes, columns = zip(*(merged or [(1, [0] * len(views))]), strict=True)
    return sizes, list(zip(*columns, strict=True))
