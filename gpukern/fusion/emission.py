"""Emits the IR of a loop nest, and decides on the way how threads share its loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpukern import ir
from gpukern.errors import Span
from gpukern.frontend import KernelBuilder, Translation
from gpukern.fusion import prelude
from gpukern.fusion.nest import Apply, Load, LoopNest, Reduction, Statement, Store
from gpukern.language import warp
from gpukern.signature import Options, Signature
from gpukern.types import INT64

State = Sequence[Any]
"""The numbers that loops carry."""

_RUN = 32
"""How many terms a thread adds plainly before it adds their sum, with its error, to the total."""
_IN_WARP = {np.add: warp.sum, np.minimum: warp.min, np.maximum: warp.max}


def emit(
    nest: LoopNest, signature: Signature, options: Options, spans: Mapping[str, Span]
) -> Translation:
    """`spans` has the line of the listing for each value, and for "" that of the whole kernel."""
    kernel = KernelBuilder(signature, options, spans[""])
    _NestEmitter(nest, kernel, spans).emit()
    return kernel.finish("fused")


class _NestEmitter:
    def __init__(self, nest: LoopNest, kernel: KernelBuilder, spans: Mapping[str, Span]) -> None:
        self._nest, self._kernel, self._spans = nest, kernel, spans
        self._op, self._call = kernel.emitter.op, kernel.call
        sizes, scalars, arrays = (argument.items for argument in kernel.arguments)
        self._sizes: list[ir.Value] = [size.value for size in sizes]
        self._values = dict(zip(nest.scalars + nest.arrays, scalars + arrays, strict=True))
        self._indices: dict[int, ir.Value] = {}
        self._bounds: dict[int, tuple[ir.Value, ir.Value]]
        self._bounds = {loop: (ir.ZERO, self._sizes[loop]) for loop in nest.inner}

    def emit(self) -> None:
        """Finds the thread's row. A `forall` has only threads with one; other grids may not."""
        op, outer = self._op, self._nest.outer
        if len(outer) > 1 and not self._nest.has_warps:
            self._row([op("global_index", attribute=(axis, len(outer))) for axis in outer])
            return
        if self._nest.has_warps:
            first = op("mul", op("block_index", attribute=0), op("block_dim", attribute=1))
            row = op("add", first, op("thread_index", attribute=1))
        else:
            row = op("global_index", attribute=(0, 1))
        rows = functools.reduce(functools.partial(op, "mul"), self._sizes[: len(outer)] or [ir.ONE])
        self._kernel.emitter.branch(op("lt", row, rows), lambda: self._row(self._unravel(row)))

    def _unravel(self, row: ir.Value) -> list[ir.Value]:
        """The index of each outer loop, for a grid that only numbers the rows."""
        rest: list[ir.Value] = []
        for size in reversed(self._sizes[1 : len(self._nest.outer)]):
            row, index = self._op("floordiv", row, size), self._op("mod", row, size)
            rest.insert(0, index)
        return [row, *rest]

    def _row(self, position: list[ir.Value]) -> None:
        op, nest, emitter = self._op, self._nest, self._kernel.emitter
        self._indices = dict(enumerate(position))
        if nest.chunked is not None:
            first, chunk, size = position[0], self._sizes[-1], self._sizes[nest.chunked]
            start, stop = op("mul", first, chunk), op("mul", op("add", first, ir.ONE), chunk)
            self._bounds[nest.chunked] = start, op("minimum", stop, size)

        self._run(nest.before)
        if nest.inside:
            self._fold(nest.inside, lambda state: state, ())
        if nest.after and nest.has_warps:
            if nest.is_update:  # The other lanes may not have read the element yet.
                emitter.effect("syncwarp")
            is_first = op("eq", op("thread_index", attribute=0), ir.ZERO)
            emitter.branch(is_first, lambda: self._run(nest.after))
        else:
            self._run(nest.after)

    def _run(self, statements: Iterable[Statement]) -> None:
        kernel, values = self._kernel, self._values
        for statement in statements:
            kernel.emitter.span = self._spans[getattr(statement, "result", "")]
            match statement:
                case Load(result, array, loops):
                    values[result] = kernel.load(values[array], [self._indices[n] for n in loops])
                case Store(array, loops, value):
                    kernel.store(values[array], [self._indices[n] for n in loops], values[value])
                case Apply(result, dtype):
                    values[result] = self._call(dtype.type, self._apply(statement))
                case Reduction(result):
                    total = self._reduce(statement)
                    values[result] = self._across_warp(statement, total)

    def _apply(self, statement: Apply) -> Any:
        operation, arguments = statement.operation, [self._values[x] for x in statement.operands]
        for at, cast in enumerate(operation.casts):
            if cast:
                arguments[at] = self._call(cast, arguments[at])
        if operation.function is None:
            return arguments[0]
        return self._call(operation.function, *arguments, *operation.constants, item=operation.item)

    def _reduce(self, reduction: Reduction) -> Any:
        """The total of the terms that one thread visits."""
        call, body = self._call, reduction.body
        identity = call(reduction.dtype.type, reduction.identity)

        def combine(state: State) -> State:
            return [call(reduction.combine, *state, self._values[reduction.term])]

        if reduction.combine is not np.add or reduction.dtype.kind not in "fc":
            return self._fold(body, combine, [identity])[0]

        def add_run(first: ir.Value, state: State) -> State:
            end = self._op("minimum", self._op("add", first, ir.constant(INT64, length)), stop)
            [run] = self._last_loop(body, combine, first, end, [identity])
            return tuple(call(prelude.add_exactly, *state, run).items)

        *others, last = self._nest.inner
        (start, stop), length = self._bounds[last], _RUN * self._lanes
        runs = functools.partial(self._kernel.loop, start, stop, length, add_run)
        return call(prelude.corrected, *self._in_loops(others, runs, [identity, identity]))

    def _across_warp(self, reduction: Reduction, total: Any) -> Any:
        call, dtype, combine = self._call, reduction.dtype, reduction.combine
        if not self._nest.has_warps:
            return total
        if dtype.kind == "b":
            return call(np.bool, call(warp.any if combine is np.maximum else warp.all, total))
        if combine in _IN_WARP and dtype.kind != "c":
            return call(dtype.type, call(_IN_WARP[combine], total))
        return call(prelude.across_warp, combine, total)

    def _fold(
        self, body: Iterable[Statement], update: Callable[[State], State], state: State
    ) -> State:
        """Runs the body, and then `state = update(state)`, in all the inner loops."""
        *others, last = self._nest.inner
        innermost = functools.partial(self._last_loop, body, update, *self._bounds[last])
        return self._in_loops(others, innermost, state)

    def _in_loops(self, loops: list[int], update: Callable[[State], State], state: State) -> State:
        def iteration(index: ir.Value, state: State) -> State:
            self._indices[loops[0]] = index
            return self._in_loops(loops[1:], update, state)

        if not loops:
            return update(state)
        return self._kernel.loop(*self._bounds[loops[0]], 1, iteration, state)

    def _last_loop(
        self,
        body: Iterable[Statement],
        update: Callable[[State], State],
        start: ir.Value,
        stop: ir.Value,
        state: State,
    ) -> State:
        """The lanes of a warp loop together, so that on the CPU only the last round is masked."""
        op, loop = self._op, self._nest.inner[-1]

        def step(state: State) -> State:
            self._run(body)
            return update(state)

        def iteration(index: ir.Value, state: State) -> State:
            if not self._nest.has_warps:
                self._indices[loop] = index
                return step(state)
            self._indices[loop] = own = op("add", index, op("thread_index", attribute=0))
            return self._kernel.when(op("lt", own, self._bounds[loop][1]), step, state)

        return self._kernel.loop(start, stop, self._lanes, iteration, state)

    @property
    def _lanes(self) -> int:
        return ir.WARP_SIZE if self._nest.has_warps else 1
