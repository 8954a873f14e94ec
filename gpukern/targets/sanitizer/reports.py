"""The wording of the sanitizer's reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpukern.errors import SanitizerError, Span
from gpukern.targets.sanitizer.threads import Geometry
from gpukern.types import Space

_SPACES = {Space.GLOBAL: "global", Space.SHARED: "shared", Space.PRIVATE: "local"}


@dataclass(frozen=True)
class Party:
    """A thread, by its number in the launch, what it does, and where: the outermost call first."""

    thread: int
    action: str
    spans: tuple[Span, ...]


def race(
    geometry: Geometry, element: str, space: Space, first: Party, second: Party
) -> SanitizerError:
    if first.thread // geometry.block_size == second.thread // geometry.block_size:
        hint = "Put gk.syncthreads() between the two, or use gk.atomic for both."
    else:
        hint = "No barrier orders these threads: use gk.atomic for both, or a second launch."
    headline = f"race on {element} in {_SPACES[space]} memory"
    return _report(geometry, "race", headline, [first, second], hint)


def uninitialized_element(
    geometry: Geometry, element: str, space: Space, reader: Party
) -> SanitizerError:
    headline = f"{element} in {_SPACES[space]} memory is read before it is written"
    hint = f"A {_SPACES[space]} array starts uninitialised: fill it first."
    if space is Space.SHARED:
        hint += " If another thread does, wait for it with gk.syncthreads()."
    return _report(geometry, "uninitialized", headline, [reader], hint)


def uninitialized_variable(geometry: Geometry, name: str, reader: Party) -> SanitizerError:
    headline = f"'{name}' is read before it is assigned"
    return _report(geometry, "uninitialized", headline, [reader], "Give it a value on every path.")


def barrier(geometry: Geometry, first: Party, second: Party, same: bool) -> SanitizerError:
    where = "in different iterations of a barrier" if same else "at different barriers"
    hint = "Every thread that has not returned must reach the same barrier in the same iteration."
    return _report(geometry, "barrier", f"threads of one block wait {where}", [first, second], hint)


def split_warp(geometry: Geometry, at_barrier: Party, at_warp_op: Party) -> SanitizerError:
    headline = "lanes of one warp wait for each other, at a barrier and at a warp operation"
    hint = "Move the barrier out of the branch, or make the threads that skip it return."
    return _report(geometry, "barrier", headline, [at_barrier, at_warp_op], hint)


def deadlock(geometry: Geometry, parties: Sequence[Party], blocks_left: bool) -> SanitizerError:
    headline = "deadlock: no running thread can go on"
    hint = "A loop waits for a change that no thread will make."
    if blocks_left:
        hint += " Later blocks cannot make it: they start only when these have finished."
    return _report(geometry, "deadlock", headline, parties, hint)


def _report(
    geometry: Geometry, kind: str, headline: str, parties: Sequence[Party], hint: str
) -> SanitizerError:
    lines = [headline]
    for party in parties:
        lines.append(f"{geometry.describe(party.thread)} {party.action}:")
        lines += (span.excerpt() for span in party.spans)
    linenos = [party.spans[-1].line for party in parties]
    error = SanitizerError("\n".join([*lines, hint]), kind, linenos)
    error.filename, error.lineno = parties[-1].spans[-1].filename, linenos[-1]
    error.block, error.thread = geometry.locate(parties[-1].thread)
    return error
