"""The OpenCL target's own passes, as IR before and after."""

from gpukern.targets.spir import intel, mesa, pocl
from gpukern.targets.spir.arguments import locate_arrays
from gpukern.targets.spir.fusing import fuse_all
from gpukern.targets.spir.offsets import widen_offsets
from gpukern.targets.spir.opaque import cut_recurrences
from tests.passes.rewrites import assert_becomes, kernel_of


def test_locate_arrays_moves_large_tables_behind_a_parameter():
    before = kernel_of("""
        def f():
            %tile: shared pointer = allocate[float32 (16,)]
            %first: constant pointer = allocate[uint8 (50001,)]
            %second: constant pointer = allocate[uint8 (3,)]
    """)
    after = """
        %array: shared pointer = allocate[float32 (16,)]
        %tile: shared pointer = advance[0] %array
        %first: constant pointer = advance[0] %captured
        %second: constant pointer = advance[50016] %captured
    """
    assert_becomes(locate_arrays(before), after)


def test_fuse_all_fuses_a_product_that_has_one_use():
    before = kernel_of("""
        def f(%x: float32, %y: float32):
            %once: float32 = mul[contract] %x, %y
            %a: float32 = sub[contract] %once, %x
            %twice: float32 = mul[contract] %a, %y
            %b: float32 = add[contract] %twice, %x
            %c: float32 = neg %twice
    """)
    after = """
        %once: float32 = mul[contract] %x, %y
        %minus: float32 = neg %x
        %a: float32 = fma %x, %y, %minus
        %twice: float32 = mul[contract] %a, %y
        %b: float32 = add[contract] %twice, %x
        %c: float32 = neg %twice
    """
    assert_becomes(fuse_all(before, frozenset()), after)


def test_widen_offsets_adds_in_64_bits_from_the_position_on():
    before = kernel_of("""
        def f(%a: global pointer, %n: int32):
            %t: int32 = thread_index[0]
            %i: int32 = add[no_wrap] %t, %n
            store[4] %a, %i, %i
    """)
    after = """
        %t: int32 = thread_index[0]
        %wide_t: int64 = thread_index[0]
        %i: int32 = add[no_wrap] %t, %n
        %wide_n: int64 = widen %n
        %wide_i: int64 = add[no_wrap] %wide_t, %wide_n
        store[4] %a, %wide_i, %i
    """
    assert_becomes(widen_offsets(before), after)


def test_cut_recurrences_hides_the_first_sum_whose_tree_is_too_large():
    # The tree of `%x{n}` has 2**n - 1 ops, so the tenth is the first with more than a thousand.
    doublings = [f"%x{n + 1}: int64 = add %x{n}, %x{n}" for n in range(10)]
    before = kernel_of("\n    ".join(["def f(%x0: int64):", *doublings]))
    hiding = [
        "%blocks: int64 = grid_dim[2]",
        "%block: int64 = block_index[2]",
        "%is_past: bool = le %blocks, %block",
        "%zero: int64 = cast %is_past",
        "%hidden: int64 = xor %x10, %zero",
    ]
    assert_becomes(cut_recurrences(before), "\n".join(doublings + hiding))


def test_hide_wrapping_from_a_comparison_of_the_index():
    before = kernel_of("""
        def f(%n: int32):
            %t: int32 = thread_index[0]
            %i: int32 = add %t, %n
            %inside: bool = lt %i, 10
    """)
    after = """
        %t: int32 = thread_index[0]
        %i: int32 = add %t, %n
        %zero: int32 = global_offset[0]
        %hidden: int32 = xor %i, %zero
        %inside: bool = lt %hidden, 10
    """
    assert_becomes(intel.hide_wrapping(before), after)


def test_hide_integer_negations_that_may_wrap():
    before = kernel_of("""
        def f(%n: int32):
            %a: int32 = mul %n, -1
            %b: int32 = sub[no_wrap] 0, %a
    """)
    after = """
        %plain: int32 = mul %n, -1
        %zero: int32 = global_offset[0]
        %a: int32 = xor %plain, %zero
        %b: int32 = sub[no_wrap] 0, %a
    """
    assert_becomes(intel.hide_integer_negations(before), after)


def test_hide_negations_flips_the_sign_bit_in_a_kernel_with_barriers():
    before = kernel_of("""
        def f(%x: float32):
            %y: float32 = neg %x
            barrier
    """)
    after = """
        %bits: uint32 = bitcast %x
        %zero: uint32 = global_offset[0]
        %sign: uint32 = shr 2147483648, %zero
        %flipped: uint32 = xor %bits, %sign
        %y: float32 = bitcast %flipped
        barrier
    """
    assert_becomes(intel.hide_negations(before), after)


def test_part_sines_and_cosines_in_a_loop():
    before = kernel_of("""
        def f(%x: float32):
            %last: float32 = loop with %a = %x:
                %s: float32 = sin %a
                %more: bool = lt %s, 0.5
                while %more
                %c: float32 = cos %a
                yield %c
    """)
    after = """
        %last: float32 = loop with %a = %x:
            %s: float32 = sin %a
            %more: bool = lt %s, 0.5
            while %more
            %bits: uint32 = bitcast %a
            %zero: uint32 = global_offset[0]
            %hidden: uint32 = xor %bits, %zero
            %angle: float32 = bitcast %hidden
            %c: float32 = cos %angle
            yield %c
    """
    assert_becomes(intel.part_sines_and_cosines(before), after)


def test_keep_reductions_in_order_adds_by_fma():
    before = kernel_of("""
        def f(%x: float32):
            %total: float32 = loop with %s = 0.0:
                %more: bool = lt %s, 100.0
                while %more
                %next: float32 = add %s, %x
                yield %next
    """)
    after = """
        %total: float32 = loop with %s = 0.0:
            %more: bool = lt %s, 100.0
            while %more
            %next: float32 = fma %x, 1.0, %s
            yield %next
    """
    assert_becomes(intel.keep_reductions_in_order(before), after)


def test_split_misaligned_accesses_to_shared_memory():
    before = kernel_of("""
        def f(%tile: shared pointer, %i: int32, %x: uint16):
            store[1] %tile, %i, %x
    """)
    after = """
        %low: uint8 = cast %x
        store[1] %tile, %i, %low
        %next: int32 = add %i, 1
        %shifted: uint16 = shr %x, 8
        %high: uint8 = cast %shifted
        store[1] %tile, %next, %high
    """
    assert_becomes(mesa.split_misaligned_accesses(before), after)


def test_hide_zeros_but_not_other_constants():
    before = kernel_of("""
        def f(%x: float32):
            %y: float32 = mul %x, 2.0
            %z: float32 = mul %y, 0.0
    """)
    after = """
        %depth: int64 = grid_dim[2]
        %unknown: int64 = shr %depth, 31
        %y: float32 = mul %x, 2.0
        %bits: uint32 = cast %unknown
        %zero: float32 = bitcast %bits
        %z: float32 = mul %y, %zero
    """
    assert_becomes(mesa.hide_zeros(before), after)


def test_isolate_branches_that_hold_a_barrier():
    before = kernel_of("""
        def f(%c: bool):
            if %c:
                barrier
    """)
    after = """
        barrier
        barrier
        if %c:
            barrier
            barrier
            barrier
            barrier
            barrier
            barrier
        else:
            barrier
            barrier
            barrier
            barrier
        barrier
        barrier
    """
    assert_becomes(pocl.isolate_branches(before), after)


def test_pin_loads_of_memory_that_may_change():
    before = kernel_of("""
        def f(%read: global pointer, %written: global pointer, %i: int32):
            %x: int32 = load[4] %read, %i
            %y: int32 = load[4] %written, %x
            barrier
            store[4] %written, %i, %y
    """)
    after = """
        %x: int32 = load[4] %read, %i
        %y: int32 = volatile_load[4] %written, %x
        barrier
        store[4] %written, %i, %y
    """
    assert_becomes(pocl.pin_loads(before), after)
