"""Runs the blocks of a launch on the calling thread, helped by a pool of workers.

The caller never waits for a worker to arrive, only for those that have arrived to leave. So a
launch finishes even if every worker is asleep, descheduled or, after a fork, gone. The pool helps
one launch at a time; a second runs on its own thread until the pool is free.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

from gpukern.core import posix, windows
from gpukern.core.posix import Monitor
from gpukern.core.subset import (
    LARGEST,
    Int32,
    Library,
    Padded,
    Ptr,
    Struct,
    Words,
    native,
    overflows,
    pointer,
    stack,
    static,
)
from gpukern.signature import Word

system = windows if sys.platform == "win32" else posix

# Work is counted in vector instructions, of which a core runs a few thousand in a microsecond.
TINY_WORK = 4_000  # Up to this, releasing an interpreter's lock would be much of the launch.
SHARED_WORK = 30_000  # Above this, a second thread repays its waking.
LONG_WORK = 50_000_000  # Above this, somebody may have time to press Ctrl-C.
_LEAST_CHUNK_WORK = 4_000
_MOST_CHUNK_WORK = 20_000_000  # A failure or an interrupt is noticed between chunks.
_MOST_UNKNOWN_BLOCKS = 1024
_MOST_PARTS = 24
_CHUNKS_PER_PART = 8
_LONG_CHUNKS_PER_THREAD = 4
_WAKES_PER_THREAD = 4  # Waking costs a system call, so it spreads as a tree.
_SPIN_NANOSECONDS = 100_000
_POLL_NANOSECONDS = 100_000_000
_STACK_SCRATCH_BYTES = 4096
_STACK_SCRATCH_WORDS = (_STACK_SCRATCH_BYTES + 64) // 8

FAILED, OUT_OF_MEMORY = 1, 2
"""The statuses of a launch, besides zero. After `FAILED`, its mailbox says why."""
INTERRUPTED = -1
"""The site, in a mailbox, of a launch that was stopped from outside."""
FIRST_CHUNK, LAST_CHUNK = 1, 2
"""The bits of a chunk's place among those that one thread runs of a launch."""
ONLY_CHUNK = FIRST_CHUNK | LAST_CHUNK

# The gate is one word: whether a job is open, the workers inside it, and the job's serial number.
_OPEN, _WORKER, _SERIAL = 1, 2, 1 << 32

Poll = Callable[[object], int]


class HostKernel(NamedTuple):
    run_blocks: Callable[[Words, int, int, int, int], None]
    """Takes a frame, the first block and the one past the last, 64-aligned scratch memory, and the
    chunk's place. The scratch may hold sums from one chunk to the next, until the last chunk, which
    may have no blocks, adds them to their arrays.
    """
    scratch_bytes: int
    """For its static shared arrays, its local ones and its sums."""
    cost: int
    """The work in a block, which is at least 1, or -1 if it is not known."""
    wants_long_chunks: bool
    """Whether it loses more by starting a chunk than by an uneven load."""


class _PoolState(Struct):
    threads: int
    """The workers and the caller, or zero until the workers are started."""
    members: Ptr[_Thread]
    """One for each thread. The first is for whichever caller has the pool."""
    spare_scratch: Padded
    is_taken: int
    job: _Job
    _padding: Padded
    gate: Padded


_pool = static(_PoolState)


class _Thread(Monitor):
    """Where a thread of the pool sleeps."""

    number: int
    is_asleep: Padded


class _Part(Struct):
    """A range of blocks. A thread starts on the same part in every launch, where it finds its data
    in its own cache, and then helps with the others. `first` is the first that nobody has claimed.
    """

    end: int
    first: Padded


class _Job(Struct):
    """A launch that is being shared out. It lies on its caller's stack."""

    kernel: HostKernel
    frame: Words
    parts: Ptr[_Part]
    part_count: int
    least_chunk: int
    most_chunk: int
    chunks_per_part: int


class _Cursor(Struct):
    """Where one thread is in a job: its own number, and how many parts it has found empty."""

    home: int
    emptied: int
    place: int
    """That of its next chunk."""


class libc(Library):
    malloc: Callable[[int], int]
    calloc: Callable[[int, int], int]
    free: Callable[[int], None]


def describe(run_blocks: object, properties: Mapping[str, int | str]) -> HostKernel:
    """For Python: a kernel's table, from its address and the properties of its artifact's code."""
    scratch_bytes, cost = int(properties["scratch_bytes"]), int(properties["cost"]) or 1
    return HostKernel(pointer(run_blocks), scratch_bytes, cost, bool(properties.get("long_chunks")))


def start_workers(threads: int) -> None:
    """Starts `threads - 1` workers, unless that has been done. Calls must not overlap.

    If the system refuses a thread, the others do its share.
    """
    if _pool.threads:
        return
    members = cast(Ptr[_Thread], libc.calloc(threads, native.size_of(_Thread)))
    if not members:
        native.atomic_store(_pool.threads, 1)
        return
    for number in range(threads):
        members[number].number = number
        system.initialise(members[number])
    _pool.members = members
    native.atomic_store(_pool.threads, threads)
    for number in range(1, threads):
        system.start_thread(_run_worker, members[number])


def forget_workers() -> None:
    """For a forked child, which has none of its parent's other threads."""
    _pool.threads = 0
    _pool.is_taken = 0
    _pool.gate = 0


def work_of(kernel: HostKernel, frame: Words) -> int:
    """The work in a launch. If that is not known, it is taken to be the most there can be."""
    blocks = _blocks_of(frame)
    return LARGEST if kernel.cost < 0 or overflows(blocks * kernel.cost) else blocks * kernel.cost


def lacks_workers(kernel: HostKernel, frame: Words) -> bool:
    """Whether `start_workers` has yet to be called, and this launch would gain by it."""
    return not _pool.threads and wants_help(kernel, frame)


def wants_help(kernel: HostKernel, frame: Words) -> bool:
    """Whether a launch would finish sooner on several threads."""
    return work_of(kernel, frame) > SHARED_WORK and _blocks_of(frame) > 1


def run_alone(kernel: HostKernel, frame: Words) -> bool:
    """Runs a launch on this thread and gives true, if its scratch memory fits on the stack."""
    if _scratch_bytes(kernel, frame) > _STACK_SCRATCH_BYTES:
        return False
    scratch = cast(int, stack(int, _STACK_SCRATCH_WORDS))
    kernel.run_blocks(frame, 0, _blocks_of(frame), (scratch + 63) & -64, ONLY_CHUNK)
    return True


def run_on_pool(kernel: HostKernel, frame: Words, poll: Poll, context: object) -> int:
    """Runs a launch to its end or its first failure, and gives its status.

    The frame must point to a mailbox whose site is zero. Another thread may stop the launch by
    making that `INTERRUPTED`. So may `poll` by giving anything but zero: unless it is null, it is
    called with `context` on this thread, every 0.1 s, between chunks.
    """
    if work_of(kernel, frame) > TINY_WORK or not run_alone(kernel, frame):
        memory = _reserve(native.atomic_swap(_pool.spare_scratch, 0), _scratch_bytes(kernel, frame))
        if not memory:
            return OUT_OF_MEMORY
        job = _Job(kernel, frame, stack(_Part, _MOST_PARTS), 0, 0, 0, 0)
        _divide(job, max(native.atomic_load(_pool.threads), 1))
        _run_as_caller(job, _scratch_in(memory), poll, context)
        libc.free(native.atomic_swap(_pool.spare_scratch, memory))
    return FAILED if site_of(frame)[0] else 0


def site_of(frame: Words) -> Ptr[Int32]:
    """The address of the number of the check that failed, in a launch's mailbox. Zero is none."""
    return cast(Ptr[Int32], frame[Word.MAILBOX])


def _blocks_of(frame: Words) -> int:
    return frame[Word.GRID] * frame[Word.GRID + 1] * frame[Word.GRID + 2]


def _divide(job: _Job, threads: int) -> None:
    """Cuts a job's blocks into parts, and sets the sizes of the chunks that threads will claim."""
    kernel = job.kernel
    blocks = _blocks_of(job.frame)
    job.part_count = min(threads, _MOST_PARTS) if wants_help(kernel, job.frame) else 1
    first = 0
    for number in range(job.part_count):
        job.parts[number].first = first
        first += (blocks - first) // (job.part_count - number)
        job.parts[number].end = first
    least = 0 if kernel.cost < 0 else _LEAST_CHUNK_WORK // kernel.cost
    if kernel.wants_long_chunks:
        least = max(least, (blocks - 1) // (threads * _LONG_CHUNKS_PER_THREAD))
    most = _MOST_UNKNOWN_BLOCKS if kernel.cost < 0 else _MOST_CHUNK_WORK // kernel.cost
    job.least_chunk = least + 1
    job.most_chunk = max(most, 1)
    job.chunks_per_part = (threads // _MOST_PARTS + 1) * _CHUNKS_PER_PART


def _run_as_caller(job: _Job, scratch: int, poll: Poll, context: object) -> None:
    """The caller's share of a job: runs chunks, and opens the job to the pool when that is free."""
    cursor = _Cursor(0, 0, FIRST_CHUNK)
    has_pool = False
    polled = system.nanoseconds() if cast(int, poll) else 0
    while True:
        if job.part_count > 1 and not has_pool and not native.atomic_swap(_pool.is_taken, 1):
            has_pool = True
            _pool.job = job
            native.atomic_add(_pool.gate, _SERIAL + _OPEN)
            _wake_children(_pool.members[0])
        if cast(int, poll) and abs(system.nanoseconds() - polled) > _POLL_NANOSECONDS:
            if poll(context):
                native.atomic_store(site_of(job.frame)[0], INTERRUPTED)
            polled = system.nanoseconds()
        if not _run_chunk(job, scratch, cursor):
            break
    if has_pool:
        native.atomic_add(_pool.gate, -_OPEN)
        _await(_pool.members[0], _is_empty, 0)
        native.atomic_store(_pool.is_taken, 0)


def _run_worker(thread: _Thread) -> None:
    """The life of a worker: waits for a new job, enters it, runs chunks, and leaves."""
    serial = 0
    memory = 0
    while True:
        gate = _await(thread, _has_new_job, serial)
        if not native.compare_and_swap(_pool.gate, gate, gate + _WORKER):
            continue
        serial = gate & -_SERIAL
        job = _pool.job
        _wake_children(thread)
        memory = _reserve(memory, _scratch_bytes(job.kernel, job.frame))
        cursor = _Cursor(thread.number, 0, FIRST_CHUNK)
        while memory and _run_chunk(job, _scratch_in(memory), cursor):
            pass
        if _is_empty(native.atomic_add(_pool.gate, -_WORKER) - _WORKER, 0):
            _wake(_pool.members[0])


def _run_chunk(job: _Job, scratch: int, cursor: _Cursor) -> bool:
    """Claims the next blocks and runs them. Gives false if none are left or a thread has failed.

    A chunk is a fraction of what is left of a part: early ones stream through memory, and late ones
    even out the load. The caller's home is part 0, so it goes in order, and a block may wait for an
    earlier one whichever workers turn up.
    """
    while cursor.emptied < job.part_count and not native.atomic_load(site_of(job.frame)[0]):
        part = job.parts[(cursor.home + cursor.emptied) % job.part_count]
        first = native.atomic_load(part.first)
        left = part.end - first
        if not left:
            cursor.emptied += 1
            continue
        share = max(left // job.chunks_per_part, job.least_chunk)
        most = min(job.most_chunk, left)
        count = min(share, most)
        if native.compare_and_swap(part.first, first, first + count):
            job.kernel.run_blocks(job.frame, first, first + count, scratch, cursor.place)
            cursor.place = 0
            return True
    if cursor.place != FIRST_CHUNK:
        job.kernel.run_blocks(job.frame, 0, 0, scratch, LAST_CHUNK)
    return False


def _has_new_job(gate: int, last_serial: int) -> bool:
    return gate & _OPEN != 0 and gate & -_SERIAL != last_serial


def _is_empty(gate: int, unused: int) -> bool:
    return gate & (_SERIAL - 1) == 0


def _await(thread: _Thread, is_ready: Callable[[int, int], bool], argument: int) -> int:
    """Spins, then sleeps, until `is_ready(gate, argument)`. Gives that value of the gate."""
    began = 0
    while True:
        gate = native.atomic_load(_pool.gate)
        if is_ready(gate, argument):
            return gate
        native.spin_hint()
        now = system.nanoseconds()
        began = began or now
        if abs(now - began) > _SPIN_NANOSECONDS:
            system.lock(thread)
            native.atomic_store(thread.is_asleep, 1)
            if not is_ready(native.atomic_load(_pool.gate), argument):
                system.wait(thread)
            native.atomic_store(thread.is_asleep, 0)
            system.unlock(thread)
            began = 0


def _wake(thread: _Thread) -> None:
    """Call it after changing the gate. Taking the lock waits until the thread can hear."""
    if native.atomic_load(thread.is_asleep) and native.atomic_swap(thread.is_asleep, 0):
        system.lock(thread)
        system.unlock(thread)
        system.notify(thread)


def _wake_children(parent: _Thread) -> None:
    first = parent.number * _WAKES_PER_THREAD + 1
    for number in range(first, min(first + _WAKES_PER_THREAD, _pool.threads)):
        _wake(_pool.members[number])


def _scratch_bytes(kernel: HostKernel, frame: Words) -> int:
    return kernel.scratch_bytes + frame[Word.SHARED_BYTES]


def _reserve(memory: int, size: int) -> int:
    """Gives `memory` if it has room for `size` bytes of scratch, or frees it for more, or null.

    Its first word is the room that it has.
    """
    if memory and cast(Words, memory)[0] >= size:
        return memory
    libc.free(memory)
    memory = libc.malloc(size + 192)
    if memory:
        cast(Words, memory)[0] = size
    return memory


def _scratch_in(memory: int) -> int:
    return (memory + 128) & -64
