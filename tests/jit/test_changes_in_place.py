"""What can change in place between launches, unseen by a test of an object's identity."""

import numpy as np
import pytest

import gpukern as gk

pytestmark = [pytest.mark.only_on("cpu", "spir-pocl", "ptx"), pytest.mark.usefixtures("target")]


def records():
    point = [("a", "i4"), ("b", "i4")]
    dtype = [("x", "i4"), ("y", "i4"), ("p", point), ("q", point, (1,))]
    return np.array([(1, 2, (3, 4), [(5, 6)])], dtype)


def first_fields(r, out):
    out[0] = 100 * r[0]["x"] + 10 * r[0]["p"]["a"] + r[0]["q"][0]["a"]


@pytest.mark.parametrize("place", [np.asarray, gk.to_device])
@pytest.mark.parametrize(
    ("part", "names", "expected"),
    [
        (lambda dtype: dtype, ("y", "x", "p", "q"), 235),
        (lambda dtype: dtype["p"], ("b", "a"), 145),
        (lambda dtype: dtype["q"].base, ("b", "a"), 136),
    ],
    ids=["outer", "nested", "in a subarray"],
)
def test_fields_that_are_renamed(place, part, names, expected):
    kernel, r, out = gk.kernel(first_fields), place(records()), place(np.zeros(1, np.int32))

    def results(array):
        return [kernel[1, 1](array, out) or int(out[0]) for _ in range(6)]

    assert results(r) == [135] * 6
    part(r.dtype).names = names
    assert results(r) == [expected] * 6
    assert results(place(records())) == [135] * 6


def test_defaults_that_are_replaced():
    def store(out, tens=1, *, units=2):
        out[0] = 10 * tens + units

    kernel, out = gk.kernel(store), gk.zeros(1, np.int32)

    def results():
        return {kernel[1, 1](out) or int(out[0]) for _ in range(4)}

    assert results() == {12}
    store.__kwdefaults__["units"] = 3
    assert results() == {13}
    store.__kwdefaults__ = {"units": 4}
    assert results() == {14}
    store.__defaults__ = (5,)
    assert results() == {54}
    kernel.__defaults__ = (7,)
    assert results() == {74}
    kernel.__kwdefaults__ = {"units": 1}
    assert results() == {71}
    kernel.__kwdefaults__["units"] = 2
    assert results() == {72}


def test_defaults_of_helpers_fused_functions_and_ufuncs():
    helper, fused, ufunc = (make(lambda x, k=2: x * k) for make in (gk.func, gk.fuse, gk.vectorize))
    caller, x = gk.vectorize(lambda x: +helper(x)), np.arange(3)
    assert caller(x).tolist() == fused(x).tolist() == [0, 2, 4]
    helper.__defaults__ = fused.__defaults__ = (7,)
    assert caller(x).tolist() == fused(x).tolist() == [0, 7, 14]
    with pytest.raises(AttributeError, match="uses no defaults"):
        ufunc.__defaults__ = (7,)
    for keywords in {}, {"k": 3}:
        with pytest.raises(TypeError, match=r"missing its input 'k'.*Pass the value"):
            ufunc(x, **keywords)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("step", [1, -2])
def test_a_captured_array_that_is_edited_warns_once(step, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUKERN_CACHE_DIR", str(tmp_path / "cache"))
    out = gk.zeros(1, np.int64)

    def look_up(out):
        out[0] = table[gk.grid(1) + 1] + tables[0][2]

    def results(kernel):
        return {kernel[1, 1](out) or int(out[0]) for _ in range(4)}

    for kernel in gk.kernel(look_up), gk.kernel(look_up):  # The second finds its code on disk.
        table, tables = np.arange(8)[::step], (np.arange(4),)
        original = {table[1] + 2}
        assert results(kernel) == original
        for edited in table, tables[0]:
            edited[1:] = 50
            with pytest.warns(RuntimeWarning, match="changed in place.*as an argument") as caught:
                assert results(kernel) == original
            assert [each.filename for each in caught] == [__file__]
        table = table.copy()
        assert results(kernel) == {100}
        tables[0][2] = 3
        table = table.copy()  # Compiling again reads both, so there is nothing to warn of.
        assert results(kernel) == {53}


@pytest.mark.parametrize("wrap", [lambda ufunc: ufunc, lambda u: gk.fuse(lambda i: u(i) + 0)])
def test_a_table_of_a_ufunc_that_is_edited(wrap):
    table, x = np.arange(4), np.arange(4)
    look_up = wrap(gk.vectorize(lambda i: table[i]))
    for _ in range(4):
        assert look_up(x).tolist() == [0, 1, 2, 3]
    table[1] = 5
    with pytest.warns(RuntimeWarning, match="'table' has been changed in place"):
        assert look_up(x).tolist() == [0, 1, 2, 3]
    table = table.copy()
    assert look_up(x).tolist() == [0, 5, 2, 3]
