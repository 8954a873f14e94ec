"""The compiler's own dataclasses behave as the standard ones do."""

import dataclasses
import inspect
from dataclasses import field

import pytest

from gpukern import structs


def family(decorator, **options):
    @decorator(**options)
    class Base:
        x: int
        note: str = field(default="", compare=False, repr=False)

    @decorator(**options)
    class Derived(Base):
        items: tuple = field(default_factory=tuple)
        late: int = field(default=7, init=False)

    return Base, Derived


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except TypeError:
        return TypeError


@pytest.mark.parametrize("slots", [False, True])
@pytest.mark.parametrize("eq", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_instances_behave_as_those_of_the_standard_decorator(frozen, eq, slots):
    def observe(decorator):
        base, derived = family(decorator, frozen=frozen, eq=eq, slots=slots)
        values = [derived(1), derived(1, "a"), derived(x=1, items=(2,)), base(1), base(2)]
        return (
            [repr(each) for each in values],
            [dataclasses.astuple(each) for each in values],
            [a == b for a in values for b in values],
            outcome(lambda: len(set(values))),
            outcome(derived),
            dataclasses.astuple(dataclasses.replace(values[3], note="b")),
            [*inspect.signature(derived).parameters],
            derived.__match_args__,
        )

    assert observe(structs.dataclass) == observe(dataclasses.dataclass)


def test_a_class_keeps_its_own_methods():
    @structs.dataclass(frozen=True)
    class Angle:
        degrees: int

        def __eq__(self, other):
            return (self.degrees - other.degrees) % 360 == 0

        def __hash__(self):
            return self.degrees % 360

    assert len({Angle(10), Angle(370)}) == 1


def test_what_is_left_out_is_refused():
    with pytest.raises(TypeError, match="needs the standard dataclass decorator"):
        structs.dataclass(type("Checked", (), {"__post_init__": lambda self: None}))
