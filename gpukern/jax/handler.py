"""The function that XLA calls, in the subset of Python that `core/subset.py` defines.

It finds a *script* by the call's attribute, puts XLA's addresses into the frames of its launches,
and starts them. It takes no lock, and calls Python only for the words of an error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

from gpukern.core.pool import FAILED, libc
from gpukern.core.subset import (
    Int32,
    Library,
    Ptr,
    Struct,
    Words,
    native,
    overflows,
    pointer,
    stack,
    static,
)
from gpukern.core.versions import Limits, Requirements, choose
from gpukern.ir import Mailbox
from gpukern.jax import ffi
from gpukern.runtime.device import NativeEntry
from gpukern.signature import Word

UNKNOWN_VERSION, UNKNOWN_SCRIPT, UNKNOWN_DEVICE, NO_VERSION, NO_MEMORY, STATUS, CHECK = range(1, 8)
"""What can go wrong. A launch has given a `STATUS`, or has failed a `CHECK` of the kernel's."""
_OUTGROWN = -1

MESSAGE_BYTES = 8192
_BUCKETS = 1024
_ALIGNMENT = 64
_MOST_ROWS = 2**31 - 1
_ENVIRONMENT_WORDS = 16
"""Room for a `fenv_t`."""


class Patch(NamedTuple):
    """A word of a frame that is completed at each call, from one `item` of a list."""

    word: int
    item: int


class Code(NamedTuple):
    """A `Program.native_without_gil`."""

    start: Callable[[int, Words, int], Int32]
    context: int
    can_fail: bool


class Step(NamedTuple):
    frame: tuple[int, ...]
    addresses: tuple[Patch, ...]
    """To each of these the address of a block is added. XLA's arguments come first among the
    blocks, then its results, and then the script's tables."""
    sizes: tuple[Patch, ...]
    """Each of these is multiplied by the rows that a loop has."""
    versions: tuple[Requirements, ...]
    codes: tuple[Code, ...]
    limits: Limits
    demands: int
    """The block in which the launch says how many rows each loop lacks room for, or -1."""


class Table(NamedTuple):
    """Memory of reverse mode that has a row for each round of a loop."""

    loop: int
    row_bytes: int


class Gpu(NamedTuple):
    """The context in which a script's code is loaded, and the functions of CUDA's driver."""

    context: int
    get_context: Callable[[Words], Int32]
    copy_in: Callable[[int, Words, int, int], Int32]
    copy_out: Callable[[Words, int, int, int], Int32]
    wait: Callable[[int], Int32]
    mailbox: int
    """The block for a mailbox, and for its flag after it."""


class Script(NamedTuple):
    steps: tuple[Step, ...]
    tables: tuple[Table, ...]
    loops: int
    rows: Words
    """For each loop, what calls have needed so far. Any call may raise it."""
    mailbox_words: int
    gpu: Gpu
    """Null on the host."""


class Failure(Struct):
    problem: int
    key: int
    script: int
    step: int
    code: int
    detail: int
    """The address of the mailbox, a status, a version, or the bytes that were wanted."""


class _Entry(Struct):
    key: int
    scripts: tuple[Script, ...]
    """One for each device."""
    next: _Entry


class _Registry(Struct):
    buckets: Words
    environment: Words
    """That of Python's floats. XLA's threads flush subnormal numbers, and the pool's do not."""
    explain: Callable[[Failure, int], None]
    """Writes a message of less than `MESSAGE_BYTES`."""


_registry = static(_Registry)


class _Call(Struct):
    frame: ffi.CallFrame
    script: Script
    stream: int
    blocks: Words
    rows: Words
    mailbox: Words
    failure: Failure


class libm(Library):
    fegetenv: Callable[[Words], Int32]
    fesetenv: Callable[[Words], Int32]


def initialise(explain: Callable[[Failure, int], None]) -> Int32:
    """Gives zero if there is no memory."""
    _registry.explain = explain
    _registry.environment = pointer(libc.calloc(_ENVIRONMENT_WORDS, 8))
    _registry.buckets = pointer(libc.calloc(_BUCKETS, 8))
    if not (cast(int, _registry.environment) and cast(int, _registry.buckets)):
        return 0
    libm.fegetenv(_registry.environment)
    return 1


def register(key: int, scripts: tuple[Script, ...]) -> Int32:
    """Keeps the scripts for good, or gives zero if there is no memory. Calls must not overlap."""
    entry = cast(_Entry, libc.malloc(native.size_of(_Entry)))
    if not cast(int, entry):
        return 0
    entry.key = key
    entry.scripts = scripts
    entry.next = pointer(_registry.buckets[key % _BUCKETS])
    native.atomic_store(_registry.buckets[key % _BUCKETS], cast(int, entry))
    return 1


def handle(frame: ffi.CallFrame) -> int:
    """An `XLA_FFI_Handler`. It gives an error, or null."""
    if cast(int, frame.extension) and frame.extension.type == ffi.METADATA:
        metadata = frame.extension.metadata
        metadata.version_size = ffi.VERSION_BYTES
        metadata.version_extension = 0
        metadata.version = ffi.MINOR << 32 | ffi.MAJOR
        metadata.traits = 0
        metadata.state_type = 0
        return 0
    if frame.api.version & 0xFFFFFFFF != ffi.MAJOR:
        return _error(frame, Failure(UNKNOWN_VERSION, 0, 0, 0, 0, frame.api.version))
    if frame.stage != ffi.EXECUTE:
        return 0
    key = cast(ffi.Scalar, frame.attributes[0]).value[0]
    entry = cast(_Entry, native.atomic_load(_registry.buckets[key % _BUCKETS]))
    while cast(int, entry) and entry.key != key:
        entry = entry.next
    if not cast(int, entry):
        return _error(frame, Failure(UNKNOWN_SCRIPT, key, 0, 0, 0, 0))
    for number in range(len(entry.scripts)):
        if _is_current(entry.scripts[number].gpu):
            return _call(frame, entry.scripts[number], Failure(0, key, number, 0, 0, 0))
    return _error(frame, Failure(UNKNOWN_DEVICE, key, 0, 0, 0, 0))


def _is_current(gpu: Gpu) -> bool:
    if not cast(int, gpu):
        return True
    context = stack(int, 1)
    return not gpu.get_context(context) and context[0] == gpu.context


def _call(frame: ffi.CallFrame, script: Script, failure: Failure) -> int:
    stream = NativeEntry.WITHOUT_GIL
    if cast(int, script.gpu):
        request = ffi.StreamRequest(native.size_of(ffi.StreamRequest), pointer(0), frame.context, 0)
        error = frame.api.get_stream(request)
        if error:
            return error
        stream = request.stream
    blocks = stack(int, frame.argument_count + frame.result_count + len(script.tables))
    for number in range(frame.argument_count):
        blocks[number] = cast(ffi.Buffer, frame.arguments[number]).data
    for number in range(frame.result_count):
        blocks[frame.argument_count + number] = cast(ffi.Buffer, frame.results[number]).data
    mailbox = stack(int, script.mailbox_words)
    call = _Call(frame, script, stream, blocks, stack(int, script.loops), mailbox, failure)

    environment = stack(int, _ENVIRONMENT_WORDS)
    libm.fegetenv(environment)
    libm.fesetenv(_registry.environment)
    for loop in range(script.loops):
        call.rows[loop] = native.atomic_load(script.rows[loop])
    failure.problem = _OUTGROWN
    while failure.problem == _OUTGROWN:
        failure.problem = _attempt(call)
    error = _error(frame, failure) if failure.problem else 0
    libm.fesetenv(environment)
    return error


def _attempt(call: _Call) -> int:
    """Runs the steps, with tables of `call.rows`. Gives a problem, or zero.

    Up to the step that has demands, a script writes only memory that it has filled itself. So if
    the tables were too short it can just start again.
    """
    tables = call.script.tables
    first = call.frame.argument_count + call.frame.result_count
    sizes = stack(int, len(tables))
    made = 0
    problem = 0
    while made < len(tables) and not problem:
        rows = call.rows[tables[made].loop]
        sizes[made] = rows * tables[made].row_bytes
        is_possible = rows < _MOST_ROWS and not overflows(rows * tables[made].row_bytes)
        call.blocks[first + made] = _allocate(call, sizes[made]) if is_possible else 0
        if call.blocks[first + made]:
            made += 1
        else:
            call.failure.step = made
            call.failure.detail = rows
            problem = NO_MEMORY
    number = 0
    while number < len(call.script.steps) and not problem:
        call.failure.step = number
        problem = _launch(call, call.script.steps[number])
        number += 1
    for table in range(made):
        _release(call, call.blocks[first + table], sizes[table])
    for loop in range(0 if problem else call.script.loops):
        native.atomic_store(call.script.rows[loop], call.rows[loop])
    return problem


def _launch(call: _Call, step: Step) -> int:
    words = stack(int, len(step.frame))
    for word in range(len(step.frame)):
        words[word] = step.frame[word]
    for patch in step.addresses:
        words[patch.word] += call.blocks[patch.item]
    for patch in step.sizes:
        words[patch.word] *= call.rows[patch.item]
    chosen = choose(step.versions, words, step.limits)
    if chosen < 0:
        return NO_VERSION
    code = step.codes[chosen]
    call.mailbox[Mailbox.SITE] = 0
    if cast(int, call.script.gpu):
        status = _start_on_gpu(call, code, words)
    else:
        words[Word.MAILBOX] = pointer(call.mailbox)
        status = code.start(code.context, words, call.stream)
        status = 0 if status == FAILED else status
    call.failure.code = chosen
    call.failure.detail = status or pointer(call.mailbox)
    if status or call.mailbox[Mailbox.SITE]:
        return STATUS if status else CHECK
    return 0 if step.demands < 0 else _meet_demands(call, call.blocks[step.demands])


def _start_on_gpu(call: _Call, code: Code, words: Words) -> int:
    """A kernel that can fail is waited for, as XLA would hand on its results whatever they were."""
    if not code.can_fail:
        return code.start(code.context, words, call.stream)
    gpu = call.script.gpu
    nbytes = 8 * call.script.mailbox_words
    mailbox = call.blocks[gpu.mailbox]
    words[Word.MAILBOX] = mailbox
    call.mailbox[Mailbox.FLAG] = mailbox + nbytes
    return (
        gpu.copy_in(mailbox, call.mailbox, nbytes, call.stream)
        or code.start(code.context, words, call.stream)
        or gpu.copy_out(call.mailbox, mailbox, nbytes, call.stream)
        or gpu.wait(call.stream)
    )


def _meet_demands(call: _Call, address: int) -> int:
    script = call.script
    demands = cast(Ptr[Int32], address)
    if cast(int, script.gpu):
        demands = pointer(stack(int, script.loops))
        status = script.gpu.copy_out(pointer(demands), address, 4 * script.loops, call.stream)
        call.failure.detail = status or script.gpu.wait(call.stream)
        if call.failure.detail:
            return STATUS
    problem = 0
    for loop in range(script.loops):
        if demands[loop] > call.rows[loop]:
            call.rows[loop] = demands[loop]
            problem = _OUTGROWN
    return problem


def _allocate(call: _Call, nbytes: int) -> int:
    """XLA lends a GPU's memory, in the order of its stream, but not the host's."""
    frame = call.frame
    if not cast(int, call.script.gpu):
        memory = libc.malloc(nbytes + _ALIGNMENT)
        if not memory:
            return 0
        aligned = (memory + _ALIGNMENT) & -_ALIGNMENT
        cast(Words, aligned)[-1] = memory
        return aligned
    size = native.size_of(ffi.AllocationRequest)
    request = ffi.AllocationRequest(size, pointer(0), frame.context, nbytes, 16, 0)
    return 0 if _discard(frame, frame.api.allocate(request)) else request.data


def _release(call: _Call, address: int, nbytes: int) -> None:
    frame = call.frame
    if cast(int, call.script.gpu):
        size = native.size_of(ffi.ReleaseRequest)
        request = ffi.ReleaseRequest(size, pointer(0), frame.context, nbytes, address)
        _discard(frame, frame.api.release(request))
    else:
        libc.free(cast(Words, address)[-1])


def _discard(frame: ffi.CallFrame, error: int) -> bool:
    """Whether there was an error."""
    if error:
        size = native.size_of(ffi.ErrorRelease)
        frame.api.destroy_error(ffi.ErrorRelease(size, pointer(0), error))
    return error != 0


def _error(frame: ffi.CallFrame, failure: Failure) -> int:
    message = stack(int, MESSAGE_BYTES // 8)
    message[0] = 0
    _registry.explain(failure, pointer(message))
    code = ffi.INVALID_ARGUMENT if failure.problem == CHECK else ffi.FAILED_PRECONDITION
    code = ffi.RESOURCE_EXHAUSTED if failure.problem == NO_MEMORY else code
    size = native.size_of(ffi.ErrorRequest)
    return frame.api.create_error(ffi.ErrorRequest(size, pointer(0), pointer(message), code))
