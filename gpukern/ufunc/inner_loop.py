"""The inner loop of every ufunc: it finds a variant of the kernel that fits, and launches it.

NumPy's three arrays (pointers, sizes, steps) are first joined into one, `given`, which tests and
frames index. The GIL may or may not be held. A table is never changed or freed while its ufunc
lives, so reading it needs no lock.

This file is in the subset of Python that `core/subset.py` defines.
"""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from typing import NamedTuple, cast

from gpukern.core import pool
from gpukern.core.subset import Int32, Library, Words, native, pointer, stack
from gpukern.core.versions import Limits, Requirements, choose
from gpukern.drivers.native import Object, call_python, python
from gpukern.jit.layouts import field
from gpukern.runtime.device import NativeEntry
from gpukern.signature import HEADER_WORDS, Word
from gpukern.ufunc.numpy_api import UfuncHead

_UFUNC_DATA = UfuncHead.data.offset
_MACHINE = "windows" if sys.platform == "win32" else platform.machine()
_INEXACT = {"windows": 0x01, "x86_64": 0x20, "aarch64": 0x10, "arm64": 0x10}.get(_MACHINE, 0)
"""`FE_INEXACT`, which nearly all arithmetic raises and NumPy ignores. Clearing it is slow."""


class libm(Library):
    fetestexcept: Callable[[Int32], Int32]
    feclearexcept: Callable[[Int32], Int32]


class FrameWord(NamedTuple):
    """A word of the frame is `given[position] >> shift`."""

    position: int
    shift: int


class LoadedVariant(NamedTuple):
    sources: tuple[FrameWord, ...]
    """One for each word after the header."""
    block_elements: int
    start: Callable[[pool.HostKernel, Words, int], Int32]
    """With `kernel`, the program's `NativeEntry`."""
    kernel: pool.HostKernel
    mailbox_words: int
    fail: Object
    """The program's `failure_raiser`."""


class LoopTable(NamedTuple):
    """What the loop knows of a ufunc, whose `data` points to the address of this."""

    miss: Object
    """Runs what no variant does. It takes the address of `given`, and its length."""
    inputs: int
    itemsizes: tuple[int, ...]
    """That of each operand."""
    sizes: int
    steps: int
    requirements: tuple[Requirements, ...] = ()
    """What each variant requires of `given`."""
    variants: tuple[LoadedVariant, ...] = ()
    limits: Limits = Limits()


def loop(context: Words, pointers: Words, sizes: Words, steps: Words, unused: int) -> Int32:
    """A strided loop of NumPy's. It gives 0, or -1 with an exception set.

    Inactive lanes and both arms of a select set floating-point flags, and threads have their own.
    So the flags say nothing true, and are left as they were found, for NumPy's casts to use.
    """
    if not sizes[0]:
        return 0
    table = cast(LoopTable, native.atomic_load(cast(Words, field(context[0], _UFUNC_DATA))[0]))
    before = libm.fetestexcept(-1)
    status = _dispatch(table, pointers, sizes, steps)
    raised = libm.fetestexcept(-1) & ~before & ~_INEXACT
    if raised:
        libm.feclearexcept(raised)
    return status


def publish(link: Words, table: int) -> None:
    """Puts a table, with all that was written to it, where other threads will find it."""
    native.atomic_store(link[0], table)


def _dispatch(table: LoopTable, pointers: Words, sizes: Words, steps: Words) -> int:
    operands = len(table.itemsizes)
    length = operands + table.sizes + table.steps + 1
    given = stack(int, length)
    for index in range(operands):
        given[index] = pointers[index]
    for index in range(table.sizes):
        given[operands + index] = sizes[index]
    for index in range(table.steps):
        given[operands + table.sizes + index] = steps[index]
    given[length - 1] = _must_go_in_order(table, pointers, steps, sizes[0])
    chosen = choose(table.requirements, given, table.limits)
    status = _launch(table.variants[chosen], given, sizes[0]) if chosen >= 0 else 1
    if status == 1:
        gil = python.PyGILState_Ensure()
        status = call_python(table.miss, pointer(given), length)
        python.PyGILState_Release(gil)
    return status


def _must_go_in_order(table: LoopTable, pointers: Words, steps: Words, count: int) -> bool:
    """Whether an output overlaps itself, or another operand other than element for element.

    NumPy asks that of a loop in `reduce` and `accumulate`, and for a shifted `out`.
    """
    for output in range(table.inputs, len(table.itemsizes)):
        start = pointers[output]
        step = steps[output]
        size = table.itemsizes[output]
        if abs(step) < size:
            return True
        low = start + min((count - 1) * step, 0)
        high = start + max((count - 1) * step, 0) + size
        for other in range(output):
            if pointers[other] == start and steps[other] == step and table.itemsizes[other] == size:
                continue
            reach = (count - 1) * steps[other]
            other_high = pointers[other] + max(reach, 0) + table.itemsizes[other]
            if pointers[other] + min(reach, 0) < high and low < other_high:
                return True
    return False


def _launch(variant: LoadedVariant, given: Words, count: int) -> int:
    """Gives 0; or -1, with an exception set; or 1, having done nothing, if the pool declines."""
    mailbox = stack(int, variant.mailbox_words)
    mailbox[0] = 0
    frame = stack(int, HEADER_WORDS + len(variant.sources))
    frame[Word.GRID] = (count - 1) // variant.block_elements + 1
    frame[Word.GRID + 1] = 1
    frame[Word.GRID + 2] = 1
    frame[Word.SHARED_BYTES] = 0
    frame[Word.MAILBOX] = pointer(mailbox)
    word = HEADER_WORDS
    for source in variant.sources:
        frame[word] = given[source.position] >> source.shift
        word += 1
    has_run = not pool.wants_help(variant.kernel, frame) and pool.run_alone(variant.kernel, frame)
    if has_run and not pool.site_of(frame)[0]:
        return 0
    gil = python.PyGILState_Ensure()
    status = pool.FAILED if has_run else variant.start(variant.kernel, frame, 0)
    if status == NativeEntry.DECLINED:
        status = 1
    elif status:
        status = call_python(variant.fail, status, pointer(mailbox))
    python.PyGILState_Release(gil)
    return status
