"""The type that numbers of different types are brought to. These are NumPy 2's rules (NEP 50)."""

from __future__ import annotations

from typing import NamedTuple

from gpukern.frontend.terms import Literal, Number
from gpukern.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, SIGNED, Complex, Scalar

_FLOATS = {16: FLOAT16, 32: FLOAT32, 64: FLOAT64}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}


class Kind(NamedTuple):
    """The type of a number. A `weak` one is a Python number, which adapts to what it meets."""

    type: Scalar | Complex
    weak: bool = False

    @property
    def part(self) -> Scalar:
        return self.type.part if isinstance(self.type, Complex) else self.type

    @property
    def is_complex(self) -> bool:
        return isinstance(self.type, Complex)

    @property
    def category(self) -> int:
        """Bool, integer, float and complex, counted from zero."""
        return 3 if isinstance(self.type, Complex) else _CATEGORIES[self.type.kind]


PYTHON_BOOL, PYTHON_INT = Kind(BOOL, True), Kind(INT64, True)


class Promotion:
    """NumPy's rules, with `default_float` wherever NumPy would bring in float64 unasked."""

    def __init__(self, default_float: Scalar) -> None:
        self.default_float = default_float
        self.python_float = Kind(default_float, True)
        self.python_complex = Kind(Complex(default_float), True)

    def kind(self, number: Number) -> Kind:
        if not isinstance(number, Literal):
            return Kind(number.type, number.weak)
        if isinstance(number.value, int):
            return PYTHON_BOOL if isinstance(number.value, bool) else PYTHON_INT
        return self.python_float if isinstance(number.value, float) else self.python_complex

    def common(self, first: Number, *others: Number) -> Kind:
        """The kind in which an operation on these numbers is done."""
        kind = self.kind(first)
        for other in others:
            kind = self.promote(kind, self.kind(other))
        return kind

    def promote(self, left: Kind, right: Kind) -> Kind:
        if left == right:
            return left
        if left.weak and right.weak:
            return left if left.category > right.category else right
        if left.weak or right.weak:
            weak, strong = (left, right) if left.weak else (right, left)
            if weak.category <= strong.category:
                return strong
            return Kind(_complex(strong.part) if strong.part.is_float else weak.type)
        part = self._promote_parts(left.part, right.part)
        return Kind(_complex(part) if left.is_complex or right.is_complex else part)

    def quotient(self, kind: Kind) -> Kind:
        """The kind of `x / y`."""
        return kind if kind.part.is_float else Kind(self.default_float, kind.weak)

    def inexact(self, kind: Kind) -> Kind:
        """The kind of `np.sqrt(x)`: for an integer, the narrowest float that holds it."""
        return kind if kind.part.is_float else Kind(self._float_for(kind.part), kind.weak)

    def _promote_parts(self, left: Scalar, right: Scalar) -> Scalar:
        if left is right or right is BOOL:
            return left
        if left is BOOL:
            return right
        if left.kind == right.kind:
            return FLOAT32 if left.bits == right.bits else max(left, right, key=_bits)
        if left.is_float or right.is_float:
            inexact, integer = (left, right) if left.is_float else (right, left)
            return max(inexact, self._float_for(integer), key=_bits)
        signed, unsigned = (left, right) if left.kind == "i" else (right, left)
        return SIGNED.get(max(signed.bits, 2 * unsigned.bits), self.default_float)

    def _float_for(self, integer: Scalar) -> Scalar:
        return _FLOATS[min(2 * integer.bits, self.default_float.bits)]


def _complex(part: Scalar) -> Complex:
    return Complex(FLOAT32 if part.is_half else part)


def _bits(scalar: Scalar) -> int:
    return scalar.bits
