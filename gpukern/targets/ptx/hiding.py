"""Hides the two kinds of index that LLVM would rewrite into more instructions than it saves."""

from __future__ import annotations

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import induction_steps
from gpukern.ir import Builder, Constant, Kernel, Loop, Op, walk, walk_ops
from gpukern.passes.editing import edit_ops, redefined
from gpukern.types import INT32


def hide_global_ids(kernel: Kernel) -> Kernel:
    """LLVM takes the sum apart to compare it, as in `0 < i`, though the kernel needs it whole."""
    ids = {op.value for op in walk_ops(kernel.body) if op.name == "global_id"}

    def replace(builder: Builder, op: Op) -> Op | None:
        if not any(isinstance(x, Constant) and x.type is INT32 for x in op.operands):
            return None
        operands = (builder.op("opaque", x) if x in ids else x for x in op.operands)
        return redefined(op, op.name, *operands)

    return edit_ops(kernel, {"lt", "le"}, replace)


def hide_strides(kernel: Kernel) -> Kernel:
    """Strength reduction would give a grid-stride loop 64-bit counters, and an add for each array.

    From a 32-bit index, one `mad.wide` makes an address. Counters must have been expanded.
    """
    dependences = Dependences(kernel.function)
    following = set()
    for loop in (each for each in walk(kernel.body) if isinstance(each, Loop)):
        for index, step in induction_steps(loop, dependences).items():
            if index.type is INT32 and not isinstance(step, Constant):
                following.add(loop.body.yields[loop.carried.index(index)])

    def replace(builder: Builder, op: Op) -> Op | None:
        if op.value not in following:
            return None
        terms = (builder.op("opaque", x) for x in op.operands)
        return redefined(op, "add", *terms, attribute=op.attribute)

    return edit_ops(kernel, {"add"}, replace)
