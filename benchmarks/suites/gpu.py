"""gpukern's `ptx` target against CUDA C, numba-cuda, Triton and CuPy, on an NVIDIA GPU."""

import itertools
import statistics

from benchmarks import primitives, workloads
from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Figures, Report
from benchmarks.runners import GpuRunner, Peer, device_seconds
from benchmarks.worker import Worker

WORKLOADS = workloads.NAMES
PEERS = ("cuda-c", "numba-cuda", "triton", "cupy")

_CONTENDERS = (
    Peer("gpukern", "with_gpukern", {"target": "ptx"}),
    Peer("gpukern unchecked", "with_gpukern", {"target": "ptx", "checks": False}),
    Peer("cuda-c", "with_cuda"),
    Peer("numba-cuda", "with_numba_cuda"),
    Peer("triton", "with_triton", workloads=workloads.FIRST_EIGHT),
)
# A GPU has the arithmetic and the atomics to stream these too.
_STREAMING = (*workloads.STREAMING, "black_scholes", "histogram", "softmax")


def run(options: Options, report: Report) -> None:
    bandwidth = None
    with Worker() as worker, report.attempt("CuPy", "copy"):
        report.note("GPU", worker.call(gpu_name))
        bandwidth = worker.call(copy_bandwidth, 2**20 if options.quick else 2**30)
        report.note("Copy bandwidth", f"{bandwidth / 1e9:.0f} GB/s, read plus written")
    if bandwidth is None:
        return

    if options.only in ((), tuple(WORKLOADS)):
        _time_primitives(options, report)
    if not options.only:
        return
    peers = [peer for peer in _CONTENDERS if options.wants(peer.name)]
    with Race(report, peers, GpuRunner) as race:
        costs = race.run({"saxpy": 32}, options.rounds(5), "launch_cost")
        report.table("Host time for a warm launch, µs", costs, unit=1e-6)
        try:
            race.run(options.sizes("gpu"), options.rounds(5), build_ahead=True)
        finally:
            _print_times(options, report, race, bandwidth)
            report.save()


def _time_primitives(options: Options, report: Report) -> None:
    size, rounds = 2**12 if options.quick else 2**24, options.rounds(9)
    times: Figures = {library: {} for library in primitives.NAMESPACES if options.wants(library)}
    with Worker() as worker:
        for name, library in itertools.product(primitives.CASES, times):
            with report.attempt(library, name):
                times[library][name] = worker.call(primitives.time_of, library, name, size, rounds)
    report.table(f"Time for {size:,} elements, ms", times, unit=1e-3)
    title = "CuPy's time over gpukern's (above 1, gpukern is faster)"
    report.ratios(title, {"cupy": ("cupy", "gpukern")}, times, worst=min)
    report.save()


def _print_times(options: Options, report: Report, race: Race, bandwidth: float) -> None:
    times = race.figures
    report.table("Time on the GPU, ms", times, unit=1e-3)
    title = "Time over gpukern's with checks on (above 1, gpukern is faster)"
    pairs = {peer.name: (peer.name, "gpukern") for peer in _CONTENDERS[1:]}
    report.ratios(title, pairs, times, options.groups(), worst=min)
    title = "Time over gpukern's without checks (above 1, gpukern is faster)"
    pairs = {peer: (peer, "gpukern unchecked") for peer in PEERS if peer != "cupy"}
    report.ratios(title, pairs, times, options.groups(), worst=min)
    shares = {
        peer: {
            name: race.work[name].nbytes / seconds / bandwidth
            for name, seconds in column.items()
            if name in _STREAMING
        }
        for peer, column in times.items()
    }
    report.table("Share of copy bandwidth, %", shares, unit=0.01)


def gpu_name() -> str:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    return str(properties["name"].decode())


def copy_bandwidth(size: int) -> float:
    """Bytes read plus bytes written per second, by the driver's own copy."""
    import cupy
    import numpy as np

    source = cupy.asarray(np.random.default_rng(0).random(size // 8))
    destination = cupy.empty_like(source)

    def copy() -> None:
        destination.data.copy_from_device_async(source.data, size)

    return 2 * size / statistics.median(device_seconds(copy) for _ in range(9))
