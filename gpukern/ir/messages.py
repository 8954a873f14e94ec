"""Text that a kernel completes with run-time values: `print` output and error messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from gpukern.errors import KernelError, Span, Triple, kernel_error
from gpukern.structs import dataclass
from gpukern.types import Complex, Scalar


@dataclass(frozen=True)
class Hole:
    """A place for a number, shown as `f"{number!conversion:spec}"` shows it.

    It takes one operand of its type, or two for a complex one. A `weak` one is a Python number.
    """

    type: Scalar | Complex
    weak: bool = False
    conversion: str = ""
    spec: str = ""

    @property
    def types(self) -> tuple[Scalar, ...]:
        return (self.type.part,) * 2 if isinstance(self.type, Complex) else (self.type,)

    def show(self, values: Iterator[Any]) -> str:
        parts = np.array([next(values) for _ in self.types], self.types[0].dtype)
        number = parts.view(self.type.dtype)[0]
        if self.weak:
            number = number.item()
        if self.conversion:
            number = str(number) if self.conversion == "s" else repr(number)
        return format(number, self.spec)


@dataclass(frozen=True)
class Message:
    parts: tuple[str | Hole, ...]

    @property
    def types(self) -> tuple[Scalar, ...]:
        """The types of the operands that fill the holes."""
        return tuple(type for part in self.parts if isinstance(part, Hole) for type in part.types)

    def render(self, values: Sequence[Any]) -> str:
        rest = iter(values)
        return "".join(part if isinstance(part, str) else part.show(rest) for part in self.parts)

    def decode(self, words: Sequence[int]) -> list[Any]:
        """The operands, from the low bits of one 64-bit word each."""
        return [
            np.frombuffer((int(word) % 2**64).to_bytes(8, "little"), type.dtype)[0]
            for type, word in zip(self.types, words, strict=False)
        ]


@dataclass(frozen=True)
class Site:
    """A place where a kernel can raise, and what it raises there."""

    exception: type[BaseException]
    message: Message
    span: Span
    is_placed: bool = field(default=False, compare=False)
    """Whether two int64s follow the message's operands: the block's number and the thread's x, to
    be reported as the position."""

    def error(self, values: Sequence[Any], block: Triple, thread: Triple) -> KernelError:
        return kernel_error(self.exception, self.message.render(values), self.span, block, thread)
