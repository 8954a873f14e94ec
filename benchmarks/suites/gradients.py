"""Reverse mode on `cpu`, against the forward time, adjoints by hand, and the peers' tapes."""

import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from benchmarks.gradients import long_runs, problems
from benchmarks.gradients.runner import Runner
from benchmarks.options import Options
from benchmarks.race import SETTLE_SECONDS
from benchmarks.report import Figures, Report
from benchmarks.runners import Peer
from benchmarks.worker import FailedError, Worker

WORKLOADS = (*problems.NAMES, "sum", "checkpoints")
PEERS = ("taichi", "warp")

# Warp's CPU device is one core.
_ONE_THREAD = {"GPUKERN_NUM_THREADS": "1"}
_BY_HAND = ("nbody", "matmul", "layer_norm")
_SPLIT = ("softmax", "layer_norm")
_VERSIONS = (
    Peer("gpukern", "with_gpukern", environment=_ONE_THREAD, workloads=problems.NAMES),
    Peer("gpukern by hand", "by_hand", environment=_ONE_THREAD, workloads=_BY_HAND),
    Peer("gpukern, all cores", "with_gpukern", workloads=problems.NAMES),
    Peer("taichi", "with_taichi", workloads=problems.NAMES),
    Peer("warp", "with_warp", workloads=problems.NAMES),
)


def run(options: Options, report: Report) -> None:
    _compare_times(options, report, [name for name in options.only if name in problems.NAMES])
    if "sum" in options.only:
        _report_sum(options, report)
    if "checkpoints" in options.only:
        _report_checkpoints(options, report)


def _compare_times(options: Options, report: Report, names: list[str]) -> None:
    forward: Figures = defaultdict(dict)
    both: Figures = defaultdict(dict)
    versions = [version for version in _VERSIONS if options.wants(version.name)]
    with ExitStack() as stack:
        workers = {each.name: stack.enter_context(Worker(each.environment)) for each in versions}
        for name in names:
            problem = problems.build(name, options.quick)
            ready = {
                each.name: workers[each.name]
                for each in versions
                if name in each.workloads and _load(report, each, workers[each.name], name, problem)
            }
            for version, seconds in _race(report, ready, name, options.rounds(5)).items():
                forward[version][name], both[version][name] = seconds

    report.table("The loss, on one core unless the column says otherwise, ms", forward, unit=1e-3)
    report.table("The loss and its gradients, ms", both, unit=1e-3)
    times = both | {f"{version}, forward": column for version, column in forward.items()}
    pairs = {version: (version, f"{version}, forward") for version in both}
    report.ratios("Value and gradient, over the forward time", pairs, times, worst=max)
    pairs = {"gpukern": ("gpukern", "gpukern by hand")}
    report.ratios("Over the time with an adjoint by hand", pairs, both, {"": _BY_HAND}, worst=max)
    pairs = {peer: (peer, "gpukern") for peer in PEERS}
    report.ratios("Where the peer's gradient is right, its time over gpukern's", pairs, both)


def _load(
    report: Report, version: Peer, worker: Worker, name: str, problem: problems.Problem
) -> bool:
    """Whether the version's gradient is right, as written or else split into simpler kernels.

    A peer's wrong one is a finding, and no failure.
    """
    if version.name in report.skipped:
        return False
    with report.attempt(version.name, name):
        worker.hold(Runner, version.module, name, problem)
        try:
            fault = worker.ask("fault")
        except FailedError as error:
            fault = f"no gradient: {' '.join(str(error).splitlines()[:2])[:200]}"
        if fault and version.name not in PEERS:
            raise FailedError(fault)
        if fault:
            report.note(f"{version.name}, {name}", fault)
        if fault and name in _SPLIT:
            report.note(f"{version.name}, {name}, as timed", "split into three kernels")
            return _load(report, version, worker, f"{name}_split", problem)
        return not fault
    return False


def _race(
    report: Report, workers: dict[str, Worker], name: str, rounds: int
) -> dict[str, list[float]]:
    """Each version's two median times. They take turns, and are checked again at the end."""
    samples: dict[str, list[tuple[float, float]]] = {version: [] for version in workers}
    for last in [False] * (rounds - 1) + [True]:
        for version in list(samples):
            time.sleep(SETTLE_SECONDS)
            with report.attempt(version, name):
                turns = [*samples.pop(version), workers[version].ask("turn")]
                if last and (fault := workers[version].ask("fault")):
                    raise FailedError(fault)
                samples[version] = turns
    report.details[f"seconds in each round: {name}"] = samples
    medians = {
        version: list(map(statistics.median, zip(*turns, strict=True)))
        for version, turns in samples.items()
    }
    progress = (f"{each} {1e3 * f:.3g} and {1e3 * b:.3g}" for each, (f, b) in medians.items())
    print(f"{name}, ms: {'; '.join(progress)}", file=sys.stderr)
    return medians


def _report_sum(options: Options, report: Report) -> None:
    peaks = {}
    for rounds in (100, 1000 if options.quick else 10_000):
        with Worker(_ONE_THREAD) as worker, report.attempt("gpukern", f"a sum of {rounds}"):
            peaks[f"{rounds:,} rounds"] = worker.call(long_runs.peak_of_a_sum, rounds)
    title = "Peak memory of a gradient through a loop that only sums, bytes a thread"
    report.table(title, {"gpukern": peaks}, unit=long_runs.THREADS)


def _report_checkpoints(options: Options, report: Report) -> None:
    steps = 300 if options.quick else 10_000
    columns: Figures = defaultdict(dict)
    for checkpoints, name in enumerate(("without", f"in runs of {long_runs.RUN}")):
        with Worker(_ONE_THREAD) as worker, report.attempt("gpukern", f"checkpoints {name}"):
            found = worker.call(long_runs.many_steps, steps, bool(checkpoints), options.rounds(3))
            columns[name]["seconds"], columns[name]["peak memory, in states"] = found
    if len(columns) == 2:
        without, within = columns.values()
        columns["ratio"] = {row: within[row] / without[row] for row in without}
    report.table(f"A gradient through {steps:,} steps, by its checkpoints", columns)
