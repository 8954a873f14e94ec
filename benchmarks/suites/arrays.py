"""Device arrays, their algorithms, and loops under `gk.fuse`, on `cpu`, against NumPy and SciPy."""

import importlib
import statistics
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.worker import Worker

WORKLOADS = ("operators", "solvers", "loops", "scans", "sorts", "functions", "scratch")
PEERS = ()

_TURN_SECONDS = 0.08
_SETTLE_SECONDS = 0.15
"""OpenBLAS's idle threads spin for about 0.1 s, on the cores that the next turn needs."""
_ROUNDS, _ROUNDS_IF_LONG = 7, 3
_PATIENCE_SECONDS = 600


def run(options: Options, report: Report) -> None:
    for group in options.only:
        if group == "scratch":
            _report_scratch(options, report)
            continue
        times: Figures = {"gpukern": {}, "peer": {}}
        with Worker(patience=_PATIENCE_SECONDS) as worker:
            for name in worker.call(_names, group):
                with report.attempt("gpukern", name):
                    pair = worker.call(_race, group, name, options.quick)
                    times["gpukern"][name], times["peer"][name] = pair
        _REPORTS.get(group, _report_ratios)(group, times, report)


def _report_ratios(group: str, times: Figures, report: Report) -> None:
    ratios = {name: times["peer"][name] / own for name, own in times["gpukern"].items()}
    columns = {f"{side}, ms": {n: t * 1e3 for n, t in each.items()} for side, each in times.items()}
    report.table(f"{group.title()}: times, and the peer's over ours", columns | {"ratio": ratios})


def _report_differences(group: str, times: Figures, report: Report) -> None:
    more = {name: own - times["peer"][name] for name, own in times["gpukern"].items()}
    report.table(f"{group.title()} on 4,096 float64s, µs", times | {"more": more}, unit=1e-6)


def _report_by_size(group: str, times: Figures, report: Report) -> None:
    columns: Figures = {}
    for name, own in times["gpukern"].items():
        program, size = name.split()
        columns.setdefault(f"{size}²", {})[program] = times["peer"][name] / own
    report.table(f"{group.title()}: NumPy's time over that with gk.fuse", columns)


_REPORTS = {"operators": _report_differences, "loops": _report_by_size}


def _names(group: str) -> list[str]:
    return list(importlib.import_module(f"benchmarks.arrays.{group}").CASES)


def _race(group: str, name: str, quick: bool) -> tuple[float, float]:
    """The median seconds of gpukern's call and of the peer's, which take turns."""
    calls = importlib.import_module(f"benchmarks.arrays.{group}").CASES[name](quick)
    _compare(*(call() for call in calls))
    _turn(calls[0], 2)  # after which launches are native
    once = _turn(calls[1], 1)
    repeats = max(int(_TURN_SECONDS / once), 1)
    samples = [
        [_turn(call, repeats) for call in calls]
        for _ in range(1 if quick else _ROUNDS if once < 0.2 else _ROUNDS_IF_LONG)
    ]
    ours, theirs = map(statistics.median, zip(*samples, strict=True))
    return ours, theirs


def _turn(call: Callable[[], object], repeats: int) -> float:
    time.sleep(_SETTLE_SECONDS)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def _compare(found: object, expected: object) -> None:
    both = (each if isinstance(each, tuple) else (each,) for each in (found, expected))
    for ours, theirs in zip(*both, strict=True):
        if np.asarray(theirs).dtype.kind != "f":
            np.testing.assert_array_equal(np.asarray(ours), theirs)
            continue
        # NumPy's own running sum of 2**23 float32s is off in the third digit.
        tolerance = 1e-2 if theirs.dtype == np.float32 else 1e-7
        np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance * 1e-2)


def _report_scratch(options: Options, report: Report) -> None:
    shares = {}
    for name in ("cumsum", "sort", "argsort", "sort_by_key"):
        with Worker() as worker, report.attempt("gpukern", f"scratch of {name}"):
            shares[name] = worker.call(_scratch, name, 2**16 if options.quick else 2**23)
    report.table("Peak memory beyond the result, over the input's", {"float32": shares})


def _scratch(name: str, size: int) -> float:
    """In a new process, where the pool has nothing of this size to lend."""
    import gpukern as gk
    import gpukern.numpy as xp

    function = gk.sort_by_key if name == "sort_by_key" else getattr(xp, name)
    count = 1 + (name == "sort_by_key")
    keys = np.random.default_rng(0).random(size, np.float32)
    function(*[gk.to_device(keys[: size // 8], "cpu")] * count)  # compiles most of it
    inputs = [gk.to_device(keys, "cpu") for _ in range(count)]
    tracemalloc.start()
    results = function(*inputs)
    buffers = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    # The pool keeps what was freed, so what has been allocated is the peak.
    held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([buffers]).traces)
    tracemalloc.stop()
    kept = sum(each.nbytes for each in (results if count > 1 else [results]))
    return (held - kept) / sum(each.nbytes for each in inputs)
