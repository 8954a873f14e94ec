"""gpukern's sanitizer against numba-cuda's simulator, the other way to debug with no GPU."""

from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Report
from benchmarks.runners import HostRunner, Peer

WORKLOADS = ("saxpy", "matmul", "reduce")
PEERS = ("simulator",)


def run(options: Options, report: Report) -> None:
    peers = [
        Peer("gpukern", "with_gpukern", {"target": "sanitizer"}),
        Peer("simulator", "with_numba_cuda", environment={"NUMBA_ENABLE_CUDASIM": "1"}),
    ]
    with Race(report, [peer for peer in peers if options.wants(peer.name)], HostRunner) as race:
        times = race.run(options.sizes("simulator"), options.rounds(3))
    report.table("Time for a warm launch of 1,024 threads, ms", times, unit=1e-3)
    pairs = {"simulator": ("simulator", "gpukern")}
    report.ratios("The simulator's time over gpukern's", pairs, times)
