"""How near elementwise kernels come to an NVIDIA GPU's own copy, in each form and type."""

import itertools
import statistics
from collections import defaultdict

import numpy as np

from benchmarks import elementwise, runners
from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.suites.gpu import copy_bandwidth, gpu_name
from benchmarks.worker import Worker
from benchmarks.workloads.case import WrongResultError

WORKLOADS = ()
PEERS = ()

_PERIOD = 2**16 - 15  # a prime, so that a misplaced element shows


def run(options: Options, report: Report) -> None:
    nbytes = 2**18 if options.quick else 2**28
    shares: Figures = defaultdict(dict)
    with Worker() as worker, report.attempt("CuPy", "copy"):
        report.note("GPU", worker.call(gpu_name))
        bandwidth = worker.call(copy_bandwidth, nbytes)
        report.note("Copy bandwidth", f"{bandwidth / 1e9:.0f} GB/s, read plus written")
        dtypes = sorted(elementwise.DTYPES, key=lambda dtype: dtype != "float16")
        try:
            for dtype, form in itertools.product(dtypes, elementwise.FORMS):
                with report.attempt("gpukern", f"{form} of {dtype}"):
                    seconds = worker.call(time_of, form, dtype, nbytes, options.rounds(5))
                    shares[form][dtype] = 3 * nbytes / seconds / bandwidth
        finally:
            report.table("Share of copy bandwidth, %", shares, unit=0.01)


def time_of(form: str, dtype: str, nbytes: int, rounds: int) -> float:
    """The GPU's time on three arrays of `nbytes` each, once its result has been checked."""
    import cupy

    size = nbytes // np.dtype(dtype).itemsize
    periods = np.random.default_rng(0).integers(0, 200, (2, _PERIOD)).astype(dtype)
    a, b = (cupy.asarray(np.resize(period, size)) for period in periods)
    out = cupy.empty_like(a)
    call = elementwise.bind(form, a, b, out)
    call()
    if not np.array_equal(out.get(), np.resize(periods.max(axis=0), size)):
        raise WrongResultError(f"the {form} of {dtype} is not NumPy's maximum")
    return statistics.median(runners.device_seconds(call) for _ in range(rounds))
