"""Turns `print` into ordinary writes to the print log, which the host renders after the launch."""

from __future__ import annotations

from gpukern.ir import (
    PRINT_LOG_WORDS,
    ZERO,
    Constant,
    Function,
    Message,
    Op,
    Parameter,
    Value,
    walk_ops,
)
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.signature import Word
from gpukern.types import INT64, UINT32, UNSIGNED, Pointer, Space


def messages_of(function: Function) -> tuple[Message, ...]:
    """What the function prints, in the order of the messages' numbers."""
    prints = (op for op in walk_ops(function.body) if op.name == "print")
    return tuple(dict.fromkeys(op.attribute_as(Message) for op in prints))


def log_prints(function: Function) -> Function:
    return _Logger(messages_of(function)).run(function)


class _Logger(Rewriter):
    def __init__(self, messages: tuple[Message, ...]) -> None:
        super().__init__()
        self.log = Parameter(Pointer(Space.GLOBAL), "log", Word.PRINT_LOG)
        self.numbers = {message: number for number, message in enumerate(messages, 1)}

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name != "print":
            return self.copy(op, operands)
        number = self.numbers[op.attribute_as(Message)]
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
