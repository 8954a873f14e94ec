"""What OpenCL drivers get wrong or allow too little of, and how gpukern makes up for it."""

import dataclasses
import warnings

import numpy as np
import pytest

import gpukern as gk
from gpukern.ir import reference
from gpukern.jit import devices
from gpukern.targets.spir.arch import parse_arch
from gpukern.targets.spir.device import SpirDevice
from tests.conformance.checking import assert_same, checked
from tests.conformance.maths_cases import any_floats, special_values

pytestmark = pytest.mark.only_on("spir")


@pytest.fixture(params=["own language", "opencl-c"])
def as_mesa(request, device, monkeypatch):
    """The device, with the code that Mesa's would get."""
    arch = parse_arch(device.arch)
    language = "opencl-c" if request.param == "opencl-c" else arch.language
    flags = arch.flags | {"mesa", "no-fma32", "no-fma64"}
    monkeypatch.setattr(
        device, "arch", str(dataclasses.replace(arch, language=language, flags=flags))
    )
    return device


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request, device):
    if request.param is np.float64 and "no-float64" in device.arch:
        pytest.skip("the device has no float64")
    return request.param


def test_zeros_and_narrowing_are_not_optimised_away(as_mesa, dtype):
    table = np.array([0, -0.0], dtype)

    @checked(fastmath="strict")
    def zeros(x, out):
        i = gk.grid(1)
        v, total = x[i], dtype(0)
        for k in range(2):
            total += v
            out[i, k] = dtype(k) * v
            out[i, 2 + k] = table[k] - v
            out[i, 4 + k] = (dtype(k) - 1) * v
        out[i, 6], out[i, 7], out[i, 8], out[i, 9] = 0 - v, v + 0, v * 0, total
        out[i, 10], out[i, 11] = dtype(-0.0) if v > 0 else dtype(0), np.float32(v)

    x = np.array([0, -0.0, 0.1, -2, np.inf, -np.inf, np.nan], dtype)
    zeros.forall(x.size)(x, np.ones((x.size, 12), dtype))


def test_misaligned_fields_in_shared_and_local_memory(as_mesa):
    packed = np.dtype([("a", "u1"), ("b", "f4"), ("c", "i8"), ("d", "i2"), ("e", "f2")])

    @checked
    def reverse(records):
        t = gk.threadIdx.x
        tile, own = gk.shared.array(8, packed), gk.local.array(3, packed)
        tile[t] = records[t]
        gk.syncthreads()
        own[t % 3] = tile[7 - t]
        records[t] = own[t % 3]

    reverse[1, 8](
        np.array([(k, 0.1 * k, -(3**30) * k, -77 * k, 0.3 * k) for k in range(8)], packed)
    )


def test_fma_and_remainders_are_exact_without_the_devices_fma(as_mesa, dtype):
    @gk.kernel
    def exact(x, y, z, out):
        i = gk.grid(1)
        out[0, i], out[1, i] = gk.fma(x[i], y[i], z[i]), np.fmod(x[i], y[i])

    special = np.array(special_values(dtype), dtype)
    a, b = any_floats(np.random.default_rng(0), dtype, 1000).reshape(2, -1)
    with np.errstate(all="ignore"):
        grid = np.reshape(np.meshgrid(special, special, special[::3]), (3, -1))
        x, y, z = np.concatenate([grid, [a, b, -a * b], [a, b, a * b / 1000]], axis=1)
        out = np.zeros((2, x.size), dtype)
        exact.forall(x.size)(x, y, z, out)
        assert_same(out, [reference.fma(x, y, z), np.fmod(x, y)])


def test_a_choice_between_a_value_and_a_mix_of_its_bits(as_mesa):
    @checked
    def mix(x, y, mask, out):
        i = gk.grid(1)
        a, b = x[i], y[i]
        out[0, i] = b if b > a else (a & 0x0F0F00FF) | (b & 0xF0F0FF00)
        out[1, i] = a if b % 2 else (a & ~mask) | (b & mask)
        p, q = np.float32(a), np.float32(b) - 2**31
        out[2, i] = (q if a % 2 else np.copysign(p, q)).view(np.uint32)

    x, y = np.random.default_rng(0).integers(0, 2**32, (2, 64), np.uint32)
    mix.forall(64)(x, y, np.uint32(0x00FF0FF0), np.zeros((3, 64), np.uint32))


def test_print_needs_no_64_bit_atomics(device, monkeypatch, capsys):
    monkeypatch.setattr(device, "arch", f"{device.arch},no-atomic64")
    gk.kernel(lambda n: print("n is", n))[1, 1](2**40)
    assert capsys.readouterr().out == f"n is {2**40}\n"


@pytest.mark.parametrize(
    ("spoiler", "flag", "warning"),
    [
        ("#define fma(x, y, z) (x * y + z)", "no-fma32", None),
        ("#define sqrt(x) (sqrt(x) * 1.0000002f)", None, "does not round float32 division"),
        ("#define while(test) while (test && done < 65535)", None, "ends a thread's loops early"),
        ("-cl-denorms-are-zero", None, "flushes float32 subnormals to zero"),
    ],
    ids=["fma", "sqrt", "loops", "subnormals"],
)
@pytest.mark.only_on("spir-intel")
def test_the_probe_finds_a_planted_shortfall(device, monkeypatch, spoiler, flag, warning):
    class Spoiled(SpirDevice):
        def _compile(self, code, options):
            if spoiler.startswith("-"):
                options += f" {spoiler}"
            elif isinstance(code, str):
                code = f"#pragma OPENCL FP_CONTRACT OFF\n#undef fma\n{spoiler}\n{code}"
            return super()._compile(code, options)

    monkeypatch.setenv("GPUKERN_CACHE_MB", "0")
    monkeypatch.setattr(devices, "_warned_of_shortfalls", set())
    spoiled = Spoiled(device.hardware, device.index)
    spoiled._is_trusted = False
    with spoiled, warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        for _ in range(2):
            gk.kernel(lambda x: x.fill(1))[1, 1](np.zeros(1, np.float32))
    assert ("no-fma32" in spoiled.arch) == bool(flag)
    assert [(each.category, each.filename) for each in given] == (
        [(gk.PrecisionWarning, __file__)] if warning else []
    )
    assert all(warning in str(each.message) for each in given)


def test_a_load_keeps_its_value_across_a_loop_that_overwrites_it(target):
    @gk.kernel
    def keep(factor, d, table, out, n):
        g = gk.grid(1)
        u, first, total = factor[g], d[g], 0.0
        d[g] = first
        rounds = (n - 1) // 8 + 1
        for j in range(rounds):
            a, b = table[rounds - 1 - j, 0, 0], d[g]
            d[g] = 0.0 if (b == 0) | (u == 0) else b * u
            total += 0.0 if (b == 0) | (a == 0) else b * a
        out[g] += first + total

    d, out = np.array([7.0]), np.zeros(1)
    keep[1, 1](np.array([3.0]), d, np.zeros((1, 1, 1)), out, 1)
    assert (d[0], out[0]) == (21, 7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_thread_that_leaves_a_loop_early_keeps_its_sine_and_cosine(target, dtype):
    @gk.kernel
    def last_angle(x, out, n):
        g = gk.grid(1)
        sine = cosine = dtype(0)
        if g < n:
            for j in range(g, min(g + 3, n)):
                sine, cosine = np.sin(x[j % n]), np.cos(x[j % n])
            out[g] = sine, cosine

    x, out = np.linspace(0.2, 1, 40, dtype=dtype), np.zeros((40, 2), dtype)
    last_angle[1, 64](x, out, 40)
    last = x[np.minimum(np.arange(40) + 2, 39)]
    np.testing.assert_allclose(out, np.c_[np.sin(last), np.cos(last)], rtol=1e-5)
