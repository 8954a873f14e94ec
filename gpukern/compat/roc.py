"""`numba.roc`: the same kernels and arrays as `cuda`, with OpenCL's names for a thread's place.

>>> import numpy as np
>>> from gpukern.compat import roc
>>> @roc.jit
... def number(out):
...     out[roc.get_global_id(0)] = 10 * roc.get_group_id(0) + roc.get_local_id(0)
>>> out = np.zeros(4, int)
>>> number[2, 2](out)
>>> out.tolist()
[0, 1, 10, 11]
"""

from typing import Any

import numpy as np

from gpukern import language as gk
from gpukern.compat.cuda import atomic, is_available, shared, stream
from gpukern.compat.dispatcher import jit
from gpukern.compat.memory import device_array, device_array_like, to_device
from gpukern.compat.memory import pinned_array as coarsegrain_array
from gpukern.compat.memory import pinned_array as finegrain_array
from gpukern.language import func

__all__ = [
    "CLK_GLOBAL_MEM_FENCE",
    "CLK_LOCAL_MEM_FENCE",
    "atomic",
    "barrier",
    "coarsegrain_array",
    "device_array",
    "device_array_like",
    "finegrain_array",
    "get_global_id",
    "get_global_size",
    "get_group_id",
    "get_local_id",
    "get_local_size",
    "get_num_groups",
    "is_available",
    "jit",
    "mem_fence",
    "shared",
    "stream",
    "to_device",
]

CLK_LOCAL_MEM_FENCE, CLK_GLOBAL_MEM_FENCE = 1, 2


@func
def _along(axes: Any, dim: Any) -> Any:
    return np.int64((axes.x, axes.y, axes.z)[dim])


@func
def get_local_id(dim: Any) -> Any:
    return _along(gk.threadIdx, dim)


@func
def get_group_id(dim: Any) -> Any:
    return _along(gk.blockIdx, dim)


@func
def get_local_size(dim: Any) -> Any:
    return _along(gk.blockDim, dim)


@func
def get_num_groups(dim: Any) -> Any:
    return _along(gk.gridDim, dim)


@func
def get_global_id(dim: Any) -> Any:
    return get_group_id(dim) * get_local_size(dim) + get_local_id(dim)


@func
def get_global_size(dim: Any) -> Any:
    return get_num_groups(dim) * get_local_size(dim)


@func
def barrier(flags: Any = CLK_GLOBAL_MEM_FENCE) -> None:
    """Waits for the work-group, and orders both kinds of memory whatever the flags."""
    gk.syncthreads()


@func
def mem_fence(flags: Any = CLK_GLOBAL_MEM_FENCE) -> None:
    gk.threadfence()
