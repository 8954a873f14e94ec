"""Vector types such as `float32x3` and `int2`: named tuples of one type of number."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.language import func

_C_NAMES = {
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long longlong",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong ulonglong",
    "float32": "float",
    "float64": "double",
}
_TUPLES = {count: namedtuple("vector", [*"xyzw"[:count]]) for count in range(1, 5)}


def _constructor(number: type, vector: type) -> Callable[..., Any]:
    @func
    def construct(*parts: Any) -> Any:
        """Takes numbers and shorter vectors."""
        items: Any = ()
        for part in parts:
            for item in part if isinstance(part, tuple) else (part,):
                items += (number(item),)
        return vector(*items)

    return construct


BY_NAME = {
    f"{name}x{count}": _constructor(np.dtype(name).type, vector)
    for name in _C_NAMES
    for count, vector in _TUPLES.items()
}
BY_NAME |= {
    f"{alias}{count}": BY_NAME[f"{name}x{count}"]
    for name, aliases in _C_NAMES.items()
    for alias in aliases.split()
    for count in _TUPLES
}
