"""Gathers what a target must know about a finished function: its parameters, arrays and sites."""

from __future__ import annotations

import re

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import written_origins
from gpukern.errors import Triple
from gpukern.ir import Function, Kernel, Parameter, Site, Value, walk_ops
from gpukern.ir.nodes import parameters_of, with_callees
from gpukern.ir.ops import ATOMICS, COLLECTIVES
from gpukern.signature import Word
from gpukern.types import Pointer, Space

_GLOBAL = Pointer(Space.GLOBAL)


def entry_name(function: Function) -> str:
    """A name that every assembler takes, and that no C function or keyword has."""
    return "gk_" + re.sub(r"[^A-Za-z0-9]+", "_", function.name).strip("_")[:64]


def read_only_pointers(function: Function) -> frozenset[Value]:
    pointers = {each for each in parameters_of(function) if each.type == _GLOBAL}
    return frozenset(pointers - written_origins(function, Dependences(function)))


def assemble(
    function: Function,
    block: Triple | None,
    read_only: frozenset[Value],
    disjoint: bool,
    spins: bool,
) -> Kernel:
    ops = list(walk_ops(*(each.body for each in with_callees(function))))
    parameters = parameters_of(function)
    pointers = {each for each in parameters if each.type == _GLOBAL}
    sites = [op.attribute for op in ops if op.name in ("check", "index", "report")]
    if sites:
        parameters.append(Parameter(_GLOBAL, "mailbox", Word.MAILBOX))
    parameters.sort(key=lambda each: -1 if each.word is None else each.word)
    # `noalias` would let LLVM carry a value past the point where another thread changes it.
    communicates = any(
        op.name in ATOMICS or op.name in COLLECTIVES or op.name == "fence" for op in ops
    )
    exclusive = pointers & read_only if communicates else pointers
    return Kernel(
        function=Function(entry_name(function), tuple(parameters), function.body, function.span),
        block=block,
        sites=tuple(dict.fromkeys(site for site in sites if isinstance(site, Site))),
        allocations=tuple(dict.fromkeys(op.allocation for op in ops if op.name == "allocate")),
        read_only=frozenset(pointers & read_only),
        exclusive=frozenset(exclusive if disjoint else ()),
        spins=spins,
        disjoint=disjoint,
    )
