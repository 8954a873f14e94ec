"""Lays statements out as text, each on its original line as far as there is room."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Line(NamedTuple):
    text: str
    number: int | None = None
    """Unknown for a statement such as `else:` or `break`, which is only a jump."""
    depth: int = 0
    is_guess: bool = False
    """Whether it opens a loop that may have been written as two, or have ended elsewhere."""


def indented(lines: Sequence[Line]) -> list[Line]:
    return [line._replace(depth=line.depth + 1) for line in lines or [Line("pass")]]


def lay_out(lines: Sequence[Line]) -> list[str]:
    text: list[str] = []
    # A syntax tree that was built by hand has one line number throughout.
    is_numbered = len({line.number for line in lines} - {None}) > 1
    for at, line in enumerate(lines):
        if is_numbered and at and _was_on_previous_line(lines, at, len(text)):
            separator = " " if line.depth > lines[at - 1].depth else "; "
            text[-1] += separator + line.text
        else:
            text += [""] * ((line.number or 0) - len(text) - 1)
            text.append("    " * line.depth + line.text)
    return [f"{each}\n" for each in text]


def _was_on_previous_line(lines: Sequence[Line], at: int, written: int) -> bool:
    """As for `y` in `x; y`, and in `if c: y` if that is the whole block."""
    previous, line = lines[at - 1], lines[at]
    following = lines[at + 1] if at + 1 < len(lines) else Line("")
    if line.text.endswith(":") or line.text.startswith("@") or line.depth < previous.depth:
        return False
    if line.depth > previous.depth and following.depth >= line.depth:
        return False
    return line.number == written if line.number else following.number == written + 1
