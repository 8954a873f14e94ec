"""Integer and Boolean operators, at the edges of every width."""

import operator

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import INTEGERS, cover, edges, pairs, widest

pytestmark = [
    pytest.mark.usefixtures("target"),
    pytest.mark.filterwarnings("ignore::gpukern.PrecisionWarning"),
]


@checked
def operators(a, b, arithmetic, bitwise, division, comparisons, quotients):
    i = gk.grid(1)
    if i >= a.size:
        return
    x, y = a[i], b[i]
    arithmetic[i] = x + y, x - y, x * y, -x, +x, abs(x), min(x, y), max(x, y), x ** (y & 7), x**3
    bitwise[i] = x & y, x | y, x ^ y, ~x, x << y, x >> y, x << 3, x >> 3, x << 100, x >> 100
    comparisons[i] = x < y, x <= y, x == y, x != y, x >= y, x > y, not x, x + 1 > x
    quotients[i] = x / y
    if y != 0:
        quotient, remainder = divmod(x, y)
        division[i] = x // y, x % y, quotient, remainder, x // 4, x % 4, x // 7, x % 7


@pytest.mark.parametrize("dtype", INTEGERS)
def test_operators(dtype):
    a, b = pairs(edges(dtype), edges(dtype))
    results = [np.zeros((a.size, width), widest(dtype)) for width in (10, 10, 8)]
    operators[cover(a.size)](a, b, *results, np.zeros((a.size, 8), bool), np.zeros(a.size))


def test_division_floors():
    @checked
    def divide(a, b, out):
        i = gk.grid(1)
        out[i] = a[i] // b[i], a[i] % b[i], a[i] // -4, a[i] % -4, a[i] // -1, -7 // b[i], -7 % b[i]

    a, b = np.int32([-6, 6, -6, -(2**31)]), np.int32([5, -5, -5, -1])
    out = np.zeros((4, 7), np.int64)
    divide[1, 4](a, b, out)
    assert out[0, :2].tolist() == [-2, 4]


def test_python_integers_have_64_bits():
    @checked
    def index_arithmetic(shift, divisor, out):
        i = gk.grid(1) - shift
        out[gk.grid(1), 0] = i // divisor, i % divisor, i // 8, i % 8, i >> 2, i & 5, ~i, abs(i)
        out[gk.grid(1), 1] = i * 2**20, i << 20, -i // 3, i % -3, i | 2**40, i ^ -1, -i, i % 2**33

    for shift, divisor in ((0, 3), (20, 7), (20, -7), (-(2**31) + 9, 5), (2**40, 2**33 + 1)):
        index_arithmetic[1, 40](shift, divisor, np.zeros((40, 2, 8), np.int64))


def test_products_of_thread_indices_pass_32_bits():
    @checked
    def powers(out):
        t = gk.threadIdx.x
        out[t] = t * t * t * t * t, t * 2**31, t << 40, (t - 50) ** 7, t * gk.blockDim.x * 10**8

    powers[1, 100](np.zeros((100, 5), np.int64))


def test_python_integers_wrap_at_run_time_and_are_exact_at_compile_time():
    @gk.kernel
    def extremes(n, count, out):
        out[0] = n + 1, n * n, -n - 2, 1 << count, -n >> count, 2**100 // 2**98, (1 << 70) % 1000

    out = np.zeros((1, 7), np.int64)
    extremes[1, 1](2**63 - 1, 64, out)
    assert out[0].tolist() == [-(2**63), 1, 2**63 - 1, 0, -1, 4, 2**70 % 1000]


def test_mixed_signedness_compares_exactly():
    @checked
    def compare(signed, unsigned, out):
        i = gk.grid(1)
        if i < signed.size:
            s, u = signed[i], unsigned[i]
            out[i, 0] = s < u, s <= u, s == u, u != s, u < s, u <= s
            s32, u32 = np.int32(s), np.uint32(u)
            out[i, 1] = s32 < u32, s32 == u32, u32 < s, s32 < u, np.int8(s) == u, np.uint8(u) > s32
            out[i, 2] = u > -1, u == 2**64 - 1, u32 < 2**40, s32 > -(2**40), u < int(s), s < 2**63

    signed, unsigned = pairs(edges(np.int64), edges(np.uint64))
    compare[cover(signed.size)](signed, unsigned, np.zeros((signed.size, 3, 6), bool))


def test_hash_arithmetic_wraps():
    @checked
    def mix(seeds, out):
        i = gk.grid(1)
        wide = seeds[i] + 0x9E3779B97F4A7C15
        wide = (wide ^ (wide >> 30)) * 0xBF58476D1CE4E5B9
        narrow = np.uint32(wide) * 2654435761 + i
        narrow ^= narrow << 13
        out[i] = wide, narrow, narrow >> 17

    seeds = edges(np.uint64)
    mix[1, seeds.size](seeds, np.zeros((seeds.size, 3), np.uint64))


def test_booleans():
    @checked
    def logic(a, b, out):
        i = gk.grid(1)
        p, q = a[i], b[i]
        out[i, 0] = p & q, p | q, p ^ q, ~p, not p, p and q, p or q, p == q
        out[i, 1] = p + q, p * q, p < q, int(p), np.int32(p), p + 1, p * 7, np.float32(q)
        r, s = i > 0, i > 1
        out[i, 2] = r + s, r - s, -r, r & s, r * 3, r << 2, int(s), r + q

    a, b = pairs(edges(np.bool_), edges(np.bool_))
    out = np.zeros((4, 3, 8), np.int64)
    logic[1, 4](a, b, out)
    assert_same(out[:, 1, 3], [0, 0, 1, 1])


def test_any_nonzero_byte_is_true():
    @checked
    def count(flags, out):
        i = gk.grid(1)
        out[i] = int(flags[i]), not flags[i], flags[i] == flags[1]

    count[1, 4](np.uint8([0, 1, 2, 255]).view(bool), np.zeros((4, 3), np.int32))


def test_augmented_assignment():
    @checked
    def update(a, b):
        i = gk.grid(1)
        row, y = a[i], b[i]
        row[0] += y
        row[1] -= y
        row[2] *= y
        row[3] //= y
        row[4] %= y
        row[5] **= y
        row[6] <<= y
        row[7] >>= y
        row[8] &= y
        row[9] |= y
        row[10] ^= y

    a = np.repeat(np.arange(-20, 20, dtype=np.int32), 11).reshape(40, 11)
    update[1, 40](a, np.arange(1, 41, dtype=np.int32))


def test_a_python_int_and_a_python_float_compare_exactly(target):
    @gk.kernel
    def relate(wholes, floats, out):
        i, j = gk.grid(2)
        n, x = int(wholes[i]), float(floats[j])
        out[i, j] = n < x, n <= x, n == x, n != x, x < n, n > 2.0**53, x < 2**53 + 1

    wholes = [0, -1, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)]
    floats = [0.5, 2.0**53, -(2.0**53), 2.0**63, -(2.0**63), float("inf"), float("nan")]
    out = np.zeros((7, 7, 7), bool)
    relate.forall((7, 7))(np.array(wholes), np.array(floats), out)
    assert out.tolist() == [
        [[n < x, n <= x, n == x, n != x, x < n, n > 2.0**53, x < 2**53 + 1] for x in floats]
        for n in wholes
    ]


def test_the_operator_module(target):
    @gk.kernel
    def apply(a, out):
        x, y = a
        out[:] = operator.floordiv(x, y), operator.isub(x, y), operator.neg(x), operator.gt(x, y)

    out = np.zeros(4, int)
    apply[1, 1](np.array([-7, 2]), out)
    assert out.tolist() == [-7 // 2, -7 - 2, 7, -7 > 2]


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_the_least_integer_stays_negative_when_negated(dtype):
    @checked
    def signs(a, out):
        i = gk.grid(1)
        x, y, z = a[i]
        out[i] = -x >> 100, (0 - y) >> 100, (z * -1) >> 100

    a = np.repeat(edges(dtype), 3).reshape(-1, 3)
    with np.errstate(over="ignore"):
        signs[1, len(a)](a, np.zeros_like(a))
