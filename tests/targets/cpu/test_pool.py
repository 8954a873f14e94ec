"""The CPU's thread pool, running a block function that is written directly in LLVM."""

import functools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from gpukern import config
from gpukern.artifact import Artifact, Code
from gpukern.errors import Span
from gpukern.ir import Message, Site
from gpukern.signature import HEADER_WORDS, Signature, Word
from gpukern.targets.cpu.device import CpuDevice
from tests.host_code import compile_host_code

# Each block counts its runs and notes its scratch, whose last byte it touches. One block fails, and
# those up to `waiting` each wait for a neighbour to start, which takes a second thread.
BLOCKS = f"""
define void @blocks(ptr %frame, i64 %first, i64 %end, ptr %scratch, i64 %place) {{
entry:
  %words = load [{HEADER_WORDS + 3} x i64], ptr %frame
  %shared = extractvalue [{HEADER_WORDS + 3} x i64] %words, {Word.SHARED_BYTES:d}
  %mailbox.word = extractvalue [{HEADER_WORDS + 3} x i64] %words, {Word.MAILBOX:d}
  %rows.word = extractvalue [{HEADER_WORDS + 3} x i64] %words, {HEADER_WORDS}
  %failing = extractvalue [{HEADER_WORDS + 3} x i64] %words, {HEADER_WORDS + 1}
  %waiting = extractvalue [{HEADER_WORDS + 3} x i64] %words, {HEADER_WORDS + 2}
  %mailbox = inttoptr i64 %mailbox.word to ptr
  %rows = inttoptr i64 %rows.word to ptr
  %last_byte = getelementptr i8, ptr %scratch, i64 %shared
  store i8 1, ptr %last_byte
  %is_empty = icmp eq i64 %first, %end
  br i1 %is_empty, label %done, label %block
block:
  %number = phi i64 [%first, %entry], [%next, %go_on]
  %row = getelementptr [2 x i64], ptr %rows, i64 %number
  %where = getelementptr i64, ptr %row, i64 1
  store ptr %scratch, ptr %where
  atomicrmw add ptr %row, i64 1 seq_cst
  %waits = icmp sle i64 %number, %waiting
  br i1 %waits, label %wait, label %check
wait:
  %other = xor i64 %number, 1
  %neighbour = getelementptr [2 x i64], ptr %rows, i64 %other
  %runs = load atomic i64, ptr %neighbour seq_cst, align 8
  %not_yet = icmp eq i64 %runs, 0
  br i1 %not_yet, label %wait, label %check
check:
  %fails = icmp eq i64 %number, %failing
  br i1 %fails, label %fail, label %go_on
fail:
  store atomic i32 1, ptr %mailbox seq_cst, align 8
  %block.at = getelementptr i64, ptr %mailbox, i64 2
  store i64 %number, ptr %block.at
  ret void
go_on:
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, %end
  br i1 %more, label %block, label %done
done:
  ret void
}}
"""


@functools.cache
def program(cost):
    code = Code(compile_host_code(BLOCKS), {"scratch_bytes": 1, "cost": cost})
    site = Site(ValueError, Message(("bad block",)), Span("blocks", 1))
    return CpuDevice().load(
        Artifact("cpu", "host", "blocks", Signature((), ()), code, sites=(site,))
    )


def run(grid, cost, shared_bytes=0, failing=-1, waiting=-1, rows=None):
    rows = np.zeros((np.prod(grid), 2), np.int64) if rows is None else rows
    frame = [*grid, 1, 1, 1, shared_bytes, 0, 0, rows.ctypes.data, failing, waiting]
    program(cost).launch(frame, {}, None)
    return rows


@pytest.mark.parametrize("cost", [-1, 0, 1, 100, 10**5, 2**62])
def test_every_block_runs_once_with_aligned_scratch(cost):
    for grid in ((1, 1, 1), (2, 1, 1), (3, 5, 7), (1, 1, 17), (100_003, 1, 1)):
        runs, scratch = run(grid, cost).T
        assert (runs == 1).all()
        assert not (scratch % 64).any()


def test_more_threads_than_parts_or_blocks():
    source = """
from gpukern import config
config.thread_count = lambda: 40
from tests.targets.cpu.test_pool import run
for blocks in (2, 23, 41, 10_007):
    assert (run((blocks, 1, 1), -1, waiting=1 if blocks == 2 else -1)[:, 0] == 1).all()
"""
    subprocess.run([sys.executable, "-c", source], check=True, cwd=Path(__file__).parents[3])


def test_scratch_grows_with_the_launch():
    for shared_bytes in (0, 1 << 26, 10, 1 << 27):
        assert (run((5000, 1, 1), -1, shared_bytes)[:, 0] == 1).all()


def test_scratch_that_cannot_be_had():
    with pytest.raises(MemoryError, match="shared and local arrays of blocks"):
        run((4, 1, 1), -1, 2**60)
    assert (run((4, 1, 1), -1)[:, 0] == 1).all()


def test_workers_take_part_whether_spinning_or_asleep():
    if config.thread_count() < 2:
        pytest.skip("a second core is missing")
    for pause in (0, 0, 0, 0.02, 0, 0.02):
        threading.Event().wait(pause)
        first, second = run((2, 1, 1), -1, waiting=1)[:, 1]
        assert first != second


@pytest.mark.parametrize("cost", [-1, 1, 100])
def test_a_failure_is_raised_once(cost):
    for _ in range(2):
        with pytest.raises(ValueError, match="bad block") as caught:
            run((1000, 1, 1), cost, failing=700)
        assert caught.value.block == (700, 0, 0)
    assert (run((1000, 1, 1), cost)[:, 0] == 1).all()


def test_no_chunk_starts_after_a_failure():
    rows = np.zeros((2, 2), np.int64)
    # Alone, the caller runs these one at a time; a worker can hold at most the other block.
    outcomes = set()
    for _ in range(50):
        rows[:] = 0
        with pytest.raises(ValueError, match="bad block"):
            run((2, 1, 1), -1, failing=0, rows=rows)
        outcomes.add(int(rows[1, 0]))
        threading.Event().wait(0.001)
    assert 0 in outcomes


def test_launches_from_many_threads_keep_their_own_results_and_failures():
    wrong = []

    def launches(seed):
        for count in range(seed + 2, 600, 2):
            if not (run((count, 1, 1), -1)[:, 0] == 1).all():
                wrong.append((seed, count))
            try:
                run((count, 1, 1), -1, failing=seed)
                wrong.append((seed, "no error"))
            except ValueError as error:
                if error.block != (seed, 0, 0):
                    wrong.append((seed, error.block))

    threads = [threading.Thread(target=launches, args=(seed,)) for seed in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []
