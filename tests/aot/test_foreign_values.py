"""Built modules given tensors and subclasses, and on OpenCL drivers that are small or unlisted."""

import enum
import importlib.metadata
import sysconfig
from collections import namedtuple

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpukern as gk
from tests.aot.building import OLDEST_CPU, build, run_alone
from tests.needs import need_module

ONE = {"grid": 1, "block": 1}
Plain = namedtuple("Plain", "x y")


class Vector(Plain):
    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


class Backwards(np.ndarray):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)


class Labelled(np.ndarray):
    label = "harmless"


class Modular(int):
    def __add__(self, other):
        return int.__add__(self, other) % 3


class Colour(enum.IntFlag):
    RED = 1
    BLUE = 2


@gk.kernel
def double(source, out):
    for i in range(gk.threadIdx.x, len(out)):
        out[i] = source[i] * 2


@gk.kernel
def add_to_itself(v, out):
    out[gk.threadIdx.x] = (v + v)[0]


@gk.kernel
def element(table, n, out):
    out[gk.threadIdx.x] = table[0, n + 0]


@gk.kernel
def row(table, n, out):
    out[gk.threadIdx.x] = len(table[0]) + ~n


@gk.kernel
def number(out):
    out[gk.grid(1)] = gk.grid(1)


@gk.kernel
def number_with_scratch(out):
    i = gk.grid(1)
    scratch = gk.local.array(10_000, np.int32)
    scratch[i] = i
    scratch[out[i] + 5000] = -1
    out[i] = scratch[i + out[i]]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    module = gk.aot.Module("foreign_values")
    out = np.empty(0, np.int8)
    for dtype in (np.float32, bfloat16):
        module.export("double", double, np.empty(0, dtype), np.empty(0, dtype))
    module.export("plain", add_to_itself, Plain(1, 2), out)
    module.export("vector", add_to_itself, Vector(1, 2), out)
    module.export("element", element, np.empty((0, 0), np.int8), 0, out)
    module.export("row", row, np.empty((0, 0), np.int8), 0, out)
    return build(module, tmp_path_factory.mktemp("foreign"), ["cpu"], architectures=OLDEST_CPU)


@pytest.fixture
def torch():
    return need_module("torch")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_are_used_in_place_at_any_strides(built, torch, dtype):
    source = torch.arange(8, dtype=getattr(torch, dtype), requires_grad=True)
    out = torch.zeros((4, 2), dtype=source.dtype)
    built.double(source[1::2], out[:, 1], **ONE)
    assert out.tolist() == [[0, 2], [0, 6], [0, 10], [0, 14]]


def test_autograd_hears_of_a_write(built, torch):
    x, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    y, overwritten = x * saved, x * 5
    built.double(saved, overwritten[:2], **ONE)
    with pytest.raises(RuntimeError, match="'out' of double was written by the kernel"):
        overwritten.sum().backward()
    built.double(x, saved, **ONE)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    with pytest.raises(ValueError, match="'out' of double is a leaf that requires grad"):
        built.double(saved, x, **ONE)
    assert x.tolist() == [1, 1, 1]
    with torch.no_grad():
        built.double(saved, x, **ONE)
    assert x.tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda t: t.ones(2, dtype=t.int32), TypeError, "of type float32, not int32"),
        (lambda t: t.ones(2, dtype=t.float16), TypeError, "of type bfloat16, not float16"),
        (lambda t: t.ones(2, device="meta"), TypeError, "a tensor on meta"),
        (lambda t: t.ones(2).to_sparse(), TypeError, "sparse or nested"),
        (lambda t: t.ones(2, dtype=t.complex64).conj().imag, ValueError, r"resolve_neg\(\)"),
    ],
)
def test_tensors_that_do_not_fit(built, torch, make, error, message):
    with pytest.raises(error, match=message):
        built.double(make(torch), torch.zeros(2), **ONE)


def test_an_array_subclass_is_refused_only_if_it_indexes_differently(built):
    source, out = np.float32([1, 2]), np.zeros(2, np.float32)
    with pytest.raises(TypeError, match=r"own Backwards.__getitem__.*pass np.asarray\(x\)"):
        built.double(source.view(Backwards), out, **ONE)
    for kind in (Labelled, np.memmap, np.recarray):
        out[:] = 0
        built.double(source.view(kind), out, **ONE)
        assert out.tolist() == [2, 4]


def test_a_tuple_must_have_the_operators_of_the_example(built):
    out = np.zeros(1, np.int8)
    built.vector(Vector(3, 4), out, **ONE)
    assert out[0] == 6
    built.plain((5, 4), out, **ONE)
    assert out[0] == 5
    with pytest.raises(TypeError, match=r"'v' of plain has its own Vector.__add__"):
        built.plain(Vector(3, 4), out, **ONE)
    for value in (Plain(3, 4), (3, 4)):
        with pytest.raises(TypeError, match=r"'v' of vector lacks Vector.__add__"):
            built.vector(value, out, **ONE)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_matrices_and_flags_are_refused_where_they_would_differ(built):
    table, out = np.int8([[7, 8]]), np.zeros(1, np.int8)
    built.element(np.matrix(table), Colour.RED, out, **ONE)
    assert out[0] == 8
    with pytest.raises(TypeError, match=r"'table' of row has its own matrix.__getitem__"):
        built.row(np.matrix(table), 0, out, **ONE)
    with pytest.raises(TypeError, match=r"'n' of row has its own Colour\.__.*pass int\(x\)"):
        built.row(table, Colour.RED, out, **ONE)
    with pytest.raises(TypeError, match=r"'n' of element has its own Modular.__add__"):
        built.element(table, Modular(1), out, **ONE)


@pytest.fixture(scope="module")
def on_spir(tmp_path_factory):
    module = gk.aot.Module("numbering")
    module.export("number", number, np.empty(0, np.int32))
    module.export("number_with_scratch", number_with_scratch, np.empty(0, np.int32))
    return build(module, tmp_path_factory.mktemp("spir"), ["spir"])


NUMBER = """
    import array
    out = array.array("i", [0] * 2000)
    try:
        built.number(out, forall=len(out))
        print(out.tolist() == [*range(2000)])
    except RuntimeError as error:
        print(error)
"""


def test_intels_runtime_is_found_where_pip_put_it(on_spir, tmp_path):
    unlisted = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    assert "pip install intel-opencl-rt" in run_alone(on_spir, NUMBER, **unlisted)
    if not any(importlib.metadata.distributions(name="intel-opencl-rt")):
        pytest.skip("Intel's OpenCL runtime (the spir-cpu extra) is missing")
    packages = sysconfig.get_path("purelib")
    assert run_alone(on_spir, NUMBER, PYTHONPATH=packages, **unlisted) == "True\n"


def test_a_forall_fits_a_driver_that_allows_few_threads(on_spir):
    if not any("pocl" in device.arch for device in gk.devices()):
        pytest.skip("PoCL, whose limit can be lowered, is missing")
    small = {"POCL_MAX_WORK_GROUP_SIZE": "32", "OCL_ICD_FILENAMES": ""}
    assert run_alone(on_spir, NUMBER, **small) == "True\n"
    # A block's local arrays share a stack there, so this kernel has a limit of its own.
    hungry = NUMBER.replace("built.number", "built.number_with_scratch")
    assert run_alone(on_spir, hungry, OCL_ICD_FILENAMES="") == "True\n"
