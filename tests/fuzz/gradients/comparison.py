"""Differentiates a program on a device in each mode, and compares with dual numbers."""

import contextlib
import re
import runpy
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import gpukern as gk
from tests.fuzz.comparison import Disagreement
from tests.fuzz.gradients import duals, oracle
from tests.fuzz.gradients.duals import Dual, Limits
from tests.fuzz.gradients.programs import PARAMETERS

IMPORTS = """\
import cmath
import math

import numpy as np

import gpukern as gk
import gpukern.numpy as xp

"""
# The error allowed, as a share of the largest element or of 1; and what the oracle avoids.
_PRECISIONS = {"float64": (1e-8, Limits(1e-7, 1e4)), "float32": (2e-3, Limits(1e-4, 100))}


class Case:
    """Random inputs and directions, and what dual numbers make of them."""

    def __init__(self, source, setting):
        self.setting = setting
        self.tolerance, limits = _PRECISIONS[setting.dtype]
        self._generator = np.random.default_rng(setting.seed)
        n = setting.n
        shapes = dict(zip(PARAMETERS, [(n,), (n, 2), (n, 3), ()]))
        self.inputs = {name: self._draw(shape) for name, shape in shapes.items()}
        self.primals = tuple(self.inputs[name] for name in setting.active)
        self.first, self.second = ([self._draw(np.shape(x)) for x in self.primals] for _ in "12")

        def seeded(x, first, second):
            if setting.second_order:
                return Dual(Dual(x, first), Dual(second, 0.0))
            return Dual(x, first)

        given = {name: _map(float, x) for name, x in self.inputs.items()}
        for name, *numbers in zip(setting.active, self.primals, self.first, self.second):
            given[name] = _map(seeded, *numbers)
        with duals.within(limits):
            outputs = oracle.define(source)(**given, n=n, p=setting.p)
        inner = [0] * setting.second_order
        self.values = _parts(outputs, [*inner, 0])
        self.tangents = _parts(outputs, [*inner, 1])
        self.curvatures = _parts(outputs, [1, 1])
        if not all(np.abs(each).max() < limits.largest for each in self.values):
            raise duals.IllConditioned("too large")
        self.cotangents = tuple(
            np.asarray(self._draw(value.shape), setting.dtype) for value in self.values
        )

    def _draw(self, shape):
        """Away from zero, so that an error in any one element shows in a sum."""
        numbers = self._generator.uniform(0.2, 1, shape) * self._generator.choice([-1, 1], shape)
        numbers = numbers.astype(self.setting.dtype)
        return numbers if shape else float(numbers)

    def function(self, fuzzed):
        """`fuzzed` as a function of the active inputs."""

        def of_active(*primals):
            given = {name: gk.to_device(x) if np.ndim(x) else x for name, x in self.inputs.items()}
            given |= zip(self.setting.active, primals)
            return fuzzed(**given, n=self.setting.n, p=self.setting.p)

        return of_active

    def compare(self, what, found, expected):
        for k, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            error = np.abs(np.asarray(ours) - theirs)
            if not error.max() <= self.tolerance * max(np.abs(theirs).max(), 1):
                at = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
                raise Disagreement(
                    f"wrong {what}\noutput {k} has {np.asarray(ours)[at]} at {at}, not {theirs[at]}"
                )

    def compare_along(self, what, gradients, directions, derivatives):
        """Holds gradients to the outputs' derivatives in one direction: <Jᵀc, d> = <c, Jd>."""
        found, expected = _terms(gradients, directions), _terms(derivatives, self.cotangents)
        scale = max(np.abs(expected).max(), 1)
        if not abs(found.sum() - expected.sum()) <= 4 * self.tolerance * scale:
            raise Disagreement(f"wrong {what}\nthe slope is {found.sum()}, not {expected.sum()}")


def _map(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def _parts(outputs, path):
    """Of each element, the value (0) or the tangent (1), and so on inwards."""
    for step in path:
        outputs = [_map(lambda x: duals.parts(x)[step], each) for each in outputs]
    return [np.array(_map(duals.plain, each), np.float64) for each in outputs]


def _terms(arrays, weights):
    pairs = zip(arrays, weights, strict=True)
    return np.concatenate([(np.asarray(a, np.float64) * w).ravel() for a, w in pairs])


def _forward(case, function):
    values, tangents = gk.jvp(function, case.primals, tuple(case.first))
    case.compare("value in forward mode", values, case.values)
    case.compare("tangent", tangents, case.tangents)
    return tangents


def _reverse(case, function):
    values, pullback = gk.vjp(function, *case.primals)
    case.compare("value in reverse mode", values, case.values)
    gradients = pullback(case.cotangents)
    case.compare_along("gradient", gradients, case.first, case.tangents)
    if case.setting.seed % 4 == 0:
        again = pullback(case.cotangents)
        case.compare_along("gradient from a second pullback", again, case.first, case.tangents)
    return gradients


def _forward_over_reverse(case, function):
    def loss(*primals):
        outputs = zip(function(*primals), case.cotangents)
        return sum((output * gk.to_device(weights)).sum() for output, weights in outputs)

    gradient = gk.grad(loss, tuple(range(len(case.primals))))
    gradients, products = gk.jvp(gradient, case.primals, tuple(case.first))
    case.compare_along("gradient under forward mode", gradients, case.first, case.tangents)
    case.compare_along("second derivative", products, case.second, case.curvatures)


def compare(source, setting, device):
    """Counts the modes that agreed or were refused, and the program as "agreed" if all did."""
    try:
        case = Case(source, setting)
    except duals.IllConditioned as reason:
        return Counter([f"skipped: {reason}"])
    if not any(tangent.any() for tangent in case.tangents):
        return Counter(["skipped: no derivative but zero"])
    modes = {"forward": _forward, "reverse": _reverse}
    if setting.second_order:
        modes["forward over reverse"] = _forward_over_reverse
    results, refusals = {}, Counter()
    with _defined(source) as fuzzed, gk.device(device), warnings.catch_warnings(action="ignore"):
        function = case.function(fuzzed)
        for name, mode in modes.items():
            try:
                results[name] = mode(case, function)
            except gk.CompileError as error:
                if not _compiles(case, function):
                    return Counter([f"skipped: not a kernel: {reason_for(error)}"])
                refusals[f"refused in {name}: {reason_for(error)}"] += 1
        if results.keys() >= {"forward", "reverse"}:
            found = results["reverse"], case.first, results["forward"]
            case.compare_along("gradient by forward mode", *found)
    return Counter(list(results)) + (refusals or Counter(["agreed"]))


def _compiles(case, function):
    try:
        function(*(gk.to_device(x) if np.ndim(x) else x for x in case.primals))
    except gk.CompileError:
        return False
    return True


def reason_for(error):
    """The message, without the names and numbers that differ from one program to the next."""
    return re.sub(r"`[^`]*`|'[^']*'|\d+", "_", error.message.partition("\n")[0])[:130]


@contextlib.contextmanager
def _defined(source):
    with tempfile.TemporaryDirectory(prefix="gpukern-fuzz-") as directory:
        path = Path(directory, "fuzzed.py")
        path.write_text(IMPORTS + source)
        yield runpy.run_path(str(path))["fuzzed"]


def check(program, device):
    return compare(program.source, program.setting, device)


def reproduction(program, device, standin=None):
    """A script that repeats the comparison, when run from the root of the repository."""
    driver = f"import tests.standin\n\ntests.standin.install({standin!r})\n" if standin else ""
    return (
        f"{driver}from tests.fuzz.gradients.comparison import compare\n"
        "from tests.fuzz.gradients.programs import Setting\n\n"
        f"SOURCE = '''\n{program.source}'''\n"
        f"print(compare(SOURCE, {program.setting}, {device!r}))\n"
    )
