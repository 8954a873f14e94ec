"""The ops for matrix units pass through the compiler, and reach only the GPUs that have them."""

import re

import numpy as np
import pytest

from gpukern import targets
from gpukern.errors import InternalError
from gpukern.ir import Effect
from gpukern.passes.converge import Convergence, converge
from gpukern.passes.dead_code import remove_dead_code
from gpukern.passes.simplify import simplify
from gpukern.types import BFLOAT16, FLOAT16
from tests.passes.rewrites import assert_becomes, function_of
from tests.targets import matrix_kernels as kernels


def test_packing_and_unpacking_cancel_and_an_unused_product_goes():
    function = function_of("""
        def f(%w: uint32, %x: float16, %c: float32):
            %low: float16 = unpack[0] %w
            %high: float16 = unpack[1] %w
            %same: uint32 = pack %low, %high
            %other: uint32 = pack %x, %low
            %again: float16 = unpack[0] %other
            %swapped: uint32 = pack %high, %low
            %0: float32, %1: float32, %2: float32, %3: float32 = mma[mma.m16n8k8.row.col.f32.f32] \
%w, %w, %w, %c, %c, %c, %c
            return %same, %again, %swapped
    """)
    expected = """
        %low: float16 = unpack[0] %w
        %high: float16 = unpack[1] %w
        %swapped: uint32 = pack %high, %low
        return %w, %x, %swapped
    """
    assert_becomes(remove_dead_code(simplify(function)), expected)


def test_an_idle_lane_loads_a_matrix_from_a_place_in_range():
    function = function_of("""
        def f(%rows: shared pointer):
            %t: int32 = thread_index[0]
            %is_in: bool = lt %t, 7
            if %is_in:
                %m: uint32 = load_matrix[16] %rows, %t
    """)
    expected = """
        %t: int32 = thread_index[0]
        %is_in: bool = lt %t, 7
        %is_out: bool = not %is_in
        %votes: uint32 = ballot %is_in
        %any: bool = ne %votes, 0
        %alive: bool = if %any:
            %row: int32 = select %is_in, %t, 0
            %m: uint32 = load_matrix[16] %rows, %row
            yield True
        else:
            yield True
    """
    assert_becomes(converge(function, Convergence((32, 1, 1), Effect.WARP, True)), expected)


def listing(unit, target, arch):
    arguments = kernels.registers(unit, *kernels.matrices_for(unit))
    kernel = kernels.product_kernel(unit)
    return kernel.compile(*arguments, target=target, arch=arch, block=unit.lanes).asm


@pytest.mark.parametrize("arch", ["gfx908", "gfx950", "gfx1151", "gfx1200"])
def test_processors_without_a_stand_in_have_their_instructions(arch):
    units = targets.codegen("amdgpu").traits(arch).matrix_units
    counts = [len(re.findall(r"\tv_(?:mfma|wmma)_", listing(x, "amdgpu", arch))) for x in units]
    assert counts in ([1] * 3, [1] * 4)


def test_the_unit_of_another_architecture_never_reaches_llvm():
    unit = targets.codegen("ptx").traits("sm_80").matrix_units[0]
    with pytest.raises(InternalError, match=r"this architecture has no mma\.m16n8k16"):
        listing(unit, "ptx", "sm_75")


@pytest.mark.parametrize(("element", "pair"), [(FLOAT16, "f16x2"), (BFLOAT16, "bf16x2")])
def test_one_instruction_rounds_a_pair(element, pair):
    x = np.zeros((32, 2), np.float32)
    text = kernels.packer(element).compile(x, x.copy(), target="ptx", block=32).asm
    assert text.count(f"cvt.rn.{pair}.f32") == 1


@pytest.mark.parametrize(
    ("flag", "arch", "count"), [("[fast]", "sm_80", 1), ("", "sm_80", 0), ("[fast]", "sm_75", 0)]
)
def test_a_maximum_that_may_give_either_zero_is_one_instruction(flag, arch, count):
    kernel = kernels.kernel_from(f"""
        def f(%x: global float32[:], %out: global float32[:]):
            %first: float32 = load %x, int64(0)
            %second: float32 = load %x, int64(1)
            %greater: float32 = maximum{flag} %first, %second
            store %out, int64(0), %greater
    """)
    x = np.zeros(2, np.float32)
    assert kernel.compile(x, x.copy(), target="ptx", arch=arch).asm.count("max.NaN.f32") == count
