"""Sums across a gang, for additions that all its lanes make to one address.

Additions to adjacent addresses share their shuffles: each step halves the lanes of two vectors and
packs them into one. The totals then reach memory as a single vector.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from gpukern.analysis.dependence import Dependences
from gpukern.analysis.induction import constant_indices
from gpukern.analysis.uniformity import Patterns
from gpukern.ir import If, Kernel, Loop, Op, Region, Statement, Value, regions_of, walk
from gpukern.ir.ops import PURE
from gpukern.lowering.memory import element_of, space_of
from gpukern.lowering.text import Operand
from gpukern.passes.promote import unroll
from gpukern.targets.cpu.costs import patterns_along_x
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.memory.rows import Row, split_offset
from gpukern.targets.cpu.reductions.strips import STRIP, plus
from gpukern.targets.cpu.reductions.sums import i32
from gpukern.types import Space

_MOST_UNROLLED_STATEMENTS = 1000
_SQUARE = 4


def unroll_totals(kernel: CpuKernel) -> CpuKernel:
    """Unrolls a short loop in whose rounds all lanes add to one shared element after another."""
    rare = {*walk(*(x.otherwise for x in walk(kernel.body) if isinstance(x, If) and x.is_likely))}
    often = (each for each in walk(kernel.body) if each not in rare)
    loops = [each for each in often if isinstance(each, Loop) and constant_indices(each)]
    additions = {
        loop: [op for op in loop.body.statements if _is_shared_addition(op)] for loop in loops
    }
    if kernel.is_scalar or not any(additions.values()):
        return kernel
    patterns, ops = patterns_along_x(kernel.function), Dependences(kernel.function).ops

    def walks_along(loop: Loop, offset: Value) -> bool:
        terms = op.operands if (op := ops.get(offset)) and op.name == "add" else (offset,)
        return patterns.is_uniform(offset) and bool(loop.counter and loop.counter.index in terms)

    def is_worthwhile(loop: Loop) -> bool:
        rounds = constant_indices(loop) or range(0)
        is_short = len(rounds) * len([*walk(loop.body)]) <= _MOST_UNROLLED_STATEMENTS
        is_adjacent = any(walks_along(loop, op.operands[1]) for op in additions[loop])
        return is_short and is_adjacent and rounds.step == 1

    return unroll(kernel, set(filter(is_worthwhile, loops)))


def _is_shared_addition(op: Statement) -> bool:
    return isinstance(op, Op) and op.name == "atomic_add" and space_of(op) is Space.SHARED


def find_totals(
    kernel: Kernel, patterns: Patterns, dependences: Dependences, private: Container[Value]
) -> dict[Op, Row]:
    """The row of each such addition to shared memory, or through a `private` pointer."""

    def is_total(op: Op) -> bool:
        is_own = op.operands[0] in private or space_of(op) is Space.SHARED
        is_dense = op.unit == element_of(op).itemsize
        return is_own and is_dense and all(map(patterns.is_uniform, op.operands[:2]))

    rows: dict[Op, Row] = {}
    regions = (region for each in walk(kernel.body) for region in regions_of(each))
    for region in (kernel.body, *regions):
        for additions in _movable(region, kernel, dependences):
            for row in _rows_among(list(filter(is_total, additions)), dependences):
                rows.update(dict.fromkeys(row.accesses, row))
    return rows


def _movable(region: Region, kernel: Kernel, dependences: Dependences) -> Iterator[list[Op]]:
    """Lists of additions whose results are unused, and which could all wait for the last."""

    def memory(access: Op) -> object:
        made = dependences.defined_by(pointer := access.operands[0], "allocate")
        is_alone = kernel.disjoint and pointer in kernel.parameters
        return made.allocation if made else pointer if is_alone else None

    def is_passed(op: Op) -> bool:
        if op.name != "load":
            return op.name in PURE
        return memory(op) is not None and not {None, memory(op)} & set(map(memory, pending))

    pending: list[Op] = []
    for op in region.statements:
        if isinstance(op, Op) and op.name == "atomic_add" and not dependences.is_used(op.value):
            pending.append(op)
        elif not isinstance(op, Op) or not is_passed(op):
            yield pending
            pending = []
    yield pending


def _rows_among(additions: Sequence[Op], dependences: Dependences) -> Iterator[Row]:
    groups: dict[object, list[tuple[int, int]]] = defaultdict(list)
    for position, op in enumerate(additions):
        base, shift = split_offset(op.operands[1], dependences.ops)
        groups[op.operands[0], base, element_of(op)].append((shift, position))
    for group in groups.values():
        for _, run in itertools.groupby(enumerate(sorted(group)), lambda x: x[1][0] - x[0]):
            positions = [position for _, (_, position) in run]
            for start in range(0, len(positions), STRIP):
                taken = positions[start : start + STRIP]
                yield Row([additions[each] for each in taken], additions[max(taken)])


def totals(gang: Gang, addends: Sequence[Operand]) -> Operand:
    """For each vector, the sum of its active lanes. One sum is a scalar."""
    body, count, nothing = gang.body, len(addends), addends[0].like(-0.0)
    vectors = [body.select(gang.active, each, nothing) for each in addends]
    if count > 1 and gang.lanes < _SQUARE:
        order = [min(lane, gang.lanes) for lane in range(_SQUARE)]
        vectors = [gang.shuffle(each, nothing, order) for each in vectors]
    register = gang.cpu.vector_bytes // (8 if nothing.element in ("double", "i64") else 4)
    while (lanes := vectors[0].lanes) > (max(register, _SQUARE) if count > 1 else 1):
        halves = range(lanes // 2), range(lanes // 2, lanes)
        vectors = [plus(body, *(gang.permute(each, [*x]) for x in halves)) for each in vectors]
    if count == 1:
        return gang.lane(vectors[0], i32(0))
    vectors += [vectors[-1]] * (max(1 << (count - 1).bit_length(), _SQUARE) - count)

    def packed(low: Sequence[int], distance: int) -> list[Operand]:
        """Sums lanes that are so far apart. `low` picks the lower ones from two vectors."""
        orders = low, [each + distance for each in low]
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        return [plus(body, *(gang.shuffle(*pair, x) for x in orders)) for pair in pairs]

    # Shuffles within a square of four lanes are the cheapest, so they do most of the work.
    for within in (0, lanes, 1, lanes + 1), (0, 1, lanes, lanes + 1):
        vectors = packed([first + x for first in range(0, lanes, _SQUARE) for x in within], 2)
    for _ in range((lanes // _SQUARE).bit_length() - 1):
        span = min(len(vectors), 2) * vectors[0].lanes
        vectors = packed([x for x in range(span) if x // _SQUARE % 2 == 0], _SQUARE)
    return gang.permute(gang.concatenate(vectors), [*range(count)])
