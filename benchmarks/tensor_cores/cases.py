"""The kernels whose code is compared, and how each compiler is asked for it.

Both compile for an A100, for float16 arrays whose addresses and extents are multiples of 16. Both
guard every edge, and have four warps. Triton has its default of three stages.
"""

import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np

ARCH = "sm_80"
WARPS = 4
THREADS = 32 * WARPS


@dataclass(frozen=True)
class Case:
    kernel: str
    sizes: dict[str, int]
    """The kernel's constants, in order."""
    loaded: int
    """The elements that one round of the main loop reads from global memory."""
    fastmath: bool = False

    def launch(self, rounds: int) -> tuple[tuple[int, int, int], list[np.ndarray]]:
        """A grid and its arrays, the result last, whose longest main loop has so many rounds."""
        if self.kernel == "matmul":
            m, n, k = self.sizes.values()
            return (1, 1, 1), _random_arrays([(m, rounds * k), (rounds * k, n), (m, n)])
        _, n, d = self.sizes.values()
        return (rounds, 2, 1), _random_arrays([(1, 2, rounds * n, d)] * 4)

    def expected(self, *inputs: np.ndarray) -> np.ndarray:
        a, b, *rest = (each.astype(np.float64) for each in inputs)
        if self.kernel == "matmul":
            return np.asarray(a @ b)
        weights = np.tril(np.exp(a @ b.swapaxes(2, 3) / math.sqrt(a.shape[3])))
        return np.asarray(weights / weights.sum(3, keepdims=True) @ rest[0])


_ATTENTION = {"M": 64, "N": 64, "D": 64}
CASES = {
    "product": Case("matmul", {"M": 128, "N": 128, "K": 32}, 2 * 128 * 32),
    "attention": Case("attention", _ATTENTION, 2 * 64 * 64),
    "attention, fast exp": Case("attention", _ATTENTION, 2 * 64 * 64, fastmath=True),
}


def _random_arrays(shapes: list[Any]) -> list[np.ndarray]:
    random, arrays = np.random.default_rng(0), []
    for shape in shapes:
        spare = random.standard_normal(math.prod(shape) + 8).astype(np.float16)
        arrays.append(spare[-spare.ctypes.data % 16 // 2 :][: math.prod(shape)].reshape(shape))
    return arrays


def fresh_kernel(case: Case) -> Any:
    import gpukern as gk
    from benchmarks.kernels import tiles

    return gk.kernel(cache=False, fastmath=case.fastmath)(getattr(tiles, case.kernel).__wrapped__)


def with_gpukern(case: Case) -> Callable[[], str]:
    """A function that compiles the case, and gives its PTX."""
    kernel, arguments = fresh_kernel(case), (*case.launch(32)[1], *case.sizes.values())
    return lambda: str(kernel.compile(*arguments, target="ptx", arch=ARCH, block=THREADS).asm)


def with_triton(case: Case) -> Callable[[], Any]:
    """A function that runs Triton's stages up to PTX, with the facts that its launcher finds."""
    import triton
    from triton.backends.compiler import GPUTarget

    from benchmarks.kernels import tiles_with_triton

    function = getattr(tiles_with_triton, case.kernel)
    constants = case.sizes | ({"FAST": case.fastmath} if "FAST" in function.arg_names else {})
    pointers, variables = len(case.launch(1)[1]), len(function.arg_names) - len(constants)
    types = ["*fp16"] * pointers + ["i32"] * (variables - pointers) + ["constexpr"] * len(constants)
    facts = {(position,): [["tt.divisibility", 16]] for position in range(variables)}
    signature = dict(zip(function.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(function, signature, constants, facts)
    target = GPUTarget("cuda", int(ARCH.removeprefix("sm_")), 32)
    backend = type(triton.compiler.make_backend(target))

    def compile_afresh() -> Any:
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache),
            mock.patch.object(backend, "make_cubin", return_value=b""),
        ):
            return triton.compile(source, target, {"num_warps": WARPS, "enable_fp_fusion": True})

    return compile_afresh
