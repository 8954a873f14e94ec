"""Random array programs, with views, reductions and updates, fused and undecorated."""

import random

import numpy as np
import pytest

import gpukern as gk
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
