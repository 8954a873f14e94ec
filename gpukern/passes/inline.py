"""Replaces each call with the body of its helper or, past the budget for that, with an `invoke`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from gpukern.errors import NOWHERE, CompileError, Span
from gpukern.ir import Allocation, Call, Function, Op, Statement, Value, walk
from gpukern.passes.outlining import InliningBudget, inlined_size
from gpukern.passes.rewriter import Built, Rewriter
from gpukern.types import Space

MAX_STATEMENTS = 200_000


def inline(function: Function, may_invoke: bool = True) -> Function:
    if not any(isinstance(statement, Call) for statement in walk(function.body)):
        return function
    require_inlinable(function)
    return Inliner(may_invoke).run(function)


def require_inlinable(function: Function) -> None:
    if (size := inlined_size(function, {})) > MAX_STATEMENTS:
        raise CompileError(
            f"with its helpers inlined this kernel has {size:,} operations; "
            f"the limit is {MAX_STATEMENTS:,}",
            function.span,
            "Call a helper from a loop rather than many times over, or split the kernel.",
        )


class Inliner(Rewriter):
    def __init__(self, may_invoke: bool) -> None:
        super().__init__()
        self.may_invoke = may_invoke
        self.copies: dict[Allocation, Allocation] = {}
        self.caller: Span = NOWHERE
        self.budget = InliningBudget()

    def rewrite(self, statement: Statement) -> None:
        if statement.span is NOWHERE:  # library code is blamed on the line that uses it
            statement = dataclasses.replace(statement, span=self.caller)
        super().rewrite(statement)

    def visit_call(self, call: Call) -> Sequence[Value]:
        if self.may_invoke and not self.budget.should_inline(call.callee):
            operands, type = self.get_all(call.operands), call.results[0].type
            return [self.op("invoke", *operands, type=type, attribute=call.callee)]
        outer = self.copies, self.caller
        self.copies, self.caller = {}, call.span
        results = super().visit_call(call)
        self.copies, self.caller = outer
        return results

    def visit_op(self, op: Op, operands: tuple[Value, ...]) -> Built:
        if op.name == "allocate" and op.allocation.space is not Space.CONSTANT:
            own = self.copies.setdefault(op.allocation, dataclasses.replace(op.allocation))
            op = dataclasses.replace(op, attribute=own)
        return self.copy(op, operands)
