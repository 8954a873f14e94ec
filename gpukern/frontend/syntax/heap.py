"""The instances that a kernel makes and may change. None of them exists at run time.

Each is a `Cell` whose fields are variables, and a `Reference` names it, so all its aliases see an
assignment. Where paths meet with different instances, each is *opened* into an `Instance`, those
are merged as tuples are, and the result is *closed* into a new cell. That cell and those that it
came from share *origins*. Assigning to a field of one makes the field unreadable in the others,
since only some threads would see the change there.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend.syntax.scopes import ALWAYS
from gpukern.frontend.syntax.variables import Binding, Variable
from gpukern.frontend.terms import (
    NONE,
    OUTSIDE,
    UNSET,
    Compound,
    Conflict,
    Instance,
    Members,
    Number,
    Reference,
    Static,
    Term,
    Tuple,
    parts,
)
from gpukern.frontend.terms.emitter import Emitter

Lookup = Callable[[Variable], Binding | None]
"""Gives what a variable holds on some path."""

_NOW: Lookup = attrgetter("binding")
_origins = itertools.count(OUTSIDE + 1)


def new_origin() -> int:
    """A number above all earlier origins."""
    return next(_origins)


class Cell(Variable):
    """An instance. As a variable, it is bound on the paths on which it has been made."""

    def __init__(self, members: Members) -> None:
        super().__init__(members.owner.__name__, ALWAYS)
        self.members = members
        self.owner = members.owner
        self.fields: dict[str, Field] = {}
        self.is_sealed = False
        """Whether it was made for a frozen instance, whose fields have now been copied out."""


class Field(Variable):
    """An attribute of a `Cell`."""

    def __init__(self, cell: Cell, name: str) -> None:
        super().__init__(name, ALWAYS)
        self.cell = cell


def is_gone(variable: Variable) -> bool:
    """Whether a variable belongs to an instance that was made in an arm, which has been left."""
    cell = variable.cell if isinstance(variable, Field) else variable
    return isinstance(cell, Cell) and cell.binding is None


def cells_in(*terms: Term) -> list[Cell]:
    return [part.label for term in terms for part in parts(term) if isinstance(part, Reference)]


def origins_in(term: Term) -> list[frozenset[int]]:
    """Those of each instance in an opened term."""
    return [part.label.origins for part in parts(term) if isinstance(part, Instance)]


def with_origins(term: Term, renamed: Mapping[int, int], keeps_sources: bool = False) -> Term:
    """An opened term with some origins replaced."""
    if not isinstance(term, Compound) or not origins_in(term):
        return term
    label = term.label
    if isinstance(term, Instance):
        origins = frozenset(renamed.get(each, each) for each in label.origins)
        label = label._replace(origins=origins, sources=label.sources if keeps_sources else ())
    items = tuple(with_origins(item, renamed, keeps_sources) for item in term.items)
    return type(term)(items, label)


class Heap:
    """The cells of one IR function."""

    def __init__(self, emitter: Emitter, bind: Callable[[Variable, Binding], None]) -> None:
        self._emitter = emitter
        self._bind = bind
        self._by_origin: dict[int, list[Cell]] = {}
        self._iterated: list[Cell] = []
        """Those whose `__iter__` has been run ahead of a loop that is being translated."""

    def new(self, cls: type) -> Reference:
        return self._add(Members(cls, (), frozenset({new_origin()})), ())

    def contents(self, reference: Reference, look_up: Lookup = _NOW) -> Instance:
        """The fields that an instance has now."""
        cell: Cell = reference.label
        bindings = {name: look_up(field) for name, field in cell.fields.items()}
        items = {
            name: binding.term if binding.assigned is ir.TRUE else UNSET
            for name, binding in bindings.items()
            if binding
        }
        members = cell.members._replace(names=tuple(items), sources=((cell, look_up),))
        return Instance(tuple(items.values()), members)

    def write(self, reference: Reference, name: str, term: Term) -> None:
        cell: Cell = reference.label
        cls, origins = cell.owner.__name__, cell.members.origins
        if cell in self.reachable(term):
            raise CompileError(
                f"in a kernel, a {cls} cannot hold itself, even through other instances",
                hint="Keep linked data in arrays, with indices as the links.",
            )
        if any(origins & each.members.origins for each in self._iterated):
            raise CompileError(
                f"'{name}' is assigned while the __iter__ of this {cls} is under way",
                hint="Loop over tuple(...) of it.",
            )
        aliases = dict.fromkeys(each for origin in origins for each in self._by_origin[origin])
        stale = Conflict(
            f"may have been changed on line {self._emitter.span.line}, through another name for "
            f"the same {cls}",
            "Which instance a name holds depends on a branch or a loop here. Change a copy "
            f"instead: item = dataclasses.replace(item, {name}=value).",
        )
        for alias in aliases:
            if alias.binding is not None:
                self._set(alias, name, term if alias is cell else stale)

    def reachable(self, term: Term) -> list[Cell]:
        found = cells_in(term)
        for cell in found:
            found += (
                each for each in cells_in(self.contents(Reference((), cell))) if each not in found
            )
        return found

    def reaches_no_memory(self, term: Term) -> bool:
        """Whether a term holds only numbers and constants, in tuples and instances."""
        kinds = Number | Static | Tuple | Instance | Conflict
        return all(isinstance(part, kinds) for part in parts(self.opened(term)))

    def note_iteration(self, terms: Iterable[Term]) -> None:
        self._iterated += (cell for term in terms for cell in self.reachable(term))

    @contextmanager
    def iterating(self) -> Iterator[None]:
        """Until this ends, what `note_iteration` is given cannot be changed."""
        count = len(self._iterated)
        try:
            yield
        finally:
            del self._iterated[count:]

    def opened(self, term: Term, look_up: Lookup = _NOW) -> Term:
        """A term with the fields of each instance in the place of the reference to it."""
        if not self._by_origin or not cells_in(term):
            return term
        assert isinstance(term, Compound)
        whole = self.contents(term, look_up) if isinstance(term, Reference) else term
        return replace(whole, items=tuple(self.opened(item, look_up) for item in whole.items))

    def opened_binding(self, binding: Binding | None, look_up: Lookup = _NOW) -> Binding | None:
        if binding is None or (term := self.opened(binding.term, look_up)) is binding.term:
            return binding
        return binding._replace(term=term)

    def closed(self, term: Term, made: dict[object, Reference] | None = None) -> Term:
        """The reverse of `opened`, with new cells. Those `made` from the same ones are shared."""
        if not isinstance(term, Compound) or all(each <= {OUTSIDE} for each in origins_in(term)):
            return term
        made = {} if made is None else made
        if isinstance(term, Instance) and term.label.sources in made:
            return made[term.label.sources]
        if isinstance(term, Instance) and (cell := self._sole_source(term.label)):
            return Reference((), cell)
        items = tuple(self.closed(item, made) for item in term.items)
        if not isinstance(term, Instance) or term.label.origins <= {OUTSIDE}:
            return replace(term, items=items)
        reference = self._add(term.label, items)
        if term.label.sources:
            made[term.label.sources] = reference
        return reference

    def closed_binding(
        self, binding: Binding | None, made: dict[object, Reference] | None = None
    ) -> Binding | None:
        if binding is None or (term := self.closed(binding.term, made)) is binding.term:
            return binding
        return binding._replace(term=term)

    def _sole_source(self, members: Members) -> Cell | None:
        """The cell that an instance was on every path, if that one is still here."""
        cells: set[Cell] = {cell for cell, _ in members.sources}
        if len(cells) != 1 or is_gone(cell := cells.pop()):
            return None
        return cell if cell in self._by_origin.get(max(members.origins), ()) else None

    def _add(self, members: Members, items: tuple[Term, ...]) -> Reference:
        cell = Cell(members)
        self._bind(cell, Binding(NONE, self._emitter.span))
        for origin in members.origins:
            self._by_origin.setdefault(origin, []).append(cell)
        for name, item in zip(members.names, items, strict=True):
            self._set(cell, name, item)
        return Reference((), cell)

    def _set(self, cell: Cell, name: str, term: Term) -> None:
        if name not in cell.fields:
            cell.fields[name] = Field(cell, name)
        self._bind(cell.fields[name], Binding(term, self._emitter.span))
