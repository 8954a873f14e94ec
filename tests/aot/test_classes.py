"""Dataclasses and the `self` of methods, as arguments of a built module."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, make_dataclass, replace

import numpy as np
import pytest

import gpukern as gk
from tests.aot.building import OLDEST_CPU, build


@dataclass
class Wind:
    speeds: tuple
    kind: type = np.float32

    def along(self, axis):
        return self.kind(self.speeds[axis])


@dataclass
class Cloud:
    x: np.ndarray
    wind: Wind
    notes: list = field(default_factory=list)

    @gk.kernel
    def drift(self, dt):
        i = gk.blockIdx.x
        self.x[i] += dt * np.array([self.wind.along(0), self.wind.along(1)])


@dataclass
class Rule:
    function: Callable


@gk.kernel
def applies(rule, a):
    a[0] = rule.function(a[0])


def new_cloud():
    return Cloud(np.ones((3, 2)), Wind((0.1, 2)))


@pytest.fixture(scope="module")
def drift(tmp_path_factory):
    module = gk.aot.Module("weather")
    module.export("drift", Cloud.drift, new_cloud(), 1.0, block=1)
    return build(module, tmp_path_factory.mktemp("weather"), architectures=OLDEST_CPU).drift


def test_attributes_are_read_at_each_call(drift):
    cloud = new_cloud()
    drift(cloud, 2, grid=3)
    np.testing.assert_array_equal(cloud.x, np.ones((3, 2)) + 2 * np.float32([0.1, 2]))
    cloud.x, cloud.wind.speeds = np.zeros((2, 5)).T, (3, -1)
    references = sys.getrefcount(cloud.x), sys.getrefcount(cloud.wind)
    drift(cloud, 1, grid=5)
    assert cloud.x.tolist() == [[3, -1]] * 5
    assert (sys.getrefcount(cloud.x), sys.getrefcount(cloud.wind)) == references


def test_a_class_needs_only_the_name_and_the_attributes(drift):
    cloud = make_dataclass("Cloud", ["wind", "x"], slots=True)(Wind((1, 2)), np.zeros((1, 2)))
    drift(cloud, 1, grid=1)
    assert cloud.x.tolist() == [[1, 2]]
    del cloud.x
    with pytest.raises(TypeError, match=r"argument 'self\.x' of drift is missing"):
        drift(cloud, 1, grid=1)
    assert "self: Cloud(wind: Wind(kind: <class 'numpy.float32'>, speeds: (" in drift.__doc__


class Gust(Wind):
    def along(self, axis):
        return 0


def with_own_method():
    wind = Wind((1, 2))
    wind.along = abs
    return wind


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"wind": Gust((1, 2))}, "'self.wind' of drift must be of a class named Wind, not Gust"),
        ({"wind": (1, 2)}, "must be of a class named Wind, not tuple"),
        ({"wind": with_own_method()}, "has its own 'along', and the kernel was built with that of"),
        (
            {"wind": Wind((1, 2), int)},
            "built as <class 'numpy.float32'>, and cannot be <class 'int",
        ),
        ({"x": np.ones((3, 2), int)}, "'self.x' of drift must have elements of type float64"),
    ],
)
def test_an_object_that_differs_from_the_example_is_refused(drift, changes, message):
    with pytest.raises(TypeError, match=message):
        drift(replace(new_cloud(), **changes), 1, grid=1)


def test_what_a_module_cannot_hold_is_refused():
    module = gk.aot.Module("refused")
    with pytest.raises(TypeError, match=r"export\('drift', Cloud.drift, instance, \.\.\.\)"):
        module.export("drift", new_cloud().drift, 1.0)
    with pytest.raises(TypeError, match=r"cannot be built with the function in 'rule\.function'"):
        module.export("applies", applies, Rule(lambda x: x), np.ones(1))
