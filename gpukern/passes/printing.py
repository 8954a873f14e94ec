"""Turns `print` into ordinary writes to the print log, which the host renders after the launch."""

from __future__ import annotations

from gpukern.ir import (
    PRINT_LOG_WORDS,
    ZERO,
    Builder,
    Constant,
    Function,
    Message,
    Op,
    Parameter,
    Value,
    walk_ops,
)
from gpukern.passes.rewriter import rewrite_ops
from gpukern.signature import Word
from gpukern.types import INT64, UINT32, UNSIGNED, Pointer, Space


def messages_of(function: Function) -> tuple[Message, ...]:
    """What the function prints, in the order of the messages' numbers."""
    prints = (op for op in walk_ops(function.body) if op.name == "print")
    return tuple(dict.fromkeys(op.attribute_as(Message) for op in prints))


def log_prints(function: Function) -> Function:
    log = Parameter(Pointer(Space.GLOBAL), "log", Word.PRINT_LOG)
    numbers = {message: number for number, message in enumerate(messages_of(function), 1)}

    def append(builder: Builder, op: Op, *operands: Value) -> None:
        number = numbers[op.attribute_as(Message)]
        words = [Constant(INT64, number), *(_word(builder, value) for value in operands)]
        # The count is the low half of the first word, as some devices have no 64-bit atomics.
        count = Constant(UINT32, len(words))
        used = builder.op("atomic_add", log, ZERO, count, type=UINT32, attribute=4)
        used = builder.cast(used, INT64)

        def write() -> None:
            for position, word in enumerate(words, 1):
                offset = builder.op("add", used, Constant(INT64, position))
                builder.effect("store", log, offset, word, attribute=8)

        def keep_from_wrapping() -> None:
            full = Constant(UINT32, PRINT_LOG_WORDS)
            builder.effect("atomic_store", log, ZERO, full, attribute=4)

        fits = builder.op("lt", used, Constant(INT64, PRINT_LOG_WORDS - len(words)))
        builder.branch(fits, write, keep_from_wrapping)

    return rewrite_ops(function, {"print"}, append)


def _word(builder: Builder, value: Value) -> Value:
    if value.scalar.is_float:
        value = builder.op("bitcast", value, type=UNSIGNED[value.scalar.bits])
    return builder.cast(value, INT64)
