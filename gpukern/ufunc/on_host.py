"""A loop as a real NumPy ufunc, whose inner loop is the native function of `inner_loop.ll`."""

from __future__ import annotations

import ctypes
import functools
import platform
import string
import sys
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpukern.artifact import Artifact
from gpukern.drivers.host_code import load_python_extension, packaged_text
from gpukern.errors import CompileError, KernelError
from gpukern.jit import devices
from gpukern.jit.geometry import Geometry
from gpukern.jit.launch import run_program
from gpukern.jit.versions import build
from gpukern.locks import compiler_lock
from gpukern.runtime.device import NativeEntry, Program, frame_words
from gpukern.signature import HEADER_WORDS, Word
from gpukern.ufunc.definition import Definition
from gpukern.ufunc.kernels import Kernels
from gpukern.ufunc.layout import elementwise
from gpukern.ufunc.numpy_api import Flags, UfuncHead, new_ufunc
from gpukern.ufunc.resolution import OBJECT, TypedLoop
from gpukern.ufunc.variants import Positions, Variant, choose_variant

_SPECIAL_VARIANTS = 16
"""After so many, a loop gets the code that takes any strides and sizes."""
_WORK_WITHOUT_POOL = 30_000
_SCRATCH_BYTES = 4096
_WHOLE = 2**63 - 1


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
        self._published: dict[Variant, list[Any]] = {}
        self._miss = self._run_in_python if loop.in_python else self._run_new_variant
        counts = nin, len(dtypes), at.size_count, at.step_count
        self._table = frame_words([0, id(self._miss), *counts, *(x.itemsize for x in dtypes)])
        self._last_link = self._table.ctypes.data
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
            _native()["loop"],
            self._table.ctypes.data,
            self,
        )

    def _read(self, address: int) -> list[int]:
        return list((ctypes.c_int64 * (self._at.order + 1)).from_address(address))

    def _run_new_variant(self, address: int) -> None:
        given = self._read(address)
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
        properties = program.artifact.code.properties
        short = max(_WORK_WITHOUT_POOL // (int(properties["cost"]) or 1), 1)
        if int(properties["scratch_bytes"]) > _SCRATCH_BYTES:
            short = 0
        tests, sources = (np.array(rows, np.int64) for rows in (variant.tests, variant.sources))
        fail = _failure_of(program)
        rows = tests.ctypes.data, len(tests), sources.ctypes.data, len(sources)
        entry = program.native.start, program.native.context
        words = frame_words([0, id(fail), *rows, _elements_in_block(variant), short, *entry])
        self._published[variant] = [words, tests, sources, fail]
        publish = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(_native()["publish"])
        publish(self._last_link, words.ctypes.data)
        self._last_link = words.ctypes.data

    def _run_in_python(self, address: int) -> None:
        given, loop, function = self._read(address), self._loop, self._definition.function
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
    return _WHOLE if variant.is_ordered else variant.signature.block[0]


def _failure_of(program: Program) -> Callable[[int, int], None]:
    def fail(status: int, mailbox: int) -> None:
        artifact = program.artifact
        try:
            if not mailbox:
                program.fail(status)
            elif failure := artifact.failure(
                list((ctypes.c_uint64 * artifact.mailbox_words).from_address(mailbox))
            ):
                raise failure
        except KernelError as error:
            raise error.with_traceback(None) from None

    return fail


@functools.cache
def _native() -> Mapping[str, int]:
    text = string.Template(packaged_text(__package__, "inner_loop.ll")).substitute(
        UFUNC_DATA=UfuncHead.data.offset,
        ERROR_FLAGS=~_inexact_flag(),
        HEADER_WORDS=HEADER_WORDS,
        HEADER_BYTES=8 * HEADER_WORDS,
        MAILBOX=Word.MAILBOX.value,
        DECLINED=NativeEntry.DECLINED,
        SCRATCH_BYTES=_SCRATCH_BYTES,
    )
    return load_python_extension(text).symbols


def _inexact_flag() -> int:
    """`FE_INEXACT`, which nearly all arithmetic raises and NumPy ignores. Clearing is slow."""
    if sys.platform == "win32":
        return 0x01
    return {"x86_64": 0x20, "aarch64": 0x10, "arm64": 0x10}.get(platform.machine(), 0)
