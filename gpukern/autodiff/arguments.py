"""Relates a kernel's activity to its arguments, which are numbered as in `Signature.leaves()`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import has_tiles
from gpukern.autodiff.activity import Activity, kind_of
from gpukern.autodiff.preparation import prepare
from gpukern.ir import Function, Op, Value, walk_ops
from gpukern.ir.nodes import uses_of, walk
from gpukern.ir.ops import ALL_ACCESSES, ATOMICS, WRITES
from gpukern.signature import ScalarArgument, Signature
from gpukern.types import Array, Complex


def parameters_of_leaves(function: Function, signature: Signature) -> list[tuple[Value, ...]]:
    """One parameter for each leaf, or two for a complex number."""
    rest = iter(function.parameters)
    return [
        (next(rest), next(rest))
        if isinstance(leaf.argument, ScalarArgument) and isinstance(leaf.argument.type, Complex)
        else (next(rest),)
        for leaf in signature.leaves()
    ]


def analyse(
    function: Function,
    signature: Signature,
    active: Iterable[int],
    overlaps: Iterable[Sequence[int]] = (),
) -> Activity:
    """`prepare`, from the leaves that are active and those that may share memory."""
    leaves = parameters_of_leaves(function, signature)
    seeds = [each for number in active for each in leaves[number]]
    activity = prepare(function, seeds, [[leaves[number][0] for number in x] for x in overlaps])
    if has_tiles(activity.function):  # The rules count on it.
        from gpukern.tiles.agreement import require_agreement

        require_agreement(activity.function, signature)
    return activity


def uses_of_leaves(activity: Activity, signature: Signature) -> list[list[int]]:
    """The leaves that the kernel may write, those that it may read, and those that are active."""
    function = activity.function
    dependences = Dependences(function)
    accesses = [op for op in walk_ops(function.body) if op.name in ALL_ACCESSES]
    written = dependences.origins(op.operands[0] for op in accesses if op.name in WRITES)
    reads = (op for op in accesses if kind_of(op) not in ("store", "atomic_store"))
    read = dependences.origins(op.operands[0] for op in reads)
    used = (value for statement in walk(function.body) for value in uses_of(statement))
    read |= {value for value in used if not isinstance(value.type, Array)}
    leaves = list(enumerate(parameters_of_leaves(function, signature)))
    return [
        [number for number, values in leaves if any(map(test, values))]
        for test in (written.__contains__, read.__contains__, activity.is_active)
    ]


def order_dependent(function: Function) -> Op | None:
    """An atomic op by which the order of the threads may change a launch's results."""
    is_used = Dependences(function).is_used
    for op in walk_ops(function.body):
        if op.name in ATOMICS:
            overwrites = ATOMICS[op.name].combines is None and op.name != "atomic_load"
            if overwrites or any(map(is_used, op.results)):
                return op
    return None
