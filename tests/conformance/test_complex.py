"""Complex numbers."""

import cmath

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import COMPLEXES, cover, pairs, scrambled

pytestmark = pytest.mark.usefixtures("target")

VALUES = [1, -2, 3j, 1 + 2j, -0.5 + 4j, 3 - 1j, -7 - 0.25j]


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_exact_operators(dtype):
    @checked
    def operators(a, b, out, facts):
        i = gk.grid(1)
        z, w = a[i], b[i]
        out[i, 0] = z + w, z - w, z * w, -z, z.conjugate(), np.conj(w)
        out[i, 1] = z + 1, 2 - z, z + 0.1, z + 0.1j, z + np.float64(0.1), complex(z.imag, i)
        out[i, 2] = z if i % 2 else w.real, np.complex64(z + 0.1), complex(i), w.imag, i, z + i
        facts[i] = z == w, z != w, bool(z), z == 1, not z - w

    values = np.array([0, *VALUES], dtype)
    operators[1, 64](*pairs(values, values), np.zeros((64, 3, 6), complex), np.zeros((64, 5), bool))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_rounded_operators(dtype):
    @checked(tolerance=64 * np.finfo(dtype).eps)
    def operators(a, b, out):
        i = gk.grid(1)
        z, w = a[i], b[i]
        out[i] = z / w, 1 / z, z / 3, abs(z), z**2, z**-3, z**0.5, z**w, z * 0.1

    values = np.array(VALUES, dtype)
    operators[1, 49](*pairs(values, values), np.zeros((49, 9), complex))


def test_magnitude_and_quotient_do_not_overflow_on_the_way():
    @checked(tolerance=1e-6)
    def extremes(a, b, out):
        i = gk.grid(1)
        out[i] = abs(a[i]), a[i] / b[i]

    a = np.complex64([3e30 + 4e30j, 3e-30 - 4e-30j, 1e30 + 1j, 1 + 1e30j])
    b = np.complex64([1e30 - 2e30j, 1e-30 + 1e-30j, 1e30j, 1e25 + 1j])
    extremes[1, 4](a, b, np.zeros((4, 2), complex))


def test_cmath():
    @checked(tolerance=1e-14)
    def functions(a, out):
        i = gk.grid(1)
        z = a[i]
        radius, angle = cmath.polar(z)
        out[i, 0] = cmath.sqrt(z), cmath.exp(z), cmath.log(z), cmath.sin(z), cmath.cos(z)
        out[i, 1] = (
            cmath.tanh(z),
            cmath.phase(z),
            cmath.rect(radius, angle),
            cmath.isnan(z),
            np.abs(z),
        )

    a = np.array([*VALUES, complex(-4, -0.0)])
    functions[1, a.size](a, np.zeros((a.size, 2, 5), complex))


def test_python_complex_arguments_are_weak():
    @checked(fastmath="strict")
    def julia(a, c, out):
        i = gk.grid(1)
        if i < a.size:
            z, total = a[i], 0
            for _ in range(i % 4):
                z = z + c
                total += z
            out[i] = z, total

    a = (scrambled(70) / 7 + 1j * scrambled(70, seed=1)).astype(np.complex64)
    julia[cover(70)](a, 0.1 - 0.3j, np.zeros((70, 2), complex))


def test_complex_values_in_shared_memory_and_across_a_warp():
    @gk.kernel
    def mirror(a, out):
        t = gk.threadIdx.x
        shared = gk.shared.array(32, a.dtype)
        shared[t] = a[t]
        gk.syncthreads()
        out[t] = shared[31 - t], gk.warp.shuffle_xor(a[t], 31), gk.block.sum(a[t])

    a, out = scrambled(32) + 1j * scrambled(32, seed=1), np.zeros((32, 3), complex)
    mirror[1, 32](a, out)
    assert_same(out.T, [a[::-1], a[::-1], np.full(32, a.sum())])


def test_rect_with_an_angle_that_is_not_finite(target):
    @gk.kernel
    def rect(points, out):
        radius, angle = points[gk.grid(1)]
        out[gk.grid(1)] = cmath.rect(radius, angle)

    points = [(0.0, -np.inf), (-0.0, np.nan), (-np.inf, np.nan), (2.0, np.nan)]
    out = np.ones(4, complex)
    rect.forall(4)(np.array(points), out)
    np.testing.assert_array_equal(
        out.view(float), np.array([cmath.rect(*p) for p in points]).view(float)
    )
