"""The failing path, as IR for every back end: how a thread's failure gets into the mailbox."""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.ir import (
    ZERO,
    Builder,
    Constant,
    Function,
    Kernel,
    Mailbox,
    Op,
    Parameter,
    Region,
    Value,
)
from gpukern.signature import Word
from gpukern.types import INT32, INT64, UINT64, UNSIGNED, Pointer, Space

_WORD_BYTES = 8
_SITE, _FLAG = Constant(INT64, int(Mailbox.SITE)), Constant(INT64, int(Mailbox.FLAG))
_NO_SITE = Constant(INT32, 0)


def describe(kernel: Kernel, op: Op, values: Sequence[Value]) -> Region:
    """Yields what `report_function` takes after the mailbox. `values` fill the op's message."""
    build = Builder(op.span)

    def word(value: Value) -> Value:
        if value.scalar.is_float or value.scalar.is_integer:
            value = build.op("bitcast", value, type=UNSIGNED[value.scalar.bits])
        return build.cast(value, UINT64)

    site = Constant(INT32, kernel.sites.index(op.site) + 1)
    count = len(op.site.message.types)
    padding = [Constant(UINT64, 0)] * (_value_words(kernel) - count)
    return build.region(lambda: [site, *map(word, values[:count]), *padding, *values[count:]])


def report_function(kernel: Kernel, signals_host: bool) -> Function:
    """Claims the mailbox and, if no other thread has, fills it.

    It takes the mailbox, a site's number, and as many words as the kernel's longest message needs;
    and then the position, if the kernel's sites are placed.
    """
    mailbox, site = Value(Pointer(Space.GLOBAL), "mailbox"), Value(INT32, "site")
    values = [Value(UINT64, "value") for _ in range(_value_words(kernel))]
    place = [Value(INT64, "block"), Value(INT64, "thread")] if kernel.sites[0].is_placed else []
    build = Builder()

    def fill() -> None:
        names = "block_index", "thread_index"
        position = [build.op(name, attribute=axis) for name in names for axis in range(3)]
        if place:
            position[:4] = place[0], ZERO, ZERO, place[1]
        for word, value in enumerate([*position, *values], Mailbox.BLOCK):
            build.effect("store", mailbox, Constant(INT64, word), value, attribute=_WORD_BYTES)
        if signals_host:
            build.effect("signal_host", mailbox, _FLAG, attribute=_WORD_BYTES)

    def claim() -> None:
        operands = mailbox, _SITE, _NO_SITE, site
        earlier = build.op("atomic_cas", *operands, type=INT32, attribute=_WORD_BYTES)
        build.branch(build.op("eq", earlier, _NO_SITE), fill)

    parameters = mailbox, site, *values, *place
    return Function("report", parameters, build.region(claim), build.span)


def has_failed(kernel: Kernel) -> Region:
    """Yields whether any thread has claimed the mailbox."""
    build = Builder()
    site = build.op("atomic_load", parameter(kernel), _SITE, type=INT32, attribute=_WORD_BYTES)
    is_claimed = build.op("ne", site, _NO_SITE)
    return Region(tuple(build.statements), (is_claimed,))


def parameter(kernel: Kernel) -> Parameter:
    return next(each for each in kernel.parameters if each.word == Word.MAILBOX)


def _value_words(kernel: Kernel) -> int:
    return max(len(site.message.types) for site in kernel.sites)
