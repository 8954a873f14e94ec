"""A kernel in a built module against the same one compiled at run time, on the `cpu` target."""

import timeit

import numpy as np

from benchmarks import workloads
from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Report
from benchmarks.runners import HostRunner, Peer

WORKLOADS = workloads.FIRST_EIGHT
PEERS = ()

_CALLS = {"run time": "add[1, 32](a, b, c)", "built": "built(a, b, c, grid=1, block=32)"}
_BATCH = 200


def run(options: Options, report: Report) -> None:
    peers = [Peer("run time", "with_gpukern", {"target": "cpu"}), Peer("built", "with_aot")]
    with Race(report, peers, HostRunner) as race:
        times = race.run(options.sizes("usual"), options.rounds(7))
    report.table("Time, ms", times, unit=1e-3)
    report.ratios("Built over compiled at run time", {"built": ("built", "run time")}, times)
    report.table("A call that adds 32 floats, µs", {"time": _call_costs(options)}, unit=1e-6)


def _call_costs(options: Options) -> dict[str, float]:
    from benchmarks.kernels.with_aot import build
    from benchmarks.kernels.with_gpukern import add

    a, b, c = (row.copy() for row in np.random.default_rng(0).random((3, 32), np.float32))
    names = {"add": add, "built": build(add, a, b, c, block=32), "a": a, "b": b, "c": c}
    timers = {name: timeit.Timer(statement, globals=names) for name, statement in _CALLS.items()}
    for timer in timers.values():
        c[:] = np.nan
        timer.timeit(_BATCH)
        np.testing.assert_array_equal(c, a + b)
    turns = [
        {name: timer.timeit(_BATCH) / _BATCH for name, timer in timers.items()}
        for _ in range(options.rounds(500))
    ]
    return {name: min(turn[name] for turn in turns) for name in timers}
