"""The methods of `tuple` itself, which a subclass reaches by `super()` or by name."""

from __future__ import annotations

from functools import partial

from gpukern.errors import CompileError
from gpukern.frontend.rules import sequences
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.terms import (
    NONE,
    Lazy,
    Literal,
    Static,
    Term,
    Tuple,
    describe,
    fields_of,
    protocols,
    python,
)
from gpukern.frontend.terms.emitter import Emitter, Rule

_EMPTY = Tuple(())


def instance_of(emitter: Emitter, cls: Term, iterable: Term = _EMPTY, /) -> Term:
    """`tuple.__new__`."""
    match cls:
        case Static(type() as owner) if issubclass(owner, tuple):
            items, label = sequences.listed(emitter, iterable, "a tuple"), fields_of(owner)
            if label and len(items) < len(label.names):
                raise CompileError(f"{len(items)} items are too few for a {owner.__name__}")
            return Tuple(items, label)
    raise CompileError(f"tuple.__new__() needs a class of tuples, not {describe(cls)}")


def _plain(term: Term) -> Tuple:
    if not isinstance(term, Tuple):
        raise CompileError(f"this method needs a tuple, not {describe(term)}")
    return Tuple(term.items)


def _compare(symbol: str, emitter: Emitter, left: Term, right: Term, /) -> Term:
    if not isinstance(right, Tuple):
        return Static(NotImplemented)
    return compare(symbol, emitter, _plain(left), _plain(right))


def _combine(symbol: str, emitter: Emitter, left: Term, right: Term, /) -> Term:
    if result := sequences.combine_tuples(symbol, _plain(left), right):
        return result
    raise CompileError(f"a tuple's '{symbol}' cannot take {describe(right)}")


_RULES: dict[str, Rule] = {
    "new": instance_of,
    "init": lambda e, self, /: NONE,
    "len": lambda e, self, /: Literal(len(_plain(self).items)),
    "iter": lambda e, self, /: Lazy((_plain(self),), iter),
    "getitem": lambda e, self, key, /: sequences.tuple_item(e, _plain(self), key, "self"),
    "contains": lambda e, self, item, /: python(sequences.contains(e, _plain(self), item)),
    "add": partial(_combine, "+"),
    "mul": partial(_combine, "*"),
    "rmul": partial(_combine, "*"),
    **{name: partial(_compare, symbol) for symbol, name in protocols.COMPARISONS.items()},
}
TUPLE_METHODS = {getattr(tuple, f"__{name}__"): rule for name, rule in _RULES.items()}
