"""What may be passed to a kernel: any layout of array, overlaps, scalars, tuples and None."""

import array
import collections

import numpy as np
import pytest

import gpukern as gk
from tests.conformance.checking import assert_same, checked
from tests.conformance.data import COMPLEXES, FLOATS, HALVES, INTEGERS, edges, scrambled

pytestmark = pytest.mark.usefixtures("target")


@checked
def combine(a, out):
    j, i = gk.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] += 3 * a[i, j]


def unaligned(values):
    records = np.zeros(values.shape, [("pad", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = {
    "c": lambda: scrambled((9, 37)),
    "fortran": lambda: np.asfortranarray(scrambled((9, 37))),
    "window": lambda: scrambled((12, 50))[2:11, 3:40],
    "stepped": lambda: scrambled((18, 111))[::2, ::3],
    "reversed": lambda: scrambled((9, 37))[::-1, ::-1],
    "rows-reversed": lambda: scrambled((9, 37))[::-1],
    "unaligned": lambda: unaligned(scrambled((9, 37))),
    "off-by-a-byte": lambda: scrambled(1333, np.uint8, high=9)[1:].view(np.int32).reshape(9, 37),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    combine[(2, 3), (32, 4)](LAYOUTS[layout](), LAYOUTS[layout]())


def test_layouts_may_differ_between_arguments():
    combine[(2, 3), (32, 4)](LAYOUTS["reversed"](), LAYOUTS["c"]())


@pytest.mark.parametrize("shape", [(37,), (9, 1), ()], ids=str)
def test_zero_strides(shape):
    combine[(2, 3), (32, 4)](np.broadcast_to(scrambled(shape), (9, 37)), scrambled((9, 37)))


def test_every_element_type_is_copied_exactly():
    @checked
    def reverse(sources, results):
        i = gk.grid(1)
        for source, result in zip(sources, results):
            if i < source.size:
                result[i] = source[source.size - 1 - i]

    sources = [edges(dtype) for dtype in (np.bool_, *INTEGERS, *HALVES, *FLOATS)]
    sources += [(scrambled(20) + 1j * scrambled(20, seed=1)).astype(dtype) for dtype in COMPLEXES]
    reverse[1, 32](tuple(sources), tuple(np.zeros_like(source) for source in sources))


def test_zero_and_five_dimensions():
    @checked
    def pick(scale, a, total, out):
        i = gk.grid(1)
        out[i] = scale[()] * a[1, i % 3, -1, i % 5, i // 8]
        if i == 0:
            total[()] = scale.ndim + 10 * scale.size + 100 * a.ndim + 1000 * a.size

    a = scrambled((5, 2, 4, 3, 6)).transpose(1, 3, 2, 0, 4)
    pick[1, 48](np.array(2.5), a, np.array(0), np.zeros(48))


@checked
def store_then_load(a, b, out):
    i = gk.grid(1)
    before = b[i]
    a[i] = before + 1
    between = b[i]
    b[i] *= 2
    out[i] = before, between, a[i]


def test_overlapping_arguments_alias():
    a, b, out = scrambled(128), scrambled(128, seed=1), np.zeros((64, 3), np.int32)
    store_then_load[2, 32](a, b, out)
    store_then_load[2, 32](a, a, out)
    store_then_load[2, 32](a[:100], a[:64], out)
    store_then_load[2, 32](a[:64], a[64:], out)
    store_then_load[2, 32](a[::2], a[1::2], out)
    store_then_load[2, 32](a[::-1], a[::-1], out)


def test_a_thread_sees_its_stores_through_a_shifted_alias():
    @checked
    def propagate(source, destination):
        i = gk.grid(1)
        for k in range(destination.shape[1]):
            destination[i, k] = source[i, k] + 1

    a = scrambled((20, 41))
    propagate[1, 20](a[:, :-1], scrambled((20, 41))[:, 1:])
    propagate[1, 20](a[:, :-1], a[:, 1:])
    propagate[1, 20](a[:, 1:], a[:, :-1])


def test_aliases_of_different_types():
    @checked
    def pun(floats, words, octets, out):
        i = gk.grid(1)
        floats[i] = i + 0.5
        first = words[i]
        octets[4 * i + 3] ^= 0x80
        out[i] = first, floats[i]

    a = np.zeros(40, np.float32)
    pun[1, 40](a, a.view(np.int32), a.view(np.uint8), np.zeros((40, 2)))


def test_numpy_scalars_keep_their_types():
    @checked
    def unpack(flag, i8, u64, i16, f32, u8, f64, u32, f16, i64, c64, integers, reals):
        integers[0] = flag, i8, u64 >> 1, i16, u8, u32 + u32, i64, ~u8
        reals[0] = f32 / 3, f64 / 3, f16 / 3, c64.real, c64.imag

    unpack[1, 1](
        *(np.True_, np.int8(-128), np.uint64(2**64 - 1), np.int16(-300), np.float32(0.1)),
        *(np.uint8(200), np.float64(0.1), np.uint32(2**32 - 1), np.float16(0.1)),
        *(np.int64(-(2**63)), np.complex64(1 - 2j), np.zeros((1, 8), int), np.zeros((1, 5))),
    )


def test_python_scalars_are_weak():
    @checked
    def scale(a, factor, count, flag, out):
        i = gk.grid(1)
        out[i] = a[i] * factor, a[i] / count, a[i] + flag, factor / count

    a = (np.arange(40) / 7).astype(np.float32)
    out = np.zeros((40, 4))
    scale[1, 40](a, 0.1, 2**40 + 1, False, out)
    scale[1, 40](a, 5.0, 3, True, out)
    assert_same(out[:, 0], a * np.float32(5))


def test_the_type_of_a_scalar_picks_the_code():
    @checked
    def third(x, out):
        out[0] = x / 3, x * x

    for x in (100_000, 0.1, np.int32(100_000), np.float32(0.1), 100_000):
        third[1, 1](x, np.zeros((1, 2)))


Particles = collections.namedtuple("Particles", "position mass step")


def test_tuples_named_tuples_and_none():
    @checked
    def advance(particles, nested, optional):
        i = gk.grid(1)
        (shift, (weights, gain)), _ = nested
        particles.position[i] += particles.step * particles.mass + weights[i] * gain + shift
        if optional is not None:
            optional[i] = particles[0][i]

    particles = Particles(scrambled(20, np.float64), np.float32(1.5), 4)
    nested = ((np.int8(-3), (scrambled(20), 0.25)), ())
    advance[1, 20](particles, nested, None)
    advance[1, 20](particles, nested, np.zeros(20))


def test_default_arguments():
    @gk.kernel
    def fill(out, value=7, *, offset=0):
        out[gk.grid(1)] = value + offset

    out = np.zeros((3, 4), np.int32)
    fill[1, 4](out[0])
    fill[1, 4](out[1], 2)
    fill[1, 4](out[2], offset=10)
    assert out[:, -1].tolist() == [7, 2, 17]


@gk.kernel
def increment(a, out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = a[i] + 1


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = values.__dlpack_device__


def test_buffer_protocol_and_dlpack():
    a, out = array.array("i", range(10)), np.zeros(10, np.int32)
    increment[1, 32](a, OnlyDLPack(out))
    increment[1, 32](OnlyDLPack(out), memoryview(a))
    assert a.tolist() == list(range(2, 12))


def test_a_read_only_array_may_be_read():
    a, out = np.frombuffer(np.arange(10, dtype=np.int32).tobytes(), np.int32), scrambled(10)
    increment[1, 32](a, out)
    assert_same(out, a + 1)


def test_device_arrays_and_their_views():
    a = scrambled(20)
    on_device, out = gk.to_device(a), gk.zeros(20, np.int32)
    increment[1, 32](on_device, out)
    assert_same(out.numpy(), a + 1)
    assert_same(out[::2].numpy(), a[::2] + 1)

    increment[1, 32](out[:1:-2], on_device[1:10])
    a[1:10] = a[:1:-2] + 2
    assert_same(on_device.numpy(), a)


def test_host_and_device_arrays_in_one_launch():
    a, out = scrambled(20), np.zeros(20, np.int32)
    increment[1, 32](gk.to_device(a), out)
    assert_same(out, a + 1)


def test_a_zero_dimensional_array_survives_the_round_trip():
    result = gk.to_device(np.array(2.5, np.float32)).numpy()
    assert (result.shape, result.dtype, result) == ((), np.float32, 2.5)
