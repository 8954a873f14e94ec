"""Joins a gang's additions to adjacent elements, so that each lane makes them as one vector.

After `add(a, i, x)`, a gang holds back its offsets and values as a *run*. If its next addition to
that array is at `i + 1` in every lane, the run grows by a row; any other ends it. The test is made
as the kernel runs, so it sees through loops, wrapped indices and strides that are arguments.
"""

from __future__ import annotations

import functools

from gpukern.lowering.control import emit_if, emit_loop, emit_range
from gpukern.lowering.text import Operand, literal, literal_vector
from gpukern.targets.cpu.gang import Gang
from gpukern.targets.cpu.memory.access import hint
from gpukern.targets.cpu.memory.gathers import stage
from gpukern.targets.cpu.reductions.strips import plus
from gpukern.targets.cpu.reductions.sums import LONGEST_RUN, MOST_LANES, Room, Sums, i32

_IDLE = -(2**31)  # the offset of an inactive lane, which no element of a small launch has
_WIDTH = 4  # the rows that a lane adds at once
_GAPS = range(2, 5)  # between the starts of lanes whose runs are added as whole vectors
_NEAR = 8  # the distance up to which two starts are taken to overlap
_NEIGHBOURS = 8  # the lanes that may merge their runs
# Once this many pages are in use and still few lanes find one, only one run in so many looks.
_MANY_PAGES, _SKIPPED_RUNS = 1024, 15


def add_to_run(sums: Sums, offsets: Operand, addends: Operand, follows: bool) -> None:
    """Holds back an addition by each active lane. `follows`: it is known to continue the run."""
    body, gang = sums.body, sums.gang
    length = sums.get(Room.length)

    def restart() -> list[Operand]:
        sums.call(end_run)
        sums.set(Room.starts, _widened(gang, offsets, _IDLE))
        return [i32(0)]

    continues = body.compare("ult", length, i32(LONGEST_RUN))
    if not follows:
        pending = sums.load("i32", sums.part(Room.starts), gang.layout.lanes)
        implied = _widened(gang, body.binary("sub", offsets, gang.spread(length)), _IDLE)
        alike = gang.reduce("and", body.compare("eq", implied, pending))
        continues = body.binary("and", continues, alike)
    [row] = emit_if(body, continues, lambda: [length], restart, likely=follows)
    sums.store(_widened(gang, addends, 0), _row(sums, row))
    sums.set(Room.length, body.binary("add", row, i32(1)))


def add_alone(sums: Sums, offsets: Operand, addends: Operand) -> None:
    """An addition that no other is likely to continue. Within the flat copy it needs no call."""
    body, gang = sums.body, sums.gang

    def to_copy() -> None:
        indices, source = (body.alloca(each.type, 64) for each in (offsets, addends))
        sums.store(offsets, indices)
        sums.store(addends, source)
        _add_columns(sums, gang.bits(gang.active), indices, i32(0), source, 1)

    def as_run() -> None:
        sums.set(Room.starts, _widened(gang, offsets, _IDLE))
        sums.store(_widened(gang, addends, 0), _row(sums, i32(0)))
        sums.call(_end_single_row)

    is_near = sums.reaches(body.select(gang.active, offsets, offsets.like(0)))
    emit_if(body, is_near, to_copy, as_run, likely=True)


def end_run(sums: Sums) -> None:
    """Makes the additions that are held back, if there are any."""
    length = sums.get(Room.length)
    emit_if(sums.body, sums.body.compare("ne", length, i32(0)), _Run(sums, length).end)


def _end_single_row(sums: Sums) -> None:
    _Run(sums, i32(1)).apply()


def _widened(gang: Gang, vector: Operand, idle: int) -> Operand:
    """With `idle` for each lane that is inactive, or that a sweep with narrower gangs lacks."""
    order = [min(lane, gang.lanes) for lane in range(gang.layout.lanes)]
    vector = gang.permute(vector, order)
    return gang.body.select(gang.permute(gang.active, order), vector, vector.like(idle))


def _row(sums: Sums, number: Operand) -> Operand:
    first = sums.body.binary("mul", number, i32(MOST_LANES))
    return sums.at(sums.element, sums.part(Room.rows), first)


def _add_columns(
    sums: Sums, lanes: Operand, indices: Operand, row: Operand, source: Operand, width: int
) -> None:
    """Each of these lanes adds `width` numbers to its sums, from those at its index plus `row`.

    `indices` points to each lane's index, and `source` to the numbers, lane after lane.
    """
    body, gang, shifted = sums.body, sums.gang, sums.sum(row)

    def fetch(like: Operand, pointer: Operand, lane: Operand) -> Operand:
        # Volatile, or LLVM would take the lane from the register, which costs more than a load.
        where = sums.at(like.type, pointer, lane)
        return body.let(like.element, f"load volatile {like.type}, {where}", like.lanes)

    def add(lane: Operand) -> None:
        index = body.resize(fetch(lane, indices, lane), "i64")
        addend = fetch(literal(sums.element, 0, width if width > 1 else 0), source, lane)
        sums.accumulate(sums.at(sums.element, shifted, index), addend)

    def unrolled() -> None:
        # Neighbours' runs often overlap in part, which makes a load wait until the store is done.
        # Reversing the bits of the lane's number keeps them apart.
        for lane in sorted(range(gang.lanes), key=lambda lane: f"{lane:05b}"[::-1]):
            add(i32(lane))

    def in_a_loop() -> None:
        gang.each_lane(lanes, add)

    emit_if(body, body.compare("eq", lanes, i32(2**gang.lanes - 1)), unrolled, in_a_loop)


class _Run:
    """Emits the end of a run. A set of lanes is an integer with a bit for each."""

    def __init__(self, sums: Sums, length: Operand) -> None:
        self.sums, self.body, self.gang, self.length = sums, sums.body, sums.gang, length
        self.starts = sums.load("i32", sums.part(Room.starts), self.gang.lanes)
        self.indices = self.body.alloca(self.starts.type, 64)
        """For each lane, the index of the sum that takes its first row."""

    def end(self) -> None:
        """Where the lanes start a few elements apart, as in much of a mesh whose nodes are numbered
        in order, so many rows make one stretch of the sums, which takes whole vectors.
        """
        body, gang, sums, starts = self.body, self.gang, self.sums, self.starts
        first, last = (gang.lane(starts, i32(n)) for n in (0, gang.lanes - 1))
        gap = body.binary("sub", gang.lane(starts, i32(1)), first)
        steps = body.binary("mul", literal_vector("i32", range(gang.lanes)), gang.spread(gap))
        is_even = gang.reduce(
            "and", body.compare("eq", starts, body.binary("add", gang.spread(first), steps))
        )

        def fits() -> list[Operand]:
            furthest = body.intrinsic("umax", first, last)
            is_near = body.compare("ult", furthest, sums.get(Room.reach))
            return emit_if(body, is_near, lambda: [is_near], lambda: [sums.extend(furthest)])

        def as_stretches() -> None:
            sums.set(Room.length, i32(0))
            sums.earn(body.binary("mul", self.length, i32(gang.lanes)))
            self.add_stretches(first, gap, _GAPS)

        is_close = body.compare("ult", body.binary("sub", gap, i32(_GAPS[0])), i32(len(_GAPS)))
        is_regular = body.binary("and", is_even, is_close)
        [is_regular] = emit_if(body, is_regular, fits, lambda: [is_regular])
        emit_if(body, is_regular, as_stretches, self.apply)

    def add_stretches(self, first: Operand, gap: Operand, gaps: range) -> None:
        """`gap` is one of `gaps`."""
        body, gang, sums, width = self.body, self.gang, self.sums, gaps[0]

        def add(row: Operand) -> None:
            rows = [self.row_or_nothing(body.binary("add", row, i32(n))) for n in range(width)]
            joined = gang.concatenate(rows + rows[-1:] * (width == 3))
            order = [n % width * gang.lanes + n // width for n in range(width * gang.lanes)]
            sums.accumulate(sums.sum(body.binary("add", first, row)), gang.permute(joined, order))

        def add_all() -> None:
            emit_range(body, i32(0), self.length, width, add)

        if len(gaps) == 1:
            add_all()
        else:
            others = functools.partial(self.add_stretches, first, gap, gaps[1:])
            emit_if(body, body.compare("eq", gap, i32(width)), add_all, others)

    def apply(self) -> None:
        body, sums = self.body, self.sums
        sums.set(Room.length, i32(0))
        is_active = body.compare("ne", self.starts, self.starts.like(_IDLE))
        lanes = self.gang.bits(is_active)
        additions = body.binary("mul", self.count(lanes), self.length)
        lanes = self.merge_neighbours(lanes)
        self.align(lanes)

        offsets = body.select(is_active, self.starts, self.starts.like(0))
        is_near = sums.reaches(offsets)

        def extend() -> list[Operand]:
            return [sums.extend(self.gang.reduce("umax", offsets))]

        def in_copy() -> list[Operand]:
            sums.earn(additions)
            sums.store(self.starts, self.indices)
            return [i32(0)]

        [fits] = emit_if(body, is_near, lambda: [is_near], extend, likely=True)
        [missing] = emit_if(body, fits, in_copy, lambda: self.in_pages(lanes, additions))
        self.gang.each_lane(missing, self.prefetch)
        # A single row goes straight to the array, and a longer run by way of spare sums.
        singles = body.select(body.compare("eq", self.length, i32(1)), missing, i32(0))
        lanes, spared = (body.binary("xor", each, singles) for each in (lanes, missing))
        self.gang.each_lane(spared, self.lend_spare)
        emit_range(body, i32(0), self.length, _WIDTH, functools.partial(self.add_rows, lanes))
        self.gang.each_lane(spared, self.commit)
        self.gang.each_lane(singles, self.add_to_array)

    def count(self, lanes: Operand) -> Operand:
        return self.body.intrinsic("ctpop", lanes)

    def merge_neighbours(self, lanes: Operand) -> Operand:
        """Where most lanes start where the next does, as with sorted data, sums their rows into the
        first of them, since each would wait for the store before it. Gives the lanes that are left.
        """
        body, gang, sums = self.body, self.gang, self.sums
        group = min(_NEIGHBOURS, gang.lanes)

        def later(vector: Operand, by: int) -> Operand:
            return gang.permute(
                vector, [n - n % group + (n + by) % group for n in range(gang.lanes)]
            )

        inner = sum(1 << n for n in range(gang.lanes) if (n + 1) % group)
        repeats = gang.bits(body.compare("eq", self.starts, later(self.starts, 1)))
        repeats = body.binary("and", repeats, body.binary("and", lanes, i32(inner)))

        def merge_row(number: Operand) -> None:
            row, joined = sums.load(sums.element, _row(sums, number), gang.lanes), repeats
            for by in (1 << power for power in range(group.bit_length() - 1)):
                row = body.select(gang.mask_of(joined), plus(body, row, later(row, by)), row)
                joined = body.binary("and", joined, body.binary("lshr", joined, i32(by)))
            sums.store(row, _row(sums, number))

        def merge() -> list[Operand]:
            emit_range(body, i32(0), self.length, 1, merge_row)
            return [body.binary("xor", lanes, body.binary("shl", repeats, i32(1)))]

        is_worthwhile = body.compare("uge", self.count(repeats), i32(gang.lanes // 2))
        return emit_if(body, is_worthwhile, merge, lambda: [lanes])[0]

    def align(self, lanes: Operand) -> None:
        """Where neighbours' runs overlap, moves each start back to a multiple of `_WIDTH`.

        A load that a recent store covers only in part waits until that store is done. Aligned
        vectors coincide or are apart, which repays their extra rows.
        """
        body, gang, sums, starts = self.body, self.gang, self.sums, self.starts
        shifts = body.binary("and", starts, starts.like(_WIDTH - 1))
        longer = body.binary("add", self.length, i32(_WIDTH - 1))

        def shift_row(state: list[Operand]) -> list[Operand]:
            number, *earlier = state
            rows = [self.row_or_nothing(number), *earlier]
            row = rows[0]
            for shift in range(1, _WIDTH):
                row = body.select(body.compare("eq", shifts, shifts.like(shift)), rows[shift], row)
            sums.store(row, _row(sums, number))
            return [body.binary("add", number, i32(1)), *rows[:-1]]

        def move() -> list[Operand]:
            initial = [i32(0), *[literal(sums.element, -0.0, gang.lanes)] * (_WIDTH - 1)]
            emit_loop(body, initial, lambda state: body.compare("ult", state[0], longer), shift_row)
            aligned = body.binary("sub", starts, shifts)
            sums.set(Room.starts, aligned)
            return [aligned, longer]

        following = gang.permute(starts, [(n + 1) % gang.lanes for n in range(gang.lanes)])
        gaps = body.binary("add", body.binary("sub", following, starts), starts.like(_NEAR))
        overlapping = gang.bits(body.compare("ule", gaps, gaps.like(2 * _NEAR)))
        is_worthwhile = functools.reduce(
            functools.partial(body.binary, "and"),
            (
                body.compare(
                    "ugt", self.count(body.binary("and", overlapping, lanes)), i32(gang.lanes // 8)
                ),
                gang.reduce("or", body.compare("ne", shifts, shifts.like(0))),
                body.compare("ugt", self.length, i32(1)),
                body.compare("ule", longer, i32(LONGEST_RUN)),
            ),
        )
        self.starts, self.length = emit_if(body, is_worthwhile, move, lambda: [starts, self.length])

    def row_or_nothing(self, number: Operand) -> Operand:
        """A row, or the identity of addition if the run has ended before it."""
        row = self.sums.load(self.sums.element, _row(self.sums, number), self.gang.lanes)
        return self.body.select(self.body.compare("ult", number, self.length), row, row.like(-0.0))

    def in_pages(self, lanes: Operand, additions: Operand) -> list[Operand]:
        """Finds sums in pages, and claims such pages as are earned. Gives the lanes with none."""
        body, sums, skips = self.body, self.sums, self.sums.get(Room.skips)

        def skip() -> list[Operand]:
            sums.set(Room.skips, body.binary("sub", skips, i32(1)))
            return [lanes]

        def claim(lane: Operand) -> None:
            start = self.start_of(lane)
            is_found, found = sums.find(start)  # an earlier lane may have just claimed the page
            [index] = emit_if(body, is_found, lambda: [found], lambda: [sums.claim(start)])
            sums.store(index, sums.at("i32", self.indices, lane))

        def look() -> list[Operand]:
            sums.make_room()
            sums.earn(additions)
            is_found, found = sums.find(self.starts)
            sums.store(found, self.indices)
            missing = body.binary(
                "and", lanes, self.gang.bits(body.binary("xor", is_found, is_found.like(True)))
            )
            missing = self.gang.each_lane(missing, claim, sums.can_claim)
            served = body.binary("shl", self.count(body.binary("xor", lanes, missing)), i32(3))
            is_futile = body.binary(
                "and",
                body.compare("ult", served, self.count(lanes)),
                body.compare("uge", sums.get(Room.used), i32(_MANY_PAGES)),
            )
            sums.set(Room.skips, body.select(is_futile, i32(_SKIPPED_RUNS), i32(0)))
            return [missing]

        return emit_if(body, body.compare("eq", skips, i32(0)), look, skip)

    def start_of(self, lane: Operand) -> Operand:
        return self.sums.load("i32", self.sums.at("i32", self.sums.part(Room.starts), lane))

    def lend_spare(self, lane: Operand) -> None:
        """Has a lane add to sums of its own, from which `commit` takes its run to the array."""
        body, sums = self.body, self.sums
        index = body.binary("add", body.binary("mul", lane, i32(LONGEST_RUN)), i32(sums.room.spare))
        sums.clear(index, LONGEST_RUN)
        sums.store(index, sums.at("i32", self.indices, lane))

    def prefetch(self, lane: Operand) -> None:
        """A locked instruction waits for its cache line alone; these arrive together."""
        body, sums = self.body, self.sums
        first = sums.at(sums.element, sums.array, self.start_of(lane))
        hint(body, first, True)
        hint(body, sums.at(sums.element, first, body.binary("sub", self.length, i32(1))), True)

    def add_to_array(self, lane: Operand) -> None:
        sums = self.sums
        addend = sums.load(sums.element, sums.at(sums.element, _row(sums, i32(0)), lane))
        sums.add_to_array(self.start_of(lane), addend)

    def commit(self, lane: Operand) -> None:
        index = self.sums.load("i32", self.sums.at("i32", self.indices, lane))
        self.sums.commit(self.start_of(lane), index, self.length)

    def add_rows(self, lanes: Operand, first: Operand) -> None:
        """Adds the rows from `first` to the sums, as many as go together."""
        body, sums = self.body, self.sums
        left = body.binary("sub", self.length, first)

        def together(width: int) -> None:
            rows = [self.row_or_nothing(body.binary("add", first, i32(n))) for n in range(width)]
            _add_columns(sums, lanes, self.indices, first, stage(self.gang, rows), width)

        def several() -> None:
            is_pair = body.compare("eq", left, i32(2))
            emit_if(body, is_pair, lambda: together(2), lambda: together(_WIDTH))

        def one() -> None:
            _add_columns(sums, lanes, self.indices, first, _row(sums, first), 1)

        emit_if(body, body.compare("eq", left, i32(1)), one, several)
