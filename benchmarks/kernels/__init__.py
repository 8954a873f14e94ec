"""The eight workloads, once for each compiler.

Every `with_*` module has `bind(launch, **options)`, which returns a function of no arguments that
runs that launch. On a CPU the function returns when the results are in the arrays; on a GPU it
queues the work on the default stream.
"""

from benchmarks.workloads import BINS, BLOCK, SOFTENING, TILE

C_DEFINES = (f"-DBLOCK={BLOCK}", f"-DTILE={TILE}", f"-DBINS={BINS}", f"-DSOFTENING={SOFTENING}f")
