"""The wording of the sanitizer's reports."""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.errors import SanitizerError, Span
from gpukern.structs import dataclass
from gpukern.targets.sanitizer.threads import ThreadSpace
from gpukern.types import Space

_SPACES = {Space.GLOBAL: "global", Space.SHARED: "shared", Space.PRIVATE: "local"}


@dataclass(frozen=True)
class Participant:
    """A thread, by its number in the launch, what it does, and where: the outermost call first."""

    thread: int
    action: str
    spans: tuple[Span, ...]


def race(
    geometry: ThreadSpace, element: str, space: Space, first: Participant, second: Participant
) -> SanitizerError:
    if first.thread // geometry.block_size == second.thread // geometry.block_size:
        hint = "Put gk.syncthreads() between the two, or use gk.atomic for both."
    else:
        hint = "No barrier orders these threads: use gk.atomic for both, or a second launch."
    headline = f"race on {element} in {_SPACES[space]} memory"
    return _report(geometry, "race", headline, [first, second], hint)


def uninitialized_element(
    geometry: ThreadSpace, element: str, space: Space, reader: Participant
) -> SanitizerError:
    headline = f"{element} in {_SPACES[space]} memory is read before it is written"
    hint = f"A {_SPACES[space]} array starts uninitialised: fill it first."
    if space is Space.SHARED:
        hint += " If another thread does, wait for it with gk.syncthreads()."
    return _report(geometry, "uninitialized", headline, [reader], hint)


def uninitialized_variable(geometry: ThreadSpace, name: str, reader: Participant) -> SanitizerError:
    headline = f"'{name}' is read before it is assigned"
    return _report(geometry, "uninitialized", headline, [reader], "Give it a value on every path.")


def barrier(
    geometry: ThreadSpace, first: Participant, second: Participant, same: bool
) -> SanitizerError:
    where = "in different iterations of a barrier" if same else "at different barriers"
    hint = "Every thread that has not returned must reach the same barrier in the same iteration."
    return _report(geometry, "barrier", f"threads of one block wait {where}", [first, second], hint)


def split_warp(
    geometry: ThreadSpace, at_barrier: Participant, at_warp_op: Participant
) -> SanitizerError:
    headline = "lanes of one warp wait for each other, at a barrier and at a warp operation"
    hint = "Move the barrier out of the branch, or make the threads that skip it return."
    return _report(geometry, "barrier", headline, [at_barrier, at_warp_op], hint)


def deadlock(
    geometry: ThreadSpace, participants: Sequence[Participant], blocks_left: bool
) -> SanitizerError:
    headline = "deadlock: no running thread can go on"
    hint = "A loop waits for a change that no thread will make."
    if blocks_left:
        hint += " Later blocks cannot make it: they start only when these have finished."
    return _report(geometry, "deadlock", headline, participants, hint)


def _report(
    geometry: ThreadSpace, kind: str, headline: str, participants: Sequence[Participant], hint: str
) -> SanitizerError:
    lines = [headline]
    for participant in participants:
        lines.append(f"{geometry.describe(participant.thread)} {participant.action}:")
        lines += (span.excerpt() for span in participant.spans)
    linenos = [participant.spans[-1].line for participant in participants]
    error = SanitizerError("\n".join([*lines, hint]), kind, linenos)
    error.filename, error.lineno = participants[-1].spans[-1].filename, linenos[-1]
    error.block, error.thread = geometry.locate(participants[-1].thread)
    return error
