"""gpukern's `spir` target, without checks, against OpenCL C on the same runtime."""

from benchmarks import opencl_runtimes, workloads
from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Report
from benchmarks.runners import Peer, SpirRunner

WORKLOADS = workloads.NAMES
PEERS = tuple(opencl_runtimes.PLATFORMS)


def run(options: Options, report: Report) -> None:
    peers, pairs = [], {}
    for runtime in options.peers:
        common = {"runtime": runtime, "fastmath": options.fastmath}
        environment = opencl_runtimes.environment(runtime)
        ours, theirs = pairs[runtime] = f"gpukern, {runtime}", f"OpenCL C, {runtime}"
        peers.append(Peer(ours, "with_gpukern", {"checks": False, **common}, environment))
        peers.append(Peer(theirs, "with_opencl", common, environment))
    with Race(report, peers, SpirRunner) as race:
        costs = race.run({"saxpy": 32}, options.rounds(7), "launch_cost")
        times = race.run(options.sizes(options.size), options.rounds(7))
    report.table("Time, ms", times, unit=1e-3)
    title = "gpukern's time over OpenCL C's (below 1, gpukern is faster)"
    report.ratios(title, pairs, times, options.groups(), worst=max)
    report.table("A warm launch on 32 floats, until it has ended, µs", costs, unit=1e-6)
    report.ratios("That launch in gpukern over plain PyOpenCL's", pairs, costs)
