"""The passes that give a GPU approximate maths and combined atomics, as IR before and after."""

import pytest

from gpukern.passes.approximation import approximate
from gpukern.passes.combining import combine_atomics
from gpukern.targets.ptx.reductions import use_reductions
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of

BLOCK = 64, 1, 1


def function_with(*lines):
    header = "def f(%a: global pointer, %i: int32, %x: float32, %wide: float64):"
    return function_of("\n    ".join([header, "%t: int32 = thread_index[0]", *lines]))


def test_approximate_takes_only_fast_float32():
    others = "%z: float32 = exp %x", "%w: float64 = exp[fast] %wide"
    assert_becomes(
        approximate(function_with("%y: float32 = exp[fast] %x", *others)),
        """
        %t: int32 = thread_index[0]
        %scaled: float32 = mul[fast] %x, 1.4426950216293335
        %y: float32 = native_exp2 %scaled
        %z: float32 = exp %x
        %w: float64 = exp[fast] %wide
        """,
    )


def test_combine_atomics_leaves_the_sum_to_the_first_lane_present():
    assert_becomes(
        combine_atomics(function_with("%old: float32 = atomic_add[4] %a, %i, %x"), BLOCK),
        """
        %t: int32 = thread_index[0]
        syncwarp
        %total: float32 = warp_sum %x
        %rank: int32 = thread_index[0]
        %lane: int32 = and %rank, 31
        %count: uint32 = cast %lane
        %own: uint32 = shl 1, %count
        %present: uint32 = ballot True
        %below: uint32 = sub %own, 1
        %earlier: uint32 = and %present, %below
        %is_first: bool = eq %earlier, 0
        if %is_first:
            %old: float32 = atomic_add[4] %a, %i, %total
        syncwarp
        """,
    )


@pytest.mark.parametrize(
    "lines",
    [
        ["%old: float32 = atomic_add[4] %a, %t, %x"],
        ["%old: float32 = atomic_add[4] %a, %i, %x", "store[4] %a, %t, %old"],
        ["fence", "%old: float32 = atomic_add[4] %a, %i, %x"],
        ["%c: bool = eq %t, 0", "if %c:", "    %old: float32 = atomic_add[4] %a, %i, %x"],
    ],
    ids=["many addresses", "a used result", "a fence", "one thread"],
)
def test_combine_atomics_leaves_alone(lines):
    assert_unchanged(combine_atomics, function_with(*lines), BLOCK)


def test_only_an_atom_with_an_unused_result_becomes_red():
    kept = "atom.global.add.u32 %r1, [%rd1], 1;\natom.global.exch.b32 %r2, [%rd1], 1;\n"
    before, after = "atom.global.max.s32 %r10, [%rd1], %r1;", "red.global.max.s32 [%rd1], %r1;"
    assert use_reductions(kept + before) == kept + after
