"""Ufuncs, fused functions and device arrays beside PyTorch's tensors and dtypes."""

import warnings

import numpy as np
import pytest

import gpukern as gk
from tests.needs import need_module

add = gk.vectorize(lambda x, y: x + y, identity=0)


@gk.guvectorize("(n)->()")
def first(x, out):
    out[0] = x[0]


@pytest.fixture
def torch():
    return need_module("torch")


CALLS = {
    "call": lambda x: add(1.0, x),
    "generalised": first,
    "reduce": add.reduce,
    "accumulate": add.accumulate,
    "outer": lambda x: add.outer(x, x),
    "at": lambda x: add.at(np.zeros(3, np.float32), [0, 1, 2], x),
    "fused": lambda x: gk.fuse(lambda a, x: add(a, x) * 2)(np.ones(3), x),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_ufunc_warns_that_the_gradient_stops(torch, call):
    x = torch.ones(3, requires_grad=True)
    with pytest.warns(UserWarning, match="requires grad, and the gradient stops here") as caught:
        call(x)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        call(x.detach())
        with torch.no_grad():
            call(x)


def test_a_fused_function_leaves_a_tensors_own_arithmetic_and_gradient_to_pytorch(torch):
    x = torch.ones(3, requires_grad=True)
    with pytest.warns(gk.PerformanceWarning, match="fused nothing"):
        gk.fuse(lambda x: (x * 5).sum())(x).backward()
    assert x.grad.tolist() == [5, 5, 5]


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int32"])
def test_a_dtype_of_pytorchs_serves_as_numpys(torch, name):
    dtype, d = getattr(torch, name), gk.zeros(3, np.int8)
    arrays = [
        gk.empty(3, dtype),
        gk.zeros(3, dtype),
        gk.empty_like(d, dtype),
        gk.zeros_like(d, dtype),
        np.ones_like(d, dtype),
        d.astype(dtype),
        d.sum(dtype=dtype),
        add(d, d, dtype=dtype),
        add.reduce(d, dtype=dtype),
        gk.vectorize([(dtype, dtype)])(lambda x: x)(d),
    ]
    assert [each.dtype.name for each in arrays] == [name] * len(arrays)


def test_backward_raises_once_a_ufunc_has_overwritten_a_tensor(torch):
    out = torch.ones(3, requires_grad=True) * 5
    add(torch.ones(3), 1.0, out=out)
    with pytest.raises(RuntimeError, match="an output of <lambda> was written"):
        out.sum().backward()
