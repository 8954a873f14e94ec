"""The passes that take calls, arrays, positions and `print` away, as IR before and after."""

from gpukern.analysis.launch import Launch
from gpukern.passes.flatten import flatten
from gpukern.passes.inline import inline
from gpukern.passes.positions import resolve_positions
from gpukern.passes.printing import log_prints
from gpukern.signature import ArrayArgument, Signature
from gpukern.types import FLOAT32
from tests.passes.rewrites import assert_becomes, function_of

MATRIX = Signature(("a",), (ArrayArgument(FLOAT32, 2, unit_axis=1),))


def test_inline_copies_a_helper_for_each_call():
    before = function_of("""
        def f(%x: float32):
            %y: float32 = call square(%x)
            %z: float32 = call square(%y)
            return %z

        def square(%v: float32):
            %w: float32 = mul %v, %v
            return %w
    """)
    after = """
        %y: float32 = mul %x, %x
        %z: float32 = mul %y, %y
        return %z
    """
    assert_becomes(inline(before), after)


def test_flatten_turns_a_view_and_its_index_into_one_offset():
    before = function_of("""
        def f(%a: global float32[:, :]):
            %i: int64 = thread_index[0]
            %row: global float32[:] = subarray[0] %a, %i
            %n: int64 = extent[0] %row
            store %row, %n, float32(1.0)
    """)
    after = """
        %i: int64 = thread_index[0]
        %start: int64 = mul %i, %a.stride0
        %offset: int64 = add[no_wrap] %start, %a.shape1
        store[4] %a, %offset, float32(1.0)
    """
    assert_becomes(flatten(before, MATRIX, Launch()), after)


def test_flatten_counts_in_32_bits_in_a_small_launch():
    before = function_of("""
        def f(%a: global float32[:, :]):
            %i: int64 = thread_index[0]
            store %a, 0, %i, float32(1.0)
    """)
    after = """
        %i: int64 = thread_index[0]
        %unused: int32 = cast %a.stride0
        %offset: int32 = cast %i
        store[4] %a, %offset, float32(1.0)
    """
    assert_becomes(flatten(before, MATRIX, Launch(small=True)), after)


def test_resolve_positions_knows_the_block_and_keeps_the_global_id_whole():
    before = function_of("""
        def f():
            %i: int64 = global_index[(0, 1)]
            %width: int64 = block_dim[0]
            %y: int64 = thread_index[1]
            return %i, %width, %y
    """)
    after = """
        %i: int64 = global_id[0] 64
        return %i, int64(64), int64(0)
    """
    assert_becomes(resolve_positions(before, (64, 1, 1), None), after)


def test_resolve_positions_keeps_a_forall_inside_its_shape():
    before = function_of("""
        def f(%a: global pointer):
            %i: int64 = global_index[(0, 1)]
            store[8] %a, %i, %i
    """)
    after = """
        %row: int64 = block_index[1]
        %width: int64 = grid_dim[0]
        %above: int64 = mul %row, %width
        %column: int64 = block_index[0]
        %tile: int64 = add %above, %column
        %first: int64 = mul %tile, 64
        %thread: int64 = thread_index[0]
        %i: int64 = add %first, %thread
        %inside: bool = lt %i, %shape0
        if %inside:
            store[8] %a, %i, %i
    """
    assert_becomes(resolve_positions(before, (64, 1, 1), 1), after)


def test_log_prints_writes_a_number_and_the_operands_if_there_is_room():
    before = function_of("""
        def f(%x: int64):
            print['x is {}'] %x
    """)
    after = """
        %count: uint32 = atomic_add[4] %log, int64(0), 2
        %used: int64 = cast %count
        %fits: bool = lt %used, 1048574
        if %fits:
            %first: int64 = add %used, 1
            store[8] %log, %first, 1
            %second: int64 = add %used, 2
            store[8] %log, %second, %x
        else:
            atomic_store[4] %log, int64(0), uint32(1048576)
    """
    assert_becomes(log_prints(before), after)
