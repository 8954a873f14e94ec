"""The signs of zeros in AMD's machine code, which LLVM's back end loses if it is left to itself."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern.drivers.host_code import load_host_code
from gpukern.targets.amdgpu import workarounds
from tests.host_code import compile_host_code

ARCHITECTURES = ["gfx90a", "gfx950", "gfx1100", "gfx1201"]
HALF, SINGLE, BRAIN = np.float16, np.float32, ml_dtypes.bfloat16


def divide_by_difference(a, b, out):
    out[gk.grid(1)] = b[gk.grid(1)] / (0 - a[gk.grid(1)])


def add_zero_to_negation(a, b, out):
    out[gk.grid(1)] = b[gk.grid(1)] * (-a[gk.grid(1)] + 0)


def add_zero_to_multiple(a, b, out):
    out[gk.grid(1)] = b[gk.grid(1)] * (a[gk.grid(1)] * -2 + 0)


def store_difference(a, b, out):
    out[gk.grid(1)] = 0 - a[gk.grid(1)]


def subtract_from_first_step(a, b, out):
    """Only the optimiser, by unrolling, finds the zero."""
    for step in range(2):
        out[gk.grid(1) + step] = b[gk.grid(1)] * (np.float32(step) - a[gk.grid(1)])


def multiply(a, b, out):
    out[gk.grid(1)] = a[gk.grid(1)] * b[gk.grid(1)]


def divide_by_four(a, b, out):
    out[gk.grid(1)] = a[gk.grid(1)] / 4


def multiply_twice(a, b, out):
    i = 2 * gk.grid(1)
    first, second = a[i] * b[i], a[i + 1] * b[i + 1]
    out[i], out[i + 1] = first, second


def uniformly(a, b, out):
    """All lanes have the same values, which LLVM keeps in scalar registers."""
    out[0] = a[0] * b[0]
    out[1] = b[1] * (0 - a[1])


def instructions(function, dtypes, arch):
    kernel = gk.kernel(cache=False, checks=False, fastmath="strict")(function)
    arrays = [np.ones(8, dtype) for dtype in dtypes]
    asm = kernel.compile(*arrays, target="amdgpu", arch=arch, block=64).asm
    return re.findall(r"^\s+([sv]_.*)$", asm, re.MULTILINE)


@pytest.fixture
def before_and_after(monkeypatch):
    """The instructions without the workarounds, which shows that a test can fail, and with them."""

    def compile_twice(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(workarounds, "keep_signs_of_zeros", lambda text: text)
            before = instructions(*arguments)
        return before, instructions(*arguments)

    return compile_twice


def count(pattern, listing):
    return sum(len(re.findall(pattern, each)) for each in listing)


IS_ZERO = r"_cmp_n?(eq|lg)_f(16|32)"
SIGN_PUT_BACK = r"[sv]_(or|and_or|bitop3)_b(16|32)"


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(
    ("function", "dtypes"),
    [
        (divide_by_difference, [SINGLE] * 3),
        (divide_by_difference, [HALF] * 3),
        (add_zero_to_negation, [SINGLE] * 3),
        (add_zero_to_negation, [HALF] * 3),
        (add_zero_to_multiple, [SINGLE] * 3),
        (store_difference, [SINGLE, SINGLE, HALF]),
        (store_difference, [HALF, HALF, SINGLE]),
        (store_difference, [BRAIN] * 3),
        (subtract_from_first_step, [SINGLE] * 3),
        (uniformly, [SINGLE, SINGLE, HALF]),
    ],
)
def test_a_difference_from_zero_is_not_a_mere_negation(before_and_after, function, dtypes, arch):
    before, after = before_and_after(function, dtypes, arch)
    assert (count(IS_ZERO, before), count(IS_ZERO, after)) == (0, 1)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_float64_needs_no_help(arch):
    listing = instructions(add_zero_to_negation, [np.float64] * 3, arch)
    assert count(r"v_add_f64\w* .*-v.*, 0$", listing) == 1


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("function", "first"),
    [(multiply, SINGLE), (multiply, HALF), (divide_by_four, SINGLE), (multiply_twice, SINGLE)],
)
def test_float16_takes_its_sign_from_the_product(before_and_after, function, first, arch):
    before, after = before_and_after(function, [first, SINGLE, HALF], arch)
    rounded = count(r"v_fma_mix(lo|hi)_f16 .*, 0\b", before)
    assert count("mul_f32", before) == 0 < rounded == count("mul_f32", after)
    assert count(SIGN_PUT_BACK, after) > count(SIGN_PUT_BACK, before)


def test_the_mended_code_gives_numpys_bits():
    """It is portable LLVM, so this processor can run it."""
    text = """
define void @f(ptr %a, ptr %out) {
  %1 = load float, ptr %a
  %2 = fsub contract float 0.000000e+00, %1
  %3 = fadd float %1, 0.000000e+00
  %4 = fmul float %1, 2.0
  %5 = fptrunc float %4 to half
  store float %2, ptr %out
  %second = getelementptr float, ptr %out, i64 1
  store float %3, ptr %second
  %third = getelementptr float, ptr %out, i64 2
  store half %5, ptr %third
  ret void
}
"""
    mended = workarounds.keep_signs_of_zeros(text)
    assert (mended.count("select"), mended.count("or i16")) == (2, 1)
    # The rounding gives +0, as the faulty instruction does for -0.
    mended = re.sub(r"(%\S+) = fptrunc float (%\S+) to half", r"\1 = bitcast i16 0 to half", mended)
    code = load_host_code(compile_host_code(mended), ["f"], {})
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(code.symbols["f"])
    for value in np.array([0.0, -0.0, 1.5, -1e-45, -np.inf], SINGLE):
        a, out = np.array([value]), np.zeros(3, SINGLE)
        run(a.ctypes.data, out.ctypes.data)
        assert out[:2].tobytes() == np.array([0 - value, value + 0]).tobytes()
        assert np.signbit(out[2:].view(HALF)[0]) == np.signbit(value)


@pytest.mark.parametrize("function", [multiply, multiply_twice])
def test_wide_accesses_leave_arithmetic_on_scalars(function):
    arrays = [np.ones(64, dtype) for dtype in (HALF, HALF, SINGLE)]
    llvm = gk.kernel(cache=False)(function).compile(*arrays, target="amdgpu", forall=32).llvm
    assert "store <4 x float>" in llvm
    assert set(re.findall(r"= fmul (?:contract )?(\S+)", llvm)) == {"half"}
