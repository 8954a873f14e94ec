"""Reads the bytecode of any supported Python into one graph of instructions, and compares graphs.

Jumps are edges, and what differs only for speed is spelled one way. Most instructions keep
CPython's names. Those that do not are:

    LOAD, STORE, DELETE   a variable, as ("local" | "nonlocal" | "global", name)
    NAME                  `(name := top)`
    CONSTANT, COMPARE     any constant; any comparison, `is` and `in` included
    LINK                  a comparison that goes on, as the first in `a < b < c`
    BRANCH                pops a value, and goes to `next` if it is true and to `other` if not
    AND, OR               a BRANCH that leaves the value if it is false, or true, going to `other`
    FUNCTION              makes a function, from its code and the flags of MAKE_FUNCTION
    LOOP                  nothing: it heads a loop that begins with another loop
"""

from __future__ import annotations

import dis
import inspect
import itertools
import keyword
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from gpukern.decompiler import loops
from gpukern.decompiler.layout import Line


class DecompileError(Exception):
    """Says why there is no text, and at which line if that is known."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


@dataclass(eq=False)
class Instruction:
    op: str
    argument: Any
    place: dis.Positions
    rank: float
    """Orders the instructions as their source was ordered."""
    next: Instruction = field(init=False, repr=False)
    """Unset after a return or a `raise`."""
    other: Instruction = field(init=False, repr=False)
    """Set for a branch, and for the end of a `for` loop."""
    cleanup: Instruction = field(init=False, repr=False)
    """Where a LINK goes if it is false. The text implies it, so it is only compared."""
    body: list[Line] = field(init=False, repr=False)
    """That of a FUNCTION, once it has been rebuilt."""
    loop: loops.LoopBounds | None = None
    """Set for the header of a loop."""

    def edges(self) -> list[tuple[str, Instruction]]:
        return [(name, getattr(self, name)) for name in ("next", "other") if hasattr(self, name)]


_IGNORED = (
    "CACHE COPY_FREE_VARS END_FOR EXTENDED_ARG MAKE_CELL NOP NOT_TAKEN PRECALL PUSH_NULL RESUME"
)
_RENAMED = {
    **dict.fromkeys(_IGNORED.split(), "NOP"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "CONSTANT"),
    **dict.fromkeys(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"), "JUMP"),
    "COMPARE_OP": "COMPARE",
    "LOAD_METHOD": "LOAD_ATTR",
    "POP_ITER": "POP_TOP",
}
_VARIABLE = re.compile(r"(LOAD|STORE|DELETE)_(FAST|DEREF|CLOSURE|GLOBAL)")
_CONDITIONAL = re.compile(r"POP_JUMP_\w*IF_(TRUE|FALSE|NONE|NOT_NONE)")
_OPPOSITES = {"is not": "is", "not in": "in"}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_DEFAULTS_AND_ANNOTATIONS = 7

_Spelling = tuple[str, Any]


def read(code: CodeType) -> Instruction:
    """The first instruction of a function."""
    listing: list[Instruction] = []
    at_offset: dict[int, int] = {}
    for raw in dis.get_instructions(code):
        at_offset[raw.offset] = len(listing)
        place = raw.positions or dis.Positions()
        for op, argument in _steps(raw, code):
            listing.append(Instruction(op, argument, place, len(listing)))
    _refuse_other_syntax(code)
    for instruction in listing:
        if instruction.op.startswith("JUMP") or instruction.op == "FOR_ITER":
            instruction.other = listing[at_offset[instruction.argument]]
            instruction.argument = None
    loops.mark(listing)
    _simplify(listing)
    _link(listing)
    entry = _skip(listing[0])
    for instruction in reachable(entry):
        _fuse(instruction)
    return entry


def _steps(raw: dis.Instruction, code: CodeType) -> list[_Spelling]:
    """One instruction, as one or more of ours."""
    name, value = raw.opname, raw.argval
    if accesses := _VARIABLE.findall(name):
        names = value if isinstance(value, tuple) else (value,)
        return [
            (action, ("global", each) if kind == "GLOBAL" else _variable(each, code))
            for (action, kind), each in zip(accesses, names, strict=True)
        ]
    if test := _CONDITIONAL.match(name):
        jump = "JUMP_IF_TRUE" if test[1] in ("TRUE", "NONE") else "JUMP_IF_FALSE", value
        return [("CONSTANT", None), ("COMPARE", "is"), jump] if "NONE" in name else [jump]
    match name:
        case "JUMP_IF_TRUE_OR_POP" | "JUMP_IF_FALSE_OR_POP":
            return [("COPY", 1), (name.removesuffix("_OR_POP"), value), ("POP_TOP", None)]
        case "RETURN_CONST":
            return [("CONSTANT", value), ("RETURN_VALUE", None)]
        case "IS_OP":
            return [("COMPARE", "is not" if value else "is")]
        case "CONTAINS_OP":
            return [("COMPARE", "not in" if value else "in")]
        case "BINARY_OP":
            return [("BINARY_SUBSCR", None) if raw.argrepr == "[]" else (name, raw.argrepr)]
        case "BINARY_SLICE" | "STORE_SLICE":
            return [("BUILD_SLICE", 2), (name.replace("SLICE", "SUBSCR"), None)]
        case "CALL_INTRINSIC_1":
            return [(raw.argrepr.removeprefix("INTRINSIC_"), None)]
        case "KW_NAMES":
            return [(name, code.co_consts[raw.arg or 0])]
        case "LOAD_COMMON_CONSTANT" if raw.arg == 0:
            return [("LOAD_ASSERTION_ERROR", None)]
        case "CONVERT_VALUE":
            return [(name, raw.arg)]
        case "FORMAT_VALUE" | "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE":
            return [(name, raw.arg or 0)]
    return [(_RENAMED.get(name, name), value)]


def _variable(name: str, code: CodeType) -> tuple[str, str]:
    return "nonlocal" if name in code.co_freevars else "local", identifier(name)


def identifier(name: str) -> str:
    """A syntax tree may hold names that cannot be written, such as `tmp.1`."""
    if name.isidentifier() and not keyword.iskeyword(name):
        return name
    return "_" + re.sub(r"\W", lambda found: f"_{ord(found[0]):x}_", name)


_OTHER_SYNTAX = {
    "LOAD_FAST_AND_CLEAR": "a comprehension",
    "BEFORE_WITH": "`with`",
    "LOAD_SPECIAL": "`with`",
    "PUSH_EXC_INFO": "`try`",
    "IMPORT_NAME": "`import`",
    "LOAD_BUILD_CLASS": "a class",
}


def _refuse_other_syntax(code: CodeType) -> None:
    """Exception handlers have no edges, so they must not be passed over."""
    if code.co_name.endswith("comp>") or code.co_flags & _SUSPENDS:
        what = "a generator" if code.co_flags & _SUSPENDS else "a comprehension"
        raise DecompileError(f"it has {what}, which kernels do not support", code.co_firstlineno)
    for raw in dis.get_instructions(code):
        if what := _OTHER_SYNTAX.get(raw.opname, ""):
            line = raw.positions.lineno if raw.positions else None
            raise DecompileError(f"it has {what}, which kernels do not support", line)


def _simplify(listing: list[Instruction]) -> None:
    """Rewrites short runs of instructions, turning those that it drops into NOPs."""
    targets = {each.other for each in listing if hasattr(each, "other")}
    for each in listing:
        if each.op == "FOR_ITER" and each.other.op == "NOP":
            _drop_iterator(listing, each.other)
    real = [each for each in listing if each.op != "NOP"]
    for at, each in enumerate(real[:-1]):
        following = real[at + 1]
        is_tested = following.op.startswith("JUMP_IF")
        if each.op == "TO_BOOL" and (is_tested or following.op == "UNARY_NOT"):
            each.op = "NOP"
        elif each.op == "KW_NAMES":
            each.op, following.op = "CONSTANT", "CALL_KW"
        elif each.op == "COMPARE" and each.argument in _OPPOSITES and is_tested:
            between = listing[int(each.rank) + 1 : int(following.rank) + 1]
            if targets.isdisjoint(between) and real[at - 1].op != "COPY":
                each.argument = _OPPOSITES[each.argument]
                following.op = "JUMP_IF_TRUE" if "FALSE" in following.op else "JUMP_IF_FALSE"
        elif each.op == "CONSTANT" and isinstance(each.argument, CodeType):
            _fuse_function(real, at)
        elif each.op == "SWAP":
            _swap_stores(each, real[at + 1 : at + 1 + each.argument], targets)


def _drop_iterator(listing: list[Instruction], end: Instruction) -> None:
    """Since Python 3.13 a loop that runs out pops its iterator apart, just after END_FOR."""
    if sys.version_info >= (3, 13):
        listing[int(end.rank) + 1].op = "NOP"


def _fuse_function(real: list[Instruction], at: int) -> None:
    """The closure is dropped, since the code names its variables."""
    code, flags = real[at].argument, 0
    dropped = real[at - len(code.co_freevars) - 1 : at] if code.co_freevars else []
    for each in real[at + 1 : at + 6]:
        if each.op != ("MAKE_FUNCTION" if each is real[at + 1] else "SET_FUNCTION_ATTRIBUTE"):
            break
        flags |= each.argument
        dropped.append(each)
    real[at].op, real[at].argument = "FUNCTION", (code, flags & _DEFAULTS_AND_ANNOTATIONS)
    if code.co_name == "__annotate__":  # Python 3.14's annotations, which never run in a kernel
        dropped.append(real[at])
    for each in dropped:
        each.op = "NOP"


def _swap_stores(swap: Instruction, stores: list[Instruction], targets: set[Instruction]) -> None:
    """Python drops the SWAP of `a, b = x, y` only if the stores share a line."""
    names = {each.argument for each in stores if each.op == "STORE"}
    if len(names) == swap.argument and targets.isdisjoint(stores):
        swap.op = "NOP"
        stores[0].argument, stores[-1].argument = stores[-1].argument, stores[0].argument


def _link(listing: list[Instruction]) -> None:
    for each, following in itertools.pairwise(listing):
        if each.op == "JUMP":
            each.op, each.next = "NOP", each.other
            del each.other
        elif each.op == "JUMP_IF_TRUE":
            each.op, each.next, each.other = "BRANCH", each.other, following
        elif each.op == "JUMP_IF_FALSE":
            each.op, each.next = "BRANCH", following
        elif each.op not in ("RETURN_VALUE", "RAISE_VARARGS"):
            each.next = following
    if listing[-1].op == "JUMP":
        listing[-1].op, listing[-1].next = "NOP", listing[-1].other
    for each in listing:
        if each.op != "NOP":
            for name, target in each.edges():
                setattr(each, name, _skip(target))


def _skip(instruction: Instruction) -> Instruction:
    seen = set()
    while instruction.op == "NOP":
        if instruction in seen:
            raise DecompileError("it has an empty loop that never ends", instruction.place.lineno)
        seen.add(instruction)
        instruction = instruction.next
    return instruction


def _fuse(first: Instruction) -> None:
    """Makes an instruction stand for the idiom that it begins, if it begins one."""
    if (first.op, first.argument) == ("SWAP", 2) and first.next.op == "COPY":
        comparison = first.next.next
        _fuse(test := comparison.next)
        first.op, first.argument = "LINK", comparison.argument
        first.next, first.cleanup = test.next, test.other
    elif (first.op, first.argument) == ("COPY", 1) and first.next.op == "STORE":
        first.op, first.argument, first.next = "NAME", first.next.argument, first.next.next
    elif (first.op, first.argument) == ("COPY", 1) and first.next.op == "BRANCH":
        true, false = first.next.next, first.next.other
        first.argument = None
        if true.op == false.op == "POP_TOP":
            first.op, first.next, first.other = "BRANCH", true.next, false.next
        elif true.op == "POP_TOP":
            first.op, first.next, first.other = "AND", true.next, false
        elif false.op == "POP_TOP":
            first.op, first.next, first.other = "OR", false.next, true


def reachable(entry: Instruction) -> list[Instruction]:
    """In the order of their ranks."""
    found, pending = {entry}, [entry]
    while pending:
        for _, target in pending.pop().edges():
            if target not in found:
                found.add(target)
                pending.append(target)
    return sorted(found, key=lambda each: each.rank)


def same_function(first: CodeType, second: CodeType) -> bool:
    return parameters(first) == parameters(second) and equivalent(read(first), read(second))


def parameters(code: CodeType) -> list[inspect.Parameter]:
    kind, names = inspect.Parameter, map(identifier, code.co_varnames)
    kinds: list[Any] = [kind.POSITIONAL_ONLY] * code.co_posonlyargcount
    kinds += [kind.POSITIONAL_OR_KEYWORD] * (code.co_argcount - code.co_posonlyargcount)
    kinds += [kind.KEYWORD_ONLY] * code.co_kwonlyargcount
    if code.co_flags & inspect.CO_VARARGS:
        kinds.append(kind.VAR_POSITIONAL)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        kinds.append(kind.VAR_KEYWORD)
    return sorted(map(inspect.Parameter, names, kinds), key=lambda each: each.kind)


def equivalent(first: Instruction, second: Instruction) -> bool:
    """Whether the same instructions run from both, along every path: a bisimulation."""
    seen, pending = set(), [(first, second)]
    while pending:
        a, b = map(_past_markers, pending.pop())
        if a is b or (a, b) in seen:
            continue
        seen.add((a, b))
        if a.op != b.op or not _same_argument(a, b):
            return False
        pending += _successors(a, b)
    return True


def _past_markers(instruction: Instruction) -> Instruction:
    while instruction.op == "LOOP":
        instruction = instruction.next
    return instruction


def _successors(a: Instruction, b: Instruction) -> Iterator[tuple[Instruction, Instruction]]:
    for name in ("cleanup", "other", "next"):
        if hasattr(a, name):
            yield getattr(a, name), getattr(b, name)


def _same_argument(a: Instruction, b: Instruction) -> bool:
    if a.op == "FUNCTION":
        return a.argument[1] == b.argument[1] and same_function(a.argument[0], b.argument[0])
    return _exact(a.argument) == _exact(b.argument)


def _exact(value: object) -> object:
    """A form in which 1, 1.0 and True differ, and so do the two zeros."""
    if isinstance(value, tuple | frozenset):
        return type(value)(map(_exact, value))
    return value if type(value) is int else (type(value), repr(value))
