"""Memory spaces, barriers and bit functions, with Numba's types."""

from typing import Any

import numpy as np

from gpukern import language as gk
from gpukern.language import func

__all__ = [
    "brev",
    "cbrt",
    "clz",
    "const",
    "ffs",
    "fma",
    "literal_unroll",
    "local",
    "nanosleep",
    "popc",
    "selp",
    "shared",
    "syncthreads",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "threadfence",
    "threadfence_block",
    "threadfence_system",
]

syncthreads = gk.syncthreads
threadfence = threadfence_block = threadfence_system = gk.threadfence


class shared:
    @staticmethod
    @func
    def array(shape: Any, dtype: Any, alignment: Any = None) -> Any:
        return gk.shared.array(shape, dtype)


class local:
    @staticmethod
    @func
    def array(shape: Any, dtype: Any, alignment: Any = None) -> Any:
        return gk.local.array(shape, dtype)


class const:
    @staticmethod
    @func
    def array_like(ndarray: Any) -> Any:
        """Every captured array is in constant memory already."""
        return ndarray


@func
def syncthreads_count(predicate: Any) -> Any:
    return np.int32(gk.syncthreads_count(np.int32(predicate)))


@func
def syncthreads_and(predicate: Any) -> Any:
    return np.int32(gk.syncthreads_and(np.int32(predicate)))


@func
def syncthreads_or(predicate: Any) -> Any:
    return np.int32(gk.syncthreads_or(np.int32(predicate)))


@func
def popc(x: Any) -> Any:
    return x.dtype.type(gk.popc(x))


@func
def clz(x: Any) -> Any:
    return x.dtype.type(gk.clz(x))


@func
def ffs(x: Any) -> Any:
    return np.uint32(gk.ffs(x))


@func
def brev(x: Any) -> Any:
    """Numba reverses 32 bits of every integer but a uint64, which alone is too wide for that."""
    return gk.brev(x if x.dtype == np.uint64 else np.uint32(x))


@func
def fma(a: Any, b: Any, c: Any) -> Any:
    real = np.result_type(a.dtype, b.dtype, c.dtype, np.float32).type
    return gk.fma(real(a), real(b), real(c))


@func
def cbrt(x: Any) -> Any:
    return np.cbrt(np.result_type(x.dtype, np.float32).type(x))


@func
def selp(test: Any, a: Any, b: Any) -> Any:
    return a if test else b


@func
def nanosleep(ns: Any) -> None:
    """CUDA allows a sleep of anything from none to twice the time asked for."""


@func
def literal_unroll(container: Any) -> Any:
    return container
