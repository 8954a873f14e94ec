"""The `Kernel` objects of one ufunc, which hold its compiled code for every device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from gpukern.jit import devices
from gpukern.jit.kernel import Kernel
from gpukern.ufunc import kernels
from gpukern.ufunc.definition import Definition


class Kernels:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    @functools.cached_property
    def broadcasting(self) -> Kernel:
        return self._make(kernels.broadcasting)

    @functools.cached_property
    def inner_loop(self) -> Kernel:
        return self._make(kernels.inner_loop)

    @functools.cached_property
    def folding(self) -> Kernel:
        return self._make(kernels.folding)

    def _make(self, around: Callable[[FunctionType], Any]) -> Kernel:
        definition = self._definition
        return Kernel(
            around(definition.function), devices.AUTO, definition.options, definition.cache
        )
