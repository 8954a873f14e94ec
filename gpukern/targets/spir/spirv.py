"""A kernel as the LLVM module from which SPIR-V is made: a `spir_func` in a `spir_kernel`."""

from __future__ import annotations

from collections.abc import Sequence

from gpukern.ir import WARP_SIZE, Arithmetic, Op, Parameter
from gpukern.ir.ops import ATOMICS
from gpukern.lowering.device_function import LoweredKernel, lower
from gpukern.lowering.emitter import Rule
from gpukern.lowering.memory import address, alignment_of, atomic, element_of, space_of
from gpukern.lowering.model import DataModel, from_memory, memory_type
from gpukern.lowering.scalars import SCALAR_RULES
from gpukern.lowering.source import identifier
from gpukern.lowering.text import Body, Operand, literal, pointer_type
from gpukern.targets.spir import names, sub_groups
from gpukern.targets.spir.arch import Arch
from gpukern.targets.spir.arguments import CONSTANT_BYTES, EntryPoint
from gpukern.types import INT32, SIGNED, UINT32, Pointer, Scalar, Space, Type

_SPACES = {Space.PRIVATE: 0, Space.GLOBAL: 1, Space.CONSTANT: 2, Space.SHARED: 3}
_GENERIC = 4
_LAYOUT = "e-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512-v1024:1024"
_LAYOUT += "-n8:16:32:64-G1"
_LOCAL_FENCE, _GLOBAL_FENCE = 1, 2
_DEVICE_SCOPE, _WORK_GROUP_SCOPE = 1, 2
_RELAXED, _SEQUENTIAL, _LOCAL_AND_GLOBAL = 0, 0x10, 0x300

# The back end turns LLVM's `load atomic` and `store atomic` into plain ones, which drivers may
# move, and gives the pointer of a `cmpxchg` a type that has no layout.
_SPELLED_OUT = {
    "atomic_load": "__spirv_AtomicLoad",
    "atomic_store": "__spirv_AtomicStore",
    "atomic_cas": "__spirv_AtomicCompareExchange",
}


def triple(arch: Arch) -> str:
    return f"spirv64v{arch.language.removeprefix('spirv')}-unknown-unknown"


def extensions(arch: Arch) -> str:
    wanted = {
        "SPV_EXT_shader_atomic_float_add": "atomic-float32" in arch or "atomic-float64" in arch,
        # Part of 1.4, but dropped unless asked for. Vectorisers need it to see adjacent indices.
        "SPV_KHR_no_integer_wrap_decoration": arch.language == "spirv1.4",
    }
    return ",".join(f"+{name}" for name, is_wanted in wanted.items() if is_wanted)


def write_module(interface: EntryPoint, arch: Arch) -> str:
    spaces = {**_SPACES, Space.CONSTANT: _SPACES[Space.GLOBAL]} if interface.captured else _SPACES
    model = DataModel(
        spaces,
        generic=None if "no-generic" in arch else _GENERIC,
        constant_bytes=CONSTANT_BYTES,
        convention="spir_func",
    )
    function = lower(interface.kernel, model, _RULES)
    _write_entry(function, interface)
    module = function.module
    # OpenCL 1.2 has no generic pointers.
    version = module.metadata(
        *(("i32 1", "i32 2") if model.generic is None else ("i32 2", "i32 0"))
    )
    return (
        f'target datalayout = "{_LAYOUT}"\ntarget triple = "{triple(arch)}"\n\n{module}'
        f"!opencl.ocl.version = !{{{version}}}\n!opencl.spir.version = !{{{version}}}\n"
    )


def _write_entry(function: LoweredKernel, interface: EntryPoint) -> None:
    kernel, module = function.kernel, function.module
    arguments = dict(zip(kernel.parameters, function.arguments(), strict=True))
    offsets, parameters = interface.offsets, interface.parameters
    entry_arguments = arguments | {
        offset: Operand("i64", f"%offset{position}")
        for position, offset in enumerate(offsets.values())
    }
    attachments = _describe(function, parameters)
    if kernel.block:
        attachments["reqd_work_group_size"] = [f"i32 {size}" for size in kernel.block]
    if sub_groups.are_used(kernel):
        attachments["intel_reqd_sub_group_size"] = [f"i32 {WARP_SIZE}"]
    metadata = (f"!{key} {module.metadata(*items)}" for key, items in attachments.items())
    entry = module.function(
        f"spir_kernel void @{kernel.name}",
        [function.declaration(each, entry_arguments[each]) for each in parameters],
        " ".join(["convergent nounwind", *metadata]),
    )
    for parameter, argument in arguments.items():
        if parameter in offsets:
            step = f"i8, {argument}, {entry_arguments[offsets[parameter]]}"
        elif parameter.type == Pointer(Space.SHARED):
            step = f"i64, {argument}, i64 0"  # drivers align the block for the type it points to
        else:
            continue
        arguments[parameter] = entry.let(argument.element, f"getelementptr {step}")
    function.call(entry, list(arguments.values()))


def _describe(function: LoweredKernel, parameters: Sequence[Parameter]) -> dict[str, list[str]]:
    """The `kernel_arg_*` metadata, from which a driver answers `clGetKernelArgInfo`."""
    kernel, spaces = function.kernel, function.model.spaces

    def qualifiers(parameter: Parameter) -> str:
        words = ["restrict"] * (parameter in kernel.exclusive)
        return " ".join(words + ["const"] * (parameter in kernel.read_only))

    types = [f'!"{_argument_type(each.type)}"' for each in parameters]
    return {
        "kernel_arg_addr_space": [
            f"i32 {spaces[each.type.space] if isinstance(each.type, Pointer) else 0}"
            for each in parameters
        ],
        "kernel_arg_access_qual": ['!"none"'] * len(parameters),
        "kernel_arg_type": types,
        "kernel_arg_base_type": types,
        "kernel_arg_type_qual": [f'!"{qualifiers(each)}"' for each in parameters],
        "kernel_arg_name": [f'!"{identifier(each.name)}"' for each in parameters],
    }


def _argument_type(type: Type) -> str:
    if isinstance(type, Scalar):
        return names.type_name(type)
    return "ulong*" if type == Pointer(Space.SHARED) else "uchar*"


def _call(body: Body, element: str, symbol: str, *operands: Operand, attributes: str) -> Operand:
    return body.call(element, symbol, *operands, convention="spir_func", attributes=attributes)


def _position(body: Body, op: Op, *block_size: Operand) -> Operand:
    symbol = names.mangle(names.POSITIONS[op.name], UINT32)
    index = _call(body, "i64", symbol, literal("i32", op.axis), attributes="memory(none)")
    return body.freeze(body.resize(index, memory_type(op.value.scalar)))


def _cast(body: Body, op: Op, x: Operand) -> Operand | None:
    """The back end merges a chain of integer casts into operands of the wrong width. A `freeze`,
    which leaves nothing in SPIR-V, keeps the links apart."""
    result = SCALAR_RULES[op.name](body, op, x)
    return body.freeze(result) if result and op.value.scalar.is_integer else result


def _builtin(name: str) -> Rule:
    def rule(body: Body, op: Op, *operands: Operand) -> Operand:
        symbol = names.mangle(name, *(operand.scalar for operand in op.operands))
        return _call(body, operands[0].element, symbol, *operands, attributes="memory(none)")

    return rule


def _barrier(body: Body, op: Op) -> None:
    flags = literal("i32", _LOCAL_FENCE | _GLOBAL_FENCE)
    _call(body, "void", names.mangle("barrier", UINT32), flags, attributes="convergent")


def _memory_barrier(body: Body, op: Op) -> None:
    """LLVM's own `fence` comes out naming no memory to order."""
    operands = literal("i32", _DEVICE_SCOPE), literal("i32", _SEQUENTIAL | _LOCAL_AND_GLOBAL)
    symbol = names.mangle("__spirv_MemoryBarrier", INT32, INT32)
    _call(body, "void", symbol, *operands, attributes="convergent")


def _atomic(
    body: Body, op: Op, pointer: Operand, offset: Operand, *values: Operand
) -> Operand | None:
    space = space_of(op)
    # Intel's runtime has no atomics on generic pointers.
    place = address(body, op, pointer, offset)
    place = body.convert("addrspacecast", place, pointer_type(_SPACES[space]))
    is_shared = space is Space.SHARED
    if op.name not in _SPELLED_OUT:
        order = f'syncscope("{"workgroup" if is_shared else "device"}") monotonic'
        return atomic(body, op, place, *values, order=order)
    scope = _WORK_GROUP_SCOPE if is_shared else _DEVICE_SCOPE
    ordering = [scope, _RELAXED, _RELAXED] if op.name == "atomic_cas" else [scope, _RELAXED]
    scalar = SIGNED[element_of(op).bits]
    types = names.mangled(scalar, *[INT32] * len(ordering), *[scalar] * len(values))
    symbol = f"{names.mangle(_SPELLED_OUT[op.name])}PU3AS{_SPACES[space]}{types}"
    # SPIR-V takes the new value before the expected one.
    operands = place, *(literal("i32", number) for number in ordering), *reversed(values)
    element = memory_type(scalar) if op.results else "void"
    return _call(body, element, symbol, *operands, attributes="convergent")


def _arithmetic(body: Body, op: Op, x: Operand, y: Operand) -> Operand | None:
    if op.attribute is Arithmetic.FAST:
        # SPIR-V's only way to allow reassociation also assumes that there is no NaN or infinity.
        return body.binary(f"f{op.name} nsz arcp", x, y)
    return SCALAR_RULES[op.name](body, op, x, y)


def _volatile_load(body: Body, op: Op, pointer: Operand, offset: Operand) -> Operand:
    element, place = memory_type(op.value.scalar), address(body, op, pointer, offset)
    value = body.let(element, f"load volatile {element}, {place}, align {alignment_of(op)}")
    return from_memory(body, value, op.value.type)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(["add", "sub", "mul", "div"], _arithmetic),
    **dict.fromkeys(["cast", "widen"], _cast),
    **dict.fromkeys(ATOMICS, _atomic),
    **dict.fromkeys(names.POSITIONS, _position),
    **{name: _builtin(builtin) for name, builtin in names.FUNCTIONS.items()},
    **sub_groups.RULES,
    "barrier": _barrier,
    "fence": _memory_barrier,
    "volatile_load": _volatile_load,
}
