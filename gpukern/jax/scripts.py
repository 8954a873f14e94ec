"""Takes down launches on memory that has no address yet, as a script for `handler.py`."""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from gpukern.artifact import Artifact
from gpukern.core.subset import LARGEST, pointer
from gpukern.core.versions import Limits
from gpukern.drivers.native import address_of
from gpukern.errors import CompileError, InternalError, Span
from gpukern.gradients.calls import KernelCall
from gpukern.gradients.plans import Table
from gpukern.jax import handler
from gpukern.jax.handler import Patch
from gpukern.jax.launches import Block, Start
from gpukern.jit import ordering
from gpukern.jit.geometry import Geometry, check_limits, largest_grid, lay_out_forall
from gpukern.jit.kernel import kernel
from gpukern.jit.launch import find_version
from gpukern.jit.versions import Version, build
from gpukern.language import grid
from gpukern.runtime.device import Device, Program, recorder
from gpukern.runtime.recording import Placeholder
from gpukern.runtime.views import Resident, View
from gpukern.signature import Word

_general: weakref.WeakKeyDictionary[Version, Program] = weakref.WeakKeyDictionary()


class Layout(NamedTuple):
    """What XLA must provide for a script, besides a derivative's operands and results."""

    more: tuple[int | tuple[int], ...]
    """Further results, each like the operand with this number, or of bytes with this shape."""
    aliases: tuple[tuple[int, int], ...]
    """The operands that are written, each with the result that is the same memory."""


class Written(NamedTuple):
    """A script, and what keeps it alive and explains its failures."""

    script: handler.Script
    layout: Layout
    programs: tuple[tuple[Program, ...], ...]
    tables: tuple[Table, ...]
    rows: array[int]
    content: object
    """All that it does, with no address."""


class _Launch(NamedTuple):
    programs: tuple[Program, ...]
    frame: list[int]
    arrays: dict[int, View]
    """By their first words."""
    demands: View | None = None


class Writer:
    """A `recording.Tracker` that runs nothing, while its `with` block runs."""

    defers = False

    def __init__(self, device: Device) -> None:
        self.device = device
        self.thread: int | None = None
        self._operands: list[object] = []
        self._launches: list[_Launch] = []
        self._fills: dict[object, int] = {}
        """The launch that clears each new block, which is left out if no other uses the block."""
        self._growing: dict[object, Table] = {}

    def __enter__(self) -> Self:
        self.thread, self._token = threading.get_ident(), recorder.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        recorder.reset(self._token)
        self.thread = None

    # Memory

    def operand(self, block: Block) -> View:
        view = self.new(block, is_zero=False)
        self._operands.append(view.owner)
        return view

    def new(self, block: Block, is_zero: bool) -> View:
        owner = Placeholder(block.nbytes)
        view = block.view(self.device, owner.buffer.address, owner)
        if is_zero and block.nbytes:
            self._clear(view)
            self._fills[owner] = len(self._launches) - 1
        return view

    def zeros(self, nbytes: int) -> View:
        return self.new(Block((nbytes,), np.dtype(np.uint8), Start.ZEROS, True), is_zero=True)

    def _clear(self, view: View) -> None:
        """No level of derivatives sees this."""
        if view.is_dense():
            start, end = view.span()
            size = math.gcd(4, start, end)
            count, dtype = (end - start) // size, np.dtype(f"u{size}")
            view = view._replace(address=start, shape=(count,), strides=(size,), dtype=dtype)
        shape, [strides] = ordering.merged_axes(view.shape, [view])
        token = recorder.set(self)
        try:
            _clear_elements.forall(shape)(Resident(view._replace(shape=shape, strides=strides)))
        finally:
            recorder.reset(token)

    @staticmethod
    def example_rows(loop: int) -> int:
        """Code is compiled for so many. They differ, so that no two loops seem to share strides."""
        return loop + 2

    def let_grow(self, view: View, table: Table) -> None:
        """The view has the layout of a table with `example_rows`, and gets more as it needs."""
        self._growing[view.owner] = table

    def growing(self, view: View) -> Table | None:
        return self._growing.get(view.owner)

    def heed(self, demands: View) -> None:
        """The last launch says there how many rows it needs, if its tables are too short."""
        self._launches[-1] = self._launches[-1]._replace(demands=demands)

    # Code

    def is_empty(self, call: KernelCall) -> bool:
        return 0 in (call.geometry.grid if isinstance(call.geometry, Geometry) else call.geometry)

    def can_fail(self, call: KernelCall) -> bool:
        return self._compile(call)[0].program.artifact.can_fail

    def _compile(self, kernel_call: KernelCall) -> tuple[Version, list[int], list[int]]:
        versions, _, call, geometry, _ = kernel_call
        tiling = None
        if not isinstance(geometry, Geometry):
            geometry, tiling = lay_out_forall(geometry, self.device)
        check_limits(geometry, self.device)
        version, frame, words, _ = find_version(versions, call, geometry, tiling, self.device)
        if version.program.artifact.prints:
            code = versions.function.__code__
            raise CompileError(
                f"{call.kernel} prints, which a kernel cannot do inside JAX",
                Span(code.co_filename, code.co_firstlineno),
                "Give a result to jax.debug.print, or call the operator's __wrapped__ function on "
                "NumPy arrays.",
            )
        return version, frame, words

    def _unguarded(self, call: KernelCall, version: Version) -> Program:
        """The code for tables that break a version's guards, as one of 10⁹ elements does."""
        if version not in _general:
            own, old = call.versions, version.program.artifact
            place = self.device.target, self.device.arch
            settings: dict[str, Any] = {"guarded": False, "speculate": False, "cache": own.cache}
            built = build(own.body, old.signature, own.options, *place, version.frame, **settings)
            _general[version] = self.device.load(built.artifact)
        return _general[version]

    # The recorder's part

    def is_recording(self) -> bool:
        return self.thread == threading.get_ident()

    def allocate(self, device: Device, nbytes: int) -> Any:
        return Placeholder(nbytes)

    def launch(self, *arguments: Any) -> None:
        if self.is_empty(call := KernelCall(*arguments)):
            return
        version, frame, words = self._compile(call)
        programs = [version.program]
        if any(map(self.growing, call.call.views)):
            programs.append(self._unguarded(call, version))
        arrays = dict(zip(words, call.call.views, strict=True))
        self._launches.append(_Launch(tuple(programs), frame, arrays))

    def assign(self, target: View, source: View) -> bool:
        if source.device is not None:
            return False
        if source.as_numpy().any():
            self._refuse()
        self._clear(target)
        return True

    def has_values(self, view: View) -> bool:
        return False

    def has_derivative(self, view: View) -> bool:
        return False

    def leave(self, action: str, remedy: str, views: Sequence[View] | None) -> None:
        if views is None or views:
            self._refuse()

    def _refuse(self, *arguments: object) -> NoReturn:
        raise InternalError("a derivative needs the host, which compiled JAX code does not have")

    element = multiply = note_other_thread = _refuse

    def note_use(self, view: View, writes: bool) -> None:
        pass

    # The script

    def finish(self, results: Sequence[View]) -> Written:
        launches = self._needed(results)
        owners = [each.owner for each in results]
        changed = {
            view.owner
            for each in launches
            for word, view in each.arrays.items()
            if word in each.programs[0].artifact.written
        }
        used = dict.fromkeys(view.owner for each in launches for view in each.arrays.values())
        placed = {*owners, *self._growing, *(x for x in self._operands if x not in changed)}
        owners += (owner for owner in used if owner not in placed)
        artifacts = [program.artifact for each in launches for program in each.programs]
        mailbox_words = max((each.mailbox_words for each in artifacts), default=1)
        if not self.device.is_host and any(each.can_fail for each in artifacts):
            owners.append(Placeholder(8 * (mailbox_words + 1)))
        layout = self._layout(owners, len(results))

        growing = [owner for owner in used if owner in self._growing]
        numbers = {owner: at for at, owner in enumerate([*self._operands, *owners, *growing])}
        steps = tuple(self._step(each, numbers) for each in launches)
        sources = tuple(self._growing[owner] for owner in growing)
        tables = tuple(
            handler.Table(table.number, _nbytes(owner) // self.example_rows(table.number))
            for owner, table in zip(growing, sources, strict=True)
        )
        demands = [each.demands.size for each in launches if each.demands]
        rows = array("q", [1] * max(demands, default=0))
        gpu = self._gpu(len(self._operands) + len(owners) - 1)
        address = pointer(rows.buffer_info()[0])
        script = handler.Script(steps, tables, len(rows), address, mailbox_words, gpu)
        content = (
            [each._replace(codes=()) for each in steps],
            [_content_of(each) for each in artifacts],
            tables,
            layout,
        )
        programs = tuple(each.programs for each in launches)
        return Written(script, layout, programs, sources, rows, content)

    def _needed(self, results: Sequence[View]) -> list[_Launch]:
        fills = set(self._fills.values())
        others = (each for at, each in enumerate(self._launches) if at not in fills)
        used = {view.owner for each in others for view in each.arrays.values()}
        used.update(each.owner for each in results)
        idle = {at for owner, at in self._fills.items() if owner not in used}
        return [each for at, each in enumerate(self._launches) if at not in idle]

    def _layout(self, owners: Sequence[object], results: int) -> Layout:
        """`owners` are those of all of XLA's results."""
        operands = {owner: at for at, owner in enumerate(self._operands)}
        more = tuple(operands.get(owner, (_nbytes(owner),)) for owner in owners[results:])
        aliases = tuple(
            (operands[owner], at) for at, owner in enumerate(owners) if owner in operands
        )
        return Layout(more, aliases)

    def _step(self, launch: _Launch, numbers: dict[object, int]) -> handler.Step:
        frame, addresses, sizes = list(launch.frame), [], []
        for word, view in launch.arrays.items():
            assert view.buffer
            frame[word] -= view.buffer.address
            addresses.append(Patch(word, numbers[view.owner]))
            if table := self.growing(view):
                # The stride of an axis of one element is never used, and is not a multiple.
                rank = len(view.shape)
                rows = table.row_axis + rank
                strides = (word + 1 + rank + x for x in range(rows) if view.shape[x] > 1)
                for each in word + 1 + rows, *strides:
                    frame[each] //= self.example_rows(table.number)
                    sizes.append(Patch(each, table.number))
        versions, codes = [], []
        for program in launch.programs:
            # Code that a launch was too little aligned for is only slower.
            requirements, entry = program.artifact.requirements, program.native_without_gil()
            multiples = tuple(each for each in requirements.multiples if each.holds)
            versions.append(requirements._replace(multiples=multiples))
            codes.append(
                handler.Code(pointer(entry.start), entry.context, program.artifact.can_fail)
            )
        x, y, z = frame[Word.BLOCK : Word.SHARED_BYTES]
        limits = Limits(0, 0, LARGEST, largest_grid(self.device, (x, y, z))[0])
        demands = numbers[launch.demands.owner] if launch.demands else -1
        patches = tuple(addresses), tuple(sizes)
        return handler.Step(tuple(frame), *patches, tuple(versions), tuple(codes), limits, demands)

    def _gpu(self, mailbox: int) -> Any:
        if self.device.is_host:
            return 0
        device: Any = self.device
        library: ctypes.CDLL = device.library
        return handler.Gpu(
            device.context,
            address_of(library.cuCtxGetCurrent),
            address_of(library.cuMemcpyHtoDAsync_v2),
            address_of(library.cuMemcpyDtoHAsync_v2),
            address_of(library.cuStreamSynchronize),
            mailbox,
        )


def _nbytes(owner: Any) -> int:
    return int(owner.buffer.nbytes)


def _content_of(artifact: Artifact) -> object:
    sites = [(x.exception.__qualname__, repr(x.message), repr(x.span)) for x in artifact.sites]
    code = artifact.code
    return artifact.name, code.binary, sorted(code.properties.items()), artifact.parameters, sites


@kernel(checks=False)
def _clear_elements(target: Any) -> None:
    target[grid(target.ndim)] = 0
