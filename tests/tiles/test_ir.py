"""Tiles in the IR: the builder, the text, the verifier, the shared passes and the targets' hook."""

import numpy as np
import pytest

import gpukern as gk
from benchmarks.kernels.tiles import attention, matmul
from gpukern import ir, targets
from gpukern.errors import InternalError
from gpukern.passes.lifting import lift
from gpukern.tiles.accumulators import fuse_accumulators
from gpukern.types import BOOL, FLOAT32, INT32, Tile
from tests.ir.parser import parse
from tests.passes.rewrites import assert_becomes, assert_unchanged, function_of


def test_the_builder_lifts_scalar_ops():
    builder, tile = ir.Builder(), ir.Value(Tile(FLOAT32, (4, 8)))
    one = ir.constant(FLOAT32, 1)
    assert builder.op("div", one, tile).type == tile.type
    assert (mask := builder.op("lt", tile, one)).type == Tile(BOOL, (4, 8))
    assert builder.op("select", mask, one, one).type == tile.type
    assert builder.op("select", ir.TRUE, one, tile).type == tile.type
    assert builder.cast(tile, INT32).type == Tile(INT32, (4, 8))
    assert builder.cast(tile, FLOAT32) is tile


def test_the_text_of_attention_can_be_read_back():
    arrays = [np.zeros((1, 1, 99, 64), np.float16)] * 4
    text = attention.compile(*arrays, target="sanitizer", block=128).ir
    assert "tile float32[64, 64] = tile_matmul" in text
    assert ir.format_function(function_of(text)) == text


@pytest.mark.parametrize(
    "statement",
    [
        "%r: tile float32[4, 8] = add %m, %v",
        "%r: float32 = add %v, %v",
        "%r: tile float32[8] = neg float32(1.0)",
        "%r: tile float32[6] = tile_splat 1.0",
        "%r: tile float32[4, 8] = tile_broadcast %v",
        "%r: tile float32[8, 4] = tile_reshape %m",
        "%r: tile float32[4, 8] = tile_transpose %m",
        "%r: tile float32[8] = tile_sum[1] %m",
        "%r: tile float32[4, 8] = tile_matmul %m, %m, %m",
        "%r: tile float32[8] = block_sum %v",
        "tile_store %a, int64(0), %m",
    ],
)
def test_the_verifier_refuses(statement):
    header = "def f(%a: global float32[:], %m: tile float32[4, 8], %v: tile float32[8]):"
    with pytest.raises(InternalError, match="malformed"):
        ir.verify(parse(f"{header}\n    {statement}"))


def test_lift_makes_selects_of_a_branch_and_masks_its_check():
    scalar = function_of("""
    def f(%x: int32, %n: int32):
        %positive: bool = lt 0, %x
        %r: int32 = if %positive:
            %valid: bool = ne %n, 0
            check[ZeroDivisionError, line 1] %valid
            %q: int32 = floordiv %x, %n
            yield %q
        else:
            yield 0
        return %r
    """)
    builder, (x, n), tile = ir.Builder(), scalar.parameters, ir.Value(Tile(INT32, (8,)), "t")
    body = builder.region(lambda: lift(builder, scalar.body, {x: tile}, "f()"))
    assert_becomes(
        ir.Function("f", (tile, n), body, scalar.span),
        """
        %positive: tile bool[8] = lt 0, %t
        %valid: bool = ne %n, 0
        %skips: tile bool[8] = not %positive
        %passes: tile bool[8] = or %skips, %valid
        %votes: tile int32[8] = cast %passes
        %least: int32 = tile_min[0] %votes
        %all: bool = ne %least, 0
        check[ZeroDivisionError, line 1] %all
        %q: tile int32[8] = floordiv %t, %n
        %others: tile bool[8] = not %positive
        %r: tile int32[8] = select %positive, %q, 0
        return %r
        """,
    )


PRODUCT = """
def f(%a: tile float16[8, 8], %total: tile float32[8, 8]):
    %zeros: tile float32[8, 8] = tile_splat {start}
    %p: tile float32[8, 8] = tile_matmul %a, %a, %zeros
    %sum: tile float32[8, 8] = add[contract] %total, %p
    return {results}
"""


def test_fuse_accumulators_starts_a_product_from_what_it_is_added_to():
    assert_becomes(
        fuse_accumulators(function_of(PRODUCT.format(start=0.0, results="%sum"))),
        """
        %sum: tile float32[8, 8] = tile_matmul %a, %a, %total
        return %sum
        """,
    )


@pytest.mark.parametrize(("start", "results"), [(1.0, "%sum"), (0.0, "%sum, %p")])
def test_fuse_accumulators_leaves_a_product_that_is_more_than_a_term(start, results):
    assert_unchanged(fuse_accumulators, function_of(PRODUCT.format(start=start, results=results)))


def test_a_lowering_is_told_the_block_and_the_layout(monkeypatch):
    def lower(function, context):
        leaves = context.arguments(function).values()
        (product,) = (op for op in ir.walk_ops(function.body) if op.name == "tile_matmul")
        axes = [leaf.argument.unit_axis for leaf in leaves]
        seen.append((context.arch, context.threads, axes, product.operands[2].name))
        return ir.Function(function.name, function.parameters, ir.Region(), function.span)

    seen, a = [], np.zeros((40, 40), np.float16)
    monkeypatch.setattr(targets, "tile_lowering", lambda target: lower)
    kernel = gk.kernel(cache=False)(matmul.__wrapped__)
    kernel.compile(a, a.T, a[::2, ::2], target="ptx", arch="sm_80", block=96)
    assert seen == [("sm_80", 96, [1, 0, None], "total")]
