"""The corners of the language, interpreted by the sanitizer and compared with Python itself."""

import enum
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

from tests.frontend.elementwise import apply

INTEGERS = np.array([-7, -2, -1, 0, 1, 2, 3, 5, 12, 40])
PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)
GRID = np.arange(12).reshape(3, 4)
FUNCTIONS = []


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


class Vector(NamedTuple):
    x: int
    y: int = 4

    @property
    def area(self):
        return self.x * self.y

    def dot(self, other):
        return self.x * other.x + self.y * other.y


class Scaler:
    factor = 3

    def __call__(self, x):
        return self.apply(x) + 1

    def apply(self, x):
        return x * self.factor


SCALER = Scaler()
AT_LEAST_TWO = functools.partial(max, 2)


def like_python(function):
    """Registers a function of two int64 that gives an integer."""
    FUNCTIONS.append(function)
    return function


def make_adder(n):
    return lambda x: x + n


def compose(f, g):
    return lambda x: f(g(x))


@like_python
def closures_see_later_assignments(a, b):
    def scaled(x, by=a):
        return x * by + shift

    a, shift = 100, b
    first = scaled(2)
    shift = 1
    return first + scaled(2, by=a)


@like_python
def closures_are_returned_and_composed(a, b):
    return compose(make_adder(a), compose(abs, make_adder(b)))(1)


@like_python
def nonlocal_assignments_in_loops(a, b):
    total = 0

    def add(x):
        nonlocal total
        if x == 2:
            return
        total += x

    for k in range(a):
        add(k)
        if total > b:
            break
    return total


@like_python
def assignment_expressions_in_a_while(a, b):
    steps = 0
    while (a := a - 2) > 0 and (rest := a % 5) != 3:
        if rest == b:
            break
        steps += rest
    else:
        steps += 1000
    return steps + a


@like_python
def exits_from_unrolled_loops(a, b):
    total = 0
    for k, prime in enumerate(PRIMES * 2):
        if prime == a:
            continue
        for step in (1, 2):
            if prime + step == b:
                break
            if k > 15 + a:
                return -total
            total += step
        else:
            total += prime
        if total > 20 * b > 0:
            break
    else:
        total += 1000
    return total


@like_python
def a_value_from_the_previous_round(a, b):
    total = 0
    for k in range(a):
        if k:
            total += previous * b  # noqa: F821
        previous = k * k  # noqa: F841
    return total


@like_python
def arrays_chosen_behind_exits(a, b):
    if a > 0:
        if b == 3:
            return -1
        row = GRID[a % 3]
    else:
        if b == 2:
            return -2
        row = GRID[:, b % 4]
    return row[-1] + len(row)


@like_python
def a_row_outlives_its_loop(a, b):
    for row in GRID:
        if row[0] > a:
            break
    return row[b % 4]


@like_python
def dead_variables_may_have_any_type(a, b):
    if a > 0:
        scratch = GRID
        result = scratch[0, 1]
    else:
        scratch = (1.5, None)
        result = b
    return result


@like_python
def slices_of_every_kind(a, b):
    flat = GRID[1]
    part = flat[a : b : (a - b) or 1]
    return 100 * len(part) + sum(part) + sum(flat[:a:-1]) + GRID.T[None, b:, ...].size


@like_python
def ranges_as_values(a, b):
    steps = range(a, 2 * b, b or 3)
    total = len(steps) + 10 * (a + b in steps) + (steps[-1] if len(steps) > 0 else 0)
    for k, x in enumerate(reversed(steps), 2):
        total += k * x
    return total


@like_python
def a_tuple_zipped_with_a_shorter_range(a, b):
    total = 0
    for prime, k in zip(PRIMES, range(a), strict=False):
        total += prime * k * b
    return total


@like_python
def tuples_compared_and_indexed(a, b):
    first, *middle, last = (a, b, 3, a - b)
    ordered = min((a, b), (b, 1))
    flags = ((a, b) < (b, 2)) + 2 * ((a, 1) != (b, 1)) + 4 * (a in PRIMES) + 8 * ((a,) >= (a, b))
    return PRIMES[a % 11] + middle[b % 2] + ordered[1] + first * last + 100 * flags


@like_python
def named_tuples_with_methods(a, b):
    vector = Vector(a)
    if b > 0:
        vector = vector._replace(y=b)
    return vector.area + vector.dot(Vector(y=1, x=b))


@like_python
def callable_objects(a, b):
    colour = Colour.RED if a > 0 else Colour.BLUE
    return SCALER(a) + AT_LEAST_TWO(b) + (colour == Colour.BLUE) + Colour.BLUE.value


@like_python
def reductions_over_arrays(a, b):
    row = GRID[a % 3, b % 4 :]
    return max(row) + min(row) + math.prod(row) + any(row) + 2 * all(row) + sum((a, b), 5)


@like_python
def integer_functions(a, b):
    n, k = int(abs(a)), int(abs(b))
    exact = math.comb(n + 26, k) + math.perm(n % 15, k) + math.factorial(k % 21)
    return exact + math.gcd(a, b, 12) + math.lcm(a, b) + n.bit_length() + int(a).bit_count()


@like_python
def powers_with_a_modulus(a, b):
    a, b = int(a), int(b)
    return pow(a, abs(b), b or 7) + pow(a * 10**15 + 1, abs(b) + 10**6, 2**61 - 1)


@like_python
def integers_are_finite(a, b):
    return math.isnan(a) + 2 * math.isfinite(int(b)) + 4 * math.isinf(10**300)


@like_python
def classes_of_numbers(a, b):
    strong, weak = isinstance(a, np.integer), isinstance(int(b), (float, int))
    return strong + weak + type(a)(2.5) + np.iinfo(a.dtype).bits + isinstance(a * 0.5, int)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_like_python(function):
    x, y = np.array(list(itertools.product(INTEGERS, repeat=2))).T
    assert apply(function, x, y, np.int64).tolist() == list(map(function, x, y))


def test_python_ints_and_floats_compare_exactly():
    def relations(a, b):
        return (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b) + 16 * (a > b) + 32 * (a >= b)

    def code(a, b):
        n, x, result = int(a), float(b), 0
        for pair in ((n, x), (n, 2.0**53), (n, -2.5), (n, math.nan), (n, 1e30), (2**53 + 1, x)):
            result = 64 * result + relations(*pair)
        return 64 * result + relations(2**64 - 1, x)

    integers = [-3, -2, 0, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
    floats = [-2.5, -2.0, 2.0**53, 2.0**63, -(2.0**63), 2.0**64, math.inf, math.nan]
    x, y = map(np.array, zip(*itertools.product(integers, floats), strict=True))
    assert apply(code, x, y, np.int64).tolist() == list(map(code, x, y))


def test_fsum_is_exact():
    def total(x, y):
        return math.fsum((x, 1.0, y, 2.0**-53, -x, y * 2.0**-60))

    values = [0.0, 1e100, -1.0, 2.0**-53, 2.0**-106, -(2.0**-106), 0.1, 3.0]
    x, y = np.array(list(itertools.product(values, repeat=2))).T
    assert apply(total, x, y, np.float64).tolist() == list(map(total, x, y))
