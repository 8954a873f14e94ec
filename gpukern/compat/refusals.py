"""Numba's names that have no counterpart here, each of which says why."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn

DRIVER = "it is tied to NVIDIA's driver"


class UnsupportedError(AttributeError, NotImplementedError):
    """An `AttributeError`, so that `hasattr` says no."""


def refusing(module: str, reasons: Mapping[str, str]) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. A key of `reasons` is several names, with spaces between."""

    def refuse(name: str) -> NoReturn:
        for names, reason in reasons.items():
            if name in names.split():
                label = module.removeprefix("gpukern.compat.")
                raise UnsupportedError(f"gpukern does not support {label}.{name}: {reason}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return refuse
