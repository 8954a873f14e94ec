"""The walk that writes structured IR as LLVM, each op by its rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from gpukern.errors import InternalError
from gpukern.ir import Constant, If, Loop, Op, Region, Value
from gpukern.ir.ops import POSITION
from gpukern.lowering.control import emit_if, emit_loop
from gpukern.lowering.model import lower_constant, register_type
from gpukern.lowering.text import Body, Operand

Rule = Callable[..., Operand | None]
"""Takes the body, the op and its lowered operands, and gives the result if the op has one."""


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
    return _RegionEmitter(body, rules, dict(zip(inputs, operands, strict=True)), lanes).region(
        region
    )


class _RegionEmitter:
    def __init__(
        self, body: Body, rules: Mapping[str, Rule], values: dict[Value, Operand], lanes: int
    ) -> None:
        self.body, self.rules, self.values, self.lanes = body, rules, values, lanes

    def operands(self, values: Sequence[Value]) -> list[Operand]:
        return [
            lower_constant(value, self.lanes) if isinstance(value, Constant) else self.values[value]
            for value in values
        ]

    def region(self, region: Region) -> list[Operand]:
        for statement in region.statements:
            match statement:
                case Op():
                    results = self.op(statement)
                case If():
                    results = self.branch(statement)
                case Loop():
                    results = self.loop(statement)
                case _:
                    raise InternalError("calls should have been inlined")
            self.values.update(zip(statement.results, results, strict=True))
        return self.operands(region.yields)

    def op(self, op: Op) -> list[Operand]:
        result = self.rules[op.name](self.body, op, *self.operands(op.operands))
        if result is None or not op.results:
            return []
        if op.name in POSITION:
            result = self.body.resize(result, register_type(op.value.scalar))
        return [result]

    def branch(self, statement: If) -> list[Operand]:
        [condition] = self.operands([statement.condition])
        then, otherwise = statement.then, statement.otherwise
        return emit_if(
            self.body, condition, lambda: self.region(then), lambda: self.region(otherwise)
        )

    def loop(self, loop: Loop) -> list[Operand]:
        def test(state: list[Operand]) -> Operand:
            self.values.update(zip(loop.carried, state, strict=True))
            return self.region(loop.test)[0]

        initial = self.operands(loop.initial)
        return emit_loop(self.body, initial, test, lambda state: self.region(loop.body))
