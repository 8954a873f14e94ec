"""The scalar ops for which a processor has a quicker way than the portable one."""

from __future__ import annotations

from collections.abc import Mapping

from gpukern.ir import Op, Value
from gpukern.lowering.control import emit_if
from gpukern.lowering.emitter import Rule, emit_region
from gpukern.lowering.expansions import expand
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.text import Body, Operand
from gpukern.targets.cpu.processor import Processor
from gpukern.types import FLOAT32, FLOAT64, INT64


def scalar_rules(cpu: Processor) -> dict[str, Rule]:
    rules = SCALAR_RULES | {"minimum": _extreme, "maximum": _extreme}
    return rules | {"cast": _cast} if cpu.is_x86 and not cpu.has_masks else rules


def _extreme(body: Body, op: Op, x: Operand, y: Operand) -> Operand | None:
    """As two selects on one comparison each. Of one on two comparisons, LLVM makes a branch."""
    if not op.value.scalar.is_float:
        return SCALAR_RULES[op.name](body, op, x, y)
    ordered = body.select(body.compare("olt" if op.name == "minimum" else "ogt", x, y), x, y)
    # The sum is the same NaN, and keeps LLVM from joining the selects again.
    is_number, nan = body.compare("ord", x, x), body.binary("fadd", x, x)
    return body.select(is_number, ordered, nan, likely=not x.lanes)


def _cast(body: Body, op: Op, x: Operand) -> Operand:
    """Before AVX-512, vectors of floats convert only to 32-bit integers. Most do fit those."""

    def portable() -> list[Operand]:
        return emit_region(body, SCALAR_RULES, expand(op), op.operands, [x])

    if not x.lanes or op.value.type is not INT64 or op.operands[0].type not in (FLOAT32, FLOAT64):
        return portable()[0]

    def through_int32() -> list[Operand]:
        return [body.convert("sext", body.convert("fptosi", x, "i32"), "i64")]

    x = body.freeze(x)  # an idle lane may hold poison
    fits = body.compare("olt", body.intrinsic("fabs", x), x.like(2**31))
    all_fit = body.call("i1", f"llvm.vector.reduce.and.{fits.suffix}", fits)
    return emit_if(body, all_fit, through_int32, portable, likely=True)[0]


def round_trip_source(cast: Op, ops: Mapping[Value, Op]) -> Value | None:
    """The `x` of `float(int(x))`, where that has the type of `x` again."""
    match ops.get(cast.operands[0]) if cast.name == "cast" else None:
        case Op("cast", (x,), (middle,)) if middle.type is INT64 and x.type is cast.value.type:
            return x if x.type in (FLOAT32, FLOAT64) else None
    return None


def truncate(body: Body, x: Operand) -> Operand:
    """What `float(int(x))` gives: at most 2**63 either way, and positive zero for NaN."""
    x = body.select(body.compare("uno", x, x), x.like(0), x)
    for predicate, limit in ("olt", x.like(2.0**63)), ("ogt", x.like(-(2.0**63))):
        x = body.select(body.compare(predicate, x, limit), x, limit)
    return body.binary("fadd", body.intrinsic("trunc", x), x.like(0))
