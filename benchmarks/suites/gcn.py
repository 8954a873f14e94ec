"""The quality of gpukern's AMD machine code, against clang's for the same OpenCL C. No GPU."""

import functools
from collections import defaultdict

from benchmarks import gcn, sass, workloads
from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.sass import Marker
from benchmarks.worker import Worker
from benchmarks.workloads import BLOCK

WORKLOADS = workloads.NAMES
PEERS = ("clang",)

_FLOAT_COMPARISON = r"v_cmp_\w+_f32"
_HOT_LOOPS = {
    "mandelbrot": [Marker(_FLOAT_COMPARISON, 1)],
    "matmul": [Marker("s_barrier", 2)],
    "histogram": [Marker("ds_add", 1)],
    "nbody": [Marker("v_sqrt|v_rsq", 1)],
    "grid_stride": [Marker("global_store", 1)],
    "spmv": [Marker("v_fmac?_f32", 1)],
    "softmax": [
        Marker("global_load", 1, "global_store"),
        Marker("v_exp", 1),
        Marker("global_store", 1, "v_exp"),
    ],
    "monte_carlo": [Marker(_FLOAT_COMPARISON, 1)],
    "dtw": [Marker("s_barrier", 1)],
}
_STEPS = BLOCK.bit_length() - 1
_INNER_LOOPS = {
    "reduce": Marker("s_barrier", 1 + _STEPS),
    "scan": Marker("s_barrier", 1 + 2 * _STEPS),
    "bitonic": Marker("s_barrier", 1 + _STEPS * (_STEPS + 1) // 2),
}
_TITLES = (
    "Instructions per iteration of the hot loop, or per thread",
    "Vector registers",
    "Scalar registers",
    "Bytes of scratch memory",
)


def run(options: Options, report: Report) -> None:
    tables: dict[str, Figures] = {title: defaultdict(dict) for title in _TITLES}
    with Worker() as worker:
        if options.wants("clang"):
            with report.attempt("clang", "version"):
                report.note("Peer", f"clang {worker.call(gcn.clang_version)}, {gcn.ARCH}")
        for name in options.only:
            for compiler in filter(options.wants, ("gpukern", "gpukern unchecked", "clang")):
                with report.attempt(compiler, name):
                    row = worker.call(_measure, compiler, name)
                    for title, value in zip(_TITLES, row, strict=True):
                        tables[title][compiler][name] = value

    pairs = {"checked": ("gpukern", "clang"), "unchecked": ("gpukern unchecked", "clang")}
    for title, figures in tables.items():
        report.table(title, figures)
        if title != _TITLES[-1]:
            report.ratios(f"{title}, over clang's", pairs, figures, worst=max)


def compile_assembly(compiler: str, name: str) -> tuple[str, str]:
    """The listing that one of the table's columns makes of a workload, and its name there."""
    if compiler == "clang":
        return _opencl_c_assembly(), name

    from benchmarks.kernels import with_gpukern

    launch = workloads.build(name, workloads.size_of(name, "quick")).launch
    kernel = with_gpukern.kernel(name, checks=compiler == "gpukern", cache=False)
    shape = {"grid": launch.grid, "block": launch.block}
    compiled = kernel.compile(*launch.arguments, target="amdgpu", arch=gcn.ARCH, **shape)
    return compiled.asm, compiled.artifact.name


def _measure(compiler: str, name: str) -> tuple[float, ...]:
    kernel = gcn.read(*compile_assembly(compiler, name))
    instructions = sass.count(kernel.code, _HOT_LOOPS.get(name, ()), _INNER_LOOPS.get(name))
    return instructions, kernel.vector_registers, kernel.scalar_registers, kernel.local_bytes


_opencl_c_assembly = functools.cache(gcn.opencl_c_assembly)
