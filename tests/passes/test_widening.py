"""The passes that widen a GPU's accesses, as IR before and after, and the guards they leave."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.analysis.alignment import Alignment
from gpukern.core.versions import Multiple
from gpukern.ir.nodes import ONE, parameters_of
from gpukern.passes.coarsening import coarsen, sink_stores
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.merging import merge_accesses, unroll_adjacent
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of

HEADER = "def f(%a: global pointer, %b: global pointer, %stride: int32, %c: bool):"


def function_with(*lines):
    return function_of("\n    ".join([HEADER, *lines]))


def example(function, **words):
    return Alignment({each.word: words.get(each.name, 0) for each in parameters_of(function)})


def word_of(function, name):
    return next(each.word for each in parameters_of(function) if each.name == name)


PAIRS = (
    "%t: int32 = thread_index[0]",
    "%i: int32 = mul %t, %stride",
    "%j: int32 = add %i, 1",
    "%y: float32 = load[4] %a, %j",
    "store[4] %b, %i, %y",
    "%x: float32 = load[4] %a, %i",
    "store[4] %b, %j, %x",
)


def test_merge_accesses_loads_early_and_stores_late():
    function = function_with(*PAIRS)
    alignment = example(function, a=8, b=24, stride=6)
    assert_becomes(
        merge_accesses(function, alignment, True),
        """
        %t: int32 = thread_index[0]
        %i: int32 = mul %t, %stride
        %j: int32 = add %i, 1
        %first: int32 = add %j, -1
        %x: float32, %y: float32 = load_vector[4] %a, %first
        %again: int32 = add %j, -1
        store_vector[4] %b, %again, %y, %x
        """,
    )
    factors = {"a": 8, "b": 8, "stride": 2}
    assert alignment.answers == {Multiple(word_of(function, k), v) for k, v in factors.items()}


def test_merge_accesses_needs_alignment_and_says_what_was_missing():
    function = function_with(*PAIRS)
    alignment = example(function, stride=3)
    assert_unchanged(merge_accesses, function, alignment, True)
    assert alignment.answers == {Multiple(word_of(function, "stride"), 2, holds=False)}


def test_merge_accesses_passes_nothing_that_may_overlap():
    function = function_with(*PAIRS)
    assert_unchanged(merge_accesses, function, example(function), False)


@pytest.mark.parametrize("obstacle", ["check %c", "barrier", "fence"])
def test_merge_accesses_passes_no_check_or_barrier(obstacle):
    function = function_with(*PAIRS[:5], obstacle, *PAIRS[5:])
    assert_unchanged(merge_accesses, function, example(function), True)


def test_unroll_adjacent_takes_only_loops_along_memory():
    def loop(step):
        return function_with(
            "for %k: int32 in range(0, 2, 1):",
            f"    %i: int32 = mul %k, {step}",
            "    store[4] %b, %i, float32(1.0)",
        )

    assert_becomes(
        unroll_adjacent(loop(1)),
        "store[4] %b, int32(0), float32(1.0)\nstore[4] %b, int32(1), float32(1.0)",
    )
    assert_unchanged(unroll_adjacent, loop(2))


def test_sink_stores_joins_those_to_one_place():
    def arms(other):
        return function_with(
            "if %c:",
            "    %i: int32 = add[no_wrap] %stride, 1",
            "    store[4] %b, %i, 5",
            "else:",
            f"    %j: int32 = add[no_wrap] %stride, {other}",
            "    store[4] %b, %j, %stride",
        )

    assert_becomes(
        remove_dead_code(sink_stores(arms(1))),
        """
        %i: int32 = add %stride, 1
        %x: int32 = if %c:
            yield 5
        else:
            yield %stride
        store[4] %b, %i, %x
        """,
    )
    assert_unchanged(sink_stores, arms(2))


def test_sink_stores_for_gangs_keeps_what_both_arms_know_of_the_offset():
    def arms(*other):
        first = "    %i: int32 = add[no_wrap] %stride, 1", "    store[4] %b, %i, 5"
        return function_with("if %c:", *first, "else:", *other, "    store[4] %b, %j, %stride")

    alike = "    %j: int32 = add[no_wrap] %stride, 1"
    assert_becomes(
        remove_dead_code(sink_stores(arms(alike), True)),
        """
        %i: int32 = add[no_wrap] %stride, 1
        %x: int32 = if %c:
            yield 5
        else:
            yield %stride
        store[4] %b, %i, %x
        """,
    )
    assert_unchanged(sink_stores, arms("    %j: int32 = add %stride, 1"), True)
    assert_unchanged(sink_stores, arms(alike, "    store[4] %b, %stride, 7"), True)


def test_coarsen_interleaves_elements_and_loops_at_the_edge():
    function = function_with(
        "%t: int32 = thread_index[0]",
        "%inside: bool = lt %t, %stride",
        "if %inside:",
        "    %x: float64 = load[8] %a, %t",
        "    store[8] %b, %t, %x",
    )
    assert_becomes(
        remove_dead_code(coarsen(function, 2, 64, ONE)),
        """
        %t: int32 = thread_index[0]
        %i: int32 = mul[no_wrap] %t, 2
        %j: int32 = add[no_wrap] %i, 1
        %some: bool = lt %i, %stride
        %every: bool = lt %j, %stride
        %is_pending: bool = if %every:
            %x: float64 = load[8] %a, %i
            %y: float64 = load[8] %a, %j
            store[8] %b, %i, %x
            store[8] %b, %j, %y
            yield False
        else:
            yield %some
        if %is_pending:
            %last: int32 = loop with %done = 0:
                %more: bool = lt %done, 2
                while %more
                %k: int32 = add[no_wrap] %i, %done
                %inside: bool = lt %k, %stride
                if %inside:
                    %z: float64 = load[8] %a, %k
                    store[8] %b, %k, %z
                %depth: int32 = grid_dim[2]
                %next: int32 = add[no_wrap] %done, 1
                %hidden: int32 = mul[no_wrap] %next, %depth
                yield %hidden
        """,
    )


@gk.kernel(cache=False)
def copy(a, out):
    i = gk.grid(1)
    out[i] = a[i]


@pytest.mark.parametrize(
    ("target", "wide"),
    [("ptx", "ld.global.nc.v4.b32"), ("amdgpu", "global_load_dwordx4"), ("spir", "OpTypeVector")],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_an_elementwise_forall_moves_16_bytes_at_once(target, wide, dtype):
    a, out = np.zeros((2, 4096), dtype)
    compiled = copy.compile(a, out, forall=a.size, target=target)
    assert compiled.artifact.elements * a.itemsize == 16
    assert f"load <{16 // a.itemsize} x " in compiled.llvm
    assert wide in compiled.asm.replace("v2.b64", "v4.b32")
