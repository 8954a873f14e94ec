"""Compiles LLVM text for this machine and loads the result into this process."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_lock = threading.Lock()
_numbers = itertools.count()


@dataclass(frozen=True)
class LoadedCode:
    """Addresses by symbol. The code is unloaded when this object goes."""

    symbols: Mapping[str, int]
    tracker: Any


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _linker() -> Any:
    return _llvm().create_lljit_compiler(suppress_errors=True)


def compile_host_code(text: str) -> bytes:
    """An object file for any CPU of this machine's kind, without optimisation."""
    llvm = _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(opt=1, reloc="pic", codemodel="small")
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return bytes(machine.emit_object(module))


def load_host_code(
    binary: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
) -> LoadedCode:
    """Links an object file against this process and the addresses in `imports`."""
    names = list(exports)
    library = _llvm().JITLibraryBuilder().add_object_img(binary).add_current_process()
    for name, address in (imports or {}).items():
        library.import_symbol(name, address)
    for name in names:
        library.export_symbol(name)
    with _lock:
        tracker = library.link(_linker(), f"gpukern{next(_numbers)}")
    return LoadedCode({name: tracker[name] for name in names}, tracker)
