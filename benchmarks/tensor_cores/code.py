"""Counts the instructions and the bank conflicts of the tile kernels, and times their compiles."""

import re
import time
from collections import defaultdict

from benchmarks import cuda_tools, sass
from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.tensor_cores import banks
from benchmarks.tensor_cores.cases import ARCH, CASES, THREADS, with_gpukern, with_triton
from benchmarks.worker import Worker

_TITLES = {
    "matrix": f"Matrix instructions in a round of the main loop, {ARCH}",
    "instructions": "All instructions in a round of the main loop",
    "registers": "Registers",
    "spilled": "Bytes spilled",
    "phases": "Phases of 128 bytes in which shared memory serves a small launch",
    "conflicts": "Bank conflicts in those phases",
}


def run(options: Options, report: Report) -> None:
    tables: dict[str, Figures] = defaultdict(lambda: defaultdict(dict))
    for compiler in filter(options.wants, ("gpukern", "triton")):
        for name in CASES:
            # A process for each, whose first compile pays for all that the compiler loads late.
            with Worker() as worker, report.attempt(compiler, name):
                row = worker.call(_measure, compiler, name, options.rounds(3))
                with report.attempt("the CUDA stand-in", f"{compiler}'s {name}"):
                    row |= worker.call(banks.count_conflicts, compiler, name)
                for quantity, value in row.items():
                    tables[quantity][compiler][name] = value

    for quantity, title in _TITLES.items():
        report.table(title, tables[quantity])
    ratio = {"gpukern / triton": ("gpukern", "triton")}
    report.ratios("gpukern's instructions over Triton's", ratio, tables["instructions"], {"": ()})
    report.table("Source to PTX, first in a process, ms", tables["first"], unit=1e-3)
    report.table("Source to PTX, later, ms", tables["later"], unit=1e-3)


def compile_ptx(compiler: str, name: str) -> tuple[str, float]:
    """A case's PTX, and the seconds that it took once the compiler's package was imported."""
    compile_it = (with_gpukern if compiler == "gpukern" else with_triton)(CASES[name])
    start = time.perf_counter()
    result = compile_it()
    seconds = time.perf_counter() - start
    return result if isinstance(result, str) else result.asm["ptx"], seconds


def main_loop(ptx: str) -> tuple[cuda_tools.Assembled, list[sass.Instruction]]:
    """What the assembler makes of a kernel, and the instructions of a trip round its main loop."""
    [entry] = re.findall(r"\.entry\s+([\w$]+)", ptx)
    code = cuda_tools.assemble(ptx, entry, ARCH)
    return code, sass.busiest_trip(sass.parse(code.listing, entry), "HMMA")


def _measure(compiler: str, name: str, rounds: int) -> dict[str, float]:
    ptx, first = compile_ptx(compiler, name)
    later = min(compile_ptx(compiler, name)[1] for _ in range(rounds))
    code, trip = main_loop(ptx)
    # What a trip loads tells how many rounds of the source have been unrolled into it.
    unrolled = max(round(THREADS * sass.loaded_bytes(trip) / (2 * CASES[name].loaded)), 1)
    return {
        "matrix": sum(each.opcode.startswith("HMMA") for each in trip) / unrolled,
        "instructions": len(trip) / unrolled,
        "registers": code.registers,
        "spilled": code.spilled_bytes,
        "first": first,
        "later": later,
    }
