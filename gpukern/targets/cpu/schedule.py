"""Splits a kernel at its barriers into steps that one OS thread takes for a whole block.

Between barriers comes a `Sweep`, a loop over the block's gangs. A value that a later sweep needs is
computed once for the block if it is *common* (the same in all threads), rematerialised if that is
cheap, and otherwise spilled to a *slot*, which has room for every gang.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import field

from gpukern.analysis.effects import nested_effects
from gpukern.analysis.uniformity import classify, whole_block
from gpukern.ir import Constant, Effect, Function, If, Loop, Op, Parameter, Region, Statement, Value
from gpukern.ir.nodes import uses_of, walk, walk_ops
from gpukern.ir.ops import COSTLY, OPS, PURE
from gpukern.structs import dataclass
from gpukern.types import Pointer, Space

_MAX_RECOMPUTED = 12


@dataclass(eq=False)
class Sweep:
    statements: list[Statement] = field(default_factory=list)
    loads: list[tuple[Value, Value]] = field(default_factory=list)
    """Each value that the sweep starts by reading, and its slot."""
    stores: list[tuple[Value, Value]] = field(default_factory=list)
    """Each value that the sweep ends by writing, and its slot."""
    counted: Value | None = None
    """A bool to count across the block: for the step that follows, which needs it."""
    bound: tuple[Value, int] | None = None
    """Set if only the threads with `threadIdx.x < value + int` do anything."""

    @property
    def can_regroup_threads(self) -> bool:
        """Whether gangs may be narrower here: it has no slot, warp op or private array."""
        private = Pointer(Space.PRIVATE)
        return not (self.loads or self.stores) and not any(
            OPS[op.name].effect is Effect.WARP or any(x.type == private for x in op.operands)
            for op in walk_ops(Region(tuple(self.statements)))
        )


@dataclass(frozen=True)
class Branch:
    condition: Value | None
    """`None`, here and for a loop, stands for whether the sweep before it counted any."""
    then: Sequence[Step]
    otherwise: Sequence[Step]


@dataclass(frozen=True)
class Repeat:
    """A loop of the whole block. Of its carried values, only those at `common` are not in slots."""

    loop: Loop
    common: Sequence[int]
    test: Sequence[Step]
    condition: Value | None
    body: Sequence[Step]


Step = Op | Sweep | Branch | Repeat
"""An `Op` is run once for the block."""


@dataclass(frozen=True)
class Schedule:
    steps: Sequence[Step]
    slots: Sequence[Value]
    """The values after which slots are named."""

    @property
    def only_sweep(self) -> Sweep | None:
        """The whole kernel, if it is one sweep."""
        first = self.steps[0] if len(self.steps) == 1 else None
        return first if isinstance(first, Sweep) else None


def schedule(function: Function) -> Schedule:
    effects = nested_effects(function.body)
    if not any(Effect.BLOCK in effects[each] for each in function.body.statements):
        return Schedule([Sweep(list(function.body.statements))], ())
    splitter = _Splitter(function, effects)
    steps = splitter.region(function.body)
    for sweep in splitter.sweeps:  # only now is it known what each must store
        sweep.bound = splitter.find_bound(sweep)
    return Schedule(steps, list(dict.fromkeys(splitter.slots.values())))


class _Splitter:
    def __init__(self, function: Function, effects: dict[Statement, frozenset[Effect]]) -> None:
        self.effects = effects
        # Only arithmetic can be common: a load, or the result of a branch, needs its sweep.
        self.patterns = classify(function, whole_block(lambda op: False, merges_vary=True))
        self.common: set[Value] = set()
        self.recomputable: dict[Value, list[Op]] = {}
        self.defining_sweeps: dict[Value, Sweep] = {}
        self.slots: dict[Value, Value] = {}
        """For each spilled value, the value after which its slot is named."""
        self.sweeps: list[Sweep] = []

    def is_common(self, value: Value) -> bool:
        return value in self.common or isinstance(value, Constant | Parameter)

    def if_common(self, value: Value) -> Value | None:
        return value if self.is_common(value) else None

    def region(
        self,
        region: Region,
        targets: Iterable[tuple[Value, Value]] = (),
        tested: Sequence[Value] = (),
    ) -> list[Step]:
        """The steps of a region. The last stores each `(value, slot)` of `targets`.

        `tested` holds the condition of the step that follows, if there is one.
        """
        steps: list[Step] = []
        sweep = Sweep()
        for statement in region.statements:
            if Effect.BLOCK not in self.effects[statement]:
                self.place(statement, steps, sweep)
                continue
            self.cut(statement, steps, sweep)
            sweep = Sweep()
        sweep.stores += targets
        self.close(sweep, steps, tested)
        return steps

    def place(self, statement: Statement, steps: list[Step], sweep: Sweep) -> None:
        """Makes a statement without barriers common, recomputable, or part of the sweep."""
        if isinstance(statement, Op) and statement.name in PURE:
            if self.patterns.is_uniform(statement.value) and all(
                map(self.is_common, statement.operands)
            ):
                self.common.add(statement.value)
                steps.append(statement)
                return
            own = [value for value in statement.operands if not self.is_common(value)]
            if statement.name not in COSTLY and all(value in self.recomputable for value in own):
                chain = dict.fromkeys(op for value in own for op in self.recomputable[value])
                if len(chain) < _MAX_RECOMPUTED:
                    self.recomputable[statement.value] = [*chain, statement]
                    return
        sweep.statements.append(statement)
        self.defining_sweeps.update(dict.fromkeys(statement.results, sweep))

    def cut(self, statement: Statement, steps: list[Step], sweep: Sweep) -> None:
        """Ends the sweep at a statement that holds a barrier, and adds that statement's steps."""
        match statement:
            case Op():  # `barrier`, or `barrier_count`, which has a result
                sweep.counted = statement.operands[0] if statement.results else None
                self.close(sweep, steps)
                if statement.results:
                    self.common.add(statement.value)
                    steps.append(statement)
            case If(condition, then, otherwise, results):
                self.close(sweep, steps, [condition])
                arms = (
                    self.region(arm, zip(arm.yields, results, strict=True))
                    for arm in (then, otherwise)
                )
                steps.append(Branch(self.if_common(condition), *arms))
                self.slots.update(zip(results, results, strict=True))
            case Loop(_, initial, carried, test, body, results):
                common = [n for n, value in enumerate(carried) if self.patterns.is_uniform(value)]
                per_thread = [n for n in range(len(carried)) if n not in common]
                for n in common:
                    self.common |= {carried[n], results[n]}
                for n in per_thread:
                    self.slots[carried[n]] = self.slots[results[n]] = carried[n]
                    sweep.stores.append((initial[n], carried[n]))
                self.close(sweep, steps)
                tests = self.region(test, tested=test.yields)
                rounds = self.region(body, ((body.yields[n], carried[n]) for n in per_thread))
                steps.append(
                    Repeat(statement, common, tests, self.if_common(test.yields[0]), rounds)
                )

    def close(self, sweep: Sweep, steps: list[Step], tested: Sequence[Value] = ()) -> None:
        """Adds a finished sweep to `steps`, with the loads and recomputation that it needs.

        For each load, it adds a store to the earlier sweep that defines the value.
        """
        for value in tested:
            if not self.is_common(value):  # all threads agree on it, so a nonzero count means true
                sweep.counted = value
        needed = [value for value, _ in sweep.stores] + ([sweep.counted] if sweep.counted else [])
        needed += (x for each in walk(Region(tuple(sweep.statements))) for x in uses_of(each))
        recomputed: dict[Op, None] = {}
        for value in dict.fromkeys(needed):
            source = self.defining_sweeps.get(value)
            if value in self.recomputable:
                recomputed.update(dict.fromkeys(self.recomputable[value]))
            elif source is not sweep and (source or value in self.slots):
                if source and value not in self.slots:
                    source.stores.append((value, value))
                    self.slots[value] = value
                sweep.loads.append((value, self.slots[value]))
        if sweep.statements or sweep.stores or sweep.counted:
            sweep.statements[:0] = recomputed
            steps.append(sweep)
            self.sweeps.append(sweep)

    def find_bound(self, sweep: Sweep) -> tuple[Value, int] | None:
        """The `bound` of a sweep that only acts if `threadIdx.x` is `<`, `<=` or `==` a value."""
        if not sweep.statements:
            return None
        *before, last = sweep.statements
        ops = {each.value: each for each in before if isinstance(each, Op) and each.name in PURE}
        if len(ops) < len(before) or sweep.stores or sweep.counted:
            return None
        if not isinstance(last, If) or last.otherwise.statements:
            return None
        match ops.get(last.condition):
            case Op("lt" | "le" | "eq" as name, (index, bound)) if self.is_common(bound):
                if (op := ops.get(index)) and (op.name, op.attribute) == ("thread_index", 0):
                    return bound, int(name != "lt")
        return None
