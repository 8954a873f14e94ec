"""Compiles a module's C and links it with its kernels, using the system's compiler."""

from __future__ import annotations

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from gpukern import config
from gpukern.core import cuda, opencl, pool, versions
from gpukern.core.c_source import header
from gpukern.drivers.native import compile_native

_NATIVE = Path(__file__).parent / "native"
_COMMON = ("arguments.c", "launch.c", "module.c", "numbers.c")
_SOURCES = {"cpu": ("cpu.c",), "spir": ("gpu.c", "spir.c"), "ptx": ("gpu.c", "ptx.c")}
_CORE: tuple[Callable[..., Any], ...] = (
    versions.choose,
    versions.measure,
    pool.work_of,
    pool.lacks_workers,
    pool.start_workers,
    pool.forget_workers,
    pool.run_on_pool,
    cuda.launch_cuda,
    opencl.launch_opencl,
)
"""The functions that the C calls, each as `gk_` and its name."""
_FLAGS = ("-std=gnu11", "-O2", "-fwrapv", "-fPIC", "-shared", "-pthread", "-s")
_LIBRARIES = ("-lm", "-ldl", "-Wl,-z,noexecstack", "-Wl,-z,nodelete")


def find_compiler() -> list[str]:
    """The command that compiles against Python's headers. An `OSError` says what is missing."""
    if sys.platform != "linux":
        raise OSError(f"modules can be built on Linux only, and this is {sys.platform}")
    command = config.c_compiler()
    if not shutil.which(command[0]):
        raise FileNotFoundError(
            f"building a module needs a C compiler, and there is no {command[0]!r}; "
            "install gcc or clang, or name one in CC"
        )
    headers = sysconfig.get_path("include")
    if not Path(headers, "Python.h").is_file():
        raise FileNotFoundError(
            f"building a module needs Python.h, which is not in {headers}; "
            "install Python's development package, such as python3-dev"
        )
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise OSError("free-threaded Python has no stable ABI; build with an ordinary one")
    return [*command, f"-I{headers}", f"-I{sysconfig.get_path('platinclude')}"]


def link(
    compiler: list[str], files: Mapping[str, bytes], targets: Collection[str], library: Path
) -> None:
    """Makes a library of generated headers, sources and objects, the core, and `targets`' own C."""
    files = {**files, "core.h": header(_CORE).encode(), "core.o": compile_native(*_CORE)}
    names = sorted({*_COMMON, *(name for target in targets for name in _SOURCES[target])})
    library.parent.mkdir(parents=True, exist_ok=True)
    # The library is moved into place, since rewriting one that a process has loaded crashes it.
    with tempfile.TemporaryDirectory(dir=library.parent.absolute(), prefix=".build-") as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        inputs = [str(_NATIVE / name) for name in names]
        inputs += (name for name in files if not name.endswith(".h"))
        result = subprocess.run(
            [*compiler, *_FLAGS, "-I.", f"-I{_NATIVE}", *inputs, *_LIBRARIES, "-o", "library"],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode:
            raise ChildProcessError(f"{compiler[0]} could not build {library}:\n{result.stderr}")
        Path(folder, "library").replace(library)
