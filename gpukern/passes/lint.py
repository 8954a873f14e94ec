"""Finds what a kernel does that its target cannot do, or does badly. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator

from gpukern.analysis.effects import shared_bytes, spin_loops
from gpukern.analysis.uniformity import classify, whole_block
from gpukern.errors import Advice, CompileError, LimitError, PerformanceWarning
from gpukern.ir import Constant, Function, Op, Parameter, walk_ops
from gpukern.ir.ops import ACCESSES, MATHS, VECTORS
from gpukern.signature import ScalarArgument, Signature
from gpukern.types import COMPLEX128, FLOAT64, Pointer, Space

_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "fma", "sqrt", "rsqrt", *MATHS})
_FIX = "Pass default_float=np.float32 to @kernel, or cast with np.float32(...)"


def _touches_float64(op: Op) -> bool:
    return any(value.type is FLOAT64 for value in (*op.operands, *op.results))


def refuse_float64(function: Function) -> None:
    for op in filter(_touches_float64, walk_ops(function.body)):
        names = [x.name for x in op.operands if isinstance(x, Parameter) and x.type is FLOAT64]
        what = f"argument '{names[0]}' is float64" if names else "this line needs float64"
        raise CompileError(
            f"{what}, which the device does not have",
            op.span,
            "Use float32 data and casts, or launch on another device.",
        )


def refuse_excess_shared(function: Function, limit: int) -> None:
    if (total := shared_bytes(function)) > limit:
        raise LimitError(
            f"this kernel needs {total:,} bytes of static shared memory; "
            f"the target's limit is {limit:,}",
            function.span,
            "Use smaller arrays, or the dynamic block, gk.shared.array(0, dtype).",
        )


def stray_float64(function: Function, signature: Signature) -> list[Advice]:
    """Warns of float64 arithmetic in every thread when no float64 data asks for it."""
    ops = list(filter(_touches_float64, walk_ops(function.body)))
    strong = (ScalarArgument(FLOAT64), ScalarArgument(COMPLEX128))
    if not ops or any(leaf.argument in strong for leaf in signature.leaves()):
        return []
    if any((op.name in ACCESSES or op.name in VECTORS) and not _reads_table(op) for op in ops):
        return []
    patterns = classify(function, whole_block(lambda op: True))
    cause, fix = "though the kernel has no float64 data", _FIX
    if table := next(_tables_in_use(ops), None):
        cause = f"because the captured array '{table}' is float64"
        fix = "Make it with dtype=np.float32"
    message = (
        f"every thread does float64 arithmetic here, {cause}; "
        f"most GPUs are many times slower at it. {fix}."
    )
    costly = (op for op in ops if op.name in _ARITHMETIC and not patterns.is_uniform(op.value))
    return [Advice(PerformanceWarning, message, op.span) for op in costly][:1]


def _reads_table(op: Op) -> bool:
    return op.name == "load" and op.operands[0].type == Pointer(Space.CONSTANT)


def _tables_in_use(ops: list[Op]) -> Iterator[str]:
    """The captured arrays whose float64 elements are not at once converted to another type."""
    computed = [value for op in ops if op.name != "cast" for value in op.operands]
    converted = {op.operands[0] for op in ops if op.name == "cast"}.difference(computed)
    yield from (
        op.operands[0].name for op in filter(_reads_table, ops) if op.value not in converted
    )
    # An element at a constant index has become a constant, which has the array's name.
    yield from (value.name for value in computed if isinstance(value, Constant) and value.name)


def lock_step_spins(function: Function) -> list[Advice]:
    message = (
        "this loop only spins, and on this target the lanes of a warp may run in lock step, so the "
        "thread it waits for may never run. Do the guarded work in the loop that takes the lock."
    )
    loops = spin_loops(function)
    return [Advice(PerformanceWarning, message, loop.span) for loop, only in loops if only]
