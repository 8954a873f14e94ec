"""Every row of the op table, for every type that its rule admits, on every target.

The kernels are built straight in the IR, since the front end has no way to ask for some cells.
"""

from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern import frontend, ir
from gpukern.ir.builder import FIXED_TYPES
from gpukern.ir.ops import ATOMICS, COLLECTIVES, EXACT, INTERNAL, MATHS, PRIMITIVES
from gpukern.ir.verifier import CLASSES
from gpukern.signature import Options
from gpukern.types import BOOL, INT32, INT64, SCALARS, UNSIGNED, Array
from tests.conformance.checking import assert_same
from tests.conformance.data import edges, pairs, scrambled

NUMBERS = [type for type in SCALARS if type is not BOOL and not type.is_half]
THREADS = 64
SHIFTS = {"asin": -1, "acos": -1, "atanh": -1, "lgamma": 20}


def admits(name, type):
    return all(
        CLASSES[letter](type) for letter in ir.OPS[name].operands if letter in CLASSES
    ) and any(letter in CLASSES for letter in ir.OPS[name].operands)


def run(build, inputs, outputs):
    """Runs `build(builder, i, *input arrays)` in thread `i`, and stores what it gives."""
    arrays = (*inputs, *outputs)

    def translate(signature, options, frame):
        parameters = [ir.Value(Array(leaf.argument.element, 1)) for leaf in signature.leaves()]
        builder = ir.Builder()

        def body():
            i = builder.op("global_index", attribute=(0, 1))
            values = build(builder, i, *parameters[: len(inputs)])
            for array, value in zip(parameters[len(inputs) :], values, strict=True):
                builder.effect("store", array, i, value)

        built = ir.Function("cells", tuple(parameters), builder.region(body), builder.span)
        return frontend.Translation(built, (), ())

    body = SimpleNamespace(key=None, translate=translate)
    kernel = gk.Kernel(lambda arrays: None, "auto", Options(), cache=False, body=body)
    kernel[len(arrays[0]) // THREADS, THREADS](arrays)


def padded(array):
    return np.resize(array, -(-len(array) // THREADS) * THREADS)


def scalar_cells(type):
    """Each op that takes `type`, with its result type."""
    for name, row in (EXACT | MATHS).items():
        if name == "cast":
            yield from ((name, to) for to in SCALARS if to is not type)
        elif name == "bitcast" and type.is_float:
            yield name, UNSIGNED[type.bits]
        elif name != "bitcast" and (admits(name, type) or (name, type) == ("widen", INT32)):
            yield name, FIXED_TYPES.get(row.results, type)


def operands_for(name, type, x, y):
    """The op's operands as arrays, moved into its domain where it has one."""
    if name in ("udiv", "urem"):
        return np.abs(x // 2), np.maximum(y, 1)
    if name == "widen":
        return (x // 4,)
    if name in MATHS:  # how close these come at the edges is measured elsewhere
        x = np.linspace(1.1, 1.9, len(x), dtype=x.dtype) + SHIFTS.get(name, 0)
        y = x[::-1].copy()
    if name == "select":
        return np.arange(len(x)) % 3 == 0, x, y
    return (x, y, x)[: len(ir.OPS[name].operands)]


@pytest.mark.parametrize("type", SCALARS, ids=str)
def test_scalar_ops(target, type):
    values = edges(type.dtype.type)
    x, y = map(padded, pairs(values, values))
    cells = [(name, to, operands_for(name, type, x, y)) for name, to in scalar_cells(type)]
    inputs = {id(array): array for _, _, operands in cells for array in operands}
    outputs = [np.zeros(len(x), to.dtype) for _, to, _ in cells]

    def build(builder, i, *arrays):
        loaded = {key: builder.op("load", array, i) for key, array in zip(inputs, arrays)}
        return [
            builder.op(name, *(loaded[id(array)] for array in operands), type=to)
            for name, to, operands in cells
        ]

    run(build, inputs.values(), outputs)
    for (name, to, operands), actual in zip(cells, outputs):
        with np.errstate(all="ignore"):
            expected = ir.OPS[name].reference(*operands, *([to] if "cast" in name else []))
        if name in ("minimum", "maximum", "fmin", "fmax"):  # either zero will do for 0.0 and -0.0
            actual, expected = actual + 0, expected + 0
        tolerance = 16 * np.finfo(to.dtype).eps if name in MATHS or name == "rsqrt" else 0
        assert_same(actual, expected, tolerance, f"{name} to {to}")


UPDATES = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "cas": lambda old, new: np.where(old == new, old + new, old),
    "load": lambda old, new: old,
    "store": lambda old, new: new,
}


@pytest.mark.parametrize("type", [type for type in NUMBERS if type.bits >= 32], ids=str)
def test_atomic_ops(target, type):
    assert {f"atomic_{kind}" for kind in UPDATES} == set(ATOMICS)
    kinds = [kind for kind in UPDATES if type.is_integer or kind not in ("and", "or", "xor")]
    old, new = (scrambled(THREADS, type.dtype, 0, 6, seed) for seed in (1, 2))
    places = [old.copy() for _ in kinds]
    found = [np.zeros_like(old) for kind in kinds if kind != "store"]

    def build(builder, i, source, *arrays):
        value = builder.op("load", source, i)
        extra = {"load": (), "cas": (value, builder.op("add", value, value))}
        for kind, array in zip(kinds, arrays):
            operands = (array, i, *extra.get(kind, (value,)))
            if kind == "store":
                builder.effect("atomic_store", *operands)
            else:
                yield builder.op(f"atomic_{kind}", *operands)

    run(build, [new, *places], found)
    for kind, place in zip(kinds, places):
        assert_same(place, UPDATES[kind](old, new), label=kind)
    for values in found:
        assert_same(values, old)


def across(reduce, width):
    return lambda x: np.repeat(reduce(x.reshape(-1, width), axis=1), width).astype(x.dtype)


def shuffled(source):
    def expect(x):
        lanes = np.arange(len(x)) % 32
        moved = np.where((source(lanes) >= 0) & (source(lanes) < 32), source(lanes), lanes)
        return x[np.arange(len(x)) - lanes + moved]

    return expect


REDUCERS = ("sum", "prod", "min", "max")
EXCHANGES = {
    **{f"warp_{how}": across(getattr(np, how), 32) for how in REDUCERS},
    **{f"block_{how}": across(getattr(np, how), THREADS) for how in REDUCERS},
    "block_cumsum": lambda x: np.cumsum(x, dtype=x.dtype),
    "shuffle": shuffled(lambda lane: 0 * lane + 5),
    "shuffle_up": shuffled(lambda lane: lane - 5),
    "shuffle_down": shuffled(lambda lane: lane + 5),
    "shuffle_xor": shuffled(lambda lane: lane ^ 5),
}
VOTES = {
    "barrier_count": lambda x: np.full(len(x), x.sum(), np.int32),
    "ballot": lambda x: np.repeat(np.packbits(x, bitorder="little").view(np.uint32), 32),
}


@pytest.mark.parametrize("type", SCALARS, ids=str)
def test_collective_ops(target, type):
    assert {*EXCHANGES, *VOTES, "barrier", "syncwarp"} == set(COLLECTIVES)
    x = scrambled(THREADS, type.dtype, 0, 2 if type is BOOL else 100)
    if type is not BOOL:  # so that a product is exact in any order, and is not zero
        x = (2.0 ** (x.astype(int) % 5 - 2) if type.is_float else x | 1).astype(type.dtype)
    cells = {name: expect for name, expect in EXCHANGES.items() if admits(name, type)}
    expected = {
        name: expect(x) for name, expect in (cells | VOTES if type is BOOL else cells).items()
    }
    outputs = [np.zeros_like(values) for values in expected.values()]

    def build(builder, i, source):
        value = builder.op("load", source, i)
        for name in ("barrier", "syncwarp", "fence"):
            builder.effect(name)
        for name in expected:
            yield builder.op(name, value, *[ir.Constant(INT64, 5)] * name.startswith("shuffle"))

    run(build, [x], outputs)
    for (name, values), actual in zip(expected.items(), outputs):
        assert_same(actual, values, label=name)


def positions_and_views(table, records, out):
    i = gk.grid(1)
    own = gk.local.array(2, np.int64)
    own[0] = gk.threadIdx.x + 10 * gk.blockIdx.x + 100 * gk.blockDim.x + 1000 * gk.gridDim.x
    own[1] = gk.gridsize(1) + gk.laneid
    assert table.strides[0] > table.shape[1]
    out[i] = own[i % 2] + table.T[1][::2].view(np.uint32)[i % 3] + records["b"][i]


def test_positions_and_views(target):
    records = np.zeros(80, [("a", np.uint8), ("b", np.int16)])
    records["b"] = scrambled(80)
    table, out, i = scrambled((6, 4)), np.zeros(80, np.int64), np.arange(80)
    gk.kernel(positions_and_views)[2, 40](table, records, out)
    own = np.where(i % 2, 80 + i % 40 % 32, i % 40 + 10 * (i // 40) + 4000 + 2000)
    assert_same(out, own + table[::2, 1][i % 3] + records["b"])


def ops_of_positions_and_views():
    records = np.zeros(1, [("a", np.uint8), ("b", np.int16)])
    arguments = scrambled((6, 4)), records, np.zeros(1, np.int64)
    text = gk.kernel(positions_and_views).compile(*arguments, target="sanitizer").ir
    return set(text.replace("[", " ").split())


def test_no_row_is_left_out():
    scalar = {name for type in SCALARS for name, _ in scalar_cells(type)}
    covered = scalar | set(ATOMICS) | set(COLLECTIVES) | ops_of_positions_and_views() | {"fence"}
    # These have files of their own: printing, failures beside barriers and spins, 16-bit atomics,
    # small arrays, tiles and the targets' passes. The primitives are reached through other ops.
    of_small_arrays = {"strided", "borrow", "may_share", "distance"}
    elsewhere = {"print", "global_id", *of_small_arrays, *ir.ops.TILES, *INTERNAL, *PRIMITIVES}
    assert set(ir.OPS) - covered == elsewhere
