"""The pass that hides blends from LLVM, as IR before and after."""

import pytest

from gpukern.passes.blends import hide_blends
from tests.passes.rewrites import assert_becomes, assert_unchanged, kernel_of

HEADER = "def f(%a: int32, %b: int32, %x: float32, %y: float32, %c: bool, %p: int16, %q: int16):"
HIDING = [
    "%depth: int64 = grid_dim[2]",
    "%layer: int64 = block_index[2]",
    "%is_past: bool = le %depth, %layer",
    "%bit: int32 = cast %is_past",
    "%zero: int32 = neg %bit",
    "%hidden: int32 = add[no_wrap] %blend, %zero",
]
BLENDS = {
    "masks": [
        "%high: int32 = and %a, -8",
        "%low: int32 = and %b, 7",
        "%blend: int32 = or %high, %low",
    ],
    "arithmetic": [
        "%eights: int32 = floordiv %a, 8",
        "%high: int32 = mul %eights, 8",
        "%low: int32 = mod %b, 8",
        "%blend: int32 = add %high, %low",
    ],
    "one mask": [
        "%different: int32 = xor %a, %b",
        "%flips: int32 = and %different, 7",
        "%blend: int32 = xor %a, %flips",
    ],
    "a sign test": [
        "%is_negative: bool = lt %b, 0",
        "%cleared: int32 = and %a, 2147483647",
        "%set: int32 = or %a, -2147483648",
        "%blend: int32 = select %is_negative, %set, %cleared",
    ],
    "copysign": ["%signed: float32 = copysign %x, %y", "%blend: int32 = bitcast %signed"],
    "a loop": [
        "%blend: int32 = loop with %bits = 0:",
        "    while %c",
        "    %some: int32 = and %a, %b",
        "    %more: int32 = or %bits, %some",
        "    yield %more",
    ],
}
OTHERS = {
    "one mask": ["%low: int32 = and %b, 7", "%sum: int32 = add %a, %low"],
    "a rotation": [
        "%up: int32 = shl %a, 8",
        "%down: int32 = shr %a, 24",
        "%both: int32 = or %up, %down",
    ],
    "division by seven": [
        "%sevens: int32 = floordiv %a, 7",
        "%high: int32 = mul %sevens, 7",
        "%low: int32 = mod %b, 7",
        "%sum: int32 = add %high, %low",
    ],
    "a choice of masks": [
        "%high: int32 = and %a, -8",
        "%low: int32 = and %b, 7",
        "%either: int32 = select %c, %high, %low",
    ],
    "narrow lanes": [
        "%high: int16 = and %p, -8",
        "%low: int16 = and %q, 7",
        "%both: int16 = or %high, %low",
    ],
    "floats": ["%signed: float32 = copysign %x, %y", "%either: float32 = select %c, %signed, %y"],
}


def kernel_with(lines):
    return kernel_of("\n    ".join([HEADER, *lines]))


@pytest.mark.parametrize("lines", BLENDS.values(), ids=BLENDS)
def test_hide_blends_before_they_are_used(lines):
    before = kernel_with([*lines, "%chosen: int32 = select %c, %blend, %a"])
    after = [*lines, *HIDING, "%chosen: int32 = select %c, %hidden, %a"]
    assert_becomes(hide_blends(before), "\n".join(after))


def test_a_function_that_is_not_inlined_takes_the_zero_from_its_caller():
    before = kernel_of("""
def f(%a: int32, %b: int32):
    %mixed: int32 = invoke[mix] %a, %b

def mix(%p: int32, %q: int32):
    %high: int32 = and %p, -8
    %low: int32 = and %q, 7
    %blend: int32 = or %high, %low
    return %blend
    """)
    after = """
    %0: int64 = grid_dim[2]
    %1: int64 = block_index[2]
    %2: bool = le %0, %1
    %unknown: int64 = cast %2
    %mixed: int32 = invoke[mix] %a, %b, %unknown

def mix(%p: int32, %q: int32, %given: int64):
    %high: int32 = and %p, -8
    %low: int32 = and %q, 7
    %0: int32 = or %high, %low
    %1: int32 = cast %given
    %2: int32 = neg %1
    %hidden: int32 = add[no_wrap] %0, %2
    return %hidden
    """
    assert_becomes(hide_blends(before), after)


@pytest.mark.parametrize("lines", OTHERS.values(), ids=OTHERS)
def test_hide_blends_and_nothing_else(lines):
    assert_unchanged(hide_blends, kernel_with(lines))
