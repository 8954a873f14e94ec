"""Writes a plan for the native launcher, from a launch that has just gone through Python.

A plan may refuse launches that Python would take. It must never take one that Python would refuse,
or give another frame, device or queue.

The functions here test nothing themselves: they append steps (`steps.py`) that every later call
runs. They pass *registers* by number, and the frame's words are the first registers. In
`plan.add(step, source, result, *constants)`, a register that the step does not use is 0.
`plan.expect` compares by value, `plan.expect_same` by identity, and `plan.keep` gives an object's
address and keeps it alive. A `Product` is a monomial in words of the frame.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping, Sequence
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
from gpukern.core.versions import Bound, Limits, Multiple, Product
from gpukern.jit import devices, steps
from gpukern.jit.arguments import Parameters
from gpukern.jit.foreign import is_instance
from gpukern.jit.geometry import Tiling, largest_grid
from gpukern.jit.launch import Launched
from gpukern.jit.launcher import Launcher
from gpukern.jit.layouts import WARN_ON_WRITE, WRITEABLE, Offset
from gpukern.jit.plan_writer import NoPlanError, PackedPlan, PlanWriter
from gpukern.jit.steps import ArrayForm, Register
from gpukern.jit.streams import Stream, is_default
from gpukern.runtime import dlpack, profiling, tensors
from gpukern.runtime.device import entered, recorder
from gpukern.runtime.recording import trackers
from gpukern.runtime.usage import Usage
from gpukern.runtime.views import Resident, View
from gpukern.signature import (
    HEADER_WORDS,
    Argument,
    ArrayArgument,
    ConstArgument,
    Leaf,
    ObjectArgument,
    ScalarArgument,
    TupleArgument,
    Word,
)
from gpukern.types import Complex

_MOST_FRAME_WORDS = Register.NAMES - Register.FRAME

_Stream = tuple[int, object]
"""The register of a launch's stream, and the example's value there."""


def make_plan(
    launcher: Launcher,
    launched: Launched,
    function: FunctionType,
    parameters: Parameters,
    configuration: Any,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> PackedPlan:
    """A plan that takes calls like this one, which has just run as `launched` says."""
    plan = PlanWriter(launcher)
    planner = LaunchPlanner(plan, launched)
    first = planner.expect_call(args, kwargs)
    # Plans for one kernel often differ only in their geometry, so that is the first test.
    stream = None
    if launched.tiling is None:
        parts = plan.unpack(first, type(configuration), len(configuration))
        stream = planner.read_configuration(parts, configuration)
    else:
        planner.read_shape(first, launched.tiling)
    planner.read_arguments(first + 1, function, parameters, args, kwargs, {})
    return planner.finish_call(stream, args, kwargs)


def make_repeated_plan(
    launcher: Launcher,
    launched: Launched,
    operands: Sequence[object],
    is_brief: bool,
    is_trackers: bool = False,
) -> PackedPlan:
    """A plan for a `RepeatedLaunch`: this frame again, with other addresses and numbers.

    One that `is_trackers` is for a tracker's own launches, which need not be shown to it.
    """
    plan = PlanWriter(launcher)
    first = plan.registers(len(operands))
    planner = LaunchPlanner(plan, launched)
    planner.repeat_frame(launched.frame)
    leaves = planner.signature.leaves()[-len(operands) :]
    for register, (value, leaf) in enumerate(zip(operands, leaves, strict=True), first):
        planner.read_again(register, value, leaf)
    planner.read_queue(None)
    planner.test_guards()
    test_ambient_state(plan, launched.version.captures, is_trackers)
    planner.test_queue_access()
    return plan.finish(len(operands), len(operands), launched.version.program, is_brief)


class _ArgumentRegister(int):
    """The register of an argument of the call."""


class LaunchPlanner:
    """Writes the steps that test a call and build its frame."""

    def __init__(self, plan: PlanWriter, launched: Launched) -> None:
        self.plan = plan
        self.device = launched.device
        self.version = launched.version
        self.artifact = launched.version.program.artifact
        self.signature = self.artifact.signature
        self._word = HEADER_WORDS + (self.signature.forall or 0)
        """The next word of the frame to be filled."""
        self._bounds: list[Bound] = []
        """With `_inequalities`, the device's limits, which are tested along with the guards."""
        self._inequalities: list[tuple[Product, ...]] = []
        self._multiples: list[Multiple] = []
        self._written_tensors: list[int] = []
        self._gpu_tensors = 0
        self._usages: list[tuple[int, bool]] = []
        """The register of each device array's `Usage`, and whether the array is written."""
        self._handle = 0
        """The register of the queue's handle, as a Python int."""

    def expect_call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> int:
        """Gives the register of the configuration.

        The launcher sees a call as CPython's vectorcall gives it: the configuration, the positional
        arguments and the keywords' values in consecutive registers, and their names in another.
        """
        first = self.plan.registers(1 + len(args) + len(kwargs))
        if kwargs:
            self.plan.expect(Register.NAMES, tuple(kwargs))
        return first

    def read_arguments(
        self,
        first: int,
        function: FunctionType,
        parameters: Parameters,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        constants: Mapping[str, object],
    ) -> None:
        """Reads a call's arguments, from register `first` on. `constants` are not in the call."""
        # Binding register numbers in the place of values shows where each parameter is in the call.
        registers = [_ArgumentRegister(first + at) for at in range(len(args) + len(kwargs))]
        keywords = dict(zip(kwargs, registers[len(args) :], strict=True))
        sources = parameters.bind(registers[: len(args)], {**keywords, **constants})
        values = parameters.bind(args, {**kwargs, **constants})
        rows = zip(parameters.names, sources, values, self.signature.arguments, strict=True)
        for name, source, value, argument in rows:
            if isinstance(source, _ArgumentRegister):
                self.read_argument(source, value, argument)
            elif name not in constants:
                self.read_argument(self.plan.constant(value), value, argument)
        if len(registers) + len(constants) < len(values):
            _test_defaults(self.plan, function)

    def finish_call(
        self, stream: _Stream | None, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> PackedPlan:
        self.read_queue(stream)
        self.test_guards()
        test_ambient_state(self.plan, self.version.captures)
        self.test_queue_access()
        self.announce_writes()
        return self.plan.finish(1 + len(args), 1 + len(args) + len(kwargs), self.version.program)

    def read_argument(self, register: int, value: Any, argument: Argument) -> None:
        """Reads an object like `value` into its words of the frame."""
        match argument:
            case ConstArgument():
                self.plan.expect(register, value)
            case TupleArgument(items):
                registers = self.plan.unpack(register, type(value), len(items))
                self.plan.expect_no_attributes(register, value)
                for parts in zip(registers, tuple.__iter__(value), items, strict=True):
                    self.read_argument(*parts)
            case ObjectArgument():
                self._read_object(register, value, argument)
            case ScalarArgument() | ArrayArgument():
                word, self._word = self._word, self._word + argument.words
                if self._word > _MOST_FRAME_WORDS:
                    raise NoPlanError
                if isinstance(argument, ArrayArgument):
                    self._read_array(register, word, value, argument)
                else:
                    self._read_scalar(register, word, value, argument)

    def repeat_frame(self, frame: Sequence[int]) -> None:
        if len(frame) > _MOST_FRAME_WORDS:
            raise NoPlanError
        self.plan.add(steps.fill, 0, Register.FRAME, tuple(frame))
        self._bounds.append(Bound(Word.GRID, frame[Word.GRID], frame[Word.GRID]))

    def read_again(self, register: int, value: Any, leaf: Leaf) -> None:
        """Reads a number, or the address of an array whose layout the caller vouches for."""
        plan, native, word = self.plan, self.version.program.native, leaf.word
        if isinstance(leaf.argument, ScalarArgument):
            self._read_scalar(register, word, value, leaf.argument)
            return
        if not leaf.argument.aligned:
            raise NoPlanError
        self._multiples.append(Multiple(word, leaf.argument.element.alignment))
        if type(value) is np.ndarray and native and native.takes_host_arrays:
            plan.add(steps.number, register, word, plan.keep(np.ndarray), Offset.ARRAY_DATA, 0, -1)
        else:
            plan.expect_type(register, type(value))
            address, *_ = self._device_array_fields(register, value, word in self.artifact.written)
            plan.integer(address, word)

    def read_configuration(
        self, parts: Sequence[int], configuration: Sequence[object]
    ) -> _Stream | None:
        """Reads the grid, block and shared bytes of `kern[...]`, and gives any stream in it."""
        plan, device, block = self.plan, self.device, self.signature.block
        plan.sizes(parts[1], Word.BLOCK, 1, 3)
        if block:
            plan.add(steps.between, Word.BLOCK, 0, block[0], block[0])
            self._bounds += (Bound(Word.BLOCK + axis, block[axis], block[axis]) for axis in (1, 2))
        else:
            self._limit(range(Word.BLOCK, Word.BLOCK + 3), device.max_threads_per_block)
            for axis, most in enumerate(device.max_block):
                self._bounds.append(Bound(Word.BLOCK + axis, 1, most))
                self._limit((Word.GRID + axis, Word.BLOCK + axis), device.max_threads_per_axis)
        plan.sizes(parts[0], Word.GRID, 1, 3)
        for axis, most in enumerate(largest_grid(device, block or (1, 1, 1))):
            self._bounds.append(Bound(Word.GRID + axis, 1, most))
        if len(parts) > 3:
            room = device.max_shared_bytes - self.artifact.shared_bytes
            plan.integer(parts[3], Word.SHARED_BYTES)
            self._bounds.append(Bound(Word.SHARED_BYTES, 0, room))
        return (parts[2], configuration[2]) if len(parts) > 2 else None

    def read_shape(self, register: int, tiling: Tiling) -> None:
        """Reads the shape of a `forall`, from which `steps.meets` will work out the grid.

        Its last extent must be in the range for which Python chooses this block. A shape that is
        empty, or whose tiles do not fit in a row of the grid, is left to Python.
        """
        rank = self.signature.forall or 0
        *outer, last = range(HEADER_WORDS, HEADER_WORDS + rank)
        self.plan.sizes(register, HEADER_WORDS, rank, rank)
        self.plan.add(steps.between, last, 0, max(tiling.least, 1), tiling.most)
        self._bounds += (Bound(word, 1, LARGEST) for word in outer)
        self._bounds.append(Bound(Word.GRID, 1, largest_grid(self.device, tiling.block)[0]))

    def read_queue(self, stream: _Stream | None) -> None:
        """Finds the handle of the launch's queue. The arguments must have been read."""
        if stream and not is_default(stream[1]):
            self._read_stream(*stream)
            return
        if stream:
            self.plan.expect_same(*stream)
        if self._gpu_tensors:
            if self._gpu_tensors < len(self.artifact.requirements.arrays):
                raise NoPlanError  # Python orders the streams of two libraries.
            self._use_queue(self.plan.call(tensors.stream_reader(self.device.ordinal)))
        elif not self.device.is_host:
            queue = self.plan.call(self.device.default_queue)
            self._use_queue(self.plan.attribute(queue, "handle"))

    def test_guards(self) -> None:
        """Tests the finished frame against the device's limits and the version's guards."""
        guards = self.artifact.requirements
        requirements = guards._replace(
            bounds=(*self._bounds, *guards.bounds),
            multiples=(*self._multiples, *guards.multiples),
            inequalities=(*self._inequalities, *guards.inequalities),
        )
        # The version is already on its device, whose limits are among the bounds.
        self.plan.add(steps.meets, Register.FRAME, 0, requirements, Limits())

    def test_queue_access(self) -> None:
        """Tests that no array has work on another queue to wait for, which Python would see to."""
        for usage, is_written in self._usages:
            permit = self.plan.attribute(usage, "may_write" if is_written else "may_read")
            self.plan.add(steps.contains, permit, self._handle)

    def announce_writes(self) -> None:
        """Tells autograd of written tensors. That is an effect, so no test may follow it."""
        for register in self._written_tensors:
            self.plan.apply_to_tuple(tensors.version_mover(), register)

    def _limit(self, words: Sequence[int], most: int) -> None:
        """Bounds the product of some words of the frame."""
        self._inequalities.append((Product(most, ()), Product(-1, tuple(words))))

    def _use_queue(self, handle: int) -> None:
        """Launches on the queue whose handle is the Python int in a register."""
        self._handle = handle
        self.plan.integer(handle, Register.QUEUE)

    def _read_stream(self, register: int, stream: Any) -> None:
        """Reads the handle of a stream of ours, CuPy's or PyTorch's, on the same device."""
        if self._gpu_tensors:
            raise NoPlanError
        plan = self.plan
        plan.expect_type(register, type(stream))
        if isinstance(stream, Stream):
            plan.expect_same(plan.attribute(register, "_device"), self.device)
            self._use_queue(plan.attribute(register, "_handle"))
        elif self.device.ordinal < 0:
            raise NoPlanError
        elif is_instance(stream, "cupy.cuda", "Stream"):
            self._read_foreign_stream(register, stream, "device_id", "ptr")
        elif is_instance(stream, "torch.cuda", "Stream"):
            self._read_foreign_stream(register, stream, "device_index", "cuda_stream")
        else:
            raise NoPlanError

    def _read_foreign_stream(self, register: int, stream: Any, ordinal: str, handle: str) -> None:
        """Reads another library's stream, whose attributes `ordinal` and `handle` name."""
        if getattr(stream, ordinal) not in (self.device.ordinal, -1):
            raise NoPlanError
        self.plan.expect(self.plan.attribute(register, ordinal), getattr(stream, ordinal))
        self._use_queue(self.plan.attribute(register, handle))

    def _read_object(self, register: int, value: Any, argument: ObjectArgument) -> None:
        """The kernel has not used the `unusable` attributes, so those may be anything."""
        plan = self.plan
        plan.expect_type(register, argument.owner)
        if argument.absent and argument.owner.__dictoffset__:
            own = plan.attribute(register, "__dict__")
            plan.expect_type(own, dict)
            for name in argument.absent:
                plan.add(steps.lacks, own, 0, plan.keep(sys.intern(name)))
        for name, item in zip(argument.names, argument.items, strict=True):
            self.read_argument(plan.attribute(register, name), getattr(value, name), item)

    def _read_scalar(self, register: int, word: int, value: Any, scalar: ScalarArgument) -> None:
        """Reads a number into the frame, from `word` on, one real part at a time.

        A part of a `weak` number, which is Python's own, takes two words: float64 and float32.
        """
        plan = self.plan
        if isinstance(value, int):
            plan.integer(register, word, type(value))
            return
        part = scalar.type.part if isinstance(scalar.type, Complex) else scalar.type
        # Types from outside NumPy, such as bfloat16, have layouts that nobody has checked.
        if not scalar.weak and (
            ctypes.string_at(id(value) + Offset.NUMBER, value.itemsize) != value.tobytes()
        ):
            raise NoPlanError
        for at in range(0, scalar.type.itemsize, part.itemsize):
            piece = range(at, at + part.itemsize)
            plan.number(register, word, type(value), piece, is_signed=part.kind == "i")
            if scalar.weak:
                plan.add(steps.narrow, word, word + 1)
            word += 2 if scalar.weak else 1

    def _read_array(self, register: int, word: int, value: Any, array: ArrayArgument) -> None:
        """Reads an array's address, extents and strides into the frame, from `word` on."""
        plan, native = self.plan, self.version.program.native
        is_written = word in self.artifact.written
        # Not `isinstance`, which a proxy can satisfy without having an array's layout.
        if issubclass(type(value), np.ndarray) and native and native.takes_host_arrays:
            kind, dtype = plan.keep(type(value)), plan.keep(value.dtype)
            tested_flags = WRITEABLE | WARN_ON_WRITE if is_written else 0
            plan.add(steps.ndarray, register, word, kind, dtype, array.ndim, tested_flags)
            _test_field_names(plan, value.dtype)
        elif tensors.is_tensor(value):
            self._read_tensor(register, word, value, array)
        else:
            plan.expect_type(register, type(value))
            address, shape, strides, dtype = self._device_array_fields(register, value, is_written)
            expected = value._view.dtype if isinstance(value, Resident) else value.dtype
            plan.add(steps.equals, dtype, 0, plan.keep(expected))
            _test_field_names(plan, expected)
            plan.integer(address, word)
            plan.sizes(shape, word + 1, array.ndim, array.ndim)
            plan.sizes(strides, word + 1 + array.ndim, array.ndim, array.ndim)
        # The signature also fixes the alignment, and which axis has a stride of one element.
        element = array.element
        unit_axis = -1 if array.unit_axis is None else array.unit_axis
        shift = array.unit.bit_length() - 1  # from bytes to the frame's unit of stride
        sizes = array.ndim, element.itemsize, element.alignment
        plan.add(steps.has_form, word, 0, ArrayForm(*sizes, array.aligned, unit_axis, shift))

    def _read_tensor(self, register: int, word: int, value: Any, array: ArrayArgument) -> None:
        """Reads a tensor's layout. One that is sparse, nested or without memory fails a step."""
        plan, kind, native = self.plan, type(value), self.version.program.native
        if value.is_cuda:
            self._gpu_tensors += 1
        elif not (native and native.takes_host_arrays):
            raise NoPlanError
        plan.expect_type(register, kind)
        describer = dlpack.describer(value) if tensors.is_plain(value) else None
        # DLPack takes PyTorch's integers of under eight bits for bytes.
        if not describer or array.element.itemsize == 1:
            plan.expect_same(plan.attribute(register, "dtype"), value.dtype)
        if describer:
            plan.add(steps.tensor, register, word, *describer)
        else:
            self._ask_tensor(register, word, value, array)
        plan.expect_same(plan.apply(kind.is_neg, register), False)
        if isinstance(array.element, Complex):
            plan.expect_same(plan.apply(kind.is_conj, register), False)
        # Python sees to a write that autograd must record, and to a read that an operator refuses
        # or that has yet to be warned of.
        is_written = word in self.artifact.written
        matters = sys.modules["torch"].is_grad_enabled
        if not is_written and tensors.is_recorded(value):
            matters = tensors.constant_operator.get
        requires_grad = plan.attribute(register, "requires_grad")
        plan.add(steps.not_both, requires_grad, 0, plan.keep(matters), plan.keep(False))
        if is_written:
            self._written_tensors.append(register)
        get_offset = plan.keep(kind.storage_offset)
        plan.add(steps.has_storage, register, word, get_offset, array.element.itemsize)

    def _ask_tensor(self, register: int, word: int, value: Any, array: ArrayArgument) -> None:
        """Reads a tensor's device and layout through its methods, which a subclass may override."""
        plan, kind, rank = self.plan, type(value), array.ndim
        plan.expect_same(plan.attribute(register, "is_cuda" if value.is_cuda else "is_cpu"), True)
        if value.is_cuda:
            plan.expect(plan.apply(kind.get_device, register), self.device.ordinal)
        plan.integer(plan.apply(kind.data_ptr, register), word)
        plan.sizes(plan.attribute(register, "shape"), word + 1, rank, rank)
        plan.sizes(plan.apply(kind.stride, register), word + 1 + rank, rank, rank)
        for stride in range(word + 1 + rank, word + 1 + 2 * rank):
            plan.add(steps.scale, stride, stride, array.element.itemsize)

    def _device_array_fields(self, register: int, value: Any, is_written: bool) -> list[int]:
        """Tests that an array of ours (`Resident`) or of CuPy's is usable on the device.

        It gives the registers of its address, shape, strides and dtype. One of ours must have no
        `producer`, another library's stream to wait for. Its `Usage` is for `test_queue_access`.
        """
        plan = self.plan
        if issubclass(type(value), Resident):
            registers = plan.unpack(plan.attribute(register, "_view"), View, len(View._fields))
            fields = dict(zip(View._fields, registers, strict=True))
            plan.expect_same(fields["device"], self.device)
            plan.expect_same(fields["producer"], None)
            if is_written:
                plan.expect_same(fields["writable"], True)
            if not self.device.is_host:
                owner = value._view.owner
                plan.expect_type(fields["owner"], type(owner))
                if isinstance(owner, Usage):
                    self._usages.append((fields["owner"], is_written))
            return [fields[name] for name in ("address", "shape", "strides", "dtype")]
        if is_instance(value, "cupy", "ndarray"):
            data = plan.attribute(register, "data")
            plan.expect(plan.attribute(data, "device_id"), self.device.ordinal)
            fields_of_array = (
                plan.attribute(register, name) for name in ("shape", "strides", "dtype")
            )
            return [plan.attribute(data, "ptr"), *fields_of_array]
        raise NoPlanError


def _test_field_names(plan: PlanWriter, dtype: np.dtype[Any]) -> None:
    """Tests a record's field names: after renaming in place, a dtype still equals itself."""
    if dtype.names is not None:
        plan.expect_same(plan.attribute(plan.constant(dtype), "names"), dtype.names)
        for name in dtype.names:
            _test_field_names(plan, dtype[name].base)


def _test_defaults(plan: PlanWriter, function: FunctionType) -> None:
    """Tests that a function's default values have not been replaced."""
    register = plan.constant(function)
    for name in ("__defaults__", "__kwdefaults__"):
        plan.expect_same(plan.attribute(register, name), getattr(function, name))
    if keywords := function.__kwdefaults__:
        for name, value in keywords.items():
            _expect_item(plan, keywords, name, value)


def test_ambient_state(
    plan: PlanWriter,
    captures: Sequence[Capture],
    is_trackers: bool = False,  # noqa: PT028
) -> None:
    """Tests all outside the call on which the choice of device and of code depends.

    The device of a `with` (`entered`), that of `gk.use`, the environment and the kernel's captured
    values must be as they are now. No profile or recorder may be active, nor PyTorch be skipping
    launches.
    """
    plan.add(steps.context_holds, 0, 0, plan.keep(entered), plan.keep(entered.get()))
    plan.add(steps.context_holds, 0, 0, plan.keep(tensors.skipping_launches), plan.keep(False))
    plan.add(steps.context_holds, 0, 0, plan.keep(recorder), plan.keep(None))
    environment, keys = config.launch_settings(devices.has_fallen_back())
    for key in keys:
        _expect_item(plan, environment, key, environment.get(key, MISSING))
    default = CellCapture(devices.process_default, devices.process_default.cell_contents)
    idle = [CellCapture(profiling.active, None)]
    if not is_trackers:
        idle.append(CellCapture(trackers, ()))
    for capture in (default, *idle, *captures):
        match capture:
            case GlobalCapture(namespace, name, value):
                _expect_item(plan, namespace, sys.intern(name), value)
            case CellCapture(cell, value):
                plan.expect_field(cell, Offset.CELL_CONTENTS, value)
            case SizeCapture(namespace, size):
                plan.expect(plan.apply(len, plan.constant(namespace)), size)
            case AttributeCapture(FunctionType() as function, "__code__", value):
                plan.expect_field(function, Offset.FUNCTION_CODE, value)
            case AttributeCapture(owner, name, value):
                plan.expect(plan.attribute(plan.constant(owner), name), value)
            case _:
                plan.expect_same(plan.call(capture.holds), True)


def _expect_item(plan: PlanWriter, dictionary: dict[Any, Any], key: object, value: object) -> None:
    expected = 0 if value is MISSING else plan.keep(value)
    plan.add(steps.item_is, 0, 0, plan.keep(dictionary), plan.keep(key), expected)
