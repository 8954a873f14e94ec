"""What kernels may call. The front end gives each of these objects its meaning."""

from gpukern.language import atomic, block, local, random, shared, warp
from gpukern.language.barriers import (
    syncthreads,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    syncwarp,
    threadfence,
)
from gpukern.language.derivatives import custom_jvp, custom_vjp, stop_gradient
from gpukern.language.functions import Const, func, static
from gpukern.language.matrices import polar
from gpukern.language.position import (
    blockDim,
    blockIdx,
    grid,
    gridDim,
    gridsize,
    laneid,
    threadIdx,
    warpsize,
)
from gpukern.language.scalars import brev, clz, ffs, fma, mulhi, popc, rsqrt

__all__ = [
    "Const",
    "atomic",
    "block",
    "blockDim",
    "blockIdx",
    "brev",
    "clz",
    "custom_jvp",
    "custom_vjp",
    "ffs",
    "fma",
    "func",
    "grid",
    "gridDim",
    "gridsize",
    "laneid",
    "local",
    "mulhi",
    "polar",
    "popc",
    "random",
    "rsqrt",
    "shared",
    "static",
    "stop_gradient",
    "syncthreads",
    "syncthreads_and",
    "syncthreads_count",
    "syncthreads_or",
    "syncwarp",
    "threadIdx",
    "threadfence",
    "warp",
    "warpsize",
]
