"""gpukern's `cpu` target, with checks on, against the other ways to run a kernel on a CPU."""

import statistics

from benchmarks import opencl_runtimes, workloads
from benchmarks.limits import Limits
from benchmarks.options import Options
from benchmarks.race import Race, Work
from benchmarks.report import Figures, Report
from benchmarks.runners import HostRunner, Peer
from benchmarks.worker import Worker

WORKLOADS = workloads.NAMES
PEERS = ("numba", "taichi", "warp", "intel", "pocl")

_UNCHECKED = "gpukern unchecked"
_LOOP_PEERS = ("numba", "taichi", "warp")
# Where the peers that run plain loops do the job by another algorithm than the GPU's.
_OTHER_ALGORITHMS = {
    "black_scholes": {"taichi": "a polynomial for erf"},
    "matmul": {"numba": "no tiles", "taichi": "no tiles"},
    "reduce": dict.fromkeys(_LOOP_PEERS, "serial sums"),
    "histogram": dict.fromkeys(_LOOP_PEERS, "private bins") | {"warp": "no shared bins"},
    "grid_stride": dict.fromkeys(_LOOP_PEERS, "a contiguous loop"),
    "transpose": dict.fromkeys(_LOOP_PEERS, "no copy of the tile"),
    "scan": dict.fromkeys(_LOOP_PEERS, "serial scans"),
    "bitonic": {"numba": "runs side by side"},
    "softmax": dict.fromkeys(_LOOP_PEERS, "serial rows"),
    "convolution": {"numba": "a padded row for each weight", "taichi": "edges apart"},
    "life": dict.fromkeys(_LOOP_PEERS, "edges apart") | {"warp": "no remainders"},
    "scatter": {"numba": "private meshes", "taichi": "private meshes"},
    "dtw": dict.fromkeys(_LOOP_PEERS, "row by row"),
}


def run(options: Options, report: Report) -> None:
    common = {"fastmath": options.fastmath}
    peers = [
        Peer("gpukern", "with_gpukern", {"target": "cpu", **common}),
        Peer(_UNCHECKED, "with_gpukern", {"target": "cpu", "checks": False, **common}),
        *(Peer(name, f"with_{name}", common) for name in _LOOP_PEERS),
        *(
            Peer(
                name, "with_opencl", {"runtime": name, **common}, opencl_runtimes.environment(name)
            )
            for name in opencl_runtimes.PLATFORMS
        ),
    ]
    peers = [peer for peer in peers if options.wants(peer.name)]
    samples: list[tuple[float, float]] = []
    with Worker() as probe, Race(report, peers, HostRunner) as race:

        def measure_limits() -> None:
            with report.attempt("the machine", "limits"):
                if not samples:
                    probe.hold(Limits, options.quick)
                samples.append((probe.ask("copy_bandwidth"), probe.ask("fma_peak")))

        times = race.run(options.sizes(options.size), options.rounds(7), after_each=measure_limits)

    report.table("Time, ms", times, unit=1e-3)
    title = "The peer's time over gpukern's (above 1, gpukern is faster)"
    report.ratios(title, {name: (name, "gpukern") for name in PEERS}, times, options.groups())
    _compare_with_best(options, report, times)
    pairs = {"checks": ("gpukern", _UNCHECKED)}
    report.ratios("gpukern's time with checks over that without", pairs, times, options.groups())
    if samples:
        report.details["copy bandwidth and FMA peak after each workload"] = samples
        bandwidth, peak = map(statistics.median, zip(*samples, strict=True))
        _compare_with_limits(report, times, race.work, bandwidth, peak)


def _compare_with_best(options: Options, report: Report, times: Figures) -> None:
    ours, labels = times["gpukern"], {}
    best: dict[str, float] = {}
    alike: dict[str, float] = {}
    for name in ours:
        others = _OTHER_ALGORITHMS.get(name, {})
        found = {peer: times[peer][name] for peer in PEERS if name in times.get(peer, ())}
        if found:
            winner = min(found, key=found.__getitem__)
            best[name] = found[winner]
            difference = f" ({others[winner]})" if winner in others else ""
            labels[name] = f"{name}: {winner}{difference}"
        if same := [seconds for peer, seconds in found.items() if peer not in others]:
            alike[name] = min(same)
    columns = {"best peer": best, "best with the same algorithm": alike}
    report.ratios(
        "The best peer's time over gpukern's (in brackets, how its algorithm differs)",
        {column: (column, "gpukern") for column in columns},
        {"gpukern": ours} | columns,
        options.groups(),
        labels=labels,
        worst=min,
    )


def _compare_with_limits(
    report: Report, times: Figures, work: dict[str, Work], bandwidth: float, peak: float
) -> None:
    report.note("Copy bandwidth", f"{bandwidth / 1e9:.1f} GB/s, read plus written")
    report.note("FMA peak", f"{peak / 1e9:.0f} GFLOP/s in float32")
    copying = {name: each.nbytes / bandwidth for name, each in work.items()}
    computing = {name: each.operations / peak for name, each in work.items()}
    floors = {name: max(copying[name], computing[name]) for name in work}
    labels = {
        name: f"{name} ({'bandwidth' if floors[name] == copying[name] else 'FMA peak'})"
        for name in work
    }
    pairs = {peer: ("limit", peer) for peer in times}
    title = "Share of the kernel's limit, %"
    report.ratios(title, pairs, times | {"limit": floors}, labels=labels, unit=0.01)
    streaming = {
        peer: {name: column[name] for name in workloads.STREAMING if name in column}
        for peer, column in (times | {"limit": copying}).items()
    }
    title = "Streaming kernels' share of copy bandwidth, %"
    report.ratios(title, pairs, streaming, worst=min, unit=0.01)
