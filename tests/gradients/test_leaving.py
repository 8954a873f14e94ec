"""A value that has a derivative cannot lose it without `gk.stop_gradient`."""

import contextlib
import dataclasses
import functools
import math
import pickle
import threading

import numpy as np
import pytest

import gpukern as gk
import gpukern.numpy as xp
from tests.gradients.differences import assert_derivatives, numeric_gradients

pytestmark = pytest.mark.only_on("cpu")
X = np.array([1.0, 2.0, 3.0])


@gk.kernel
def copy(a, out):
    out[gk.grid(1)] = a[gk.grid(1)]


def captured(k):
    @gk.kernel
    def fill(out):
        out[0] = k

    fill[1, 1](gk.empty(1))


def in_thread(work):
    def quietly():
        with contextlib.suppress(gk.CompileError):
            work()

    thread = threading.Thread(target=quietly)
    thread.start()
    thread.join()


WAYS = {
    "float of an array": lambda x, k: float(x.sum()),
    "item": lambda x, k: x.sum().item(),
    "asarray": lambda x, k: np.asarray(x),
    "tolist": lambda x, k: x.tolist(),
    "a function on the host": lambda x, k: np.convolve(x, x),
    "a store by NumPy": lambda x, k: X.copy().__setitem__(..., x),
    "an update of a host array": lambda x, k: X.copy().__iadd__(x),
    "in a fused function": lambda x, k: gk.fuse(lambda x: math.sin(x[0]))(x),
    "a launch": lambda x, k: copy.forall(3)(x, np.empty(3)),
    "DLPack": lambda x, k: np.from_dlpack(x),
    "pickling": lambda x, k: pickle.dumps(x),
    "LAPACK": lambda x, k: xp.linalg.inv(xp.diag(x)),
    "bits": lambda x, k: x.view(np.int64) + 1,
    "other floats": lambda x, k: x.view(np.float32) * 2,
    "another device": lambda x, k: x.to_device("sanitizer"),
    "another thread's launch": lambda x, k: in_thread(lambda: copy.forall(3)(x, gk.empty(3))),
    "another thread's read": lambda x, k: in_thread(lambda: x[0]),
    "another thread's product": lambda x, k: in_thread(lambda: x[:, None] @ x[None]),
    "another thread's number": lambda x, k: in_thread(lambda: k * 2),
    "float": lambda x, k: float(k),
    "text": lambda x, k: float(str(k)),
    "an array's text": lambda x, k: float(f"{x.sum():.3f}"),
    "math": lambda x, k: math.sin(k),
    "an element": lambda x, k: math.sin(x[0]),
    "an array of numbers": lambda x, k: np.array([k, 1.0]),
    "a scalar type": lambda x, k: np.float32(k),
    "a cache": lambda x, k: functools.cache(abs)(k),
    "a closure of a kernel": lambda x, k: captured(k),
}


@pytest.mark.parametrize("way", WAYS)
def test_leaving_is_refused_with_the_line_and_allowed_for_a_constant(target, way):
    def f(x, k, stop):
        WAYS[way](*stop((x, k)))
        return x.sum()

    assert gk.grad(f)(X, 2.0, gk.stop_gradient).tolist() == [1, 1, 1]
    with pytest.raises(gk.CompileError, match=r"gk\.stop_gradient") as caught:
        gk.grad(f, (0, 1))(X, 2.0, tuple)
    assert caught.value.filename == __file__
    with pytest.raises(gk.CompileError, match=r"gk\.stop_gradient"):
        gk.jvp(lambda x, k: f(x, k, tuple), (X, 2.0), (X, 1.0))


def test_stop_gradient_gives_a_constant_at_every_level(target):
    def f(x):
        return (x * x * gk.stop_gradient(x)).sum()

    gradient, curvature = gk.jvp(gk.grad(f), (X,), (np.ones(3),))
    assert (gradient.tolist(), curvature.tolist()) == ([2, 8, 18], [2, 4, 6])


def test_an_object_whose_attributes_would_be_missed_is_refused(target):
    class Holder:
        def __init__(self, x):
            self.x = x

    with pytest.raises(TypeError, match="cannot copy a Holder"):
        gk.grad(lambda x: gk.stop_gradient(Holder(x)).x.sum())(X)
    with pytest.raises(TypeError, match=r"tangents\[0\]\[1\] would be ignored"):
        gk.jvp(lambda pair: pair[1].x, ((1.0, Holder(1.0)),), ((1.0, Holder(1.0)),))


@dataclasses.dataclass(frozen=True)
class Body:
    mass: float

    @functools.cached_property
    def weight(self):
        return 10 * self.mass


@dataclasses.dataclass
class Prepared:
    mass: float

    def __post_init__(self):
        self.inverse = 1 / self.mass


def test_attributes_that_come_from_the_fields_are_never_stale(target):
    body = Body(2.0)
    assert body.weight == 20
    assert gk.grad(lambda body: body.weight)(body) == Body(10.0)
    with pytest.raises(TypeError, match=r"Prepared\.inverse is not a field"):
        gk.grad(lambda body: body.inverse)(Prepared(2.0))
    assert gk.grad(lambda m: m * gk.stop_gradient(Prepared(m)).inverse)(2.0) == 0.5
    value, tangent = gk.jvp(Prepared, (2.0,), (1.0,))
    assert vars(tangent) == {"mass": 1}
    assert value.inverse == 0.5


def test_an_update_of_a_host_array_is_refused_in_the_users_terms(target):
    with pytest.raises(gk.CompileError, match=r"(?s)^an array that is written.*gk\.to_device"):
        gk.grad(lambda x: X.copy().__iadd__(x).sum())(X)


def test_numpys_functions_stay_on_the_device_where_they_can(target):
    def f(x):
        joined = np.concatenate([x, np.diff(x)])
        return np.linalg.norm(joined) + np.dot(X, np.cumsum(x)) + x[np.argmax(x)]

    assert_derivatives(f, (X * X,), numeric_gradients(f, (X * X,)))


def test_comparing_counting_printing_and_waiting_are_allowed(target, capsys):
    def f(x, k):
        print(x, k, f"{x.sum():.1f} {k:.2f}", int((x > 1).sum()), x.argmax(), (x > 1).tolist())
        gk.synchronize()
        gk.Event().record()
        while x.sum() < 20 and k > 0 and x[0] and round(k) == math.floor(k) == int(x[0] * 0 + 2):
            x *= k
        return x.sum()

    dx, dk = gk.grad(f, (0, 1))(X, 2.0)
    assert (dx.tolist(), dk) == ([4, 4, 4], 24)
    assert capsys.readouterr().out == "[1. 2. 3.] 2.0 6.0 2.00 2 2 [False, True, True]\n"


def test_an_array_that_is_overwritten_with_constants_can_be_read(target):
    def f(x):
        total = x.sum()
        x[...] = 2
        return total * float(x[0])

    assert gk.grad(f)(X).tolist() == [2, 2, 2]


def test_a_number_that_outlives_its_function_is_a_constant(target):
    kept = []
    gk.grad(lambda k: kept.append(k * 2) or k)(1.5)
    assert (float(kept[0]), math.sqrt(kept[0] + 1)) == (3, 2)
    assert gk.grad(lambda k: k * kept[0])(1.0) == 3


def test_graphs_and_gradients_do_not_mix(target):
    x = gk.to_device(X)
    with gk.capture() as graph:
        x += 1
    for work in gk.capture().__enter__, graph.launch:
        with pytest.raises(gk.CompileError, match="cannot be part of a function"):
            gk.grad(lambda k, work=work: work())(1.0)
    with pytest.raises(gk.DeviceError, match="differentiation cannot be recorded"), gk.capture():
        gk.grad(np.sum)(x)


def test_a_failed_launch_spoils_the_gradient_even_if_it_is_caught(target):
    def f(x):
        with contextlib.suppress(IndexError):
            copy.forall(4)(x[::-1], x)
        return x.sum()

    with pytest.raises(IndexError, match="out of bounds"):
        gk.grad(f)(X)
