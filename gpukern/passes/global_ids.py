"""Keeps a thread's index in the grid as one op, `global_id`, until a target needs its parts.

OpenCL's drivers and the CPU target both do better for knowing that a value is this index.
"""

from __future__ import annotations

from itertools import permutations

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.effects import op_names
from gpukern.errors import Triple
from gpukern.ir import Arithmetic, Builder, Constant, Function, Op, Value
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.editing import Subject, edit_ops, redefined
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

    def replace(builder: Builder, op: Op) -> Op | None:
        if op.name == "block_index" and block and block[op.axis] == 1:
            return redefined(op, "global_id", Constant(op.value.scalar, 1), attribute=op.axis)
        if op.name == "add" and (op.value.type is INT64 or op.attribute is Arithmetic.NO_WRAP):
            for left, right in permutations(op.operands):
                thread = dependences.defined_by(left, "thread_index")
                first = dependences.defined_by(right, "mul")
                if thread and first and (size := block_size(first, thread.axis)):
                    return redefined(op, "global_id", size, attribute=thread.axis)
        return None

    def block_size(product: Op, axis: int) -> Value | None:
        """The factor that is the block's size, if the other is the block's index."""
        for index, size in permutations(product.operands):
            if is_position(index, "block_index", axis) and is_size(size, axis):
                return size
        return None

    return remove_dead_code(edit_ops(function, {"block_index", "add"}, replace))


def expand_global_ids(subject: Subject, only_wide: bool = False) -> Subject:
    """With `only_wide`, those that have been narrowed to 32 bits stay."""

    def replace(builder: Builder, op: Op) -> Op | None:
        [size], type = op.operands, op.value.scalar
        if only_wide and type is not INT64:
            return None
        if size == Constant(type, 1):
            return redefined(op, "block_index", attribute=op.axis)
        exact = None if type is INT64 else Arithmetic.NO_WRAP
        block = builder.op("block_index", type=type, attribute=op.axis)
        first = builder.op("mul", block, size, attribute=exact)
        thread = builder.op("thread_index", type=type, attribute=op.axis)
        return redefined(op, "add", first, thread, attribute=exact)

    return edit_ops(subject, {"global_id"}, replace)
