"""The quality of gpukern's PTX, by the machine code it becomes, and the time to make it. No GPU."""

import functools
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from unittest import mock

from benchmarks import cuda_tools, elementwise, sass, workloads
from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.sass import Marker
from benchmarks.worker import Worker
from benchmarks.workloads import BLOCK, TILE, Launch

WORKLOADS = workloads.NAMES
PEERS = ("nvcc", "numba-cuda")

_HOT_LOOPS = {
    "mandelbrot": [Marker("FSETP", 1)],
    "matmul": [Marker("BAR", 2)],
    "histogram": [Marker("ATOMS", 1)],
    "nbody": [Marker("MUFU.RSQ", 1)],
    "grid_stride": [Marker("STG", 1)],
    "spmv": [Marker("FFMA", 1)],
    "softmax": [Marker("LDG", 1, "STG"), Marker("MUFU.EX2", 1), Marker("STG", 1, "MUFU.EX2")],
    "monte_carlo": [Marker("FSETP", 1)],
    "dtw": [Marker("BAR", 1)],
}
# Loops of constant length, which some compilers unroll away. Each is counted in full.
_STEPS = BLOCK.bit_length() - 1
_INNER_LOOPS = {
    "matmul": Marker("FFMA", TILE),
    "reduce": Marker("FADD", _STEPS),
    "scan": Marker("BAR", 1 + 2 * _STEPS),
    "bitonic": Marker("BAR", 1 + _STEPS * (_STEPS + 1) // 2),
}


def run(options: Options, report: Report) -> None:
    tables: dict[str, Figures] = defaultdict(lambda: defaultdict(dict))
    with Worker() as worker:
        with report.attempt("ptxas", "version"):
            version = worker.call(cuda_tools.version, "ptxas")
            report.note("Assembler", f"ptxas {version}, {cuda_tools.ARCH}")
        if options.wants("nvcc"):
            nvcc = shutil.which("nvcc")
            report.note(
                "CUDA C compiler", f"nvcc {cuda_tools.version('nvcc')}" if nvcc else "NVRTC"
            )
        for name in options.only:
            for compiler in filter(options.wants, _COMPILERS):
                with report.attempt(compiler, name):
                    row = worker.call(_measure, compiler, name, options.rounds(5))
                    for quantity, value in row.items():
                        tables[quantity][compiler][name] = value

        for form in elementwise.FORMS:
            for dtype in elementwise.DTYPES:
                with report.attempt("gpukern", f"{form} of {dtype}"):
                    tables["widths"][form][dtype] = worker.call(_narrowest_access, form, dtype)

    pairs = {
        "checked / nvcc": ("gpukern", "nvcc"),
        "unchecked / nvcc": ("gpukern unchecked", "nvcc"),
        "checked / numba-cuda": ("gpukern", "numba-cuda"),
    }
    report.table(
        "Instructions per iteration of the hot loop, or per thread", tables["instructions"]
    )
    report.ratios(
        "gpukern's instructions over the peer's", pairs, tables["instructions"], worst=max
    )
    report.table("Registers", tables["registers"])
    report.ratios("gpukern's registers over the peer's", pairs, tables["registers"])
    report.table("Bytes of local memory", tables["local"])
    report.table("Bytes in the narrowest access of an elementwise kernel", tables["widths"])
    tables["seconds"].pop("nvcc", None)
    report.table("Source to PTX, ms", tables["seconds"], unit=1e-3)
    pairs = {"numba-cuda": ("numba-cuda", "gpukern")}
    report.ratios("numba-cuda's compile time over gpukern's", pairs, tables["seconds"])


def compile_ptx(compiler: str, name: str) -> str:
    """The PTX that one of the table's columns makes of one workload."""
    return _COMPILERS[compiler](_launch(name))


def _measure(compiler: str, name: str, rounds: int) -> dict[str, float]:
    ptx = compile_ptx(compiler, name)
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        compile_ptx(compiler, name)
        seconds.append(time.perf_counter() - start)

    entries = re.findall(r"\.entry\s+([\w$]+)", ptx)
    (entry,) = [name] if name in entries else entries
    assembled = cuda_tools.assemble(ptx, entry)
    code = sass.parse(assembled.listing, entry)
    return {
        "instructions": sass.count(code, _HOT_LOOPS.get(name, ()), _INNER_LOOPS.get(name)),
        "registers": assembled.registers,
        "local": assembled.local_bytes,
        "seconds": min(seconds),
    }


def _narrowest_access(form: str, dtype: str) -> int:
    """On the path of a thread that is clear of the array's end."""
    ptx = elementwise.compile_ptx(form, dtype, cuda_tools.ARCH)
    [entry] = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return min(sass.access_widths(sass.parse(cuda_tools.assemble(ptx, entry).listing, entry)))


@functools.cache
def _launch(name: str) -> Launch:
    return workloads.build(name, workloads.size_of(name, "quick")).launch


def _gpukern(launch: Launch, checks: bool) -> str:
    from benchmarks.kernels import with_gpukern

    kernel = with_gpukern.kernel(launch.name, checks=checks, cache=False)
    shape = {"grid": launch.grid, "block": launch.block}
    return str(kernel.compile(*launch.arguments, target="ptx", arch=cuda_tools.ARCH, **shape).asm)


def _numba_cuda(launch: Launch) -> str:
    import numba
    from numba import cuda

    from benchmarks.kernels import with_numba_cuda

    function = getattr(with_numba_cuda, launch.name)
    types = tuple(map(numba.typeof, launch.arguments))
    # For a device function, numba-cuda asks the GPU for its architecture whatever `cc` says.
    device = SimpleNamespace(compute_capability=(9, 0))
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        return str(cuda.compile_ptx(function, types, cc=device.compute_capability)[0])


_cuda_c_ptx = functools.cache(cuda_tools.cuda_c_ptx)

_COMPILERS: dict[str, Callable[[Launch], str]] = {
    "gpukern": functools.partial(_gpukern, checks=True),
    "gpukern unchecked": functools.partial(_gpukern, checks=False),
    "nvcc": lambda _: _cuda_c_ptx(),
    "numba-cuda": _numba_cuda,
}
