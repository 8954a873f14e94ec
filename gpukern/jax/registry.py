"""Gives XLA the handler and the handler its scripts, and puts their failures into words.

A script's key is a hash of what it does. So JAX's persistent cache finds the same program in a new
process, which has registered the script again by lowering it.
"""

from __future__ import annotations

import ctypes
import functools
import re
import traceback
from pathlib import Path

import jax

from gpukern.cache.keys import digest
from gpukern.core.pool import OUT_OF_MEMORY
from gpukern.core.subset import Packed
from gpukern.drivers.native import address_of, load_native, python_callable
from gpukern.errors import DeviceError, InternalError
from gpukern.jax import derivatives, ffi, handler
from gpukern.jax.launches import Derivative
from gpukern.jax.scripts import Layout, Writer, Written
from gpukern.jit import devices
from gpukern.locks import compiler_lock
from gpukern.runtime.device import Device

TARGET = "gpukern"
PLATFORMS = {"cpu": "Host", "cuda": "CUDA"}
"""JAX's name for each, and XLA's."""

_scripts: dict[int, tuple[list[Written], Packed]] = {}
"""They are never dropped, since nothing tells when XLA has done with an executable."""


def prepare(derivative: Derivative, platform: str) -> tuple[int, Layout]:
    """Compiles a derivative for each of a platform's devices, and gives the key of its scripts."""
    derivative.launch.require_current()
    scripts = []
    for device in _devices_of(platform):
        with Writer(device) as writer:
            scripts.append(writer.finish(derivatives.write(derivative, writer)))
    if len({each.layout for each in scripts}) > 1:
        raise DeviceError(
            f"{derivative.launch.name} needs different memory on each kind of GPU that JAX has; "
            "choose GPUs of one kind with CUDA_VISIBLE_DEVICES"
        )
    content = platform, sorted({repr(each.content) for each in scripts})
    key = int(digest(repr(content).encode())[:16], 16) >> 1
    with compiler_lock:
        register = _handler()[1]
        if key not in _scripts:
            table = Packed(tuple(each.script for each in scripts))
            if not python_callable(register, 2)(key, table.address):
                raise MemoryError
            _scripts[key] = scripts, table
    return key, scripts[0].layout


def _devices_of(platform: str) -> list[Device]:
    if platform == "cpu":
        return devices.required_devices("cpu")
    gpus = devices.required_devices("ptx")
    try:
        ordinals = {each.local_hardware_id for each in jax.local_devices(backend=platform)}
    except RuntimeError:  # JAX lowers for a platform that it does not have.
        return gpus
    return [each for each in gpus if each.ordinal in ordinals] or gpus


@functools.cache
def _handler() -> tuple[int, int]:
    """The addresses of `handler.handle` and `handler.register`."""
    _require_known_version()
    found = load_native(handler.handle, handler.initialise, handler.register)
    if not python_callable(found[handler.initialise], 1)(address_of(_EXPLAIN)):
        raise MemoryError
    capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(ctypes.c_void_p)(found[handler.handle]))
    for platform in PLATFORMS.values():
        try:
            jax.ffi.register_ffi_target(TARGET, capsule, platform)
        except RuntimeError as error:
            raise DeviceError(_mismatch(f"refuses it ({error})")) from None
    return found[handler.handle], found[handler.register]


def _require_known_version() -> None:
    """XLA refuses a handler whose minor version it has dropped. In another major one, not even
    that exchange would be safe.
    """
    header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h")
    text = header.read_text(encoding="utf-8") if header.exists() else ""
    numbers = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", text))
    major, minor = int(numbers.get("MAJOR", ffi.MAJOR)), int(numbers.get("MINOR", ffi.MINOR))
    if major != ffi.MAJOR or minor < ffi.MINOR:
        raise DeviceError(_mismatch(f"has version {major}.{minor}"))


def _mismatch(problem: str) -> str:
    return (
        f"gpukern follows version {ffi.MAJOR}.{ffi.MINOR} of XLA's foreign function interface, and "
        f"JAX {jax.__version__} {problem}. Upgrade gpukern, or pip install 'jax>=0.10,<0.13'"
    )


def _explain(failure: ctypes.Array[ctypes.c_int64], buffer: int) -> None:
    try:
        text = _describe(*failure[: len(handler.Failure.__annotations__)])
    except Exception as error:
        text = "".join(traceback.format_exception_only(error)).rstrip()
    encoded = text.encode(errors="replace")[: handler.MESSAGE_BYTES - 1]
    encoded = encoded.decode(errors="ignore").encode() + b"\0"
    ctypes.memmove(buffer, encoded, len(encoded))


_EXPLAIN = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)(_explain)


def _describe(problem: int, key: int, script: int, step: int, code: int, detail: int) -> str:
    """The message for a `handler.Failure`. It may raise the exception instead."""
    if problem == handler.UNKNOWN_VERSION:
        return _mismatch(f"has version {detail % 2**32}.{detail >> 32}")
    if problem == handler.UNKNOWN_SCRIPT:
        return (
            "this program has a gpukern kernel that this process has not compiled. A serialized "
            "program does not hold its kernels; lower the same function here before running it"
        )
    if problem == handler.UNKNOWN_DEVICE:
        return "XLA runs a gpukern kernel in a CUDA context other than a usable GPU's primary one"
    written = _scripts[key][0][script]
    if problem == handler.NO_MEMORY:
        gibibytes = detail * written.script.tables[step].row_bytes / 2**30
        return (
            f"the gradient of this loop keeps values for each of {detail:,} rounds, and there is "
            f"no memory for {gibibytes:,.1f} GiB\n{written.tables[step].span.excerpt()}\n"
            "Do fewer rounds in each launch, and put the launches in jax.lax.scan."
        )
    program = written.programs[step][code if problem != handler.NO_VERSION else 0]
    artifact = program.artifact
    if problem == handler.CHECK:
        mailbox = (ctypes.c_uint64 * artifact.mailbox_words).from_address(detail)
        raise artifact.failure(list(mailbox)) or InternalError("the mailbox is empty")
    if problem == handler.STATUS and (detail == OUT_OF_MEMORY or written.script.gpu):
        program.fail(detail, ())
    if problem == handler.STATUS:
        return f"{artifact.name} cannot run in a forked process, and neither can JAX"
    return f"XLA gave {artifact.name} arrays that overlap, or that are not aligned to 16 bytes"
