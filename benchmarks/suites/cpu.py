"""gpukern's `cpu` target, with checks on, against the other ways to run a kernel on a CPU."""

from benchmarks import opencl_runtimes, workloads
from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Report
from benchmarks.runners import HostRunner, Peer

WORKLOADS = workloads.NAMES
PEERS = ("numba", "taichi", "warp", "intel", "pocl")


def run(options: Options, report: Report) -> None:
    common = {"fastmath": options.fastmath}
    peers = [
        Peer("gpukern", "with_gpukern", {"target": "cpu", **common}),
        *(Peer(name, f"with_{name}", common) for name in ("numba", "taichi", "warp")),
        *(
            Peer(
                name, "with_opencl", {"runtime": name, **common}, opencl_runtimes.environment(name)
            )
            for name in opencl_runtimes.PLATFORMS
        ),
    ]
    with Race(report, [peer for peer in peers if options.wants(peer.name)], HostRunner) as race:
        times = race.run(options.sizes("usual"), options.rounds(7))
    report.table("Time, ms", times, unit=1e-3)
    pairs = {name: (name, "gpukern") for name in PEERS}
    report.ratios("The peer's time over gpukern's (above 1, gpukern is faster)", pairs, times)
