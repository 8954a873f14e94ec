"""The table of rules, and the passes of forward mode as IR before and after."""

import dataclasses
import textwrap

from gpukern.autodiff import rules, tile_rules
from gpukern.autodiff.activity import Activity
from gpukern.autodiff.forward import add_tangents
from gpukern.autodiff.preparation import conclude, prepare
from gpukern.ir import Builder, Call, Derivative, Function, Region, Value
from gpukern.ir.ops import (
    COLLECTIVES,
    DERIVATION,
    EXACT,
    MATHS,
    OPS,
    REDUCTIONS,
    SHUFFLES,
    TILE_ACCESSES,
    TILES,
)
from gpukern.types import FLOAT32
from tests.passes.rewrites import assert_becomes, function_of


def gives_floats(name):
    return not set(OPS[name].results).isdisjoint("FNSCV?")


def test_every_op_that_may_give_a_float_has_one_rule():
    tables = [rules.PARTIALS, rules.CHOICES, rules.COPIES, rules.CONSTANT, {"apply", "bitcast"}]
    tables += tile_rules.DIFFERENTIABLE, {"tile_load", "tile_arange"}  # The last gives integers.
    named = sorted(name for table in tables for name in table)
    assert named == sorted(filter(gives_floats, {*EXACT, *MATHS, *TILES, *DERIVATION}))
    assert all(len(each) == len(OPS[name].operands) for name, each in rules.PARTIALS.items())
    assert set(filter(gives_floats, COLLECTIVES)) == {*SHUFFLES, *REDUCTIONS, "block_cumsum"}
    assert set(TILE_ACCESSES) == {"tile_load", "tile_store", "tile_atomic_add"}


def test_add_tangents_mirrors_only_what_is_active():
    before = function_of("""
        def f(%x: global float32[:], %y: global float32[:], %c: float32, %i: int64, %j: int64):
            %a: float32 = load %x, %i
            %d: float32 = exp %c
            %b: float32 = mul %a, %d
            store %y, %i, %b
            store %y, %j, %d
    """)
    x, y = before.parameters[:2]
    shadows = {(x,): Value(x.type, "dx"), (y,): Value(y.type, "dy")}
    after = """
        %a: float32 = load %x, %i
        %da: float32 = load %dx, %i
        %d: float32 = exp %c
        %b: float32 = mul %a, %d
        %db: float32 = scale[contract] %da, %d
        store %y, %i, %b
        store %dy, %i, %db
        store %y, %j, %d
        store %dy, %j, float32(0.0)
    """
    assert_becomes(add_tangents(before, Activity(before, [x]), shadows), after)


HELPER = """

def helper(%x: float32):
    %whole: float32 = floor %x
    return %whole
"""


def caller_of_ruled_function():
    rule = function_of("""
        def rule(%x: float32, %y: float32, %dx: float32):
            %dy: float32 = mul %y, %dx
            return %dy
    """)
    helper = function_of(HELPER)
    helper = dataclasses.replace(helper, derivative=lambda: Derivative(rule, None))
    x, y = Value(FLOAT32, "x"), Value(FLOAT32, "y")
    builder = Builder()
    builder.statements.append(Call(helper, (x,), (y,), builder.span))
    return Function("f", (x,), Region(tuple(builder.statements), (y,)), builder.span)


def test_prepare_writes_out_a_rule_only_for_an_active_call():
    before = caller_of_ruled_function()
    after = """
        %held: float32 = hold %x
        %y: float32 = apply[helper] %held
        %dx: float32 = variation %x
        %dy: float32 = mul %y, %dx
        %result: float32 = attach %y, %dy
        return %result
    """
    for seeds, body in (
        (before.parameters, after),
        ((), "%y: float32 = apply[helper] %x\nreturn %y"),
    ):
        expected = textwrap.indent(textwrap.dedent(body).strip(), "    ") + HELPER
        assert_becomes(prepare(before, seeds).function, expected)


def test_conclude_keeps_only_what_a_further_derivative_needs():
    before = function_of("""
        def f(%x: float32):
            %held: float32 = hold %x
            %stopped: float32 = stop_gradient %held
            %dx: float32 = variation %x
            %y: float32 = attach %stopped, %dx
            %z: float32 = scale %y, %x
            return %z
    """)
    kept = """
        %y: float32 = stop_gradient %x
        %z: float32 = scale %y, %x
        return %z
    """
    final = """
        %first: bool = eq %x, 0.0
        %left: float32 = select %first, 0.0, %x
        %second: bool = eq %x, 0.0
        %right: float32 = select %second, 0.0, %x
        %z: float32 = mul %left, %right
        return %z
    """
    assert_becomes(conclude(before, True), kept)
    assert_becomes(conclude(before, False), final)
