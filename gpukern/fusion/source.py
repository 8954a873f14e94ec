"""Writes a group as the source of an ordinary kernel. No size and no scalar appears in the text."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukern.fusion.graph import Index, Kind, Node, in_order, loop_axes, operands_at
from gpukern.fusion.grouping import Group, Output
from gpukern.fusion.layout import Access, Layout
from gpukern.ir import WARP_SIZE

FORALL_RANK = 3
_RUN = 32
"""How many terms a thread adds plainly before it adds their sum, with its error, to the total."""
_WORTH_KEEPING = frozenset({"exp", "exp2", "expm1", "log", "log1p", "power", "tanh", "sin", "cos"})
_IN_WARP = {"add": "gk.warp.sum", "minimum": "gk.warp.min", "maximum": "gk.warp.max"}


class Source(NamedTuple):
    """The kernel takes the sizes, then the scalars, then the arrays."""

    text: str
    functions: tuple[Any, ...]
    """What the text calls as `call0`, `call1` and so on."""
    sizes: tuple[int, ...]
    scalars: tuple[int, ...]
    arrays: tuple[Access, ...]


def type_name(dtype: np.dtype[Any]) -> str:
    return "ml_dtypes.bfloat16" if dtype.name == "bfloat16" else f"np.{dtype.name}"


def write_kernel(group: Group, layout: Layout) -> Source:
    return _Writer(group, layout).run()


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    names: dict[tuple[Node, Index], str] = field(default_factory=dict)


class _Writer:
    def __init__(self, group: Group, layout: Layout) -> None:
        self._group, self._layout = group, layout
        self._row = _Scope()
        self._count = 0
        self._functions: list[Any] = []
        self._scalars: list[int] = []
        self._arrays = list(layout.accesses)
        self._kept: dict[tuple[Node, Index], Output] = {}
        self._inner = range(layout.outer, len(layout.extents))
        self._chunked = None
        if group.is_partial:
            self._chunked = max(self._inner, key=layout.extents.__getitem__)

    def run(self) -> Source:
        layout, lines = self._layout, self._row.lines
        sizes = {f"n{loop}": extent for loop, extent in enumerate(layout.extents)}
        if self._chunked is not None:
            sizes["chunk"] = -(-layout.extents[self._chunked] // layout.extents[0])
            lines.append(f"first, last = i0 * chunk, min((i0 + 1) * chunk, n{self._chunked})")

        # Every value is computed before any is stored, so an update never reads its own result.
        loop = _Scope()
        for node, index in self._group.computed:
            if node.kind is Kind.REDUCE:  # first, so that what they keep is there to be used
                self._value(node, index, loop)
        values = [(out, self._value(out.node, out.index, loop)) for out in self._group.outputs]
        per_row: list[str] = []
        for output, value in values:
            store = f"{self._element(output.place.slot, output.index)} = {value}"
            (loop.lines if self._is_inner(output.index) else per_row).append(store)
        if loop.lines:
            lines += self._nest(loop.lines)
        if per_row and layout.has_warps:
            if any(not output.place.is_new for output in self._group.outputs):
                lines.append("gk.syncwarp()")
            per_row = ["if gk.threadIdx.x == 0:", *_indented(per_row)]
        lines += per_row

        names = [*sizes, *(f"s{n}" for n in range(len(self._scalars)))]
        names += (f"a{n}" for n in range(len(self._arrays)))
        text = "\n".join([f"def fused({', '.join(names)}):", *_indented(self._in_row(lines)), ""])
        arrays = tuple(layout.accesses.values())
        return Source(text, (*self._functions,), (*sizes.values(),), (*self._scalars,), arrays)

    def _in_row(self, body: list[str]) -> list[str]:
        """Finds the thread's row. What the grid has no axes for is unravelled from one number."""
        outer, has_warps = self._layout.outer, self._layout.has_warps
        rank = 1 if has_warps else max(min(outer, FORALL_RANK), 1)
        unravelled = range(outer - rank, 0, -1)
        body = [*(f"i0, i{loop} = divmod(i0, n{loop})" for loop in unravelled), *body]
        if rank > 1:
            rest = ", ".join(f"i{loop}" for loop in range(outer - rank + 1, outer))
            return [f"i0, {rest} = gk.grid({rank})", *body]
        row = "gk.blockIdx.x * gk.blockDim.y + gk.threadIdx.y" if has_warps else "gk.grid(1)"
        rows = " * ".join(f"n{loop}" for loop in range(outer)) or "1"
        return [f"i0 = {row}", f"if i0 < {rows}:", *_indented(body)]

    def _is_inner(self, index: Index) -> bool:
        return any(axis >= len(self._group.outer) for axis in loop_axes(index))

    def _element(self, slot: int, index: Index) -> str:
        loops = self._layout.accesses[slot, index].loops
        position = ", ".join(f"i{loop}" for loop in loops) or "()"
        return f"a{self._arrays.index((slot, index))}[{position}]"

    def _value(self, node: Node, index: Index, loop: _Scope) -> str:
        """The name of an element. One that is the same along its row is computed before `loop`."""
        scope = loop if self._is_inner(index) else self._row
        if (node, index) not in scope.names:
            scope.names[node, index] = self._compute(node, index, scope)
        return scope.names[node, index]

    def _compute(self, node: Node, index: Index, scope: _Scope) -> str:
        if place := self._group.reads.get((node, index)):
            if node.kind is not Kind.SCALAR:
                return self._let(scope, self._element(place.slot, index))
            self._scalars.append(place.slot)
            return f"s{len(self._scalars) - 1}"
        if output := self._kept.get((node, index)):
            return self._let(scope, self._element(output.place.slot, output.index))
        operands = operands_at(node, index, len(self._group.outer))
        if node.kind in (Kind.REDUCE, Kind.PARTIAL):
            return self._reduce(node.detail[0], *operands[0])
        names = [*map(self._value, *zip(*operands, strict=True), itertools.repeat(scope))]
        if node.kind is Kind.AXES:
            return names[0]
        _, code, function = node.detail
        if function is not None and function not in self._functions:
            self._functions.append(function)
        call = function and f"call{self._functions.index(function)}"
        return self._let(scope, code.format(*names, call=call))

    def _let(self, scope: _Scope, expression: str) -> str:
        self._count += 1
        scope.lines.append(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def _reduce(self, how: str, operand: Node, index: Index) -> str:
        loop, lines, dtype = _Scope(), self._row.lines, operand.dtype
        term = self._value(operand, index, loop)
        self._keep(operand, index, loop)
        start = f"{type_name(dtype)}({_identity(how, dtype)})"
        total = self._let(self._row, start)
        if how == "add" and dtype.kind in "fc":
            lines.append(f"error = {start}")
            runs = [f"run = {start}"], [f"{total}, error = add_exactly({total}, error, run)"]
            lines += self._nest([*loop.lines, f"run += {term}"], runs)
            lines.append(f"{total} = corrected({total}, error)")
        else:
            lines += self._nest([*loop.lines, f"{total} = np.{how}({total}, {term})"])
        if not self._layout.has_warps:
            return total
        if dtype.kind == "b":
            vote = "any" if how == "maximum" else "all"
            return self._let(self._row, f"np.bool(gk.warp.{vote}({total}))")
        if how in _IN_WARP and dtype.kind != "c":
            return self._let(self._row, f"{type_name(dtype)}({_IN_WARP[how]}({total}))")
        return self._let(self._row, f"across_warp(np.{how}, {total})")

    def _keep(self, node: Node, index: Index, loop: _Scope) -> None:
        """Parks a costly term of a reduction in a result that needs it again, as softmax's does."""
        if node.kind is not Kind.MAP or node.detail[0] not in _WORTH_KEEPING:
            return
        for output in self._group.outputs:
            if (
                output.place.is_new
                and (output.index, output.place.dtype) == (index, node.dtype)
                and (node, index) not in self._kept
                and output not in self._kept.values()
                and node in in_order([output.node])
            ):
                self._kept[node, index] = output
                element = self._element(output.place.slot, index)
                loop.lines.append(f"{element} = {loop.names[node, index]}")

    def _nest(self, body: list[str], runs: tuple[list[str], list[str]] | None = None) -> list[str]:
        """The inner loops. With `runs`, the last goes in stretches, with lines around each."""
        for loop in reversed(self._inner):
            start, stop = ("first", "last") if loop == self._chunked else ("0", f"n{loop}")
            name, step = f"i{loop}", 1
            if loop == self._inner[-1] and self._layout.has_warps:
                # The lanes loop together, so that on the CPU only the last round needs a mask.
                body = [
                    f"{name} = lanes + gk.threadIdx.x",
                    f"if {name} < {stop}:",
                    *_indented(body),
                ]
                name, step = "lanes", WARP_SIZE
            if loop == self._inner[-1] and runs:
                stretch = _loop(name, "at", f"min(at + {_RUN * step}, {stop})", step, body)
                name, step, body = "at", _RUN * step, [*runs[0], *stretch, *runs[1]]
            body = _loop(name, start, stop, step, body)
        return body


def _loop(name: str, start: str, stop: str, step: int, body: list[str]) -> list[str]:
    return [f"for {name} in range({start}, {stop}, {step}):", *_indented(body)]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _identity(how: str, dtype: np.dtype[Any]) -> str:
    if how in ("add", "multiply"):
        return str(int(how == "multiply"))
    if dtype.kind == "b":
        return str(how == "minimum")
    least, greatest = -math.inf, math.inf
    if dtype.kind in "iu":
        least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return str(greatest if how == "minimum" else least).replace("inf", "np.inf")
