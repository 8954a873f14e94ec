"""Runs, checks and times one peer's kernel for one workload, inside that peer's worker."""

import dataclasses
import importlib
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import case_files, opencl_runtimes
from benchmarks.workloads import NAMES, Array

TURN_SECONDS = 0.05


@dataclass(frozen=True)
class Peer:
    """One column of a table: a module of `benchmarks.kernels` and the options for its `bind`."""

    name: str
    module: str
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    workloads: tuple[str, ...] = NAMES


class HostRunner:
    """For kernels that work on NumPy arrays and return when they are done."""

    def __init__(self, peer: Peer, case_folder: Path) -> None:
        module = importlib.import_module(f"benchmarks.kernels.{peer.module}")
        self.case = case_files.load(case_folder)
        self.arguments = tuple(
            self.upload(value) if isinstance(value, np.ndarray) else value
            for value in self.case.launch.arguments
        )
        launch = dataclasses.replace(self.case.launch, arguments=self.arguments)
        self.run: Callable[[], object] = module.bind(launch, **peer.options)
        self.run()

    def upload(self, array: Array) -> Any:
        return array.copy()

    def overwrite(self, array: Any, values: Array) -> None:
        array[...] = values

    def download(self, array: Any) -> Array:
        return np.asarray(array)

    def reset(self) -> None:
        """Put the outputs back as they were before any run."""
        for index in range(-len(self.case.expected), 0):
            self.overwrite(self.arguments[index], self.case.launch.arguments[index])

    def check(self) -> None:
        """Run once from the first state, and compare with NumPy."""
        self.reset()
        self.run()
        outputs = self.arguments[-len(self.case.expected) :]
        self.case.check([self.download(output) for output in outputs])

    def turn(self) -> float:
        """The seconds taken by the fastest of as many runs as fit in a turn."""
        best, deadline = math.inf, time.perf_counter() + TURN_SECONDS
        while (start := time.perf_counter()) < deadline or best == math.inf:
            self.run()
            best = min(best, time.perf_counter() - start)
        return best

    def launch_cost(self) -> float:
        """The seconds that the host spends on one launch."""
        # Few enough that a driver's queue never fills and makes the host wait.
        launches, samples = 200, []
        for _ in range(9):
            start = time.perf_counter()
            for _ in range(launches):
                self.run()
            samples.append((time.perf_counter() - start) / launches)
            self.wait()
        return statistics.median(samples)

    def wait(self) -> None:
        """Return when every run has ended, as here it has."""


class SpirRunner(HostRunner):
    """A `HostRunner` whose peer's `runtime` option also picks gpukern's device."""

    def __init__(self, peer: Peer, case_folder: Path) -> None:
        if peer.module == "with_gpukern":
            options = dict(peer.options)
            opencl_runtimes.use_in_gpukern(options.pop("runtime"))
            peer = dataclasses.replace(peer, options=options)
        super().__init__(peer, case_folder)


class GpuRunner(HostRunner):
    """For kernels that work on CuPy arrays and queue on the default stream."""

    def upload(self, array: Array) -> Any:
        import cupy

        return cupy.asarray(array)

    def overwrite(self, array: Any, values: Array) -> None:
        array.set(values)

    def download(self, array: Any) -> Array:
        self.wait()
        return np.asarray(array.get())

    def turn(self) -> float:
        return device_seconds(self.run)

    def wait(self) -> None:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()


_DELAY = """
extern "C" __global__ void delay(long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""


def device_seconds(run: Callable[[], object], runs: int = 5) -> float:
    """The GPU's time for one call of `run`, by events."""
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    # The runs queue up behind a few milliseconds of delay, so the GPU never waits for the host.
    cupy.RawKernel(_DELAY, "delay")((1,), (1,), (np.int64(10_000_000),))
    run()
    start.record()
    for _ in range(runs):
        run()
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1000 / runs
