"""How a built module reads its arguments, and what it says of bad ones."""

import array
import ast
import ctypes
import inspect
import math
import pickle
import re
import sys
from collections import namedtuple
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpukern as gk
from tests.aot.building import OLDEST_CPU, build

INTEGERS = np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64
REALS = np.float16, bfloat16, np.float32, np.float64
POINT = np.dtype([("x", np.float32), ("count", np.int64)], align=True)
ONE = {"grid": 1, "block": 1}
Pair = namedtuple("Pair", "array number")


def single_thread():
    """A kernel that looks at `threadIdx` is no `forall`, which halves the time to build it."""
    return gk.threadIdx.x


@gk.kernel
def integers(signed, unsigned, a, b, c, d, e, f, g, h, flag):
    at = single_thread()
    signed[at], signed[1], signed[2], signed[3], signed[4] = a, b, c, d, flag
    unsigned[0], unsigned[1], unsigned[2], unsigned[3] = e, f, g, h


@gk.kernel
def inexact(out, half, brain, single, double, weak, pair, weak_pair):
    out[single_thread()], out[1], out[2], out[3] = (
        np.float32(half),
        np.float32(brain),
        single,
        double,
    )
    out[4], out[5], out[6], out[7] = weak, pair, weak_pair, weak * np.float32(1)


@gk.kernel
def store(out, value):
    """Puts a "value" in place\\."""
    out[single_thread()] = value


@gk.kernel
def name_type(out, value):
    out[single_thread()] = np.float64(value + value / 2**30 - value) != 0


@gk.kernel
def count(points):
    points[single_thread()]["count"] += 1


@gk.kernel
def odd(target, größe, pair, nothing, op: gk.Const, times: gk.Const = 3, *, int=7):  # noqa: A002, PLC2401
    target[single_thread()] = op(größe) * times + pair[0][0] + pair[1] + int


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    module = gk.aot.Module("größen", doc="Kernels with odd names.")
    wide = np.empty(0, np.int64), np.empty(0, np.uint64)
    module.export("integers", integers, *wide, *(type(0) for type in INTEGERS), np.False_)
    numbers = *(type(0) for type in REALS), 0.0, np.complex64(0), 0j
    module.export("inexact", inexact, np.empty(0, np.complex128), *numbers)
    for type in np.uint8, np.bool_, bfloat16:
        module.export("store", store, np.empty(0, type), type(0))
    for type in np.float32, float:
        module.export("is_double", name_type, np.empty(0, np.bool_), type(0))
    module.export("static", count, np.empty(0, POINT), block=1)
    module.export("añadir", odd, np.empty(0), 0.0, Pair(np.empty(0), 0), None, abs)
    return build(module, tmp_path_factory.mktemp("calls"), architectures=OLDEST_CPU)


def call_integers(built, values, flag=False):
    signed, unsigned = np.zeros(5, np.int64), np.zeros(4, np.uint64)
    built.integers(signed, unsigned, *values, flag, **ONE)
    return [*signed[:4].tolist(), *unsigned.tolist(), bool(signed[4])]


@pytest.mark.parametrize("end", ["min", "max"])
def test_integers_reach_their_limits(built, end):
    limits = [getattr(np.iinfo(type), end) for type in INTEGERS]
    assert call_integers(built, limits, True) == [*limits, True]
    typed = [type(limit) for type, limit in zip(INTEGERS, limits)]
    assert call_integers(built, typed, np.False_) == [*limits, False]
    assert (
        call_integers(built, [np.True_, True, np.uint64(5), np.array(6)] * 2)[:8]
        == [1, 1, 5, 6] * 2
    )


@pytest.mark.parametrize("position", range(len(INTEGERS)))
def test_integers_beyond_their_limits(built, position):
    limits, name = np.iinfo(INTEGERS[position]), "abcdefgh"[position]
    for value in limits.min - 1, limits.max + 1, 2**200:
        values = [value if at == position else 0 for at in range(len(INTEGERS))]
        message = (
            f"argument '{name}' of integers is {value}, which is out of range for {limits.dtype}"
        )
        with pytest.raises(OverflowError, match=message):
            call_integers(built, values)


@pytest.mark.parametrize("value", [1.0, np.float32(1), 1j, "1", None, b"1", np.ones(1, int)])
def test_only_an_integer_is_one(built, value):
    with pytest.raises(
        TypeError, match=f"'a' of integers must be an integer, not {type(value).__name__}"
    ):
        call_integers(built, [value] * 8)


def test_a_bool_is_zero_or_one(built):
    with pytest.raises(
        OverflowError, match="'flag' of integers is 2, which is out of range for bool"
    ):
        call_integers(built, [0] * 8, 2)


def test_floats_round_as_numpy_does(built):
    halves = np.arange(0, 0x7BFF, 37, np.uint16).view(np.float16)
    ties = (halves.astype(float) + np.nextafter(halves, np.float16(np.inf))) / 2
    others = 0.1, -0.0, 65519.9, 1e-30, math.inf, -math.inf, math.nan
    out = np.zeros(8, np.complex128)
    for x in *ties.tolist(), *others:
        built.inexact(out, x, x, x, x, x, complex(1, x), complex(x, 2), **ONE)
        single = float(np.float32(x))
        reals = [float(type(x)) for type in REALS]
        expected = np.array([*reals, x, complex(1, single), complex(x, 2), single])
        assert str(out.tolist()) == str(expected.tolist())


def test_any_real_number_is_a_float(built):
    out = np.zeros(8, np.complex128)
    values = bfloat16(1), np.float16(2), np.int8(3), Fraction(1, 4), True, 6, np.complex64(7j)
    built.inexact(out, *values, **ONE)
    assert out.tolist() == [1, 2, 3, 0.25, 1, 6, 7j, 1]


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("half", 65520.0, OverflowError, "is 65520.0, which is out of range for float16"),
        ("brain", 3.4e38, OverflowError, "is 3.4e+38, which is out of range for bfloat16"),
        ("single", -1e39, OverflowError, "is -1e+39, which is out of range for float32"),
        ("pair", 1e39j, OverflowError, "is 1e+39j, which is out of range for complex64"),
        ("double", 10**400, OverflowError, f"is {10**400}, which is out of range for float64"),
        ("double", np.complex64(1), TypeError, "must be a real number, not complex64"),
        ("weak", "1.5", TypeError, "must be a real number, not str"),
        ("weak_pair", np.ones(1), TypeError, "must be a number, not ndarray"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_floats(built, name, value, error, message):
    values = dict.fromkeys(("half", "brain", "single", "double", "weak", "pair", "weak_pair"), 0)
    with pytest.raises(error, match=re.escape(f"argument '{name}' of inexact {message}")):
        built.inexact(np.zeros(8, np.complex128), **{**values, name: value}, **ONE)


def test_the_element_type_picks_the_signature(built):
    for out in np.zeros(1, np.uint8), np.zeros(1, bfloat16), bytearray(1), (ctypes.c_uint8 * 1)():
        built.store(out, 200, **ONE)
        assert out[0] == 200
    flags = np.zeros(1, bool)
    built.store(flags, True, **ONE)
    assert flags[0]
    with pytest.raises(
        OverflowError, match="'value' of store is 200, which is out of range for bool"
    ):
        built.store(flags, 200, **ONE)


def test_a_number_picks_the_signature_of_its_own_type(built):
    out = np.zeros(1, bool)
    for value, expected in (1.0, True), (np.float32(1), False), (np.float64(1), True), (1, False):
        built.is_double(out, value, **ONE)
        assert out[0] == expected


def test_no_signature_fits(built):
    with pytest.raises(TypeError, match="the arguments fit no signature of store") as caught:
        built.store(np.zeros(1, np.float16), 0, **ONE)
    for name in "uint8", "bool", "bfloat16":
        assert f"store(out: {name}[:], value: {name})" in str(caught.value)
        assert f"'out' of store must have elements of type {name}, not float16" in str(caught.value)


def test_records(built):
    points = np.zeros(2, POINT)
    built.static(points[1:], grid=3)
    assert points["count"].tolist() == [0, 3]
    with pytest.raises(TypeError, match=r"'points' of static must have elements of type \[\('x'"):
        built.static(np.zeros(2, [("count", np.float64), ("x", np.int64)]), grid=1)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.zeros(4, np.int64), TypeError, "must have elements of type uint64, not int64"),
        (np.zeros(4, ">u8"), TypeError, "must have elements of type uint64, not >u8"),
        (np.zeros(4, "M8[s]"), TypeError, "must have elements of type uint64, not datetime64[s]"),
        (array.array("d", [0]), TypeError, "must have elements of type uint64, not float64"),
        (np.zeros((4, 1), np.uint64), TypeError, "must have 1 dimension, not 2"),
        (np.frombuffer(bytes(32), np.uint64), ValueError, "is read-only, and the kernel writes"),
        ([0] * 4, TypeError, "must be an array with the buffer protocol, not list"),
    ],
)
def test_bad_arrays_are_named_and_released(built, value, error, message):
    first = array.array("q", [0] * 5)
    references = sys.getrefcount(value)
    with pytest.raises(error, match=re.escape(f"argument 'unsigned' of integers {message}")):
        built.integers(first, value, *[0] * 9, **ONE)
    first.append(0)  # An array with a buffer outstanding cannot grow.
    assert sys.getrefcount(value) == references


def test_buffers_are_released_on_every_path(built):
    out = bytearray(1)
    built.store(out, 1, **ONE)
    out.append(0)
    for value, launch, error in [
        (1e99, ONE, OverflowError),
        (1, {"grid": 1, "block": 9}, IndexError),
        (1, {"grid": 1, "block": 2000}, ValueError),
        (1, {"forall": 1}, TypeError),
        (1, {**ONE, "target": "ptx"}, ValueError),
    ]:
        with pytest.raises((error, TypeError), match=r"store|index|block|target"):
            built.store(out, value, **launch)
        out.append(0)


def test_keywords_defaults_constants_and_tuples(built):
    out, pair = np.zeros(1), (np.frombuffer(np.float64(100).tobytes()), 1000)
    built.añadir(out, -2, pair, None, **ONE)
    assert out[0] == 2 * 3 + 100 + 1000 + 7
    keywords = {"".join(name): value for name, value in {"größe": 1, **ONE}.items()}
    built.añadir(out, int=0, times=3, nothing=None, pair=pair, target="cpu:0", **keywords)
    assert out[0] == 3 + 100 + 1000


def test_a_named_tuple_must_have_the_fields_of_the_example(built):
    out = np.zeros(1)
    built.añadir(out, 0, namedtuple("Same", Pair._fields)(np.ones(1), 10), None, **ONE)
    assert out[0] == 1 + 10 + 7
    swapped = namedtuple("Swapped", "number array")(np.ones(1), 10)
    message = "'pair' of añadir must have the fields ('array', 'number'), not ('number', 'array')"
    with pytest.raises(TypeError, match=re.escape(message)):
        built.añadir(out, 0, swapped, None, **ONE)


def test_masked_arrays_are_refused(built):
    masked = np.ma.array([1.0], mask=[True])
    references = sys.getrefcount(masked)
    with pytest.raises(TypeError, match="'target' of añadir has a mask"):
        built.añadir(masked, 0, (np.zeros(1), 0), None, **ONE)
    assert sys.getrefcount(masked) == references


@pytest.mark.parametrize(
    ("more", "changes", "message"),
    [
        ((3, 7), {}, "añadir() takes 5 positional arguments, not 6"),
        ((), {"size": 1}, "añadir() has no argument named 'size'"),
        ((), {"größe": 1}, "añadir() got two values for 'größe'"),
        ((4,), {}, "argument 'times' of añadir was built as 3, and cannot be 4"),
        ((3.0,), {}, "argument 'times' of añadir was built as 3, and cannot be 3.0"),
    ],
)
def test_bad_argument_lists(built, more, changes, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        built.añadir(np.zeros(1), 0, (np.zeros(1), 0), None, *more, **changes, **ONE)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ((), "'pair' of añadir is missing"),
        (([0, 0], None), "'pair' of añadir must be a tuple, not list"),
        (((0,), None), "'pair' of añadir must have 2 items, not 1"),
        (((np.zeros(1), 0.5), None), "'pair[1]' of añadir must be an integer, not float"),
        (((np.zeros(1), 0), 0), "'nothing' of añadir was built as None, and cannot be 0"),
    ],
)
def test_bad_tuples_and_constants(built, rest, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        built.añadir(np.zeros(1), 0, *rest, **ONE)


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        ({}, TypeError, "store() needs grid= and block=, or forall="),
        ({"grid": 1}, TypeError, "store() needs block= with grid="),
        ({**ONE, "forall": 1}, TypeError, "give store() either forall, or grid and block"),
        ({"forall": 1}, TypeError, "since forall cannot run a kernel that uses block and thread"),
        ({**ONE, "grid": 1.0}, TypeError, "grid must be made of integers, not 1.0"),
        ({**ONE, "grid": (1, -2)}, ValueError, "grid must not be negative, and is -2"),
        ({**ONE, "grid": 2**63}, ValueError, "beyond the limit of 2**63"),
        ({**ONE, "grid": [1] * 4}, ValueError, "grid must have 1 to 3 dimensions, not 4"),
        ({**ONE, "grid": (1, 2**31)}, ValueError, "the grid is 2147483648 along y, and the limit"),
        ({**ONE, "grid": [2**30] * 3}, ValueError, "more threads than the limit of 2**63"),
        ({**ONE, "block": (1, 0)}, ValueError, "block must have at least one thread"),
        ({**ONE, "block": (33, 32)}, ValueError, "a block has 1056 threads, and the limit on cpu"),
        ({**ONE, "shared_bytes": 2**21}, ValueError, "shared_bytes=2097152, and the limit on cpu"),
        ({**ONE, "target": "spir"}, ValueError, "'spir', and this module was built for ('cpu',)"),
        ({**ONE, "target": "cpus"}, ValueError, "'cpus', and this module was built for ('cpu',)"),
        ({**ONE, "target": "cpu:1"}, RuntimeError, "there is no cpu:1"),
        ({**ONE, "target": 0}, TypeError, "target must be a name such as 'cpu', not 0"),
    ],
)
def test_bad_launches(built, launch, error, message):
    with pytest.raises(error, match=re.escape(message)):
        built.store(bytearray(1), 1, **launch)


def test_a_cuda_array_needs_ptx(built):
    class Foreign:
        @property
        def __cuda_array_interface__(self):
            return {"shape": (1,), "typestr": "|u1", "data": (4096, False), "version": 3}

    with pytest.raises(ValueError, match="'out' of store is on a CUDA device, and this module has"):
        built.store(Foreign(), 1, **ONE)


def test_docstrings_and_stub(built):
    assert built.__doc__ == "Kernels with odd names."
    assert built.store.__doc__.startswith("store(out: uint8[:], value: uint8)\nstore(out: bool[:]")
    assert store.__doc__ in built.store.__doc__
    options = "grid=None, block=None, forall=None, shared_bytes=None, target=None"
    assert str(inspect.signature(built.store)) == f"(out, value, *, {options})"

    stub = ast.parse(Path(built.__file__).with_name("größen.pyi").read_text(encoding="utf-8"))
    functions = {node.name: node for node in stub.body if isinstance(node, ast.FunctionDef)}
    assert set(functions) == {name for name in vars(built) if not name.startswith("_")}
    assert ast.get_docstring(functions["store"]).strip() == built.store.__doc__
    parameters = functions["añadir"].args
    assert [each.arg for each in parameters.posonlyargs] == ["target_"]
    assert [each.arg for each in parameters.args] == ["größe", "pair", "nothing", "times"]


def test_a_function_pickles_by_name(built):
    with mock.patch.dict(sys.modules, {built.__name__: built}):
        assert pickle.loads(pickle.dumps(built.store)) is built.store
