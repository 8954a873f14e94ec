"""A loop as a real NumPy ufunc, whose inner loop is the native function of `inner_loop.py`."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.core.subset import LARGEST, Packed, pointer
from gpukern.core.versions import Requirements
from gpukern.drivers.native import load_native, python_callable
from gpukern.errors import CompileError, KernelError
from gpukern.jit import devices
from gpukern.jit.geometry import Geometry
from gpukern.jit.launch import failure_raiser, run_program
from gpukern.jit.versions import build
from gpukern.locks import compiler_lock
from gpukern.runtime.device import Program
from gpukern.ufunc import inner_loop
from gpukern.ufunc.definition import Definition
from gpukern.ufunc.kernels import Kernels
from gpukern.ufunc.layout import elementwise
from gpukern.ufunc.numpy_api import Flags, new_ufunc
from gpukern.ufunc.resolution import OBJECT, TypedLoop
from gpukern.ufunc.variants import Positions, Variant, choose_variant

_SPECIAL_VARIANTS = 16
"""After so many, a loop gets the code that takes any strides and sizes."""


def numpy_ufunc(definition: Definition, kernels: Kernels, loop: TypedLoop) -> np.ufunc:
    if "host" not in loop.runners:
        with compiler_lock:
            if "host" not in loop.runners:
                loop.runners["host"] = _InnerLoop(definition, kernels, loop).ufunc
    ufunc: np.ufunc = loop.runners["host"]
    return ufunc


class _InnerLoop:
    """The table that the native loop reads, and the Python that it calls on a miss."""

    def __init__(self, definition: Definition, kernels: Kernels, loop: TypedLoop) -> None:
        self._definition, self._kernels, self._loop = definition, kernels, loop
        nin, dtypes = len(loop.inputs), loop.dtypes
        at = self._at = Positions(definition.layout or elementwise(nin, len(loop.outputs)))
        self._programs: dict[Variant, Program] = {}
        self._published: dict[Variant, Callable[[int, int], None]] = {}
        """The variants that the native loop has, each with the function that raises for it."""
        self._miss = self._run_in_python if loop.in_python else self._run_new_variant
        itemsizes = tuple(dtype.itemsize for dtype in dtypes)
        self._table = inner_loop.LoopTable(
            id(self._miss), nin, itemsizes, at.size_count, at.step_count
        )
        self._packed = [Packed(self._table)]
        """Every table that there has been, since another thread may still be reading an old one."""
        self._link = ctypes.c_int64(self._packed[0].address)
        flags = Flags.NO_FLOATING_POINT_ERRORS
        if loop.in_python:
            flags |= Flags.NEEDS_GIL
        if definition.identity is not None:
            flags |= Flags.REORDERABLE
        self.ufunc = new_ufunc(
            definition.name,
            definition.layout,
            dtypes,
            nin,
            flags,
            _native()[inner_loop.loop],
            ctypes.addressof(self._link),
            self,
        )

    def _run_new_variant(self, address: int, length: int) -> None:
        given = list((ctypes.c_int64 * length).from_address(address))
        [device] = devices.required_devices("cpu")
        try:
            with compiler_lock:
                variant = choose_variant(self._loop, self._at, given, specialise=True)
                if variant not in self._programs and len(self._programs) >= _SPECIAL_VARIANTS:
                    variant = choose_variant(self._loop, self._at, given, specialise=False)
                # Publishing builds the pool, which one small call does not need.
                if variant in self._programs:
                    self._publish(variant)
                else:
                    self._programs[variant] = device.load(self._compile(variant, device.arch))
            blocks = -(-given[self._at.count] // _elements_in_block(variant))
            frame = Geometry((blocks, 1, 1), (1, 1, 1)).header()
            frame += (given[position] >> shift for position, shift in variant.sources)
            run_program(self._programs[variant], device, frame, {}, device.default_queue(), True)
        except (CompileError, KernelError) as error:
            raise error.with_traceback(None) from None

    def _compile(self, variant: Variant, arch: str) -> Artifact:
        """With no example frame there are no guards, which the native loop would have to test."""
        definition, kernel = self._definition, self._kernels.inner_loop
        artifact = build(
            kernel._versions.body,
            variant.signature,
            definition.options,
            "cpu",
            arch,
            None,
            cache=definition.cache,
        ).artifact
        kernel._versions.advise(artifact.advice)
        return artifact

    def _publish(self, variant: Variant) -> None:
        program = self._programs[variant]
        if variant in self._published or program.artifact.prints:
            return
        assert program.native is not None
        fail = self._published[variant] = failure_raiser(program)
        loaded = inner_loop.LoadedVariant(
            tuple(map(inner_loop.FrameWord._make, variant.sources)),
            _elements_in_block(variant),
            pointer(program.native.start),
            pointer(program.native.context),
            program.artifact.mailbox_words,
            id(fail),
        )
        self._table = self._table._replace(
            requirements=(*self._table.requirements, Requirements(variant.tests)),
            variants=(*self._table.variants, loaded),
        )
        self._packed.append(Packed(self._table))
        publish = python_callable(_native()[inner_loop.publish], 2)
        publish(ctypes.addressof(self._link), self._packed[-1].address)

    def _run_in_python(self, address: int, length: int) -> None:
        given = list((ctypes.c_int64 * length).from_address(address))
        loop, function = self._loop, self._definition.function
        nin = len(loop.inputs)
        arrays = [self._operand(given, operand) for operand in range(len(loop.dtypes))]
        arguments = list(zip(arrays, loop.kinds, strict=True))
        if not self._definition.layout:
            del arguments[nin:]
        for index in range(given[self._at.count]):
            result = function(*(_item(array, kind, index) for array, kind in arguments))
            if not self._definition.layout:
                results = (result,) if len(loop.outputs) == 1 else result
                for output, item in zip(arrays[nin:], results, strict=True):
                    output[index] = item

    def _operand(self, given: Sequence[int], operand: int) -> NDArray[Any]:
        dtype, at = self._loop.dtypes[operand], self._at
        interface = {
            "version": 3,
            "data": (given[operand], operand < len(self._loop.inputs)),
            "shape": tuple(given[position] for position in at.sizes[operand]),
            "strides": tuple(given[position] for position in at.steps[operand]),
            "typestr": dtype.str,
        }
        array = np.asarray(SimpleNamespace(__array_interface__=interface))
        return array if dtype == OBJECT else array.view(dtype)


def _item(array: NDArray[Any], kind: Any, index: int) -> Any:
    if kind is None and array.ndim == 1:
        return array[index : index + 1]
    return kind(array[index]) if kind in (int, float, complex) else array[index]


def _elements_in_block(variant: Variant) -> int:
    assert variant.signature.block is not None
    return LARGEST if variant.is_ordered else variant.signature.block[0]


@functools.cache
def _native() -> Mapping[Callable[..., Any], int]:
    return load_native(inner_loop.loop, inner_loop.publish)
