"""The walk that writes structured IR as LLVM, each op by its rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from gpukern.errors import InternalError
from gpukern.ir import Constant, If, Loop, Op, Region, Statement, Value
from gpukern.ir.ops import POSITION
from gpukern.lowering.control import emit_if, emit_loop
from gpukern.lowering.model import lower_constant, register_type
from gpukern.lowering.text import Body, Operand

Rule = Callable[..., Operand | None]
"""Takes the body, the op and its lowered operands, and gives the result if the op has one.

Several results come as a vector or a structure.
"""


def emit_region(
    body: Body,
    rules: Mapping[str, Rule],
    region: Region,
    inputs: Iterable[Value],
    operands: Sequence[Operand],
) -> list[Operand]:
    """Emits a region, with `operands` standing for the `inputs` that it reads. Gives its yields.

    The operands may all be vectors if the region has no control flow.
    """
    lanes = operands[0].lanes if operands else 0
    known = dict(zip(inputs, operands, strict=True))

    def get(value: Value) -> Operand:
        return lower_constant(value, lanes) if isinstance(value, Constant) else known[value]

    def emit(region: Region) -> list[Operand]:
        for statement in region.statements:
            known.update(zip(statement.results, results_of(statement), strict=True))
        return list(map(get, region.yields))

    def test(loop: Loop, state: list[Operand]) -> Operand:
        known.update(zip(loop.carried, state, strict=True))
        return emit(loop.test)[0]

    def results_of(statement: Statement) -> list[Operand]:
        match statement:
            case Op(name, arguments, results) if len(results) > 1:
                whole = rules[name](body, statement, *map(get, arguments))
                assert whole is not None
                return body.split(whole)
            case Op(name, arguments, results):
                result = rules[name](body, statement, *map(get, arguments))
                if result is not None and name in POSITION:
                    result = body.resize(result, register_type(statement.value.scalar))
                return [result] if result is not None and results else []
            case If(condition, then, otherwise):
                return emit_if(body, get(condition), lambda: emit(then), lambda: emit(otherwise))
            case Loop() as loop:
                initial = list(map(get, loop.initial))
                return emit_loop(body, initial, lambda x: test(loop, x), lambda _: emit(loop.body))
        raise InternalError("calls should have been inlined")

    return emit(region)
