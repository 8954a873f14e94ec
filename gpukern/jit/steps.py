"""The native launcher: one built-in function for every kernel, which interprets plans.

A *plan* describes calls that one program accepts. Its steps read the call's objects into registers,
test them and build the frame. If a step fails the next plan is tried, and after the last the call
goes to Python. So nothing here reports an error, or needs to know every case.

A register is a word that holds a number or an object. A step takes the addresses of two registers,
`source` and `result`, and up to four constants, and gives whether the plan may go on.

This file is in the subset of Python that `core/subset.py` defines.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NamedTuple, cast

from gpukern.core.subset import Int32, Ptr, Struct, Words, native, overflows, pointer, stack
from gpukern.core.versions import Limits, Product, Requirements, holds, takes
from gpukern.drivers.native import Object, call_python, python
from gpukern.jit.layouts import WRITEABLE, Offset, field
from gpukern.runtime.device import NativeEntry
from gpukern.signature import Word

_RAISED, _FORWARD = 1, 2
_EQUAL, _TUPLE_SUBCLASS = 2, 1 << 26  # Py_EQ and Py_TPFLAGS_TUPLE_SUBCLASS
_LARGEST_STORAGE = 1 << 46  # 64 TiB. Most addresses are higher, and so cannot be mere offsets.


class Register(enum.IntEnum):
    """Where each region of the registers begins."""

    FRAME = 0
    NAMES = 320  # the tuple of the call's keywords
    QUEUE = 321
    ARGUMENTS = 322  # then whatever the steps need, in order
    OWNED = 832  # those that own a reference
    END = 1024


class PlanStep(NamedTuple):
    run: Callable[[Words, Words, int, int, int, int], bool]
    source: int
    result: int
    first: int = 0
    second: int = 0
    third: int = 0
    fourth: int = 0


class LaunchPlan(NamedTuple):
    positional: int
    """The call's positional arguments, a launch's configuration among them."""
    arguments: int
    owned: int
    """The registers that come to own a reference."""
    steps: tuple[PlanStep, ...]
    callee: Object
    """The program's `failure_raiser`. In a plan with no `start`, it takes the call instead."""
    start: Callable[[int, Words, int], Int32] = pointer(0)
    """With `context`, the program's `NativeEntry`."""
    context: int = 0
    mailbox_words: int = 0


class ArrayForm(NamedTuple):
    """An `ArrayArgument`. It has -1 for no unit axis, and `shift` is the logarithm of its unit."""

    rank: int
    itemsize: int
    alignment: int
    is_aligned: bool
    unit_axis: int
    shift: int


class _DLTensor(Struct):
    data: int
    device: int
    """Its type and its ordinal."""
    form: int
    """The rank in 32 bits; then the element's kind in 8, its bits in 8 and its lanes in 16."""
    shape: Words
    strides: Words
    byte_offset: int


_Describer = Callable[[Object, _DLTensor], Int32]


def launch(table: Object, arguments: Words, positional: int, names: Object) -> Object:
    """A vectorcall function, bound to the list `[function for other calls, tuple of plans]`."""
    miss = cast(Words, field(table, Offset.LIST_ITEMS))[0]
    # A reference of its own, since another thread may replace the plans at any time.
    plans = python.PySequence_GetItem(table, 1)
    result = _dispatch(miss, plans, arguments, positional, names)
    python.Py_DecRef(plans)
    return result


def _dispatch(miss: Object, plans: Object, given: Words, positional: int, names: Object) -> Object:
    """Gives the result of the first plan that takes a call, or else that of `miss`."""
    registers = stack(int, Register.END)
    count = positional + field(names, Offset.LENGTH) if names else positional
    for position in range(field(plans, Offset.LENGTH)):
        plan = cast(LaunchPlan, field(_items(_items(plans)[position])[0], Offset.NUMBER))
        if plan.positional != positional or plan.arguments != count:
            continue
        registers[Register.NAMES] = names
        _copy(given, native.address_of(registers[Register.ARGUMENTS]), count)
        outcome = _attempt(plan, registers)
        if not outcome:
            python.Py_IncRef(pointer(python._Py_NoneStruct))
            return cast(Object, python._Py_NoneStruct)
        if outcome == _FORWARD:
            return python.PyObject_Vectorcall(plan.callee, given, positional, names)
        if outcome == _RAISED:
            return 0
        # A step may have run Python code that raised. Only the likes of Ctrl-C end the launch.
        if python.PyErr_Occurred():
            if not python.PyErr_ExceptionMatches(python.PyExc_Exception[0]):
                return 0
            python.PyErr_Clear()
    return python.PyObject_Vectorcall(miss, given, positional, names)


def _attempt(plan: LaunchPlan, registers: Words) -> int:
    """Runs a plan. Gives zero if a kernel was started, or `DECLINED`, `_RAISED` or `_FORWARD`."""
    registers[Word.SHARED_BYTES] = 0
    registers[Word.PRINT_LOG] = 0
    registers[Register.QUEUE] = 0
    for number in range(plan.owned):
        registers[Register.OWNED + number] = 0
    outcome = NativeEntry.DECLINED
    if _passes_steps(plan, registers):
        outcome = _start(plan, registers) if cast(int, plan.start) else _FORWARD
    for number in range(plan.owned):
        python.Py_DecRef(registers[Register.OWNED + number])
    return outcome


def _passes_steps(plan: LaunchPlan, registers: Words) -> bool:
    for step in plan.steps:
        source = native.address_of(registers[step.source])
        result = native.address_of(registers[step.result])
        if not step.run(source, result, step.first, step.second, step.third, step.fourth):
            return False
    return True


def _start(plan: LaunchPlan, registers: Words) -> int:
    """Starts a plan's program on the frame. Gives zero, `DECLINED` or `_RAISED`."""
    mailbox = stack(int, plan.mailbox_words)
    mailbox[0] = 0
    registers[Word.MAILBOX] = pointer(mailbox)
    status = plan.start(plan.context, registers, registers[Register.QUEUE])
    if not status or status == NativeEntry.DECLINED:
        return status
    return _RAISED if call_python(plan.callee, status, pointer(mailbox)) else 0


def _items(sequence: Object) -> Words:
    return cast(Words, sequence + Offset.TUPLE_ITEMS)


def _copy(source: Words, destination: Words, count: int) -> None:
    for index in range(count):
        destination[index] = source[index]


# Steps on words


def put(source: Words, result: Words, value: int) -> bool:
    result[0] = value
    return True


def fill(source: Words, result: Words, words: tuple[int, ...]) -> bool:
    for index in range(len(words)):
        result[index] = words[index]
    return True


def between(source: Words, result: Words, least: int, most: int) -> bool:
    word = source[0]
    return least <= word <= most


def scale(source: Words, result: Words, factor: int) -> bool:
    result[0] = source[0] * factor
    return True


def narrow(source: Words, result: Words) -> bool:
    """Rounds a float64 to a float32."""
    result[0] = native.float32_bits(source[0])
    return True


def inequality(source: Words, result: Words, terms: tuple[Product, ...]) -> bool:
    """Whether terms whose words are counted from `source` sum to at least zero."""
    return holds(terms, source)


def meets(source: Words, result: Words, version: Requirements, limits: Limits) -> bool:
    """Whether the frame at `source` passes a version's guards, and an int64 counts its threads.

    A `forall` gets its grid here.
    """
    if not takes(version, source, limits):
        return False
    plane = source[Word.GRID] * source[Word.GRID + 1]  # Every device bounds each by 2**31.
    block = source[Word.BLOCK] * source[Word.BLOCK + 1] * source[Word.BLOCK + 2]
    return not overflows(plane * (source[Word.GRID + 2] * block))


def has_form(source: Words, result: Words, form: ArrayForm) -> bool:
    """Whether an array has a signature's alignment and unit axis.

    `source` is its address, extents and strides. It turns those strides from bytes into units.
    """
    rank = form.rank
    low_bits = source[0]
    unit_axis = -1
    for axis in range(rank):
        stride = source[1 + rank + axis] if source[1 + axis] > 1 else form.itemsize
        source[1 + rank + axis] = stride >> form.shift
        low_bits |= stride
        if stride == form.itemsize and (not axis or axis == rank - 1):
            unit_axis = axis
    is_aligned = low_bits & (form.alignment - 1) == 0
    return is_aligned == form.is_aligned and unit_axis == form.unit_axis


# Steps on objects. Only `attribute`, `call` and the two that `apply` give a new reference.


def has_type(source: Words, result: Words, kind: Object) -> bool:
    return field(source[0], Offset.TYPE) == kind


def equals(source: Words, result: Words, expected: Object) -> bool:
    found = source[0]
    return found == expected or python.PyObject_RichCompareBool(found, expected, _EQUAL) == 1


def item_is(source: Words, result: Words, items: Object, key: Object, expected: Object) -> bool:
    """Whether a dictionary has this very object under a key or, for null, nothing."""
    return python.PyDict_GetItemWithError(items, key) == expected


def lacks(source: Words, result: Words, key: Object) -> bool:
    """Whether the dictionary in `source` does not have a key."""
    return python.PyDict_GetItemWithError(source[0], key) == 0


def contains(source: Words, result: Words) -> bool:
    """Whether the set in `source` has the object in `result`."""
    return python.PySet_Contains(source[0], result[0]) == 1


def field_is(source: Words, result: Words, owner: Object, offset: int, expected: Object) -> bool:
    """Whether a field of an object, such as the contents of a cell, is this very object."""
    return field(owner, offset) == expected


def context_holds(source: Words, result: Words, variable: Object, expected: Object) -> bool:
    """Whether a context variable has this very object."""
    found = stack(int, 1)
    found[0] = 0
    python.PyContextVar_Get(variable, 0, found)
    python.Py_DecRef(found[0])
    return found[0] == expected


def attribute(source: Words, result: Words, name: Object) -> bool:
    result[0] = python.PyObject_GetAttr(source[0], name)
    return result[0] != 0


def call(source: Words, result: Words, function: Object) -> bool:
    result[0] = python.PyObject_CallNoArgs(function)
    return result[0] != 0


def apply(source: Words, result: Words, function: Object) -> bool:
    result[0] = python.PyObject_Vectorcall(function, source, 1, 0)
    return result[0] != 0


def apply_to_tuple(source: Words, result: Words, function: Object) -> bool:
    """`function((source,))`."""
    items = python.PyTuple_New(1)
    if not items:
        return False
    python.Py_IncRef(source[0])
    python.PyTuple_SetItem(items, 0, source[0])
    has_passed = apply(native.address_of(items), result, function)
    python.Py_DecRef(items)
    return has_passed


def not_both(source: Words, result: Words, function: Object, false: Object) -> bool:
    """Whether the object in `source` is `False`, or else what a function gives is."""
    if source[0] == false:
        return True
    found = python.PyObject_CallNoArgs(function)
    python.Py_DecRef(found)
    return found == false


def unpack(source: Words, result: Words, kind: Object, count: int) -> bool:
    """Reads the items of a tuple of exactly this type and length."""
    if not has_type(source, result, kind) or field(source[0], Offset.LENGTH) != count:
        return False
    _copy(_items(source[0]), result, count)
    return True


def integer(source: Words, result: Words, kind: Object) -> bool:
    """Reads a Python int, or one of a subclass such as bool, if it fits in 64 bits."""
    if not has_type(source, result, kind):
        return False
    overflow = stack(int, 1)
    overflow[0] = 0
    result[0] = python.PyLong_AsLongLongAndOverflow(source[0], overflow)
    return not overflow[0]


def number(source: Words, result: Words, kind: Object, offset: int, spare: int, mask: int) -> bool:
    """Reads `64 - spare` bits of a number's object, extends their sign, and masks them."""
    if not has_type(source, result, kind):
        return False
    word = field(source[0], offset & -8)
    result[0] = (word << (spare - 8 * (offset & 7)) >> spare) & mask
    return True


def sizes(source: Words, result: Words, fewest: int, most: int, int64: Object) -> bool:
    """Reads an integer, or a tuple of `fewest` to `most` of them, and pads with ones to `most`.

    An integer is a Python int or an `np.int64`. A tuple may be of a subclass, as `torch.Size` is.
    """
    kind = field(source[0], Offset.TYPE)
    items = source
    count = 1
    if kind != pointer(python.PyLong_Type) and (
        kind == pointer(python.PyTuple_Type) or python.PyType_GetFlags(kind) & _TUPLE_SUBCLASS
    ):
        items = _items(source[0])
        count = field(source[0], Offset.LENGTH)
    if not fewest <= count <= most:
        return False
    for axis in range(count):
        item = native.address_of(items[axis])
        if has_type(item, result, int64):
            result[axis] = field(items[axis], Offset.NUMBER)
        elif not integer(item, native.address_of(result[axis]), pointer(python.PyLong_Type)):
            return False
    for axis in range(count, most):
        result[axis] = 1
    return True


def ndarray(
    source: Words, result: Words, kind: Object, dtype: Object, rank: int, mask: int
) -> bool:
    """Reads a NumPy array's address, extents and strides.

    Of the flags in `mask`, `WRITEABLE` must be set and any other clear.
    """
    array = source[0]
    if not (
        has_type(source, result, kind)
        and equals(pointer(array + Offset.ARRAY_DTYPE), result, dtype)
        and cast(Ptr[Int32], array + Offset.ARRAY_RANK)[0] == rank
        and field(array, Offset.ARRAY_FLAGS) & mask == mask & WRITEABLE
    ):
        return False
    result[0] = field(array, Offset.ARRAY_DATA)
    shape = cast(Words, field(array, Offset.ARRAY_SHAPE))
    strides = cast(Words, field(array, Offset.ARRAY_STRIDES))
    for axis in range(rank):
        result[1 + axis] = shape[axis]
        result[1 + rank + axis] = strides[axis]
    return True


def tensor(source: Words, result: Words, describe: _Describer, device: int, form: int) -> bool:
    """Reads an address, extents and strides through DLPack's exchange API. Strides become bytes."""
    found = stack(_DLTensor, 1)[0]
    if describe(source[0], found) or found.device != device or found.form != form:
        return False
    rank = form & 0xFFFF_FFFF
    itemsize = (form >> 40 & 0xFF) // 8
    result[0] = found.data + found.byte_offset
    for axis in range(rank):
        result[1 + axis] = found.shape[axis]
        result[1 + rank + axis] = found.strides[axis] * itemsize
    return True


def has_storage(source: Words, result: Words, get_offset: Object, itemsize: int) -> bool:
    """Whether a tensor whose address is in `result` has memory. A freed storage starts at zero."""
    if result[0] >= _LARGEST_STORAGE:
        return True
    boxed = python.PyObject_Vectorcall(get_offset, source, 1, 0)
    offset = 0
    is_read = boxed != 0 and integer(
        native.address_of(boxed), native.address_of(offset), pointer(python.PyLong_Type)
    )
    python.Py_DecRef(boxed)
    return is_read and not overflows(offset * itemsize) and result[0] > offset * itemsize


STEPS: tuple[Callable[..., bool], ...] = (
    *(put, fill, between, scale, narrow, inequality, meets, has_form),
    *(has_type, equals, item_is, contains, field_is, context_holds, attribute, call, apply),
    *(apply_to_tuple, not_both, lacks, unpack, integer, number, sizes),
    *(ndarray, tensor, has_storage),
)
