"""`numba.cuda`, on whichever device is gpukern's current one."""

from gpukern.compat import refusals, types
from gpukern.compat.cuda import atomic, cudadrv, fp16, libdevice, random, vectors
from gpukern.compat.cuda.cudadrv import devicearray, devices, driver
from gpukern.compat.cuda.cudadrv.error import CudaSupportError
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
    from_cuda_array_interface,
    is_cuda_array,
    mapped,
    pinned,
    pinned_array,
    pinned_array_like,
    to_device,
)
from gpukern.compat.streams import Event, Stream, default_stream, external_stream
from gpukern.errors import KernelError as KernelRuntimeError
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

reduce = Reduce
stream, event, event_elapsed_time = Stream, Event, Event.elapsed_time
legacy_default_stream = per_thread_default_stream = default_stream
mapped_array = managed_array = pinned_array
mapped_array_like = pinned_array_like

globals().update(types.BY_NAME | vectors.BY_NAME, bool=types.boolean)

__getattr__ = refusals.refusing(
    __name__,
    {
        "cg GridGroup grid_group": (
            "grid-wide synchronisation is not portable; launch one kernel for each phase"
        ),
        "declare_device LinkableCode CUSource PTXSource Cubin Fatbin Archive Object LTOIR": (
            "linking CUDA C or PTX is not portable; write the function in Python"
        ),
        "inline_ptx ldca ldcg ldcs ldlu ldcv stcg stcs stwb stwt": "inline PTX is not portable",
        "compile compile_all compile_ptx compile_for_current_device nvvm "
        "compile_ptx_for_current_device": "use gpukern's own kern.compile(..., target='ptx')",
        "extending cudadecl cudaimpl deferred_type optional ffi ffi_forced_object Dim3 dim3": (
            "Numba's extension API is not portable"
        ),
        "bfloat16 bf16": "Numba's bfloat16 is not served; @gk.kernel takes that of ml_dtypes",
        "runtime open_ipc_array IpcHandle GetIpcHandleMixin set_memory_manager MemoryPointer "
        "BaseCUDAMemoryManager HostOnlyCUDAMemoryManager MappedMemory PinnedMemory MemoryInfo": (
            refusals.DRIVER
        ),
    },
)
