"""Makes kernel functions of fixed types, as C's are, from ones that take any."""

from collections.abc import Callable
from typing import Any

from gpukern.language import func


def typed(function: Callable[..., Any], result: Any, *parameters: type) -> Callable[..., Any]:
    """`result` is `None` for a function that gives its results the right types itself."""

    @func
    def call(*arguments: Any) -> Any:
        converted: Any = ()
        for convert, argument in zip(parameters, arguments, strict=True):
            converted += (convert(argument),)
        value = function(*converted)
        return value if result is None else result(value)

    return call
