"""The environment variables that gpukern obeys. Each is read when it is needed, not at import."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

_TARGET = "GPUKERN_TARGET"
_FALLBACK = "GPUKERN_FALLBACK"
_FORCE_COPIES = "GPUKERN_FORCE_COPIES"
_TARGET_KEY = os.environ.encodekey(_TARGET)


def target() -> str | None:
    """The target or device that overrides every other choice."""
    environment: Any = os.environ
    if _TARGET_KEY not in getattr(environment, "_data", (_TARGET_KEY,)):
        return None  # `get` would raise and catch two exceptions to say so.
    name = os.environ.get(_TARGET, "")
    return None if name in ("", "auto") else name


def fallback_is_error() -> bool:
    """Whether a target with no device is an error, rather than a warning and a run on the CPU."""
    return _choice(_FALLBACK, "warn", "error") == "error"


def force_copies() -> bool:
    """Whether host arrays are copied even to a device that could use them in place."""
    return switch(_FORCE_COPIES)


def thread_count() -> int:
    """How many threads the CPU target may use: no more than the cores it is allowed on."""
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    text = os.environ.get("GPUKERN_NUM_THREADS", "").strip()
    if not text:
        return cores
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"GPUKERN_NUM_THREADS must be a positive integer, not {text!r}")
    return min(int(text), cores)


def cpu_level() -> str:
    """The instruction set that the CPU target keeps to: an x86-64 level, or all of the "host"."""
    return _choice("GPUKERN_CPU", "host", "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")


def cache_directory() -> str | None:
    """Where compiled code is kept, if the user has said."""
    return os.path.expanduser(os.environ.get("GPUKERN_CACHE_DIR", "")) or None  # noqa: PTH111


def user_cache_home() -> str:
    """The folder of all the user's caches, on Linux."""
    home = os.environ.get("XDG_CACHE_HOME", "")
    return home if home.startswith("/") else os.path.expanduser("~/.cache")  # noqa: PTH111


def cache_bytes() -> int:
    """The limit on the disk cache. At zero there is none."""
    text = os.environ.get("GPUKERN_CACHE_MB", "").strip() or "512"
    if not text.isdecimal():
        raise ValueError(f"GPUKERN_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def verify_ir() -> bool:
    """Whether the IR is verified after each pass."""
    return switch("GPUKERN_VERIFY_IR")


def print_passes() -> bool:
    """Whether each pass reports its time, and the IR if it changed that, on standard error."""
    return switch("GPUKERN_PRINT_PASSES")


def rocm_path() -> Path | None:
    """Where ROCm is installed, if the user has said."""
    from pathlib import Path

    path = os.environ.get("ROCM_PATH")
    return Path(path) if path else None


def c_compiler() -> list[str]:
    """The command with which extension modules are built."""
    import shlex

    return shlex.split(os.environ.get("CC", "")) or ["cc"]


def switch(name: str) -> bool:
    """A variable that is 1, or else 0 or unset."""
    return _choice(name, "0", "1") == "1"


@functools.cache
def launch_settings(has_fallen_back: bool) -> tuple[dict[Any, Any], tuple[object, ...]]:
    """The dictionary behind `os.environ`, and its keys that can change what a launch does.

    The native launcher watches these, which costs a small part of what reading them would.
    """
    environment: Any = os.environ
    names = _TARGET, _FORCE_COPIES, *([_FALLBACK] if has_fallen_back else [])
    return environment._data, tuple(map(environment.encodekey, names))


def _choice(name: str, default: str, *others: str) -> str:
    value = os.environ.get(name) or default
    if value not in (default, *others):
        raise ValueError(f"{name} must be {' or '.join((default, *others))}, not {value!r}")
    return value
