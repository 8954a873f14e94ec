"""Times the bfloat16 product by tiles on an NVIDIA GPU, beside cuBLAS and Triton.

gpukern and Triton each get the fastest of the same configurations.
"""

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.options import Options
from benchmarks.report import Figures, Report
from benchmarks.runners import device_seconds
from benchmarks.suites.gpu import gpu_name
from benchmarks.worker import MissingError, Worker

# The tile's M, N and K, and the warps that share it.
_CONFIGURATIONS = ((128, 128, 32, 4), (128, 128, 32, 8), (128, 256, 32, 8), (128, 64, 32, 4))
_SAMPLED_ROWS = 64

Run = Callable[[], object]


def run(options: Options, report: Report) -> None:
    size, rounds = 256 if options.quick else 4096, options.rounds(5)
    rates: Figures = {}
    with Worker() as worker, report.attempt("the card", "name"):
        report.note("GPU", worker.call(_find_gpu))
    if "GPU" not in report.details:
        return
    for peer in filter(options.wants, _PEERS):
        with Worker() as worker, report.attempt(peer, "bfloat16 product"):
            times = worker.call(_time, peer, size, rounds)
            report.details[f"seconds for each configuration: {peer}"] = times
            rates[peer] = {f"{size} cubed": 2 * size**3 / min(times.values())}
        report.save()
    report.table("bfloat16 product, TFLOP/s", rates, unit=1e12)
    shares = {peer: (peer, "cublas") for peer in ("gpukern", "triton")}
    report.ratios("Share of cuBLAS, %", shares, rates, unit=0.01)


def _find_gpu() -> str:
    import cupy

    if not cupy.cuda.is_available():
        raise MissingError("there is no NVIDIA GPU")
    return gpu_name()


def _time(peer: str, size: int, rounds: int) -> dict[str, float]:
    """A wrong result of any configuration is an error."""
    import cupy

    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, size, size), np.float32).astype(ml_dtypes.bfloat16)
    rows = random.permutation(size)[:_SAMPLED_ROWS]
    expected = a[rows].astype(np.float32) @ b.astype(np.float32)
    # As integers, which every library takes from CuPy.
    arrays = [cupy.asarray(each.view(np.int16)) for each in (a, b, a)]
    times = {}
    for label, multiply in _PEERS[peer](arrays, size):
        arrays[2].data.memset(0, arrays[2].nbytes)
        multiply()
        found = arrays[2].get().view(ml_dtypes.bfloat16)[rows].astype(np.float32)
        np.testing.assert_allclose(found, expected, 2**-7, 2**-7 * size**0.5, err_msg=label)
        times[label] = statistics.median(device_seconds(multiply) for _ in range(rounds))
    return times


def _gpukern(arrays: list[Any], size: int) -> Iterator[tuple[str, Run]]:
    import gpukern.numpy as xp
    from benchmarks.kernels.tiles import matmul
    from gpukern.errors import LimitError

    operands = [xp.from_dlpack(each).view(ml_dtypes.bfloat16) for each in arrays]
    for *tile, warps in _CONFIGURATIONS:
        launch = matmul[(size // tile[0], size // tile[1]), 32 * warps]
        multiply = functools.partial(launch, *operands, *tile)
        try:
            multiply()
        except LimitError:
            continue
        yield f"{tile}, {warps} warps", multiply


def _tensors(arrays: list[Any]) -> list[Any]:
    import torch

    if not torch.cuda.is_available():
        raise MissingError("this PyTorch has no CUDA")
    return [torch.from_dlpack(each).view(torch.bfloat16) for each in arrays]


def _cublas(arrays: list[Any], size: int) -> Iterator[tuple[str, Run]]:
    import torch

    a, b, c = _tensors(arrays)
    yield "torch.matmul", lambda: torch.matmul(a, b, out=c)


def _triton(arrays: list[Any], size: int) -> Iterator[tuple[str, Run]]:
    from benchmarks.kernels.tiles_with_triton import matmul

    operands = *_tensors(arrays), *[size] * 6
    for *tile, warps in _CONFIGURATIONS:
        launch = matmul[size // tile[0], size // tile[1]]
        yield f"{tile}, {warps} warps", functools.partial(launch, *operands, *tile, num_warps=warps)


_PEERS = {"gpukern": _gpukern, "cublas": _cublas, "triton": _triton}
