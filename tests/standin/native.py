"""Builds and loads shared libraries with the system's C compiler."""

import ctypes
import subprocess
import tempfile
from pathlib import Path


def run_tool(*command, text=None):
    """What a program prints, or an error that holds it."""
    finished = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed: {finished.stderr}")
    return finished.stdout + finished.stderr


def build_library(soname, *options, source="", versions="", mode=ctypes.RTLD_LOCAL):
    """Once it is loaded, whoever asks for `soname` gets this library."""
    with tempfile.TemporaryDirectory(prefix="gpukern-standin-") as name:
        library, script = Path(name, soname), Path(name, "versions")
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", library]
        if versions:
            script.write_text(versions)
            command.append(f"-Wl,--version-script,{script}")
        run_tool(*command, "-x", "c", "-", *options, text=source)
        return ctypes.CDLL(str(library), mode)


def address_of(symbol):
    return ctypes.cast(symbol, ctypes.c_void_p).value
