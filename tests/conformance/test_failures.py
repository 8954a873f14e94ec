"""A failed check raises on the host, touches no memory, never hangs and spoils nothing."""

import inspect
import pickle
import traceback

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import scrambled

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning"),
]


def fetch(a, k):
    return a[k]


def test_the_exception_says_where_and_why():
    @gk.kernel
    def gather(a, keys, out):
        x, y, z = gk.grid(3)
        out[z, y, x] = fetch(a, keys[z, y, x])

    a, keys, out = scrambled(23), np.zeros((4, 9, 10), np.int64), np.zeros((4, 9, 10), np.int32)
    keys[3, 7, 6] = -77
    with pytest.raises(IndexError, match=r"-77\b.*\b23\b") as caught:
        gather[(2, 3, 2), (5, 3, 2)](a, keys, out)

    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, gk.KernelError)
        assert isinstance(error, IndexError)
        assert str(error) == str(caught.value)
        assert (error.filename, error.lineno) == (__file__, inspect.getsourcelines(fetch)[1] + 1)
        assert (error.block, error.thread) == ((1, 2, 1), (1, 1, 1))

    keys[3, 7, 6] = -1
    gather[(2, 3, 2), (5, 3, 2)](a, keys, out)
    assert_same(out, a[keys])


@pytest.mark.parametrize("key", [40, -41, 41, 2**31, 2**32 + 1, 2**61 + 1, -(2**63)])
def test_a_failing_store_writes_nothing(key):
    @gk.kernel
    def scatter(keys, out):
        out[keys[gk.grid(1)]] = 1

    keys, padded = np.arange(40), np.zeros(300, np.int64)
    keys[17] = key
    with pytest.raises(IndexError, match=f"{key}.* 40") as caught:
        scatter[1, 40](keys, padded[100:140])
    assert caught.value.thread == (17, 0, 0)
    assert not padded[:100].any()
    assert not padded[140:].any()


@checked
def one_fault(fault, n, a, small, big, out):
    i = gk.grid(1)
    shared = gk.shared.array(8, np.int32)
    local = gk.local.array(8, np.int32)
    if i != 37:
        out[i] = i
    elif fault == 0:
        a[0, n] = 1
    elif fault == 1:
        out[i] = a[n][0:0].size
    elif fault == 2:
        shared[n] = 1
    elif fault == 3:
        local[n] = 1
    elif fault == 4:
        _ = a[n, 0]
    elif fault == 5:
        out[i] = i // n
    elif fault == 6:
        out[i] = i % n
    elif fault == 7:
        out[i] = small[0] + n
    elif fault == 8:
        out[i] = a[0, 0] * n
    elif fault == 9:
        out[i] = big[0] & n
    elif fault == 10:
        out[i] = a[0, 0] ** n
    elif fault == 11:
        for k in range(0, 5, n):
            out[i] += k
    elif fault == 12:
        out[i] = out[::n].size
    elif fault == 13:
        a[n:, 0][0] = 1


FAULTS = {
    "a column beyond its row": (0, 8, 7, IndexError, "8"),
    "the row of a view": (1, -9, -8, IndexError, "-9"),
    "shared memory": (2, 8, -8, IndexError, "8"),
    "local memory": (3, -9, 7, IndexError, "-9"),
    "a load that is never used": (4, 8, 7, IndexError, "8"),
    "floor division": (5, 0, 2, ZeroDivisionError, "zero"),
    "remainder": (6, 0, 2, ZeroDivisionError, "zero"),
    "too large for uint8": (7, 256, 255, OverflowError, "uint8"),
    "negative for uint8": (7, -1, 0, OverflowError, "uint8"),
    "too large for int32": (8, 2**31, -(2**31), OverflowError, "int32"),
    "negative for uint64": (9, -1, 9, OverflowError, "uint64"),
    "a negative power": (10, -1, 0, ValueError, "negative"),
    "a range that stands still": (11, 0, 2, ValueError, "zero"),
    "a slice that stands still": (12, 0, 2, ValueError, "zero"),
    "an empty view": (13, 8, 7, IndexError, "0"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_implicit_checks(name):
    fault, bad, good, error, message = FAULTS[name]
    arrays = scrambled((8, 8)), np.uint8([200]), np.uint64([2**64 - 1]), np.zeros(64, np.int64)
    with pytest.raises(error, match=message) as caught:
        one_fault[2, 32](fault, bad, *arrays)
    assert (caught.value.block, caught.value.thread) == ((1, 0, 0), (5, 0, 0))
    one_fault[2, 32](fault, good, *arrays)


def test_a_tuple_must_fit_the_row_it_is_stored_to():
    @gk.kernel
    def store(out):
        out[0] = 1, 2, 3

    for width in (2, 4):
        out = np.zeros((2, width))
        with pytest.raises(ValueError, match=str(width)):
            store[1, 1](out)
        assert not out[1].any()


def test_a_huge_unsigned_index_is_not_a_negative_one():
    @gk.kernel
    def read(a, keys, out):
        out[0] = a[keys[0]]

    for key in (np.uint64([2**64 - 1]), np.uint32([2**32 - 1])):
        with pytest.raises(IndexError, match=str(key[0])):
            read[1, 1](scrambled(8), key, scrambled(1))


def test_numpy_integers_divided_by_zero():
    @gk.kernel
    def divide(a, b, remainder):
        i = gk.grid(1)
        a[i] = a[i] % b[i] if remainder else a[i] // b[i]

    for remainder in (False, True):
        with pytest.raises(ZeroDivisionError, match="zero") as caught:
            divide[1, 40](scrambled(40), np.arange(-9, 31, dtype=np.int32), remainder)
        assert caught.value.thread == (9, 0, 0)


def test_a_python_integer_overflows_only_on_the_path_that_yields_it():
    @gk.kernel
    def choose(a, fallback, out):
        i = gk.grid(1)
        out[i] = a[i] if i < a.size else fallback

    a, out = scrambled(40, np.uint8), np.zeros(41, np.int32)
    choose[1, 40](a, -1, out)
    assert_same(out[:40], a)
    with pytest.raises(OverflowError, match="uint8") as caught:
        choose[1, 41](a, -1, out)
    assert caught.value.thread == (40, 0, 0)


class SingularError(Exception):
    pass


@pytest.mark.parametrize("checks", [True, False])
def test_assert_and_raise(checks):
    def validate(a):
        x = a[gk.grid(1)]
        assert x >= 0, "negative input"
        assert x != 500
        if x == 600:
            raise ValueError("100% {wrong} \N{DEGREE SIGN}")
        if x == 700:
            raise SingularError("no inverse")
        if x == 800:
            raise NotImplementedError
        a[gk.grid(1)] = -x

    kernel = gk.kernel(checks=checks)(validate)
    cases = (
        (-1, AssertionError, "negative input"),
        (500, AssertionError, "x != 500"),
        (600, ValueError, "100% {wrong} \N{DEGREE SIGN}"),
        (700, SingularError, "no inverse"),
        (800, NotImplementedError, "raise NotImplementedError"),
    )
    for value, error, text in cases:
        a = scrambled(80)
        a[47] = value
        with pytest.raises(error) as caught:
            kernel[2, 40](a)
        assert text in "".join(traceback.format_exception_only(caught.value))
        assert (caught.value.block, caught.value.thread) == ((1, 0, 0), (7, 0, 0))
    a = scrambled(80)
    kernel[2, 40](a)
    assert_same(a, -scrambled(80))


def test_without_checks_right_programs_mean_the_same():
    @checked(checks=False)
    def unchecked(a, shift, out):
        i = gk.grid(1)
        out[i] = a[i - shift], a[-1], a[i] // shift, a[i] % -shift, a[shift:].size

    unchecked[1, 40](scrambled(40, low=-50), 7, np.zeros((40, 5), np.int32))


def test_the_first_failure_of_a_thread_is_the_one_reported():
    @checked
    def cascade(a, k, out):
        out[0] = 100 // int(a[k])

    with pytest.raises(IndexError, match="99"):
        cascade[1, 1](scrambled(8, low=1), 99, scrambled(1))


def test_every_thread_may_fail_at_once():
    @gk.kernel
    def beyond(a):
        a[gk.grid(1) + 1000] = 1

    with pytest.raises(IndexError) as caught:
        beyond[20, 70](scrambled(8))
    error = caught.value
    assert str(70 * error.block[0] + error.thread[0] + 1000) in str(error)


def test_a_loop_does_not_run_for_ever_on_a_value_it_did_not_get():
    @checked
    def seek(a, wanted, out):
        k = gk.grid(1)
        while a[k] != wanted:
            k += 1
        out[gk.grid(1)] = k

    seek[1, 40](np.arange(50), 49, scrambled(40))
    with pytest.raises(IndexError, match="50"):
        seek[1, 40](np.arange(50), 20, scrambled(40))


def test_a_very_long_loop_ends_at_its_first_failure():
    @checked
    def fill(out, count):
        for k in range(count):
            out[gk.grid(1), k] = k

    with pytest.raises(IndexError, match="9"):
        fill[1, 40](scrambled((40, 9)), 2**50)


@pytest.mark.parametrize("culprit", [0, 45, 139])
def test_a_failure_among_barriers_and_warp_operations(culprit):
    @gk.kernel
    def rounds(a, keys, out):
        i, t = gk.grid(1), gk.threadIdx.x
        shared = gk.shared.array(70, np.int32)
        remaining = 3
        while gk.syncthreads_or(remaining > 0):
            shared[t] = a[keys[i]]
            gk.syncthreads()
            remaining -= gk.warp.min(shared[69 - t])
        out[i] = remaining

    keys, out = np.zeros(140, np.int32), np.ones(140, np.int32)
    keys[culprit] = 1234
    with pytest.raises(IndexError, match="1234") as caught:
        rounds[2, 70](np.ones(1, np.int32), keys, out)
    assert (caught.value.block[0], caught.value.thread[0]) == divmod(culprit, 70)
    rounds[2, 70](np.ones(1, np.int32), np.zeros_like(keys), out)
    assert not out.any()


def test_nobody_waits_for_a_flag_that_a_failed_thread_would_have_set():
    @gk.kernel
    def wait(a, k, out):
        done = gk.shared.array(1, np.int32)
        done[0] = 0
        gk.syncthreads()
        while done[0] == 0:
            gk.syncthreads()
            if gk.threadIdx.x == 3:
                done[0] = a[k]
            gk.syncthreads()
        out[gk.grid(1)] = done[0]

    with pytest.raises(IndexError, match="1234"):
        wait[2, 40](np.ones(1, np.int32), 1234, scrambled(80))


def test_a_failing_atomic():
    @gk.kernel
    def count(keys, bins):
        gk.atomic.add(bins, keys[gk.grid(1)], 1)

    padded = np.zeros(30, np.int32)
    with pytest.raises(IndexError, match="10"):
        count[1, 11](np.arange(11), padded[10:20])
    assert not padded[20:].any()


@pytest.mark.only_on("cpu", "ptx")
def test_a_failure_while_holding_a_lock():
    @gk.kernel
    def locked(lock, out):
        while gk.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        assert gk.grid(1) != 40, "died holding the lock"
        out[gk.grid(1)] = 1
        gk.atomic.exch(lock, 0, 0)

    with pytest.raises(AssertionError, match="died holding the lock"):
        locked[4, 37](np.zeros(1, np.int32), scrambled(148))


def test_a_failure_on_device_arrays_is_raised_once_by_the_next_synchronisation():
    @gk.kernel
    def poke(a, k):
        a[k] = 5

    def launch_and_wait(k):
        poke[1, 1](a, k)
        gk.synchronize()

    a = gk.zeros(4, np.int32)
    with pytest.raises(IndexError, match="1234"):
        launch_and_wait(1234)
    launch_and_wait(2)
    assert a.numpy()[2] == 5
