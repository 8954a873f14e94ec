"""Loads object files into this process."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from gpukern.drivers import elf
from gpukern.host_llvm import native_llvm
from gpukern.structs import dataclass

_lock = threading.Lock()
_numbers = itertools.count()


@dataclass(frozen=True)
class LoadedCode:
    """Addresses by symbol. The code is unloaded when this object goes."""

    symbols: Mapping[str, int]
    tracker: Any


@functools.cache
def _linker() -> Any:
    # JITLink keeps an object's sections together. The older linker places each by itself, which
    # overflows relocations at random, but it is the only one that llvmlite has for Windows.
    return native_llvm().create_lljit_compiler(use_jit_link=sys.platform != "win32")


def load_host_code(
    binary: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
) -> LoadedCode:
    """Links an object file against this process and the addresses in `imports`."""
    names = list(exports)
    if sys.platform == "linux":
        with contextlib.suppress(elf.UnsupportedObjectError):
            symbols, memory = elf.load(binary, imports or {})
            return LoadedCode({name: symbols[name] for name in names}, memory)
    library = native_llvm().JITLibraryBuilder().add_object_img(binary).add_current_process()
    for name, address in (imports or {}).items():
        library.import_symbol(name, address)
    for name in names:
        library.export_symbol(name)
    with _lock:
        tracker = library.link(_linker(), f"gpukern{next(_numbers)}")
    return LoadedCode({name: tracker[name] for name in names}, tracker)
