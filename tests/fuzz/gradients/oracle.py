"""Runs a program's own source as plain Python, on NumPy arrays of dual numbers.

`gk`, `np`, `xp`, `math` and `cmath` are stand-ins, so views and aliases are NumPy's own. Each
thread is a generator, which yields at a barrier or a warp operation.
"""

import ast
import functools
import itertools
import operator
import re
from types import SimpleNamespace

import numpy as np

from tests.fuzz.gradients import duals

_COLLECTIVE = re.compile(r"gk\.(sync\w+|warp\.\w+|block\.\w+)")
_WARP = 32


class _Threads(ast.NodeTransformer):
    """Makes a collective call yield its place in the source, its name and its arguments.

    Threads at the earliest place go on first. A loop's next round counts as the loop's end, so the
    threads that take part in a call are those in the same branch and round.
    """

    def visit_Call(self, node):
        self.generic_visit(node)
        if not (found := _COLLECTIVE.fullmatch(ast.unparse(node.func))):
            return node
        return _yield((node.lineno, 0, node.end_col_offset), found[1], node.args)

    def visit_For(self, node):
        self.generic_visit(node)
        if any(isinstance(each, ast.Yield) for each in ast.walk(node)):
            end = node.body[-1].end_lineno, 1, -node.lineno
            node.body.insert(0, ast.Expr(_yield(end, "sync", [])))
        return node

    visit_While = visit_For

    def visit_Compare(self, node):
        """Floats are only compared by `<` and `>`, and constants too must be clear of a jump."""
        self.generic_visit(node)
        if not isinstance(node.ops[0], ast.Lt | ast.Gt):
            return node
        operands = [node.left, *node.comparators][:: 1 if isinstance(node.ops[0], ast.Lt) else -1]
        return ast.Call(ast.Name("_less", ast.Load()), operands, [])


def _yield(place, name, arguments):
    return ast.Yield(ast.Tuple([ast.Constant(place), ast.Constant(name), *arguments], ast.Load()))


def _less(x, y):
    if isinstance(x, np.ndarray):
        return np.array([_less(each, y) for each in x])
    whole = isinstance(x, int | np.integer) and isinstance(y, int | np.integer)
    return x < y if whole else duals.below(x, y)


def _elementwise(function):
    return lambda *operands: np.frompyfunc(function, len(operands), 1)(*operands)


_minimum, _maximum = _elementwise(duals.minimum), _elementwise(duals.maximum)
_COMBINE = {"sum": operator.add, "prod": operator.mul, "min": _minimum, "max": _maximum}
_SOURCE_LANE = {
    "shuffle": lambda _, lane: lane,
    "shuffle_up": operator.sub,
    "shuffle_down": operator.add,
    "shuffle_xor": operator.xor,
}


def _collective(name, arguments):
    """The result for each thread, given the arguments of each that takes part."""
    scope, _, operation = name.rpartition(".")
    if name == "syncthreads_count":
        return dict.fromkeys(arguments, sum(bool(each[0]) for each in arguments.values()))
    if not scope:
        return dict.fromkeys(arguments)
    results = {}
    for _, group in itertools.groupby(sorted(arguments), lambda t: scope == "warp" and t // _WARP):
        values = {t: arguments[t][0] for t in group}
        if operation in _SOURCE_LANE:
            for t, own in values.items():
                lane = t % _WARP
                source = t - lane + _SOURCE_LANE[operation](lane, arguments[t][1])
                results[t] = values.get(source, own) * 1
        elif operation == "cumsum":
            results |= zip(values, itertools.accumulate(values.values()))
        else:
            total = functools.reduce(_COMBINE[operation], values.values())
            results |= dict.fromkeys(values, total)
    return results


class _Kernel:
    def __init__(self, gk, function):
        self.gk, self.function = gk, function

    def __getitem__(self, geometry):
        return functools.partial(self._launch, *geometry)

    def forall(self, shape):
        def launch(*arguments):
            self.gk.gridsize = lambda _: shape
            for index in np.ndindex(shape):
                self.gk.grid = lambda rank: index if rank > 1 else index[0]
                self.function(*arguments)

        return launch

    def _launch(self, blocks, shape, *arguments):
        columns, rows = shape if isinstance(shape, tuple) else (shape, 1)
        self.gk.blockDim = SimpleNamespace(x=columns, y=rows)
        self.gk.gridsize = lambda _: blocks * columns
        for block in range(blocks):
            self._run_block(block, columns * rows, arguments)

    def _run_block(self, block, threads, arguments):
        gk, running, waiting = self.gk, {}, {}
        gk.blockIdx, gk.shared = SimpleNamespace(x=block), SimpleNamespace()
        gk.shared.array = functools.cache(_zeros)  # A kernel has one array of each shape.

        def enter(t):
            y, x = divmod(t, gk.blockDim.x)
            gk.threadIdx, gk.grid = SimpleNamespace(x=x, y=y), lambda _: block * threads + t

        def resume(t, result):
            enter(t)
            waiting.pop(t, None)
            if request := _next_request(running[t], result):
                waiting[t] = request

        for t in range(threads):
            enter(t)
            if thread := self.function(*arguments):
                running[t] = thread
                resume(t, None)
        while waiting:
            place, name = min(request[:2] for request in waiting.values())
            group = {t: request[2:] for t, request in waiting.items() if request[0] == place}
            for t, result in _collective(name, group).items():
                resume(t, result)


def _next_request(thread, result):
    try:
        return thread.send(result)
    except StopIteration:
        return None


def _atomic(update):
    def apply(array, index, value):
        old = array[index] * 1
        array[index] = update(old, value)
        return old

    return apply


def _zeros(shape, dtype=object):
    if np.dtype(dtype).kind == "i":
        return np.zeros(shape, dtype)
    array = np.empty(shape, dtype)
    array[...] = 0.0
    return array


def _determinant(a):
    if len(a) == 1:
        return a[0, 0]
    return sum(a[0, j] * _cofactor(a, 0, j) for j in range(len(a)))


def _cofactor(a, i, j):
    return (-1) ** (i + j) * _determinant(np.delete(np.delete(a, i, 0), j, 1))


def _inverse(a):
    indices = range(len(a))
    return np.array([[_cofactor(a, j, i) for j in indices] for i in indices]) / _determinant(a)


def _polar(a):
    """By Newton's iteration, whose derivatives converge with it."""
    rotation = a
    for _ in range(7):
        rotation = (rotation + _inverse(rotation).T) / 2
    return rotation, rotation.T @ a


def _cholesky(a):
    lower = _zeros(a.shape)
    for i, j in zip(*np.tril_indices(len(a))):
        rest = a[i, j] - sum(lower[i, :j] * lower[j, :j])
        lower[i, j] = duals.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


def _eigenvalues(a):
    """Of a symmetric 2 x 2 matrix, from its lower triangle."""
    mean, radius = (a[0, 0] + a[1, 1]) / 2, duals.hypot((a[0, 0] - a[1, 1]) / 2, a[1, 0])
    return np.array([mean - radius, mean + radius], object)


def _numpy():
    linalg = SimpleNamespace(
        norm=lambda v: duals.sqrt(v @ v),
        det=_determinant,
        inv=_inverse,
        solve=lambda a, b: _inverse(a) @ b,
        cholesky=_cholesky,
        eigvalsh=_eigenvalues,
        svdvals=lambda a: _elementwise(duals.sqrt)(_eigenvalues(a.T @ a)[::-1]),
    )
    names = {name: _elementwise(function) for name, function in duals.FUNCTIONS.items()}
    names |= {name: getattr(np, name) for name in ("dtype", "int64", "outer", "roll", "cumsum")}
    names |= dict.fromkeys(("float32", "float64", "complex64", "complex128"), object)
    return SimpleNamespace(
        **names,
        linalg=linalg,
        zeros=_zeros,
        array=lambda items: np.array(items, object),
        eye=lambda n: np.eye(n).astype(object),
        cross=lambda a, b: np.roll(a, -1) * np.roll(b, 1) - np.roll(a, 1) * np.roll(b, -1),
        where=_elementwise(lambda test, x, y: x if test else y),
        minimum=_minimum,
        maximum=_maximum,
        max=lambda v: functools.reduce(duals.maximum, v),
        clip=lambda x, low, high: _minimum(_maximum(x, low), high),
        real=_elementwise(lambda z: z.real),
        imag=_elementwise(lambda z: z.imag),
    )


def _gpukern():
    updates = {"add": operator.add, "sub": operator.sub, "min": _minimum, "max": _maximum}
    gk = SimpleNamespace(
        zeros=_zeros,
        local=SimpleNamespace(array=_zeros),
        atomic=SimpleNamespace(**{name: _atomic(each) for name, each in updates.items()}),
        fma=lambda x, y, z: x * y + z,
        rsqrt=lambda x: 1 / duals.sqrt(x),
        polar=_polar,
        stop_gradient=_elementwise(duals.plain),
        checkpoint=lambda function: function,
    )
    gk.kernel = lambda **_: functools.partial(_Kernel, gk)
    return gk


def define(source):
    """The function `fuzzed` of a program."""
    numpy, scalars = _numpy(), SimpleNamespace(**duals.FUNCTIONS)
    namespace = {"gk": _gpukern(), "np": numpy, "xp": numpy, "math": scalars, "cmath": scalars}
    namespace |= {"min": duals.minimum, "max": duals.maximum, "abs": duals.absolute}
    namespace |= {"int": duals.truncate, "complex": lambda x, y: x + 1j * y, "_less": _less}
    tree = ast.fix_missing_locations(_Threads().visit(ast.parse(source)))
    exec(compile(tree, "<oracle>", "exec"), namespace)
    return namespace["fuzzed"]
