"""Tile kernels on `cpu`, against NumPy's BLAS, PyTorch's attention and `gk.fuse`, in float32.

The workload `ptx` compares their machine code with Triton's, and `card` times a product on a GPU.
"""

import math
import os

import numpy as np

from benchmarks.options import Options
from benchmarks.race import Race
from benchmarks.report import Report
from benchmarks.runners import HostRunner, Peer
from benchmarks.tensor_cores import card, code
from benchmarks.workloads.case import Case, Launch, blocks, sample, unwritten

# For each workload, its usual size and its quick one.
_PRODUCTS = {
    "product-1024": ((1024, 1024, 1024), (128, 128, 128)),
    "product-2048": ((2048, 2048, 2048), (256, 256, 256)),
    "product-ragged": ((1500, 1100, 1300), (150, 110, 130)),
}
_ATTENTION = dict.fromkeys(("attention", "attention-gradient"), ((8, 2048, 64), (2, 200, 64)))
_ROWS = {
    f"{name}-{width}": ((4096, width), (32, width))
    for name in ("softmax", "layer_norm")
    for width in (1024, 1000)
}
_ON_CPU = _PRODUCTS | _ATTENTION | _ROWS

_CPU_PEERS = ("numpy", "torch", "fuse")

WORKLOADS = (*_ON_CPU, "ptx", "card")
PEERS = (*_CPU_PEERS, "triton", "cublas")

_BLOCK = (128,)
_SETTLE_SECONDS = 0.25  # OpenBLAS's idle threads spin for a tenth of a second


def run(options: Options, report: Report) -> None:
    if names := [name for name in options.only if name in _ON_CPU]:
        _race_on_cpu(options, report, names)
    if "ptx" in options.only:
        code.run(options, report)
    if "card" in options.only:
        card.run(options, report)


def _race_on_cpu(options: Options, report: Report, names: list[str]) -> None:
    # These would keep OpenBLAS from the kernels that it chooses for this processor.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    peers = [Peer("gpukern", "tiles_on_cpu", workloads=tuple(_ON_CPU))]
    peers += (
        Peer(peer, "tiles_on_cpu", {"peer": peer}, workloads=tuple(workloads))
        for peer, workloads in zip(_CPU_PEERS, (_PRODUCTS, _ATTENTION, _ROWS), strict=True)
        if options.wants(peer)
    )
    sizes = {name: _ON_CPU[name][options.quick] for name in names}
    with Race(report, peers, HostRunner, build, 0 if options.quick else _SETTLE_SECONDS) as race:
        times = race.run(sizes, options.rounds(7))
    report.table("Time, ms", times, unit=1e-3)
    pairs = {peer: (peer, "gpukern") for peer in _CPU_PEERS}
    report.ratios("The peer's time over that of the tile kernel", pairs, times)


def build(workload: str, size: tuple[int, ...]) -> Case:
    """The kernels have their default tiles. The expected results are computed in float64."""
    name, random = workload.partition("-")[0], np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    if name == "product":
        m, k, n = size
        a, b, rows = normal(m, k), normal(k, n), sample(m, 64)
        launch = Launch(
            "matmul", (blocks(m, 128), blocks(n, 128)), _BLOCK, (a, b, unwritten(m, n)), ()
        )
        return Case(launch, (a[rows].astype(float) @ b,), region=(rows,))
    if name == "attention":
        heads, tokens, width = size
        q, k, v, rows = *(normal(1, *size) for _ in range(3)), sample(tokens, 64)
        scores = q[:, :, rows].astype(float) @ k.mT / math.sqrt(width)
        weights = _softmax(np.where(np.tri(tokens, dtype=bool)[rows], scores, -np.inf))
        inputs, expected = (q, k, v), weights @ v
        if workload == "attention-gradient":  # All three are computed, and that by q is checked.
            inputs = q, k, v, normal(1, *size)
            shares = weights * (inputs[3][:, :, rows].astype(float) @ v.mT)
            expected = (shares - weights * shares.sum(-1, keepdims=True)) @ k / math.sqrt(width)
        launch = Launch(
            workload, (blocks(tokens, 64), heads, 1), _BLOCK, (*inputs, unwritten(1, *size)), ()
        )
        return Case(launch, (expected,), region=np.s_[:, :, rows])
    x, gain, bias = normal(*size), normal(size[1]), normal(size[1])
    wide = x.astype(float)
    if name == "softmax":
        inputs, expected = (x,), _softmax(wide)
    else:
        centred = wide - wide.mean(1, keepdims=True)
        inputs, expected = (x, gain, bias), centred / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
        expected = expected * gain + bias
    return Case(Launch(name, size[:1], _BLOCK, (*inputs, unwritten(*size)), ()), (expected,))


def _softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
