"""The failing path: how a thread's site, position and values get into the mailbox."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from gpukern.errors import NOWHERE, InternalError
from gpukern.ir import ZERO, Kernel, Mailbox, Op, Value
from gpukern.lowering.control import emit_if
from gpukern.lowering.model import DataModel
from gpukern.lowering.scalars import Rule
from gpukern.lowering.text import Body, Operand, literal, pointer_type
from gpukern.types import INT32, INT64, Pointer, Space

_MAILBOX = Value(Pointer(Space.GLOBAL))
_SITE = Value(INT32)
_SITE_OFFSET = literal("i64", Mailbox.SITE)

Position = Callable[[], Sequence[Operand]]
"""Emits the block's three indices and the thread's three."""


def describe(body: Body, kernel: Kernel, op: Op, values: Sequence[Operand]) -> list[Operand]:
    """A site's number and its values as words, as many for every site of the kernel."""
    words = []
    for value in values:
        bits = {"float": "i32", "double": "i64"}.get(value.element, value.element)
        words.append(body.resize(body.convert("bitcast", value, bits), "i64"))
    words += [literal("i64", 0)] * (value_words(kernel) - len(words))
    return [literal("i32", kernel.sites.index(op.site) + 1), *words]


def value_words(kernel: Kernel) -> int:
    return max((len(site.message.types) for site in kernel.sites), default=0)


def fill(
    body: Body,
    model: DataModel,
    rules: Mapping[str, Rule],
    mailbox: Operand,
    description: Sequence[Operand],
    position: Position,
) -> None:
    """Claims the mailbox and, if no other thread has, writes what `describe` gave."""
    site, *values = description

    def word(number: int) -> Operand:
        return body.let(mailbox.element, f"getelementptr i64, {mailbox}, i64 {number}")

    def write() -> None:
        for number, value in enumerate([*position(), *values], Mailbox.BLOCK):
            body.do(f"store {body.resize(value, 'i64')}, {word(number)}, align 8")
        if model.signals_host:
            pointer = pointer_type(model.spaces[Space.GLOBAL])
            flag = body.let(pointer, f"load {pointer}, {word(Mailbox.FLAG)}, align 8")
            body.do("fence seq_cst")
            body.do(f"store volatile i32 1, {flag}, align 4")

    claim = Op("atomic_cas", (_MAILBOX, ZERO, _SITE, _SITE), (_SITE,), 8, NOWHERE)
    earlier = _apply(body, rules, claim, mailbox, _SITE_OFFSET, site.like(0), site)
    emit_if(body, body.compare("eq", earlier, site.like(0)), write)


def has_failed(body: Body, rules: Mapping[str, Rule], mailbox: Operand) -> Operand:
    peek = Op("atomic_load", (_MAILBOX, ZERO), (_SITE,), 8, NOWHERE)
    site = _apply(body, rules, peek, mailbox, _SITE_OFFSET)
    return body.compare("ne", site, site.like(0))


def own_position(body: Body, rules: Mapping[str, Rule]) -> list[Operand]:
    """The position of the running thread, on a target whose rules know it."""
    return [
        _apply(body, rules, Op(name, (), (Value(INT64),), axis, NOWHERE))
        for name in ("block_index", "thread_index")
        for axis in range(3)
    ]


def _apply(body: Body, rules: Mapping[str, Rule], op: Op, *operands: Operand) -> Operand:
    result = rules[op.name](body, op, *operands)
    if result is None:
        raise InternalError(f"the rule for {op.name} gave no result")
    return result
