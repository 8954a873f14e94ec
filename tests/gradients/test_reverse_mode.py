"""The reverse of one launch: branches, loops and memory."""

import math

import numpy as np
import pytest

import gpukern as gk
from tests.gradients.pulling import Pulled, check, compiled_too, interpreted, numbers, pull
from tests.scripts import run_script

pytestmark = pytest.mark.usefixtures("device")


def each(function):
    """A function of one thread's index, as a function of whole arrays."""
    return lambda x, *others: np.array([function(x, *others, i) for i in range(len(x))])


def run_by_thread(function, *inputs):
    """Checks a helper that gives one thread's output against the same helper in Python."""

    def one(x, out):
        out[gk.grid(1)] = function(x, gk.grid(1))

    def two(x, y, out):
        out[gk.grid(1)] = function(x, y, gk.grid(1))

    return check((one, two)[len(inputs) - 1], len(inputs[0]), each(function), *inputs)


@compiled_too
def test_straight_line_with_a_number():
    def wave(x, c, i):
        return math.sin(x[i] * c) * x[(i + 1) % len(x)] / c

    plan = run_by_thread(wave, numbers(40), 0.7)
    assert (plan.recording, plan.needs) == (None, {0})


@interpreted
def test_a_loop_that_only_moves_or_drops_its_values():
    def shuffle(x, i):
        u, v, w = x[i], x[i - 1], x[i - 2]
        for _ in range(i % 4):
            u, v, w = v, u, 0.5
        return u + 2 * v + 3 * w

    run_by_thread(shuffle, numbers(8))


@compiled_too
def test_a_branch_not_taken_leaks_no_nan():
    def root(x, out):
        i = gk.grid(1)
        y = math.sqrt(x[i]) * x[i]
        out[i] = y if x[i] > 0 else -x[i]

    assert pull(root, 3, (np.array([-1.0, 0, 4]), np.zeros(3)))[0].tolist() == [-1, -1, 3]


@compiled_too
def test_a_loop_that_only_sums_keeps_nothing_for_its_rounds():
    def attract(x, mass, i):
        total, at = 0.0, 0.0
        for j in range(len(x)):
            if j == i:
                continue
            at += 0.25
            inner = 0.0
            for k in range(j):
                inner += x[k] * at
            total += mass[j] * math.sin(x[j] - x[i] + inner)
        return total * total

    plan = run_by_thread(attract, numbers(9), numbers(9)[::-1].copy())
    assert [table.rows for table in plan.tables] == [1]


@interpreted
def test_a_maximum_keeps_nothing_for_its_rounds():
    def highest(x, i):
        top = x[i] * 0.9
        for j in range(i):
            top = max(top, x[j] * x[j])
        return top * top

    assert {table.rows for table in run_by_thread(highest, numbers(12)).tables} == {1}


def test_break_continue_and_return():
    def wander(x, i):
        p, k = x[i], 0
        while k < 3 * i:
            k += 1
            if k % 3 == 0:
                continue
            for j in range(k, 0, -2):
                p = math.sin(p) + x[j % len(x)]
                if p > 2.3:
                    break
                if p < 1.25:
                    return p * p
        return p

    run_by_thread(wander, numbers(20))


@interpreted
def test_nested_loops_of_regular_and_fixed_length():
    def nest(x, i):
        p = x[i]
        for j in range(len(x)):
            for k in range(len(x) - 2):
                p = math.cos(p * x[k]) + x[j]
        for _ in range(7):
            for _ in range(5):
                p = math.sin(p) * x[0]
        return p

    assert {table.rows for table in run_by_thread(nest, numbers(5)).tables} >= {None, 35}


@interpreted
def test_a_test_with_effects():
    def halve(v):
        v[0] *= 0.5 * v[1]
        return v[0] > 0.1

    def shrink(x, i):
        v = np.array([x[i], 0.5 * x[0]])
        while halve(v):
            v[0] += 0.01 * v[1]
        return v[0]

    run_by_thread(shrink, numbers(6))


@compiled_too
def test_effects_happen_once_when_storage_grows(capsys):
    @gk.kernel
    def power(rounds, calls, x):
        i = gk.grid(1)
        gk.atomic.add(calls, 0, 1)
        if i == 0:
            print("once")
        p = x[i]
        for _ in range(rounds[i]):
            p *= x[i]
        x[i] = p

    for most in 3, 900:
        x, rounds = np.array([1.001, 0.999]), np.array([2, most])
        pulled = Pulled(power, 2, (rounds, np.zeros(1, np.int32), x), [2])
        np.testing.assert_allclose(pulled.output, x ** (rounds + 1))
        for _ in range(2):
            np.testing.assert_allclose(pulled.gradients(1)[0], (rounds + 1) * x**rounds)
        assert np.asarray(pulled.given[1]).tolist() == [2]
        assert capsys.readouterr().out == "once\n"


@interpreted
def test_running_out_of_memory_names_the_loop(monkeypatch):
    from gpukern.jit import transfer

    def power(x, n, out):
        p = 1.0
        for _ in range(n):
            p *= x[0]
        out[0] = p

    def allocate(device, shape, *others, real=transfer.allocate):
        if math.prod(shape) > 500:
            raise MemoryError
        return real(device, shape, *others)

    monkeypatch.setattr(transfer, "allocate", allocate)
    with pytest.raises(MemoryError, match=r"(?s)1,000 rounds.*for _ in range\(n\).*gk.checkpoint"):
        pull(power, 1, (np.ones(1), 1000, np.zeros(1)))


@compiled_too
def test_local_arrays():
    def smooth(x, i):
        table, sums = np.zeros(6), np.zeros(3)
        for k in range(len(x)):
            table[k] = x[k] * x[i]
        for k in range(len(x)):
            sums[(k + i) % 3] += table[len(x) - 1 - k] ** 2 * (1 + sums[k % 3])
        return sums[i % 3] * np.linalg.norm(sums)

    run_by_thread(smooth, numbers(6))


@compiled_too
def test_arrays_chosen_at_run_time():
    def pick(x, y, i):
        a, b, total = x, y, 0.0
        for k in range(i):
            total = total * a[k] + b[i]
            a, b = b, a
        rest = x[::-1] if i % 2 else y[1:]
        while len(rest) > 1:
            total += rest[0] * rest[-1]
            rest = rest[2:]
        return total

    run_by_thread(pick, numbers(6), numbers(7))


@interpreted
def test_a_row_that_is_overwritten_in_place():
    def running(x, out):
        i = gk.grid(1)
        for j in range(1, x.shape[1]):
            x[i, j] *= x[i, j - 1]
        for j in range(x.shape[1]):
            out[i] = x[i, j]

    check(running, 3, lambda x: x.prod(axis=1), numbers(3, 5))


@interpreted
def test_threads_that_store_the_same_number_share_one_adjoint():
    def clamp(x, out):
        i = min(gk.grid(1), len(x) - 1)
        out[i] = x[i] ** 2

    check(clamp, 40, lambda x: x**2, numbers(5))


@interpreted
def test_records_and_complex_numbers():
    def turn(z, c, cells):
        i = gk.grid(1)
        cells[i].size = (z[i] * c).real * cells[i].size * cells[i].count

    cell = np.dtype([("count", np.int32), ("size", np.float64)], align=True)
    cells, z = np.array([(2, 3.0), (4, 5.0)], cell), np.array([1 + 2j, 3 - 1j])
    dz, dc, before = pull(turn, 2, (z, 2 + 1j, cells), (0, 1, 2), np.array((0, 1.0), cell))
    assert dz.tolist() == [12 - 6j, 40 - 20j]
    assert dc == 6 * (1 - 2j) + 20 * (3 + 1j)
    assert before["size"].tolist() == [0, 28]


def test_halves():
    def square(x, out):
        i = gk.grid(1) // 2
        out[i] = x[i] * x[0]

    x = np.array([2, 3, 4], np.float16)
    assert pull(square, 6, (x, np.zeros_like(x)))[0].tolist() == [11, 2, 2]


@interpreted
def test_many_terms_of_a_half_are_summed_in_single_precision():
    def shift(bias, gain, out):
        out[gk.grid(1)] = bias[gk.grid(1) % 2] + gain

    arguments = np.zeros(2, np.float16), np.float16(0), np.zeros(6000, np.float16)
    assert [x.tolist() for x in pull(shift, 6000, arguments, (0, 1))] == [[3000, 3000], 6000]


def test_a_python_float_needs_no_64_bit_atomics(target, device, monkeypatch):
    def scale(x, c, out):
        out[gk.grid(1)] = c * x[gk.grid(1)]

    if device.target == "spir":
        monkeypatch.setattr(device, "arch", f"{device.arch},no-atomic64")
    x = np.arange(4, dtype=np.float32)
    assert pull(scale, 4, (x, 2.0, x), [1]) == [6]


@compiled_too
def test_atomic_add_and_slots_from_a_counter():
    def gather(x, count, slots, out):
        i = gk.grid(1)
        if x[i] > 1:
            slots[gk.atomic.add(count, 0, 1)] = i
        gk.atomic.add(out, gk.atomic.add(count, 1, 1) % 4, x[i] * x[i])

    def pack(x, count, owners, out):
        i = gk.grid(1)
        if x[i] > 1:
            slot = gk.atomic.add(count, 0, 1)
            owners[slot], out[slot] = i, x[i] ** 2

    x, count, owners = numbers(300), np.zeros(2, np.int32), np.zeros(300, np.int32)
    np.testing.assert_allclose(pull(gather, 300, (x, count, owners, np.zeros(4)))[0], 2 * x)
    pulled = Pulled(pack, (10, 30), (x, count, owners, np.zeros(300)), [0])
    owners, expected = np.asarray(pulled.given[2])[: np.sum(x > 1)], np.zeros(300)
    expected[owners] = 2 * x[owners] * np.arange(len(owners))
    np.testing.assert_allclose(pulled.gradients(np.arange(300))[0], expected)


@interpreted
def test_atomic_minimum_and_maximum():
    def extremes(x, out):
        i = gk.grid(1)
        gk.atomic.max(out, i % 3, 2 * x[i])

    x, out = np.array([1.0, 7, 2, 4, 7, 1]), np.array([0.0, 0, 9])
    dx, before = pull(extremes, 6, (x, out), (0, 1))
    assert (dx[[0, 2, 3, 5]].tolist(), sorted(dx[[1, 4]])) == ([0, 0, 2, 0], [0, 2])
    assert before.tolist() == [0, 0, 1]


@interpreted
def test_the_old_value_of_an_atomic_on_an_element_of_the_threads_own():
    def own(x, out):
        i = gk.grid(1)
        for _ in range(2):
            old = gk.atomic.add(out, i, x[i] ** 2)
        lower = gk.atomic.max(out, i, x[i] * 2)
        out[i] += old * lower

    def shared(x, out):
        out[gk.grid(1) + 1] = gk.atomic.add(out, 0, x[gk.grid(1)])

    check(own, 6, lambda x: np.maximum(2 * x**2, 2 * x) + 2 * x**4, numbers(6))
    with pytest.raises(gk.CompileError, match=r"(?s)old value.*may share.*gk.atomic.add.*cumsum"):
        pull(shared, 3, (numbers(3), np.zeros(4)))


@interpreted
def test_a_maximum_that_is_read_before_it_grows_again():
    def twice(x, top, spread, out):
        t = gk.threadIdx.x
        for factor in 1, 2:
            gk.atomic.max(top, t * spread, factor * x[t])
            gk.syncthreads()
            out[t] += top[1 - t]
            gk.syncthreads()

    def own(x, top, out):
        twice(x, top, 1, out)

    def shared(x, top, out):
        twice(x, top, 0, out)

    check(own, (1, 2), lambda x: 3 * x[::-1], numbers(2), fixed=[np.zeros(2)])
    with pytest.raises(gk.CompileError, match=r"(?s)order in which.*top\[1 - t\]"):
        pull(shared, (1, 2), (numbers(2), np.zeros(2), np.zeros(2)))


@interpreted
def test_an_order_that_cannot_be_undone_is_refused():
    def mixed(x, out):
        gk.atomic.add(out, 0, x[gk.grid(1)])
        gk.atomic.max(out, 0, x[gk.grid(1)])

    def last_block(x, count, out):
        out[gk.grid(1)] = x[gk.grid(1)]
        gk.threadfence()
        if gk.atomic.add(count, 0, 1) == len(x) - 1:
            out[0] = out[1] * out[2]

    with pytest.raises(gk.CompileError, match=r"(?s)order in which.*gk.atomic.max.*two launches"):
        pull(mixed, 3, (numbers(3), np.zeros(1)))
    with pytest.raises(gk.CompileError, match=r"(?s)hand each other.*threadfence.*two launches"):
        pull(last_block, 3, (numbers(3), np.zeros(1, np.int32), np.zeros(3)))


@interpreted
def test_the_reverse_uses_the_globals_that_the_launch_did():
    gain = 2.0

    def scale(x, out):
        out[0] = gain * x[0] ** 2

    pulled = Pulled(scale, 1, (np.ones(1), np.zeros(1)), [0])
    gain = 5.0
    assert pulled.gradients(1)[0].tolist() == [4]


def test_a_second_process_derives_only_what_it_must_compile_and_from_the_launchs_globals(tmp_path):
    source = """
        gain = 2.0

        @gk.kernel
        def power(x, n, out):
            out[0] = 1
            for _ in range(n):
                out[0] *= gain * x[0]

        def f(x):
            power[1, 1](x, 3, out := gk.empty(1))
            return out

        gk.use("cpu")
        pullback = gk.vjp(f, np.ones(1))[1]
        gain = float(os.environ["GAIN"])
        print(gain and pullback(np.ones(1))[0][0], "gpukern.autodiff" in sys.modules)
    """
    outputs = [run_script(tmp_path, source, GAIN=gain).stdout for gain in "052"]
    assert outputs == ["0.0 True\n", "24.0 True\n", "24.0 False\n"]
