"""The workloads, once for each compiler.

Every `with_*` module has `bind(launch, **options)`, which returns a function of no arguments that
runs that launch. On a CPU the function returns when the results are in the arrays; on a GPU it
queues the work on the default stream.
"""

from benchmarks import workloads

_INTEGERS = ("BLOCK", "TILE", "WIDE_TILE", "BINS", "RADIUS", "SERIES")

C_DEFINES = (
    *(f"-D{name}={getattr(workloads, name)}" for name in _INTEGERS),
    f"-DSOFTENING={workloads.SOFTENING}f",
)
