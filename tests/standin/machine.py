"""Rebuilds a kernel's optimised LLVM module for this processor, and runs grids of it."""

import ctypes
import functools
import re
import threading
from pathlib import Path

import llvmlite.binding as llvm

from gpukern.drivers.host_code import load_host_code
from tests.standin.native import address_of, build_library
from tests.standin.status import Refusal, Status

WATCHDOG_SECONDS = 30.0
"""Of processor time, after which a launch counts as hung."""

_SHARED = re.compile(
    r'^@"?([^ "]+)"? = [^\n"]*addrspace\(3\) global (.+?)( undef| poison)?,.*', re.M
)
_ATOMIC = re.compile(r"^(?=  \S+ = (?:load atomic|load volatile|cmpxchg|atomicrmw) )", re.M)
_WIDE_ACCESS = re.compile(r"^(  (?:\S+ = load|store) <.*, ptr (%\S+)), align (\d+)", re.M)
_CHECKED, _UNCHECKED = r"  call void @check_alignment(ptr \2, i64 \3)\n\g<0>", r"\1, align 1"
_VENDORS = re.compile(r"@llvm\.((?:nvvm|amdgcn|fmuladd)\.[\w.]+)")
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
    )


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
        self.interface = interface
        shared = [found[1] for found in _SHARED.finditer(text)]
        with llvm.create_context() as context, llvm.parse_assembly(_port(text), context) as module:
            module.triple, module.data_layout = _host().triple, str(_host().target_data)
            entry = _entry_point(interface, module.get_function(interface.name))
            module.link_in(llvm.parse_assembly(entry, context))
            places, self._static_bytes = _lay_out(map(module.get_global_variable, shared))
            imports = _stand_ins(module) | places
            binary = _host().emit_object(module)
        self._code = load_host_code(binary, ["standin_entry"], imports)

    def run(self, grid, block, dynamic_bytes, arguments):
        segment = ctypes.create_string_buffer(bytes(arguments))
        launch = _Launch(
            entry=self._code.symbols["standin_entry"],
            arguments=ctypes.addressof(segment),
            hidden_arguments=ctypes.addressof(segment) + self.interface.hidden_offset,
            grid=grid,
            block=block,
            wave_size=self.interface.wave_size,
            shared_bytes=self._static_bytes + dynamic_bytes,
            seconds=WATCHDOG_SECONDS,
        )
        with _running:
            if status := _runtime().run_grid(ctypes.byref(launch)):
                reason = ctypes.string_at(address_of(_runtime().failure)).decode()
                raise Refusal(Status(status), reason)


def _port(text):
    """One address space, calls in place of the vendor's intrinsics, and shared memory imported."""
    # AMD's instructions need no alignment, so modules that differ in it may share a binary.
    wide_access = _CHECKED if "ptx_kernel" in text else _UNCHECKED
    text = _SHARED.sub(r'@"\1" = external global \2', text)
    text = _ONLY_FOR_GPUS.sub("", text).replace("addrspacecast", "bitcast")
    text = _VENDORS.sub(lambda found: "@" + found[1].replace(".", "_"), text)
    text = _ATOMIC.sub("  call void @give_way()\n", text)
    text = _WIDE_ACCESS.sub(wide_access, text)
    text = _INLINE_PTX.sub(_name_inline_ptx, text)
    called = {"give_way", "check_alignment", *re.findall(r"@(ptx_\w+)\(", text)}
    return text + "".join(f"\ndeclare void @{name}()" for name in called)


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
    wanted = [
        function.name
        for function in module.functions
        if function.is_declaration and not function.name.startswith("llvm.")
    ]
    if absent := [name for name in wanted if not hasattr(_runtime(), name)]:
        raise Refusal(Status.NOT_SUPPORTED, f"there is no stand-in for {', '.join(absent)}")
    names = {f"__{name}": f"host_{name}" for name in _HALF_CONVERSIONS.split()}
    names |= {name: name for name in wanted}
    return {name: address_of(getattr(_runtime(), ours)) for name, ours in names.items()}
