"""How time and memory grow with ten times the statements, or the sanitizer's threads."""

import linecache
import resource
import sys
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.worker import Worker

WORKLOADS = ("saxpy", "matmul", "reduce")
PEERS = ()

_ARCHITECTURES = {"cpu": None, "spir": None, "ptx": "sm_90", "amdgpu": "gfx90a"}
_ELEMENTS = 64

# Arithmetic, a load, a branch and a store, over four variables that all stay live.
_STATEMENTS = (
    "{a} = {a} * 0.5 + {b} * {constant}",
    "{a} = {c} - x[(i + {number}) % x.size] * {constant}",
    "{a} = min({a}, {b}) + abs({c}) * {constant}",
    "if x[i] > {constant}: {a} = {c} * {constant}",
    "out[i] += {a} * {b}",
)

Job = Callable[[], object]


def run(options: Options, report: Report) -> None:
    statements, threads = (20, 1024) if options.quick else (200, 20_480)
    jobs: dict[str, tuple[Callable[[str, int], Job], str, int]] = {
        f"compile for {target}": (_compilation, target, statements) for target in _ARCHITECTURES
    }
    jobs |= {f"sanitize {name}": (_sanitized_launch, name, threads) for name in options.only}

    tables: dict[str, Figures] = defaultdict(lambda: defaultdict(dict))
    for row, (factory, subject, size) in jobs.items():
        for column, factor in [("1x", 1), ("10x", 10)]:
            with Worker(patience=600) as worker, report.attempt("gpukern", f"{row}, {column}"):
                found = worker.call(_measure, factory, subject, size * factor, options.rounds(3))
                for title, value in found.items():
                    tables[title][column][row] = value

    report.note("1x", f"{statements} statements compiled, or {threads} threads sanitized")
    for title, figures in tables.items():
        small, large = figures["1x"], figures["10x"]
        figures["growth"] = {row: large[row] / small[row] for row in small if row in large}
        report.table(title, figures)


def _measure(
    factory: Callable[[str, int], Job], subject: str, size: int, rounds: int
) -> dict[str, float]:
    job = factory(subject, size)
    # The first run also pays for imports, and is the fastest only when those hardly count.
    seconds: list[float] = []
    while len(seconds) <= rounds and sum(seconds) < 10:
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    tracemalloc.start()
    job()
    return {
        "Time, ms": min(seconds) * 1e3,
        "Peak of Python's and NumPy's allocations, MB": tracemalloc.get_traced_memory()[1] / 1e6,
        "Peak of the whole process, MB": resident / (1e6 if sys.platform == "darwin" else 1e3),
    }


def _compilation(target: str, statements: int) -> Job:
    import gpukern as gk

    source = _long_kernel(statements)
    filename = f"<{statements} statements>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    code = compile(source, filename, "exec")

    def define(language: Any) -> Any:
        namespace = {"gk": language, "__name__": __name__}
        exec(code, namespace)
        return namespace["long_kernel"]

    x = np.random.default_rng(0).random(_ELEMENTS, np.float32)
    out, expected = np.zeros_like(x), np.zeros_like(x)
    if target == "cpu":
        gk.kernel(target="cpu")(define(gk))[1, _ELEMENTS](x, out)
        for thread in range(_ELEMENTS):
            define(SimpleNamespace(threadIdx=SimpleNamespace(x=thread)))(x, expected)
        np.testing.assert_allclose(out, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())

    def compile_afresh() -> object:
        kernel = gk.kernel(cache=False)(define(gk))
        arch = _ARCHITECTURES[target]
        return kernel.compile(x, out, target=target, arch=arch, block=_ELEMENTS).binary

    return compile_afresh


def _long_kernel(statements: int) -> str:
    lines = ["i = gk.threadIdx.x", "p = q = r = s = x[i]"]
    for number in range(statements):
        a, b, c = ("pqrs"[(number + offset) % 4] for offset in range(3))
        constant = round(0.1 + 0.3 * number / statements, 6)
        template = _STATEMENTS[number % len(_STATEMENTS)]
        lines.append(template.format(a=a, b=b, c=c, constant=constant, number=number))
    return "def long_kernel(x, out):\n" + "".join(f"    {line}\n" for line in lines)


def _sanitized_launch(name: str, threads: int) -> Job:
    from benchmarks.kernels import with_gpukern

    if name == "matmul":
        # Only the rows grow, so that each thread's work stays the same.
        case = workloads.first_eight.matmul(32, np.random.default_rng(0), rows=threads // 32)
    else:
        case = workloads.build(name, threads)
    job: Job = with_gpukern.bind(case.launch, target="sanitizer")
    job()
    case.check(case.launch.arguments[-len(case.expected) :])
    return job
