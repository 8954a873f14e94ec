"""Keys for the store. Each includes the versions of all the software that made its entry."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator

import numpy as np

from gpukern.cache.host_cpu import host_cpu

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_IMPORTED = time.time_ns()
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "stepping", "flags", "Features", "CPU ")


class UnkeyableError(Exception):
    """No key could say all that matters about a value."""


def key(*parts: object) -> str:
    """The parts are strings, numbers, bytes and sequences of them, whose `repr` says everything."""
    return digest(repr((_software(), parts)).encode())


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=32).hexdigest()


def file_state(path: str | os.PathLike[str]) -> tuple[object, ...]:
    """What tells a file from another version of itself, as for Python's own bytecode cache."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return os.fspath(path), status.st_size, status.st_mtime_ns


@functools.cache
def processor() -> tuple[object, ...]:
    """The model and features of this machine's CPU. Linux can tell them sooner than LLVM loads."""
    fields = []
    try:
        with open("/proc/cpuinfo", encoding="utf-8") as lines:
            fields = [x for x in iter(lines.__next__, "\n") if x.startswith(_PROCESSOR_FIELDS)]
    except OSError:
        pass
    if not any(field.startswith(("flags", "Features")) for field in fields):
        return host_cpu()
    # An emulator may offer fewer features than that file lists. NumPy asks the processor itself.
    extension = sys.modules.get("numpy._core._multiarray_umath")
    return fields, getattr(extension, "__cpu_features__", None)


@functools.cache
def _software() -> str:
    import llvmlite  # only its version: LLVM is in a subpackage

    files, is_unchanged = [], True
    for path, status in _files(_PACKAGE):
        files.append((path, status.st_size, status.st_mtime_ns))
        is_unchanged &= not _IMPORTED < status.st_ctime_ns <= time.time_ns()
    # After an upgrade while it runs, a process holds a mix of versions: its keys are unique.
    mixture = None if is_unchanged else os.urandom(16)
    machine = os.uname().machine if hasattr(os, "uname") else ""
    versions = llvmlite.__version__, np.__version__, sys.version, sys.platform, machine
    return digest(repr((sorted(files), mixture, versions)).encode())


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith((".py", ".pyc")):
                    yield entry.path, entry.stat()
                elif entry.name != "__pycache__" and entry.is_dir():
                    yield from _files(entry.path)
    except OSError:  # in an archive or a frozen application, which then stands for all its files
        archive = getattr(__spec__.loader, "archive", sys.executable)
        yield archive, os.stat(archive)
