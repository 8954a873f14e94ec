"""Takes the wrapping of a checked index off the usual path, for a kernel that runs as scalar code.

One unsigned comparison shows that an index is neither negative nor too large. Only if that fails
is it wrapped, and checked in earnest.
"""

from __future__ import annotations

from collections.abc import Callable

from gpukern.ir import Constant, Op, Region, Value, regions_of, walk
from gpukern.lowering.control import emit_if
from gpukern.lowering.text import Operand
from gpukern.targets.cpu.gang import Gang
from gpukern.types import UNSIGNED


def find_wraps(body: Region) -> dict[Op, tuple[Op, Value]]:
    regions = [body, *(region for each in walk(body) for region in regions_of(each))]
    return {check: found for region in regions for check, found in _wrapped(region).items()}


def _wrapped(region: Region) -> dict[Op, tuple[Op, Value]]:
    """The checks of `unsigned(... if x < 0 else x) < limit`, each with its select and its limit."""
    statements = [each for each in region.statements if isinstance(each, Op)]
    ops = {op.value: op for op in statements if op.results}
    found = {}
    for check in statements:
        test = ops.get(check.operands[0]) if check.name == "check" else None
        match test and test.name == "lt" and ops.get(test.operands[0]):
            case Op("cast", (index,), (unsigned,)) if test and index in ops:
                select = ops[index]
                if index.scalar.kind != "i" or unsigned.type is not UNSIGNED[index.scalar.bits]:
                    continue
                match select.name == "select" and ops.get(select.operands[0]):
                    case Op("lt", (x, Constant(value=0))) if x is select.operands[2]:
                        found[check] = select, test.operands[1]
    return found


def check_unless_plain(gang: Gang, select: Op, limit: Value, check: Callable[[], None]) -> None:
    """The select gets a new value, so that LLVM can sink the old one into the rare path."""
    needed = select.value, select.operands[2], limit
    if not all(gang.has(each) and gang.patterns.is_uniform(each) for each in needed):
        check()
        return
    body, written, bound = gang.body, gang.held(select.operands[2]), gang.held(limit)

    def in_earnest() -> list[Operand]:
        check()
        return [gang.held(select.value)]

    is_plain = body.compare("ult", written, body.intrinsic("smax", bound, bound.like(0)))
    [gang.values[select.value]] = emit_if(body, is_plain, lambda: [written], in_earnest, True)
