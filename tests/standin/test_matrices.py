"""The stand-ins' matrix instructions agree with another model of them, and show up mistakes."""

import dataclasses
import importlib
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from benchmarks.tensor_cores import cases
from gpukern.tiles.gpu import swizzles
from gpukern.types import FLOAT16, INT8
from tests import standin
from tests.needs import need_module
from tests.targets import matrix_kernels as kernels
from tests.targets.matrix_kernels import units_at_hand

pytestmark = pytest.mark.only_on("ptx", "amdgpu")


def in_tinygrad(unit, vendor, a, b, c):
    """The product by tinygrad's emulator, of arrays that have a row of elements for each lane."""
    emulator, uop = need_module("tinygrad.runtime.ops_python"), need_module("tinygrad.uop.ops")
    nodes, dtypes = uop.UOp, emulator.dtypes
    arrays = [np.array(x, np.float32, order="C") for x in (a, b, c, np.zeros_like(c))]
    lane = nodes.special(unit.lanes, "lidx0")

    def place(slot, element):
        array = arrays[slot]
        return nodes.param(slot, dtypes.float, (array.size,)).index(lane * array.shape[1] + element)

    def held(slot, dtype):
        elements = (place(slot, n).load().cast(dtype) for n in range(arrays[slot].shape[1]))
        return nodes(uop.Ops.STACK, src=tuple(elements))

    # It tells its layouts apart by the shape and, for 8 by 16 by 8, by the factors' size.
    (m, n, k), factor = unit.shape, dtypes.float if unit.factor.itemsize == 4 else dtypes.half
    operands = held(0, factor), held(1, factor), held(2, dtypes.float)
    d = nodes.wmma(*operands, (n, m, k), vendor, unit.lanes)
    stores = (
        place(3, each).store(d.index(nodes.const(each, dtypes.int))) for each in range(unit.c.size)
    )
    steps = list(nodes.sink(*stores).toposort())
    buffers = [arrays[each.arg.slot].data.cast("B") for each in steps if each.op is uop.Ops.PARAM]
    program = emulator.PythonProgram(None, SimpleNamespace(lib=pickle.dumps(steps)))
    program(*buffers, local_size=(unit.lanes, 1, 1))
    return arrays[3]


def test_tinygrad_lays_out_the_same_fragments(target):
    for unit in units_at_hand(target):
        a, b, c = kernels.matrices_for(unit)
        held = (x[kernels.positions(f)] for x, f in ((a, unit.a), (b, unit.b), (c, unit.c)))
        d = in_tinygrad(unit, {"ptx": "CUDA", "amdgpu": "AMD"}[target], *held)
        np.testing.assert_array_equal(d, (c + a @ b)[kernels.positions(unit.c)], str(unit))


def test_a_swapped_fragment_gives_a_wrong_answer(target):
    for unit, device in units_at_hand(target).items():
        if unit.factor is not FLOAT16:
            continue
        kernel, (a, b, c) = kernels.product_kernel(unit), kernels.matrices_for(unit)
        left, right, total, d = kernels.registers(unit, a, b, c)
        neighbours = np.arange(unit.lanes) ^ 1
        variants = (left, right), (left[:, ::-1].copy(), right), (left, right[neighbours])
        outcomes = []
        for factors in variants:
            with device:
                kernel[1, unit.lanes](*factors, total, d)
            outcomes.append(np.array_equal(d, (c + a @ b)[kernels.positions(unit.c)]))
        assert outcomes == [True, False, False], unit


def tile_product(target):
    """Whether it is right, on the first device that has all the instructions of its target."""
    case = cases.Case("matmul", {"M": 32, "N": 32, "K": 32}, loaded=2 * 32 * 32)
    grid, (a, b, c) = case.launch(rounds=3)
    with gk.device(f"{target}:1"):
        cases.fresh_kernel(case)[grid, 64](a, b, c, *case.sizes.values())
    return np.allclose(c, case.expected(a, b), 2e-3, 2e-3)


def test_tiles_are_wrong_if_the_compiler_swaps_two_bits_of_a_fragment(target, monkeypatch):
    folder = f"gpukern.targets.{target}"
    matrix_units = importlib.import_module(f"{folder}.matrices").matrix_units

    def swapped(architecture):
        unit = matrix_units(architecture)[0]
        total = dataclasses.replace(unit.c, elements=unit.c.elements[::-1])
        return (dataclasses.replace(unit, c=total),)

    assert tile_product(target)
    for module in ("matrices", "codegen"):
        monkeypatch.setattr(f"{folder}.{module}.matrix_units", swapped)
    assert not tile_product(target)


@pytest.mark.only_on("amdgpu")
def test_half_a_wave_and_lanes_that_are_no_copies_are_refused(target):
    units = {
        (unit.lanes, unit.a.size): (unit, each) for unit, each in units_at_hand(target).items()
    }
    for key, message in (((64, 4), "needs a whole wave"), ((32, 16), "lanes 0 and 16 hold")):
        unit, device = units[key]
        a, *others = kernels.registers(unit, *kernels.matrices_for(unit))
        a[16] += 1
        with device, pytest.raises(gk.DeviceError, match=message):
            kernels.product_kernel(unit)[1, 32](a, *others)


@pytest.mark.only_on("ptx")
@pytest.mark.parametrize(
    ("wait", "is_right"), [("await_copies[0]", True), ("await_copies[1]", False), ("pass", False)]
)
def test_a_copy_lands_only_when_it_is_awaited(target, wait, is_right):
    x = np.arange(64 * 16).astype(np.int8).reshape(64, 16)
    out = np.zeros_like(x)
    with gk.device("ptx:1"):
        kernels.copier(INT8, 16, wait)[1, 64](x, out)
    assert np.array_equal(out, x) == is_right


@pytest.mark.only_on("ptx")
@pytest.mark.parametrize(("padding", "conflicts"), [(0, 4 * 7), (16, 4), (8, 0)])
def test_rows_that_start_in_one_bank_conflict(target, padding, conflicts):
    x, out = np.zeros((32, 64), np.uint16), np.zeros((32, 4), np.uint32)
    with standin.counting_bank_conflicts() as tally:
        kernels.matrix_loader("load_matrix", 4, padding)[1, 32](x, out)
    assert tally.phases == {"store": 32, "ldmatrix": 4}
    assert tally.conflicts == {"store": 0, "ldmatrix": conflicts}


@pytest.mark.only_on("ptx")
def test_tiles_conflict_only_without_their_swizzle(target, monkeypatch, request):
    def conflicts():
        swizzles.choose_swizzle.cache_clear()
        with standin.counting_bank_conflicts() as tally:
            assert tile_product(target)
        return tally.conflicts.total(), tally.phases["ldmatrix"], tally.conflicts["ldmatrix"]

    request.addfinalizer(swizzles.choose_swizzle.cache_clear)
    total, loads, _ = conflicts()
    assert (total, loads) == (0, 144)
    monkeypatch.setattr(swizzles, "_over_banks", lambda plain, *_: plain)
    # Of eight rows of 64 bytes, four start in one bank.
    assert conflicts()[1:] == (loads, 3 * loads)


def use_one_bank(x):
    shared, t = gk.shared.array((32, 32), np.float32), gk.threadIdx.x
    shared[t, 0] = x[t]
    gk.syncthreads()
    x[t] = shared[t // 16, 0]


@pytest.mark.only_on("ptx")
def test_lanes_that_read_one_word_do_not_conflict(target):
    with standin.counting_bank_conflicts() as tally:
        gk.kernel(cache=False)(use_one_bank)[2, 32](np.zeros(32, np.float32))
    assert tally.conflicts == {"store": 2 * 31, "load": 2 * 1}
