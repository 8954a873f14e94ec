"""Long chains of `elif`s or of conditional expressions, as IR that is only a few levels deep.

The tests run one after another, each in the threads that have matched none yet, and give every
thread the number of its case. A binary search on that number then leads to the case's code.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from gpukern import ir
from gpukern.frontend.syntax import expressions
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.terms import Term, python
from gpukern.frontend.terms.conversions import as_int64
from gpukern.types import INT64

_LONGEST_NESTED = 24
"""A shorter chain stays nested, so that range analysis sees each test around its case."""

Link = TypeVar("Link", ast.If, ast.IfExp)


def long_chain(node: Link) -> list[Link]:
    """The links of the chain that begins here, or none if it is better left nested."""
    links = [node]
    while True:
        rest = links[-1].orelse
        following = rest[0] if isinstance(rest, list) and len(rest) == 1 else rest
        if not isinstance(following, type(node)):
            break
        links.append(following)
    if len(links) <= _LONGEST_NESTED:
        return []
    # What a test assigns must reach its own case with no merge between, which could promote it.
    assigns = any(isinstance(x, ast.NamedExpr) for link in links for x in ast.walk(link.test))
    return [] if assigns else links


class Cases(NamedTuple):
    """The cases that threads can reach, and each thread's. The `else` comes after the links."""

    chosen: ir.Value
    numbers: Sequence[int]

    def halves(self, activation: Activation) -> tuple[ir.Value, tuple[Cases, Cases]]:
        """Whether a thread's case is in the first half; and the two halves."""
        middle = len(self.numbers) // 2
        is_first = activation.emitter.against("lt", self.chosen, self.numbers[middle])
        first, second = self.numbers[:middle], self.numbers[middle:]
        return is_first, (Cases(self.chosen, first), Cases(self.chosen, second))


def find_cases(activation: Activation, links: Sequence[ast.If | ast.IfExp]) -> Cases:
    emitter, last = activation.emitter, ir.constant(INT64, len(links))
    chosen: ir.Value = last
    numbers: list[int] = []
    outcome: list[ir.Value] = []

    def try_link(number: int) -> Term:
        outcome.append(expressions.test(activation, links[number].test))
        return python(emitter.op("select", outcome[0], ir.constant(INT64, number), last))

    for number, link in enumerate(links):
        outcome.clear()
        is_open, test = emitter.op("eq", chosen, last), partial(try_link, number)
        term = expressions.choose(activation, link.test, is_open, test, partial(python, chosen))
        chosen = as_int64(emitter, term, "a case")
        if outcome and outcome[0] != ir.FALSE:
            numbers.append(number)
        if not outcome or outcome[0] == ir.TRUE:  # It raises or holds in every thread.
            return Cases(chosen, numbers)
    return Cases(chosen, [*numbers, len(links)])
