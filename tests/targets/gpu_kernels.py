"""Small kernels whose code both GPU targets are examined for."""

import math
import types

import ml_dtypes
import numpy as np

import gpukern as gk

TABLE = np.arange(256, dtype=np.float32) * 3 + 1

AWKWARD_NAMES = ["_", "größe", "WARP_SZ"]


def floats(count):
    return [np.zeros(256, np.float32) for _ in range(count)]


def renamed(function, name):
    copy = types.FunctionType(function.__code__, function.__globals__, name)
    copy.__qualname__ = name
    return copy


def saxpy(a, x, y, out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = a * x[i] + y[i]


def waves(x):
    x[0] = math.exp(x[1]) * math.cos(x[2])


def memories(x, places):
    fixed = gk.shared.array(256, np.float32)
    dynamic = gk.shared.array(0, np.float32)
    own = gk.local.array(600, np.float32)
    t = gk.threadIdx.x
    for k in range(places[0]):
        own[k] = x[k]
    fixed[t] = own[places[t]]
    dynamic[t] = TABLE[places[t]]
    gk.syncthreads()
    x[t] = fixed[255 - t] + dynamic[255 - t]


def lanes(x):
    value = x[gk.grid(1)]
    value += gk.warp.shuffle(value, 3)
    value += gk.warp.shuffle_up(value, 1)
    value += gk.warp.shuffle_down(value, 2)
    value += gk.warp.shuffle_xor(value, 4)
    x[gk.grid(1)] = gk.warp.ballot(value > 0)


def medley(x, places, wide, halves, brains):
    """Something of everything that differs between architectures."""
    memories(x, places)
    lanes(places)
    places[0] = gk.syncthreads_count(x[0] > 0) + gk.brev(places[1]) + gk.gridDim.y
    gk.syncwarp()
    gk.threadfence()
    gk.atomic.add(x, 0, gk.rsqrt(x[1]))
    gk.atomic.add(wide, 0, wide[1])
    gk.atomic.add(halves, 0, x[2])
    gk.atomic.add(brains, 0, x[3])
    places[2] = wide[2]


def medley_arguments():
    dtypes = np.float32, np.int32, np.float64, np.float16, ml_dtypes.bfloat16
    return [np.zeros(256, dtype) for dtype in dtypes]
