"""Variables along branching paths, and `break`, `continue` and `return` as flags.

An arm of a branch is translated on its own, with a journal of the variables that it changes. Two
arms are then merged into one `If`, whose results are the variables that differ and are still live.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import field
from typing import NamedTuple

from gpukern import ir
from gpukern.errors import CompileError
from gpukern.frontend import limits
from gpukern.frontend.syntax.heap import Heap, cells_in, is_gone
from gpukern.frontend.syntax.variables import Binding, Variable
from gpukern.frontend.terms import Conflict, Real, Reference, leaves, parts
from gpukern.frontend.terms.emitter import Emitter, Unreachable
from gpukern.frontend.terms.merging import (
    Mismatch,
    blank,
    conform,
    disagreement,
    fill,
    generalise,
    join,
)
from gpukern.structs import dataclass
from gpukern.types import BOOL

NEXT, CONTINUE, BREAK, RETURN = 1, 2, 4, 8
"""The ways in which a thread can leave a statement, as bits."""


class Flow(NamedTuple):
    """The ways in which threads may have got here, and flags that tell them apart."""

    exits: int
    running: ir.Value
    """Whether the thread runs the next statement."""
    looping: ir.Value
    """Whether it runs the next iteration of the innermost loop."""
    not_returned: ir.Value


def flow_of(
    exits: int,
    running: ir.Value = ir.TRUE,
    looping: ir.Value = ir.TRUE,
    not_returned: ir.Value = ir.TRUE,
) -> Flow:
    """A flow in which each flag that `exits` alone decides is a constant."""

    def flag(ways: int, value: ir.Value) -> ir.Value:
        return ir.FALSE if not exits & ways else value if exits & ~ways else ir.TRUE

    return Flow(
        exits, flag(NEXT, running), flag(NEXT | CONTINUE, looping), flag(~RETURN, not_returned)
    )


RUNNING, DEAD = flow_of(NEXT), flow_of(0)


@dataclass(slots=True, eq=False)
class Arm:
    """One side of a branch: its code, the variables that it changed, and how threads leave it."""

    statements: list[ir.Statement] = field(default_factory=list)
    changes: dict[Variable, Binding | None] = field(default_factory=dict)
    flow: Flow = RUNNING
    is_loop: bool = False

    def binding(self, variable: Variable) -> Binding | None:
        return self.changes.get(variable, variable.binding)

    def conform(self, emitter: Emitter, binding: Binding | None, to: Binding) -> list[ir.Value]:
        """`conform_binding`, with the conversions at the end of this arm."""
        with emitter.nested() as conversions:
            values = conform_binding(emitter, binding, to)
        self.statements += conversions
        return values


Liveness = Callable[[int], int]
"""The variables that are needed by threads that have left in any of the given ways."""


class Paths:
    """The path that is being translated, and those that it has branched from."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        self.heap = emitter.heap = Heap(emitter, self.bind)
        self.flow = RUNNING
        self.nonlocally_assigned: list[Variable] = []
        """The variables that a call of a nested function may assign."""
        self._journal: dict[Variable, Binding | None] = {}
        self._outer: list[Arm] = []
        self._entered: list[Arm] = []

    @property
    def depth(self) -> int:
        return len(self._outer)

    def bind(self, variable: Variable, binding: Binding | None) -> None:
        self._journal.setdefault(variable, variable.binding)
        variable.binding = binding

    def forget(self, variables: Iterable[Variable]) -> None:
        for variable in variables:
            self._journal.pop(variable, None)

    def statements_since(self, code: list[ir.Statement], start: int) -> list[ir.Statement] | None:
        """What has run since a place in some code, if only branches lead from there to here."""
        current, since = self.emitter.statements, list[ir.Statement]()
        levels = list(zip(self._entered, self._outer, strict=True))
        while current is not code and levels:
            arm, outer = levels.pop()
            if arm.is_loop or arm.statements is not current:
                return None
            current, since = outer.statements, current + since
        return code[start:] + since if current is code else None

    def enter(self, arm: Arm) -> None:
        """Starts an arm, or goes on with one that was left."""
        if self.depth >= limits.NESTING:
            raise CompileError(
                f"branches and loops are nested deeper than the limit of {limits.NESTING}",
                hint="Write a list of cases as one chain of elifs, with no := in its tests.",
            )
        self._outer.append(Arm(self.emitter.statements, self._journal, self.flow))
        self._entered.append(arm)
        self.emitter.statements, self._journal = arm.statements, {}
        self._apply(arm)

    def leave(self) -> Arm:
        """Ends the current arm, and takes the variables back to what they were before it."""
        changes = {variable: variable.binding for variable in self._journal}
        arm = Arm(self.emitter.statements, changes, self.flow)
        for variable, binding in self._journal.items():
            variable.binding = binding
        self._entered.pop()
        outer = self._outer.pop()
        self.emitter.statements, self._journal = outer.statements, outer.changes
        self.flow = outer.flow
        return arm

    def arm(self, translate: Callable[[], object]) -> Arm:
        self.enter(Arm())
        try:
            translate()
        except Unreachable:
            self.flow = DEAD
        return self.leave()

    def _apply(self, arm: Arm) -> None:
        for variable, binding in arm.changes.items():
            self.bind(variable, binding)
        self.flow = arm.flow

    def merge(self, condition: ir.Value, then: Arm, otherwise: Arm, live: Liveness) -> None:
        """Emits the branch between two arms, and goes on after it."""
        if not then.flow.exits or not otherwise.flow.exits:
            self._merge_with_dead_end(condition, then, otherwise)
            return
        branch = _IfBuilder(self.emitter, self.heap, condition, then, otherwise)
        needs = live(then.flow.exits), live(otherwise.flow.exits)
        merged = {}
        for variable in then.changes | otherwise.changes:
            is_needed = bool(variable.bit & needs[0]), bool(variable.bit & needs[1])
            if any(is_needed) and not is_gone(variable):
                merged[variable] = branch.merge(variable, is_needed)
        made: dict[object, Reference] = {}
        for variable, binding in merged.items():
            self.bind(variable, self.heap.closed_binding(binding, made))
        flags = map(branch.choose, then.flow[1:], otherwise.flow[1:])
        self.flow = flow_of(then.flow.exits | otherwise.flow.exits, *flags)
        branch.emit()

    def _merge_with_dead_end(self, condition: ir.Value, then: Arm, otherwise: Arm) -> None:
        """No thread comes out of one arm, so the other needs no condition."""
        emitter = self.emitter
        dead, alive = (otherwise, then) if then.flow.exits else (then, otherwise)
        match dead.statements:
            case [ir.Op("check", (ir.FALSE, *values), _, site, span)]:
                passes = condition if alive is then else emitter.op("not", condition)
                emitter.statements.append(ir.Op("check", (passes, *values), (), site, span))
            case _:
                failing, empty = ir.Region(tuple(dead.statements)), ir.Region()
                first, second = (failing, empty) if dead is then else (empty, failing)
                emitter.statements.append(ir.If(condition, first, second, (), emitter.span))
        emitter.statements += alive.statements
        self._apply(alive)


class _IfBuilder:
    """An `If` whose results are being collected."""

    def __init__(self, emitter: Emitter, heap: Heap, condition: ir.Value, *arms: Arm) -> None:
        self.heap = heap
        self.emitter = emitter
        self.condition = condition
        self.arms = arms
        self.results: dict[tuple[ir.Value, ir.Value], ir.Value] = {}

    def choose(self, yes: ir.Value, no: ir.Value, name: str = "") -> ir.Value:
        if yes == no:
            return yes
        if yes == ir.TRUE and no == ir.FALSE:
            return self.condition
        return self.results.setdefault((yes, no), ir.Value(yes.type, name))

    def merge(self, variable: Variable, is_needed: tuple[bool, bool]) -> Binding | None:
        if not all(is_needed):
            return self._merge_one_sided(variable, is_needed.index(True))
        first, second = self._bindings(variable, *self.arms)
        template = first if first is second else join_bindings(self.emitter, first, second)
        if first is second or template is None:
            return template
        yes = self.arms[0].conform(self.emitter, first, template)
        no = self.arms[1].conform(self.emitter, second, template)
        chosen = [self.choose(*each, variable.name) for each in zip(yes, no, strict=True)]
        return fill_binding(template, chosen)

    def _bindings(self, variable: Variable, *arms: Arm) -> list[Binding | None]:
        """What a variable holds in some arms. Instances are opened, unless all have the same."""
        bindings = [arm.binding(variable) for arm in arms]
        terms = [each.term for each in bindings if each]
        places = [[cells_in(part) for part in parts(term)] for term in terms if cells_in(term)]
        is_same = len(places) == len(terms) and all(each == places[0] for each in places)
        if is_same and not any(map(is_gone, cells_in(*terms))):
            return bindings
        opened = self.heap.opened_binding
        return [opened(each, arm.binding) for each, arm in zip(bindings, arms, strict=True)]

    def _merge_one_sided(self, variable: Variable, side: int) -> Binding | None:
        """The threads of the other arm never read the variable, so any value does for them."""
        (binding,) = self._bindings(variable, self.arms[side])
        unused = self.arms[1 - side].binding(variable)
        if binding is None or binding is variable.binding:
            return binding
        fillers = self.arms[1 - side].conform(self.emitter, None, binding)
        match binding.term, unused:
            case Real(value), Binding(Real(unchanged)) if value.type is unchanged.type:
                fillers[0] = unchanged  # so that a loop's `if c: x += 1` stays a conditional update
        values = binding_leaves(binding)
        sides = (fillers, values) if side else (values, fillers)
        chosen = [
            value if isinstance(value, ir.Constant) else self.choose(yes, no, variable.name)
            for value, yes, no in zip(values, *sides, strict=True)
        ]
        return fill_binding(binding, chosen)

    def emit(self) -> None:
        emitter, (then, otherwise) = self.emitter, self.arms
        if not then.statements and not otherwise.statements:
            for choices, result in self.results.items():
                if choices == (ir.FALSE, ir.TRUE):
                    emitter.define("not", (self.condition,), result, None)
                else:
                    emitter.define("select", (self.condition, *choices), result, None)
            return
        first, second = (
            ir.Region(tuple(arm.statements), tuple(choices[side] for choices in self.results))
            for side, arm in enumerate(self.arms)
        )
        results = tuple(self.results.values())
        emitter.statements.append(ir.If(self.condition, first, second, results, emitter.span))


def join_bindings(emitter: Emitter, left: Binding | None, right: Binding | None) -> Binding | None:
    """The template of a variable that is bound in either way. `None` is for an unassigned one."""
    if left is None or right is None:
        only = left or right
        return only and Binding(generalise(emitter, only.term), only.span, ir.Value(BOOL))
    for binding in (left, right):
        if isinstance(binding.term, Conflict):
            return Binding(binding.term, binding.span)
    try:
        term = join(emitter, left.term, right.term)
    except Mismatch as mismatch:
        lines = left.span.line, right.span.line
        return Binding(disagreement(left.term, right.term, mismatch, lines), left.span)
    is_assigned = left.assigned is ir.TRUE and right.assigned is ir.TRUE
    return Binding(term, left.span, ir.TRUE if is_assigned else ir.Value(BOOL))


def binding_leaves(binding: Binding) -> list[ir.Value]:
    return leaves(binding.term) + ([] if binding.assigned is ir.TRUE else [binding.assigned])


def conform_binding(emitter: Emitter, binding: Binding | None, template: Binding) -> list[ir.Value]:
    """A value for each of the template's `binding_leaves`."""
    if binding is None:
        values = blank(emitter, template.term)
    else:
        span, emitter.span = emitter.span, binding.span
        values = conform(emitter, binding.term, template.term)
        emitter.span = span
    if template.assigned is not ir.TRUE:
        values.append(binding.assigned if binding else ir.FALSE)
    return values


def fill_binding(template: Binding, values: list[ir.Value]) -> Binding:
    assigned = ir.TRUE if template.assigned is ir.TRUE else values[-1]
    return Binding(fill(template.term, values), template.span, assigned)
