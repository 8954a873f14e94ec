"""Runs a kernel without barriers as plain Python over NumPy scalars, one thread after another.

The source is changed only where kernels are documented to differ: Python ints wrap at 64 bits,
conversions wrap or saturate, and an integer division by zero raises.
"""

import ast
import functools
import itertools
import math
import operator
from collections import namedtuple
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.fuzz.expressions import DTYPES

KERNEL_ERRORS = (IndexError, OverflowError, ZeroDivisionError, AssertionError)


class TooLarge(Exception):
    """An array holds numbers so large that the order of a sum could matter."""


def wrap(value):
    if type(value) is np.ndarray and np.abs(value).max(initial=0) > 2**16:
        raise TooLarge
    if type(value) is int and not -(2**63) <= value < 2**63:
        return (value + 2**63) % 2**64 - 2**63
    return value


def divide(function, left, right):
    if isinstance(left, int | np.integer) and isinstance(right, int | np.integer) and right == 0:
        raise ZeroDivisionError
    return wrap(function(left, right))


def convert(dtype, value):
    if type(value) in (dtype.type, np.ndarray, tuple):
        return value
    if dtype.kind in "iu" and not isinstance(value, int | np.integer | np.bool_):
        limits, value = np.iinfo(dtype), float(value)
        return dtype.type(0 if math.isnan(value) else int(max(limits.min, min(value, limits.max))))
    return np.asarray(value).astype(dtype)[()]


def store(value, array, index):
    """Copies first, since NumPy may overwrite an element of a column that it stores to a row."""
    if type(value) is tuple and np.ndim(array[index]) == 2 and np.ndim(value[0]) == 1:
        for row, item in zip(array[index], value, strict=True):
            row[...] = np.copy(item)
    else:
        array[index] = value.copy() if type(value) is np.ndarray else convert(array.dtype, value)


class _KernelRules(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.FloorDiv | ast.Mod):
            return _call(f"_{type(node.op).__name__}", node.left, node.right)
        return _call("_wrap", node)

    def visit_UnaryOp(self, node):
        return _call("_wrap", self.generic_visit(node))

    def visit_AugAssign(self, node):
        if isinstance(node.target, ast.Subscript):
            return self.generic_visit(node)
        wrapped = _call("_wrap", ast.Name(node.target.id, ast.Load()))
        return [self.generic_visit(node), ast.Assign([node.target], wrapped)]

    def visit_Assign(self, node):
        self.generic_visit(node)
        if not isinstance(target := node.targets[0], ast.Subscript):
            return node
        index = ast.Subscript(ast.Name("_index", ast.Load()), target.slice, ast.Load())
        return ast.Expr(_call("_store", node.value, target.value, index))


def _call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _atomic(update):
    def apply(array, index, value):
        old = array[index]
        array[index] = update(old, convert(array.dtype, value))
        return old

    return apply


class _Cast:
    """Stands for `np.int8` and its like. NumPy takes it for a dtype, as it has that attribute."""

    def __init__(self, name):
        self.dtype = np.dtype(name)

    def __call__(self, value):
        return convert(self.dtype, value)


_UPDATES = {name: getattr(operator, name) for name in ("add", "sub", "and_", "or_", "xor")}
_UPDATES |= {"min": min, "max": max, "exch": lambda _, new: new}
_CASTS = {name: _Cast(name) for name in DTYPES}
_NAMES = {
    "np": SimpleNamespace(**vars(np) | _CASTS),
    "bfloat16": _Cast(ml_dtypes.bfloat16),
    "int": lambda value: int(_CASTS["int64"](value)),
    "abs": lambda value: wrap(abs(value)),
    "namedtuple": namedtuple,
    "_wrap": wrap,
    "_index": np.s_,
    "_store": store,
    "_FloorDiv": functools.partial(divide, operator.floordiv),
    "_Mod": functools.partial(divide, operator.mod),
}


class PythonKernel:
    def __init__(self, source):
        tree = ast.fix_missing_locations(_KernelRules().visit(ast.parse(source)))
        self.gk = SimpleNamespace(
            atomic=SimpleNamespace(**{name: _atomic(each) for name, each in _UPDATES.items()}),
            local=SimpleNamespace(array=np.zeros),
            shared=SimpleNamespace(array=np.zeros),  # Without barriers, threads share nothing.
        )
        namespace = _NAMES | {"gk": self.gk}
        exec(compile(tree, "<oracle>", "exec"), namespace)
        self.function = namespace["fuzzed"]

    def run(self, launch, arguments):
        """The class of exception that each failing thread raises, by block and thread."""
        failures = {}
        for place in self._threads(launch):
            try:
                self.function(*arguments)
            except KERNEL_ERRORS as error:
                failures[place] = type(error)
        return failures

    def _threads(self, launch):
        gk, grid, block = self.gk, launch.grid, launch.block
        sizes = grid if block is None else (grid[0] * block[0], grid[1] * block[1])
        gk.gridsize = lambda rank: sizes if rank > 1 else sizes[0]
        gk.grid = lambda rank: index if rank > 1 else index[0]
        for index in itertools.product(*map(range, sizes)):
            if block is None:
                yield index
                continue
            (bx, tx), (by, ty) = divmod(index[0], block[0]), divmod(index[1], block[1])
            gk.blockDim = SimpleNamespace(x=block[0], y=block[1])
            gk.blockIdx, gk.threadIdx = SimpleNamespace(x=bx, y=by), SimpleNamespace(x=tx, y=ty)
            yield (bx, by, 0), (tx, ty, 0)
