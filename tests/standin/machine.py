"""Rebuilds a kernel's optimised LLVM module for this processor, and runs grids of it."""

import ctypes
import functools
import re
import struct
import threading
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from gpukern.drivers.host_code import load_host_code
from tests.standin.native import address_of, build_library
from tests.standin.status import Refusal, Status

WATCHDOG_SECONDS = 30.0
"""Of processor time, after which a launch counts as hung."""

tally = None
"""If set, the `banks.Tally` to which every launch adds its accesses to shared memory."""

_SHARED = re.compile(
    r'^@"?([^ "]+)"? = [^\n"]*addrspace\(3\) global (.+?)( undef| poison)?,.*', re.M
)
_ATOMIC = re.compile(r"^(?=  \S+ = (?:load atomic|load volatile|cmpxchg|atomicrmw) )", re.M)
_WIDE_ACCESS = re.compile(r"^(  (?:\S+ = load|store) <.*, ptr (%\S+)), align (\d+)", re.M)
_CHECKED, _UNCHECKED = r"  call void @check_alignment(ptr \2, i64 \3)\n\g<0>", r"\1, align 1"
_VENDORS = re.compile(r"@llvm\.((?:nvvm|amdgcn|fmuladd)\.[\w.]+)")
_MATRIX_INTRINSIC = re.compile(
    r"^declare (.*) @((?:nvvm_(?:mma|ldmatrix)|amdgcn_(?:mfma|wmma))_\w+)\((.*)\).*", re.M
)
_LEADING_TYPE = re.compile(r"<[^>]*>|\w+")
_SLOT, _SLOTTED = "[8 x i32]", ".slotted"
_SHARED_ACCESS = re.compile(
    r"^  (?:\S+ = (load)|(store)) (<[^>]*>|\w+).*?, ptr addrspace\(3\) (.*), align \d+", re.M
)
_INLINE_PTX = re.compile(r'\basm "([^"]*)", "=(\w)[^"]*"')
_OPCODE = re.compile(r"(?<![\w.])(?!mov\.)[a-z]+(?:\.\w+)+")
_ONLY_FOR_GPUS = re.compile(
    r"""
    ^target\ .* | ^\ \ fence\ .* | ,?\ addrspace\(\d+\) | \ syncscope\("[^"]*"\)
    | \b(?:ptx_kernel|amdgpu_kernel|protected|inreg)\ | (?<=\ )tail\ (?=call\ )
    | "target-(?:cpu|features)"="[^"]*"
    """,
    re.M | re.X,
)
_HALF_CONVERSIONS = "extendhfsf2 extendhfdf2 truncsfhf2 truncdfhf2 truncsfbf2 truncdfbf2"

_running = threading.Lock()


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("hidden_arguments", ctypes.c_void_p),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("wave_size", ctypes.c_uint32),
        ("shared_bytes", ctypes.c_uint32),
        ("seconds", ctypes.c_double),
        ("notes_accesses", ctypes.c_bool),
    )


class _Access(NamedTuple):
    """A thread's access to shared memory, after its block has passed so many barriers."""

    site: int
    block: int
    barriers: int
    thread: int
    offset: int
    size: int
    kind: str

    KINDS = ("load", "store", "ldmatrix", "cp.async")
    FORMAT = struct.Struct("P6I")


def _noted_accesses():
    start = ctypes.c_void_p.in_dll(_runtime(), "accesses").value
    count = ctypes.c_size_t.in_dll(_runtime(), "access_count").value
    rows = _Access.FORMAT.iter_unpack(ctypes.string_at(start, count * _Access.FORMAT.size))
    return (_Access(*fields, _Access.KINDS[kind]) for *fields, kind in rows)


@functools.cache
def _runtime():
    sources = sorted(Path(__file__).parent.glob("*.c"))
    # A fortified longjmp refuses to jump to another stack.
    options = "-O1", "-U_FORTIFY_SOURCE", "-frounding-math", "-Wl,-Bsymbolic"
    return build_library("libgpukern-standin.so", *options, *sources, "-lm", "-lrt")


@functools.cache
def _host():
    """Unoptimised code is quick to make, and keeps each collective at one address."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(opt=0, reloc="pic", codemodel="small")


class HostKernel:
    """`interface` is what the binary says of the kernel, and `text` the module it was made from."""

    def __init__(self, interface, text):
        self.interface, self._text = interface, text
        self._code = self._build(text)

    @functools.cached_property
    def _noting_code(self):
        return self._build(_note_accesses(self._text))

    def _build(self, text):
        interface = self.interface
        shared = [found[1] for found in _SHARED.finditer(text)]
        with llvm.create_context() as context, llvm.parse_assembly(_port(text), context) as module:
            module.triple, module.data_layout = _host().triple, str(_host().target_data)
            entry = _entry_point(interface, module.get_function(interface.name))
            module.link_in(llvm.parse_assembly(entry, context))
            places, self._static_bytes = _lay_out(map(module.get_global_variable, shared))
            imports = _stand_ins(module) | places
            binary = _host().emit_object(module)
        return load_host_code(binary, ["standin_entry"], imports)

    def run(self, grid, block, dynamic_bytes, arguments):
        segment = ctypes.create_string_buffer(bytes(arguments))
        launch = _Launch(
            entry=(self._noting_code if tally else self._code).symbols["standin_entry"],
            arguments=ctypes.addressof(segment),
            hidden_arguments=ctypes.addressof(segment) + self.interface.hidden_offset,
            grid=grid,
            block=block,
            wave_size=self.interface.wave_size,
            shared_bytes=self._static_bytes + dynamic_bytes,
            seconds=WATCHDOG_SECONDS,
            notes_accesses=bool(tally),
        )
        with _running:
            if status := _runtime().run_grid(ctypes.byref(launch)):
                reason = ctypes.string_at(address_of(_runtime().failure)).decode()
                raise Refusal(Status(status), reason)
            if tally:
                tally.add(_noted_accesses())


def _note_accesses(text):
    def note(found):
        load, store, type, address = found.groups()
        size = f"ptrtoint (ptr getelementptr ({type}, ptr null, i32 1) to i32)"
        kind = _Access.KINDS.index(load or store)
        return f"  call void @note_plain_access(ptr {address}, i32 {size}, i32 {kind})\n{found[0]}"

    return _SHARED_ACCESS.sub(note, text) + "\ndeclare void @note_plain_access()\n"


def _port(text):
    """One address space, calls in place of the vendor's intrinsics, and shared memory imported."""
    # AMD's instructions need no alignment, so modules that differ in it may share a binary.
    wide_access = _CHECKED if "ptx_kernel" in text else _UNCHECKED
    text = _SHARED.sub(r'@"\1" = external global \2', text)
    text = _ONLY_FOR_GPUS.sub("", text).replace("addrspacecast", "bitcast")
    text = _VENDORS.sub(lambda found: "@" + found[1].replace(".", "_"), text)
    text = _MATRIX_INTRINSIC.sub(_pass_in_slots, text)
    text = _ATOMIC.sub("  call void @give_way()\n", text)
    text = _WIDE_ACCESS.sub(wide_access, text)
    text = _INLINE_PTX.sub(_name_inline_ptx, text)
    called = {"give_way", "check_alignment", *re.findall(r"@(ptx_\w+)\(", text)}
    return text + "".join(f"\ndeclare void @{name}()" for name in called)


def _pass_in_slots(declaration):
    """A definition that hands its call's site, its arguments and room for its result to C."""
    result, name, listed = declaration.groups()
    types = [_LEADING_TYPE.match(each)[0] for each in listed.split(", ")]
    stores = "".join(
        f"%at{n} = getelementptr {_SLOT}, ptr %slots, i32 {n}\n"
        f"store {_SLOT} zeroinitializer, ptr %at{n}\n"
        f"store {type} %{n}, ptr %at{n}\n"
        for n, type in enumerate(types)
    )
    return f"""
        declare void @{name}{_SLOTTED}()
        define internal {result} @{name}({", ".join(types)}) noinline {{
            entry:
            %slots = alloca {_SLOT}, i32 {len(types)}, align 32
            %room = alloca {_SLOT}, align 32
            {stores}
            %site = call ptr @llvm.returnaddress(i32 0)
            call void @{name}{_SLOTTED}(ptr %site, ptr %slots, ptr %room)
            %result = load {result}, ptr %room
            ret {result} %result
        }}
    """


def _name_inline_ptx(found):
    other = _OPCODE.search(re.sub(r"\\..", " ", found[1]))
    opcode = other[0] if other else "mov"
    return f"@ptx_{opcode.replace('.', '_')}_{found[2]}"


def _size_of(type):
    return _host().target_data.get_abi_size(type)


def _entry_point(interface, kernel):
    """Reads each argument from where the binary says that it is."""
    types = [argument.type for argument in kernel.arguments]
    sizes, listed = list(map(_size_of, types)), [each.size for each in interface.parameters]
    if sizes != listed:
        raise Refusal(Status.INVALID_IMAGE, f"parameters of {sizes} bytes are listed as {listed}")
    loads = "".join(
        f"%at{number} = getelementptr i8, ptr %segment, i64 {parameter.offset}\n"
        f"%a{number} = load {type}, ptr %at{number}, align 1\n"
        for number, (type, parameter) in enumerate(zip(types, interface.parameters))
    )
    arguments = ", ".join(f"{type} %a{number}" for number, type in enumerate(types))
    return f"""
        declare void @{kernel.name}({", ".join(map(str, types))})
        define void @standin_entry(ptr %segment) {{
            {loads}
            call void @{kernel.name}({arguments})
            ret void
        }}
    """


def _lay_out(variables):
    """The address of each shared array, with the dynamic one last, and the size of the others."""
    sizes = {variable.name: _size_of(variable.global_value_type) for variable in variables}
    places, used = {}, 0
    for name in sorted(sizes, key=sizes.get, reverse=True):
        places[name] = address_of(_runtime().shared_memory) + used
        used += sizes[name] + -sizes[name] % 16
    return places, used


def _stand_ins(module):
    wanted = {
        function.name: function.name.removesuffix(_SLOTTED)
        for function in module.functions
        if function.is_declaration and not function.name.startswith("llvm.")
    }
    if absent := [name for name in wanted.values() if not hasattr(_runtime(), name)]:
        raise Refusal(Status.NOT_SUPPORTED, f"there is no stand-in for {', '.join(absent)}")
    names = {f"__{name}": f"host_{name}" for name in _HALF_CONVERSIONS.split()}
    names |= wanted
    return {name: address_of(getattr(_runtime(), ours)) for name, ours in names.items()}
