"""What `explain` gives: the kernels of a call, as text and as a drawing."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import field

from gpukern.fusion.graph import Kind, Node, in_order, overlaps_of
from gpukern.fusion.grouping import Group, Location, group_graph
from gpukern.fusion.layout import lay_out
from gpukern.fusion.listing import listing
from gpukern.fusion.nest import build_nest
from gpukern.fusion.trace import Run
from gpukern.jit.ordering import Shape
from gpukern.structs import dataclass

_REDUCTIONS = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}
_COLUMN, _ROW, _BOX_WIDTH, _BOX_HEIGHT = 130, 44, 116, 24


@dataclass(frozen=True)
class Box:
    """An operation in a drawing, and the positions of the boxes that feed it."""

    label: str
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class FusedKernel:
    shape: Shape
    """The extents of its loops."""
    operations: tuple[str, ...]
    bytes_moved: int
    source: str = field(repr=False)
    _boxes: tuple[Box, ...] = field(repr=False)


@dataclass(frozen=True)
class Explanation:
    """Bytes count each array once for each kernel, or each NumPy operation, that touches it."""

    kernels: tuple[FusedKernel, ...]
    cuts: tuple[str, ...]
    """Why there is more than one kernel."""
    bytes_unfused: int
    left_to_numpy: tuple[str, ...] = ()
    """What is not recorded at all, and why."""

    @property
    def bytes_moved(self) -> int:
        return sum(kernel.bytes_moved for kernel in self.kernels)

    def __repr__(self) -> str:
        lines = [self._headline()]
        for number, kernel in enumerate(self.kernels, 1):
            lines.append(f"  {number}. {kernel.shape}: {', '.join(kernel.operations) or 'copy'}")
        return "\n".join([*lines, *(f"  {note}" for note in self._notes())])

    def _repr_svg_(self) -> str:
        shapes, top, width = [_text(8, 18, self._headline())], 30, 560
        for number, kernel in enumerate(self.kernels, 1):
            places = list(_arrange(kernel._boxes, top + 28))
            right = max(x for x, _ in places) + _BOX_WIDTH + 12
            bottom = max(y for _, y in places) + _BOX_HEIGHT + 12
            width = max(width, right + 4)
            shapes.append(_rectangle(4, top, max(right, 300) - 4, bottom - top, "#8881"))
            shapes.append(_text(12, top + 18, f"kernel {number} over {kernel.shape}"))
            for box, (x, y) in zip(kernel._boxes, places, strict=True):
                shapes += (_edge(places[source], (x, y)) for source in box.inputs)
                shapes.append(_rectangle(x, y, _BOX_WIDTH, _BOX_HEIGHT, "#48f3"))
                shapes.append(_text(x + 6, y + 16, box.label))
            top = bottom + 8
        for note in self._notes():
            top += 18
            shapes.append(_text(8, top, note))
            width = max(width, 7 * len(note))
        size = f'width="{width}" height="{top + 8}" font-family="sans-serif" font-size="12"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(shapes)}</svg>'

    def _notes(self) -> list[str]:
        left = (f"not recorded: {reason}" for reason in self.left_to_numpy)
        return [*(f"cut: {reason}" for reason in self.cuts), *left]

    def _headline(self) -> str:
        count = "1 kernel moves" if len(self.kernels) == 1 else f"{len(self.kernels)} kernels move"
        return f"{count} {self.bytes_moved:,} bytes, against {self.bytes_unfused:,} unfused"


class Observer:
    """Collects the graphs that a trace runs, and its reasons for cutting them."""

    def __init__(self) -> None:
        self._kernels: list[FusedKernel] = []
        self._cuts: list[str] = []
        self._unfused = 0

    def __call__(self, event: Run | str) -> None:
        if isinstance(event, str):
            self._cuts.append(event)
            return
        for number, stage in enumerate(event.plan.stages):
            if number:
                self._cuts.append("an array is used in a different view from the one just updated")
            self._add(stage.roots)

    def _add(self, roots: Sequence[Node]) -> None:
        numbers = in_order(roots)
        groups, _, cuts = group_graph(numbers, roots, overlaps_of(numbers))
        self._cuts += cuts
        self._unfused += sum(map(_unfused_bytes, numbers))
        # A reduction in chunks is two launches, which count as one kernel.
        launches: list[list[Group]] = []
        for group in groups:
            first = next((each for each in launches if _finishes(group, each[0])), None)
            if first is None:
                launches.append([group])
            else:
                first.append(group)
        for each in launches:
            text = "\n".join(
                "".join(listing(build_nest(group, lay_out(group))[0])) for group in each
            )
            self._kernels.append(_describe(each, numbers, text))

    def explanation(self, left_to_numpy: Sequence[str]) -> Explanation:
        cuts = tuple(dict.fromkeys(self._cuts))
        return Explanation(tuple(self._kernels), cuts, self._unfused, tuple(left_to_numpy))


def _finishes(group: Group, first: Group) -> bool:
    partials = [output.place for output in first.outputs if output.node.kind is Kind.PARTIAL]
    return any(place in partials for place in group.reads.values())


def _describe(groups: list[Group], numbers: dict[Node, int], source: str) -> FusedKernel:
    computed = {node for group in groups for node, _ in group.computed}
    read = {node for group in groups for node, _ in group.reads if node.kind is not Kind.SCALAR}
    boxes: list[Box] = []
    positions: dict[Node, int] = {}
    operations = []
    for node in sorted(computed | read, key=numbers.__getitem__):
        inputs = tuple(positions[each] for each in node.operands if each in positions)
        if node not in computed:
            boxes.append(Box(f"{node.dtype}{list(node.shape)}", ()))
        elif name := _name(node):
            operations.append(name)
            boxes.append(Box(name, inputs))
        elif inputs:
            positions[node] = inputs[0]
            continue
        else:
            continue
        positions[node] = len(boxes) - 1
    results = (output.node for output in groups[-1].outputs)
    boxes += (Box("result", (positions[node],) if node in positions else ()) for node in results)
    moved = 0
    for group in groups:
        moved += sum(map(_nbytes, (output.place for output in group.outputs)))
        arrays = {p.slot: p for (node, _), p in group.reads.items() if node.kind is not Kind.SCALAR}
        moved += sum(map(_nbytes, arrays.values()))
    shape = (*groups[0].outer[groups[0].is_partial :], *groups[0].inner)
    return FusedKernel(shape, tuple(operations), moved, source, tuple(boxes))


def _name(node: Node) -> str | None:
    """`None` for what is only bookkeeping."""
    if node.kind is Kind.MAP:
        return None if node.detail.name == "broadcast" else str(node.detail.name)
    if node.kind is Kind.AXES or node.operands[0].kind is Kind.PARTIAL:
        return None
    combine = node.detail[0].__name__
    if node.dtype.kind == "b":
        return "any" if combine == "maximum" else "all"
    return _REDUCTIONS[combine]


def _unfused_bytes(node: Node) -> int:
    if node.kind not in (Kind.MAP, Kind.REDUCE, Kind.PARTIAL):
        return 0
    return sum(_nbytes(each) for each in {node, *node.operands} if each.kind is not Kind.SCALAR)


def _nbytes(array: Node | Location) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _arrange(boxes: Sequence[Box], top: int) -> Iterator[tuple[int, int]]:
    """Each box goes one row below the lowest that feeds it."""
    depths: list[int] = []
    for box in boxes:
        depth = max((depths[source] + 1 for source in box.inputs), default=0)
        yield 12 + _COLUMN * depths.count(depth), top + _ROW * depth
        depths.append(depth)


def _edge(start: tuple[int, int], end: tuple[int, int]) -> str:
    """An edge that skips rows bows out, to pass the boxes between."""
    x1, y1 = start[0] + _BOX_WIDTH // 2, start[1] + _BOX_HEIGHT
    x2, y2 = end[0] + _BOX_WIDTH // 2, end[1]
    bow = _COLUMN if y2 - y1 > _ROW and x1 == x2 else 0
    path = f"M{x1} {y1} Q{(x1 + x2) // 2 + bow} {(y1 + y2) // 2} {x2} {y2}"
    return f'<path d="{path}" fill="none" stroke="#888"/>'


def _rectangle(x: int, y: int, width: int, height: int, fill: str) -> str:
    size = f'width="{width}" height="{height}"'
    return f'<rect x="{x}" y="{y}" {size} rx="4" fill="{fill}" stroke="#888"/>'


def _text(x: int, y: int, text: str) -> str:
    return f'<text x="{x}" y="{y}" fill="currentColor">{html.escape(text)}</text>'
