"""Differentiates a smooth tile program in each mode, and compares with a complex step.

The oracle runs on `x + ih·d`, for a tiny `h`, so the imaginary parts of its results are `h` times
their derivatives along `d`, to the last digit.
"""

import inspect
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np

import gpukern as gk
from tests.fuzz import comparison
from tests.fuzz.comparison import Disagreement
from tests.fuzz.gradients.comparison import reason_for
from tests.fuzz.oracle import TooLarge
from tests.fuzz.tiles.oracle import PythonTiles

_STEP, _TOLERANCE, _LARGEST = 1e-40, 1e-8, 1e4
_COMPLEX_NUMPY = SimpleNamespace(**vars(np) | {"float64": np.complex128})


def compare(function, launches, device, checks=True):
    """Every array is an output. A random subset of the arrays, and the number `f`, are inputs."""
    names, launch = list(inspect.signature(function).parameters), launches[0]
    random = np.random.default_rng(launch.grid)
    given = dict(zip(names, launch.build(names)[0]))
    arrays = [name for name in names if np.ndim(given[name])]
    given |= {name: random.uniform(-1, 1, given[name].shape) for name in arrays}
    active = [x for x in names if x in ("a0", "f") or (x in arrays and random.random() < 0.7)]
    directions = {name: random.uniform(0.2, 1, np.shape(given[name])) for name in active}

    stepped = given | {x: given[x] + 1j * _STEP * directions.get(x, 0) for x in {*arrays, *active}}
    try:
        oracle = PythonTiles(comparison.definitions(inspect.getfile(function)), _COMPLEX_NUMPY)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            oracle.run(launch, stepped.values())
    except TooLarge:
        return Counter(["skipped: too large"])
    values = [stepped[name].real for name in arrays]
    tangents = [stepped[name].imag / _STEP for name in arrays]
    if not active or not all(np.abs(each).max() < _LARGEST for each in (*values, *tangents)):
        return Counter(["skipped: too large" if active else "skipped: no input"])
    kernel = gk.kernel(function, checks=checks, default_float=np.float64, cache=False)

    def run(*primals):
        own = {name: gk.to_device(given[name]) for name in arrays}
        own |= {name: x * 1 for name, x in zip(active, primals)}
        kernel[launch.grid, launch.block](**given | own)
        return tuple(own[name] for name in arrays)

    primals = tuple(given[name] for name in active)

    def forward():
        along = tuple(each if each.ndim else float(each) for each in directions.values())
        results, found = gk.jvp(run, primals, along)
        _require_close("value in forward mode", arrays, results, values)
        _require_close("tangent", arrays, found, tangents)

    def reverse():
        results, pullback = gk.vjp(run, *primals)
        _require_close("value in reverse mode", arrays, results, values)
        cotangents = tuple(random.uniform(-1, 1, each.shape) for each in values)
        found = _dot(pullback(cotangents), directions.values())
        _require_close("gradient", ["the slope"], [found], [_dot(tangents, cotangents)])

    outcomes = Counter()
    with gk.device(device), warnings.catch_warnings(action="ignore"):
        for mode in forward, reverse:
            try:
                mode()
            except gk.CompileError as error:
                outcomes[f"refused in {mode.__name__}: {reason_for(error)}"] += 1
    return outcomes or Counter(["agreed"])


def _dot(arrays, weights):
    return sum(np.sum(np.asarray(array) * weight) for array, weight in zip(arrays, weights))


def _require_close(what, names, found, expected):
    for name, ours, theirs in zip(names, map(np.asarray, found), map(np.asarray, expected)):
        error = np.abs(ours - theirs)
        if not error.max() <= _TOLERANCE * max(np.abs(theirs).max(), 1):
            at = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
            raise Disagreement(f"wrong {what}\n{name} has {ours[at]} at {at}, not {theirs[at]}")


def check(program, device):
    with comparison.defined(program.source) as function:
        return compare(function, program.launches, device, program.checks)


def reproduction(program, device, standin=None):
    script = comparison.reproduction(program, device, standin)
    return script.replace("tests.fuzz.comparison", __name__)
