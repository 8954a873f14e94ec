"""One launch, through Python: the definition of what the native launcher does faster."""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from gpukern import config
from gpukern.artifact import Artifact
from gpukern.errors import KernelError, PerformanceWarning, warn
from gpukern.ir import PRINT_LOG_WORDS
from gpukern.jit import devices
from gpukern.jit.arguments import BoundCall
from gpukern.jit.geometry import Geometry, Tiling, check_limits, lay_out_forall
from gpukern.jit.streams import Stream, is_default, queue_of
from gpukern.jit.versions import Version, Versions
from gpukern.runtime import profiling, recording, staging, tensors
from gpukern.runtime.device import Buffer, Device, Launch, Program, Queue, write_output
from gpukern.runtime.staging import Staged
from gpukern.runtime.usage import Usage, ordered
from gpukern.runtime.views import View
from gpukern.signature import Signature, Word
from gpukern.structs import dataclass
from gpukern.types import element_of, holds_floats

_LARGE_COPY_BYTES = 1 << 20
_COPIES_BEFORE_HINT = 8
_AT_ONCE = nullcontext()


@dataclass(frozen=True)
class Launched:
    """What a launch settled on, from which a native plan for the next can be made."""

    device: Device
    version: Version
    tiling: Tiling | None
    has_copied: bool
    frame: Sequence[int]


def choose_device(call: BoundCall, target: str, stream: object = None) -> Device:
    """The device that the environment forces, or else the arrays', the stream's or `target`'s."""
    if forced := devices.override():
        return forced
    chosen, chooser = None, ""
    for name, view in zip(call.view_names, call.views, strict=True):
        if chosen is None:
            chosen, chooser = view.device, name
        elif view.device not in (None, chosen):
            assert view.device is not None
            raise ValueError(
                f"{call.kernel} was given arrays on two devices: '{chooser}' is on "
                f"{devices.label(chosen)} and '{name}' on {devices.label(view.device)}. "
                "Move one with gk.to_device(x, device)"
            )
    if chosen is None and target == devices.AUTO and isinstance(stream, Stream):
        return stream.device
    for position in call.tensors:
        if chosen and chosen.is_gpu and call.views[position].device is None:
            raise ValueError(
                f"{call.kernel} was given arrays on two devices: '{chooser}' is on "
                f"{devices.label(chosen)} and '{call.view_names[position]}' on the CPU. "
                "Move the tensor with x.to(device)"
            )
    if chosen is None and target == devices.AUTO and call.tensors:
        return devices.device_for_host_tensors()
    return chosen or devices.device(target)


def launch(
    versions: Versions,
    target: str,
    call: BoundCall,
    geometry: Geometry | tuple[int, ...],
    stream: object,
) -> Launched | None:
    """Runs a kernel over a grid or a `forall` shape. Gives `None` if nothing was started."""
    if tracker := recording.tracking():
        tracker.launch(versions, target, call, geometry, stream)
        return None
    recording.require_memory(call.views)
    device = choose_device(call, target, stream)
    tiling = None
    if not isinstance(geometry, Geometry):
        geometry, tiling = lay_out_forall(geometry, device)
    check_limits(geometry, device)
    queue = choose_queue(call, device, stream)
    devices.note_use(device)
    if recorder := recording.capturing():
        _require_resident(call, device)
    else:
        device.check()
    if 0 in geometry.grid:
        return None

    staged = stage_arrays(call, device, queue)
    version, frame, words, tiling = find_version(versions, call, geometry, tiling, device)
    artifact = version.program.artifact
    buffers = {
        word: view.buffer
        for word, view in zip(words, call.views, strict=True)
        if view.buffer is not None and view.size
    }
    accesses = (
        (view, word in artifact.written)
        for position, (word, view) in enumerate(zip(words, call.views, strict=True))
        if position not in staged
    )
    if recorder:
        recorder.add(device, Launch(version.program, frame, buffers), list(accesses))
        return None
    if recording.trackers.cell_contents:
        uses = zip(call.views, (word in artifact.written for word in words), strict=True)
        cells = ((number.cell, False) for _, number in call.numbers)
        recording.announce_to_other_threads(itertools.chain(uses, cells))
    _announce_writes(artifact, call, words)
    ordering: AbstractContextManager[None] = (
        _AT_ONCE if device.is_host else ordered(queue, accesses)
    )
    with ordering, profiling.timed(profiling.KERNEL, call.kernel, device, queue):
        run_program(version.program, device, frame, buffers, queue, wait=bool(staged))
    for position, item in staged.items():
        if item.is_copy and words[position] in artifact.written:
            staging.copy_back(item, queue)
    version.launches += 1
    has_copied = any(item.is_copy for item in staged.values())
    return Launched(device, version, tiling, has_copied, frame)


def find_version(
    versions: Versions, call: BoundCall, geometry: Geometry, tiling: Tiling | None, device: Device
) -> tuple[Version, list[int], list[int], Tiling | None]:
    """The code for a launch, its frame, the first word of each view, and a `forall`'s tiling."""
    frame = geometry.header()
    words = call.extend_frame(frame)
    rank = None if geometry.shape is None else len(geometry.shape)
    while True:
        signature = Signature(call.names, call.arguments, geometry.block, rank)
        version = versions.find(device, signature, frame)
        # Only once a driver has built a kernel does it say how large a block that one may have.
        limit = version.program.max_threads
        if geometry.shape is None or not 0 < limit < math.prod(geometry.block):
            break
        geometry, tiling = lay_out_forall(geometry.shape, device, limit)
        check_limits(geometry, device)
        frame[: Word.SHARED_BYTES] = *geometry.grid, *geometry.block
    artifact = version.program.artifact
    frame = artifact.own_frame(frame)
    check_writable(artifact, call, words)
    check_shared(artifact, call, geometry, device)
    return version, frame, words, tiling


def _require_resident(call: BoundCall, device: Device) -> None:
    """A recorded launch can neither copy an array in nor copy its results back."""
    for name, view in zip(call.view_names, call.views, strict=True):
        if view.device is not device:
            place = f"on {devices.label(view.device)}" if view.device else "in host memory"
            recording.leave(
                f"a launch on {devices.label(device)} with {call.describe(name)} {place}",
                "Move the array with gk.to_device(x), before the capture.",
            )


def choose_queue(call: BoundCall, device: Device, stream: object) -> Queue:
    """The stream's queue. Without one, a launch on a GPU's tensors takes PyTorch's."""
    queue = queue_of(stream, device)
    for position in call.tensors if is_default(stream) else ():
        tensor = call.views[position]
        if tensor.device is device and isinstance(tensor.producer, Queue):
            call.views = [
                view._replace(producer=queue) if _is_ready_on_default_queue(view) else view
                for view in call.views
            ]
            return tensor.producer
    return queue


def _is_ready_on_default_queue(view: View) -> bool:
    """Whether CuPy may have worked on an array there unseen, having made it or been given it."""
    return view.producer is None and (not isinstance(view.owner, Usage) or view.owner.is_exported)


def _announce_writes(artifact: Artifact, call: BoundCall, words: Sequence[int]) -> None:
    """Tells autograd of each tensor that the kernel writes, once it has allowed them all."""
    if call.tensors:
        tensors.check_constant(call.views[position].owner for position in call.tensors)
    written = [position for position in call.tensors if words[position] in artifact.written]
    for position in written:
        tensors.check_write(call.views[position].owner, call.describe(call.view_names[position]))
    for position in call.tensors:
        if position not in written and tensors.is_recorded(call.views[position].owner):
            outputs = (
                x for x, word in zip(call.views, words, strict=True) if word in artifact.written
            )
            if any(holds_floats(element_of(each.dtype)) for each in outputs):
                name = call.describe(call.view_names[position])
                tensors.warn_of_lost_gradient(name, "a bare launch")
            break
    for position in written:
        tensors.announce_write(call.views[position].owner, call.describe(call.view_names[position]))


def stage_arrays(call: BoundCall, device: Device, queue: Queue) -> dict[int, Staged]:
    """Replaces each view of the call that is elsewhere with one that the device reaches."""
    borrow = not config.force_copies()
    absent = [
        position
        for position, view in enumerate(call.views)
        if view.device is not device and not (view.device is None and device.is_host and borrow)
    ]
    if not absent:
        return {}
    views = [call.views[position] for position in absent]
    staged = dict(zip(absent, staging.stage(views, device, queue, borrow), strict=True))
    for position, item in staged.items():
        call.views[position] = item.view
        if item.is_copy and device.is_gpu:
            _copy_counter.note(item, call.describe(call.view_names[position]))
    return staged


def check_writable(artifact: Artifact, call: BoundCall, words: Sequence[int]) -> None:
    for name, view, word in zip(call.view_names, call.views, words, strict=True):
        if not view.writable and word in artifact.written:
            raise ValueError(
                f"{call.describe(name)} is read-only, and the kernel writes to it; pass a copy"
            )


def check_shared(artifact: Artifact, call: BoundCall, geometry: Geometry, device: Device) -> None:
    total = artifact.shared_bytes + geometry.shared_bytes
    if total > device.max_shared_bytes:
        raise ValueError(
            f"{call.kernel} needs {total} bytes of shared memory ({artifact.shared_bytes} static, "
            f"and shared_bytes={geometry.shared_bytes}), and the limit on {devices.label(device)} "
            f"is {device.max_shared_bytes}"
        )


def run_program(
    program: Program,
    device: Device,
    frame: list[int],
    buffers: dict[int, Buffer],
    queue: Queue,
    wait: bool,
) -> None:
    """Launches a loaded program. It waits for the end if asked to, or if the kernel prints."""
    if program.artifact.prints:
        log = buffers[Word.PRINT_LOG] = staging.allocate(device, 8 * PRINT_LOG_WORDS, queue)
        device.write(log, 0, np.zeros(log.nbytes, np.uint8), queue)
        frame[Word.PRINT_LOG] = log.address
        try:
            program.run(frame, buffers, queue)
        finally:
            write_output(program.artifact.output(_read_log(device, log, queue)))
    elif wait:
        program.run(frame, buffers, queue)
    else:
        program.launch(frame, buffers, queue)
        return
    device.check()


def failure_raiser(program: Program) -> Callable[[int, int], None]:
    """What native code calls to raise for a launch, with its status and its mailbox's address."""

    def fail(status: int, address: int) -> None:
        mailbox = (ctypes.c_uint64 * program.artifact.mailbox_words).from_address(address)
        try:
            program.fail(status, list(mailbox))
        except KernelError as error:
            raise error.with_traceback(None) from None

    return fail


def _read_log(device: Device, log: Buffer, queue: Queue) -> list[int]:
    """The words that a kernel has written to its print log, their count first."""
    used = np.empty(1, np.uint64)
    device.read(log, 0, used.view(np.uint8), queue)
    words = np.empty(min(1 + int(used[0]), PRINT_LOG_WORDS), np.uint64)
    device.read(log, 0, words.view(np.uint8), queue)
    return list(words.tolist())


class _CopyCounter:
    """Gives one hint when a loop keeps copying the same large NumPy array to a GPU."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._has_hinted = False

    def note(self, item: Staged, description: str) -> None:
        view = item.original
        nbytes = view.size * view.dtype.itemsize
        if self._has_hinted or nbytes < _LARGE_COPY_BYTES or not isinstance(view.owner, np.ndarray):
            return
        array = view.owner.base if isinstance(view.owner.base, np.ndarray) else view.owner
        if id(array) not in self._counts:
            weakref.finalize(array, self._counts.pop, id(array), None)
        self._counts[id(array)] = count = self._counts.get(id(array), 0) + 1
        if count >= _COPIES_BEFORE_HINT:
            self._has_hinted = True
            warn(
                f"{description} has been copied to the GPU {count} times, at "
                f"{nbytes / 2**20:.0f} MiB a time; keep it there with gk.to_device(x)",
                PerformanceWarning,
            )


_copy_counter = _CopyCounter()
