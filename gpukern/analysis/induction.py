"""Finds a loop's induction variables: those to which every round adds the same step."""

from __future__ import annotations

from gpukern.analysis.dependence import Dependences
from gpukern.ir import TRUE, Constant, Loop, Op, Region, Value, constant, walk
from gpukern.ir.ops import PURE


def variables_of(loop: Loop) -> tuple[Value, ...]:
    """The values that a loop itself changes from round to round."""
    return (loop.counter.index, *loop.carried) if loop.counter else loop.carried


def defined_in(loop: Loop) -> set[Value]:
    """Every value that a loop's regions define, and its own variables."""
    defined = set(variables_of(loop))
    for statement in walk(loop.test, loop.body):
        defined.update(statement.results)
        if isinstance(statement, Loop):
            defined.update(variables_of(statement))
    return defined


def changing_values(loop: Loop) -> set[Value]:
    """All that a loop defines, except by pure ops which could as well run before it."""
    changing = set(variables_of(loop))
    for statement in (*loop.test.statements, *loop.body.statements):
        if not isinstance(statement, Op):
            changing.update(x for each in walk(Region((statement,))) for x in each.results)
        elif statement.name not in PURE or not changing.isdisjoint(statement.operands):
            changing.update(statement.results)
    return changing


def induction_steps(loop: Loop, dependences: Dependences) -> dict[Value, Value]:
    """Each induction variable, the counter's index among them, with its step."""
    steps = {loop.counter.index: loop.counter.step} if loop.counter else {}
    changing = changing_values(loop)
    for variable, following in zip(loop.carried, loop.body.yields, strict=True):
        match dependences.ops.get(following):
            case Op("add", (x, y)) if variable in (x, y) and not {x, y} <= changing:
                steps[variable] = y if x is variable else x
            case Op("sub", (x, Constant() as y)) if x is variable:
                steps[variable] = constant(y.scalar, -y.value)
    return steps


def constant_indices(loop: Loop) -> range | None:
    """The values of a loop's counter, if they are constants and it takes them all."""
    if (counter := loop.counter) is None or loop.test.yields != (TRUE,):
        return None
    match counter.start, counter.stop, counter.step:
        case Constant(value=start), Constant(value=stop), Constant(value=step) if step:
            return range(start, stop, step)
    return None
