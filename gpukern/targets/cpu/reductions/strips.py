"""Adds a vector to adjacent elements of an array atomically, with few locked instructions."""

from __future__ import annotations

from gpukern.lowering.control import emit_loop
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.cpu.gang import Gang

STRIP = 16
"""The elements in a strip."""

_BITS = {"float": 32, "double": 64, "i32": 32, "i64": 64}


def plus(body: Body, left: Operand, right: Operand) -> Operand:
    """It is fused with a product only if that may be contracted too."""
    return body.binary("add" if left.element.startswith("i") else "fadd contract", left, right)


def changes(body: Body, addend: Operand) -> Operand:
    """Whether adding this can change anything."""
    integer = f"i{_BITS[addend.element]}"
    bits = (body.convert("bitcast", each, integer) for each in (addend, addend.like(-0.0)))
    return body.compare("ne", *bits)


def add_strip(gang: Gang, where: Operand, addends: Operand) -> None:
    """Adds by one compare-and-swap for each 64-bit word that changes. `where` is a word's address.

    An element whose addend is the identity keeps its bits, so it need be no part of the array.
    """
    body, element = gang.body, addends.element
    per_word = 64 // _BITS[element]

    def as_words(vector: Operand) -> Operand:
        count = STRIP // per_word
        return body.let("i64", f"bitcast {vector} to <{count} x i64>", count)

    spilled = body.alloca(addends.type, 64)
    body.do(f"store {addends}, {spilled}, align 64")
    changed = body.compare("ne", as_words(addends), as_words(addends.like(-0.0)))

    def add_word(word: Operand) -> None:
        source, target = (
            body.let("ptr", f"getelementptr i64, {x}, {word}") for x in (spilled, where)
        )
        addend = body.let(element, f"load <{per_word} x {element}>, {source}", per_word)

        def attempt(state: list[Operand]) -> list[Operand]:
            old = body.let(element, f"bitcast {state[1]} to {addend.type}", per_word)
            new = body.select(changes(body, addend), plus(body, old, addend), old)
            bits = body.let("i64", f"bitcast {new} to i64")
            pair = body.let(
                "{i64, i1}", f"cmpxchg {target}, {state[1]}, {bits} monotonic monotonic"
            )
            found = body.let("i64", f"extractvalue {pair}, 0")
            return [body.compare("ne", found, state[1]), found]

        first = body.let("i64", f"load atomic i64, {target} monotonic, align 8")
        emit_loop(body, [literal("i1", True), first], lambda state: state[0], attempt)

    gang.each_lane(gang.bits(changed), add_word)
