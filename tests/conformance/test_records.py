"""Arrays of structured dtypes."""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import scrambled

pytestmark = pytest.mark.usefixtures("target")


def body_type(align):
    origin = np.dtype([("tag", np.int8), ("time", np.float64)], align=align)
    fields = [
        ("alive", np.bool_),
        ("mass", np.float32),
        ("charge", np.int16),
        ("position", np.float64, (3,)),
        ("origin", origin),
        ("stress", np.int32, (2, 2)),
        ("spin", np.complex64),
    ]
    return np.dtype(fields, align=align)


def bodies(count, align):
    array = np.zeros(count, body_type(align))
    fields = [array[name] for name in ("mass", "charge", "position", "stress", "spin")]
    for seed, field in enumerate([*fields, array["origin"]["tag"], array["origin"]["time"]]):
        field[...] = scrambled(field.shape, seed=seed)
    array["alive"] = scrambled(count) > 30
    return array.view(np.recarray)


def push(body, step):
    for k in range(3):
        body.position[k] += step * body["mass"]


@pytest.mark.parametrize("align", [False, True], ids=["packed", "aligned"])
def test_fields_by_name_and_attribute(align):
    @checked
    def advance(a, out):
        i = gk.grid(1)
        body = a[i]
        if not body.alive:
            return
        push(body, 0.5)
        body.mass *= 2
        a[i]["charge"] = -i
        a[i]["origin"]["time"] += body["origin"]["tag"]
        body.stress[i % 2, -1] = a["charge"][i]
        body.spin += 1j
        body.alive = i % 3
        out[i] = a[i].mass, body.position[i % 3], body.stress.size, a["position"][i, 0]

    advance[1, 40](bodies(40, align), np.zeros((40, 4)))
    advance[1, 40](bodies(80, align)[::-2], np.zeros((40, 4)))


def test_whole_records_are_copied_through_every_address_space():
    dtype = body_type(False)

    @checked
    def reverse(a, out):
        t = gk.threadIdx.x
        shared = gk.shared.array(40, dtype)
        local = gk.local.array(2, a.dtype)
        local[t % 2] = a[t]
        local[t % 2]["charge"] = t
        shared[t] = local[t % 2]
        gk.syncthreads()
        out[t] = shared[39 - t]

    reverse[1, 40](bodies(40, False), np.zeros(40, dtype))


def test_a_record_is_a_view_of_its_element():
    @checked
    def alias(a, out):
        i = gk.grid(1)
        chosen = a[i, 0] if i % 3 else a[i, 1]
        before = chosen["y"]
        a[i, 0]["y"] = a[i, 1]["y"] = -5
        chosen["x"] = 7
        out[i] = before, chosen["y"]
        a[i, 2] = i, 0.5

    a = np.zeros((40, 3), [("x", np.uint8), ("y", np.float32)])
    a["y"] = scrambled((40, 3))
    alias[1, 40](a, np.zeros((40, 2)))


def test_captured_records_and_gaps_between_fields():
    dtype = np.dtype(
        {"names": ["b", "a"], "formats": ["i4", "f8"], "offsets": [17, 3], "itemsize": 24}
    )
    table = np.array([(1, 0.5), (2, 1.5), (3, 2.5)], dtype)

    @gk.kernel
    def fill(out):
        i = gk.grid(1)
        out[i].a = table[i % 3].a
        out[i].b = table[i % 3].b * i

    raw = np.full((40, 24), 0xEE, np.uint8)
    out = raw.ravel().view(dtype)
    fill[1, 40](out)
    assert_same(out["a"], np.resize(table["a"], 40))
    assert_same(out["b"], np.resize(table["b"], 40) * np.arange(40))
    assert (raw[:, np.r_[0:3, 11:17, 21:24]] == 0xEE).all()


def test_a_sub_array_is_checked_against_its_own_extent():
    @checked
    def poke(a, k):
        a[0]["position"][k] = 1

    poke[1, 1](bodies(2, True), -3)
    with pytest.raises(IndexError, match="3"):
        poke[1, 1](bodies(2, True), 3)
