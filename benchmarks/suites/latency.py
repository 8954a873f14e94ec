"""The fixed costs: one warm launch, and a new process's time to its first result."""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import opencl_runtimes
from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.worker import PATIENCE_SECONDS, FailedError, MissingError, Worker

WORKLOADS = ("saxpy",)
PEERS = ("numpy", "numba", "taichi", "warp", "intel", "pocl", "torch")

_ON_TENSORS = "gpukern on tensors"
_STATEMENTS = {
    "gpukern": "add[1, 32](a, b, c)",
    _ON_TENSORS: "add[1, 32](a, b, c)",
    "torch": "add(a, b, out=c)",
}
_SCRIPTS = Path(__file__).parents[1] / "startup"
_CACHE_VARIABLES = (
    "GPUKERN_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "POCL_CACHE_DIR",
    "TI_OFFLINE_CACHE_FILE_PATH",
    "WARP_CACHE_PATH",
    "XDG_CACHE_HOME",
)


def run(options: Options, report: Report) -> None:
    launches = _warm_launches(options, report)
    report.table("A warm launch that adds 32 floats, µs", {"time": launches}, unit=1e-6)
    if _ON_TENSORS in launches and "torch" in launches:
        ratio = launches[_ON_TENSORS] / launches["torch"]
        report.table("A launch on three CPU tensors over torch.add", {"ratio": {"gpukern": ratio}})

    starts = _first_results(options, report)
    report.table("From starting Python to the first saxpy's result, ms", starts, unit=1e-3)
    for unit in ("gpukern", "numpy"):
        ratios = {
            cache: {peer: seconds / column[unit] for peer, seconds in column.items()}
            for cache, column in starts.items()
            if unit in column
        }
        report.table(f"That time over {unit}'s", ratios)


def _warm_launches(options: Options, report: Report) -> dict[str, float]:
    peers = [peer for peer in ("gpukern", "numba", "numpy") if options.wants(peer)]
    if options.wants("torch"):
        peers += _ON_TENSORS, "torch"
    samples = defaultdict(list)
    with ExitStack() as stack:
        workers = {}
        for peer in peers:
            with report.attempt(peer, "warm launch"):
                worker = stack.enter_context(Worker())
                worker.hold(_Addition, peer)
                workers[peer] = worker
        for _ in range(options.rounds(15)):
            for peer, worker in list(workers.items()):
                with report.attempt(peer, "warm launch"):
                    del workers[peer]
                    samples[peer].append(worker.ask("turn"))
                    workers[peer] = worker
    return {peer: statistics.median(samples[peer]) for peer in workers}


class _Addition:
    """`c = a + b` as a statement, so that no call of ours is timed with it."""

    def __init__(self, peer: str) -> None:
        a, b, c = (row.copy() for row in np.random.default_rng(0).random((3, 32), np.float32))
        if peer in (_ON_TENSORS, "torch"):
            a, b, c = map(importlib.import_module("torch").from_numpy, (a, b, c))
        library = peer.partition(" ")[0]
        module = library if peer in ("numpy", "torch") else f"benchmarks.kernels.with_{library}"
        add = importlib.import_module(module).add
        statement = _STATEMENTS.get(peer, "add(a, b, c)")
        self._timer = timeit.Timer(statement, globals={"add": add, "a": a, "b": b, "c": c})
        for _ in range(3):
            c[:] = np.nan
            self._timer.timeit(1)
            np.testing.assert_array_equal(c, a + b)

    def turn(self) -> float:
        launches, best, deadline = 100, np.inf, time.perf_counter() + 0.1
        while time.perf_counter() < deadline:
            best = min(best, self._timer.timeit(launches) / launches)
        return best


def _first_results(options: Options, report: Report) -> Figures:
    peers = [peer for peer in ("gpukern", *PEERS) if options.wants(peer) and peer != "torch"]
    samples: dict[str, list[tuple[float, float]]] = {peer: [] for peer in peers}
    with tempfile.TemporaryDirectory() as bytecode:
        # Round 0 fills the bytecode cache and the operating system's, and is not counted.
        for _ in range(1 + options.rounds(5)):
            for peer in list(samples):
                with report.attempt(peer, "start"), tempfile.TemporaryDirectory() as cache:
                    earlier = samples.pop(peer)
                    cold, warm = (_start(peer, bytecode, cache) for _ in range(2))
                    samples[peer] = [*earlier, (cold, warm)]
    return {
        cache: {
            peer: statistics.median(pair[index] for pair in pairs[1:])
            for peer, pairs in samples.items()
        }
        for index, cache in enumerate(["nothing cached", "warm cache"])
    }


def _start(peer: str, bytecode: str, cache: str) -> float:
    """The seconds from starting the peer's script until it has checked its result."""
    script, arguments = _SCRIPTS / f"with_{peer}.py", []
    environment = {
        **os.environ,
        **{name: f"{cache}/{name}" for name in _CACHE_VARIABLES},
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    if peer in opencl_runtimes.PLATFORMS:
        script, arguments = _SCRIPTS / "with_opencl.py", [opencl_runtimes.PLATFORMS[peer]]
        # The loader would otherwise start both runtimes, and charge each for the other.
        if own := opencl_runtimes.environment(peer):
            environment |= {**own, "OCL_ICD_VENDORS": cache}

    started = time.time()
    try:
        result = subprocess.run(
            [sys.executable, script, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise FailedError(str(error)) from error
    if result.returncode:
        reason = (result.stderr.splitlines() or [f"exit status {result.returncode}"])[-1]
        if peer != "gpukern" and reason.startswith(("ModuleNotFoundError", "no OpenCL platform")):
            raise MissingError(reason)
        raise FailedError(f"{reason}\n{result.stderr[-1000:]}")
    # The script prints the clock, so that shutting down is not counted.
    return float(result.stdout.split()[-1]) - started
