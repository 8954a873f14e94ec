"""Whether a process grows over a million launches, or over kernels that are defined and dropped."""

import gc
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.worker import MissingError, Worker

WORKLOADS = ()
PEERS = ()

Step = Callable[[int], None]


def run(options: Options, report: Report) -> None:
    launches, kernels = (10_000, 20) if options.quick else (1_000_000, 2_000)
    jobs = {
        f"{launches:,} launches": (_launches, launches),
        f"{launches:,} operations on device arrays": (_operations, launches),
        f"{kernels:,} kernels compiled and dropped": (_kernels, kernels),
        "the same kernels from the disk cache": (_kernels, kernels),
        "LLVM alone on as many modules": (_llvm_alone, kernels),
    }
    figures: Figures = {"before, MiB": {}, "after, MiB": {}, "growth, bytes each": {}}
    for row, (factory, count) in jobs.items():
        with Worker(patience=1200) as worker, report.attempt("gpukern", row):
            before, after = worker.call(_measure, factory, count)
            values = before / 2**20, after / 2**20, (after - before) / count
            for column, value in zip(figures.values(), values, strict=True):
                column[row] = value
    report.table("Resident memory on cpu", figures)


def _measure(factory: Callable[[], Step], count: int) -> tuple[int, int]:
    """A tenth as many steps go first, to load the libraries and fill the bounded caches."""
    step, sizes = factory(), []
    for numbers in (range(count, count + count // 10), range(count)):
        for number in numbers:
            step(number)
        gc.collect()
        sizes.append(_resident_bytes())
    return sizes[0], sizes[1]


def _resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    except OSError as error:
        raise MissingError("resident memory is read from Linux's /proc") from error


def _operations() -> Step:
    """Slices at ever new places, and new numbers, which fill every table of what has been seen."""
    import gpukern as gk

    d = gk.to_device(np.arange(200_000.0), "cpu")

    def step(number: int) -> None:
        start = number % 199_000
        part = d[start : start + 64 + number // 10_000 % 50]
        total = (part * number + part).sum() if number % 8 else part.max()
        if number % 1000 == 1 and float(total) != (part.numpy() * (number + 1)).sum():
            raise AssertionError("a wrong sum")

    return step


def _scaling_kernel(factor: int):
    import gpukern as gk

    @gk.kernel(target="cpu")
    def scale(x, out):
        i = gk.grid(1)
        if i < out.size:
            out[i] = factor * x[i]

    return scale


def _launch(kernel, factor: int, size: int) -> None:
    x, out = np.ones(size), np.zeros(size)
    kernel[-(-size // 32), 32](x, out)
    assert out[-1] == factor


def _launches() -> Step:
    kernel = _scaling_kernel(3)
    return lambda number: _launch(kernel, 3, 2 + number % 4096)


def _kernels() -> Step:
    def step(number: int) -> None:
        kernel = _scaling_kernel(number + 2)
        for _ in range(3):  # The last goes through the native launcher.
            _launch(kernel, number + 2, 64)

    return step


def _llvm_alone() -> Step:
    from gpukern.targets.cpu.processor import compile_module, processor

    text = _scaling_kernel(3).compile(np.ones(64), np.zeros(64), grid=2, block=32).llvm
    return lambda number: compile_module(text, processor("host"))
