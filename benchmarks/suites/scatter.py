"""Float atomics on meshes of many sizes, against one thread that needs no atomics."""

import numpy as np

from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Report
from benchmarks.runners import HostRunner, Peer
from benchmarks.workloads.case import Case, over_vector

WORKLOADS = tuple(f"{how}-{side}" for how in ("clustered", "spread") for side in (16, 64, 128, 256))
PEERS = ("numba",)

_PARTICLES, _FEW_PARTICLES = 2**20, 5001
_ONE, _ALL = "gpukern, one core", "gpukern, all cores"


def run(options: Options, report: Report) -> None:
    peers = [
        Peer(_ONE, "deposit_with_gpukern", {}, {"GPUKERN_NUM_THREADS": "1"}, WORKLOADS),
        Peer(_ALL, "deposit_with_gpukern", workloads=WORKLOADS),
    ]
    if options.wants("numba"):
        peers.append(Peer("numba", "deposit_with_numba", workloads=WORKLOADS))
    sizes = dict.fromkeys(options.only, _FEW_PARTICLES if options.quick else _PARTICLES)
    with Race(report, peers, HostRunner, _case) as race:
        times = race.run(sizes, options.rounds(7))
    report.table("Time, ms", times, unit=1e-3)
    pairs = {name: ("numba", name) for name in (_ONE, _ALL)}
    report.ratios("One Numba thread's time over gpukern's", pairs, times, worst=min)


def _case(name: str, n: int) -> Case:
    """Particles in random order: all over the mesh, or in a cube a quarter as wide."""
    how, side = name.split("-", maxsplit=1)[0], int(name.split("-")[1])
    random, width = np.random.default_rng(0), side / 4 if how == "clustered" else side - 1.01
    x = np.float32((side - 1 - width) / 2 + width * random.random((n, 3)))
    mass = random.random(n, np.float32)
    weights, cells = (1 - x % 1, x % 1), x.astype(np.intp)
    expected = np.zeros((side,) * 3)
    for corner in np.ndindex(2, 2, 2):
        share = mass * np.prod([weights[c][:, axis] for axis, c in enumerate(corner)], axis=0)
        np.add.at(expected, tuple((cells + corner).T), share)
    launch = over_vector("deposit", n, x, mass, np.zeros(expected.shape, np.float32))
    return Case(launch, (expected,), tolerance=1e-4)
