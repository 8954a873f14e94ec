"""Classes of tuples with their own operators, and subclasses of numbers and arrays."""

import collections
import enum
import functools
import math
import operator
from typing import NamedTuple

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked
from tests.conformance.data import scrambled

pytestmark = pytest.mark.usefixtures("target")

Pair = collections.namedtuple("Pair", "x y")
WARM = 6


class V(NamedTuple):
    x: float
    y: float

    __array_ufunc__ = None

    def __add__(self, other):
        if not isinstance(other, V):
            return NotImplemented
        return V(self.x + other.x, self.y + other.y)

    def __radd__(self, number):
        return V(number + self.x, number + self.y)

    def __mul__(self, k):
        return V(self.x * k, self.y * k)

    __rmul__ = __mul__

    def __isub__(self, other):
        return self._replace(x=self.x - other.x)

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y

    def __neg__(self):
        return type(self)(-self.y, -self.x)

    def __abs__(self):
        return abs(self.x) + abs(self.y)

    def __lt__(self, other):
        return abs(self) < abs(other)

    def __eq__(self, other):
        return self.x == other.x

    def __bool__(self):
        return bool(self.y > 2)

    def __call__(self, t, offset=1):
        return self.x * t + offset

    def __float__(self):
        return float(self.y)

    def __index__(self):
        return int(self.x) % 2

    def __divmod__(self, k):
        return self.x // k, self.y % k

    __hash__ = None


ORIGIN = V(1.0, 2.0)


def test_operators_of_made_captured_and_passed_tuples():
    @checked
    def operate(a, passed, out):
        i = gk.grid(1)
        v, w = V(a[i, 0], a[i, 1]), V(y=a[i, 2], x=a[i, 3])
        out[i, 0] = v + w + ORIGIN + passed
        out[i, 1] = 2 * v * 3 + a[i, 0] * passed
        out[i, 2] = -sum((v, w, passed))
        out[i, 3] = v @ w, abs(passed) + v(2) + ORIGIN(i, offset=5)
        out[i, 4] = v < w, v > w
        out[i, 5] = v == w, v != w  # `!=` stays the tuple's
        out[i, 6] = not v, (v, 1) == (w, 1)
        out[i, 7] = min(v, w, passed)
        out[i, 8] = v in (w, ORIGIN), float(v) + sum(divmod(w, 4))
        out[i, 9] = operator.neg(operator.add(v, w))
        for _ in range(i % 3):
            v += w
            v -= passed
        out[i, 10] = v or w
        out[i, 11] = (5, 7)[w], len(range(w))

    operate[1, 40](scrambled((40, 4), high=6), V(3.0, 0.5), np.zeros((40, 12, 2)))


class Backwards(Pair):
    def __getitem__(self, at):
        return super().__getitem__(1 - at) * 10

    def __len__(self):
        return 1

    def __iter__(self):
        yield self.y
        yield from (self.x,)

    def __contains__(self, item):
        return self.x <= item <= self.y

    @property
    def x(self):
        return tuple.__getitem__(self, 0) - 100


class Inherits(Backwards):
    pass


def second(_, item):
    return item


@pytest.mark.parametrize("cls", [Pair, Backwards, Inherits])
def test_the_methods_of_a_container(cls):
    @checked
    def look(a, out):
        i = gk.grid(1)
        p = cls(a[i, 0], a[i, 1])
        first, last = p
        out[i, 0] = p[0], p[i % 2]
        out[i, 1] = len(p), p.x
        out[i, 2] = first, last
        out[i, 3] = 3 in p, second(*p)
        out[i, 4] = p
        for k, item in enumerate(p):
            out[i, 5, k] = item
        for k, item in enumerate(reversed(p)):
            out[i, 6, k] = item
        out[i, 7] = max(p), tuple(p)[-1]
        out[i, 8] = math.dist(p, (a[i, 0], 0))

    look[1, 20](scrambled((20, 2), high=6), np.zeros((20, 9, 2)))


class Sorted(Pair):
    def __new__(cls, a, b=0):
        return super().__new__(cls, min(a, b), max(a, b))

    def __init__(self, a, b=0):
        assert self.y < 100, "too large"

    @classmethod
    def around(cls, centre):
        return cls(centre + 1, centre - 1)


class Unnamed(tuple):
    __slots__ = ()

    def __new__(cls, *items):
        return tuple.__new__(cls, items)

    def __add__(self, other):
        return Unnamed(self[0] + other[0])


def test_constructors():
    @checked
    def make(a, out):
        i = gk.grid(1)
        out[i, 0] = Sorted(a[i, 0], a[i, 1])
        out[i, 1] = Sorted(a[i, 0]).around(i)
        out[i, 2] = Unnamed(i) + Unnamed(a[i, 0], 2)

    make[1, 20](scrambled((20, 2), high=6), np.zeros((20, 3, 2)))
    with pytest.raises(AssertionError, match="too large"):
        make[1, 1](np.full((1, 2), 100), np.zeros((1, 3, 2)))


def test_a_subclass_on_the_right_goes_first():
    class Child(V):
        def __radd__(self, other):
            return V(7, 7)

        def __gt__(self, other):
            return True

    @checked
    def order(out):
        v, child = V(gk.grid(1), 50), Child(1, 2)
        out[0], out[1], out[2] = v + child, child + v, (v < child, child < v)
        out[3] = (1, 2) + child

    order[1, 1](np.zeros((4, 2)))


def test_a_tuple_that_wraps_an_array():
    class Ring(NamedTuple):
        cells: np.ndarray

        def __getitem__(self, at):
            return self.cells[at % len(self.cells)]

        def __setitem__(self, at, value):
            self.cells[at % len(self.cells)] = value

    @gk.kernel
    def turn(ring):
        ring[gk.grid(1) + 7] += gk.grid(1)

    cells = np.zeros(4)
    turn[1, 4](Ring(cells))
    assert cells.tolist() == [1, 2, 3, 0]


def test_printing(capsys):
    class Shown(Pair):
        def __repr__(self):
            return f"<{self.x}>"

    @gk.kernel
    def show(n):
        print(Shown(n, 2), (Shown(3, n),), f"{Pair(n, 2)}")

    show[1, 1](1)
    assert capsys.readouterr().out == "<1> (<3>,) Pair(x=1, y=2)\n"


def test_warm_launches_follow_the_class():
    class Same(Pair):
        pass

    @gk.kernel
    def double(p, out):
        out[0] = (p + p)[0]

    def result(p):
        out = np.zeros(1)
        for _ in range(WARM):
            double[1, 1](p, out)
        return out[0]

    assert [result(cls(3, 4)) for cls in (Pair, V, Same)] == [3, 6, 3]
    Same.__add__ = lambda self, other: (self.x * other.y,)
    assert result(Same(3, 4)) == 12


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2
    RUN = 4


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 5


def test_flags_and_enums():
    @checked
    def combine(flags, colour, out):
        i = gk.grid(1)
        out[i] = ~Access.READ, i & ~Access.WRITE, flags | Access.RUN, ~int(flags), ~colour, ~i

    combine[1, 8](Access.READ, Colour.BLUE, np.zeros((8, 6), np.int64))


@pytest.mark.parametrize(
    "invert",
    [
        lambda flags, i: ~flags,
        lambda flags, i: ~(i & Access.READ),
        lambda flags, i: ~(Access.READ if i else Access.RUN),
        lambda flags, i: ~max(i, Access.READ),
    ],
)
def test_inverting_flags_at_run_time_is_refused(invert):
    @gk.kernel
    def use(flags, out):
        out[0] = invert(flags, gk.grid(1))

    with pytest.raises(gk.CompileError, match=r"(?s)'~' of an IntFlag.*~int\(x\)"):
        use[1, 2](Access.READ, np.zeros(1))


class Angle(float):
    def __add__(self, other):
        return (float(self) + other) % 360


class Clipped(np.float64):
    def __mul__(self, other):
        return 0


class Shifted(np.ndarray):
    def __getitem__(self, at):
        return 0


class Text(str):
    __slots__ = ()

    def __eq__(self, other):
        return True

    __hash__ = None


class Twice(functools.partial):
    def __call__(self, x):
        return 2 * super().__call__(x)


@pytest.mark.parametrize(
    ("value", "use", "message"),
    [
        (Angle(350), lambda x: x + gk.grid(1), r"float\(x\).*'Angle' has its own __add__"),
        (Clipped(2), lambda x: x * gk.grid(1), "'Clipped' has its own __mul__"),
        (np.ones(2).view(Shifted), lambda x: x[0], "'Shifted' has its own __getitem__"),
        (np.ma.array([1, 2], mask=[1, 0]), lambda x: x[0], r"filled\(\.\.\.\)"),
        (Text("a"), lambda x: x == 1, "'Text' has its own __eq__"),
        (Twice(math.hypot, 3), lambda x: x(4), "kernels cannot call"),
    ],
)
def test_a_captured_subclass_with_its_own_meaning_is_refused(value, use, message):
    @gk.kernel
    def capture(out):
        out[0] = use(value)

    with pytest.raises(gk.CompileError, match=message):
        capture[1, 1](np.zeros(1))


@pytest.mark.parametrize("value", [Angle(350), Clipped(2), np.ones(2).view(Shifted)])
def test_a_passed_subclass_with_its_own_meaning_is_refused(value):
    with pytest.raises(TypeError, match=r"argument 'x'.*has its own __\w+__.*pass .*\(x\)"):
        gk.kernel(lambda x: None)[1, 1](value)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_gives_only_its_elements():
    matrix, out = np.matrix([[1, 2], [3, 4]]), np.zeros(1)

    @gk.kernel
    def elements(m, out):
        i = gk.grid(1)
        out[0] = m[i + 1, 0] * matrix.T[i, 1] + len(m)

    @gk.kernel
    def passed_row(m, out):
        out[0] = len(m[0])

    @gk.kernel
    def captured_rows(m, out):
        for row in matrix:
            out[0] = len(row)

    elements[1, 1](matrix, out)
    assert out[0] == 11
    for _ in range(WARM):
        passed_row[1, 1](np.asarray(matrix), out)
    for kernel in (passed_row, captured_rows):
        with pytest.raises(gk.CompileError, match=r"(?s)single elements of an np.matrix.*asarray"):
            kernel[1, 1](matrix, out)


def test_subclasses_that_change_nothing_relevant(tmp_path):
    class Metres(float):
        unit = 3

    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=2)
    mapped[:] = 5, 6
    records, length = np.rec.fromrecords([(1, 2.0)], names="n,x"), Metres(0.5)

    @gk.kernel
    def use(a, r, x, out):
        out[0] = a[0] + mapped[1] + r[0].n + records[0].x + x * length.unit + length

    out = np.zeros(1)
    use[1, 1](mapped, records, length, out)
    assert out[0] == 16


def test_warm_launches_of_a_tuple_that_iterates_backwards():
    @gk.kernel
    def use(p, constant: gk.Const, out):
        out[0] = p.y + constant.y

    out = np.zeros(1)
    for n in range(WARM):
        use[1, 1](Backwards(n, 0.5), Backwards(1, 2), out)
        assert out[0] == 2.5
    use[1, 1](Backwards(0.5, 3), Backwards(2, 1), out)
    assert out[0] == 4


def test_an_attribute_of_one_instance_is_refused():
    class Scaled(Pair):
        gain = 2

    @gk.kernel
    def use(p, out):
        out[0] = p.gain

    p = Scaled(1, 2)
    for _ in range(WARM):
        use[1, 1](p, np.zeros(1))
    p.gain = 3
    with pytest.raises(gk.CompileError, match="'gain' was set on this one Scaled"):
        use[1, 1](p, np.zeros(1))


def test_the_class_of_an_enum_is_unknown_at_run_time():
    @gk.kernel
    def use(colour, out):
        out[0] = isinstance(colour, Colour)

    with pytest.raises(gk.CompileError, match=r"(?s)member of 'Colour' is just.*gk\.Const"):
        use[1, 1](Colour.RED, np.zeros(1))
