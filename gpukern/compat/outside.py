"""What a jitted function reads from outside: Numba fixes values, and shares device arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from gpukern.captures import PASSED_ATTRIBUTE
from gpukern.compat.memory import is_cuda_array


def freeze(function: FunctionType) -> FunctionType:
    """A copy of a function that later changes to its globals and closure do not reach."""

    def kept(value: object) -> object:
        return value.copy(order="K") if isinstance(value, np.ndarray) else value

    read = (name for code in _nested_code(function.__code__) for name in code.co_names)
    names = {"__name__", "__loader__", *read} & function.__globals__.keys()
    namespace = {name: kept(function.__globals__[name]) for name in names}
    cells = tuple(CellType() for _ in function.__closure__ or ())
    for new, old in zip(cells, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell is reported where it is read
            new.cell_contents = kept(old.cell_contents)
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
    if function.__name__ in function.__code__.co_names:
        namespace.setdefault(function.__name__, copy)  # so that recursion is refused as such
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def passing_device_arrays(function: FunctionType) -> tuple[Any, tuple[object, ...]]:
    """The function and no arrays; or a kernel of `(arguments, arrays)`, and the arrays it reads."""
    arrays = tuple(_device_arrays(function, set()))
    if not arrays:
        return function, ()

    def kernel(arguments: Any, captured: Any) -> None:
        function(*arguments)

    setattr(kernel, PASSED_ATTRIBUTE, arrays)
    return kernel, arrays


def _device_arrays(value: Any, seen: set[int]) -> Iterator[object]:
    if id(value) in seen:
        return
    seen.add(id(value))
    inner: list[object] = []
    if isinstance(value, FunctionType):
        names = (name for code in _nested_code(value.__code__) for name in code.co_names)
        inner += map(value.__globals__.get, names)
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):
                inner.append(cell.cell_contents)
    elif isinstance(value, tuple):
        inner += value
    elif hasattr(type(value), "frozen"):
        inner.append(value.frozen)
    elif not isinstance(value, type) and is_cuda_array(value):
        yield value
    for each in inner:
        yield from _device_arrays(each, seen)
