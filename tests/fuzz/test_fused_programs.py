"""Random array programs, with views, reductions and updates, fused and undecorated."""

import random

import numpy as np
import pytest

import gpukern as gk
from gpukern.fusion import function as fused_function
from tests.fusing import assert_same

VIEWS = (
    *(["{}"] * 4),
    *("{}.T", "{}[::-1]", "{}[1:]", "{}[:-1]", "{}[0]", "{}[..., -1]", "{}[..., None]", "{}[None]"),
)
VALUES = (
    *("{} + {}", "{} * {}", "np.maximum({}, {})", "np.where({0} > 2, {0}, {1})", "{} - 3", "{}"),
    *("{}.sum(axis=0)", "{}.max(axis=-1, keepdims=True)", "{}.min()", "{0} - {0}.sum(axis=-1)"),
    *("{}.copy()", "np.sort({})", "np.zeros_like({})", "{}.sum(axis=(0, -1), keepdims=True)"),
)
UPDATES = "{}[...] = {}", "np.add({0}, {1}, out={0})", "{}[...] *= {}"


def arguments(size):
    """Integers, whose wrapping arithmetic has one right answer. Two of them overlap."""
    generator = np.random.default_rng(size)
    square, cube = (
        generator.integers(-9, 9, shape) for shape in [(size + 1, size), (3, size, size)]
    )
    return square[1:], square[:-1], cube, generator.integers(-9, 9, size)


def define(lines, names):
    scope = {"np": np}
    text = "\n    ".join(["def program(a, b, c, d):", *lines, f"return {', '.join(names[-3:])}"])
    exec(text, scope)
    return scope["program"], text


def generate(chance, size):
    """Grows a program by the statements that NumPy accepts."""
    lines, names = [], ["a", "b", "c", "d"]
    while len(lines) < 6:
        operands = [chance.choice(VIEWS).format(chance.choice(names[-5:])) for _ in range(2)]
        if chance.random() < 0.3:
            line, new = chance.choice(UPDATES).format(*operands), []
        else:
            new = [f"v{len(lines)}"]
            line = f"{new[0]} = {chance.choice(VALUES).format(*operands)}"
        try:
            results = define([*lines, line], names + new)[0](*arguments(size))
        except (IndexError, TypeError, ValueError):
            continue
        if results[-1].size < 200_000:
            lines, names = [*lines, line], names + new
    return define(lines, names)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program(seed):
    size = (4, 33)[seed % 2]
    with np.errstate(all="ignore"):
        program, text = generate(random.Random(seed), size)
        print(text)
        ours, theirs = arguments(size), arguments(size)
        assert_same(gk.fuse(program, target="cpu")(*ours), program(*theirs))
    assert_same(ours, theirs)


WINDOWS = "[1:-1, 1:-1]", "[1:-1, 1:-1]", "[2:, 1:-1]", "[1:-1, :-2]", "[-2:0:-1, 1:-1]"
TERMS = "{} + {}", "{} - {}", "{} * k", "{} * 2", "np.maximum({}, {})", "{}.copy()", "{} ^ t"
TERMS += "{} + {}.sum()", "{} + a[t % 3, 1]", "{} - b[0, 1:-1]"
EDGES = "{0}[0] = {0}[1]", "{0}[:, -1] = t", "{0}[1, 1] += k", "{0}[-1, 1:-1] = {1}[0]"


def generate_loop(chance):
    """A time loop, in which values live across updates of the arrays that they were made of."""

    def operand():
        window = chance.choice("abc") + chance.choice(WINDOWS)
        return chance.choice([window, window, *"xy"])

    def statement():
        value = chance.choice(TERMS).format(operand(), operand())
        return chance.choice(
            [
                *[f"{chance.choice('xy')} = {value}"] * 3,
                f"{chance.choice('abc')}{chance.choice(WINDOWS)} = {value}",
                f"{chance.choice('abc')}{chance.choice(WINDOWS)} += {value}",
                f"{chance.choice('xy')} -= {value}",
                chance.choice(EDGES).format(chance.choice("abc"), operand()),
                chance.choice(["a, b = b, a", "c = c.copy()", "if x.max() > 99: x = x % 7"]),
            ]
        )

    body = "".join(f"\n        {statement()}" for _ in range(chance.randint(2, 6)))
    text = (
        "def program(a, b, c, k, steps):\n    x, y = a[1:-1, 1:-1] + 1, b[1:-1, 1:-1].copy()\n"
        f"    for t in range(steps):{body}\n    return x, y, c"
    )
    scope = {"np": np}
    exec(text, scope)
    return scope["program"], text


@pytest.mark.parametrize("seed", range(12))
def test_a_random_loop(seed, monkeypatch):
    program, text = generate_loop(random.Random(seed))
    print(text)
    monkeypatch.setattr(fused_function, "smallest_to_record", lambda function: 20)
    fused = gk.fuse(program, target=("cpu", "auto", "auto")[seed % 3])
    move = (np.array, np.array, gk.to_device, np.array)[seed % 4]
    # The later calls have the first's graphs, but with other numbers or overlapping arrays.
    for k, rows in (2, (0, 8, 16)), (3, (0, 8, 16)), (2, (0, 0, 5)):
        theirs = np.random.default_rng(k).integers(-9, 9, (24, 8))
        ours = move(theirs)
        with np.errstate(all="ignore"):
            found = fused(*(ours[row : row + 8] for row in rows), k, 3)
            expected = program(*(theirs[row : row + 8] for row in rows), k, 3)
        assert_same([*map(np.asarray, (*found, ours))], [*expected, theirs])
