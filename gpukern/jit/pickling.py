"""Pickles a kernel: by name if it can be imported, else with its source and its helpers.

Compiled code never travels. The receiver compiles for its own device.
"""

from __future__ import annotations

import functools
import io
import pickle
import sys
from types import CodeType, FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from gpukern.cache.code_objects import dump_code, load_code
from gpukern.jit.kernel import Kernel, kernel
from gpukern.language.functions import remember_source
from gpukern.signature import Options

_FORMAT = 1


class _SourcePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle's own form drops the file name, by which the source is found and quoted.
            return load_code, (dump_code(value),)
        if isinstance(value, Kernel) and not is_importable(value):
            # A method's class holds the kernel again, and only one pickler can close that cycle.
            return value._reduce_with_source()
        by_value = super().reducer_override(value)
        if isinstance(value, FunctionType) and by_value is not NotImplemented:
            remember_source(value)
            return super().reducer_override(value)
        return by_value


def reduce_kernel(
    original: Kernel, target: str, options: Options, cache: bool
) -> str | tuple[Any, ...]:
    if is_importable(original):
        return original.__qualname__
    return restore_kernel, with_source((original.__wrapped__, _settings(target, options, cache)))


def reduce_inner(original: Kernel) -> tuple[Any, ...]:
    options, cache = original._versions.options, original._versions.cache
    return _restore_inner, (original.__wrapped__, _settings(original._target, options, cache))


def _settings(target: str, options: Options, cache: bool) -> dict[str, object]:
    settings: dict[str, object] = {
        "target": target,
        "checks": options.checks,
        "fastmath": options.fastmath,
        "default_float": options.default_float and options.default_float.name,
        "cache": cache,
    }
    if not options.wraparound:
        settings["wraparound"] = False
    return settings


def _restore_inner(function: FunctionType, settings: dict[str, Any]) -> Kernel:
    """Pickles name this function. In a cycle, the function gets its defaults only afterwards."""
    restored = kernel(function, **settings)
    restored._parameters.is_stale = True
    return restored


def restore_kernel(*pickled: Any) -> Kernel:
    """Pickles name this function, so it must keep its name and its module."""
    return _load(checked_payload(*pickled))


def is_importable(original: Any) -> bool:
    """Whether another process could find this object by its module and its name."""
    module = original.__module__
    found: object = sys.modules.get(module)
    for name in original.__qualname__.split("."):
        found = getattr(found, name, None)
    by_value = cloudpickle.list_registry_pickle_by_value()
    is_by_value = any(f"{module}.".startswith(f"{package}.") for package in by_value)
    return found is original and module != "__main__" and not is_by_value


def with_source(contents: object) -> tuple[Any, ...]:
    """The arguments of `checked_payload`, which gives back the pickle of the contents."""
    payload = io.BytesIO()
    _SourcePickler(payload).dump(contents)
    return _FORMAT, sys.implementation.cache_tag, payload.getvalue()


def checked_payload(version: int, *contents: Any) -> bytes:
    """The pickle that `with_source` wrapped. Raises if its format or its Python is another."""
    if version != _FORMAT:
        raise pickle.UnpicklingError(
            f"this kernel was pickled in format {version}, and this gpukern reads format "
            f"{_FORMAT}; install the same version on both sides"
        )
    python, payload = contents
    if python != sys.implementation.cache_tag:
        raise pickle.UnpicklingError(
            f"this kernel was pickled with its bytecode by {python}, which "
            f"{sys.implementation.cache_tag} cannot run; define it in a module that both can import"
        )
    return bytes(payload)


# A cluster sends the same kernel with every task, and it should be compiled only for the first.
@functools.lru_cache(maxsize=64)
def _load(payload: bytes) -> Kernel:
    function, settings = pickle.loads(payload)
    return kernel(function, **settings)
