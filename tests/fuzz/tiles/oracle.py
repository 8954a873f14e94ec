"""Runs a tile program's own source as plain Python, a block at a time, with arrays for tiles.

Nothing here comes from gpukern. A number that each thread has is an array as long as the block.
The source is changed only where tiles are documented to differ from NumPy's arrays: `+=` rebinds,
conversions saturate, and products and sums of narrow types are made in wider ones.
"""

import ast
import functools
import itertools
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.fuzz.oracle import TooLarge

_EXACT = 2**21
"""A few whole numbers of this size have an exact sum in float32."""
_EXACT_FACTOR = 2**11
"""The same for the factors of a product under `fastmath`, which may keep only so many bits."""
_WIDENED = {"float16": "float32", "bfloat16": "float32", "int8": "int32", "int16": "int32"}
_WIDENED |= {"uint8": "uint32", "uint16": "uint32"}


def _is_float(dtype):
    return "float" in np.dtype(dtype).name


def _magnitudes(values):
    return np.nan_to_num(np.abs(np.asarray(values, np.float64)), posinf=0)


def _exact(value, limit=_EXACT):
    """The value, unless rounding could depend on how the compiler has ordered the operations."""
    if _is_float(np.asarray(value).dtype) and _magnitudes(value).max(initial=0) > limit:
        raise TooLarge
    return value


def _convert(tile, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu" and _is_float(tile.dtype):
        limits = np.iinfo(dtype)
        finite = np.clip(
            _exact(np.nan_to_num(tile.astype(float), posinf=0, neginf=0)), limits.min, limits.max
        )
        whole = finite.astype(dtype)
        whole[tile == np.inf], whole[tile == -np.inf] = limits.max, limits.min
        return whole
    return _exact(tile.astype(dtype))


def _sum(tile, **options):
    if not _is_float(tile.dtype):
        return tile.sum(**options)
    _exact(_magnitudes(tile).sum(**options))
    return tile.astype(np.float64).sum(**options).astype(tile.dtype)


def _product(limit, left, right):
    result = _WIDENED.get(left.dtype.name, left.dtype)
    if not _is_float(result):
        return left.astype(result) @ right.astype(result)
    if left.dtype == np.float32:
        _exact(left, limit), _exact(right, limit)
    _exact(_magnitudes(left) @ _magnitudes(right))
    axes = f"{'ik'[-left.ndim :]},{'kj'[: right.ndim]}"
    return np.einsum(axes, left.astype(np.float64), right.astype(np.float64)).astype(result)


def _overlap(array, offset, shape):
    """The slices of the array and of the tile that meet."""
    offsets = offset if isinstance(offset, tuple) else (offset,)
    ranges = [
        (max(start, 0), max(min(start + extent, length), start, 0), start)
        for start, extent, length in zip(offsets, shape, array.shape, strict=True)
    ]
    if any(low == high for low, high, _ in ranges):
        return [(slice(0, 0),) * len(shape)] * 2
    inside = tuple(slice(low, high) for low, high, _ in ranges)
    return inside, tuple(slice(low - start, high - start) for low, high, start in ranges)


def _load(array, offset, shape, fill=0):
    tile = np.full(shape, fill, array.dtype)
    inside, part = _overlap(array, offset, shape)
    tile[part] = array[inside]
    return tile


def _store(array, offset, tile):
    inside, part = _overlap(array, offset, tile.shape)
    array[inside] = _convert(tile, array.dtype)[part]


def _for_each_thread(function):
    def run(array, *numbers):
        rows = zip(*np.broadcast_arrays(*numbers))
        results = [function(array, *row) for row in rows]
        return None if results[0] is None else np.array(results, array.dtype)

    return run


class _TileRules(ast.NodeTransformer):
    def visit_AugAssign(self, node):
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return ast.Assign([node.target], self.visit(value))

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return ast.Call(ast.Name("_product", ast.Load()), [node.left, node.right], [])
        return ast.Call(ast.Name("_exact", ast.Load()), [node], [])

    def visit_Call(self, node):
        self.generic_visit(node)
        if name := {"astype": "_convert", "sum": "_sum"}.get(getattr(node.func, "attr", None)):
            arguments = [node.func.value, *node.args]
            return ast.Call(ast.Name(name, ast.Load()), arguments, node.keywords)
        return node


class PythonTiles:
    """`numpy` takes the place of NumPy in the source."""

    def __init__(self, source, numpy=np):
        tile = SimpleNamespace(load=_load, store=_store, atomic_add=self._add, zeros=np.zeros)
        tile.full, tile.arange = np.full, functools.partial(np.arange, dtype=np.int32)
        tile.from_threads = tile.to_threads = np.copy
        self.gk = SimpleNamespace(
            tile=tile,
            shared=SimpleNamespace(array=np.zeros),
            block=SimpleNamespace(max=np.max),
            syncthreads=lambda: None,
        )
        names = {"gk": self.gk, "np": numpy, "bfloat16": ml_dtypes.bfloat16}
        names |= {"_exact": _exact, "_convert": _convert, "_sum": _sum}
        tree = ast.fix_missing_locations(_TileRules().visit(ast.parse(source)))
        exec(compile(tree, "<oracle>", "exec"), names)
        limit = _EXACT_FACTOR if names.get("FASTMATH") is True else _EXACT
        names["_product"] = functools.partial(_product, limit)
        names |= {x: _for_each_thread(each) for x, each in names.items() if x.startswith("thread_")}
        self.function = names["fuzzed"]

    def _add(self, array, offset, tile):
        inside, part = _overlap(array, offset, tile.shape)
        terms = _convert(tile, array.dtype)[part]
        if array.dtype == np.float32:  # Other blocks' terms may come first.
            self._added = _exact(self._added + _magnitudes(terms).max(initial=0))
        array[inside] += terms

    def run(self, launch, arguments):
        """As `PythonKernel.run`. No thread of these programs fails."""
        gk, (width, height) = self.gk, launch.block
        gk.gridDim = SimpleNamespace(x=launch.grid[0], y=launch.grid[1])
        gk.blockDim = SimpleNamespace(x=width, y=height)
        rows, columns = np.divmod(np.arange(width * height), width)
        gk.threadIdx, self._added = SimpleNamespace(x=columns, y=rows), 0.0
        for x, y in itertools.product(*map(range, launch.grid)):
            gk.blockIdx = SimpleNamespace(x=x, y=y)
            self.function(*arguments)
        return {}
