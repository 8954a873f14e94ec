"""The shape of the IR that the front end makes, and what it records about the outside."""

import itertools
import math
import types

import numpy as np
import pytest

import gpukern as gk
from gpukern import ir
from gpukern.frontend import translate, translate_library
from gpukern.frontend.terms.promotion import Kind, Promotion
from gpukern.library import MATH
from gpukern.signature import ArrayArgument, Options, ScalarArgument, Signature, TupleArgument
from gpukern.types import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    SCALARS,
)

FLOATS, INTEGERS = ArrayArgument(FLOAT32, 1), ArrayArgument(INT32, 1)
SCALE = 2.0


def translated(function, *arguments, **options):
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    translation = translate(function, Signature(names, arguments), Options(**options))
    ir.verify(translation.function)
    return translation


def ops(function, *arguments, **options):
    return list(ir.walk_ops(translated(function, *arguments, **options).function.body))


def test_promotion_is_numpys():
    promotion = Promotion(FLOAT64)
    strong = [(Kind(t), t.dtype) for t in (*SCALARS, COMPLEX64, COMPLEX128) if t is not BFLOAT16]
    python = zip((BOOL, INT64, FLOAT64, COMPLEX128), (True, 1, 1.0, 1j), strict=True)
    kinds = strong + [(Kind(type, True), example) for type, example in python]
    for (left, a), (right, b) in itertools.product(kinds, repeat=2):
        assert promotion.promote(left, right).type.dtype == np.result_type(a, b), (left, right)


def test_parameters_follow_the_leaves():
    def kernel(z, pair):
        pass

    pair = TupleArgument((ScalarArgument(FLOAT64, weak=True), FLOATS))
    function = translated(kernel, ScalarArgument(COMPLEX64), pair, default_float=FLOAT32).function
    assert [(each.name, str(each.type)) for each in function.parameters] == [
        ("z.real", "float32"),
        ("z.imag", "float32"),
        ("pair[0]", "float32"),
        ("pair[1]", "global float32[:]"),
    ]


def test_an_early_return_needs_no_flag():
    def kernel(a):
        if gk.grid(1) >= a.size:
            return
        a[0] = 1

    *_, branch = translated(kernel, FLOATS).function.body.statements
    assert (branch.results, branch.then.statements) == ((), ())
    assert branch.otherwise.statements[-1].name == "store"


def test_an_assert_is_one_check_and_survives_checks_off():
    def kernel(a, b):
        assert a[0] > 0
        b[0] = b[1] // b[2] + a.size

    def sites(**options):
        found = (op.attribute for op in ops(kernel, FLOATS, INTEGERS, **options))
        return {site.exception for site in found if isinstance(site, ir.Site)}

    assert sites() == {AssertionError, IndexError, OverflowError, ZeroDivisionError}
    assert sites(checks=False) == {AssertionError}
    statements = translated(kernel, FLOATS, INTEGERS).function.body.statements
    assert all(isinstance(statement, ir.Op) for statement in statements)


@pytest.mark.parametrize(
    ("fastmath", "mode"),
    [(False, ir.Arithmetic.CONTRACT), (True, ir.Arithmetic.FAST), ("strict", None)],
)
def test_only_float_arithmetic_is_relaxed(fastmath, mode):
    def kernel(a, b):
        a[0], b[0] = a[0] ** 2 + a[1], b[0] ** 2 + b[1]

    found = ops(kernel, FLOATS, INTEGERS, fastmath=fastmath)
    modes = {(op.value.type, op.attribute) for op in found if op.name in ("add", "mul")}
    assert modes == {(FLOAT32, mode), (INT32, None)}


def test_default_float_keeps_float64_out():
    def kernel(a, b):
        a[0] = b[0] / 3 + b[1] * a[0] + math.sqrt(gk.grid(1)) + float(b[0]) + np.exp(b[1])

    assert FLOAT64 in {op.value.type for op in ops(kernel, FLOATS, INTEGERS) if op.results}
    narrow = ops(kernel, FLOATS, INTEGERS, default_float=FLOAT32)
    assert FLOAT64 not in {op.value.type for op in narrow if op.results}


def test_a_helper_is_translated_once_for_each_signature():
    def twice(x):
        return x + x

    def kernel(a, b):
        a[0] = twice(a[0]) + twice(a[1]) + twice(b[0]) + twice(3)

    body = translated(kernel, FLOATS, INTEGERS).function.body
    first, second, third = (each.callee for each in ir.walk(body) if isinstance(each, ir.Call))
    assert first is second
    assert first is not third


def test_nested_loops_are_not_retyped_exponentially():
    reads = []

    class Counting:
        @property
        def one(self):
            reads.append(1)
            return 1

    counting = Counting()

    def kernel(a):
        s0 = 0
        for _ in a:
            s1 = 0
            for _ in a:
                s2 = 0
                for _ in a:
                    s3 = 0
                    for _ in a:
                        s4 = 0
                        for _ in a:
                            s5 = 0
                            for x in a:
                                s5 += x * counting.one
                            s4 += s5
                        s3 += s4
                    s2 += s3
                s1 += s2
            s0 += s1
        a[0] = s0

    translated(kernel, FLOATS)
    assert 0 < len(reads) <= 7  # where each loop doubled the work, it would be 64


def test_library_code_has_no_lines_and_no_checks():
    function = translate_library(MATH["gcd"], [INT32, INT32])
    ir.verify(function)
    assert function is translate_library(MATH["gcd"], [INT32, INT32])
    assert {statement.span.line for statement in ir.walk(function.body)} == {0}
    assert "check" not in {op.name for op in ir.walk_ops(function.body)}


def test_captures_notice_each_kind_of_rebinding(monkeypatch):
    settings, module, offset = types.SimpleNamespace(gain=1.5), types.ModuleType("tuning"), 1
    module.bias = 2

    def helper(x):
        return abs(x) * SCALE

    def kernel(a):
        a[0] = helper(a[0]) % np.pi * settings.gain + module.bias + offset

    captures = translated(kernel, FLOATS).captures

    def broken():
        return {capture.name for capture in captures if not capture.holds()}

    assert "pi" not in {capture.name for capture in captures}
    settings.gain = float("1.5")
    assert broken() == set()
    settings.gain, module.bias, offset = 2.5, 3, 4
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    monkeypatch.setitem(globals(), "abs", math.fabs)
    assert broken() == {"gain", "bias", "offset", "SCALE", "abs"}
