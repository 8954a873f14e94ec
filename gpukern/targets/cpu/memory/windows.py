"""Accesses whose lanes are so near each other that one vector, a *window*, covers them all.

Only AVX-512 has masked loads and stores of every size. Elsewhere LLVM would branch for each lane,
and AMD's processors take some twenty cycles over each of the masked stores that AVX2 does have.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpukern.ir import Op
from gpukern.lowering.control import emit_if
from gpukern.lowering.memory import alignment_of, element_of
from gpukern.lowering.model import memory_type
from gpukern.lowering.text import Operand
from gpukern.targets.cpu.costs import MAX_GAP
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.memory import gathers, spans
from gpukern.targets.cpu.memory.addresses import Addresses


class Window(NamedTuple):
    addresses: Addresses
    span: spans.Span
    places: Sequence[Sequence[int]]
    """For each element of a row, where in the window each lane has it."""

    @property
    def is_padded(self) -> bool:
        return self.addresses.is_padded and abs(self.span.gap) == 1

    def owners(self, lanes: int) -> list[int]:
        """The lane to which each place belongs, or `lanes` for none."""
        owner = {place: lane for each in self.places for lane, place in enumerate(each)}
        return [owner.get(place, lanes) for place in range(self.span.length)]


def cover(gang: Gang, op: Op, addresses: Addresses, count: int) -> Window | None:
    """The window on the lanes' rows of `count` elements, if those are near and do not overlap."""
    gap = addresses.gap(element_of(op).itemsize)
    if gap is None or not (count <= gap <= MAX_GAP or (gap, count) == (-1, 1)):
        return None
    span = spans.Span.of(gang, addresses, gap, count)
    places = [[span.first + lane * gap + n for lane in range(gang.lanes)] for n in range(count)]
    return Window(addresses, span, places)


def load(gang: Gang, op: Op, window: Window) -> list[Operand]:
    """Gives a vector for each element of the row."""
    zeros = Operand(memory_type(element_of(op)), "zeroinitializer", window.span.length)
    if not gang.mask or (window.is_padded and not gang.cpu.has_masks and not gang.may_be_idle):
        whole = _read(gang, op, zeros, window.span.start)
    elif _has_masked_form(gang, op, window) or not spans.can_overread(op):
        mask = gang.permute(gang.mask, window.owners(gang.lanes))
        whole = gathers.call_masked(gang.body, op, "load", zeros, window.span.start, [mask, zeros])
        # LLVM 22 would fold a `select` on the same mask into a new load, even after a store.
        whole = gang.body.freeze(whole)
    else:
        start = spans.readable(gang, op, window.span)
        whole = gang.body.freeze(_read(gang, op, zeros, start))
    return [gang.permute(whole, list(places)) for places in window.places]


def store(gang: Gang, op: Op, window: Window, values: Sequence[Operand]) -> None:
    body, owners = gang.body, window.owners(gang.lanes)
    padding = [values[0]] * ((1 << (len(values) - 1).bit_length()) - len(values))
    joined = gang.concatenate([*values, *padding])
    source = {place: n for n, place in enumerate(x for each in window.places for x in each)}
    whole = gang.permute(joined, [source.get(place, 0) for place in range(window.span.length)])
    has_holes = gang.lanes in owners

    def write(vector: Operand = whole) -> None:
        body.do(f"store {vector}, {window.span.start}, align {alignment_of(op)}")

    def write_some() -> None:
        if _has_masked_form(gang, op, window):
            mask = gang.permute(gang.active, owners)
            gathers.call_masked(body, op, "store", whole, window.span.start, [mask])
        elif has_holes:
            gathers.store(gang, op, window.addresses, values)
        else:
            copy = body.alloca(whole.type, 64)
            body.do(f"store {whole}, {copy}, align 64")
            spans.copy_rows(gang, op, window.span, copy, window.span.start)

    if not gang.mask and not has_holes:
        write()
    elif window.is_padded and not gang.cpu.has_masks:
        # Volatile, or LLVM would make a masked store of the three instructions.
        old = _read(gang, op, whole, window.span.start, "load volatile")
        write(body.select(gang.permute(gang.active, owners), whole, old))
    elif gang.cpu.has_masks or has_holes:
        write_some()
    else:
        emit_if(body, gang.reduce("and", gang.active), write, write_some)


def _has_masked_form(gang: Gang, op: Op, window: Window) -> bool:
    is_plain = element_of(op).itemsize >= 4 and abs(window.span.gap) == 1
    return gang.cpu.has_masks or (gang.cpu.has("avx2") and is_plain)


def _read(gang: Gang, op: Op, like: Operand, where: Operand, how: str = "load") -> Operand:
    instruction = f"{how} {like.type}, {where}, align {alignment_of(op)}"
    return gang.body.let(like.element, instruction, like.lanes)
