"""Operators of `gk.jax.op` against `jax.numpy`, both under `jax.jit` on the CPU."""

import ctypes
import platform
import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.worker import Worker

WORKLOADS = ("scan", "branches")
PEERS = ()

_STEPS, _SIZE = 10_000, 2**22
_ROUNDS, _CALLS = 5, 3
_SETTLE_SECONDS = 0.02
_PATIENCE_SECONDS = 300
_MALLOC_SETTINGS = {-1: 2**31 - 1, -4: 0, -8: 1}
"""`M_TRIM_THRESHOLD`, `M_MMAP_MAX` and `M_ARENA_MAX`: one heap, which never shrinks."""


def run(options: Options, report: Report) -> None:
    for group in options.only:
        with Worker({"JAX_PLATFORMS": "cpu"}, _PATIENCE_SECONDS) as worker:
            size = 64 if options.quick else _STEPS if group == "scan" else _SIZE
            with report.attempt("jax", group):
                times = worker.call(_race, group, size, 1 if options.quick else _ROUNDS)
                _REPORTS[group](times, size, report)


def _report_steps(times: Figures, steps: int, report: Report) -> None:
    more = {name: own - times["jax.numpy"][name] for name, own in times["gpukern"].items()}
    title = f"A step of lax.scan that adds to 32 float32s, over {steps:,} steps, µs"
    report.table(title, times | {"more": more}, unit=1e-6 * steps)


def _report_ratios(times: Figures, size: int, report: Report) -> None:
    ratios = {name: times["jax.numpy"][name] / own for name, own in times["gpukern"].items()}
    columns = {f"{side}, ms": {n: t * 1e3 for n, t in each.items()} for side, each in times.items()}
    report.table(f"Branching on {size:,} float32s", columns | {"ratio": ratios})


_REPORTS = {"scan": _report_steps, "branches": _report_ratios}


def _race(group: str, size: int, rounds: int) -> Figures:
    """The median seconds of each side, which take turns once their results have been compared."""
    _keep_freed_memory()
    from benchmarks import jax_programs

    times: Figures = {"gpukern": {}, "jax.numpy": {}}
    cases = jax_programs.scans(size) if group == "scan" else jax_programs.branches(size)
    for name, (*programs, arguments) in cases.items():
        np.testing.assert_allclose(*(each(*arguments) for each in programs), rtol=1e-4, atol=1e-5)
        samples = [[_turn(each, arguments) for each in programs] for _ in range(rounds)]
        for side, seconds in zip(times, zip(*samples, strict=True), strict=True):
            times[side][name] = statistics.median(seconds)
    return times


def _keep_freed_memory() -> None:
    """Or chance decides whose results get fresh pages, at ten times a light kernel's cost."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)


def _turn(program: Callable[..., object], arguments: tuple[object, ...]) -> float:
    """The fastest of a few calls."""
    import jax

    time.sleep(_SETTLE_SECONDS)
    seconds = []
    for _ in range(_CALLS):
        start = time.perf_counter()
        jax.block_until_ready(program(*arguments))
        seconds.append(time.perf_counter() - start)
    return min(seconds)
