"""Patterns in AMD's assembly, and the code objects as a reader that is not ours sees them."""

import io
import re
import struct

import numpy as np
import pytest

import gpukern as gk
from gpukern.targets.amdgpu import ocml
from gpukern.targets.amdgpu.architectures import WAVE_SIZES, parse_architecture
from tests.needs import missing, need_module
from tests.targets import gpu_kernels
from tests.targets.gpu_kernels import floats, saxpy

elffile = need_module("elftools.elf.elffile")
msgpack = need_module("msgpack")


def build(function, *arguments, arch="gfx942", block=256, **options):
    kernel = gk.kernel(cache=False, **options)(function)
    return kernel.compile(*arguments, target="amdgpu", arch=arch, block=block)


class CodeObject:
    """A code object as a loader finds it: by segment, and by symbol."""

    def __init__(self, compiled):
        self.elf = elffile.ELFFile(io.BytesIO(compiled.binary))
        self.loads = list(self.elf.iter_segments("PT_LOAD"))
        [note] = next(self.elf.iter_segments("PT_NOTE")).iter_notes()
        self.metadata = msgpack.unpackb(note["n_descdata"])
        [self.kernel] = self.metadata["amdhsa.kernels"]
        self.arguments = [each for each in self.kernel[".args"] if ".name" in each]

    def symbol(self, name):
        [symbol] = self.elf.get_section_by_name(".symtab").get_symbol_by_name(name)
        return symbol

    def segment(self, address):
        [found] = [each for each in self.loads if 0 <= address - each["p_vaddr"] < each["p_memsz"]]
        return found

    def read(self, address, size):
        segment = self.segment(address)
        return segment.data()[address - segment["p_vaddr"] :][:size]


@pytest.fixture
def no_ocml(monkeypatch):
    monkeypatch.setattr(ocml, "find", lambda architecture: None)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_everything_links(arch):
    code = CodeObject(build(gpu_kernels.medley, *gpu_kernels.medley_arguments(), arch=arch))
    assert code.kernel[".group_segment_fixed_size"] >= 1024
    assert not code.kernel[".uses_dynamic_stack"]
    assert not [each for each in code.elf.iter_sections() if each["sh_type"] == "SHT_RELA"]
    kinds = {each[".value_kind"] for each in code.kernel[".args"]}
    assert "hidden_block_count_y" in kinds
    assert not kinds & {"hidden_hostcall_buffer", "hidden_heap_v1", "hidden_queue_ptr"}


@pytest.mark.parametrize("arch", WAVE_SIZES)
def test_every_architecture_gives_a_loadable_object(arch):
    code = CodeObject(build(gpu_kernels.lanes, np.zeros(256, np.int32), arch=arch, checks=False))
    assert (code.elf["e_type"], code.elf["e_machine"]) == ("ET_DYN", "EM_AMDGPU")
    assert code.metadata["amdhsa.target"] == f"amdgcn-amd-amdhsa--{arch}"
    assert code.metadata["amdhsa.version"] == [1, 2]
    assert code.kernel[".wavefront_size"] == (64 if arch.startswith("gfx9") else 32)
    assert [each["p_flags"] for each in code.loads] == [0b100, 0b101, 0b110]
    assert all(each["p_vaddr"] % 4096 == 0 == each["p_offset"] % 4096 for each in code.loads)

    descriptor = code.symbol(code.kernel[".symbol"])["st_value"]
    entry = code.symbol(code.kernel[".name"])["st_value"]
    [distance] = struct.unpack_from("<q", code.read(descriptor, 64), 16)
    assert descriptor + distance == entry
    assert (descriptor % 64, entry % 256) == (0, 0)
    assert code.segment(entry) is code.loads[1]


def test_the_dynamic_section_leads_to_the_symbols():
    code = CodeObject(build(saxpy, np.float32(2), *floats(3)))
    hashes = code.elf.get_section_by_name(".hash")
    dynamic = next(code.elf.iter_segments("PT_DYNAMIC"))
    listed = {symbol.name: symbol["st_value"] for symbol in dynamic.iter_symbols()}
    for name in code.kernel[".name"], code.kernel[".symbol"]:
        assert listed[name] == hashes.get_symbol(name)["st_value"] == code.symbol(name)["st_value"]


def test_the_code_finds_a_captured_array():
    def look_up(x, places):
        x[0] = gpu_kernels.TABLE[places[0]]

    code = CodeObject(build(look_up, *floats(1), np.zeros(1, np.int32)))
    entry = code.symbol(code.kernel[".name"])
    text = code.read(entry["st_value"], entry["st_size"])
    # s_getpc_b64, then s_add_u32 and s_addc_u32, each followed by half of a distance.
    [found] = re.finditer(rb"\x00\x1c.\xbe(.\xff.\x80)(....).\xff.\x82(....)", text, re.DOTALL)
    distance = int.from_bytes(found[2] + found[3], "little", signed=True)
    address = entry["st_value"] + found.start(1) + distance
    assert code.read(address, 1024) == gpu_kernels.TABLE.tobytes()


def test_the_parameters_are_the_artifacts_slots():
    compiled = build(gpu_kernels.memories, *floats(1), np.zeros(256, np.int32))
    slots = [slot for slot in compiled.artifact.slots if slot.word is not None]
    expected = [getattr(slot.type, "itemsize", 8) for slot in slots]
    assert [each[".size"] for each in CodeObject(compiled).arguments] == expected


def test_opencl_gets_a_local_pointer_and_an_offset_for_each_buffer():
    arguments = *floats(1), np.zeros(256, np.int32)
    compiled = build(gpu_kernels.memories, *arguments, arch="gfx942-opencl")
    described, count = CodeObject(compiled).arguments, len(compiled.artifact.slots)
    kinds = [each[".value_kind"] for each in described[:count]]
    assert kinds.count("dynamic_shared_pointer") == 1
    offsets = [(each[".value_kind"], each[".size"]) for each in described[count:]]
    assert offsets == [("by_value", 8)] * kinds.count("global_buffer")


def test_launch_bounds_follow_the_block():
    arguments = np.float32(2), *floats(3)
    fixed = CodeObject(build(saxpy, *arguments, block=(64, 2))).kernel
    general = CodeObject(build(saxpy, *arguments, block=None)).kernel
    assert fixed[".reqd_workgroup_size"] == [64, 2, 1]
    assert fixed[".max_flat_workgroup_size"] == 128
    assert general[".max_flat_workgroup_size"] == 1024
    assert "hidden_group_size_x" in {each[".value_kind"] for each in general[".args"]}


def test_each_kind_of_memory_has_its_own_instructions():
    text = build(gpu_kernels.memories, *floats(1), np.zeros(256, np.int32)).asm
    for instruction in ("global_load", "global_store", "ds_read", "ds_write", "scratch_load"):
        assert instruction in text
    assert "s_barrier" in text
    assert not re.search(r"flat_(load|store)|s_trap", text)


def test_a_wave_of_64_is_two_warps():
    wide, narrow = (
        build(gpu_kernels.lanes, np.zeros(256, np.int32), arch=arch, checks=False)
        for arch in ("gfx90a", "gfx1100")
    )
    assert wide.asm.count("ds_bpermute_b32") == 4
    assert "llvm.amdgcn.ballot.i64" in wide.llvm
    assert "lshr i64" in wide.llvm
    assert "llvm.amdgcn.ballot.i32" in narrow.llvm


def test_a_drivers_name_for_a_gpu_is_understood():
    architecture = parse_architecture("gfx90a:sramecc+:xnack-")
    assert (str(architecture), architecture.isa_version) == ("gfx90a", 9010)
    assert parse_architecture("gfx1201").isa_version == 12001


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1201"])
def test_ocml_is_used_where_it_is_found(arch):
    if ocml.locate() is None:
        missing("ocml (ROCm's device libraries, with ROCM_PATH naming their prefix)")
    compiled = build(gpu_kernels.waves, *floats(1), arch=arch)
    assert re.search(r"v_(s_)?exp_f32", compiled.asm)
    assert "__oclc" not in compiled.llvm
    assert CodeObject(compiled).kernel[".private_segment_fixed_size"] == 0


@pytest.mark.usefixtures("no_ocml")
def test_maths_needs_no_ocml():
    compiled = build(gpu_kernels.waves, *floats(1))
    assert "v_exp_f32" not in compiled.asm
    assert "v_fma" in compiled.asm


@pytest.mark.usefixtures("no_ocml")
@pytest.mark.parametrize("name", gpu_kernels.AWKWARD_NAMES)
def test_any_name_will_do(name):
    compiled = build(gpu_kernels.renamed(saxpy, name), np.float32(2), *floats(3))
    assert CodeObject(compiled).kernel[".name"] == compiled.artifact.name
