"""What to say when a kernel does something that only ordinary Python can."""

from __future__ import annotations

import ast
import math
import sys
from collections.abc import Iterable
from types import BuiltinMethodType, ModuleType
from typing import Any

import numpy as np

from gpukern import language
from gpukern.errors import CompileError
from gpukern.frontend.terms import (
    ArrayExpression,
    ArrayView,
    Closure,
    Lazy,
    List,
    Method,
    RecordView,
    Static,
    Table,
    Term,
    Text,
    TileValue,
    Tuple,
    describe,
    is_none,
    name_of,
)
from gpukern.language.position import Dim3
from gpukern.language.subclasses import departure, way_out

_ABBREVIATIONS = {"numpy": "np", "gpukern": "gk"}
_SCRATCH = "Use a tuple, or a small array such as np.zeros(n, dtype) with a constant n."
_LOOP = "Write a `for` loop over the elements."
_ALLOCATE = (
    "Allocate it before the launch and pass it as an argument, or make a small array, such as "
    "np.zeros(shape, dtype) with a constant shape."
)
_LOOK_UP = "Use a dataclass or a named tuple, or look values up in a tuple or an array."
_RANDOM = "Use gk.random.uniform(seed, counter) or gk.random.normal(seed, counter)."
_F_STRING = "Strings are only for print, raise and assert. Build them with an f-string."

_SYNTAX: dict[str, tuple[str, str]] = {
    "Dict": ("dicts", _LOOK_UP),
    "DictComp": ("dicts", _LOOK_UP),
    "Set": ("sets", "Use a tuple: `x in (1, 2, 3)`."),
    "SetComp": ("sets", "Use a tuple: `x in (1, 2, 3)`."),
    "Try": ("`try`", "An exception ends the launch. Test for the problem with `if` first."),
    "TryStar": ("`try`", "An exception ends the launch. Test for the problem with `if` first."),
    "ClassDef": ("classes", "Define a dataclass or a named tuple outside the kernel."),
    "With": ("`with`", "Put it around the launch instead."),
    "Match": ("`match`", "Write `if` and `elif`."),
    "Import": ("`import`", "Move it to the top of the file."),
    "ImportFrom": ("`import`", "Move it to the top of the file."),
    "Yield": ("generators", "Store each value in an array instead of yielding it."),
    "YieldFrom": ("generators", "Store each value in an array instead of yielding it."),
}

_ALLOCATORS = "empty zeros ones full empty_like zeros_like ones_like full_like to_device"
RESPELLINGS = {
    "np.allclose(a, b)": "np.isclose(a, b).all()",
    "np.append(a, b)": "np.hstack((a, b))",
    "np.array_equal(a, b)": "(a == b).all()",
    "np.ascontiguousarray(m)": "m.copy()",
    "np.atleast_2d(a)": "a[None]",
    "np.average(a, weights=b)": "a @ b / b.sum()",
    "np.broadcast_to(a, (2, 3))": "np.full((2, 3), a)",
    "np.count_nonzero(a)": "(a != 0).sum()",
    "np.delete(a, 1)": "np.hstack((a[:1], a[2:]))",
    "np.diff(a)": "a[1:] - a[:-1]",
    "np.einsum('ij,j', m, a)": "(m * a).sum(axis=1)",
    "np.fliplr(m)": "m[:, ::-1]",
    "np.flipud(m)": "m[::-1]",
    "np.inner(a, b)": "a @ b",
    "np.insert(a, 1, b)": "np.hstack((a[:1], b, a[1:]))",
    "np.linalg.cross(a, b)": "np.cross(a, b)",
    "np.linalg.matrix_power(m, 3)": "m @ m @ m",
    "np.linalg.pinv(m)": "np.linalg.solve(m.T @ m, m.T)",
    "np.linspace(0, 1, 5)": "np.arange(5) / 4",
    "np.ptp(a)": "a.max() - a.min()",
    "np.repeat(a, 2)": "np.column_stack((a, a)).ravel()",
    "np.split(m, 3)[0]": "m[:1]",
    "np.take(a, [2, 0])": "a[[2, 0]]",
    "np.tile(a, 2)": "np.hstack((a, a))",
    "np.unravel_index(5, m.shape)": "divmod(5, m.shape[1])",
    "np.vecdot(a, b)": "np.vdot(a, b)",
}
"""Calls of NumPy that kernels lack, on vectors `a` and `b` and a matrix `m`, and their equals."""
_METHODS = {
    **dict.fromkeys(("cumsum", "cumprod", "sort", "argsort", "nonzero"), _LOOP),
    **dict.fromkeys(("norm", "norm_sqr", "normalized"), "Use np.linalg.norm(v)."),
    **dict.fromkeys("xyzw", "Index it, as in v[0], or unpack it: x, y, z = v."),
    "flat": "Use a.ravel().",
    "append": "An array cannot grow. Take a free slot with gk.atomic.add(count, 0, 1).",
    "length": "Use len(a) or a.size. The length of a vector is np.linalg.norm(v).",
}
_TRIANGLE = "np.where(gk.tile.arange(m)[:, None] {} gk.tile.arange(n), t, 0)"
ON_TILES = {
    "broadcast_to": "Tiles broadcast by themselves, as in t + gk.tile.zeros(shape, t.dtype).",
    "cumsum": "For a tile, multiply by a triangle of ones, or use gk.block.cumsum in threads.",
    "einsum": "For tiles, write a @ b, with .T where it is needed.",
    "nan_to_num": "For a tile, write np.where(np.isnan(t), 0, t).",
    "take": "Gather from an array with gk.tile.load(a, indices, indices.shape).",
    "take_along_axis": "Gather from an array with gk.tile.load(a, (rows, indices), indices.shape).",
    "tril": f"For a tile, write {_TRIANGLE.format('>=')}.",
    "triu": f"For a tile, write {_TRIANGLE.format('<=')}.",
}
"""What stands in for the functions of NumPy that tiles lack."""
_FROM_TRITON = {
    "cdiv": "Write (a + b - 1) // b.",
    "constexpr": "Annotate the parameter with gk.Const.",
    "dot": "Write a @ b.",
    "erf": "Write math.erf(t).",
    "num_programs": "Write gk.gridDim.x, .y or .z.",
    "ones": "Write gk.tile.full(shape, 1, dtype).",
    "program_id": "Write gk.blockIdx.x, .y or .z.",
    "rand": _RANDOM,
    "randn": _RANDOM,
    "rsqrt": "Write gk.rsqrt(t).",
    "sigmoid": "Write 1 / (1 + np.exp(-t)).",
    "static_range": "Write gk.static(range(n)).",
    "trans": "Write t.T.",
    **dict.fromkeys(("gather", "scatter"), "The offset of a load or a store may hold indices."),
    **dict.fromkeys(
        ("atomic_max", "atomic_min", "atomic_cas"),
        "Tiles have only atomic_add. Use gk.atomic on a number, or on gk.tile.to_threads(t).",
    ),
}
"""Names that are looked for in `gk.tile`."""


def unsupported_syntax(node: ast.AST) -> CompileError:
    name = type(node).__name__
    what, hint = _SYNTAX.get(name, (f"this syntax ({name})", ""))
    return CompileError(f"kernels do not support {what}", hint=hint)


def hint_for_operand(term: Term) -> str:
    """The way out when something other than a number stands where one is needed."""
    match term:
        case ArrayView() | Table() | ArrayExpression():
            return (
                "Index one element, as in a[i] with i = gk.grid(1). For each element of an array, "
                "use NumPy's function: np.sqrt, np.maximum or .astype, not math.sqrt, max or int."
            )
        case TileValue():
            return (
                "Write a tile to an array with gk.tile.store(array, offset, t), or reduce it to a "
                "number, as in t.sum(). For each element, use np.maximum, not max, and .astype."
            )
        case RecordView():
            return "Take one of its fields."
        case Tuple():
            return "Index it, or unpack it: i, j = gk.grid(2)."
        case List():
            return "Index it, or make an array of it with np.array(...)."
        case Static(Dim3() as dimensions):
            return f"Take one of its axes: {dimensions!r}.x."
        case Static(value) if value is np.r_ or value is np.c_:
            return "Join arrays with np.hstack or np.column_stack."
        case Static(str()) | Text():
            return _F_STRING
        case Static(value) if problem := departure(value):
            return f"Convert it with {way_out(value, 'x')}: {problem}."
        case Static(value) if callable(value):
            return "Call it."
        case Closure() | Method():
            return "Call it."
        case Lazy():
            return "Loop over it with `for`."
    return "A function that ends without `return` gives None." if is_none(term) else ""


def no_operator(symbol: str, method: str, *operands: Term) -> CompileError:
    """The error for arithmetic on a tuple. `method` is the one that would define it."""
    problem = f"'{symbol}' is not defined for {' and '.join(map(describe, operands))}"
    example = [
        f"{name}[0]" if isinstance(x, Tuple) else name
        for name, x in zip("pq", operands, strict=False)
    ]
    item = f" {symbol} ".join(example) if len(operands) == 2 else symbol + example[0]
    hint = f"A tuple has no arithmetic. Use np.array(p), or work on its items, as in {item}"
    label = next(each.label for each in operands if isinstance(each, Tuple))
    if label and label.owner:
        hint += f", or define __{method}__ in the class {label.owner.__name__}"
    elif len(operands) == 2 and not all(isinstance(each, Tuple) for each in operands):
        hint += ", or unpack it: i, j = gk.grid(2)"
    return CompileError(problem, hint=f"{hint}.")


def undefined(name: str, candidates: Iterable[str]) -> CompileError:
    modules = {"np": "import numpy as np", "gk": "import gpukern as gk"}
    modules |= {module: f"import {module}" for module in ("math", "cmath", "numpy", "gpukern")}
    if name in (*language.__all__, "tile"):
        hint = f"Write gk.{name}, after `import gpukern as gk`."
    elif name in modules:
        hint = f"Add `{modules[name]}` at the top of the file."
    elif name == "cuda":
        hint = "CUDA's names are in gpukern itself: gk.grid, gk.threadIdx, gk.syncthreads."
    else:
        hint = _suggest(name, candidates) or "Assign it first, or pass it as an argument."
    return CompileError(f"name '{name}' is not defined", hint=hint)


def no_attribute(owner: Term, name: str, candidates: Iterable[str]) -> CompileError:
    hint = _suggest(name, candidates)
    if isinstance(owner, ArrayView | Table) and name in _METHODS:
        return CompileError(f"arrays in a kernel have no '{name}'", hint=_METHODS[name])
    if isinstance(owner, Static) and owner.value is sys.modules.get("gpukern.language.tile", ...):
        if name in np.__all__:
            hint = ON_TILES.get(name, f"Tiles use NumPy's names: write np.{name}.")
        return CompileError(f"gk.tile has no '{name}'", hint=_FROM_TRITON.get(name, hint))
    if isinstance(owner, Tuple) and name in ("append", "extend"):
        hint = "A tuple cannot grow. Use an array, such as np.zeros(n, dtype), and a count."
    if isinstance(owner, List):
        hint = "A list in a kernel cannot change. Use a comprehension, or fill an array."
    return CompileError(f"{describe(owner)} has no attribute '{name}'", hint=hint)


def _suggest(name: str, candidates: Iterable[str]) -> str:
    import difflib

    public = {each.lower(): each for each in candidates if not each.startswith("_")}
    close = difflib.get_close_matches(name.lower(), public, 1)
    return f"Did you mean '{public[close[0]]}'?" if close else ""


def refuse_captured(value: object, name: str) -> None:
    """Raises if a kernel cannot treat an object from outside as a constant."""
    has_attributes = hasattr(type(value), "__getattr__")  # as a dict of settings often does
    if isinstance(value, list | set | dict | bytearray) and not has_attributes:
        hint = f"Make it a tuple or a NumPy array: tuple({name}) or np.array({name})."
        problem = f"'{name}' is a {type(value).__name__}, which kernels do not support"
        raise CompileError(problem, hint=_LOOK_UP if isinstance(value, dict) else hint)
    if hasattr(type(value), "__gpukern_recorded__"):
        problem = f"'{name}' is being differentiated, and a kernel would take it as a constant"
        hint = f"Pass it as an ordinary argument, or use gk.stop_gradient({name})."
        raise CompileError(problem, hint=hint)
    if hasattr(type(value), "__dlpack__") or hasattr(type(value), "__cuda_array_interface__"):
        problem = f"'{name}' is a {type(value).__name__}, and only NumPy arrays can be captured"
        raise CompileError(problem, hint="Pass it to the kernel as an argument.")


def uncallable(function: Any, spelled: str = "", among_tiles: bool = False) -> CompileError:
    """The error for a function that has neither a rule nor Python source to compile."""
    name = name_of(function) or type(function).__name__
    owner = function.__self__ if isinstance(function, BuiltinMethodType) else None
    full_name = _public_name(function, name) or spelled or name
    if isinstance(owner, np.ufunc) and (ufunc := _public_name(owner, owner.__name__)):
        full_name = f"{ufunc}.{name}"
    module = _module_of(function) or type(owner or function).__module__
    package = module.partition(".")[0]
    if is_kernel(function):
        hint = "Move the shared code to a function decorated with @gk.func, and call that."
        return CompileError(f"a kernel cannot call or launch the kernel '{name}'", hint=hint)
    if "random" in module:
        return CompileError(f"kernels cannot use the host's random numbers ({name})", hint=_RANDOM)
    if package == "numpy" and among_tiles and name in ON_TILES:
        return CompileError(f"kernels cannot call {full_name}()", hint=ON_TILES[name])
    for call, equal in RESPELLINGS.items():
        if package == "numpy" and call.startswith(f"{full_name}("):
            hint = f"In place of {call}, write {equal}."
            return CompileError(f"kernels cannot call {full_name}()", hint=hint)
    if package in ("numpy", "gpukern", "cupy", "torch") and name in _ALLOCATORS.split():
        problem = f"{full_name}() allocates an array, which a kernel cannot do"
        return CompileError(problem, hint=_ALLOCATE)
    hint = "Compute it before the launch, and pass the result as an argument."
    if isinstance(owner, str) or function in (str, repr, format):
        hint = _F_STRING
    elif function is sorted:
        hint = "Sort a small array in place with a loop, or take its min and max."
    elif function in (set, bytearray):
        hint = _SCRATCH
    elif function is dict:
        hint = _LOOK_UP
    elif function in (map, filter, iter, next):
        hint = "Write a `for` loop."
    elif isinstance(function, type):
        hint = "Kernels make dataclasses and named tuples: decorate the class with @dataclass."
        return CompileError(f"kernels cannot create objects of class '{name}'", hint=hint)
    elif isinstance(function, np.ufunc) and getattr(np, name, None) is not function:
        hint = "Write it with the functions of NumPy and math."
        if hasattr(math, name):
            hint = f"See math.{name}, which kernels have."
    elif package == "numpy":
        hint = f"Kernels have only some of NumPy's functions of arrays. {_LOOP}"
        if among_tiles:
            hint += " For those of a tile, first store it to a shared array."
    return CompileError(f"kernels cannot call {full_name}()", hint=hint)


def is_kernel(value: object) -> bool:
    return hasattr(type(value), "forall")


def _module_of(function: object) -> str:
    """Found without running a `__getattr__`, which may raise anything."""
    if isinstance(function, type):
        return function.__module__
    try:
        return str(object.__getattribute__(function, "__module__") or "")
    except AttributeError:
        return ""


def _public_name(function: object, name: str) -> str:
    """The shortest dotted name, if any, that a library gives a function: `np.linalg.norm`."""
    package = _module_of(function).partition(".")[0].lstrip("_")
    homes = [
        path
        for path, module in list(sys.modules.items())
        if type(module) is ModuleType and vars(module).get(name) is function
        if not path.startswith("_") and "._" not in path
        # A ufunc may not say where it is from, and the user's own modules have imported it too.
        if path.partition(".")[0] == package
        or (isinstance(function, np.ufunc) and "__path__" in vars(module))
    ]
    if not homes or "builtins" in homes:
        return name if homes else ""
    first, *rest = min(homes, key=len).split(".")
    return ".".join((_ABBREVIATIONS.get(first, first), *rest, name))
