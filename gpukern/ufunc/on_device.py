"""Calls and reductions as ordinary launches, on any device. Operands are from `as_operand`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpukern.arrays import DeviceArray, memory
from gpukern.arrays.memory import WEAK, Array, type_of, view_of
from gpukern.jit import ordering
from gpukern.jit.kernel import Kernel
from gpukern.jit.ordering import Extent, Shape, broadcast
from gpukern.runtime import recording
from gpukern.runtime.device import Device
from gpukern.runtime.views import View
from gpukern.types import DType
from gpukern.ufunc.definition import Definition
from gpukern.ufunc.layout import elementwise, fit
from gpukern.ufunc.operands import as_mask, can_read, shape_of
from gpukern.ufunc.resolution import Casting, TypedLoop, can_cast
from gpukern.ufunc.results import as_seen_by_function

if TYPE_CHECKING:
    from gpukern.algorithms.reduce import Reducer


def call(
    definition: Definition,
    kernel: Kernel,
    loop: TypedLoop,
    home: Device | None,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    where: Any,
    casting: Casting,
) -> list[Array]:
    """Runs on the current device, and gives every output. A missing one is made on `home`."""
    name, nin = definition.name, len(inputs)
    names = definition.operand_names(len(outputs))
    layout = definition.layout or elementwise(nin, len(outputs))
    _check_operands(name, names, loop, inputs, outputs, casting)
    shapes = tuple(None if each is None else shape_of(each) for each in (*inputs, *outputs))
    shape, cores = fit(layout, name, names, shapes, shape_of(where))
    cores = (*cores, ())

    arrays = zip((*inputs, *outputs, where), cores, strict=True)
    ranks = [(x, x.ndim - len(core)) for x, core in arrays if shape_of(x)]
    order = ordering.order_of_operands(shape, *((x.shape[:n], x.strides[:n]) for x, n in ranks))
    results = list(outputs)
    for position, dtype in enumerate(loop.outputs):
        if results[position] is None:  # The axes of its core come last in memory.
            whole = shape + cores[nin + position]
            axes = order and (*order, *range(len(shape), len(whole)))
            results[position] = memory.allocate(home, whole, dtype, axes)
    if 0 in shape:
        return results

    written = [*map(as_seen_by_function, results, loop.outputs)] if definition.layout else results
    views = [*map(view_of, written)]
    read = [
        _input(operand, dtype, kind, views, is_elementwise=not definition.layout)
        for operand, dtype, kind in zip(inputs, loop.inputs, loop.kinds, strict=False)
    ]
    mask = None if where is None else _input(as_mask(where), np.dtype(bool), None, views, True)
    if home and recording.capturing():
        if any(view.device is None for view in views):
            recording.announce_host_result()
        *read, mask = (_recordable(each, home) for each in (*read, mask))
    _launch(kernel, loop, shape, cores, [*read, *views, mask])
    for result, array in zip(results, written, strict=True):
        if array is not result:
            result[...] = array
    return results


def reduce(
    name: str,
    reducer: Reducer,
    home: Device | None,
    array: Array,
    out: Array | None,
    axis: Any,
    keepdims: bool,
    initial: Any,
    where: Any,
) -> Array:
    """Runs on the current device, in the dtype of `initial`. The array is not empty."""
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    kept = (position for position in range(array.ndim) if keepdims or position not in axes)
    shape = tuple(1 if position in axes else array.shape[position] for position in kept)
    if out is not None and out.shape != shape:
        raise ValueError(f"{name}: out has shape {out.shape}, and the result {shape}")
    mask = None if where is None else as_mask(where)
    if np.broadcast_shapes(shape_of(mask), array.shape) != array.shape:
        raise ValueError(
            f"{name}: where has shape {shape_of(mask)}, which cannot be broadcast to {array.shape}"
        )
    if isinstance(array, np.ndarray):
        array = np.asarray(array, initial.dtype)
    elif not can_read(array.dtype, initial.dtype):
        array = array.astype(initial.dtype)
    result = reducer.reduce(array, axes, initial, home, keepdims, mask)
    if out is not None:
        out[...] = result
    return result


def _recordable(operand: Any, device: Device) -> Any:
    is_on_host = isinstance(operand, View) and operand.device is None
    return recording.constant(operand, device) if is_on_host else operand


def _launch(
    kernel: Kernel, loop: TypedLoop, shape: Shape, cores: Sequence[Shape], operands: list[Any]
) -> None:
    """`operands` are the inputs, the outputs and the mask. Those that are arrays are views."""
    nin = len(loop.inputs)
    views = {
        position: broadcast(operand, shape + cores[position])
        for position, operand in enumerate(operands)
        if isinstance(operand, View)
    }
    extents, strides = ordering.merged_axes(shape, [*views.values()], leader=[*views].index(nin))
    for (position, view), outer in zip(views.items(), strides, strict=True):
        core, steps = cores[position], view.strides[len(shape) :]
        if not core and position < len(loop.kinds) and loop.kinds[position] is None:
            core, steps = (1,), (view.dtype.itemsize,)
        merged = view._replace(shape=extents + core, strides=outer + steps)
        operands[position] = memory.array_of(merged)
    inputs, outputs, mask = tuple(operands[:nin]), tuple(operands[nin:-1]), operands[-1]
    kernel.forall(extents)(loop.kinds, len(extents), inputs, outputs, mask)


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
            if not view_of(operand).writable:
                raise ValueError(f"{ufunc}: the output '{name}' is read-only")
            source, target = target, operand.dtype
        if not can_cast(source, target, casting):
            raise TypeError(
                f"Cannot cast '{name}' of ufunc '{ufunc}' from {np.dtype(source)} to {target} "
                f"with casting rule '{casting}'"
            )


def _input(
    operand: Any, dtype: DType, kind: Any, written: Sequence[View], is_elementwise: bool
) -> Any:
    """A number for the kernel, or a view that no thread writes before another has read it."""
    if kind in WEAK:
        return operand
    if not isinstance(operand, DeviceArray):
        is_cast_by_kernel = kind and shape_of(operand) and can_read(operand.dtype, dtype)
        operand = np.asarray(operand, None if is_cast_by_kernel else dtype)
        if not operand.ndim and kind is not None:
            return operand[()]
    view, wanted = view_of(operand), operand.dtype if kind else dtype
    is_overwritten = any(
        Extent.of(view).meets(Extent.of(output))
        for output in written
        if not (is_elementwise and ordering.identity_of(view) == ordering.identity_of(output))
    )
    return view_of(operand.astype(wanted)) if is_overwritten or view.dtype != wanted else view
