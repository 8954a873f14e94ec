"""What `gpukern check` runs: a few kernels, each of which does much that drivers get wrong."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gpukern as gk
from gpukern.jit.geometry import launch_within_limit

Array = NDArray[Any]
Formulas = Mapping[str, Callable[[Any, Any], Any]]

THREADS, BLOCKS = 128, 3
PACKED = np.dtype([("flag", np.uint8), ("value", np.float32), ("count", np.int16)])

EXACT: Formulas = {
    "x + y": lambda x, y: x + y,
    "x * y": lambda x, y: x * y,
    "0 - x": lambda x, y: 0 - x,
    "x + 0": lambda x, y: x + 0,
    "0 * x": lambda x, y: 0 * x,
    "x * y - y": lambda x, y: x * y - y,
    "fma(x, y, -x)": lambda x, y: gk.fma(x, y, -x),
    "x < y": lambda x, y: x < y,
    "x != y": lambda x, y: x != y,
    "rint(x)": lambda x, y: np.rint(x),
    "x % y": lambda x, y: x % y,
    "float32(x)": lambda x, y: np.float32(x),
    "float16(x * y)": lambda x, y: np.float16(x * y),
}
DIVISIONS: Formulas = {
    "x / y": lambda x, y: x / y,
    "y / (0 - x)": lambda x, y: y / (0 - x),
    "sqrt(x)": lambda x, y: np.sqrt(x),
}
APPROXIMATE: Formulas = {
    "exp(x)": lambda x, y: np.exp(x),
    "log(x)": lambda x, y: np.log(x),
    "sin(x)": lambda x, y: np.sin(x),
}
INTEGER: Formulas = {
    "x * y": lambda x, y: x * y,
    "x // y": lambda x, y: x // y if y else y,
    "x % y": lambda x, y: x % y if y else y,
    "x << y": lambda x, y: x << y,
    "x >> y": lambda x, y: x >> y,
    "-x < 0": lambda x, y: -x < 0,
    "abs(x)": lambda x, y: abs(x),
    "int8(x)": lambda x, y: x.astype(np.int8),
    "mulhi(x + 1, y)": lambda x, y: gk.mulhi(x + 1, y),
}


class Comparison(NamedTuple):
    """What a device gave and what NumPy gives, with the operands of each element if it has any."""

    label: str
    actual: Array
    expected: Array
    operands: tuple[Array, ...] = ()
    ulp: int = 0


@gk.kernel(fastmath="strict", cache=False)
def evaluate(formulas: gk.Const, x: Array, y: Array, out: Array) -> None:
    i = gk.grid(1)
    for k, formula in enumerate(formulas):
        out[k, i] = formula(x[i], y[i])


def compare_formulas(formulas: Formulas, values: Array) -> Iterator[Comparison]:
    x, y = (axis.ravel() for axis in np.meshgrid(values, values))
    out = np.zeros((len(formulas), x.size), x.dtype)
    evaluate.forall(x.size)(tuple(map(gk.func, formulas.values())), x, y, out)
    for (label, formula), actual in zip(formulas.items(), out, strict=True):
        yield Comparison(label, actual, np.array(list(map(formula, x, y)), x.dtype), (x, y))


def floats(dtype: type[np.floating[Any]]) -> Iterator[Comparison]:
    """A device with known shortfalls is spared subnormals, and may divide as OpenCL allows."""
    info, falls_short = np.finfo(dtype), bool(gk.device().shortfalls)
    values = [0.0, -0.0, 1, -1, 0.1, 2.5, -7, 80.3, -647.4, 1e-30, 1e22, 1 + info.eps]
    values += [np.inf, -np.inf, np.nan, info.max]
    values += [] if falls_short else [info.smallest_normal, -3 * info.smallest_subnormal]
    bounds = dict.fromkeys(APPROXIMATE, 5) | dict.fromkeys(DIVISIONS, 3 if falls_short else 0)
    for each in compare_formulas({**EXACT, **DIVISIONS, **APPROXIMATE}, np.array(values, dtype)):
        is_spared = falls_short & (each.expected != 0) & (abs(each.expected) < info.smallest_normal)
        actual = np.where(is_spared, each.expected, each.actual)
        yield each._replace(actual=actual, ulp=bounds.get(each.label, 0))


def integers() -> Iterator[Comparison]:
    info = np.iinfo(np.int64)
    values = [0, 1, -1, 3, -7, 31, 64, 200, -(2**31), 2**32 + 5, info.min, info.max]
    return compare_formulas(INTEGER, np.array(values, np.int64))


@gk.kernel(cache=False)
def cooperate(records: Array, out: Array, totals: Array, sums: Array) -> None:
    i, t, threads = gk.grid(1), gk.threadIdx.x, gk.blockDim.x
    tile = gk.shared.array(THREADS, PACKED)
    tile[t] = records[i]
    gk.syncthreads()
    records[i] = tile[threads - 1 - t]
    count = tile[t]["count"]
    passed = count
    for _ in range(3 + gk.blockIdx.x):
        gk.syncthreads()
        tile[t]["count"] = passed
        gk.syncthreads()
        passed = tile[(t + 1) % threads]["count"]
    out[0, i] = passed
    out[1, i] = gk.block.sum(count)
    out[2, i] = gk.block.cumsum(count)
    out[3, i] = gk.warp.shuffle_xor(count, 1)
    out[4, i] = gk.warp.ballot(count % 3 == 0)
    gk.atomic.add(totals, 0, count)
    gk.atomic.max(totals, 1, count)
    gk.atomic.add(sums, 0, np.float32(count))
    if t >= threads // 2:
        return
    out[5, i] = gk.block.max(count)


def blocks() -> Iterator[Comparison]:
    records = np.zeros(BLOCKS * THREADS, PACKED)
    for name in ("flag", "value", "count"):
        records[name] = np.random.default_rng(len(name)).uniform(1, 200, records.size)
    moved, out = records.copy(), np.zeros((6, records.size), np.int64)
    totals, sums = np.zeros(2, np.int32), np.zeros(1, np.float32)
    threads = launch_within_limit(
        lambda threads: cooperate[BLOCKS, threads](moved, out, totals, sums),
        min(THREADS, gk.device().max_threads_per_block),
    )
    size = BLOCKS * threads
    for name in ("flag", "value", "count"):
        expected = records[name][:size].reshape(BLOCKS, threads)[:, ::-1].ravel()
        yield Comparison(f"packed field '{name}' in shared memory", moved[name][:size], expected)

    counts = records["count"][:size].reshape(BLOCKS, threads).astype(np.int64)
    lanes, half = min(threads, 32), threads // 2
    votes = (counts % 3 == 0).reshape(-1, lanes) @ 2 ** np.arange(lanes)
    greatest = counts[:, :half].max(axis=1, initial=0, keepdims=True)
    rows = {
        "barriers in a loop": [np.roll(row, -3 - block) for block, row in enumerate(counts)],
        "block.sum": counts.sum(axis=1).repeat(threads),
        "block.cumsum": counts.cumsum(axis=1),
        "warp.shuffle_xor": counts[:, np.minimum(np.arange(threads) ^ 1, threads - 1)],
        "warp.ballot": votes.repeat(lanes),
        "block.max after a return": np.where(np.arange(threads) < half, greatest, 0),
    }
    for (label, row), actual in zip(rows.items(), out, strict=True):
        yield Comparison(label, actual[:size], np.ravel(row))
    yield Comparison("atomic add and max", totals, np.array([counts.sum(), counts.max()]))
    yield Comparison("float atomic add", sums, np.array([counts.sum()], np.float32))


@gk.kernel(cache=False)
def look_up(table: Array, index: int) -> None:
    print("found", table[index])


def messages() -> Iterator[Comparison]:
    table, printed, raised = gk.to_device(np.array([5, 6, 7], np.int32)), io.StringIO(), "nothing"
    with contextlib.redirect_stdout(printed):
        look_up[1, 1](table, -1)
        try:
            look_up[1, 1](table, 3)
            gk.synchronize()
        except IndexError:
            raised = "IndexError"
    yield Comparison("print", np.array([printed.getvalue()]), np.array(["found 7\n"]))
    yield Comparison("an index out of range", np.array([raised]), np.array(["IndexError"]))


TRIALS: Mapping[str, Callable[[], Iterator[Comparison]]] = {
    "float32": functools.partial(floats, np.float32),
    "float64": functools.partial(floats, np.float64),
    "int64": integers,
    "blocks and warps": blocks,
    "messages": messages,
}
