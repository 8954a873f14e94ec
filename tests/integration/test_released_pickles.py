"""Objects that the first release pickled still load and run: pickles name private functions."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.compat import cuda

TABLE = np.arange(6, dtype=np.int16).reshape(2, 3)

holds_bytecode = pytest.mark.skipif(
    sys.implementation.cache_tag != "cpython-311",
    reason="Python 3.11, whose bytecode the pickle holds, is missing",
)


def load(name):
    return pickle.loads((Path(__file__).parent / "pickles" / f"{name}.pickle").read_bytes())


@holds_bytecode
def test_a_kernel_with_its_helper_and_its_table():
    kernel, a = load("kernel"), np.ones(3, np.float32)
    kernel.forall(3)(a)
    assert a.tolist() == [1.5, 2.5, 4.5]
    with pytest.raises(IndexError, match=r"(?s)'GAINS' with size 3.*return x \* GAINS\[i\]"):
        kernel.forall(4)(np.ones(4, np.float32))


@holds_bytecode
def test_a_ufunc_with_its_types_and_its_identity():
    ufunc = load("ufunc")
    assert (ufunc.types, ufunc.identity) == (["ff->f"], 0)
    assert ufunc(np.float32([1, -7]), np.float32([-3, 2])).tolist() == [3, 7]
    assert ufunc.reduce(np.float32([1, -7, 2])) == 7


@holds_bytecode
def test_a_generalised_ufunc():
    assert load("gufunc")(TABLE.astype(float), 10).tolist() == [-20, -20]


@holds_bytecode
def test_a_fused_function():
    assert load("fused")(TABLE).tolist() == [[-1, 0, 1], [-1, 0, 1]]


@holds_bytecode
def test_a_numba_kernel_with_its_device_function():
    a = np.int32([2, -3])
    load("numba_kernel")[1, 2](a)
    assert a.tolist() == [4, 9]


@holds_bytecode
def test_a_numba_ufunc_keeps_numbas_typing():
    assert load("numba_ufunc")(np.uint8([2, 200]), np.uint8(100)).tolist() == [200, 20000]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("array", gk.DeviceArray), ("numba_array", cuda.devicearray.DeviceNDArray)],
)
def test_a_device_array(name, kind):
    array = load(name)
    assert type(array) is kind
    np.testing.assert_array_equal(array.numpy(), TABLE, strict=True)


def test_a_kernel_error():
    error = load("kernel_error")
    assert isinstance(error, IndexError)
    assert (error.filename, error.lineno, error.thread) == ("make_pickles.py", 20, (3, 0, 0))


def test_a_compile_error():
    error = load("compile_error")
    assert isinstance(error, gk.CompileError)
    assert 'File "make_pickles.py", line 26, in kernel' in str(error)
