"""What differs between gpukern's own language and Numba's: one table of rules for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpukern.frontend import numba_objects, numba_rules
from gpukern.frontend.rules import arithmetic, comparisons
from gpukern.frontend.rules.table import rule_for
from gpukern.frontend.terms import Number, Term
from gpukern.frontend.terms.emitter import Emitter, Rule


@dataclass(frozen=True)
class Dialect:
    binary: Callable[[str, Emitter, Term, Term], Number]
    unary: Callable[[str, Emitter, Term], Number]
    compare: Callable[[str, Emitter, Term, Term], Number]
    overrides: Mapping[int, Rule]
    """By the id of a function, the rule that replaces its usual one."""
    stand_in: Callable[[Any], Any]

    def rule_for(self, function: object) -> Rule | None:
        return self.overrides.get(id(function)) or rule_for(function)


DIALECTS = {
    "python": Dialect(arithmetic.binary, arithmetic.unary, comparisons.compare, {}, lambda x: x),
    "numba": Dialect(
        numba_rules.binary,
        numba_rules.unary,
        numba_rules.compare,
        {id(function): rule for function, rule in numba_rules.FUNCTIONS.items()},
        numba_objects.stand_in,
    ),
}
