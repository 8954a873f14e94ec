"""Compiles LLVM text for this machine and loads the result into this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import re
import sys
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gpukern.cache import keys, store
from gpukern.drivers import elf
from gpukern.host_llvm import compile_for, native_llvm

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


def compile_host_code(text: str) -> bytes:
    """An object file for any CPU of this machine's kind."""
    key = keys.key("host code", text)
    return store.fetch(key, lambda: compile_for(native_llvm().get_process_triple(), text))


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


def packaged_text(package: str, name: str) -> str:
    """As `pkgutil.get_data` does it, which is slow to import."""
    module: Any = sys.modules[package]
    return str(module.__spec__.loader.get_data(f"{module.__path__[0]}{os.sep}{name}").decode())


def load_python_extension(text: str) -> LoadedCode:
    """Compiles and loads LLVM text that calls Python's C API. All that is not internal is exported.

    The code stays for good, because threads and Python objects may use it until the process ends.
    """
    exports = re.findall(r"^define (?!internal)[^@]*@(\w+)", text, re.MULTILINE)
    exports += re.findall(r"^@(\w+) = global", text, re.MULTILINE)
    # An embedded or Windows interpreter does not put its symbols where the linker looks.
    imports = {
        name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
        for name in set(re.findall(r"@(_?Py\w+)", text))
    }
    code = load_host_code(compile_host_code(text), exports, imports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code
