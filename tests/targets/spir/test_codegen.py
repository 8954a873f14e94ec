"""The code that the OpenCL target generates, with no device."""

import math
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern.errors import InternalError
from gpukern.targets.spir import codegen
from gpukern.targets.spir.device import arch_of
from gpukern.targets.spir.emit import emitter
from tests.needs import need_module, need_program

TABLE = np.arange(16, dtype=np.float32)
FLOATS = np.zeros(64, np.float32)
TRIPLE = "spirv64v1.2-unknown-unknown"


def every_space(x, scale, total):
    tile = gk.shared.array(64, np.float32)
    dynamic = gk.shared.array(0, np.float32)
    mine = gk.local.array(4, np.float32)
    t = gk.threadIdx.x
    for k in range(x.size):
        mine[k & 3] = math.exp(x[k]) * TABLE[k & 15]
    tile[t] = dynamic[t] = mine[t & 3]
    gk.syncthreads()
    gk.atomic.add(total, 0, gk.warp.sum(tile[63 - t] * scale + dynamic[0]))


def saxpy(a, x, y):
    i = gk.grid(1)
    if i < y.size:
        y[i] = a * x[i] + y[i]


def compile_every_space(arch=None):
    arguments = FLOATS, 2.0, FLOATS.copy()
    return gk.kernel(every_space).compile(*arguments, target="spir", arch=arch, block=64)


def compile_saxpy(arch=None, **options):
    kernel = gk.kernel(**options)(saxpy)
    return kernel.compile(2.0, FLOATS, FLOATS.copy(), target="spir", arch=arch, block=64)


def validate(binary):
    result = subprocess.run(
        [need_program("spirv-val"), "-"], input=binary, capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("arch", ["spirv1.0,no-generic", "spirv1.2", "spirv1.4,atomic-float32"])
def test_modules_are_valid_and_of_the_version_asked_for(arch):
    binary = compile_every_space(arch).binary
    assert f"spirv{binary[6]}.{binary[5]}" == arch.partition(",")[0]
    validate(binary)


def test_the_entry_point_casts_to_generic_and_calls_a_device_function():
    llvm = compile_every_space().llvm
    body, entry = llvm.split("define spir_kernel void @gk_every_space(")
    assert re.search(r"spir_func void @gk_every_space_body\(.*ptr addrspace\(4\)", body)
    assert re.search(r"addrspacecast ptr addrspace\(1\) %\w+ to ptr addrspace\(4\)", entry)
    assert "call spir_func void @gk_every_space_body(" in entry
    assert "addrspace(2) constant [64 x i8]" in body
    assert re.search(r"@gk_every_space\.\w+ = internal addrspace\(3\) global \[256 x i8\]", body)
    assert "!opencl.ocl.version" in entry and "!opencl.spir.version" in entry


def test_metadata_describes_every_parameter():
    llvm = compile_every_space().llvm
    parameters, attachments = re.search(r"spir_kernel void @\w+\((.*)\) conv(.*)", llvm).groups()
    nodes = {
        key: re.search(rf"^!{number} = !{{(.*)}}", llvm, re.MULTILINE)[1].split(", ")
        for key, number in re.findall(r"!(\w+) !(\d+)", attachments)
    }
    spaces = [re.search(r"addrspace\((\d)\)|$", each)[1] or "0" for each in parameters.split(", ")]
    assert nodes["kernel_arg_addr_space"] == [f"i32 {space}" for space in spaces]
    assert {"0", "1", "3"} == set(spaces)
    for key in "access_qual", "type", "base_type", "type_qual", "name":
        assert len(nodes[f"kernel_arg_{key}"]) == len(spaces)
    assert nodes["reqd_work_group_size"] == ["i32 64", "i32 1", "i32 1"]


def test_arrays_that_a_thread_chooses_between_keep_their_sizes():
    other = np.arange(19, dtype=np.float32)

    def choose(out):
        t = gk.threadIdx.x
        shared = gk.shared.array(10, np.int32) if t % 3 else gk.shared.array(11, np.int32)
        private = gk.local.array(12, np.int32) if t % 5 else gk.local.array(13, np.int32)
        shared[t] = private[t] = (TABLE if t % 7 else other)[t]
        out[t] = shared[t ^ 1] + private[t ^ 1]

    asm = gk.kernel(choose).compile(FLOATS, target="spir").asm
    rows = {row[0]: row[2:] for row in map(str.split, asm.splitlines()) if row[1:2] == ["="]}
    variables = [row for row in rows.values() if row[0] == "OpVariable" and row[2] != "Input"]
    types = [rows[rows[row[1]][2]] for row in variables]
    assert [row[0] for row in types] == ["OpTypeArray"] * 6
    assert sorted(int(rows[row[2]][2]) // 4 for row in types) == [10, 11, 12, 13, 16, 19]


def test_a_chain_of_integer_casts_is_valid():
    def chain(x, out):
        out[0] = np.int32(np.uint8(x[0]))
        out[1] = np.int32(np.int8(x[1]))
        out[2] = np.int64(np.uint16(np.int32(x[2])))
        out[3] = np.uint8(gk.threadIdx.x)

    longs = np.zeros(4, np.int64)
    validate(gk.kernel(chain).compile(longs, longs.astype(np.int32), target="spir").binary)


def test_a_device_without_generic_pointers_gets_none():
    assert "GenericPointer" in compile_saxpy("spirv1.2").asm
    assert "Generic" not in compile_saxpy("spirv1.2,no-generic").asm


def test_float_atomics_are_native_only_where_the_device_has_them():
    assert "OpAtomicFAddEXT" in compile_every_space("spirv1.2,atomic-float32").asm
    assert "OpAtomicFAddEXT" not in compile_every_space("spirv1.2").asm


@pytest.mark.parametrize(
    ("arch", "name"), [("spirv1.2", "BuiltIn GlobalInvocationId"), ("opencl-c", "get_global_id(0)")]
)
def test_the_grid_index_is_the_global_id(arch, name):
    assert name in compile_saxpy(arch).asm


@pytest.mark.parametrize(
    ("arch", "off"), [("spirv1.2", "ContractionOff"), ("opencl-c", "FP_CONTRACT OFF")]
)
def test_only_gpukern_decides_what_is_fused(arch, off):
    fused, strict = compile_saxpy(arch).asm, compile_saxpy(arch, fastmath="strict").asm
    assert re.search(r"\bfma\b", fused)
    assert not re.search(r"\bfma\b", strict)
    assert off in strict


def test_fastmath_does_not_rule_out_nan():
    def divide(x):
        x[0] = x[1] / x[2]

    asm = gk.kernel(fastmath=True)(divide).compile(FLOATS, target="spir").asm
    assert re.findall(r"FPFastMathMode (\S+)", asm) == ["NSZ|AllowRecip"]


@pytest.mark.parametrize(
    ("language", "double"), [("spirv1.2", "OpTypeFloat 64"), ("opencl-c", "double")]
)
def test_python_floats_need_no_float64(language, double):
    def ramp(out, step):
        i = gk.grid(1)
        out[i] = math.sin(i * step) + 0.1

    def compiled(arch):
        return gk.kernel(ramp).compile(FLOATS, 0.5, target="spir", arch=arch).asm

    assert double in compiled(f"{language},cpu")
    assert double not in compiled(f"{language},no-float64")


@pytest.mark.parametrize(
    ("arch", "message"), [("no-float64", "float64"), ("no-atomic64", "no 64-bit atomics")]
)
def test_what_a_device_lacks_is_refused_at_its_line(arch, message):
    def count(total):
        gk.atomic.add(total, 0, 1.5)

    with pytest.raises(gk.CompileError, match=message) as caught:
        gk.kernel(count).compile(np.zeros(1), target="spir", arch=f"opencl-c,{arch}")
    assert caught.value.lineno == count.__code__.co_firstlineno + 1


@pytest.mark.parametrize("arch", ["spirv2.0", "sm_80", "spirv,fast", "opencl-c,local=x", ""])
def test_an_unknown_architecture_lists_the_known(arch):
    with pytest.raises(gk.DeviceError, match=r"unknown OpenCL architecture.*spirv1\.4, opencl-c"):
        compile_saxpy(arch)


@pytest.mark.parametrize(
    ("differences", "arch"),
    [
        ({}, "opencl-c"),
        ({"il_version": ""}, "opencl-c"),
        ({"il_version": "SPIR-V_1.2 SPIR-V_1.0", "version": "OpenCL 2.1"}, "spirv1.2"),
        ({"il_version": "SPIR-V_1.4 SPIR-V_1.5"}, "spirv1.4,no-generic"),
        ({"il_version": "SPIR-V_1.2", "address_bits": 32}, "opencl-c"),
        (
            {"extensions": "", "local_mem_size": 65536},
            "opencl-c,no-float64,no-atomic64,local=65536",
        ),
    ],
)
def test_a_drivers_answers_give_the_architecture(differences, arch):
    gpu = {
        "type": need_module("pyopencl").device_type.GPU,
        "platform": SimpleNamespace(name="A GPU maker's", vendor="Intel"),
        "version": "OpenCL 3.0",
        "address_bits": 64,
        "local_mem_size": 32768,
        "extensions": "cl_khr_fp64 cl_khr_int64_base_atomics cl_khr_int64_extended_atomics",
    }
    assert str(arch_of(SimpleNamespace(**gpu | differences))) == arch


def test_only_a_compile_starts_the_emitter(monkeypatch):
    started = []
    monkeypatch.setattr(emitter, "start", lambda: started.append(True))
    assert codegen.traits(codegen.resolve_arch(None)).has_float64
    assert not started
    compile_every_space()
    assert started


def test_a_module_comes_out_the_same_every_time():
    """In one process, LLVM starts to repeat ids after ten to twenty modules."""
    compiled = compile_every_space()
    assert {emitter.emit(compiled.llvm, TRIPLE) for _ in range(30)} == {compiled.binary}


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("nonsense", "expected instruction opcode"),
        ("%old = atomicrmw fadd ptr addrspace(1) %p, float 1.0 monotonic", "atomic_float_add"),
    ],
    ids=["raises", "aborts"],
)
def test_a_failure_in_llvm_is_an_exception_and_the_next_module_is_fine(body, complaint):
    module = f"define spir_kernel void @k(ptr addrspace(1) %p) {{\n{body}\nret void\n}}"
    with pytest.raises(InternalError, match=complaint):
        emitter.emit(f'target triple = "{TRIPLE}"\n{module}', TRIPLE)
    assert "OpEntryPoint Kernel" in compile_saxpy().asm
