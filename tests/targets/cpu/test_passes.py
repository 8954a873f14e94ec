"""The CPU target's own passes, as IR before and after."""

import dataclasses

from gpukern.ir import format_function
from gpukern.targets.cpu.codegen import run_alone
from gpukern.targets.cpu.kernel import CpuKernel
from gpukern.targets.cpu.layout import choose_scalar
from gpukern.targets.cpu.passes.axes import choose_axes
from gpukern.targets.cpu.passes.hoisting import hoist_gathers
from gpukern.targets.cpu.passes.interchange import interchange_loops
from gpukern.targets.cpu.passes.interior import split_interior
from gpukern.targets.cpu.passes.predication import predicate_loops
from gpukern.targets.cpu.passes.prefetch import add_prefetches
from gpukern.targets.cpu.passes.saturate import saturate_sums
from gpukern.targets.cpu.passes.shorten import shorten
from gpukern.targets.cpu.reductions.totals import unroll_totals
from tests.passes.rewrites import assert_becomes, assert_unchanged, kernel_of


def cpu_kernel_of(text):
    return CpuKernel(**vars(kernel_of(text)))


def test_run_alone_gives_one_thread_to_a_block_that_only_calls_routines():
    routine = """
    def work(%where: int64):
        pass
    """
    alike = """
    def f(%a: global pointer):
        %where: int64 = written_address[4] %a, 0
        routine[work] int32(8), %where
    """
    led = """
    def f(%a: global pointer):
        %where: int64 = written_address[4] %a, 0
        %t: int32 = thread_index[0]
        %is_first: bool = eq %t, 0
        if %is_first:
            routine[work] int32(8), %where
    """
    assert_unchanged(run_alone, kernel := kernel_of(alike + routine))
    assert (run_alone(kernel).block, kernel.read_only) == ((1, 1, 1), frozenset())
    assert run_alone(kernel_of(led + routine)).block == (64, 1, 1)


def test_choose_axes_turns_the_adjacent_axis_to_x_and_merges_its_blocks():
    before = kernel_of(
        """
        def f(%a: global pointer, %stride: int32):
            %i: int32 = global_id[0] 4
            %j: int32 = global_id[1] 8
            %row: int32 = mul[no_wrap] %i, %stride
            %offset: int32 = add[no_wrap] %row, %j
            store[4] %a, %offset, %i
        """,
        block=(4, 8, 1),
    )
    after = """
        %i: int32 = global_id[1] 4
        %j: int32 = thread_index[0]
        %row: int32 = mul[no_wrap] %i, %stride
        %offset: int32 = add[no_wrap] %row, %j
        store[4] %a, %offset, %i
    """
    turned = choose_axes(before, lanes=16)
    assert_becomes(turned, after)
    assert (turned.axes, turned.block, turned.merges_blocks) == ((1, 0, 2), (8, 4, 1), True)


def test_interchange_loops_has_the_block_take_each_round_together():
    before = cpu_kernel_of("""
        def f(%a: global pointer, %n: int32):
            %thread: int32 = thread_index[0]
            %blocks: int32 = grid_dim[0]
            for[up] %i: int32 in range(%thread, %n, %blocks):
                store[4] %a, %i, %i
    """)
    after = """
        %blocks: int32 = grid_dim[0]
        %stop: int64 = cast %n
        %step: int64 = cast %blocks
        for[up] %first: int64 in range(0, %stop, %step):
            barrier
            %thread: int32 = thread_index[0]
            %left: int64 = sub %stop, %first
            %clamped: int64 = minimum %left, 2147483647
            %count: int32 = cast %clamped
            %has_work: bool = lt %thread, %count
            if %has_work:
                %base: int32 = cast %first
                %i: int32 = add %base, %thread
                store[4] %a, %i, %i
    """
    assert_becomes(interchange_loops(before), after)


def test_interchange_loops_leaves_a_loop_with_short_steps():
    before = cpu_kernel_of("""
        def f(%a: global pointer, %n: int32):
            %thread: int32 = thread_index[0]
            for[up] %i: int32 in range(%thread, %n, 64):
                store[4] %a, %i, %i
    """)
    assert_unchanged(interchange_loops, before)


def test_add_prefetches_asks_for_what_a_later_block_will_read():
    before = cpu_kernel_of("""
        def f(%a: global pointer):
            %block: int32 = block_index[0]
            %offset: int32 = mul %block, 64
            %x: float32 = load[4] %a, %offset
            %next: int32 = add %offset, 1
            %y: float32 = load[4] %a, %next
    """)
    after = """
        %block: int32 = block_index[0]
        %offset: int32 = mul %block, 64
        %later: int32 = add %block, 4
        %ahead: int32 = mul %later, 64
        prefetch[4] %a, %ahead
        %x: float32 = load[4] %a, %offset
        %next: int32 = add %offset, 1
        %y: float32 = load[4] %a, %next
    """
    assert_becomes(add_prefetches(before), after)


def test_hoist_gathers_reads_a_threads_row_once_if_the_loop_runs():
    text = """
        def f(%a: global pointer, %b: global pointer, %n: int32):
            %thread: int32 = thread_index[0]
            for[up] %k: int32 in range(0, %n, 1):
                {}
                %row: int32 = mul[no_wrap] %thread, 3
                %x: float32 = load[4] %a, %row
                store[4] {}, %k, %x
    """
    after = """
        %thread: int32 = thread_index[0]
        %runs: bool = lt 0, %n
        %x: float32 = if %runs:
            %first: int32 = mul[no_wrap] %thread, 3
            %y: float32 = load[4] %a, %first
            yield %y
        else:
            yield 0.0
        for[up] %k: int32 in range(0, %n, 1):
            %row: int32 = mul[no_wrap] %thread, 3
            store[4] %b, %k, %x
    """
    assert_becomes(hoist_gathers(cpu_kernel_of(text.format("", "%b"))), after)
    assert_unchanged(hoist_gathers, cpu_kernel_of(text.format("", "%a")))
    assert_unchanged(hoist_gathers, cpu_kernel_of(text.format("%i: int32 = index %k, %n", "%b")))


def test_choose_scalar_for_threads_that_only_move_rows():
    def copy(count):
        lines = [
            "def f(%a: global pointer, %b: global pointer):",
            "%thread: int32 = thread_index[0]",
            "%row: int32 = mul[no_wrap] %thread, 16",
        ]
        for k in range(1, count + 1):
            lines += f"%at{k}: int32 = add %row, {k}", f"%x{k}: float32 = load[4] %a, %at{k}"
            lines.append(f"store[4] %b, %at{k}, %x{k}")
        return cpu_kernel_of("\n    ".join(lines))

    assert [choose_scalar(copy(count)).is_scalar for count in (2, 9)] == [False, True]


def test_choose_scalar_for_threads_that_walk_rows_but_not_columns():
    walk = """
        def f(%a: global pointer, %n: int32):
            %thread: int32 = thread_index[0]
            for[up] %k: int32 in range(0, %n, 1):
                %row: int32 = mul[no_wrap] {}, %n
                %offset: int32 = add[no_wrap] %row, {}
                %x: float32 = load[4] %a, %offset
    """
    rows = cpu_kernel_of(walk.format("%thread", "%k"))
    assert_unchanged(choose_scalar, rows)
    assert choose_scalar(rows).is_scalar
    assert not choose_scalar(cpu_kernel_of(walk.format("%k", "%thread"))).is_scalar


CLAMPED = """
    def f(%a: global pointer, %n: int32):
        %i: int32 = thread_index[0]
        %next: int32 = {} %i, 2
        %clamped: int32 = minimum %next, %n
        store[4] %a, %clamped, %i
"""


def test_split_interior_drops_a_clamp_for_the_threads_that_it_leaves_alone():
    after = """
        %wide: int64 = cast %n
        %limit: int64 = add -2, %wide
        %below: int64 = minimum 2147483646, %limit
        %above: int64 = maximum %below, -1
        %x: int32 = thread_index[0]
        %last: int32 = cast %above
        %from_first: bool = le 0, %x
        %to_last: bool = le %x, %last
        %is_inside: bool = and %from_first, %to_last
        if %is_inside:
            %j: int32 = thread_index[0]
            %plain: int32 = add[no_wrap] %j, 2
            store[4] %a, %plain, %j
        else:
            %i: int32 = thread_index[0]
            %next: int32 = add[no_wrap] %i, 2
            %clamped: int32 = minimum %next, %n
            store[4] %a, %clamped, %i
    """
    assert_becomes(split_interior(cpu_kernel_of(CLAMPED.format("add[no_wrap]"))), after)
    assert_unchanged(split_interior, cpu_kernel_of(CLAMPED.format("add")))


PIXELS = """
    def f(%a: global pointer, %b: global pointer, %out: global pointer):
        %i: int32 = thread_index[0]
        %p: uint8 = load[1] %a, %i
        %q: uint8 = load[1] %b, %i
        %x: int32 = cast %p
        %y: int32 = cast %q
        %z: int32 = {}
        %result: {}
        %byte: uint8 = cast %result
        store[1] %out, %i, %byte
"""


def test_shorten_computes_the_bits_that_are_used():
    after = """
        %i: int32 = thread_index[0]
        %p: uint8 = load[1] %a, %i
        %q: uint8 = load[1] %b, %i
        %x: int16 = cast %p
        %y: int16 = cast %q
        %z: int16 = mul %x, %y
        %result: int16 = shr %z, 8
        %byte: uint8 = cast %result
        store[1] %out, %i, %byte
    """
    assert_becomes(shorten(cpu_kernel_of(PIXELS.format("mul %x, %y", "int32 = shr %z, 8"))), after)
    whole = shorten(cpu_kernel_of(PIXELS.format("mul %x, %y", "int32 = shr %z, 9")))
    assert "int32 = mul" in format_function(whole.function)


def test_saturate_sums_keeps_a_count_in_bytes():
    after = """
        %i: int32 = thread_index[0]
        %p: uint8 = load[1] %a, %i
        %q: uint8 = load[1] %b, %i
        %x: int32 = cast %p
        %y: int32 = cast %q
        %left: uint8 = cast %x
        %right: uint8 = cast %y
        %room: uint8 = not %right
        %fitting: uint8 = minimum %left, %room
        %z: uint8 = add %fitting, %right
        %result: bool = eq %z, 254
        %byte: uint8 = cast %result
        store[1] %out, %i, %byte
    """
    small, large = (PIXELS.format("add %x, %y", f"bool = eq %z, {n}") for n in (254, 255))
    assert_becomes(saturate_sums(cpu_kernel_of(small)), after)
    assert_unchanged(saturate_sums, cpu_kernel_of(large))


def test_predicate_loops_tests_the_ends_of_a_range_once():
    before = cpu_kernel_of("""
        def f(%a: global pointer, %n: int32, %first: int32, %end: int32):
            for[up] %k: int32 in range(%first, %end, 1):
                %at: int32 = index[IndexError, line 1] %k, %n
                store[4] %a, %at, %k
    """)
    after = """
        %start: int64 = cast %first
        %stop: int64 = cast %end
        %rounds: int64 = sub %stop, %start
        %is_short: bool = le %rounds, 65536
        %from_zero: bool = le 0, %start
        %extent: int64 = cast %n
        %to_end: bool = le %stop, %extent
        %both: bool = and %is_short, %from_zero
        %holds: bool = and %both, %to_end
        if[likely] %holds:
            for[rounds <= 65536, up] %j: int32 in range(%first, %end, 1):
                store[4] %a, %j, %j
        else:
            for[up] %k: int32 in range(%first, %end, 1):
                %at: int32 = index[IndexError, line 1] %k, %n
                store[4] %a, %at, %k
    """
    assert_becomes(predicate_loops(dataclasses.replace(before, is_scalar=True)), after)


def test_unroll_totals_lines_up_additions_that_all_lanes_make_to_adjacent_elements():
    text = """
        def f(%x: float32):
            %s: shared pointer = allocate[float32 (64,)]
            %t: int32 = thread_index[AXIS]
            for %k: int32 in range(0, 2, 1):
                %at: int32 = add %t, %k
                %old: float32 = atomic_add[4] %s, %at, %x
        """
    after = """
        %s: shared pointer = allocate[float32 (64,)]
        %t: int32 = thread_index[1]
        %first: float32 = atomic_add[4] %s, %t, %x
        %at: int32 = add %t, 1
        %second: float32 = atomic_add[4] %s, %at, %x
        """
    assert_becomes(unroll_totals(cpu_kernel_of(text.replace("AXIS", "1"))), after)
    assert_unchanged(unroll_totals, cpu_kernel_of(text.replace("AXIS", "0")))
