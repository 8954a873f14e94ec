"""A choice between a value and a blend of its bits, which LLVM miscompiles for AVX-512.

Each case has a kernel of its own, as the fault does not show where two share a mask.
"""

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import checked

pytestmark = pytest.mark.usefixtures("target")

MASK, REST = np.int32(0x0F0F00FF), ~np.int32(0x0F0F00FF)


def by_a_loop(a, b):
    blend = a - a
    for k in range(2):
        blend |= (a, b)[k] & (MASK, REST)[k]
    return blend


def by_a_branch(a, b):
    if b & 16:
        a |= 16
    else:
        a &= ~16
    return a


BLENDS = {
    "or": lambda a, b: (a & MASK) | (b & REST),
    "xor": lambda a, b: a ^ ((a ^ b) & MASK),
    "sum": lambda a, b: a - (a & MASK) + (b & MASK),
    "division": lambda a, b: a // 8 * 8 + b % 8,
    "shifts": lambda a, b: a ^ ((a ^ b) >> 5 << 5),
    "loop": by_a_loop,
    "branch": by_a_branch,
}


def any_integers(dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, (3, 64), dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("kept", [0, 1])
@pytest.mark.parametrize("blend", BLENDS.values(), ids=BLENDS)
def test_a_choice_between_an_integer_and_a_blend(blend, kept, dtype):
    @checked(checks=False)
    def choose(x, out):
        i = gk.grid(1)
        pair = x[0, i], x[1, i]
        out[i] = blend(*pair) if x[2, i] > 77 else pair[kept]

    choose[1, 64](any_integers(dtype), np.zeros(64, dtype))


@pytest.mark.parametrize("kept", [0, 1])
def test_a_choice_between_the_bits_of_a_float_and_of_its_copysign(kept):
    @checked(checks=False)
    def choose(x, out):
        i = gk.grid(1)
        pair = x[0, i], x[1, i]
        signed = np.copysign(pair[0].view(np.float32), pair[1].view(np.float32))
        out[i] = (signed.view(np.int32) if x[2, i] > 77 else pair[kept]) + 1

    floats = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    choose[1, 64](floats.view(np.int32), np.zeros(64, np.int32))
