"""The OpenCL C 1.2 dialect: a kernel's entry point, memory and atomics as source text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from gpukern.ir import Allocation, Constant, Op, Parameter, Value
from gpukern.ir.ops import ATOMICS
from gpukern.lowering.memory import element_of, space_of
from gpukern.lowering.source import SourcePrinter, report_source
from gpukern.targets.spir import names, opencl_c_scalars
from gpukern.targets.spir.arch import Arch
from gpukern.targets.spir.arguments import EntryPoint
from gpukern.types import Pointer, Scalar, Space, Type

_SPACES = {
    Space.GLOBAL: "__global",
    Space.SHARED: "__local",
    Space.CONSTANT: "__constant",
    Space.PRIVATE: "__private",
}
_ALIGNED = "__attribute__((aligned(16)))"
_BOTH_FENCES = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"

# NVIDIA's `mem_fence` orders memory only within a work-group.
_FENCE = f"""\
#ifdef cl_nv_pragma_unroll
#define fence_device() asm volatile("membar.gl;" ::: "memory")
#else
#define fence_device() mem_fence({_BOTH_FENCES})
#endif"""


def write_source(interface: EntryPoint, arch: Arch) -> str:
    kernel, dialect = interface.kernel, _OpenCLC(interface)
    printer = SourcePrinter(dialect, kernel)
    for allocation, name in dialect.arrays.items():
        dialect.declare_array(printer, allocation, name)
    arguments = {
        parameter: Value(parameter.type, parameter.name) for parameter in interface.parameters
    }
    declarations = [dialect.parameter(each, printer.name(arguments[each])) for each in arguments]
    for parameter in kernel.parameters:
        initial = printer.name(arguments[parameter])
        if offset := interface.offsets.get(parameter):
            initial += f" + {printer.name(arguments[offset])}"
        printer.declare(parameter, f"({dialect.type(parameter.type)}){initial}")
    printer.region(kernel.body)
    if kernel.sites:
        dialect.definitions["report"] = report_source(dialect, kernel)
    head = "__kernel"
    if kernel.block:
        head += f" __attribute__((reqd_work_group_size{kernel.block}))"
    listed = ",".join(f"\n    {declaration}" for declaration in declarations)
    entry = [f"{head} void {kernel.name}({listed or 'void'})", "{", *printer.lines, "}", ""]
    return "\n".join([*_pragmas(arch), "", *dialect.definitions.values(), "", *entry])


def _pragmas(arch: Arch) -> list[str]:
    extensions = [] if "no-float64" in arch else ["fp64"]
    extensions += [] if "no-atomic64" in arch else ["int64_base_atomics", "int64_extended_atomics"]
    enables = (f"#pragma OPENCL EXTENSION cl_khr_{name} : enable" for name in extensions)
    return ["#pragma OPENCL FP_CONTRACT OFF", *enables]


class _OpenCLC:
    """Every pointer is to bytes, and is cast at each access."""

    def __init__(self, interface: EntryPoint) -> None:
        self.kernel = interface.kernel
        self.spaces = _SPACES | ({Space.CONSTANT: "__global"} if interface.captured else {})
        self.arrays = {each: f"array{n}" for n, each in enumerate(self.kernel.allocations)}
        self.definitions: dict[str, str] = {}
        """What the kernel's text needs above it, by name."""

    def type(self, type: Type) -> str:
        if isinstance(type, Pointer):
            return f"{self.spaces[type.space]} uchar *"
        assert isinstance(type, Scalar)
        return opencl_c_scalars.register_name(type)

    def vector_type(self, op: Op) -> str:
        count = len(op.results or op.operands[2:])
        return f"{names.type_name(element_of(op))}{count if count > 1 else ''}"

    def literal(self, constant: Constant) -> str:
        return opencl_c_scalars.literal(constant)

    def parameter(self, parameter: Parameter, name: str) -> str:
        if isinstance(parameter.type, Scalar):
            return f"{names.type_name(parameter.type)} {name}"
        if parameter.type == Pointer(Space.SHARED):
            return f"__local ulong *{name}"  # drivers align the block for the type it points to
        constant = "const " * (parameter in self.kernel.read_only)
        restrict = "restrict " * (parameter in self.kernel.exclusive)
        return f"{constant}{self.type(parameter.type)}{restrict}{name}"

    def declare_array(self, printer: SourcePrinter, allocation: Allocation, name: str) -> None:
        # An atomic on a 16-bit float works on the whole word that holds it.
        size = max(-(-allocation.nbytes // 4) * 4, 4)
        declaration = f"{_SPACES[allocation.space]} uchar {name}[{size}]"
        if allocation.data is None:
            printer.line(f"{declaration} {_ALIGNED};")
        else:
            data = textwrap.fill(", ".join(map(str, allocation.data or b"\0")), 100)
            self.definitions[name] = f"{declaration} {_ALIGNED} = {{\n{data}\n}};"

    def op(self, op: Op, operands: Sequence[str]) -> str | None:
        match op.name:
            case "allocate":
                return self.arrays[op.allocation]
            case "advance":
                return f"{operands[0]} + {op.attribute}"
            case "load" | "volatile_load":
                return self.place(op, *operands)
            case "store":
                return f"{self.place(op, *operands[:2])} = {operands[2]}"
            case "load_vector":
                return self.vector_place(op, *operands)
            case "store_vector":
                item = names.type_name(element_of(op))
                items = ", ".join(f"({item}){each}" for each in operands[2:])
                return f"{self.vector_place(op, *operands[:2])} = ({self.vector_type(op)})({items})"
            case "address":
                return f"(size_t)({_address(op, *operands)})"
            case "barrier":
                return f"barrier({_BOTH_FENCES})"
            case "fence":
                self.definitions["fence"] = _FENCE
                return "fence_device()"
            case name if name in ATOMICS:
                return self.atomic(op, *operands)
            case name if name in names.POSITIONS:
                return f"{names.POSITIONS[name]}({op.attribute})"
        return opencl_c_scalars.expression(op, operands)

    def place(self, op: Op, pointer: str, offset: str) -> str:
        """An element in memory, through a type that may alias others, since arrays have views."""
        scalar = element_of(op)
        plain, alignment = names.type_name(scalar), min(op.unit, scalar.itemsize)
        name = f"{plain}_at{alignment}"
        attributes = f"__attribute__((may_alias, aligned({alignment})))"
        self.definitions[name] = f"typedef {plain} {attributes} {name};"
        volatile = "volatile " * (op.name == "volatile_load")
        cast = f"({volatile}{self.spaces[space_of(op)]} {name} *)"
        if op.unit == scalar.itemsize:
            return f"({cast}{pointer})[{offset}]"
        return f"*{cast}({_address(op, pointer, offset)})"

    def vector_place(self, op: Op, pointer: str, offset: str) -> str:
        plain = self.vector_type(op)
        name = f"{plain}_at"
        self.definitions[name] = f"typedef {plain} __attribute__((may_alias)) {name};"
        return f"*({self.spaces[space_of(op)]} {name} *)({_address(op, pointer, offset)})"

    def atomic(self, op: Op, pointer: str, offset: str, *values: str) -> str:
        scalar, kind = element_of(op), op.name.removeprefix("atomic_")
        type = f"volatile {self.spaces[space_of(op)]} {names.type_name(scalar)} *"
        place = f"({type})({_address(op, pointer, offset)})"
        if kind == "load":
            # OpenCL 1.2 has no atomic load, and memory that no thread writes may be read-only.
            if op.operands[0] in self.kernel.read_only:
                return f"*{place}"
            kind, values = "or", (self.literal(Constant(scalar, 0)),)
        kind = {"store": "xchg", "exch": "xchg", "cas": "cmpxchg"}.get(kind, kind)
        return f"{'atom' if scalar.bits == 64 else 'atomic'}_{kind}({place}, {', '.join(values)})"


def _address(op: Op, pointer: str, offset: str) -> str:
    return f"{pointer} + (long){offset} * {op.unit}"
