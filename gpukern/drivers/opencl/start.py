"""Lets the native launcher start an OpenCL program: the table that `start.ll` works from."""

from __future__ import annotations

import ctypes
import enum
import functools
import string
from typing import TYPE_CHECKING

import numpy as np

from gpukern.drivers.host_code import load_python_extension, packaged_text
from gpukern.drivers.opencl import memory
from gpukern.drivers.opencl.library import FORKED, pyopencl
from gpukern.errors import DeviceError, InternalError
from gpukern.locks import compiler_lock
from gpukern.runtime.device import NativeEntry, frame_words
from gpukern.signature import Word
from gpukern.types import Scalar

if TYPE_CHECKING:
    from gpukern.drivers.opencl.program import OpenCLProgram

_COPIES = 64
"""The threads that can be between a failure of one program and the raising of its exception."""


class _Kind(enum.IntEnum):
    NUMBER = 0
    POINTER = 1
    OFFSET = 2
    SHARED = 3


class Starter:
    """A program's native entry, and all that it points to."""

    def __init__(self, program: OpenCLProgram) -> None:
        device, artifact = program.device, program.artifact
        words = artifact.mailbox_words if program.can_fail else 0
        self._artifact, self._kernel = artifact, program.create_kernel()
        self._mailboxes = np.zeros((_COPIES, words), np.uint64)
        arguments = [
            (_Kind.SHARED, Word.SHARED_BYTES, 0)
            if slot.word is None
            else (_Kind.NUMBER, slot.word, slot.type.itemsize)
            if isinstance(slot.type, Scalar)
            else (_Kind.POINTER, slot.word, 8)
            for slot in artifact.slots
        ]
        arguments += [(_Kind.OFFSET, word, 8) for _, word, _ in program.pointers]
        fields = [
            self._kernel.int_ptr,
            _function("clSetKernelArg"),
            _function("clSetKernelArgSVMPointer") if device.takes_host_pointers else 0,
            *map(_function, ("clEnqueueNDRangeKernel", "clFlush", "clFinish")),
            ctypes.addressof(device.backlog.is_busy),
            ctypes.addressof(FORKED),
            memory.handles.ctypes.data,
            words,
            self._mailboxes.ctypes.data,
            0,
            len(arguments),
        ]
        self._table = frame_words([*fields, *(int(field) for row in arguments for field in row)])
        with compiler_lock:
            self.entry = NativeEntry(_start(), self._table.ctypes.data, device.takes_host_pointers)

    def error(self, status: int) -> BaseException:
        if status < 0:
            code = status - NativeEntry.DECLINED
            return DeviceError(f"OpenCL failed while running {self._artifact.name}: status {code}")
        failure = self._artifact.failure(self._mailboxes[status - 1].tolist())
        return failure or InternalError("a launch failed and left an empty mailbox")


def is_available() -> bool:
    """Whether the driver's functions can be found. Windows hides what a library has imported."""
    return bool(_function("clFinish"))


@functools.cache
def _function(name: str) -> int:
    """What PyOpenCL itself calls: a preloaded library, such as Oclgrind, comes before its own."""
    for library in (ctypes.pythonapi, ctypes.CDLL(pyopencl()._cl.__file__)):
        if function := getattr(library, name, None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


@functools.cache
def _start() -> int:
    text = string.Template(packaged_text(__package__, "start.ll")).substitute(
        {member.name: int(member) for member in (*Word, *_Kind)},
        DECLINED=NativeEntry.DECLINED,
        COPIES=_COPIES,
        INVENTED=memory.INVENTED,
        INVENTED_BYTES=memory.RANGES * memory.RANGE_BYTES,
        RANGE_BYTES=memory.RANGE_BYTES,
        MARGIN=memory.MARGIN,
    )
    return load_python_extension(text).symbols["start"]
