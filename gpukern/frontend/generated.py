"""Builds a kernel that has no source, call by call, with the rules that source is typed by."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, cast

from gpukern import ir
from gpukern.errors import CompileError, Span
from gpukern.frontend.rules import arrays, stores
from gpukern.frontend.syntax import calls
from gpukern.frontend.terms import Literal, Term, Tuple, leaves, python
from gpukern.frontend.terms.emitter import Unreachable
from gpukern.frontend.terms.merging import fill
from gpukern.frontend.translation import Translation, begin_kernel, deep_stack, finish_kernel
from gpukern.signature import Options, Signature
from gpukern.types import INT64

Terms = Sequence[Any]


class KernelBuilder:
    """Its numbers and arrays are terms. Indices are plain IR values, which `emitter` computes."""

    def __init__(self, signature: Signature, options: Options, span: Span) -> None:
        callee = calls.callee_of(cast(FunctionType, _no_variables))
        self._caller, arguments = begin_kernel(calls.Session(options), callee, signature)
        self.arguments: list[Any] = arguments
        self.emitter = self._caller.emitter
        self._span = self.emitter.span = span

    def call(self, function: Any, *arguments: Any, item: int | None = None) -> Any:
        """What a kernel's call gives, or one `item` of that. An argument may be a constant."""
        lift = self._caller.session.outside.lift
        terms = [each if isinstance(each, Term) else lift(each, "") for each in arguments]
        try:
            with deep_stack():
                result: Any = calls.call(self._caller, lift(function, ""), terms, {}, "a call")
        except Unreachable:  # The function always raises.
            return Literal(0)
        except CompileError as error:
            error.span = error.span or self.emitter.span
            raise
        return result if item is None else result.items[item]

    def load(self, array: Any, indices: Sequence[ir.Value]) -> Term:
        return arrays.read(self.emitter, self._element(array, indices))

    def store(self, array: Any, indices: Sequence[ir.Value], value: Term) -> None:
        stores.write(self.emitter, self._element(array, indices), value)

    def when(self, condition: ir.Value, then: Callable[[Terms], Terms], state: Terms) -> Terms:
        """`state = then(state)` for the threads in which the condition holds."""
        results = self.emitter.branch(
            condition, lambda: _leaves(then(state)), lambda: _leaves(state)
        )
        return _filled(state, results)

    def loop(
        self,
        start: ir.Value,
        stop: ir.Value,
        step: int,
        body: Callable[[ir.Value, Terms], Terms],
        state: Terms,
    ) -> Terms:
        """`for index in range(start, stop, step): state = body(index, state)`."""
        counter = ir.Counter(ir.Value(INT64), start, stop, ir.constant(INT64, step))

        def iteration(carried: Sequence[ir.Value]) -> list[ir.Value]:
            return _leaves(body(counter.index, _filled(state, carried)))

        results = self.emitter.loop(_leaves(state), lambda _: ir.TRUE, iteration, counter)
        return _filled(state, results)

    def finish(self, name: str) -> Translation:
        return finish_kernel(self._caller, name, self.arguments, self._span)

    def _element(self, array: Any, indices: Sequence[ir.Value]) -> arrays.LValue:
        key = Tuple(tuple(map(python, indices)))
        return arrays.locate(self.emitter, array, key, array.value.name)


def _no_variables() -> None:
    """Stands for the kernel where the front end needs the function that a call is made from."""


def _leaves(terms: Terms) -> list[ir.Value]:
    return leaves(Tuple(tuple(terms)))


def _filled(templates: Terms, values: Sequence[ir.Value]) -> Terms:
    rest = iter(values)
    return [fill(template, rest) for template in templates]
