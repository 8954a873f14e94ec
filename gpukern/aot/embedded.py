"""The part of a built module that is seldom run, and easier to say in Python than in C.

This text is copied into each module, so it may import nothing but the standard library.
"""

from __future__ import annotations

import builtins
import functools
import json
import math
import os
import struct
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_CODES = dict(zip(_TYPES.split(), "?bhiqBHIQefd", strict=True), complex64="f", complex128="d")
_LEAST_SCIENTIFIC = {"e": 1e3, "f": 1e6, "d": 1e16}
_PLAIN_VALUES = {
    "numpy.ndarray": "np.asarray(x)",
    "numpy.generic": "np.asarray(x)[()]",
    "torch.Tensor": "x.as_subclass(torch.Tensor)",
    **{f"builtins.{name}": f"{name}(x)" for name in ("int", "float", "complex", "tuple")},
}

Description = tuple[int, bool, bool, bool, str, int, int, bytes]
"""An array's address; whether it is read-only, on a GPU and a tensor; its kind, item size and
rank; and its extents and any strides."""


def element_name(array: Any) -> str:
    """What tells one element type from another, where the buffer protocol cannot."""
    dtype = getattr(array, "dtype", None)
    if dtype is not None:
        return str(dtype.descr if getattr(dtype, "names", None) else dtype).removeprefix("torch.")
    if interface := getattr(array, "__cuda_array_interface__", None):
        return repr(interface["typestr"])
    with memoryview(array) as view:
        names = [name for name, code in _CODES.items() if code == view.format]
        return names[0] if names else f"format {view.format!r}"


def describe_array(array: Any) -> Description | None:
    """Reads a tensor or a CUDA array, neither of which has the buffer protocol."""
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _describe_tensor(array)
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise TypeError("a kernel cannot take a masked CUDA array")
    shape, text = tuple(interface["shape"]), interface["typestr"]
    layout = _packed(*shape, *interface.get("strides") or ())
    address, is_read_only = interface["data"]
    kind, itemsize = "\0" if text[0] == ">" else text[1], int(text[2:].partition("[")[0])
    return address, is_read_only, True, False, kind, itemsize, len(shape), layout


def _describe_tensor(tensor: Any) -> Description:
    torch = sys.modules["torch"]
    if not (tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)):
        raise TypeError(f"a built kernel cannot reach a tensor on {tensor.device}; pass x.cpu()")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("a sparse or nested tensor has no strides; pass the dense tensors in it")
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError("call resolve_neg() and resolve_conj() on a tensor before passing it")
    itemsize = tensor.element_size()
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    # A storage that has been freed, as sharded training does, starts at address zero.
    if is_wrapper or (tensor.numel() and tensor.data_ptr() == tensor.storage_offset() * itemsize):
        raise TypeError(f"this {type(tensor).__name__} has no memory of its own")
    name = element_name(tensor)
    kind = name[0] if name in _CODES else "\0"
    layout = _packed(*tensor.shape, *(stride * itemsize for stride in tensor.stride()))
    return tensor.data_ptr(), False, tensor.is_cuda, True, kind, itemsize, tensor.ndim, layout


def _packed(*numbers: int) -> bytes:
    return struct.pack(f"{len(numbers)}n", *numbers)


def announce_write(tensor: Any, argument: str, function: str) -> None:
    """Tells autograd that a tensor's value is gone, and that its history no longer gives it."""
    torch = sys.modules["torch"]
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        torch.autograd.graph.increment_version(tensor)
        return
    description = f"argument '{argument}' of {function}"
    base = tensor if tensor._base is None else tensor._base
    if tensor.is_leaf or base.is_leaf:
        raise ValueError(
            f"{description} is a leaf that requires grad, or a view of one, and the kernel writes "
            "to it; call it under torch.no_grad(), or pass a copy"
        )
    _overwritten().apply(base, description)


@functools.cache
def _overwritten() -> Any:
    class Overwritten(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(ctx: Any, tensor: Any, description: str) -> Any:
            ctx.mark_dirty(tensor)
            ctx.description = description
            return tensor

        @staticmethod
        def backward(ctx: Any, gradient: Any) -> None:
            raise RuntimeError(
                f"{ctx.description} was written by the kernel, and autograd cannot follow that; "
                "call it from a torch.autograd.Function, or under torch.no_grad() if the write "
                "should not change the gradient"
            )

    return Overwritten


def own_members(kind: type, names: str, understood: str) -> tuple[str, ...]:
    """Those of some members that a class has from Python code, other than in understood classes."""
    wanted, known = set(names.split()), understood.split()
    return tuple(
        f"{each.__name__}.{name}"
        for each in kind.__mro__
        if each.__module__ not in known and _full_name(each) not in known
        for name, member in vars(each).items()
        if name in wanted
        and not hasattr(member, "__objclass__")
        and getattr(member, "__module__", None) not in ("collections", *known)
        and type(member).__name__ != "_tuplegetter"
    )


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


@functools.lru_cache(maxsize=256)
def departure(kind: type, rule: tuple[str, str, tuple[str, ...], bool]) -> str | None:
    """Says how a class differs from the example's, in a way that the kernel would miss."""
    names, understood, expected, needs_expected = rule
    bases = set(map(_full_name, kind.__mro__))
    if "numpy.ma.MaskedArray" in bases or "numpy.ma.core.MaskedArray" in bases:
        return "has a mask, which a kernel would ignore; pass its .filled() or .data"
    ways = [way for base, way in _PLAIN_VALUES.items() if base in bases]
    found = own_members(kind, names, understood) if ways else expected
    if extra := [each for each in found if each not in expected]:
        return f"has its own {extra[0]}, which the kernel would ignore; pass {ways[0]}"
    if needs_expected and (lacking := [each for each in expected if each not in found]):
        return f"lacks {lacking[0]}, with which the kernel was built"
    return None


def object_departure(value: Any, rule: tuple[str, tuple[str, ...]]) -> str | None:
    """A module has the methods of the example's class compiled in, and knows it only by name."""
    name, compiled = rule
    if type(value).__name__ != name:
        return f"must be of a class named {name}, not {type(value).__name__}"
    own = getattr(value, "__dict__", ())
    for each in compiled:
        if each in own:
            return f"has its own '{each}', and the kernel was built with that of its class"
    return None


def intel_runtime() -> bytes:
    """The library of Intel's OpenCL for CPUs, which pip installs where no loader looks."""
    from importlib import metadata

    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        files = []
    paths = (os.fsencode(str(file.locate())) for file in files if file.name == "libintelocl.so")
    return next(paths, b"")


def refuse_call(name: str, failures: list[tuple[str, BaseException]]) -> NoReturn:
    """A value that is out of range, or read-only, says more than another signature's type."""
    lines = (f"\n  {summary}\n    {error}" for summary, error in failures)
    kinds = (type(error) for _, error in failures if type(error) in (OverflowError, ValueError))
    raise next(kinds, TypeError)(f"the arguments fit no signature of {name}:{''.join(lines)}")


def raise_failure(messages: str, mailbox: bytes) -> NoReturn:
    """Raises the error in a mailbox. `messages` is JSON from `tables._messages`."""
    table, words = json.loads(messages), _words(mailbox)
    site = table["sites"][int.from_bytes(words[0][:4], "little") - 1]
    position = [int.from_bytes(word, "little") for word in words[table["position"] :]]
    kind = getattr(builtins, site["exception"])
    if kind.__name__ != site["name"]:
        kind = type(site["name"], (kind,), {"__module__": site["module"]})
    error = kind.__new__(kind)
    error.args = (_render(site["parts"], iter(words[table["values"] :])),)
    error.filename, error.lineno = site["filename"], site["line"]
    error.block, error.thread = tuple(position[:3]), tuple(position[3:6])
    error.add_note(f"{site['excerpt']}\n  in block {error.block}, thread {error.thread}")
    raise error


def write_log(messages: str, log: bytes) -> None:
    """Prints the messages in a print log."""
    table, (used, *entries) = json.loads(messages), _words(log)
    lines, words, is_whole = [], iter(entries), int.from_bytes(used, "little") == len(entries)
    for word in words:
        if not any(word):
            is_whole = False
            break
        lines.append(_render(table["prints"][int.from_bytes(word, "little") - 1], words))
    if not is_whole:
        lines.append(f"{table['name']} printed more than its log holds; the rest is lost\n")
    print("".join(lines), end="", file=sys.stdout)


def _words(data: bytes) -> list[bytes]:
    return [data[start : start + 8] for start in range(0, len(data), 8)]


def _render(parts: list[Any], words: Iterator[bytes]) -> str:
    return "".join(part if isinstance(part, str) else _show(words, *part) for part in parts)


def _show(words: Iterator[bytes], type: str, weak: bool, conversion: str, spec: str) -> str:
    """A number as Python shows it or, if it is not `weak`, as NumPy would."""
    if type == "bfloat16":
        (number,) = struct.unpack("<f", b"\0\0" + next(words)[:2])
        return format(f"{number:g}" if conversion else number, spec)
    code = _CODES[type]
    (number,) = struct.unpack_from(f"<{code}", next(words))
    if type.startswith("complex"):
        number = complex(number, *struct.unpack_from(f"<{code}", next(words)))
    if not conversion:
        return format(number, spec)
    text = str(number)
    if not weak and isinstance(number, float):
        text = _shortest(number, code)
    elif not weak and isinstance(number, complex):
        real, imaginary = (
            _shortest(x, code).removesuffix(".0") for x in (number.real, number.imag)
        )
        sign = "" if imaginary.startswith("-") else "+"
        text = f"{imaginary}j" if real == "0" else f"({real}{sign}{imaginary}j)"
    if not weak and conversion != "s":
        text = f"np.{text}_" if type == "bool" else f"np.{type}({text.strip('()')})"
    return format(text, spec)


def _shortest(number: float, code: str) -> str:
    """The fewest digits that give the number back in its own type."""
    if code == "d" or not number or not math.isfinite(number):
        return str(number)
    for digits in range(9):
        text = f"{number:.{digits}e}"
        try:
            if struct.pack(code, float(text)) == struct.pack(code, number):
                break
        except OverflowError:
            continue
    return str(float(text)) if 1e-4 <= abs(number) < _LEAST_SCIENTIFIC[code] else text
