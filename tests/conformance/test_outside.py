"""What kernels take from Python objects: defaults, code, attributes, dtypes and ufuncs."""

import functools
import math
import operator

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked

pytestmark = pytest.mark.usefixtures("target")

WARM = 6


def result(kernel, *args):
    out = np.zeros(1)
    for _ in range(WARM):
        kernel[1, 1](out, *args)
    return out[0]


def test_the_keywords_of_a_partial():
    scaled = functools.partial(lambda x, gain=1, bias=0: x * gain + bias, gain=2)

    @gk.kernel
    def use(out):
        out[0] = scaled(10)

    assert result(use) == 20
    scaled.keywords["gain"] = 3
    assert result(use) == 30
    scaled.keywords["bias"] = 1
    assert result(use) == 31
    del scaled.keywords["gain"]
    assert result(use) == 11


@pytest.mark.parametrize("is_helper", [True, False])
def test_defaults_and_code(is_helper):
    def store(out, x=1, *, gain=10):
        out[0] = x * gain

    def other(out, y=1, *, gain=10):
        out[0] = y + gain

    def calling(out):
        store(out)

    kernel = gk.kernel(calling if is_helper else store)
    assert result(kernel) == 10
    store.__defaults__ = (2,)
    assert result(kernel) == 20
    store.__kwdefaults__["gain"] = 100
    assert result(kernel) == 200
    store.__kwdefaults__ = {"gain": 7}
    assert result(kernel) == 14
    store.__code__ = other.__code__
    assert result(kernel) == 9
    store.__defaults__ = None
    with pytest.raises((gk.CompileError, TypeError), match="missing a required argument: 'y'"):
        result(kernel)


class Settings:
    def __init__(self, **values):
        self.values = values

    def __getattr__(self, name):
        return self.values[name]


class CallableSettings(Settings):
    def __call__(self, x):
        return x * self.gain


class SettingsDict(dict):
    __getattr__ = dict.__getitem__


@pytest.mark.parametrize("cls", [Settings, CallableSettings, SettingsDict])
def test_an_object_that_raises_for_unknown_names(cls):
    settings = cls(gain=3)
    values = settings if cls is SettingsDict else settings.values

    @gk.kernel
    def use(out):
        out[0] = settings.gain

    assert result(use) == 3
    values["gain"] = 4
    assert result(use) == 4
    del values["gain"]
    with pytest.raises(gk.CompileError, match="reading 'gain' raised KeyError"):
        result(use)
    with pytest.raises(TypeError, match=f"cannot take a value of type {cls.__name__}"):
        use[1, 1](settings)


_Amplifier__BIAS = 100


class _Amplifier:
    def __init__(self):
        self.__gain = 3

    def __scaled(self, __x, *, __times=2):
        def product():
            return self.__gain * __x * __times

        return product()

    def apply(self, x):
        return self.__scaled(x) + __BIAS  # noqa: F821


def test_private_names():
    amplifier = _Amplifier()

    @checked
    def use(out):
        out[gk.grid(1)] = amplifier.apply(gk.grid(1))

    use[1, 4](np.zeros(4))


def test_a_uint64_saturates_on_its_way_to_a_python_int():
    @gk.kernel
    def convert(a, out):
        u = a[gk.grid(1)]
        whole = math.floor(u), math.ceil(u), math.trunc(u), round(u)
        out[gk.grid(1)] = int(u), *whole, operator.index(u), u.item(), math.gcd(u, u)

    values = [0, 5, 2**63 - 1, 2**63, 2**64 - 1]
    out = np.zeros((5, 8), np.int64)
    convert[1, 5](np.array(values, np.uint64), out)
    assert out.tolist() == [[min(value, 2**63 - 1)] * 8 for value in values]


def test_a_quotient_of_python_ints_is_rounded_once():
    @checked
    def divide(a, b, out):
        i = gk.grid(1)
        x, y = int(a[i]), int(b[i])
        out[i] = x / y, x / 10**9, (2**62 + 1) / y, x / -4, a[i] / b[i]

    rng = np.random.default_rng(0)
    a, b = rng.integers(-(2**63), 2**63, (2, 400)) >> rng.integers(0, 14, (2, 400))
    b[:100] >>= 40
    edges = [-(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 1, 3, -1]
    a[:36], b[:36] = np.repeat(edges, 6), np.tile(edges, 6)
    a[36] = 0
    divide.forall(400)(a, b, np.zeros((400, 5)))


def test_ufuncs_in_kernels_and_in_ufuncs():
    halve = gk.vectorize(["int8(int16)", "float32(float64)"])(lambda x: x / 2)
    split = gk.vectorize(lambda x, y: (np.int32(halve(x)) + y, x > y))

    @checked
    def use(n, x, out):
        i = gk.grid(1)
        out[i] = halve(n[i]), halve(x[i]), *split(n[i], 1), split(x[i], i)[0]

    n, x = np.array([3, -7, 200], np.int16), np.array([0.1, 1 / 3, 5])
    use[1, 3](n, x, np.zeros((3, 5)))
    assert split(n, 1)[0].tolist() == [2, -2, 101]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda f, a: f(a), "takes only numbers"),
        (lambda f, a: f(a[0]), r"no loop for the input types \(float64\)"),
        (lambda f, a: f(1, 2), "takes 1 input"),
    ],
)
def test_bad_calls_of_a_ufunc(use, message):
    ufunc = gk.vectorize(["int32(int32)"])(lambda x: x)
    with pytest.raises(gk.CompileError, match=message):
        gk.kernel(lambda a: use(ufunc, a))[1, 1](np.zeros(1))


def test_a_ufunc_that_calls_itself():
    @gk.vectorize
    def count(n):
        return count(n - 1) + 1 if n else 0

    with pytest.raises(gk.CompileError, match=r"do not support recursion \(count\)"):
        count(np.arange(3))


def test_the_dtypes_of_pytorch():
    torch = pytest.importorskip("torch")

    @gk.kernel
    def narrow(out, dtype: gk.Const):
        cell, other = gk.local.array(1, dtype), gk.shared.array(1, torch.int8)
        cell[0], other[0] = 2.5, out.dtype == torch.float64
        out[0] = cell[0] + other[0] + np.iinfo(torch.uint8).max

    assert [result(narrow, each) for each in (torch.float16, torch.int32)] == [258.5, 258]
    with pytest.raises(gk.CompileError, match=r"do not support torch\.qint8"):
        result(narrow, torch.qint8)


def test_renaming_the_fields_of_a_nested_record():
    records = np.array([(1, (2, 3))], [("x", "i4"), ("p", [("a", "i4"), ("b", "i4")])])

    @gk.kernel
    def use(out, r):
        out[0] = r[0]["p"]["a"]

    assert result(use, records) == 2
    records.dtype["p"].names = "b", "a"
    assert result(use, records) == 3
