"""What people and type checkers read of a built module: its docstrings and its stub."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence

from gpukern.aot.exports import OPTIONS, Overload, named_items
from gpukern.signature import (
    Argument,
    ArrayArgument,
    ConstArgument,
    ObjectArgument,
    ScalarArgument,
    TupleArgument,
)
from gpukern.types import Complex, Scalar

# Every name is qualified, since an export may be called `int` or `overload`.
_STUB_HEAD = """\
import builtins
import typing

import typing_extensions

class _HostArray(typing.Protocol):
    @property
    def __array_interface__(self) -> typing.Any: ...

class _CudaArray(typing.Protocol):
    @property
    def __cuda_array_interface__(self) -> typing.Any: ...

class _Truth(typing.Protocol):
    def __bool__(self) -> builtins.bool: ...

_Array = typing_extensions.Buffer | _HostArray | _CudaArray
_Shape = typing.SupportsIndex | typing.Sequence[typing.SupportsIndex]

__targets__: builtins.tuple[builtins.str, ...]
"""
_OPTION_TYPES = ("_Shape", "_Shape", "_Shape", "typing.SupportsIndex", "builtins.str")


def summary(overload: Overload) -> str:
    """The signature with the kernel's types, such as `scale(a: float32[:, 3], by: float)`."""
    parameters = (
        f"{each.name}: {_describe(overload, each.name, each.argument)}"
        for each in overload.parameters
    )
    return f"{overload.name}({', '.join(parameters)})"


def docstring(overloads: Sequence[Overload]) -> str:
    texts = dict.fromkeys(filter(None, (each.doc for each in overloads)))
    launches = dict.fromkeys(map(_launch_sentence, overloads))
    return "\n\n".join(("\n".join(map(summary, overloads)), *texts, *launches))


def native_docstring(overloads: Sequence[Overload]) -> str:
    """Begins with what `inspect.signature` reads, which must be one list of ASCII names."""
    lists = {_parameter_list(each, annotated=False) for each in overloads}
    head = f"{overloads[0].name}({min(lists)})\n--\n\n"
    return (head if len(lists) == 1 and head.isascii() else "") + docstring(overloads)


def stub(doc: str, exports: Mapping[str, Sequence[Overload]], has_cpu: bool) -> str:
    """The text of a module's `.pyi` file."""
    lines = [f"{_quoted(doc)}\n"] if doc else []
    lines.append(_STUB_HEAD + "__instruction_set__: builtins.str | None\n" * has_cpu)
    for name, overloads in exports.items():
        lists = dict.fromkeys(_parameter_list(each, annotated=True) for each in overloads)
        text = textwrap.indent(_quoted(docstring(overloads)), "    ")
        # A type checker cannot see element types, so to it one signature may hide the next.
        head = "@typing.overload\n" * (len(lists) > 1)
        tail = "  # type: ignore[overload-cannot-match, unused-ignore]" * (len(lists) > 1)
        lines += (f"{head}def {name}({each}) -> None:{tail}\n{text}\n" for each in lists)
    return "\n".join(lines)


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\0", "\\0")
    return f'"""{escaped}\n"""' if "\n" in text else f'"""{escaped}"""'


def _launch_sentence(overload: Overload) -> str:
    block, rank = overload.signature.block, overload.signature.forall
    how = "only" if overload.needed_block else "by default"
    ways = [f"grid= and block= ({how} {block})" if block else "grid= and block="]
    if rank:
        ways = [*ways * (rank <= 3), f"forall= a shape of rank {rank}"]
    writes = f" It writes to {', '.join(sorted(overload.written))}." if overload.written else ""
    return f"Launch it with {', or with '.join(ways)}.{writes}"


def _parameter_list(overload: Overload, annotated: bool) -> str:
    """The parameters and the launch's keywords, for a stub or else for `inspect`."""

    def entry(name: str, annotation: str, default: str | None) -> str:
        if annotated:
            return f"{name}: {annotation}{' = ...' * (default is not None)}"
        # `inspect` evaluates neither calls nor tuples of one item.
        return name if default is None else f"{name}={'...' if '(' in default else default}"

    names = {each.name for each in overload.parameters}
    positional: list[str] = []
    keywords: list[str] = []
    slash = 0
    for each in overload.parameters:
        name = each.name
        if name in OPTIONS:  # The keyword is the launch's, so this can be given only by position.
            slash = len(positional) + 1
            while name in names:
                name += "_"
        group = keywords if each.is_keyword_only else positional
        group.append(entry(name, _annotation(each.argument), each.default))
    if slash:
        positional.insert(slash, "/")
    for name, annotation in zip(OPTIONS, _OPTION_TYPES, strict=True):
        keywords.append(entry(name, f"{annotation} | None", "None"))
    return ", ".join((*positional, "*", *keywords))


def _describe(overload: Overload, name: str, argument: Argument) -> str:
    match argument:
        case ScalarArgument(type, weak):
            return str(type).rstrip("0123456789") if weak else str(type)
        case ArrayArgument(element, ndim):
            axes = (_length(overload.needed_extents.get((name, axis))) for axis in range(ndim))
            return f"{element}[{', '.join(axes) or '()'}]"
        case TupleArgument(items):
            inner = (_describe(overload, *each) for each in named_items(name, argument))
            return f"({', '.join(inner)}{',' * (len(items) == 1)})"
        case ObjectArgument(_, names, owner):
            inner = (_describe(overload, *each) for each in named_items(name, argument))
            return f"{owner.__name__}({', '.join(map('{}: {}'.format, names, inner))})"
        case ConstArgument(value):
            return repr(value)


def _length(needed: tuple[int, int] | None) -> str:
    if needed is None:
        return ":"
    least, most = needed
    return str(least) if least == most else f"{least}:"


def _annotation(argument: Argument) -> str:
    match argument:
        case ScalarArgument(Complex()):
            return "builtins.complex | typing.SupportsComplex | typing.SupportsFloat"
        case ScalarArgument(Scalar(kind="b")):
            return "_Truth"
        case ScalarArgument(Scalar(kind="f")):
            return "typing.SupportsFloat"
        case ScalarArgument():
            return "typing.SupportsIndex"
        case ArrayArgument():
            return "_Array"
        case TupleArgument(items):
            return f"builtins.tuple[{', '.join(map(_annotation, items)) or '()'}]"
        case ConstArgument(None):
            return "None"
        case ConstArgument(int() | str() as value):
            return f"typing.Literal[{value!r}]"
        case _:
            return "typing.Any"
