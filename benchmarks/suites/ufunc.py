"""`vectorize` and `guvectorize` on the CPU, against Numba's in the better of its two modes."""

import statistics
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks.kernels import ufuncs
from benchmarks.options import Options
from benchmarks.race import SETTLE_SECONDS
from benchmarks.report import Figures, Report
from benchmarks.worker import Worker

WORKLOADS = ("arithmetic", "transcendental", "branching", "strided", "matvec", "moving_mean")
PEERS = ("numba",)

_NUMBA = ("numba cpu", "numba parallel")
_ROW = 4096
_LAYOUTS = {
    "matvec": ("(m,n),(n)->(m)", "void(float32[:,:], float32[:], float32[:])"),
    "moving_mean": ("(n),()->(n)", "void(float32[:], int64, float32[:])"),
}


def run(options: Options, report: Report) -> None:
    peers = ["gpukern", *(_NUMBA if options.wants("numba") else ())]
    size = 2**13 if options.quick else 2**22
    with ExitStack() as stack:
        workers = {peer: stack.enter_context(Worker()) for peer in (*peers, "numpy")}

        def race(name: str, size: int, peers: list[str]) -> Figures:
            samples: dict[str, list[dict[str, float]]] = {}
            for peer in peers:
                with report.attempt(peer, name):
                    workers[peer].hold(_Call, peer, name, size)
                    samples[peer] = []
            for _ in range(options.rounds(7)):
                for peer in list(samples):
                    time.sleep(SETTLE_SECONDS)
                    with report.attempt(peer, name):
                        samples[peer] = [*samples.pop(peer), workers[peer].ask("turn")]
            return {
                form: {peer: statistics.median(x[form] for x in xs) for peer, xs in samples.items()}
                for form in _Call.FORMS
            }

        tables: dict[str, Figures] = defaultdict(lambda: {peer: {} for peer in peers})
        for name in options.only:
            for form, column in race(name, size, peers).items():
                for peer, seconds in column.items():
                    tables[form][peer][name] = seconds
        small = race("add", 10, [*peers, "numpy"])

    for form, times in tables.items():
        report.table(f"{size:,} elements, {form}, ms", times, unit=1e-3)
        modes = [times.get(mode, {}) for mode in _NUMBA]
        best = {name: min(x[name] for x in modes) for name in modes[0] if name in modes[1]}
        title = f"Numba's better time over gpukern's, {form} (above 1, gpukern is faster)"
        report.ratios(title, {"numba": ("best", "gpukern")}, times | {"best": best})
    report.table("One call that adds ten floats, µs", small, unit=1e-6)


class _Call:
    """One function on its inputs, checked against Python, and timed as a statement."""

    FORMS = ("a new result", "with out=")

    def __init__(self, peer: str, name: str, size: int) -> None:
        inputs = _inputs(name, size)
        function = np.add if peer == "numpy" else _compile(peer, name)
        out = function(*inputs)
        _check(name, inputs, out)
        out[...] = np.nan
        _check(name, inputs, function(*inputs, out=out))
        names = {"f": function, "x": inputs[0], "y": inputs[1], "out": out}
        self._timers = [timeit.Timer(x, globals=names) for x in ("f(x, y)", "f(x, y, out=out)")]
        self._calls = 100 if size < 1000 else 1

    def turn(self) -> dict[str, float]:
        return dict(zip(self.FORMS, map(self._best, self._timers), strict=True))

    def _best(self, timer: timeit.Timer) -> float:
        best, deadline = np.inf, time.perf_counter() + 0.06
        while time.perf_counter() < deadline:
            best = min(best, timer.timeit(self._calls) / self._calls)
        return best


def _inputs(name: str, size: int) -> tuple[Any, Any]:
    def normal(*shape: int) -> np.ndarray:
        return generator.standard_normal(shape, np.float32)

    generator = np.random.default_rng(0)
    match name:
        case "strided":
            return normal(2 * size)[::2], normal(3 * size)[::3]
        case "matvec":
            return normal(size, 3, 3), normal(size, 3)
        case "moving_mean":
            return normal(size // _ROW, _ROW), ufuncs.WINDOW
    return normal(size), normal(size)


def _compile(peer: str, name: str) -> Callable[..., Any]:
    function = getattr(ufuncs, name)
    layout, types = _LAYOUTS.get(name, (None, "float32(float32, float32)"))
    if peer == "gpukern":
        import gpukern as gk

        if layout:
            return gk.guvectorize(layout, [types], target="cpu")(function)
        return gk.vectorize([types], target="cpu")(function)
    import numba

    target = peer.split()[1]
    if layout:
        return numba.guvectorize([types], layout, target=target)(function)
    return numba.vectorize([types], target=target)(function)


def _check(name: str, inputs: tuple[Any, Any], out: np.ndarray) -> None:
    """Compares a sample of the result, the last element among it, with what Python computes."""
    function = getattr(ufuncs, name)
    for index in np.linspace(0, len(out) - 1, 8 if out.size > 1000 * len(out) else 500, dtype=int):
        arguments = [each[index] if np.ndim(each) else each for each in inputs]
        if name in _LAYOUTS:
            function(*arguments, expected := np.empty_like(out[index]))
        else:
            expected = function(*arguments)
        np.testing.assert_allclose(out[index], expected, rtol=1e-5, atol=1e-5)
