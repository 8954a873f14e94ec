"""The kernels that call a user's function. Python itself never runs them.

`kinds` has a class for each operand, inputs first: a NumPy scalar type, to which its elements are
converted, or `int`, `float` or `complex` for a Python number, which stays weak. `None` marks an
operand that the function gets as an array.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.jit import devices
from gpukern.jit.kernel import Kernel
from gpukern.language import Const, func, grid
from gpukern.ufunc.definition import Definition

if TYPE_CHECKING:
    from gpukern.algorithms.reduce import Reducer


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


class Kernels:
    """Those of one ufunc, which hold its compiled code for every device."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    @functools.cached_property
    def broadcasting(self) -> Kernel:
        """A `forall` over operands that have been stretched to its shape."""
        function = self._definition.function

        def kernel(kinds: Const, rank: Const, inputs: Any, outputs: Any, where: Any) -> None:
            index = grid(rank)
            if where is None or where[index]:
                _apply(function, kinds, inputs, outputs, index)

        return self._named_after_function(kernel)

    @functools.cached_property
    def inner_loop(self) -> Kernel:
        """Over one axis. `in_order` is for one thread, so that each element sees those before."""
        function = self._definition.function

        def kernel(kinds: Const, in_order: Const, inputs: Any, outputs: Any) -> None:
            if in_order:
                for index in range(len(outputs[0])):
                    _apply(function, kinds, inputs, outputs, index)
            elif grid(1) < len(outputs[0]):
                _apply(function, kinds, inputs, outputs, grid(1))

        return self._named_after_function(kernel)

    @functools.cached_property
    def reducer(self) -> Reducer:
        from gpukern.algorithms.reduce import Reducer

        return Reducer(self._definition.function, self._definition.options, self._definition.cache)

    def _named_after_function(self, kernel: Any) -> Kernel:
        definition = self._definition
        kernel.__name__, kernel.__qualname__ = definition.name, definition.function.__qualname__
        return Kernel(func(kernel), devices.AUTO, definition.options, definition.cache)
