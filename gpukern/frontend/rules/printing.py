"""Text with run-time numbers in it: f-strings, `print`, and the messages of exceptions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.terms import (
    NONE,
    Instance,
    List,
    Literal,
    Pair,
    Real,
    Reference,
    Static,
    Term,
    Text,
    TileValue,
    Tuple,
    describe,
    has_items,
    is_none,
    leaves,
    protocols,
)
from gpukern.frontend.terms.conversions import as_number
from gpukern.frontend.terms.emitter import Emitter, Unreachable

_EMPTY, _SPACE, _NEWLINE = Static(""), Static(" "), Static("\n")


class Piece(NamedTuple):
    """A string, a Python number or a run-time number, shown as `{term!conversion:spec}`."""

    term: Term
    conversion: str = ""
    spec: str = ""


def formatted(emitter: Emitter, term: Term, conversion: str, spec: Term = _EMPTY) -> list[Piece]:
    if not (isinstance(spec, Static) and isinstance(spec.value, str)):
        raise CompileError("a format specification must be known at compile time")
    if text := _own_text(emitter, term, conversion, spec):
        return formatted(emitter, text, "s", spec if conversion else _EMPTY)
    if isinstance(term, Text) and conversion in ("", "s") and not spec.value:
        return _pieces(term)
    if isinstance(term, Tuple) and not spec.value:
        return _tuple_pieces(emitter, term)
    if isinstance(term, List) and not spec.value:
        return _list_pieces(emitter, term)
    if has_items(term) and not isinstance(term, Tuple):
        hint = "Print a small array as a.tolist(), and a long one after the launch."
        raise CompileError(f"a kernel cannot print {describe(term)}", hint=hint)
    if isinstance(term, TileValue):
        hint = "Print a number such as t.max(), or store the tile and print the array afterwards."
        raise CompileError(f"a kernel cannot print {describe(term)}", hint=hint)
    if isinstance(term, Instance | Reference):
        hint = "Print its fields, or define __format__." if spec.value else "Define its __repr__."
        raise CompileError(f"a kernel cannot print {describe(term)} in this way", hint=hint)
    if not isinstance(term, Static):
        term = as_number(emitter, term, "printing")
    piece = Piece(term, conversion, spec.value)
    try:
        shown = _show(piece)
    except (TypeError, ValueError) as error:
        raise CompileError(f"cannot format {describe(term)}: {error}") from None
    return [piece if isinstance(term, Real | Pair) else Piece(Static(shown))]


def _own_text(emitter: Emitter, term: Term, conversion: str, spec: Static) -> Term | None:
    """What `format`, `str` or `repr` gives, where the term's class has a method for it."""
    text = None if conversion else protocols.invoke(emitter, term, "__format__", spec)
    if text or (spec.value and not conversion):
        return text
    if conversion in ("", "s"):
        text = protocols.invoke(emitter, term, "__str__")
    return text or protocols.invoke(emitter, term, "__repr__")


def _show(piece: Piece) -> str:
    """The text of a piece, with zero for a number that is not known yet."""
    term, conversion, spec = piece
    if isinstance(term, Real | Pair):
        return ir.Hole(term.type, term.weak, conversion, spec).show(iter((0, 0)))
    assert isinstance(term, Static | Literal)
    converters = {"s": str, "r": repr, "a": ascii}
    return format(converters[conversion](term.value) if conversion else term.value, spec)


def _tuple_pieces(emitter: Emitter, term: Tuple) -> list[Piece]:
    names = term.label.names if term.label else ()
    owner = term.label.owner.__name__ if names and term.label.owner else ""
    pieces = [Piece(Static(f"{owner}("))]
    for position, item in enumerate(term.items):
        prefix = (", " if position else "") + (f"{names[position]}=" if names else "")
        pieces += Piece(Static(prefix)), *formatted(emitter, item, "r")
    return [*pieces, Piece(Static(",)" if len(term.items) == 1 and not names else ")"))]


def _list_pieces(emitter: Emitter, term: List) -> list[Piece]:
    pieces = [Piece(Static("["))]
    for position, item in enumerate(term.items):
        pieces += Piece(Static(", " if position else "")), *formatted(emitter, item, "r")
    return [*pieces, Piece(Static("]"))]


def _pieces(text: Text) -> list[Piece]:
    return [Piece(item, *how) for item, how in zip(text.items, text.label, strict=True)]


def text_of(pieces: Sequence[Piece]) -> Static | Text:
    if all(isinstance(piece.term, Static) for piece in pieces):
        return Static("".join(map(_show, pieces)))
    return Text(tuple(piece.term for piece in pieces), tuple(piece[1:] for piece in pieces))


def concatenate(left: Term, right: Term) -> Term | None:
    """`left + right`, if both are strings."""
    pieces: list[Piece] = []
    for term in (left, right):
        if isinstance(term, Text):
            pieces += _pieces(term)
        elif isinstance(term, Static) and isinstance(term.value, str):
            pieces.append(Piece(term))
        else:
            return None
    return text_of(pieces)


def _message(pieces: Iterable[Piece]) -> tuple[ir.Message, list[ir.Value]]:
    parts: list[str | ir.Hole] = []
    operands: list[ir.Value] = []
    for piece in pieces:
        term = piece.term
        if isinstance(term, Real | Pair):
            parts.append(ir.Hole(term.type, term.weak, piece.conversion, piece.spec))
            operands += leaves(term)
        elif parts and isinstance(parts[-1], str):
            parts[-1] += _show(piece)
        else:
            parts.append(_show(piece))
    return ir.Message(tuple(parts)), operands


def print_line(
    emitter: Emitter, /, *values: Term, sep: Term = NONE, end: Term = NONE, flush: Term = NONE
) -> Term:
    pieces: list[Piece] = []
    for position, value in enumerate(values):
        if position:
            pieces += formatted(emitter, _SPACE if is_none(sep) else sep, "s")
        pieces += formatted(emitter, value, "s")
    pieces += formatted(emitter, _NEWLINE if is_none(end) else end, "s")
    message, operands = _message(pieces)
    emitter.effect("print", *operands, attribute=message)
    return NONE


def fail(emitter: Emitter, exception: type[BaseException], arguments: Sequence[Term]) -> NoReturn:
    """`raise exception(*arguments)`, whether or not implicit checks are on."""
    shown = Tuple(tuple(arguments)) if len(arguments) > 1 else next(iter(arguments), _EMPTY)
    message, operands = _message(formatted(emitter, shown, "s"))
    emitter.effect(
        "check", ir.FALSE, *operands, attribute=ir.Site(exception, message, emitter.span)
    )
    raise Unreachable
