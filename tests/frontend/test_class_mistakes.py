"""What kernels say where a use of a dataclass or of `self` cannot have Python's meaning."""

import copy
import inspect
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import gpukern as gk


@dataclass
class Point:
    x: float = 0.0
    notes: object = None

    def step(self):
        self.x -= 1
        return self.x


@dataclass(frozen=True)
class Fixed:
    v: object
    size: int = field(default=1, init=False)


@dataclass(slots=True)
class Pair:
    x: float
    y: float

    def __iter__(self):
        yield self.x
        yield self.y


CAPTURED = Point()


def assign_to_argument(p, a, k):
    p.x = 1  # here


def assign_to_what_may_be_an_argument(p, a, k):
    q = Point() if k else p
    q.x = 1  # here


def assign_to_captured(p, a, k):
    CAPTURED.x = 1  # here


def update_frozen(p, a, k):
    fixed = Fixed(a)
    fixed.v += 1  # here


def read_what_a_branch_may_alias(p, a, k):
    first, second = Point(), Point()
    (first if k else second).x = 3
    return first.x  # here


def read_what_a_loop_may_alias(p, a, k):
    older, newer = Point(), Point()
    for _ in range(k):
        older = newer = Point(older.x)
    newer.x += 1
    return older.x  # here


def change_while_iterating(p, a, k):
    pair = Pair(1, 2)
    for each in pair:
        pair.y = each  # here


def change_in_a_condition(p, a, k):
    point = Point(3)
    while point.step():  # here
        pass


def add_an_attribute_to_slots(p, a, k):
    Pair(1, 2).z = 3  # here


def hold_itself(p, a, k):
    point = Point()
    point.notes = (point,)  # here


def refusal(function):
    @gk.kernel
    def use(p, a, k):
        function(p, a, k)

    with pytest.raises(gk.CompileError) as caught:
        use.compile(Point(notes=[]), np.ones(3), 1, target="sanitizer")
    assert caught.value.filename == __file__
    return caught.value


@pytest.mark.parametrize(
    ("function", "message", "hint"),
    [
        (assign_to_argument, "is from outside the kernel", "dataclasses.replace"),
        (assign_to_what_may_be_an_argument, "may be from outside", "dataclasses.replace"),
        (assign_to_captured, "cannot assign to the attribute 'x'", "dataclasses.replace"),
        (update_frozen, "field 'v' of 'Fixed', which is frozen", "item.v[...]"),
        (read_what_a_branch_may_alias, "through another name", "dataclasses.replace"),
        (read_what_a_loop_may_alias, "through another name", "dataclasses.replace"),
        (change_while_iterating, "while the __iter__", "tuple("),
        (change_in_a_condition, "condition assigns 'x'", "while True"),
        (add_an_attribute_to_slots, "has slots, and none for 'z'", "a field"),
        (hold_itself, "cannot hold itself", "indices"),
    ],
)
def test_an_assignment_that_would_differ_from_python_is_refused(function, message, hint):
    error = refusal(function)
    lines, first = inspect.getsourcelines(function)
    assert lines[error.lineno - first].endswith("# here\n")
    assert message in error.message
    assert hint in error.hint


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p, a, k: p[0], "'p' is a Point, which cannot be indexed"),
        (lambda p, a, k: len(Point()), "a Point has no len()"),
        (lambda p, a, k: tuple(p), "a Point has no items to loop over or unpack"),
        (lambda p, a, k: (1,) + p, "'+' is not defined for a tuple of 1 item and a Point"),
        (lambda p, a, k: -p, "'-' is not defined for a Point"),
        (lambda p, a, k: p < Point(), "give @dataclass order=True"),
        (lambda p, a, k: p.notes, "'notes' of a Point cannot be used: a kernel cannot take a"),
        (lambda p, a, k: p.y, "a Point has no attribute 'y'"),
        (lambda p, a, k: Fixed(), "Fixed(): missing a required argument: 'v'"),
        (lambda p, a, k: replace(Fixed(1), size=2), "'size' has init=False"),
        (lambda p, a, k: replace(a), "dataclasses.replace() needs a dataclass"),
        (lambda p, a, k: copy.copy(p), "dataclasses.replace(x) for a dataclass"),
        (lambda p, a, k: p if k else Fixed(1), "may be a Fixed or a Point"),
        (lambda p, a, k: (Point(1, 2) if k else Point()).notes, "may be None or a Python int"),
        (lambda p, a, k: (p if k else Point()) is p, "cannot tell whether a Point is the same"),
    ],
)
def test_what_a_dataclass_lacks_is_named(function, message):
    assert message in str(refusal(function))


class Ring:
    def __init__(self):
        self.out, self.next, self.time = np.zeros(1), self, 0.0

    @gk.kernel
    def tick(self):
        self.time += 1

    @gk.kernel
    def nest(self):
        self.tick()

    @gk.kernel
    def walk(self, count):
        node = self
        for _ in range(count):
            node = node.next
        node.out[0] = 1


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("tick", (), "cannot assign to 'time': this Ring is from outside"),
        ("nest", (), "two kernels share to an ordinary method"),
        ("walk", (3,), "more than 16 objects deep"),
    ],
)
def test_a_method_is_refused_with_a_way_out(name, arguments, message):
    with pytest.raises(gk.CompileError, match=message):
        getattr(Ring(), name).compile(*arguments, target="sanitizer")
