"""Writes a plan for the native launcher, from a launch that has just gone through Python.

A plan may refuse launches that Python would take. It must never take one that Python would refuse,
or give another frame, device or queue.
"""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from gpukern import config
from gpukern.captures import (
    MISSING,
    AttributeCapture,
    Capture,
    CellCapture,
    GlobalCapture,
    SizeCapture,
)
from gpukern.core.subset import LARGEST
from gpukern.errors import KernelError
from gpukern.jit import devices
from gpukern.jit.arguments import Parameters
from gpukern.jit.foreign import is_instance
from gpukern.jit.geometry import Tiling, largest_grid
from gpukern.jit.launch import Launched
from gpukern.jit.launcher import WARN_ON_WRITE, WRITEABLE, Launcher, Offset, Register
from gpukern.jit.steps import Steps, UnsupportedError
from gpukern.jit.streams import Stream, is_default
from gpukern.runtime import profiling, tensors
from gpukern.runtime.device import Program, entered
from gpukern.runtime.usage import Usage
from gpukern.runtime.views import Resident, View
from gpukern.signature import (
    HEADER_WORDS,
    SMALL,
    Argument,
    ArrayArgument,
    ConstArgument,
    ScalarArgument,
    TupleArgument,
    Word,
)
from gpukern.types import UINT64, Complex

Plan = tuple[bytes, Callable[[int], None], list[object]]

_ANY = (-LARGEST, LARGEST)


def make_plan(
    launcher: Launcher,
    launched: Launched,
    function: FunctionType,
    parameters: Parameters,
    configuration: Any,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Plan:
    program = launched.version.program
    assert program.native is not None
    steps = Steps(launcher)
    count = 1 + len(args) + len(kwargs)
    first = steps.registers(count)
    if kwargs:
        steps.expect(Register.NAMES, tuple(kwargs))

    planner = _Planner(steps, launched)
    # Binding register numbers in the place of values shows where each parameter is in the call.
    places = [_Place(first + 1 + position) for position in range(count - 1)]
    sources = parameters.bind(
        places[: len(args)], dict(zip(kwargs, places[len(args) :], strict=True))
    )
    values = parameters.bind(args, kwargs)
    for source, value, argument in zip(sources, values, planner.signature.arguments, strict=True):
        register = source if isinstance(source, _Place) else steps.constant(value)
        planner.read_argument(register, value, argument)
    if not all(isinstance(source, _Place) for source in sources):
        _test_defaults(steps, function)
    if launched.tiling is None:
        planner.read_configuration(first, configuration)
    else:
        planner.read_shape(first, launched.tiling)
    planner.test_guards()
    test_surroundings(steps, launched.version.captures)
    planner.test_permits()
    planner.announce_writes()

    return steps.finish(1 + len(args), count, program.native), _failure_of(program), steps.kept


class _Place(int):
    """The register of an argument of the call."""


class _Planner:
    """Writes the steps that test a call and build its frame."""

    def __init__(self, steps: Steps, launched: Launched) -> None:
        self.steps = steps
        self.device = launched.device
        self.version = launched.version
        self.artifact = artifact = launched.version.program.artifact
        self.signature = artifact.signature
        self._bound = SMALL if artifact.guards.small else LARGEST
        self._word = HEADER_WORDS + (self.signature.forall or 0)
        self._spans: dict[int, int] = {}
        self._written_tensors: list[int] = []
        self._gpu_tensors = 0
        self._usages: list[tuple[int, bool]] = []
        """The register of each device array's `Usage`, and whether the array is written."""
        self._handle = 0
        """The register of the queue's handle, as a Python int."""
        self._guarded = {
            word for terms in artifact.guards.inequalities for _, words in terms for word in words
        }

    def read_argument(self, register: int, value: Any, argument: Argument) -> None:
        match argument:
            case ConstArgument():
                self.steps.expect(register, value)
            case TupleArgument(items):
                registers = self.steps.unpack(register, type(value), len(items))
                self.steps.expect_no_attributes(register, value)
                for parts in zip(registers, tuple.__iter__(value), items, strict=True):
                    self.read_argument(*parts)
            case ScalarArgument() | ArrayArgument():
                word, self._word = self._word, self._word + argument.words
                if self._word > Register.NAMES:
                    raise UnsupportedError
                if isinstance(argument, ArrayArgument):
                    self._read_array(register, word, value, argument)
                else:
                    self._read_scalar(register, word, value, argument)

    def read_configuration(self, register: int, configuration: tuple[Any, ...]) -> None:
        steps, device, block = self.steps, self.device, self.signature.block
        parts = steps.unpack(register, type(configuration), len(configuration))
        if block is None:
            steps.sizes(parts[1], Word.BLOCK, 1, [(1, most) for most in device.max_block])
            threads = tuple(range(Word.BLOCK, Word.BLOCK + 3))
            steps.inequality(((device.max_threads_per_block, ()), (-1, threads)))
        else:
            steps.sizes(parts[1], Word.BLOCK, 1, [(size, size) for size in block])
        steps.sizes(parts[0], Word.GRID, 1, [(1, most) for most in self._grid_limits()])
        if block is None and (most := min(self._bound, device.max_threads_per_axis)) < LARGEST:
            for axis in range(3):
                steps.inequality(((most, ()), (-1, (Word.GRID + axis, Word.BLOCK + axis))))
        steps.inequality(((LARGEST, ()), (-1, tuple(range(Word.GRID, Word.BLOCK + 3)))))
        if len(parts) > 3:
            room = device.max_shared_bytes - self.artifact.shared_bytes
            steps.integer(parts[3], Word.SHARED_BYTES)
            steps.add("between", Word.SHARED_BYTES, 0, 0, room)
        if len(parts) > 2 and not is_default(configuration[2]):
            self._read_stream(parts[2], configuration[2])
            return
        if len(parts) > 2:
            steps.expect_same(parts[2], configuration[2])
        self._read_default_queue()

    def read_shape(self, register: int, tiling: Tiling) -> None:
        """That of a `forall`. One whose tiles do not fit in a row of the grid is left to Python."""
        steps, rank = self.steps, self.signature.forall or 0
        last = max(tiling.least, 1), min(tiling.most, self._bound)
        steps.sizes(register, HEADER_WORDS, rank, [*[(1, self._bound)] * (rank - 1), last])
        for word, size in enumerate((1, 1, 1, *tiling.block), Word.GRID):
            steps.add("put", 0, word, size)
        lengths = itertools.chain(tiling.block[:2], itertools.repeat(1))
        for axis, length in zip(reversed(range(rank)), lengths, strict=False):
            steps.add("tiles", HEADER_WORDS + axis, Word.GRID, length)
        steps.add("between", Word.GRID, 0, 1, self._grid_limits()[0])
        self._read_default_queue()

    def test_guards(self) -> None:
        guards, written = self.artifact.guards, self.artifact.written
        if guards.disjoint:
            for word, other in itertools.combinations(self._spans, 2):
                if word in written or other in written:
                    self.steps.add("apart", self._spans[word], self._spans[other])
        for inequality in guards.inequalities:
            self.steps.inequality(inequality)

    def test_permits(self) -> None:
        """Where an array's work on another queue must be waited for, Python sees to it."""
        for usage, is_written in self._usages:
            permit = self.steps.attribute(usage, "may_write" if is_written else "may_read")
            self.steps.add("contains", permit, self._handle)

    def announce_writes(self) -> None:
        """These steps have an effect, so they come after all that can fail."""
        for register in self._written_tensors:
            self.steps.apply(tensors.version_mover(), register)

    def _grid_limits(self) -> list[int]:
        block = self.signature.block or (1, 1, 1)
        limits = zip(largest_grid(self.device, block), block, strict=True)
        return [min(most, self._bound // size) for most, size in limits]

    def _read_default_queue(self) -> None:
        if self._gpu_tensors:
            if self._gpu_tensors < len(self._spans):
                raise UnsupportedError  # Python orders the streams of two libraries.
            self._use_queue(self.steps.call(tensors.stream_reader(self.device.ordinal)))
        elif not self.device.is_host:
            queue = self.steps.call(self.device.default_queue)
            self._use_queue(self.steps.attribute(queue, "handle"))

    def _use_queue(self, handle: int) -> None:
        self._handle = handle
        self.steps.integer(handle, Register.QUEUE)

    def _read_stream(self, register: int, stream: Any) -> None:
        if self._gpu_tensors:
            raise UnsupportedError
        steps = self.steps
        steps.add("has_type", register, 0, steps.pointer(type(stream)))
        if isinstance(stream, Stream):
            steps.expect_same(steps.attribute(register, "_device"), self.device)
            self._use_queue(steps.attribute(register, "_handle"))
        elif self.device.ordinal < 0:
            raise UnsupportedError
        elif is_instance(stream, "cupy.cuda", "Stream"):
            self._read_foreign_stream(register, stream, "device_id", "ptr")
        elif is_instance(stream, "torch.cuda", "Stream"):
            self._read_foreign_stream(register, stream, "device_index", "cuda_stream")
        else:
            raise UnsupportedError

    def _read_foreign_stream(self, register: int, stream: Any, ordinal: str, handle: str) -> None:
        """`ordinal` and `handle` name the stream's attributes."""
        if getattr(stream, ordinal) not in (self.device.ordinal, -1):
            raise UnsupportedError
        self.steps.expect(self.steps.attribute(register, ordinal), getattr(stream, ordinal))
        self._use_queue(self.steps.attribute(register, handle))

    def _read_scalar(self, register: int, word: int, value: Any, scalar: ScalarArgument) -> None:
        steps = self.steps
        if isinstance(value, int):
            steps.integer(register, word, type(value))
            return
        part = scalar.type.part if isinstance(scalar.type, Complex) else scalar.type
        sign_bits = 64 - part.bits if part.kind == "i" else 0
        for at in range(0, scalar.type.itemsize, part.itemsize):
            offset = Offset.NUMBER + at
            # Types from outside NumPy, such as bfloat16, have layouts that nobody has checked.
            if not scalar.weak and (
                ctypes.string_at(id(value) + Offset.NUMBER, value.itemsize) != value.tobytes()
            ):
                raise UnsupportedError
            steps.add(
                "number",
                register,
                word,
                steps.pointer(type(value)),
                offset,
                part.itemsize,
                sign_bits,
            )
            if part is UINT64 and word in self._guarded:
                steps.add("between", word, 0, 0, LARGEST)
            if scalar.weak:
                steps.add("narrow", word, word + 1)
            word += 2 if scalar.weak else 1

    def _read_array(self, register: int, word: int, value: Any, array: ArrayArgument) -> None:
        steps, native = self.steps, self.version.program.native
        is_written = word in self.artifact.written
        # Not `isinstance`, which a proxy can satisfy without having an array's layout.
        if issubclass(type(value), np.ndarray) and native and native.takes_host_arrays:
            kind, dtype = steps.pointer(type(value)), steps.pointer(value.dtype)
            flags = WRITEABLE | WARN_ON_WRITE if is_written else 0
            steps.add("ndarray", register, word, kind, dtype, array.ndim, flags)
            _test_field_names(steps, value.dtype)
        elif tensors.is_tensor(value):
            self._read_tensor(register, word, value, array)
        else:
            steps.add("has_type", register, 0, steps.pointer(type(value)))
            address, shape, strides, dtype = self._device_array_fields(register, value, is_written)
            expected = value._view.dtype if isinstance(value, Resident) else value.dtype
            steps.add("equals", dtype, 0, steps.pointer(expected))
            _test_field_names(steps, expected)
            steps.integer(address, word)
            steps.sizes(shape, word + 1, array.ndim, [_ANY] * array.ndim)
            steps.sizes(strides, word + 1 + array.ndim, array.ndim, [_ANY] * array.ndim)
        element = array.element
        unit_axis = -1 if array.unit_axis is None else array.unit_axis
        shift = array.unit.bit_length() - 1
        spec = array.ndim, element.itemsize, element.alignment, array.aligned, unit_axis, shift
        self._spans[word] = steps.registers(2)
        steps.add("layout", word, self._spans[word], steps.table([*spec, self._bound]))

    def _read_tensor(self, register: int, word: int, value: Any, array: ArrayArgument) -> None:
        """A tensor that is sparse, nested or without memory raises at one of these steps."""
        steps, kind, rank = self.steps, type(value), array.ndim
        steps.add("has_type", register, 0, steps.pointer(kind))
        steps.expect_same(steps.attribute(register, "dtype"), value.dtype)
        native = self.version.program.native
        if value.is_cuda:
            steps.expect_same(steps.attribute(register, "is_cuda"), True)
            steps.expect(steps.apply(kind.get_device, register), self.device.ordinal)
            self._gpu_tensors += 1
        elif native and native.takes_host_arrays:
            steps.expect_same(steps.attribute(register, "is_cpu"), True)
        else:
            raise UnsupportedError
        steps.expect_same(steps.apply(kind.is_neg, register), False)
        if isinstance(array.element, Complex):
            steps.expect_same(steps.apply(kind.is_conj, register), False)
        if word in self.artifact.written:
            steps.expect_same(steps.apply(tensors.is_recorded, register), False)
            self._written_tensors.append(register)
        steps.integer(steps.apply(kind.data_ptr, register), word)
        offset = steps.registers()
        steps.integer(steps.apply(kind.storage_offset, register), offset)
        steps.inequality(((1, (word,)), (-array.element.itemsize, (offset,)), (-1, ())))
        steps.sizes(steps.attribute(register, "shape"), word + 1, rank, [_ANY] * rank)
        steps.sizes(steps.apply(kind.stride, register), word + 1 + rank, rank, [_ANY] * rank)
        for stride in range(word + 1 + rank, word + 1 + 2 * rank):
            steps.add("scale", stride, stride, array.element.itemsize)

    def _device_array_fields(self, register: int, value: Any, is_written: bool) -> list[int]:
        """The registers of the objects that give the address, shape, strides and dtype."""
        steps = self.steps
        if issubclass(type(value), Resident):
            registers = steps.unpack(steps.attribute(register, "_view"), View, len(View._fields))
            fields = dict(zip(View._fields, registers, strict=True))
            steps.expect_same(fields["device"], self.device)
            steps.expect_same(fields["producer"], None)
            if is_written:
                steps.expect_same(fields["writable"], True)
            if not self.device.is_host:
                owner = value._view.owner
                steps.add("has_type", fields["owner"], 0, steps.pointer(type(owner)))
                if isinstance(owner, Usage):
                    self._usages.append((fields["owner"], is_written))
            return [fields[name] for name in ("address", "shape", "strides", "dtype")]
        if is_instance(value, "cupy", "ndarray"):
            data = steps.attribute(register, "data")
            steps.expect(steps.attribute(data, "device_id"), self.device.ordinal)
            fields_of_array = (
                steps.attribute(register, name) for name in ("shape", "strides", "dtype")
            )
            return [steps.attribute(data, "ptr"), *fields_of_array]
        raise UnsupportedError


def _test_field_names(steps: Steps, dtype: np.dtype[Any]) -> None:
    """The fields of a dtype can be renamed in place, and then it is still equal to itself."""
    if dtype.names is not None:
        steps.expect_same(steps.attribute(steps.constant(dtype), "names"), dtype.names)
        for name in dtype.names:
            _test_field_names(steps, dtype[name].base)


def _test_defaults(steps: Steps, function: FunctionType) -> None:
    register = steps.constant(function)
    for name in ("__defaults__", "__kwdefaults__"):
        steps.expect_same(steps.attribute(register, name), getattr(function, name))
    if keywords := function.__kwdefaults__:
        for name, value in keywords.items():
            _expect_item(steps, keywords, name, value)


def test_surroundings(steps: Steps, captures: Sequence[Capture]) -> None:
    """Tests all outside the call on which the choice of device and of code depends."""
    steps.add("context_holds", 0, 0, steps.pointer(entered), steps.pointer(entered.get()))
    steps.add("context_holds", 0, 0, steps.pointer(tensors.skipping_launches), id(False))
    environment, keys = config.launch_settings(devices.has_fallen_back())
    for key in keys:
        _expect_item(steps, environment, key, environment.get(key, MISSING))
    default = CellCapture(devices.process_default, devices.process_default.cell_contents)
    for capture in (default, CellCapture(profiling.active, None), *captures):
        match capture:
            case GlobalCapture(namespace, name, value):
                _expect_item(steps, namespace, sys.intern(name), value)
            case CellCapture(cell, value):
                steps.add("cell_holds", 0, 0, steps.pointer(cell), steps.pointer(value))
            case SizeCapture(namespace, size):
                steps.expect(steps.apply(len, steps.constant(namespace)), size)
            case AttributeCapture(owner, name, value):
                steps.expect(steps.attribute(steps.constant(owner), name), value)
            case _:
                steps.expect_same(steps.call(capture.holds), True)


def _expect_item(steps: Steps, dictionary: dict[Any, Any], key: object, value: object) -> None:
    pointer = steps.pointer
    expected = 0 if value is MISSING else pointer(value)
    steps.add("holds", 0, 0, pointer(dictionary), pointer(key), expected)


def _failure_of(program: Program) -> Callable[[int], None]:
    def fail(status: int) -> None:
        try:
            program.fail(status)
        except KernelError as error:
            raise error.with_traceback(None) from None

    return fail
