"""The kernels that call a user's function. Python itself never runs them.

`kinds` has a class for each operand, inputs first: a NumPy scalar type, to which its elements are
converted, or `int`, `float` or `complex` for a Python number, which stays weak. `None` marks an
operand that the function gets as an array.
"""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np

from gpukern.language import Const, func, grid

FOLD_LENGTH = 16
"""The elements that one thread of a reduction folds into one."""


@func
def _arguments(operands: Any, kinds: Any, index: Any) -> Any:
    arguments: Any = ()
    for operand, kind in zip(operands, kinds):  # noqa: B905
        item = operand[index] if isinstance(operand, np.ndarray) else operand
        arguments += (item if kind is None else kind(item),)
    return arguments


@func
def _apply(function: Any, kinds: Any, inputs: Any, outputs: Any, index: Any) -> None:
    if kinds[-1] is None:
        function(*_arguments(inputs + outputs, kinds, index))
    else:
        result = function(*_arguments(inputs, kinds, index))
        results = result if isinstance(result, tuple) else (result,)
        for output, kind, item in zip(outputs, kinds[len(inputs) :], results):  # noqa: B905
            output[index] = kind(item)


def broadcasting(function: FunctionType) -> Any:
    """A `forall` over operands that have been stretched to its shape."""

    def kernel(kinds: Const, rank: Const, inputs: Any, outputs: Any, where: Any) -> None:
        index = grid(rank)
        if where is None or where[index]:
            _apply(function, kinds, inputs, outputs, index)

    return _named_after(function, kernel)


def inner_loop(function: FunctionType) -> Any:
    """Over one axis. `in_order` is for one thread, so that each element sees the results before."""

    def kernel(kinds: Const, in_order: Const, inputs: Any, outputs: Any) -> None:
        if in_order:
            for index in range(len(outputs[0])):
                _apply(function, kinds, inputs, outputs, index)
        elif grid(1) < len(outputs[0]):
            _apply(function, kinds, inputs, outputs, grid(1))

    return _named_after(function, kernel)


def folding(function: FunctionType) -> Any:
    """One level of a reduction's tree. Runs are consecutive, so the operands keep their order."""

    def kernel(kinds: Const, axis: Const, source: Any, where: Any, start: Any, out: Any) -> None:
        position: Any = grid(out.ndim)
        index = position if out.ndim > 1 else (position,)
        first = index[axis] * FOLD_LENGTH
        total = start
        for step in range(first, min(first + FOLD_LENGTH, source.shape[axis])):
            at = (*index[:axis], step, *index[axis + 1 :])
            if where is None or where[at]:
                total = kinds[2](function(total, kinds[1](source[at])))
        out[index] = total

    return _named_after(function, kernel)


def _named_after(function: FunctionType, kernel: Any) -> Any:
    kernel.__name__, kernel.__qualname__ = function.__name__, function.__qualname__
    return func(kernel)
