"""`numba.cuda`, on whichever device is gpukern's current one."""

from typing import Any

from gpukern.compat import types
from gpukern.compat.cuda import atomic, cudadrv, fp16, libdevice, random, vectors
from gpukern.compat.cuda.intrinsics import *  # noqa: F403
from gpukern.compat.cuda.queries import *  # noqa: F403
from gpukern.compat.cuda.reduction import Reduce
from gpukern.compat.cuda.ufuncs import guvectorize, vectorize
from gpukern.compat.cuda.warps import *  # noqa: F403
from gpukern.compat.dispatcher import jit
from gpukern.compat.memory import (
    In,
    InOut,
    Out,
    as_cuda_array,
    device_array,
    device_array_like,
    is_cuda_array,
    mapped,
    pinned,
    pinned_array,
    pinned_array_like,
    to_device,
)
from gpukern.compat.streams import Event, Stream, default_stream
from gpukern.jit.streams import synchronize
from gpukern.language import (
    blockDim,
    blockIdx,
    grid,
    gridDim,
    gridsize,
    laneid,
    threadIdx,
    warpsize,
)

devicearray = cudadrv.devicearray
reduce = Reduce
stream, event, event_elapsed_time = Stream, Event, Event.elapsed_time
legacy_default_stream = per_thread_default_stream = default_stream
mapped_array = managed_array = pinned_array
mapped_array_like = pinned_array_like

globals().update(types.BY_NAME | vectors.BY_NAME)

_REFUSED = {
    "cg": "grid-wide synchronisation is not portable; launch one kernel for each phase",
    "declare_device CUSource PTXSource Cubin Fatbin Archive Object LTOIR": (
        "linking CUDA C or PTX is not portable; write the function in Python"
    ),
    "inline_ptx ldca ldcg ldcs ldlu ldcv stcg stcs stwb stwt": "inline PTX is not portable",
    "compile compile_all compile_ptx compile_for_current_device compile_ptx_for_current_device": (
        "use gpukern's own kern.compile(..., target='ptx')"
    ),
    "extending cudadecl cudaimpl": "Numba's extension API is not portable",
    "external_stream open_ipc_array set_memory_manager": "it is tied to NVIDIA's driver",
}


def __getattr__(name: str) -> Any:
    for names, reason in _REFUSED.items():
        if name in names.split():
            raise NotImplementedError(f"gpukern does not support cuda.{name}: {reason}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
