"""The kernels that combine the elements of lines in order, for scans and reductions.

A *line* is the elements along axis 1 of arrays of two or three axes. An *element* is a tuple, with
a number from each array. A line is cut into *runs* of `length` elements, and each run is taken by
one thread, or by a team of them. The arguments say what becomes of it:

| `outputs` | `totals` | |
|---|---|---|
| `None` | arrays | The total of each run is stored. |
| arrays | `None` | A line is one run, whose running totals are stored. |
| arrays | arrays | They go on from those of the earlier runs, which `totals` now holds. |

`seed` has the types in which elements are combined. If `is_seeded`, it precedes each line. With a
`shift` of 1 it is also the first output, and the others follow it. `f` is never given a value that
does not come from the line or the seed, so it needs no identity. `call` says how it takes elements,
and `captured` has any device arrays that it reads from outside.
"""

from typing import Any

from gpukern.language import Const, blockDim, blockIdx, func, grid, shared, syncthreads, threadIdx
from gpukern.library.lines import Arrays, Element, get, like, line, put


@func
def call_on_numbers(f: Any, left: Element, right: Element) -> Element:
    return like(left, (f(left[0], right[0]),))


@func
def call_on_tuples(f: Any, left: Element, right: Element) -> Element:
    result = f(left, right)
    if not isinstance(result, tuple) or len(result) != len(left):
        raise TypeError("the function must give a tuple with a number for each array")
    return like(left, result)


@func
def call_where(f: Any, left: Element, right: Element) -> Element:
    """An element is a number, and whether it counts."""
    if not (left[1] and right[1]):
        return right if right[1] else left
    return like(left, (f(left[0], right[0]), True))


def fold_by_threads(
    f: Const,
    call: Const,
    sources: Arrays,
    outputs: Any,
    totals: Any,
    seed: Element,
    is_seeded: bool,
    shift: int,
    extent: int,
    length: int,
    is_across: Const,
    captured: Any,
) -> None:
    """A `forall` over the runs, in one dimension; or in three, for vectors across the lines."""
    if is_across:
        outer, run, inner = grid(3)
    else:
        rest, inner = (grid(1), 0) if sources[0].ndim == 2 else divmod(grid(1), sources[0].shape[2])
        outer, run = rest, 0
        if totals is not None and extent > length:
            outer, run = divmod(rest, totals[0].shape[1])
    source = line(sources, outer, inner)
    start = run * length
    stop = min(start + length, extent)
    carry, has_carry = seed, is_seeded and run == 0
    if outputs is not None:
        output = line(outputs, outer, inner)
        if totals is not None and run > 0:
            carry, has_carry = get(line(totals, outer, inner), run - 1), True
        if shift and run == 0:
            put(output, 0, seed)

    # The run is summed apart from the carry, whose size would cost a float sum its accuracy.
    def carried(total: Element) -> Element:
        return call(f, carry, total) if has_carry else total

    total = like(seed, get(source, start))
    if outputs is not None:
        put(output, start + shift, carried(total))
    # Pairs halve the chain of results that wait for each other. Both phases group elements alike,
    # so a run ends on exactly the next one's carry. A whole line is summed in NumPy's order.
    unpaired = start + 1 if totals is None else stop - (stop - start - 1) % 2
    if totals is not None:
        for index in range(start + 1, unpaired, 2):
            first, second = like(seed, get(source, index)), like(seed, get(source, index + 1))
            if outputs is not None:
                put(output, index + shift, carried(call(f, total, first)))
            total = call(f, total, call(f, first, second))
            if outputs is not None:
                put(output, index + 1 + shift, carried(total))
    for index in range(unpaired, stop):
        total = call(f, total, like(seed, get(source, index)))
        if outputs is not None:
            put(output, index + shift, carried(total))
    if outputs is None:
        put(line(totals, outer, inner), run, carried(total))


@func
def _team_array(length: int, model: Any) -> Any:
    return shared.array((blockDim.y, length), model.dtype)[threadIdx.y]


def fold_by_teams(
    f: Const,
    call: Const,
    sources: Arrays,
    outputs: Any,
    totals: Any,
    seed: Element,
    is_seeded: bool,
    shift: int,
    extent: int,
    length: int,
    lines: int,
    items: Const,
    captured: Any,
) -> None:
    """Each row of a block's threads is a team, and the block takes the same run of several lines.

    A team moves a tile through shared memory, so that its accesses are coalesced although each
    thread combines `items` adjacent elements. An odd number of them avoids bank conflicts.
    """
    lane, width = threadIdx.x, blockDim.x
    group, run = (blockIdx.x, 0) if totals is None else divmod(blockIdx.x, totals[0].shape[1])
    own = group * blockDim.y + threadIdx.y
    has_own = own < lines  # A team without one repeats the last, and stores nothing.
    own = min(own, lines - 1)
    outer, inner = (own, 0) if sources[0].ndim == 2 else divmod(own, sources[0].shape[2])
    source = line(sources, outer, inner)
    tile = tuple(_team_array(blockDim.x * items, each) for each in seed)
    sums = tuple(_team_array(blockDim.x, each) for each in seed)

    carry, has_carry = seed, is_seeded and run == 0
    if outputs is not None:
        output = line(outputs, outer, inner)
        if totals is not None and run > 0:
            carry, has_carry = get(line(totals, outer, inner), run - 1), True
        if shift and run == 0 and lane == 0 and has_own:
            put(output, 0, seed)

    stop = min((run + 1) * length, extent)
    for start in range(run * length, stop, width * items):
        count = min(stop - start, width * items)
        # Loads without a branch between them are all in flight at once.
        loaded = [get(source, start + min(k * width + lane, count - 1)) for k in range(items)]
        for k, element in enumerate(loaded):
            put(tile, k * width + lane, like(seed, element))
        syncthreads()

        first = lane * items
        total = get(tile, first)
        if has_carry and lane == 0:
            total = call(f, carry, total)
            put(tile, 0, total)
        for index in range(first + 1, min(first + items, count)):
            total = call(f, total, get(tile, index))
            if outputs is not None:
                put(tile, index, total)
        _scan_team(f, call, sums, total, first < count)

        if outputs is not None and has_own:
            for index in range(lane, count, width):
                total = get(tile, index)
                if index >= items:
                    total = call(f, get(sums, index // items - 1), total)
                put(output, start + index + shift, total)
        carry, has_carry = get(sums, (count - 1) // items), True
        syncthreads()

    if outputs is None and lane == 0 and has_own:
        put(line(totals, outer, inner), run, carry)


@func
def _scan_team(f: Any, call: Any, sums: Arrays, total: Element, counts: bool) -> None:
    """Leaves the running totals of a team's first threads in `sums`, as Hillis and Steele do."""
    lane, distance = threadIdx.x, 1
    put(sums, lane, total)
    syncthreads()
    while distance < blockDim.x:
        if counts and lane >= distance:
            total = call(f, get(sums, lane - distance), total)
        syncthreads()
        put(sums, lane, total)
        syncthreads()
        distance *= 2
