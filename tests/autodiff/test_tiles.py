"""The passes that derivatives of tiles add, as IR before and after."""

from gpukern.autodiff.tile_products import expand_tile_products
from gpukern.autodiff.tile_rules import separate_fills
from tests.passes.rewrites import assert_becomes, function_of


def test_separate_fills_leaves_only_constants():
    before = function_of("""
        def f(%x: global float32[:], %i: int64, %fill: float32):
            %a: tile float32[4] = tile_load %x, %i, %fill
            %b: tile float32[4] = tile_load %x, %i, float32(1.0)
            return %a, %b
    """)
    after = """
        %loaded: tile float32[4] = tile_load %x, %i, float32(0.0)
        %steps: tile int32[4] = tile_arange
        %wide: tile int64[4] = cast %steps
        %index: tile int64[4] = add %wide, %i
        %size: int64 = extent[0] %x
        %below: tile bool[4] = lt %index, %size
        %above: tile bool[4] = le 0, %index
        %inside: tile bool[4] = and %above, %below
        %a: tile float32[4] = select %inside, %loaded, %fill
        %b: tile float32[4] = tile_load %x, %i, float32(1.0)
        return %a, %b
    """
    assert_becomes(separate_fills(before), after)


def test_expand_tile_products_narrows_once_and_clears_only_a_computed_factor():
    before = function_of("""
        def f(%x: global bfloat16[:, :], %i: int64, %k: float32):
            %adjoint: tile float32[4, 4] = tile_splat %k
            %loaded: tile bfloat16[4, 4] = tile_load %x, %i, %i, bfloat16(0.0)
            %computed: tile bfloat16[4, 4] = cast %adjoint
            %turned: tile bfloat16[4, 4] = tile_transpose %computed
            %first: tile float32[4, 4] = tile_scale[(0, None)] %adjoint, %loaded
            %second: tile float32[4, 4] = tile_scale[(1, None)] %turned, %adjoint
            return %first, %second
    """)
    after = """
        %adjoint: tile float32[4, 4] = tile_splat %k
        %sizes: tile float32[4, 4] = abs %adjoint
        %totals: tile float32[4] = tile_sum[1] %sizes
        %used: tile bool[4] = ne %totals, 0.0
        %narrow: tile bfloat16[4, 4] = cast %adjoint
        %loaded: tile bfloat16[4, 4] = tile_load %x, %i, %i, bfloat16(0.0)
        %computed: tile bfloat16[4, 4] = cast %adjoint
        %zeros: tile float32[4, 4] = tile_splat 0.0
        %first: tile float32[4, 4] = tile_matmul %narrow, %loaded, %zeros
        %column: tile bool[4, 1] = tile_reshape %used
        %mask: tile bool[4, 4] = tile_broadcast %column
        %cleared: tile bfloat16[4, 4] = select %mask, %computed, 0.0
        %turned: tile bfloat16[4, 4] = tile_transpose %cleared
        %more: tile float32[4, 4] = tile_splat 0.0
        %second: tile float32[4, 4] = tile_matmul %turned, %narrow, %more
        return %first, %second
    """
    assert_becomes(expand_tile_products(before), after)
