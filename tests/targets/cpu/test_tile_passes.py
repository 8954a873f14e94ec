"""The passes that lower tiles for `cpu`, as IR before and after."""

import dataclasses

from gpukern.analysis.launch import Launch
from gpukern.ir import Region
from gpukern.ir.nodes import with_callees
from gpukern.signature import Signature
from gpukern.targets.cpu.tiles.lowering import call_routines
from gpukern.targets.cpu.tiles.preparation import prepare_tiles
from gpukern.targets.cpu.tiles.threads import elect_leader
from gpukern.tiles.lowering import Context
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of

BLOCK = 32, 1, 1


def test_prepare_tiles_makes_a_reduction_of_a_product_with_a_vector():
    before = function_of("""
    def f(%m: tile int8[4, 8], %v: tile int8[8, 1], %start: tile int32[4, 1]):
        %r: tile int32[4, 1] = tile_matmul %m, %v, %start
        return %r
    """)
    after = """
        %matrix: tile int32[4, 8] = cast %m
        %column: tile int32[8, 1] = cast %v
        %row: tile int32[1, 8] = tile_transpose %column
        %rows: tile int32[4, 8] = tile_broadcast %row
        %terms: tile int32[4, 8] = mul %matrix, %rows
        %sums: tile int32[4] = tile_sum[1] %terms
        %upright: tile int32[4, 1] = tile_reshape %sums
        %r: tile int32[4, 1] = add %start, %upright
        return %r
    """
    assert_becomes(prepare_tiles(before), after)


def test_prepare_tiles_turns_a_product_whose_left_factor_stays_the_same():
    before = function_of("""
    def f(%q: tile float16[4, 8], %a: global float16[:, :], %b: global float32[:, :], %n: int64):
        for %j: int64 in range(0, %n, 2):
            %k: tile float16[2, 8] = tile_load %a, %j, int64(0), float16(0.0)
            %turned: tile float16[8, 2] = tile_transpose %k
            %zeros: tile float32[4, 2] = tile_splat 0.0
            %scores: tile float32[4, 2] = tile_matmul %q, %turned, %zeros
            tile_store %b, %j, %j, %scores
    """)
    after = """
        %wide: tile float32[4, 8] = cast %q
        %right: tile float32[8, 4] = tile_transpose %wide
        for %j: int64 in range(0, %n, 2):
            %k: tile float16[2, 8] = tile_load %a, %j, 0, float16(0.0)
            %zeros: tile float32[4, 2] = tile_splat 0.0
            %left: tile float32[2, 8] = cast %k
            %start: tile float32[2, 4] = tile_transpose %zeros
            %product: tile float32[2, 4] = tile_matmul %left, %right, %start
            %scores: tile float32[4, 2] = tile_transpose %product
            tile_store %b, %j, %j, %scores
    """
    assert_becomes(prepare_tiles(before), after)


def test_call_routines_fuses_a_chain_and_updates_a_carried_tile_in_place():
    before = function_of("""
    def f(%n: int64):
        %x: tile int32[64] = tile_arange
        %last: tile int32[64] = for %k: int64 in range(0, %n, 1) with %t = %x:
            %u: tile int32[64] = mul %t, %t
            %v: tile int32[64] = add %u, 1
            yield %v
    """)
    context = Context("x86-64-v3", Signature((), (), BLOCK), Launch(), True, None)
    *_, update = with_callees(call_routines(before, context))
    [where] = update.parameters
    where.name = "where"
    in_loop = """
        %lane: int64 = thread_index[0]
        for[rounds <= 2, up] %first: int64 in range(0, 64, 32):
            %column: int64 = add %first, %lane
            %offset: int64 = mul %column, 4
            %p: global pointer = pointer %where
            %t: int32 = load[1] %p, %offset
            %u: int32 = mul %t, %t
            %v: int32 = add %u, 1
            store[1] %p, %offset, %v
    """
    assert_becomes(update, in_loop)


def test_elect_leader_puts_calls_between_barriers_where_threads_differ():
    before = function_of("""
    def f(%a: global int64[:], %n: int64):
        routine[work] int32(8), %n
        %m: int64 = add %n, 1
        for %k: int64 in range(0, %m, 1):
            routine[work] int32(8), %k
        %t: int64 = thread_index[0]
        store %a, %t, %t

    def work(%number: int64):
        pass
    """)
    after = """
    %m: int64 = add %n, 1
    %t: int64 = thread_index[0]
    barrier
    %z: int64 = thread_index[2]
    %height: int64 = block_dim[1]
    %planes: int64 = mul %z, %height
    %y: int64 = thread_index[1]
    %row: int64 = add %planes, %y
    %width: int64 = block_dim[0]
    %above: int64 = mul %row, %width
    %x: int64 = thread_index[0]
    %rank: int64 = add %above, %x
    %is_first: bool = eq %rank, 0
    if %is_first:
        routine[work] int32(8), %n
        for %k: int64 in range(0, %m, 1):
            routine[work] int32(8), %k
    barrier
    store %a, %t, %t

def work(%number: int64):
    pass
    """
    assert_becomes(elect_leader(before, BLOCK), after)
    alike = dataclasses.replace(before, body=Region(before.body.statements[:3]))
    assert_unchanged(elect_leader, alike, BLOCK)
