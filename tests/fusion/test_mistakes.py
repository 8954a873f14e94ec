"""What fused functions refuse, and what they say."""

import re

import numpy as np
import pytest

import gpukern as gk
from tests.fusing import normal

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_control_flow_on_values_cuts_the_graph():
    def halve(x):
        while (x * x).sum() > 1:
            x = x / 2
        return x

    np.testing.assert_array_equal(gk.fuse(halve)(normal(9) * 99), halve(normal(9) * 99))
    assert "an array's value is needed in Python" in gk.fuse(halve).explain(normal(9)).cuts


def add_in_place(x, y):
    x += y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[1:],
        lambda x: x + 300,
        lambda x: bool(x + 1),
        lambda x: x.sum(axis=1),
        lambda x: x[9],
        lambda x: x[:0].max(),
        lambda x: (x > 0) - (x > 1),
        lambda x: x.reshape(2, 2),
        lambda x: x.fill(),
        lambda x: x.astype(),
        lambda x: np.round(x / 2, None),
        lambda x: np.where(x > 0, x),
        lambda x: np.clip(x, a_min=0, a_max=2, min=1),
        lambda x: add_in_place(x, 0.5),
        lambda x: add_in_place(x, x[:, None]),
        lambda x: add_in_place(np.broadcast_to(x, (2, 3)), 1),
    ],
)
def test_mistakes_raise_what_numpy_raises(function):
    x = np.arange(3, dtype=np.uint8)
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError)) as expected:
        function(x)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        gk.fuse(function)(x)


@pytest.mark.parametrize(("name", "value"), [("shape", (2, 2)), ("dtype", np.int32)])
def test_setting_the_shape_or_the_dtype_is_refused(name, value):
    with pytest.raises(AttributeError, match=f"cannot set an array's {name}; write"):
        gk.fuse(lambda x: setattr(x, name, value))(normal(4))


def test_a_negative_integer_power_raises():
    with pytest.raises(ValueError, match="negative integer powers"):
        gk.fuse(lambda x: x**x)(np.array([2, -1]))


def test_bad_decorations_and_mixed_devices():
    with pytest.raises(TypeError, match=r"write @fuse\(target='cpu'\)"):
        gk.fuse("cpu")
    with pytest.raises(ValueError, match=r"one is on cpu.* another on sanitizer"):
        gk.zeros(3, device="cpu") + gk.zeros(3, device="sanitizer")
