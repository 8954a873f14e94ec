"""Structured control flow as LLVM blocks and phis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpukern.lowering.text import Body, Operand

Arm = Callable[[], Sequence[Operand] | None]


def emit_if(
    body: Body, condition: Operand, then: Arm, otherwise: Arm = tuple, likely: bool = False
) -> list[Operand]:
    """Emits both arms, and gives the operands of the one that ran."""
    labels, join = (body.fresh("then"), body.fresh("else")), body.fresh("join")
    body.branch(condition, *labels, likely=likely)
    paths = []
    for label, arm in zip(labels, (then, otherwise), strict=True):
        body.start(label)
        operands = arm() or ()
        paths.append((body.label, operands))
        body.jump(join)
    body.start(join)
    return body.merge(paths)


def emit_loop(
    body: Body,
    initial: Sequence[Operand],
    test: Callable[[list[Operand]], Operand],
    step: Callable[[list[Operand]], Sequence[Operand]],
) -> list[Operand]:
    """Emits `while test(state): state = step(state)`, and gives the last state."""
    head, inside, done = body.fresh("loop"), body.fresh("body"), body.fresh("done")
    before = body.label
    body.jump(head)
    body.start(head)
    phis = [body.phi(operand) for operand in initial]
    state = [phi.result for phi in phis]
    body.branch(test(state), inside, done)
    body.start(inside)
    for phi, first, following in zip(phis, initial, step(state), strict=True):
        phi.add(first, before)
        phi.add(following, body.label)
    body.jump(head)
    body.start(done)
    return state


def emit_range(
    body: Body, start: Operand, stop: Operand, step: int, each: Callable[[Operand], object]
) -> None:
    """Emits `for index in range(start, stop, step): each(index)`, for a positive step."""

    def advance(state: list[Operand]) -> list[Operand]:
        each(state[0])
        return [body.binary("add nsw", state[0], start.like(step))]

    emit_loop(body, [start], lambda state: body.compare("slt", state[0], stop), advance)
