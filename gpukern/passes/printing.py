"""Turns `print` into ordinary writes to the print log, which the host renders after the launch."""

from __future__ import annotations

from gpukern.ir import PRINT_LOG_WORDS, ZERO, Constant, Function, Message, Op, Parameter, Value
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.signature import Word
from gpukern.types import INT64, UINT32, UNSIGNED, Pointer, Space


def log_prints(function: Function) -> tuple[Function, tuple[Message, ...]]:
    """The new function, and its messages in the order of their numbers."""
    logger = _Logger()
    return logger.run(function), tuple(logger.messages)


class _Logger(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.log = Parameter(Pointer(Space.GLOBAL), "log", Word.PRINT_LOG)
        self.messages: dict[Message, int] = {}

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name != "print":
            return self.copy(op, operands)
        number = self.messages.setdefault(op.attribute_as(Message), len(self.messages) + 1)
        words = [Constant(INT64, number), *map(self.word, operands)]
        # The count is the low half of the first word, as some devices have no 64-bit atomics.
        count = Constant(UINT32, len(words))
        used = self.op("atomic_add", self.log, ZERO, count, type=UINT32, attribute=4)
        used = self.cast(used, INT64)

        def write() -> None:
            for position, word in enumerate(words, 1):
                offset = self.op("add", used, Constant(INT64, position))
                self.effect("store", self.log, offset, word, attribute=8)

        def keep_from_wrapping() -> None:
            full = Constant(UINT32, PRINT_LOG_WORDS)
            self.effect("atomic_store", self.log, ZERO, full, attribute=4)

        fits = self.op("lt", used, Constant(INT64, PRINT_LOG_WORDS - len(words)))
        self.branch(fits, write, keep_from_wrapping)
        return None

    def word(self, value: Value) -> Value:
        if value.scalar.is_float:
            value = self.op("bitcast", value, type=UNSIGNED[value.scalar.bits])
        return self.cast(value, INT64)
