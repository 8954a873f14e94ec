"""The passes that reshape a GPU's loops, as IR before and after."""
# ruff: noqa: E501

import pytest

from gpukern.passes.counters import expand_counters
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.deferral import defer_checks
from gpukern.passes.rings import unroll_rings
from gpukern.targets.ptx.hiding import hide_global_ids, hide_strides
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of, kernel_of

HEADER = "def f(%a: global pointer, %first: int32, %last: int32, %n: int32):"


def text_of(*lines):
    return "\n    ".join([HEADER, *lines])


def gather(*more):
    return function_of(
        text_of(
            "%sum: int32 = for[up] %k: int32 in range(%first, %last, 1) with %total = 0:",
            "    %i: int32 = index[IndexError, line 1] %k, %n",
            "    %link: int32 = load[4] %a, %i",
            "    %j: int32 = index[IndexError, line 2] %link, %n",
            "    %x: int32 = load[4] %a, %j",
            *more,
            "    yield %x",
            "store[4] %a, %n, %sum",
        )
    )


def test_defer_checks_tests_the_counter_first_and_skips_rounds_that_fail():
    assert_becomes(
        remove_dead_code(defer_checks(gather())),
        """
        %0: bool = le 0, %first
        %1: int64 = cast %last
        %2: int64 = cast %n
        %3: bool = le %1, %2
        %4: bool = le %2, 2147483647
        %5: bool = and %0, %3
        %6: bool = and %5, %4
        %7: bool, %8: int32 = if %6:
            %9: bool, %10: int32 = for[up] %k: int32 in range(%first, %last, 1) with %11 = True, %12 = 0:
                %link: int32 = load[4] %a, %k
                %13: uint32 = cast %link
                %14: uint32 = cast %n
                %15: bool = lt %13, %14
                %16: bool, %x: int32 = if %15:
                    %x.1: int32 = load[4] %a, %link
                    yield True, %x.1
                else:
                    yield False, %12
                %17: bool = and %11, %16
                yield %17, %x
            yield %9, %10
        else:
            yield False, 0
        %sum: int32 = if %7:
            yield %8
        else:
            %18: int32 = for[up] %k.1: int32 in range(%first, %last, 1) with %19 = 0:
                %i: int32 = index[IndexError, line 1] %k.1, %n
                %link.1: int32 = load[4] %a, %i
                %j: int32 = index[IndexError, line 2] %link.1, %n
                %x.2: int32 = load[4] %a, %j
                yield %x.2
            yield %18
        store[4] %a, %n, %sum
        """,
    )


def test_defer_checks_leaves_a_loop_that_writes():
    assert_unchanged(defer_checks, gather("    store[4] %a, %i, %x"))


def ring(length):
    return kernel_of(
        text_of(
            "for[rounds <= 99, up] %k: int32 in range(3, %last, 1):",
            "    %next: int32 = add[no_wrap] %k, 1",
            f"    %slot: int32 = urem %next, {length}",
            "    store[4] %a, %slot, %k",
        )
    )


def test_unroll_rings_makes_each_turn_a_constant():
    assert_becomes(
        unroll_rings(ring(2)),
        """
        for[up] %k: int32 in range(3, %last, 2):
            %next: int32 = add[no_wrap] %k, 1
            store[4] %a, 0, %k
            %0: int32 = add[no_wrap] %k, 1
            %1: bool = lt %0, %last
            if %1:
                %next.1: int32 = add[no_wrap] %0, 1
                store[4] %a, 1, %0
        """,
    )
    assert_unchanged(unroll_rings, ring(5))


def test_hide_global_ids_only_from_comparisons_with_constants():
    lines = "%i: int32 = global_id[0] 64", "%a1: bool = lt 0, %i", "%a2: bool = lt %i, %n"
    assert_becomes(
        hide_global_ids(kernel_of(text_of(*lines))),
        """
        %i: int32 = global_id[0] 64
        %0: int32 = opaque %i
        %a1: bool = lt 0, %0
        %a2: bool = lt %i, %n
        """,
    )


@pytest.mark.parametrize(("step", "hidden"), [("%n", 2), ("32", 0)])
def test_hide_strides_takes_only_steps_that_vary(step, hidden):
    lines = f"for[up] %k: int32 in range(%first, %last, {step}):", "    store[4] %a, %k, %k"
    [loop] = hide_strides(expand_counters(kernel_of(text_of(*lines)))).body.statements
    assert [op.name for op in loop.body.statements] == ["store", *["opaque"] * hidden, "add"]
