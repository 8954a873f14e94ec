"""Leaves every array a view of one known parameter or allocation, which is its *root*.

Reverse mode can then store any value that control flow passes on, since all of those are numbers.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.launch import Launch
from gpukern.autodiff.activity import element_of
from gpukern.ir import (
    FALSE,
    ONE,
    ZERO,
    Allocation,
    Constant,
    Function,
    Loop,
    Op,
    Region,
    Value,
    walk,
    walk_ops,
)
from gpukern.ir.builder import blank_view
from gpukern.ir.ops import TILE_ACCESSES
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.flatten import Flattener, may_misalign
from gpukern.passes.promote import keep_in_registers, small_arrays
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import INT64, Array, Field

_FAR = Constant(INT64, 1 << 48)


def promote_small_arrays(function: Function) -> Function:
    """Turns into numbers the local arrays and the tables that the later passes would."""
    dependences = Dependences(function)
    tiled = (op.operands[0] for op in walk_ops(function.body) if op.name in TILE_ACCESSES)
    staying = dependences.origins([*_merged_arrays(function), *tiled])
    wanted = small_arrays(function)
    wanted -= {op.allocation for each in staying if (op := dependences.ops.get(each))}
    while wanted:
        promoted = remove_dead_code(
            keep_in_registers(_OwnFlattener(function, wanted).run(function))
        )
        if not (left := wanted & small_arrays(promoted)):
            return promoted
        wanted -= left
    return function


def _merged_arrays(function: Function) -> list[Value]:
    merges = (x for x in walk(function.body) if not isinstance(x, Op) or x.name == "select")
    return [value for each in merges for value in each.results if isinstance(value.type, Array)]


class _OwnFlattener(Flattener):
    """Flattens some allocations, of which no branch or loop passes on a view."""

    def __init__(self, function: Function, wanted: Container[Allocation]) -> None:
        super().__init__(function, None, Launch(), False)
        self.wanted = wanted

    def spread(self, values: Iterable[Value]) -> list[Value]:
        return [self.get(each) for each in values]

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        Rewriter.bind(self, old, new)

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        is_flat = [each in self.views for each in op.operands if isinstance(each.type, Array)]
        if op.name == "allocate":
            is_flat = [op.allocation in self.wanted]
        if not any(is_flat):
            return self.copy(op, operands)
        if not all(is_flat):
            return FALSE if op.name == "may_share" else _FAR
        return super().visit_op(op, operands)


def resolve_arrays(function: Function) -> Function:
    """An array that is chosen at run time becomes the number of its root, and where it lies there.

    Each allocation is made once, at the start.
    """
    return _Resolver(function).run(function)


class _Choice(NamedTuple):
    which: Value
    views: dict[int, Value]
    """What the array is, for each root that `which` may name."""


class _Resolver(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.dependences = Dependences(function)
        self.is_aligned = not any(map(may_misalign, walk_ops(function.body)))
        self.roots: list[Value] = []
        self.numbers: dict[Value, int] = {}
        self.choices: dict[Value, _Choice] = {}

    def visit_function(self, function: Function) -> Sequence[Value]:
        for parameter in function.parameters:
            if isinstance(parameter.type, Array):
                self.add_root(parameter, parameter)
        made: dict[Allocation, Value] = {}
        for op in walk_ops(function.body):
            if op.name == "allocate":
                if op.allocation not in made:
                    root = Value(op.value.type, op.allocation.name)
                    made[op.allocation] = self.define("allocate", (), root, op.allocation)
                self.add_root(op.value, made[op.allocation])
        return self.splice(function.body)

    def add_root(self, old: Value, root: Value) -> None:
        if root not in self.roots:
            self.roots.append(root)
        number = self.numbers[old] = self.roots.index(root)
        self.choices[old] = _Choice(Constant(INT64, number), {number: root})

    # Merges

    def options(self, merge: Value) -> dict[int, bool]:
        """The roots that an array may have, each with whether it can only be the whole of that."""
        arrays = self.dependences.behind([merge], lambda each: isinstance(each.type, Array))
        ops = (self.dependences.ops.get(each) for each in arrays)
        views = [op.value for op in ops if op and op.name not in ("allocate", "select")]
        viewed = {self.numbers[each] for each in self.dependences.origins(views)}
        numbers = sorted({self.numbers[each] for each in self.dependences.origins([merge])})
        return {number: number not in viewed for number in numbers}

    def origin(self, number: int, merge: Value) -> Value:
        """An element of a merged array's type, from which its place in a root is measured."""
        assert isinstance(merge.type, Array)
        type = dataclasses.replace(merge.type, ndim=0)
        first = blank_view(self, self.roots[number], type)
        if self.is_aligned:
            return first
        return self.op("field", first, type=type, attribute=Field("", element_of(merge), 1))

    def describe(self, values: Sequence[Value], merges: Sequence[Value]) -> list[Value]:
        numbers: list[Value] = []
        for value, merge in zip(values, merges, strict=True):
            if not isinstance(merge.type, Array):
                numbers.append(self.get(value))
                continue
            choice, axes = self.choices[value], range(merge.type.ndim)
            numbers.append(choice.which)
            for number in (x for x, is_whole in self.options(merge).items() if not is_whole):
                if (view := choice.views.get(number)) is None:
                    numbers += [ZERO] * (1 + 2 * len(axes))
                    continue
                numbers.append(self.op("distance", self.origin(number, merge), view))
                for axis in axes:
                    numbers += (self.op(x, view, attribute=axis) for x in ("extent", "stride"))
        return numbers

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        rest = iter(new)
        for merge in old:
            if not isinstance(type := merge.type, Array):
                self.values[merge] = next(rest)
                continue
            self.choices[merge] = choice = _Choice(next(rest), {})
            for number, is_whole in self.options(merge).items():
                view = self.roots[number]
                if not is_whole:
                    ranks = [dataclasses.replace(type, ndim=n) for n in range(type.ndim + 2)]
                    first, two = self.origin(number, merge), Constant(INT64, 2)
                    pair = self.op("strided", first, two, next(rest), type=ranks[1])
                    view = self.op("subarray", pair, ONE, type=ranks[0], attribute=0)
                    for rank in ranks[1:-1]:
                        view = self.op("strided", view, next(rest), next(rest), type=rank)
                choice.views[number] = view

    def yielded(self, region: Region, receivers: Sequence[Value]) -> Sequence[Value]:
        self.splice(region)
        return self.describe(region.yields, receivers)

    def entering(self, loop: Loop) -> Sequence[Value]:
        return self.describe(loop.initial, loop.carried)

    def visit_loop(self, loop: Loop) -> Sequence[Value]:
        """The body does not see the views that the test makes, so each makes its own."""
        state: list[Value] = []

        def test(carried: Sequence[Value]) -> Value:
            state[:] = carried
            return self.splice(loop.test, loop.carried, carried)[0]

        def body(_: object) -> Sequence[Value]:
            self.bind(loop.carried, state)
            return self.yielded(loop.body, loop.carried)

        return self.loop(self.entering(loop), test, body, self.copy_counter(loop))

    # Ops

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "allocate":
            return None
        if not op.results or not isinstance(op.results[0].type, Array):
            return self.on_roots(op, operands)
        if op.name == "select":
            arms = (self.describe([each], op.results) for each in op.operands[1:])
            pairs = zip(*arms, strict=True)
            self.bind(op.results, [self.op("select", operands[0], *pair) for pair in pairs])
            return None
        which, views = self.choices[op.operands[0]]
        made = {
            number: self.op(
                op.name, view, *operands[1:], type=op.value.type, attribute=op.attribute
            )
            for number, view in views.items()
        }
        self.choices[op.value] = _Choice(which, made)
        return None

    def on_roots(self, op: Op, operands: Sequence[Value], done: int = 0) -> tuple[Value, ...]:
        """Builds an op for each root that its arrays may have."""
        if done == len(operands):
            built = self.copy(op, operands)
            return (built,) if isinstance(built, Value) else built or ()
        if not isinstance(operands[done].type, Array):
            return self.on_roots(op, operands, len(operands))

        def using(view: Value) -> tuple[Value, ...]:
            return self.on_roots(op, (*operands[:done], view, *operands[done + 1 :]), done + 1)

        which, views = self.choices[op.operands[done]]
        return self.switch(which, list(views.items()), using)

    def switch(
        self,
        which: Value,
        cases: Sequence[tuple[int, Value]],
        using: Callable[[Value], tuple[Value, ...]],
    ) -> tuple[Value, ...]:
        (number, view), *others = cases
        if not others:
            return using(view)
        is_it = self.op("eq", which, Constant(INT64, number))
        return self.branch(is_it, lambda: using(view), lambda: self.switch(which, others, using))
