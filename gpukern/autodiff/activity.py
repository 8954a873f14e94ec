"""Which values and which memory may depend on a kernel's active arguments.

The analysis ignores the order of statements. An array, its views, and the arrays that a branch or a
loop may put in its place are one *memory*, which is active as a whole: each of them has a shadow,
and every store of a float to them must update it, whether or not that float is active.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from gpukern.autodiff import rules, tile_rules
from gpukern.autodiff.rules import is_float
from gpukern.errors import CompileError, InternalError
from gpukern.ir import Function, If, Loop, Op, Statement, Value, walk, walk_ops
from gpukern.ir.ops import ALL_ACCESSES, ARRAYS, ATOMICS, COLLECTIVES
from gpukern.types import Array, Element, Record, Scalar, holds_floats, scalars_in

DYNAMIC_SHARED = "the dynamic shared block"
_WAY_OUT = "If it needs none, pass the data through gk.stop_gradient(x)."

_Graph = Mapping[Hashable, Sequence[Hashable]]


class Activity:
    """The analysis of a function without calls or temporaries.

    `seeds` are the active parameters, and each of `overlaps` holds some that may share memory.
    """

    def __init__(
        self, function: Function, seeds: Iterable[Value], overlaps: Iterable[Sequence[Value]] = ()
    ) -> None:
        self.function = function
        self._given = seeds, overlaps = list(seeds), list(overlaps)
        self._leaders: dict[Hashable, Hashable] = {}
        self._join_memories(overlaps)
        forward, backward = defaultdict(list), defaultdict(list)
        for statement in walk(function.body):
            for source, target in self.flows(statement):
                forward[source].append(target)
                backward[target].append(source)
        self._active = reached(forward, map(self.memory, seeds))
        outputs = (self.memory(each) for each in function.parameters if _is_array(each))
        self._useful = reached(backward, outputs)

    def again(self, function: Function) -> Activity:
        """That of a rewritten function, which has the same parameters."""
        return Activity(function, *self._given)

    def memory(self, value: Hashable) -> Hashable:
        """What stands for an array's memory: the same object for all the arrays that are in it."""
        while value in self._leaders:
            value = self._leaders[value]
        return value

    def is_active(self, value: Value) -> bool:
        """Whether a float may have a derivative, or whether an array has a shadow."""
        return self.memory(value) in self._active

    def is_useful(self, value: Value) -> bool:
        """Whether a value is active, and its derivative may reach an argument's memory."""
        return self.is_active(value) and self.memory(value) in self._useful

    def is_shadowed(self, op: Op) -> bool:
        """Whether an op accesses a float in active memory."""
        return op.name in ALL_ACCESSES and self.is_active(op.operands[0]) and _accesses_float(op)

    def refuse_what_has_no_derivative(self) -> None:
        ops = list(walk_ops(self.function.body))
        for op in ops:
            if op.name == "atomic_exch" and self._is_lock(op, ops):
                raise CompileError(
                    "this atomic operation's tangent depends on the order of the threads, and "
                    "cannot be differentiated again",
                    op.span,
                    "Use gk.jvp of gk.grad, or gk.block.max or gk.block.cumsum in its place.",
                )
            if op.name == "bitcast" and self.is_active(op.operands[0]):
                raise view_of_bits(op)
            if op.name in ("reinterpret", "field") and self._shows_bits(op):
                raise view_of_bits(op)
            if not self.is_shadowed(op):
                continue
            if op.name in ("atomic_cas", "atomic_exch"):
                raise CompileError(
                    f"gk.{op.name.replace('_', '.')} has no derivative, and this array needs one",
                    op.span,
                    f"Use gk.atomic.add or a plain store. {_WAY_OUT}",
                )

    def _is_lock(self, exchange: Op, ops: Sequence[Op]) -> bool:
        """Whether it is forward mode's own, on a shadow that is active."""
        has_fence = any(op.name == "fence" and op.span == exchange.span for op in ops)
        return has_fence and self.is_shadowed(exchange)

    def is_observed(self, op: Op) -> bool:
        """Whether an op is an atomic whose result has a derivative that matters."""
        return op.name in ATOMICS and any(map(self.is_useful, op.results))

    def _shows_bits(self, view: Op) -> bool:
        """Whether a view of active memory lets a float's bytes be used as something else."""
        memory = self.memory(view.value)
        if memory not in self._active:
            return False
        old, new = element_of(view.operands[0]), element_of(view.value)
        if view.name == "field":
            return isinstance(old, Record) and _is_union(old)
        kinds = scalars_in(old) | scalars_in(new)
        if old == new or len(kinds) == 1 or not any(kind.is_float for kind in kinds):
            return False
        if memory == self.memory(DYNAMIC_SHARED):  # `dynamic_memory` checks it at run time.
            return False
        accesses = (op for op in walk_ops(self.function.body) if op.name in ALL_ACCESSES)
        users = *self.function.parameters, *(op.operands[0] for op in accesses)
        return len({element_of(each) for each in users if self.memory(each) == memory}) > 1

    def _join_memories(self, overlaps: Iterable[Sequence[Value]]) -> None:
        groups: list[Sequence[Hashable]] = [*overlaps]
        for statement in walk(self.function.body):
            if not isinstance(statement, Op):
                groups += (pair for pair in _merges(statement) if _is_array(pair[0]))
            elif statement.name == "allocate":
                allocation = statement.allocation
                owner = DYNAMIC_SHARED if allocation.shape is None else allocation
                groups.append((owner, statement.value))
            elif any(map(_is_array, statement.results)):
                groups.append((*filter(_is_array, statement.operands), statement.value))
        for group in groups:
            first, *others = dict.fromkeys(map(self.memory, group))
            self._leaders.update(dict.fromkeys(others, first))

    def flows(self, statement: Statement) -> Iterator[tuple[Hashable, Hashable]]:
        """The floats and the memories between which a statement passes derivatives."""
        if not isinstance(statement, Op):
            yield from (pair for pair in _merges(statement) if is_float(pair[0]))
            return
        op, results = statement, list(filter(is_float, statement.results))
        if op.name in ALL_ACCESSES:
            memory = self.memory(op.operands[0])
            yield from ((value, memory) for value in op.operands[1:] if is_float(value))
            yield from ((memory, result) for result in results)
        elif op.name in rules.DIFFERENTIABLE or op.name in tile_rules.DIFFERENTIABLE:
            yield from itertools.product(rules.sources(op), results)
        elif op.name in COLLECTIVES:
            yield from itertools.product(op.operands[:1], results)
        elif results and op.name not in (*rules.CONSTANT, *ARRAYS, "bitcast"):
            raise InternalError(f"{op.name} has no derivative rule")


def view_of_bits(op: Op) -> CompileError:
    return CompileError(
        "a view of a float's bits has no derivative, and this data needs one",
        op.span,
        f"Give the helper that does this a rule, with @gk.custom_jvp. {_WAY_OUT}",
    )


def element_of(array: Value) -> Element:
    assert isinstance(array.type, Array)
    return array.type.element


def kind_of(access: Op) -> str:
    """The name of the op that does to one element what an access does to each."""
    return access.name.removeprefix("tile_")


def _is_array(value: Value) -> bool:
    return isinstance(value.type, Array)


def _accesses_float(op: Op) -> bool:
    element = element_of(op.operands[0])
    return isinstance(element, Scalar) and element.is_float


def _is_union(record: Record) -> bool:
    """Whether some bytes belong both to a field of floats and to one of another type."""
    for first, second in itertools.permutations(record.fields, 2):
        end = first.offset + first.element.itemsize * math.prod(first.shape)
        has_floats = holds_floats(first.element) or holds_floats(second.element)
        is_mixed = has_floats and len(scalars_in(first.element) | scalars_in(second.element)) > 1
        if first.offset <= second.offset < end and is_mixed:
            return True
    return False


def _merges(statement: Statement) -> Iterator[tuple[Value, Value]]:
    """Each value that an `if` or a loop hands on, with the one that receives it."""
    if isinstance(statement, If):
        for arm in statement.then, statement.otherwise:
            yield from zip(arm.yields, statement.results, strict=True)
    elif isinstance(statement, Loop):
        yield from zip(statement.initial, statement.carried, strict=True)
        yield from zip(statement.body.yields, statement.carried, strict=True)
        yield from zip(statement.carried, statement.results, strict=True)


def reached(graph: _Graph, starts: Iterable[Hashable]) -> set[Hashable]:
    found: set[Hashable] = set()
    pending = list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += graph.get(node, ())
    return found
