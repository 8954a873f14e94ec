"""Keeps a thread's index in the grid as one op, `global_id`, until a target needs its parts.

OpenCL's drivers and the CPU target both do better for knowing that a value is this index.
"""

from __future__ import annotations

from itertools import permutations

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import op_names
from gpukern.errors import Triple
from gpukern.ir import Arithmetic, Builder, Constant, Function, Op, Statement, Value
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import Subject, edit
from gpukern.types import INT64


def recognise_global_ids(function: Function, block: Triple | None) -> Function:
    """Finds the index where the source spells it `blockIdx.x * blockDim.x + threadIdx.x`."""
    if "block_index" not in op_names(function):
        return function
    dependences = Dependences(function)

    def is_position(value: Value, name: str, axis: int) -> bool:
        op = dependences.defined_by(value, name)
        return op is not None and op.axis == axis

    def is_size(value: Value, axis: int) -> bool:
        if isinstance(value, Constant):
            return block is not None and value.value == block[axis]
        return is_position(value, "block_dim", axis)

    def as_global_id(op: Op, thread: Op | None, first: Op | None) -> list[Op] | None:
        """The replacement of `thread + first`, if `first` is the index of the block's first."""
        if thread and first:
            for index, size in permutations(first.operands):
                if is_position(index, "block_index", thread.axis) and is_size(size, thread.axis):
                    return [Op("global_id", (size,), op.results, thread.axis, op.span)]
        return None

    def replace(op: Statement) -> list[Op] | None:
        match op:
            case Op("block_index") if block and block[op.axis] == 1:
                one = Constant(op.value.scalar, 1)
                return [Op("global_id", (one,), op.results, op.axis, op.span)]
            case Op("add") if op.value.type is INT64 or op.attribute is Arithmetic.NO_WRAP:
                for left, right in permutations(op.operands):
                    thread = dependences.defined_by(left, "thread_index")
                    if found := as_global_id(op, thread, dependences.defined_by(right, "mul")):
                        return found
        return None

    return remove_dead_code(edit(function, replace))


def expand_global_ids(subject: Subject, only_wide: bool = False) -> Subject:
    """With `only_wide`, those that have been narrowed to 32 bits stay."""

    def replace(op: Statement) -> list[Statement] | None:
        if not isinstance(op, Op) or op.name != "global_id":
            return None
        if only_wide and op.value.type is not INT64:
            return None
        builder, [size], type = Builder(op.span), op.operands, op.value.scalar
        if size == Constant(type, 1):
            return [Op("block_index", (), op.results, op.axis, op.span)]
        exact = None if type is INT64 else Arithmetic.NO_WRAP
        block = builder.op("block_index", type=type, attribute=op.axis)
        first = builder.op("mul", block, size, attribute=exact)
        thread = builder.op("thread_index", type=type, attribute=op.axis)
        builder.define("add", (first, thread), op.value, exact)
        return builder.statements

    return edit(subject, replace)
