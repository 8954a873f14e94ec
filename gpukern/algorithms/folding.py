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
does not come from the line or the seed, so it needs no identity.
"""

from typing import Any

from gpukern.language import Const, blockDim, blockIdx, func, grid, shared, syncthreads, threadIdx

Element = tuple[Any, ...]
Arrays = tuple[Any, ...]


@func
def _like(model: Element, values: Element) -> Element:
    return tuple(kind.dtype.type(value) for kind, value in zip(model, values))  # noqa: B905


@func
def _combine(f: Any, takes_tuples: bool, left: Element, right: Element) -> Element:
    return _like(left, f(left, right) if takes_tuples else (f(left[0], right[0]),))


@func
def _get(arrays: Arrays, index: int) -> Element:
    return tuple(array[index] for array in arrays)


@func
def _put(arrays: Arrays, index: int, element: Element) -> None:
    for array, value in zip(arrays, element):  # noqa: B905
        array[index] = value


@func
def _line(arrays: Arrays, outer: int, inner: int) -> Arrays:
    return tuple(a[outer] if a.ndim == 2 else a[outer, :, inner] for a in arrays)


def fold_by_threads(
    f: Const,
    takes_tuples: Const,
    sources: Arrays,
    outputs: Arrays | None,
    totals: Arrays | None,
    seed: Element,
    is_seeded: bool,
    shift: int,
    extent: int,
    length: int,
    is_across: Const,
) -> None:
    """A `forall` over the runs, in one dimension; or in three, for vectors across the lines."""
    if is_across:
        outer, run, inner = grid(3)
    else:
        rest, inner = (grid(1), 0) if sources[0].ndim == 2 else divmod(grid(1), sources[0].shape[2])
        outer, run = (rest, 0) if totals is None else divmod(rest, totals[0].shape[1])
    source = _line(sources, outer, inner)
    start = run * length
    stop = min(start + length, extent)
    total = _like(seed, _get(source, start))

    if outputs is None:
        assert totals is not None
        for index in range(start + 1, stop):
            total = _combine(f, takes_tuples, total, _like(seed, _get(source, index)))
        if is_seeded and run == 0:
            total = _combine(f, takes_tuples, seed, total)
        _put(_line(totals, outer, inner), run, total)
        return

    output, carry = _line(outputs, outer, inner), seed
    if totals is not None and run > 0:
        carry = _get(_line(totals, outer, inner), run - 1)
    if shift and run == 0:
        _put(output, 0, seed)
    # The run is summed apart from the carry, whose size would cost a float sum its accuracy.
    has_carry = is_seeded or run > 0
    _put(output, start + shift, _combine(f, takes_tuples, carry, total) if has_carry else total)
    for index in range(start + 1, stop):
        total = _combine(f, takes_tuples, total, _like(seed, _get(source, index)))
        _put(output, index + shift, _combine(f, takes_tuples, carry, total) if has_carry else total)


@func
def _team_array(length: int, model: Any) -> Any:
    return shared.array((blockDim.y, length), model.dtype)[threadIdx.y]


def fold_by_teams(
    f: Const,
    takes_tuples: Const,
    sources: Arrays,
    outputs: Arrays | None,
    totals: Arrays | None,
    seed: Element,
    is_seeded: bool,
    shift: int,
    extent: int,
    length: int,
    lines: int,
    items: Const,
) -> None:
    """Each row of a block's threads is a team, and the block takes the same run of several lines.

    A team moves a tile through shared memory, so that its accesses are coalesced although each
    thread combines `items` adjacent elements. An odd number of them avoids bank conflicts.
    """
    lane, width = threadIdx.x, blockDim.x
    group, run = (blockIdx.x, 0) if totals is None else divmod(blockIdx.x, totals[0].shape[1])
    line = group * blockDim.y + threadIdx.y
    has_line = line < lines  # A team without one repeats the last, and stores nothing.
    line = min(line, lines - 1)
    outer, inner = (line, 0) if sources[0].ndim == 2 else divmod(line, sources[0].shape[2])
    source = _line(sources, outer, inner)
    tile = tuple(_team_array(blockDim.x * items, each) for each in seed)
    sums = tuple(_team_array(blockDim.x, each) for each in seed)

    carry, has_carry = seed, is_seeded and run == 0
    if outputs is not None:
        output = _line(outputs, outer, inner)
        if totals is not None and run > 0:
            carry, has_carry = _get(_line(totals, outer, inner), run - 1), True
        if shift and run == 0 and lane == 0 and has_line:
            _put(output, 0, seed)

    stop = min((run + 1) * length, extent)
    for start in range(run * length, stop, width * items):
        count = min(stop - start, width * items)
        # Loads without a branch between them are all in flight at once.
        loaded = [_get(source, start + min(k * width + lane, count - 1)) for k in range(items)]
        for k, element in enumerate(loaded):
            _put(tile, k * width + lane, _like(seed, element))
        syncthreads()

        first = lane * items
        total = _get(tile, first)
        if has_carry and lane == 0:
            total = _combine(f, takes_tuples, carry, total)
            _put(tile, 0, total)
        for index in range(first + 1, min(first + items, count)):
            total = _combine(f, takes_tuples, total, _get(tile, index))
            if outputs is not None:
                _put(tile, index, total)
        _scan_team(f, takes_tuples, sums, total, first < count)

        if outputs is not None and has_line:
            for index in range(lane, count, width):
                total = _get(tile, index)
                if index >= items:
                    total = _combine(f, takes_tuples, _get(sums, index // items - 1), total)
                _put(output, start + index + shift, total)
        carry, has_carry = _get(sums, (count - 1) // items), True
        syncthreads()

    if outputs is None and lane == 0 and has_line:
        assert totals is not None
        _put(_line(totals, outer, inner), run, carry)


@func
def _scan_team(f: Any, takes_tuples: bool, sums: Arrays, total: Element, counts: bool) -> None:
    """Leaves the running totals of a team's first threads in `sums`, as Hillis and Steele do."""
    lane, distance = threadIdx.x, 1
    _put(sums, lane, total)
    syncthreads()
    while distance < blockDim.x:
        if counts and lane >= distance:
            total = _combine(f, takes_tuples, _get(sums, lane - distance), total)
        syncthreads()
        _put(sums, lane, total)
        syncthreads()
        distance *= 2
