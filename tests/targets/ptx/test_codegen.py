"""Patterns in the PTX, and NVIDIA's assembler as the judge of whether it is valid."""

import math
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import gpukern as gk
from gpukern.targets.ptx import libdevice
from gpukern.targets.ptx.architectures import ARCHITECTURES, architecture_for
from tests.needs import missing, need_module
from tests.targets import gpu_kernels
from tests.targets.gpu_kernels import floats, saxpy


def ptx(function, *arguments, arch="sm_90", block=256, **options):
    kernel = gk.kernel(cache=False, **options)(function)
    return kernel.compile(*arguments, target="ptx", arch=arch, block=block).asm


@pytest.fixture
def assemble(tmp_path):
    """Runs ptxas, and gives its report of registers and memory."""
    program = need_module("cuda.pathfinder").find_nvidia_binary_utility("ptxas") or missing("ptxas")

    def run(text, arch="sm_90"):
        source = tmp_path / "kernel.ptx"
        source.write_text(text)
        command = [program, "-v", "-arch", arch, source, "-o", tmp_path / "kernel.cubin"]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, finished.stderr
        return finished.stderr

    return run


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_assembles(arch, assemble):
    text = ptx(gpu_kernels.medley, *gpu_kernels.medley_arguments(), arch=arch)
    assert f".target {arch}\n" in text
    assert f"for '{arch}'" in assemble(text, arch)


@pytest.mark.parametrize(
    ("arch", "version"),
    [("sm_75", "6.5"), ("sm_80", "7.0"), ("sm_90", "7.8"), ("sm_100", "8.6"), ("sm_120", "8.7")],
)
def test_the_version_is_the_first_that_has_the_architecture(arch, version):
    assert f".version {version}\n" in ptx(saxpy, np.float32(2), *floats(3), arch=arch)


def test_a_gpu_gets_the_newest_architecture_that_it_can_run():
    found = [architecture_for(capability) for capability in (70, 75, 88, 90, 101, 130)]
    assert found == [None, "sm_75", "sm_87", "sm_90", "sm_100", "sm_121"]


def test_inputs_are_read_through_the_read_only_cache_with_narrow_indices():
    text = ptx(saxpy, np.float32(2), *floats(3), checks=False)
    assert text.count("ld.global.nc.b32") == 2
    assert text.count("st.global.b32") == 1
    assert "fma.rn.f32" in text
    assert not re.search(r"setp\.\w+\.[sub]64|cvta|\.local", text)


def test_an_input_that_overlaps_the_output_is_read_normally():
    [x, y] = floats(2)
    assert ".nc" not in ptx(saxpy, np.float32(2), x, y, x)


def test_strict_arithmetic_cannot_be_fused_by_the_assembler():
    text = ptx(saxpy, np.float32(2), *floats(3), fastmath="strict")
    assert "mul.rn.f32" in text
    assert "add.rn.f32" in text
    assert "fma" not in text


def test_launch_bounds_follow_the_block():
    arguments = np.float32(2), *floats(3)
    fixed, general = ptx(saxpy, *arguments, block=(64, 2)), ptx(saxpy, *arguments, block=None)
    assert ".reqntid 64, 2, 1" in fixed
    assert "%ntid" not in fixed
    assert ".maxntid 1024" in general
    assert "%ntid.x" in general


def test_each_kind_of_memory_has_its_own_instructions():
    text = ptx(gpu_kernels.memories, *floats(1), np.zeros(256, np.int32))
    for instruction in ("ld.shared", "st.shared", "ld.const", "ld.local", "bar.sync"):
        assert instruction in text
    assert re.search(r"\.extern \.shared \.align 16 \.b8 \w+\[\]", text)


def test_a_value_written_by_another_thread_is_read_again_after_a_barrier():
    def publish(x, out):
        before = x[0]
        gk.syncthreads()
        if gk.threadIdx.x == 0:
            x[0] = 7
        gk.syncthreads()
        out[gk.threadIdx.x] = x[0] - before

    assert "ld.global" in ptx(publish, *floats(2)).rpartition("bar.sync")[2]


def test_warp_operations_are_single_instructions():
    text = ptx(gpu_kernels.lanes, np.zeros(256, np.int32), checks=False)
    for instruction in ("idx", "up", "down", "bfly"):
        assert text.count(f"shfl.sync.{instruction}.b32") == 1
    assert "vote.sync.ballot.b32" in text
    assert "shared" not in text


def tally(totals, values):
    gk.atomic.add(totals, 0, values[gk.grid(1)])


@pytest.mark.parametrize(
    ("dtype", "arch", "instruction"),
    [
        (np.int32, "sm_75", "red.global.add.u32"),
        (np.int64, "sm_75", "red.global.add.u64"),
        (np.float64, "sm_75", "red.global.add.f64"),
        (np.float16, "sm_75", "red.global.add.noftz.f16"),
        (ml_dtypes.bfloat16, "sm_90", "red.global.add.noftz.bf16"),
    ],
)
def test_atomic_add_is_native(dtype, arch, instruction):
    text = ptx(tally, np.zeros(1, dtype), np.zeros(256, dtype), arch=arch, checks=False)
    assert instruction in text
    assert ".cas." not in text


def test_a_float32_atomic_add_has_a_path_for_tiny_addends_unless_there_can_be_none():
    def count(totals):
        gk.atomic.add(totals, gk.grid(1), 1.0)

    varying, constant = ptx(tally, *floats(2), checks=False), ptx(count, *floats(1), checks=False)
    assert "red.global.add.f32" in varying
    assert ".cas." in varying
    assert "red.global.add.f32" in constant
    assert ".cas." not in constant


@pytest.mark.parametrize(
    ("source", "result", "instruction"),
    [
        (np.float32, np.float16, "cvt.rn.f16.f32"),
        (np.float32, ml_dtypes.bfloat16, "cvt.rn.bf16.f32"),
        (np.float32, np.int32, "cvt.rzi.s32.f32"),
        (np.float32, np.uint32, "cvt.rzi.u32.f32"),
    ],
)
def test_a_conversion_is_one_instruction(source, result, instruction):
    def convert(x, out):
        out[0] = x[0]

    text = ptx(convert, np.zeros(1, source), np.zeros(1, result), checks=False)
    assert instruction in text
    assert "selp" not in text


def test_a_failure_ends_the_thread_and_does_not_trap():
    def poke(x, where):
        x[where[0]] = 1

    text = ptx(poke, *floats(1), np.zeros(1, np.int32))
    assert "st.volatile.global" in text
    assert "trap" not in text


def test_division_and_square_root_are_exact_unless_fastmath_is_on():
    def norm(x):
        x[0] = x[1] / math.sqrt(x[2]) + math.sqrt(x[3])

    exact, fast = ptx(norm, *floats(1)), ptx(norm, *floats(1), fastmath=True)
    assert "div.rn.f32" in exact
    assert "sqrt.rn.f32" in exact
    assert "approx" not in exact
    assert "sqrt.approx" in fast


def test_libdevice_is_used_where_it_is_found(assemble):
    if libdevice.find() is None:
        missing("libdevice")
    text = ptx(gpu_kernels.waves, *floats(1))
    assert "ex2.approx" in text
    assert ".extern .func" not in text
    assemble(text)


def test_maths_needs_no_libdevice(assemble, monkeypatch):
    monkeypatch.setattr(libdevice, "find", lambda: None)
    text = ptx(gpu_kernels.waves, *floats(1))
    assert "approx" not in text
    assert ".func" not in text
    assemble(text)


def test_a_small_local_array_lives_in_registers(assemble):
    def reverse(x):
        held = gk.local.array(8, np.float32)
        for k in range(8):
            held[k] = x[k]
        for k in range(8):
            x[k] = held[7 - k]

    assert " 0 bytes stack frame" in assemble(ptx(reverse, *floats(1)))


@pytest.mark.parametrize("name", gpu_kernels.AWKWARD_NAMES)
def test_any_name_will_do(name, assemble):
    assemble(ptx(gpu_kernels.renamed(gpu_kernels.waves, name), *floats(1)))


def test_an_atomic_load_from_an_array_that_is_only_read(assemble):
    def peek(x, out):
        out[0] = gk.atomic.load(x, 0) + x[1]

    text = ptx(peek, *floats(2))
    assert "ld.relaxed.gpu.global" in text
    assemble(text)


def test_threads_compile_the_same_code_as_one_does():
    def work(_):
        return ptx(gpu_kernels.waves, *floats(1))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(4))) == {work(0)}


def test_all_of_a_64_bit_shift_count_is_read():
    def shift(x):
        x[0] = (x[1] << x[2]) + (x[3] >> x[4] if x[4] < 64 else 0)

    text = ptx(shift, np.zeros(5, np.uint64))
    assert text.count("ld.global.b64") == 4
    assert "ld.global.b32" not in text


def test_the_sign_of_an_int16_is_changed_in_32_bits(assemble):
    def signs(x, out):
        out[0], out[1] = -x[0], abs(x[1])

    text = ptx(signs, np.zeros(2, np.int16), np.zeros(2, np.int64))
    assert re.findall(r"(?:neg|abs)\.s\d+", text) == ["neg.s32", "abs.s32"]
    assemble(text)


def test_part_of_a_float_is_cut_out_before_it_is_stored(assemble):
    def double(records):
        records[0].mass *= 2

    text = ptx(double, np.zeros(2, [("tag", np.uint8), ("mass", np.float32)]))
    assert re.findall(r"st\.global\.b8.*, (\S+);", text) == ["low"] * 4
    assemble(text)


def test_each_failing_path_is_a_call_of_its_own():
    def gather(x, places, out):
        for k in range(places[0]):
            out[0] += x[places[k]]

    text = ptx(gather, *floats(1), np.zeros(8, np.int32), *floats(1))
    assert text.count("call.uni") == 2
    assert text.count(".cas.") == 1
