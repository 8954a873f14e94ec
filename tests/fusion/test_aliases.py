"""A fused function gives NumPy's values when its arrays change in ways that it does not record."""

import array
import contextvars
import copy
import dataclasses
import functools
import operator
import sys
import types
import weakref
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import gpukern as gk
from tests.needs import need_module

REACHED_BY_NAME = None


class Holder:
    def __init__(self, x):
        self.held = x

    def __neg__(self):
        return self.held


@dataclasses.dataclass
class Record:
    held: object


def by_getattr(x, name="held"):
    holder = Holder(x)
    return lambda: getattr(holder, name)


def by_vars(x):
    holder = Holder(x)
    return lambda: next(iter(vars(holder).values()))


def by_operator(x):
    holder = Holder(x)
    return lambda: -holder


def by_pattern(x):
    holder = Holder(x)

    def way():
        match holder:
            case Holder(held=found):
                return found

    return way


def by_long_list(x, filler, count):
    items = [*(filler() for _ in range(count)), x]
    return lambda: items[-1]


def by_object_array(x):
    objects = np.empty(1, object)
    objects[0] = x
    return lambda: objects[0]


def by_function_attribute(x):
    def way():
        return way.held

    way.held = x
    return way


def by_global(x, way):
    globals()["REACHED_BY_NAME"] = x
    return way


def by_import():
    from tests.fusion.test_aliases import REACHED_BY_NAME as found

    return found


def by_context_variable(x):
    variable = contextvars.ContextVar("held")
    variable.set(x)
    return variable.get


class Finder:
    def __init__(self):
        self.held = REACHED_BY_NAME


def by_new_instance(x):
    finder = by_global(None, Finder)()
    return by_global(x, lambda: type(finder)().held)


def through(thing):
    return lambda: thing


def endlessly(x):
    while True:
        yield x


WAYS = {
    "getattr": by_getattr,
    "vars": by_vars,
    "attrgetter": lambda x: functools.partial(operator.attrgetter("held"), Holder(x)),
    "special method": by_operator,
    "pattern": by_pattern,
    "memoryview": lambda x: through(memoryview(x)),
    "flat": lambda x: through(x.flat),
    "ctypes": lambda x: through(np.ctypeslib.as_ctypes(x)),
    "tensor": lambda x: through(need_module("torch").from_numpy(x)),
    "many objects": lambda x: by_long_list(x, list, 2000),
    "many numbers": lambda x: by_long_list(x, float, 2000),
    "very many numbers": lambda x: by_long_list(x, float, 20_000),
    "object array": by_object_array,
    "function attribute": by_function_attribute,
    "bound method": lambda x: x.view,
    "weak reference": weakref.ref,
    "weak proxy": lambda x: through(weakref.proxy(x)),
    "generator": lambda x: endlessly(x).__next__,
    "mapping proxy": lambda x: functools.partial(types.MappingProxyType({0: x}).get, 0),
    "context variable": by_context_variable,
    "new instance": by_new_instance,
    "globals": lambda x: by_global(x, lambda: globals()["REACHED_BY_NAME"]),
    "sys.modules": lambda x: by_global(x, lambda: sys.modules[__name__].REACHED_BY_NAME),
    "import": lambda x: by_global(x, by_import),
}


def interleave(x, way):
    before = x * 2
    way()[0] = 100.0
    x += 1
    return before, float(way()[1])


@pytest.mark.parametrize("name", WAYS)
def test_an_alias_is_ordered_with_recorded_operations(name):
    x = np.arange(5.0)
    before, seen = gk.fuse(interleave)(x, WAYS[name](x))
    assert (before.tolist(), seen, x.tolist()) == ([0, 2, 4, 6, 8], 2, [101, 2, 3, 4, 5])


def test_an_argument_may_be_a_view_of_a_buffer():
    buffer = array.array("d", range(5))
    before, seen = gk.fuse(interleave)(np.frombuffer(buffer), through(buffer))
    assert (before.tolist(), seen) == ([0, 2, 4, 6, 8], 2)


@pytest.mark.parametrize("read", [lambda r: dataclasses.astuple(r)[0], copy.deepcopy, repr])
def test_a_library_that_reads_every_attribute_sees_an_update(read):
    def step(x, record):
        x += 1
        return repr(read(record))

    ours, theirs = np.zeros(2), np.zeros(2)
    assert gk.fuse(step)(ours, Record(ours)) == step(theirs, Record(theirs))


def test_a_search_that_gives_up_is_explained():
    report = gk.fuse(lambda x, table: x + 1).explain(np.ones(3), [[] for _ in range(2000)])
    assert "over 1,000 objects" in report.cuts[0]
    assert len(report.kernels) == 1


def test_ordinary_surroundings_cost_no_copy():
    rng, table = np.random.default_rng(0), {"gain": 2.0, "steps": [0.5] * 2000}
    double = gk.vectorize(lambda x: x * 2)

    def step(x, settings, name="held"):
        return double(x) * table["gain"] + getattr(settings, name) + rng.random()

    with mock.patch("gpukern.arrays.memory.snapshot") as snapshot:
        gk.fuse(step)(np.ones(3), Record(1.0))
    snapshot.assert_not_called()


def add_one(w):
    w += 1


def add_ramp(w):
    np.add(w, np.arange(w.size).reshape(w.shape), out=w)


def assign_then_read(w):
    w[...] = np.arange(w.size).reshape(w.shape)
    return (w * 2).tolist()


@pytest.mark.parametrize("update", [add_one, add_ramp, assign_then_read])
@pytest.mark.parametrize(
    "window",
    [
        lambda x: sliding_window_view(x, 3, writeable=True),
        lambda x: as_strided(x, (4, 5), (0, 8)),
    ],
    ids=["sliding", "repeated"],
)
def test_an_update_of_an_array_that_overlaps_itself(target, window, update):
    ours, theirs = np.arange(40.0), np.arange(40.0)
    assert gk.fuse(update)(window(ours)) == update(window(theirs))
    np.testing.assert_array_equal(ours, theirs)


def test_a_window_of_a_device_array_is_written_in_order(target):
    def update(x):
        w = sliding_window_view(x, 3, writeable=True)
        w[...] = np.arange(114.0).reshape(38, 3)
        w += 1

    ours, theirs = gk.zeros(40), np.zeros(40)
    gk.fuse(update)(ours), update(theirs)
    np.testing.assert_array_equal(ours.numpy(), theirs)


def test_a_device_array_is_shuffled_by_a_function_under_another_name(target):
    def step(x, mix):
        mix(x)
        return x * 2

    x = np.arange(24, dtype=np.float32).reshape(6, 4)
    d = gk.to_device(x)
    found = gk.fuse(step)(d, np.random.default_rng(0).shuffle)
    np.testing.assert_array_equal(found.numpy(), step(x, np.random.default_rng(0).shuffle))
    np.testing.assert_array_equal(d.numpy(), x)


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_shuffle_beyond_the_search_is_refused():
    def step(x, tools):
        x[0] = x[1]
        tools[-1](x)

    tools = [*([] for _ in range(2000)), np.random.default_rng(0).shuffle]
    with pytest.raises(gk.CompileError, match=r"(?s)native code moves the rows.*tools\[-1\]"):
        gk.fuse(step)(np.arange(24.0).reshape(12, 2), tools)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "write",
    [
        lambda rng, y: rng.shuffle(y),
        lambda rng, y: rng.shuffle(y, axis=1),
        lambda rng, y: rng.shuffle(y[0]),
        lambda rng, y: rng.permuted(y, axis=0, out=y),
        lambda rng, y: np.random.RandomState(1).shuffle(y),
        lambda rng, y: np.copyto(y, 3),
        lambda rng, y: np.fill_diagonal(y, -1),
        lambda rng, y: np.add.at(y, ([0, 0], [1, 1]), 5),
        lambda rng, y: operator.setitem(y.flat, 2, 9),
        lambda rng, y: operator.setitem(y.data, (1, 1), 9),
        lambda rng, y: as_strided(y, (2,), (8,)).fill(7),
    ],
)
def test_a_write_that_numpy_makes_itself(write):
    def step(x, rng):
        before, y = x * 2, x + 1
        write(rng, x), write(rng, y)
        return before, x * 3, y * 3

    x = np.arange(24.0).reshape(6, 4)
    found = gk.fuse(step)(x.copy(), np.random.default_rng(0))
    np.testing.assert_array_equal(found, step(x, np.random.default_rng(0)))
