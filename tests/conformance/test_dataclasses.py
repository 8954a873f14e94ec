"""Dataclasses that kernels make, change, capture and take, against the same code in Python."""

import abc
import copy
import dataclasses
import math
from dataclasses import KW_ONLY, InitVar, dataclass, field, replace
from typing import ClassVar

import numpy as np
import pytest

import gpukern as gk
from tests.conformance import reference
from tests.conformance.checking import assert_same, checked

pytestmark = pytest.mark.usefixtures("target")

ROWS = np.random.default_rng(0).integers(-8, 9, (12, 3)).astype(np.float32)


@dataclass(frozen=True, order=True)
class V:
    x: float
    y: float = 2.0

    def __add__(self, other):
        return V(self.x + other.x, self.y + other.y)

    def __mul__(self, k):
        return V(self.x * k, self.y * k)

    __rmul__ = __mul__

    def __neg__(self):
        return replace(self, x=-self.x)

    def __iter__(self):
        yield self.x
        yield self.y

    @property
    def total(self):
        return self.x + self.y

    @classmethod
    def diagonal(cls, k):
        return cls(k, k)


@dataclass
class Hit:
    t: float = math.inf
    index: int = -1
    normal: np.ndarray = field(default_factory=lambda: np.zeros(3, np.float32))

    def record(self, t, index):
        if t < self.t:
            self.t, self.index = t, index


@dataclass(slots=True)
class Counter:
    count: int = 0

    def __iadd__(self, k):
        self.count += k
        return self

    @property
    def twice(self):
        return 2 * self.count

    @twice.setter
    def twice(self, value):
        self.count = value // 2


@dataclass
class Body:
    counter: Counter
    v: np.ndarray


def compare(function, outputs):
    """Runs `function(row, a)` for each row, which gives so many numbers."""

    @checked
    def each_row(a, out):
        i = gk.grid(1)
        for k, value in enumerate(function(a[i], a)):
            out[i, k] = value

    out = np.full((len(ROWS), outputs), np.nan)
    each_row.forall(len(ROWS))(ROWS.copy(), out)
    assert not np.isnan(out).any()


def test_operators_properties_and_generated_comparisons():
    wind = V(np.float32(1), np.float32(-3))

    def run(row, a):
        v, w = V(row[0], y=row[1]), V.diagonal(row[2])
        x, y = -(v + row[2] * wind) + wind * 2 if v < w else wind
        order = v == w, v != w, v <= w, v > wind, v == (v.x, v.y), v == replace(v)
        return x, y, *wind, V(row[0]).total, *order, max(v, w).y, isinstance(v, V), bool(v)

    compare(run, 14)


def test_every_alias_sees_an_assignment():
    def bump(counter):
        counter.count += 1
        return counter.count

    def run(row, a):
        counter = Counter()
        same, body = counter, Body(counter, row.copy())
        other = replace(counter)
        if row[0] > 0:
            same.count = 5
        for k in range(int(row[1]) + 8):
            body.counter += k
        for each in (counter, other, same):
            each.twice = each.twice + 6
        pair = counter, bump(counter), bump(same)
        return pair[0].count, *pair[1:], other.count, same is counter, other is counter

    compare(run, 6)


def test_an_array_field_is_changed_in_place_or_rebound():
    def run(row, a):
        body = Body(Counter(), row.copy())
        old, copied = body.v, replace(body)
        body.v += 2 * row
        if row[0] > 0:
            body.v = body.v + 1
        viewing = Body(body.counter, row)
        viewing.v *= 3
        return *old, *body.v, *copied.v

    compare(run, 9)


def intersect(row, k):
    hit = Hit()
    if row[0] < -4:
        return Hit(index=-2)
    hit.record(row[1], k)
    hit.normal[:] = row
    return hit


def test_the_nearest_hit_is_kept_through_branches_loops_and_helpers():
    def run(row, a):
        best, first, running = Hit(), Hit(), Hit()
        for k in range(len(a)):
            hit = intersect(a[k] * row, k)
            hit.t += 1
            running.record(hit.t, k)
            if hit.t < best.t:
                best = hit
                best.index += 100
            if k == row[2]:
                first = intersect(row, 7)
                break
        best.t = best.t * 2
        first.index += 1
        return best.t, best.index, *best.normal, first.index, running.t, running.index

    compare(run, 8)


def test_arms_that_leave_in_different_ways_keep_their_own_instances():
    def run(row, a):
        shared, last = Counter(int(row[0])), Body(Counter(), row)
        for k in range(3):
            if row[k] > 0:
                found = Body(shared, a[k])
                break
            last = Body(shared, a[k + 1])
        else:
            found = last
        return found.counter.count, found.v[0], last.counter.count

    compare(run, 3)


def test_instances_are_chosen_at_run_time():
    captured = V(1.0, 5.0), V(2.0, 6.0), V(3.0, 7.0)

    def run(row, a):
        k = int(row[0]) % 3
        counter = (Counter(1), Counter(k), Counter(7))[k]
        counter.count += 1
        state = Counter(k)
        while state.count < 20:
            state = replace(state, count=state.count * 2)
            state.count += 1
        return counter.count, captured[k].total, state.count

    compare(run, 3)


@dataclass(frozen=True)
class Shape(abc.ABC):
    sides: ClassVar[int] = 0
    size: float
    scale: InitVar[float] = 1.0
    _: KW_ONLY
    tag: int = field(default=3, compare=False)
    extent: float = field(init=False)

    def __post_init__(self, scale):
        object.__setattr__(self, "extent", self.size * scale)

    @abc.abstractmethod
    def area(self):
        return self.extent * self.sides


@dataclass(frozen=True)
class Square(Shape):
    sides: ClassVar[int] = 4
    corner: V = V(0.0)

    def area(self):
        return super().area() + self.corner.y + self.tag


@dataclass(eq=False)
class Clamped:
    value: float

    def __setattr__(self, name, value):
        super().__setattr__(name, max(value, 0))

    def __post_init__(self):
        self.square = self.value**2


def test_the_options_of_the_decorator_and_of_fields():
    def run(row, a):
        square = Square(row[0], row[1], V(1.0, row[2]), tag=9)
        plain, clamped = Square(size=row[0]), Clamped(row[0])
        clamped.value -= 2
        areas = square.area(), plain.area(), replace(square, size=row[2]).area()
        equal = plain == replace(plain, tag=1), clamped == Clamped(row[0]), clamped == clamped
        return *areas, *equal, clamped.value, clamped.square

    compare(run, 8)


def test_printing_gives_the_generated_repr(capsys):
    @dataclass
    class Labelled:
        v: V
        label: str = "a"
        secret: int = field(default=0, repr=False)

    def show(given):
        print(Labelled(V(given.x + 1)), f"{given}")

    show(V(1, 0.5))
    expected = capsys.readouterr().out
    gk.kernel(show)[1, 1](V(1, 0.5))
    assert capsys.readouterr().out == expected


@dataclass
class Particles:
    x: np.ndarray
    v: np.ndarray
    wind: V
    mode: str = "drift"
    name: object = None
    rounds: gk.Const = 2


def test_an_argument_holds_arrays_numbers_and_other_dataclasses():
    def push(p, i, dt):
        one = Body(Counter(), p.v[i])
        one.v += dt * p.wind.total

    def advance(p, fallback, dt):
        i = gk.grid(1)
        for _ in gk.static(range(p.rounds)):
            push(p, i, dt)
        counter = fallback if i % 2 else Counter(i)
        calm = dataclasses.replace(p, wind=V(0.0))
        calm.mode = "calm"
        if p.mode == "drift":
            calm.x[i] += p.v[i] * counter.count + calm.wind.y

    kernel = gk.kernel(advance)
    actual = Particles(ROWS.copy(), -ROWS, V(1.0, 2.0), name=[{}, object()])
    expected = copy.deepcopy(actual)
    for step in range(4):
        for particles in (actual, expected):
            particles.wind = V(step / 2, 1.0)
            particles.x = particles.x[::-1].copy()
            particles.mode = "still" if step == 3 else "drift"
        kernel.forall(len(ROWS))(actual, Counter(step), 0.5)
        reference.forall(lambda: advance(expected, Counter(step), 0.5), len(ROWS))
        assert_same(actual.x, expected.x)
        assert_same(actual.v, expected.v)


def test_an_array_field_of_an_argument_takes_an_operator_in_place():
    @gk.kernel
    def kick(body, dt):
        body.v += dt * np.array([0, -10, 4])

    body = Body(Counter(), np.ones(3))
    kick[1, 1](body, 0.5)
    assert_same(body.v, 1 + 0.5 * np.array([0, -10, 4]))


def test_a_list_of_dataclasses_is_told_to_be_a_tuple():
    @dataclass
    class Weight:
        mass: np.float32

    @gk.kernel
    def total(weights, out):
        for weight in weights:
            out[0] += weight.mass

    weights, out = [Weight(np.float32(1)), Weight(np.float32(2.5))], np.zeros(1, np.float32)
    with pytest.raises(TypeError, match=r"make a tuple of it with tuple\(x\)"):
        total[1, 1](weights, out)
    total[1, 1](tuple(weights), out)
    assert out[0] == 3.5
