"""Warp ops as OpenCL's sub-group functions, for a driver that can be told to give 32 lanes."""

from __future__ import annotations

from gpukern.ir import WARP_SIZE, Kernel, Op, walk_ops
from gpukern.ir.ops import SHUFFLES
from gpukern.lowering.emitter import Rule
from gpukern.lowering.text import Body, Operand, literal
from gpukern.targets.spir import names
from gpukern.types import INT32, UINT32

_BOTH_FENCES = 3


def are_used(kernel: Kernel) -> bool:
    return any(op.name in RULES for op in walk_ops(kernel.body))


def _call(body: Body, element: str, symbol: str, *operands: Operand, lanes: int = 0) -> Operand:
    return body.call(
        element, symbol, *operands, lanes=lanes, convention="spir_func", attributes="convergent"
    )


def _barrier(body: Body, op: Op) -> None:
    _call(body, "void", names.mangle("sub_group_barrier", UINT32), literal("i32", _BOTH_FENCES))


def _ballot(body: Body, op: Op, vote: Operand) -> Operand:
    symbol = names.mangle("sub_group_ballot", INT32)
    return body.extract(_call(body, "i32", symbol, body.resize(vote, "i32"), lanes=4), 0)


def _shuffle(body: Body, op: Op, value: Operand, source: Operand) -> Operand:
    if relation := SHUFFLES[op.name].combines:
        own = _call(body, "i32", names.mangle("get_sub_group_local_id") + "v")
        source = body.binary(relation, own, source)
        source = body.select(body.compare("ult", source, own.like(WARP_SIZE)), source, own)
    return _call(body, "i32", names.mangle("sub_group_shuffle", UINT32, UINT32), value, source)


RULES: dict[str, Rule] = {"syncwarp": _barrier, "ballot": _ballot}
RULES |= dict.fromkeys(SHUFFLES, _shuffle)
