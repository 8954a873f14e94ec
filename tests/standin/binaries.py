"""Reads PTX and AMD code objects as a driver does, with no help from our compiler."""

import functools
import io
import math
import os
import re
import struct
from dataclasses import dataclass

from tests.standin.native import run_tool
from tests.standin.status import Refusal, Status

_PARAMETER = re.compile(r"\.param \.[busf](\d+)( \.ptr)?(?: \.\w+| \d+)* \w+")

# The low byte of e_flags, from LLVM's guide to the AMDGPU back end.
_AMD_PROCESSORS = {0x3F: "gfx90a", 0x4C: "gfx942", 0x41: "gfx1100", 0x4E: "gfx1201"}
_DESCRIPTOR = struct.Struct("<III4xq32xH6x")
_WAVE_OF_32 = 1 << 10
_EXECUTABLE = 1


@dataclass(frozen=True)
class Parameter:
    offset: int
    size: int
    kind: str
    """By AMD's names: `by_value`, `global_buffer`, or one that starts with `hidden`."""


@dataclass(frozen=True)
class Interface:
    """What a binary says of its one kernel."""

    name: str
    parameters: tuple[Parameter, ...]
    static_shared_bytes: int
    max_threads: int
    required_block: tuple[int, int, int] | None
    wave_size: int = 32
    hidden: tuple[Parameter, ...] = ()

    @property
    def hidden_offset(self):
        end = max((each.offset + each.size for each in self.parameters), default=0)
        return end + -end % 8


def _require(condition, reason):
    if not condition:
        raise Refusal(Status.INVALID_IMAGE, reason)


@functools.cache
def find_ptxas():
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility("ptxas")


def read_ptx(binary, arch):
    text = binary.decode()
    try:
        report = run_tool(find_ptxas(), "-v", "-arch", arch, "-o", os.devnull, "-", text=text)
    except RuntimeError as error:
        raise Refusal(Status.INVALID_IMAGE, str(error)) from None
    [(name, declarations, directives)] = re.findall(r"\.entry (\S+)\(([^)]*)\)([^{]*)\{", text)

    parameters, offset = [], 0
    for declaration in filter(None, map(str.strip, declarations.split(","))):
        found = _PARAMETER.fullmatch(declaration)
        _require(found, f"the stand-in cannot pass {declaration}")
        size = int(found[1]) // 8
        offset += -offset % size
        parameters.append(Parameter(offset, size, "global_buffer" if found[2] else "by_value"))
        offset += size

    def shape(directive):
        found = re.search(rf"\.{directive} (.*)", directives)
        return found and (*map(int, found[1].split(",")), 1, 1)[:3]

    shared = re.search(r"(\d+) bytes smem", report)
    registers = int(re.search(r"Used (\d+) registers", report)[1])
    # A block has 65,536 registers, which its warps take 256 at a time.
    fitting = 32 * (256 // math.ceil(registers / 8))
    limit = min(math.prod(shape("maxntid") or [1024]), fitting)
    return Interface(
        name, tuple(parameters), int(shared[1]) if shared else 0, limit, shape("reqntid")
    )


def read_code_object(binary, arch):
    import msgpack
    from elftools.elf.elffile import ELFFile

    elf = ELFFile(io.BytesIO(binary))
    _require((elf["e_type"], elf["e_machine"]) == ("ET_DYN", "EM_AMDGPU"), "it is not linked")
    _require(_AMD_PROCESSORS.get(elf["e_flags"] & 0xFF) == arch, f"the code is not for {arch}")
    _require(not list(elf.iter_sections("SHT_RELA")), "relocations are left")
    [note] = next(elf.iter_segments("PT_NOTE")).iter_notes()
    metadata = msgpack.unpackb(note["n_descdata"])
    _require(metadata["amdhsa.target"].endswith(f"--{arch}"), f"the metadata is not for {arch}")
    [kernel] = metadata["amdhsa.kernels"]
    _check_descriptor(elf, kernel)

    listed = [
        Parameter(each[".offset"], each[".size"], each[".value_kind"])
        for each in kernel.get(".args", ())
    ]
    required = kernel.get(".reqd_workgroup_size")
    return Interface(
        kernel[".name"],
        tuple(each for each in listed if not each.kind.startswith("hidden")),
        kernel[".group_segment_fixed_size"],
        kernel[".max_flat_workgroup_size"],
        required and tuple(required),
        kernel[".wavefront_size"],
        tuple(each for each in listed if each.kind.startswith("hidden")),
    )


def _check_descriptor(elf, kernel):
    """The hardware starts a kernel from its descriptor, which must agree with the metadata."""
    table = elf.get_section_by_name(".symtab")
    symbols = {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()} if table else {}
    _require({kernel[".symbol"], kernel[".name"]} <= symbols.keys(), "a symbol is missing")
    descriptor, entry = symbols[kernel[".symbol"]], symbols[kernel[".name"]]
    _require(descriptor % 64 == 0 == entry % 256, "the descriptor or the code is misaligned")
    segments = list(elf.iter_segments("PT_LOAD"))

    def segment_of(address):
        holding = [each for each in segments if 0 <= address - each["p_vaddr"] < each["p_filesz"]]
        _require(len(holding) == 1, f"address {address:#x} is not in one loaded segment")
        return holding[0]

    home = segment_of(descriptor)
    *sizes, distance, properties = _DESCRIPTOR.unpack_from(
        home.data(), descriptor - home["p_vaddr"]
    )
    _require(descriptor + distance == entry, "the descriptor does not lead to the code")
    _require(segment_of(entry)["p_flags"] & _EXECUTABLE, "the code is not executable")
    keys = ".group_segment_fixed_size", ".private_segment_fixed_size", ".kernarg_segment_size"
    _require(
        sizes == [kernel[key] for key in keys], "the descriptor's sizes are not the metadata's"
    )
    wave_size = 32 if properties & _WAVE_OF_32 else 64
    _require(wave_size == kernel[".wavefront_size"], "the descriptor has another size of wave")
    _require(not kernel[".uses_dynamic_stack"], "the kernel's stack has no bound")
