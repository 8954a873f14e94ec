"""Reverse mode: from a prepared kernel, one that records and one that updates the adjoints.

`normal_form` simplifies the kernel. `sweep` then builds its reverse, asking `replay` for the values
that the adjoints need, and `updates` for accesses to shadow memory. What cannot be computed again
gets a place in `storage`, which makes the recording kernel.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gpukern.analysis.dependence import Dependences
from gpukern.autodiff import rules
from gpukern.autodiff.activity import Activity, element_of, kind_of
from gpukern.autodiff.memories import DYNAMIC, Memories, Setting, meeting_scope
from gpukern.autodiff.normal_form import find_winners, normalise
from gpukern.autodiff.refusals import may_refuse
from gpukern.autodiff.replay import Replay, define_as, used_by
from gpukern.autodiff.shadows import dynamic_shared
from gpukern.autodiff.storage import Storage, record
from gpukern.autodiff.sweep import Sweep
from gpukern.autodiff.updates import Updates, real_parts
from gpukern.ir import Arithmetic, Builder, Effect, Function, Op, Region, Statement, Value, walk_ops
from gpukern.ir.ops import ALL_ACCESSES, ATOMICS, CONVERGED
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import edit
from gpukern.passes.rewriter import Built, Rewriter, rewrite_ops
from gpukern.passes.runner import run_pass
from gpukern.types import Array, Scalar, Space


class Reversal(NamedTuple):
    """The two kernels, which may use the ops of `ir.ops.DERIVATION`."""

    recording: Function | None
    """What to launch in place of the kernel, if the kernel itself will not do."""
    reverse: Function
    """Its parameters are all the kernel's numbers, and then those arrays that it uses."""
    read: Collection[Value]
    """The arrays whose elements it uses. Of any other of the kernel's it uses only the shape."""
    changed: Collection[Value]
    """The parameters that must be restored before the recording kernel runs again."""
    storage: Storage
    finals: Mapping[Value, Value]
    sums: Mapping[Value, Value]
    """These two are as in `Updates`."""
    doubles_dynamic: bool
    """Whether the reverse takes dynamic shared memory as `shadows.dynamic_shared` lays it out."""


def reverse(
    function: Function, shadows: Mapping[tuple[Value, ...], Value], setting: Setting
) -> Reversal:
    """`shadows` are those of the active parameters, as for `forward.add_tangents`."""
    seeds = [each for parameters in shadows for each in parameters]
    function = normalise(function, seeds, setting)
    function, winners = find_winners(function, Activity(function, seeds))
    memories = Memories(function, setting)
    arrays = {x[0]: shadow for x, shadow in shadows.items() if isinstance(x[0].type, Array)}
    updates = Updates(memories, Activity(function, seeds), arrays)
    replay = Replay(memories, storage := Storage(memories), updates.shared_bytes())
    sweep = Sweep(updates, replay, winners)
    statements, adjoints = sweep.whole(function.body, ())

    builder = Builder(function.span)
    statements = _start(builder, statements, updates, DYNAMIC in replay.refilled)
    builder.statements += statements
    adjoints = {x: sweep.wholes.for_threads(builder, x, y) for x, y in adjoints.items()}
    for parameters, shadow in shadows.items():
        if parameters[0] not in arrays:
            _add_to_number(builder, shadow, [adjoints.get(each) for each in parameters])
    backward = Function(
        f"{function.name}_vjp", (), Region(tuple(builder.statements)), function.span
    )

    strict = _behind_decisions(backward, memories)
    more = *shadows.values(), *storage.arrays, *updates.finals.values(), *updates.sums.values()
    backward = run_pass(
        _finish, _round_strictly(backward, strict), function.parameters, more, arrays
    )
    passed = [each for each in backward.parameters if isinstance(each.type, Array)]
    confined = (at for at, each in enumerate(passed) if each in updates.confined)
    backward = dataclasses.replace(backward, confined=frozenset(confined))
    recording = None
    if storage.tables or strict or _is_converged(function) or may_refuse(function):
        recording = run_pass(record, function, storage, strict)
    read, changed = _accessed(backward), _changed(memories)
    doubles_dynamic = DYNAMIC in replay.refilled
    others = storage, updates.finals, updates.sums
    return Reversal(recording, backward, read, changed, *others, doubles_dynamic)


def without_prints(function: Function) -> Function | None:
    if not any(op.name == "print" for op in walk_ops(function.body)):
        return None
    return rewrite_ops(function, ("print",), lambda *_: None)


def _accessed(function: Function) -> set[Value]:
    arrays = (op.operands[0] for op in walk_ops(function.body) if op.name in ALL_ACCESSES)
    return Dependences(function).origins(arrays)


def _changed(memories: Memories) -> set[Value]:
    """A second launch just repeats plain stores, unless it may see atomics in another order."""
    ops = [op for each in memories.accesses.values() for op in each]
    atomics = (op for op in ops if op.name in ATOMICS)
    may_differ = any(memories.dependences.is_used(x) for op in atomics for x in op.results)
    read = {memories.of(op) for op in ops if may_differ or kind_of(op) != "store"}
    roots = (memories.root(op.operands[0]) for each in read for op in memories.writes[each])
    return set(roots) & set(memories.function.parameters)


def _start(
    builder: Builder, statements: Sequence[Statement], updates: Updates, doubles_dynamic: bool
) -> list[Statement]:
    """Makes the shadows of the kernel's own arrays. Gives the statements that are left to run."""
    dynamic: dict[Value, Value] = {}
    rest = list(statements)
    if doubles_dynamic:
        for op in walk_ops(updates.memories.function.body):
            if op.name == "allocate" and op.allocation.shape is None:
                own, dynamic[op.value] = dynamic_shared(builder, op)
                define_as(builder, op.value, own)
                rest = [each for each in rest if each is not op]
    updates.start(builder, dynamic)
    has_shared = any(op.allocation.space is Space.SHARED for op in updates.owned)
    if has_shared or meeting_scope(Region(tuple(rest))) is Effect.BLOCK:
        builder.effect("barrier", attribute=CONVERGED)
    return rest


def _add_to_number(builder: Builder, shadow: Value, adjoints: Sequence[Value | None]) -> None:
    for part, adjoint in zip(real_parts(builder, shadow), adjoints, strict=True):
        type = element_of(part)
        assert isinstance(type, Scalar)
        if adjoint:
            builder.op("atomic_add", part, builder.cast(adjoint, type))


def _is_converged(function: Function) -> bool:
    return any(op.attribute == CONVERGED for op in walk_ops(function.body))


def _behind_decisions(backward: Function, memories: Memories) -> set[Value]:
    """The relaxed arithmetic that the reverse repeats to make a decision again.

    A back end may contract it in one kernel and not in the other. The reverse could then take a
    branch that the launch did not, or index past an array.
    """
    dependences = memories.dependences
    repeated = {op.results[0]: op for op in walk_ops(backward.body) if op.results}

    def is_repeated(value: Value) -> bool:
        op = dependences.ops.get(value)
        return op is None or repeated.get(op.results[0]) is op

    def decides(op: Op) -> bool:
        is_step = op.name in rules.CONSTANT - {"hold", "stop_gradient"}
        return is_step or not all(map(rules.is_float, op.results))

    pending = [
        x for op in repeated.values() if decides(op) for x in op.operands if rules.is_float(x)
    ]
    found: set[Value] = set()
    while pending:
        new = dependences.behind(pending, is_repeated) - found
        found |= new
        loads = (op for each in new if (op := dependences.defined_by(each, "load")))
        filled = {memories.of(op) for op in loads if not memories.is_pristine(op)}
        pending = [op.operands[-1] for each in filled for op in memories.writes[each]]
        pending = [each for each in pending if each not in found and is_repeated(each)]
    ops = (dependences.ops.get(each) for each in found)
    relaxed = (op for op in ops if op and op.attribute in (Arithmetic.CONTRACT, Arithmetic.FAST))
    return {op.value for op in relaxed if op.name != "tile_matmul"}  # It has no one order anyway.


def _round_strictly(function: Function, values: Collection[Value]) -> Function:
    def replace(op: Statement) -> list[Statement] | None:
        if isinstance(op, Op) and op.results and op.results[0] in values:
            return [dataclasses.replace(op, attribute=None)]
        return None

    return edit(function, replace) if values else function


def _finish(
    backward: Function,
    own: Sequence[Value],
    more: Sequence[Value],
    shadows: Mapping[Value, Value],
) -> Function:
    """Makes the reverse well formed, and gives it parameters. The launch has passed its checks."""

    class Copier(Rewriter):
        def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
            if op.name == "index":
                op = dataclasses.replace(op, attribute=None)
            return self.copy(op, operands)

    backward = remove_dead_code(Copier().run(backward))
    read, copier = _accessed(backward), Copier()
    copier.values.update((x, shadow) for x, shadow in shadows.items() if x not in read)
    backward = copier.run(backward)
    used = used_by(backward.body.statements)
    numbers = [each for each in own if not isinstance(each.type, Array)]
    arrays = (each for each in (*own, *more) if isinstance(each.type, Array) and each in used)
    return dataclasses.replace(backward, parameters=(*numbers, *arrays))
