"""What a kernel and its helpers read from outside, so that a launch can notice a rebinding."""

from __future__ import annotations

from dataclasses import dataclass
from types import CellType, MethodType
from typing import Any, Final

import numpy as np

MISSING: Final = object()
"""The value of a global that is not set, so that its name means a builtin."""


@dataclass(frozen=True, eq=False)
class GlobalCapture:
    """A global variable, or an attribute of a module."""

    namespace: dict[str, Any]
    name: str
    value: object

    def holds(self) -> bool:
        return self.namespace.get(self.name, MISSING) is self.value


@dataclass(frozen=True, eq=False)
class CellCapture:
    """A variable of an enclosing function."""

    cell: CellType
    value: object
    name: str = "a closure variable"

    def holds(self) -> bool:
        try:
            return self.cell.cell_contents is self.value
        except ValueError:
            return False


@dataclass(frozen=True, eq=False)
class AttributeCapture:
    """An attribute of any other object. A property may make its value afresh each time."""

    owner: object
    name: str
    value: object

    def holds(self) -> bool:
        return _same(getattr(self.owner, self.name, MISSING), self.value)


Capture = GlobalCapture | CellCapture | AttributeCapture


def _same(new: Any, old: Any) -> bool:
    if new is old:
        return True
    if type(new) is not type(old):
        return False
    if isinstance(old, tuple):
        return len(new) == len(old) and all(map(_same, new, old))
    if isinstance(old, float | complex | np.generic):
        # Bits, because NaN differs from itself and the two zeros are equal.
        return np.asarray(new).tobytes() == np.asarray(old).tobytes()
    return isinstance(old, int | str | range | np.dtype | MethodType) and bool(new == old)
