"""The CPU's copy bandwidth and FMA peak, on every core, measured without gpukern."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

# Enough independent sums to keep two FMA units of latency five busy, in sixteen registers.
_CHAINS = 12


class Limits:
    """Lives in a worker of its own. NumPy and ctypes release the GIL while they work."""

    def __init__(self, quick: bool) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._cores = cores or 1
        self._pool = ThreadPoolExecutor(self._cores)
        # Several times the last-level cache, which grows with the cores.
        share = 2**16 if quick else max(2**26 // self._cores, 2**22)
        self._pairs = list(self._pool.map(_source_and_destination, [share] * self._cores))
        self._steps = 2**12 if quick else 2**22
        self._engine, self._lanes = _compile_chains()

    def copy_bandwidth(self) -> float:
        """Bytes read plus bytes written per second, by the better of `memcpy` and a plain loop."""
        seconds = min(
            self._together([partial(copy, *pair) for pair in self._pairs])
            for copy in (lambda source, out: np.copyto(out, source), np.invert)
        )
        return sum(array.nbytes for pair in self._pairs for array in pair) / seconds

    def fma_peak(self) -> float:
        """float32 operations per second, at two for each FMA."""
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)
        chains = signature(self._engine.get_function_address("chains"))
        data = np.full((self._cores, self._lanes), 0.5, np.float32)
        seconds = self._together([partial(chains, self._steps, row.ctypes.data) for row in data])
        return 2 * _CHAINS * self._lanes * self._steps * self._cores / seconds

    def _together(self, jobs: Sequence[Callable[[], object]]) -> float:
        """The seconds from the first job's start to the last one's end, at best of three."""
        gate = threading.Barrier(len(jobs))

        def span(job: Callable[[], object]) -> tuple[float, float]:
            gate.wait()
            start = time.perf_counter()
            job()
            return start, time.perf_counter()

        return min(float(np.ptp(list(self._pool.map(span, jobs)))) for _ in range(3))


def _source_and_destination(size: int) -> tuple[Any, Any]:
    return np.arange(size, dtype=np.int32), np.ones(size, np.int32)


def _compile_chains() -> tuple[Any, int]:
    """An engine with `chains(steps, data)`, a loop of nothing but FMAs, and its vectors' lanes."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    vector, fma = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"
    x, chains = f"{vector} %x", range(_CHAINS)
    lines = [
        f"declare {vector} {fma}({vector}, {vector}, {vector})",
        "define void @chains(i64 %steps, ptr %data) {",
        "entry:",
        # Volatile, so that LLVM can neither merge the chains nor drop them.
        *(f"%start{k} = load volatile {vector}, ptr %data, align 4" for k in chains),
        f"%x = load {vector}, ptr %data, align 4",
        "br label %loop",
        "loop:",
        "%step = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{k} = phi {vector} [%start{k}, %entry], [%new{k}, %loop]" for k in chains),
        *(f"%new{k} = call {vector} {fma}({vector} %old{k}, {x}, {x})" for k in chains),
        "%next = add i64 %step, 1",
        "%more = icmp ult i64 %next, %steps",
        "br i1 %more, label %loop, label %exit",
        "exit:",
        *(f"store volatile {vector} %new{k}, ptr %data, align 4" for k in chains),
        "ret void",
        "}",
    ]
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features.flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()
    return engine, lanes
