"""Small arrays against scalars, and whole simulations against Taichi's and Warp's."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import case_files, simulations
from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Figures, Report
from benchmarks.runners import Peer
from benchmarks.simulations import DECOMPOSITIONS, PROGRAMS, SPELLINGS
from benchmarks.simulations.lines import kernel_length
from benchmarks.simulations.runners import FirstStep, ProgramRunner, first_step
from benchmarks.simulations.spelling import measure
from benchmarks.worker import Worker
from benchmarks.workloads import Array, Case, WrongResultError

WORKLOADS = (*SPELLINGS, *PROGRAMS, *DECOMPOSITIONS)
PEERS = ("taichi", "warp")

_ONE_THREAD = {"GPUKERN_NUM_THREADS": "1"}
_GPUKERN, _TAICHI, _WARP = (
    Peer(name, f"with_{name}", workloads=WORKLOADS) for name in ("gpukern", *PEERS)
)
_WARP_LIBRARY = Peer("warp library", "with_warp_library", workloads=("sph", "path_tracer"))
_VERSIONS = (_GPUKERN, _TAICHI, _WARP, _WARP_LIBRARY)
_RACERS = (
    replace(_GPUKERN, environment=_ONE_THREAD),
    replace(_TAICHI, options={"cpu_max_num_threads": 1}),
    replace(
        _TAICHI, name="taichi fast-math", options={"cpu_max_num_threads": 1, "fast_math": True}
    ),
    _WARP,
    _WARP_LIBRARY,
    replace(_GPUKERN, name="gpukern, all cores", workloads=PROGRAMS),
    replace(_TAICHI, name="taichi, all cores", workloads=PROGRAMS),
)
_ERRORS = {"svd": ("s", "u @ diag(s) @ vt", "u.T @ u, vt @ vt.T"), "polar": ("R", "S")}


def run(options: Options, report: Report) -> None:
    sizes = {name: simulations.size_of(name, options.quick) for name in options.only}
    cases = {name: simulations.build(name, size) for name, size in sizes.items()}
    _compare_spellings(options, report, [cases.pop(name) for name in SPELLINGS if name in cases])
    versions = _chosen(options, _VERSIONS)
    _compare_lengths(report, versions, [name for name in cases if name in PROGRAMS])
    with tempfile.TemporaryDirectory() as scratch:
        _compare_first_steps(options, report, versions, cases, Path(scratch))
    _compare_steps(options, report, cases, {name: sizes[name] for name in cases})


def _chosen(options: Options, peers: Sequence[Peer]) -> list[Peer]:
    return [peer for peer in peers if options.wants(peer.module.split("_")[1])]


def _compare_spellings(options: Options, report: Report, cases: list[Case]) -> None:
    times: Figures = defaultdict(dict)
    code: Figures = defaultdict(dict)
    with Worker(_ONE_THREAD) as worker:
        for case in cases:
            name = case.launch.name
            with report.attempt("gpukern", name):
                found = worker.call(measure.time_on_cpu, case, options.rounds(9))
                for form, seconds in found.items():
                    times[form][name] = seconds
            for form in measure.FORMS:
                with report.attempt("ptxas", f"{name} in {form}"):
                    for quantity, value in worker.call(measure.inspect_ptx, case, form).items():
                        code[f"{quantity}, {form}"][name] = value
    report.table("Small arrays and scalars on one core, µs", times, unit=1e-6)
    report.table("Small arrays and scalars on ptx", dict(sorted(code.items())))
    pairs = {
        "time on cpu": measure.FORMS,
        "instructions on ptx": ("instructions, arrays", "instructions, scalars"),
    }
    report.ratios("Small arrays over scalars", pairs, times | code, worst=max)


def _compare_lengths(report: Report, peers: list[Peer], names: list[str]) -> None:
    lines: Figures = defaultdict(dict)
    tokens: Figures = defaultdict(dict)
    for peer in peers:
        for name in filter(peer.workloads.__contains__, names):
            file = Path(simulations.__file__).parent / name / f"{peer.module}.py"
            lines[peer.name][name], tokens[peer.name][name] = kernel_length(file.read_text())
    report.table("Lines of kernel code", lines)
    report.table("Tokens of kernel code", tokens)


def _compare_first_steps(
    options: Options, report: Report, peers: list[Peer], cases: dict[str, Case], scratch: Path
) -> None:
    compiling: Figures = defaultdict(dict)
    in_all: Figures = defaultdict(dict)
    errors: Figures = defaultdict(dict)
    for name, case in cases.items():
        having = [peer for peer in peers if name in peer.workloads]
        rounds = options.rounds(3 if name in PROGRAMS else 1)
        found = _first_steps(report, having, case, rounds, scratch)
        for peer, steps in found.items():
            if name in DECOMPOSITIONS:
                errors[peer] |= _largest_errors(case, steps[0].outputs)
                continue
            compiling[peer][name] = statistics.median(step.compile_seconds for step in steps)
            in_all[peer][name] = statistics.median(
                step.start_seconds + step.compile_seconds for step in steps
            )
            if peer != "gpukern" and "gpukern" in found:
                try:
                    _check_agreement(case, found["gpukern"][0].outputs, steps[0].outputs)
                except WrongResultError as error:
                    report.failed[f"{peer} against gpukern, {name}"] = str(error)

    pairs = {peer.name: ("gpukern", peer.name) for peer in peers[1:]}
    for title, times in (("Compiling", compiling), ("Starting and compiling", in_all)):
        report.table(f"{title}, with no caches, s", times)
        report.ratios(f"{title}: gpukern's time over the peer's", pairs, times, worst=max)
    report.table("The largest error against NumPy in float64, in millionths", errors, unit=1e-6)


def _first_steps(
    report: Report, peers: list[Peer], case: Case, rounds: int, scratch: Path
) -> dict[str, list[FirstStep]]:
    """The peers take turns, each time in a new process."""
    found: dict[str, list[FirstStep]] = {peer.name: [] for peer in peers}
    folder, bytecode = scratch / case.launch.name, str(scratch / "bytecode")
    case_files.save(case, folder)
    for _ in range(rounds):
        for peer in (peer for peer in peers if peer.name in found):
            caches = {"GPUKERN_CACHE_MB": "0", "WARP_CACHE_PATH": tempfile.mkdtemp(dir=scratch)}
            with report.attempt(peer.name, case.launch.name), Worker(caches) as worker:
                earlier = found.pop(peer.name)
                found[peer.name] = [*earlier, worker.call(first_step, peer, folder, bytecode)]
    report.details[f"seconds to start and to compile in each round: {case.launch.name}"] = {
        peer: [(step.start_seconds, step.compile_seconds) for step in steps]
        for peer, steps in found.items()
    }
    return found


def _check_agreement(case: Case, ours: list[Array], theirs: list[Array]) -> None:
    """Compares all of the outputs, where NumPy may have given only a sample."""
    whole = replace(case, expected=tuple(ours), region=(), tolerance=2 * case.tolerance)
    whole.check(theirs, reference="gpukern")


def _largest_errors(case: Case, outputs: list[Array]) -> dict[str, float]:
    name = case.launch.name
    differences = map(np.subtract, case.comparable(outputs), case.comparable(case.expected))
    parts = zip(_ERRORS[name], differences, strict=True)
    return {f"{name}: {part}": float(np.abs(difference).max()) for part, difference in parts}


def _compare_steps(
    options: Options, report: Report, cases: dict[str, Case], sizes: dict[str, int]
) -> None:
    peers = _chosen(options, _RACERS)
    with Race(report, peers, ProgramRunner, lambda name, _: cases[name]) as race:
        times = race.run(sizes, options.rounds(7))

    steps = {
        peer: {name: row[name] for name in PROGRAMS if name in row} for peer, row in times.items()
    }
    each = {
        peer: {name: row[name] / sizes[name] for name in DECOMPOSITIONS if name in row}
        for peer, row in times.items()
    }
    pairs = {
        peer.name: (peer.name, "gpukern, all cores" if "all cores" in peer.name else "gpukern")
        for peer in peers
        if not peer.name.startswith("gpukern")
    }
    report.table("A step, on one core unless the column says otherwise, ms", steps, unit=1e-3)
    report.ratios("A step: the peer's time over gpukern's on as many cores", pairs, steps)
    report.table("Decomposing a 3 x 3 matrix on one core, ns", each, unit=1e-9)
    report.ratios("Decomposing: the peer's time over gpukern's", pairs, each)
