"""Translates functions in the subset of Python that `subset.py` defines into LLVM text.

Every value is an `i64` and every variable a stack slot, which LLVM then promotes to a register.
Types are tracked only to find fields and items; checking them is left to mypy.
"""

from __future__ import annotations

import ast
import builtins
import functools
import itertools
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple, get_args, get_origin

from gpukern.core import subset
from gpukern.core.subset import PADDED_BYTES, Int32, Library, Padded, Ptr, Struct, native

_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "udiv",
    ast.Mod: "urem",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}
_PRIMITIVES = (typing.cast, subset.pointer, subset.stack, subset.overflows, min, max, abs, len)
_SPIN_HINTS = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    **dict.fromkeys(("aarch64", "arm64"), "call void @llvm.aarch64.hint(i32 1)"),
}


class _Word(NamedTuple):
    """An `i64` operand, and the annotation that says how to read it."""

    text: str
    type: Any = int


class _LValue(NamedTuple):
    """A `ptr` operand, and the type of what is stored there."""

    text: str
    type: Any


def translate(exports: Iterable[Callable[..., Any]], triple: str) -> str:
    """A module with these functions, each named `gk_` and its own name, and all that they use."""
    module = _ModuleWriter(exports, triple)
    for function in module.functions:  # The list grows as calls are found.
        module.lines += _FunctionWriter(module, function).define()
    return "\n".join([*module.declarations.values(), *module.lines])


class _ModuleWriter:
    def __init__(self, exports: Iterable[Any], triple: str) -> None:
        self.functions: list[FunctionType] = [*exports]
        self.exports = frozenset(self.functions)
        self.spin_hint = _SPIN_HINTS.get(triple.partition("-")[0], "")
        self.declarations: dict[str, str] = {}
        self.lines: list[str] = []

    def symbol(self, function: FunctionType) -> str:
        if function not in self.functions:
            self.functions.append(function)
        prefix = "gk_" if function in self.exports else f"{function.__module__}."
        return f"@{prefix}{function.__name__}"

    def declare(self, name: str, definition: str) -> str:
        """Adds a global variable, and gives its symbol."""
        self.declarations[name] = f"@{name} = {definition}"
        return f"@{name}"


class _FunctionWriter:
    """Writes one function. Methods named after syntax emit its code at the end of `_body`."""

    def __init__(self, module: _ModuleWriter, function: FunctionType) -> None:
        self._module, self._function = module, function
        self._numbers = itertools.count()
        self._slots: list[str] = []
        self._body: list[str] = []
        self._variables: dict[str, _LValue] = {}
        self._loops: list[tuple[str, str]] = []
        """The labels for `continue` and `break`, innermost last."""

    def define(self) -> list[str]:
        """The lines of the function's definition."""
        function = self._function
        *parameters, (_, self._result) = _annotations(function).items()
        for name, kind in parameters:
            self._assign(ast.Name(name), self._widen(f"%{name}", kind))
        self._statements(_definition(function).body)
        self._body.append("ret void" if _c_type(self._result) == "void" else "unreachable")
        linkage = "" if function in self._module.exports else "internal "
        header = ", ".join(f"{_c_type(kind)} %{name}" for name, kind in parameters)
        header = f"{linkage}{_c_type(self._result)} {self._module.symbol(function)}({header})"
        return [f"define {header} nounwind alwaysinline {{", *self._slots, *self._body, "}"]

    # Statements

    def _statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            match node:
                case ast.Expr(ast.Constant()) | ast.Pass():
                    pass
                case ast.Expr(value):
                    self._value(value)
                case ast.Assign([target], value):
                    self._assign(target, self._value(value))
                case ast.AugAssign(target, operator, value):
                    self._assign(target, self._value(ast.BinOp(target, operator, value)))
                case ast.If(test, body, orelse):
                    self._branch(self._value(test), body, orelse)
                case ast.While(test, body, []):
                    self._loop(functools.partial(self._value, test), body)
                case ast.For(target, items, body, []):
                    self._for(target, items, body)
                case ast.Continue() | ast.Break():
                    self._leave(f"br label %{self._loops[-1][isinstance(node, ast.Break)]}")
                case ast.Return(None):
                    self._leave("ret void")
                case ast.Return(ast.expr() as value):
                    self._leave(f"ret {self._narrow(self._value(value), self._result)}")
                case _:
                    raise self._unsupported(node)

    def _assign(self, target: ast.expr, value: _Word) -> None:
        if isinstance(target, ast.Name) and target.id not in self._variables:
            self._variables[target.id] = self._slot(value.type)
        self._store(self._lvalue(target), value)

    def _branch(self, test: _Word, *arms: Sequence[ast.stmt]) -> None:
        """Runs the first of two arms if `test` is not zero, or else the second."""
        *labels, end = self._name(), self._name(), self._name()
        self._jump_if(test, *labels)
        for label, arm in zip(labels, arms, strict=True):
            self._body.append(f"{label}:")
            self._statements(arm)
            self._body.append(f"br label %{end}")
        self._body.append(f"{end}:")

    def _loop(self, test: Callable[[], _Word], body: Sequence[ast.stmt]) -> None:
        """`test` emits the code that begins each round, and gives whether to run it."""
        top, inside, end = self._name(), self._name(), self._name()
        self._body += f"br label %{top}", f"{top}:"
        self._jump_if(test(), inside, end)
        self._body.append(f"{inside}:")
        self._loops.append((top, end))
        self._statements(body)
        self._loops.pop()
        self._body += f"br label %{top}", f"{end}:"

    def _for(self, target: ast.expr, items: ast.expr, body: Sequence[ast.stmt]) -> None:
        """Counts from a start to a stop: through a range, or the addresses of a tuple's items."""
        kind: Any = int
        match items:
            case ast.Call(ast.Name("range"), [_] | [_, _] as bounds):
                start, stop = [_Word("0"), *map(self._value, bounds)][-2:]
                step = 1
            case _:
                whole = self._value(items)
                kind = _pointer_to(get_args(whole.type)[0])
                step = _size_of(get_args(kind)[0])
                start = self._compute(f"add i64 {whole.text}, 8")
                size = self._compute(f"mul i64 {self._length(whole).text}, {step}")
                stop = self._compute(f"add i64 {start.text}, {size.text}")
        counter, current = self._slot(int), ast.Name(self._name())
        self._store(counter, start)

        def advance() -> _Word:
            position = self._load(counter)
            self._store(counter, self._compute(f"add i64 {position.text}, {step}"))
            self._assign(current, _Word(position.text, kind))
            return self._compare("slt", position, stop)

        item = current if kind is int else ast.Subscript(current, ast.Constant(0))
        self._loop(advance, [ast.Assign([target], item), *body])

    # Expressions

    def _value(self, node: ast.expr) -> _Word:
        """Emits an expression, and gives its result."""
        match node:
            case ast.Constant(int() as number):
                return _Word(str(int(number)))
            case ast.Name() | ast.Attribute():
                return self._named(node)
            case ast.Subscript():
                item = self._lvalue(node)
                return self._address(item, item.type) if _is_record(item.type) else self._load(item)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                operands = f"{self._value(left).text}, {self._value(right).text}"
                return self._compute(f"{_ARITHMETIC[type(operator)]} i64 {operands}")
            case ast.UnaryOp(ast.Not(), operand):
                return self._compare("eq", self._value(operand), _Word("0"))
            case ast.UnaryOp(ast.USub(), operand):
                return self._compute(f"sub i64 0, {self._value(operand).text}")
            case ast.UnaryOp(ast.Invert(), operand):
                return self._compute(f"xor i64 -1, {self._value(operand).text}")
            case ast.Compare(left, [test], [right]) if type(test) in _COMPARISONS:
                return self._compare(_COMPARISONS[type(test)], *map(self._value, (left, right)))
            case ast.Compare(left, [test, next_test], [ast.Name() as middle, right]):
                first = ast.Compare(left, [test], [middle])
                second = ast.Compare(middle, [next_test], [right])
                return self._value(ast.BoolOp(ast.And(), [first, second]))
            case ast.BoolOp(operator, [first, *rest]):
                result = ast.Name(self._name())
                self._assign(result, self._value(first))
                for operand in rest:
                    go_on: list[ast.stmt] = [ast.Assign([result], operand)]
                    arms = (go_on, []) if isinstance(operator, ast.And) else ([], go_on)
                    self._branch(self._value(result), *arms)
                return self._value(result)
            case ast.IfExp(test, yes, no):
                result = ast.Name(self._name())
                self._branch(self._value(test), *([ast.Assign([result], x)] for x in (yes, no)))
                return self._value(result)
            case ast.Call():
                return self._call(node)
        raise self._unsupported(node)

    def _named(self, node: ast.Name | ast.Attribute) -> _Word:
        """The value of a variable, a field, or a global that is known at translation."""
        match self._global(node):
            case None if isinstance(node, ast.Attribute) and _is_library(self._global(node.value)):
                symbol = self._module.declare(node.attr, "external global i8")
                return self._address(_LValue(symbol, int))
            case None:
                return self._load(self._lvalue(node))
            case int() as number:
                return _Word(str(int(number)))
            case FunctionType() as function:
                text = f"ptrtoint (ptr {self._module.symbol(function)} to i64)"
                return _Word(text, _type_of(function))
            case Struct() as record:
                kind: Any = type(record)
                definition = f"internal global [{_size_of(kind)} x i8] zeroinitializer, align 128"
                symbol = self._module.declare(f"{kind.__module__}.{kind.__name__}", definition)
                return self._address(_LValue(symbol, kind), kind)
        raise self._unsupported(node)

    def _lvalue(self, node: ast.expr) -> _LValue:
        """Emits the address of a variable, a field or an item."""
        match node:
            case ast.Name(name) if name in self._variables:
                return self._variables[name]
            case ast.Attribute(owner, name):
                return self._field(self._value(owner), name)
            case ast.Subscript(owner, index):
                items = self._value(owner)
                kind = get_args(items.type)[0]
                offset = self._compute(f"mul i64 {self._value(index).text}, {_size_of(kind)}")
                if get_origin(items.type) is tuple:
                    offset = self._compute(f"add i64 {offset.text}, 8")
                return self._at(items, offset.text, kind)
        raise self._unsupported(node)

    def _call(self, node: ast.Call) -> _Word:
        if node.keywords:
            raise self._unsupported(node)
        callee = self._global(node.func)
        if isinstance(node.func, ast.Attribute):
            owner, name = self._global(node.func.value), node.func.attr
            if owner is native:
                return self._primitive(name, node)
            if _is_library(owner):
                parameters, result = get_args(kind := _annotations(owner)[name])
                types = ", ".join(map(_c_type, parameters))
                self._module.declarations[name] = f"declare {_c_type(result)} @{name}({types})"
                return self._call_function(f"@{name}", kind, node.args)
        if callee in _PRIMITIVES:
            return self._primitive(callee.__name__, node)
        if _is_record(callee):
            record = self._address(self._slot(callee, _size_of(callee)), callee)
            for name, argument in zip(_annotations(callee), node.args, strict=True):
                self._store(self._field(record, name), self._value(argument))
            return record
        if isinstance(callee, FunctionType):
            return self._call_function(self._module.symbol(callee), _type_of(callee), node.args)
        function = self._value(node.func)
        return self._call_function(self._at(function, "0", int).text, function.type, node.args)

    def _call_function(self, callee: str, kind: Any, arguments: Sequence[ast.expr]) -> _Word:
        parameters, result = get_args(kind)
        pairs = zip(map(self._value, arguments), parameters, strict=True)
        operands = ", ".join(itertools.starmap(self._narrow, pairs))
        call = f"call {_c_type(result)} {callee}({operands})"
        if _c_type(result) == "void":
            return self._effect(call)
        return self._widen(self._compute(call).text, result)

    def _primitive(self, name: str, node: ast.Call) -> _Word:
        match name, node.args:
            case "cast", [annotation, value]:
                return _Word(self._value(value).text, self._type(annotation))
            case "pointer", [value]:
                return _Word(self._value(value).text)
            case "size_of", [annotation]:
                return _Word(str(_size_of(self._type(annotation))))
            case "stack", [annotation, count]:
                kind, items = self._type(annotation), self._value(count).text
                if items.isdigit():
                    return self._address(self._slot(kind, int(items) * _size_of(kind)))
                room = self._compute(f"alloca [{_size_of(kind)} x i8], i64 {items}, align 16")
                return self._address(_LValue(room.text, kind))
            case "len", [items]:
                return self._length(self._value(items))
            case "min" | "max", [left, right]:
                operands = f"i64 {self._value(left).text}, i64 {self._value(right).text}"
                return self._compute(f"call i64 @llvm.s{name}.i64({operands})")
            case "abs", [value]:
                return self._compute(f"call i64 @llvm.abs.i64(i64 {self._value(value).text}, i1 0)")
            case "overflows", [ast.BinOp(left, ast.Add() | ast.Mult() as operator, right)]:
                operands = f"i64 {self._value(left).text}, i64 {self._value(right).text}"
                intrinsic = f"@llvm.s{_ARITHMETIC[type(operator)]}.with.overflow.i64"
                return self._flag(f"call {{i64, i1}} {intrinsic}({operands})", "i64")
            case "float32_bits", [value]:
                wide = self._compute(f"bitcast i64 {self._value(value).text} to double")
                rounded = self._compute(f"fptrunc double {wide.text} to float")
                bits = self._compute(f"bitcast float {rounded.text} to i32")
                return self._compute(f"zext i32 {bits.text} to i64")
            case "spin_hint", []:
                return self._effect(self._module.spin_hint)
            case "address_of", [place]:
                return self._address(self._lvalue(place))
            case _, [place, *values] if "atomic" in name or name == "compare_and_swap":
                return self._atomic(name, self._lvalue(place), [*map(self._value, values)])
        raise self._unsupported(node)

    def _atomic(self, name: str, place: _LValue, values: Sequence[_Word]) -> _Word:
        word = _c_type(place.type)
        operands = ", ".join(self._narrow(value, place.type) for value in values)
        ordering = f"seq_cst, align {4 if word == 'i32' else 8}"
        if name == "compare_and_swap":
            return self._flag(f"cmpxchg ptr {place.text}, {operands} seq_cst {ordering}", word)
        if name == "atomic_store":
            return self._effect(f"store atomic {operands}, ptr {place.text} {ordering}")
        instruction = {
            "atomic_load": f"load atomic {word}, ptr {place.text}",
            "atomic_swap": f"atomicrmw xchg ptr {place.text}, {operands}",
            "atomic_add": f"atomicrmw add ptr {place.text}, {operands}",
        }[name]
        return self._widen(self._compute(f"{instruction} {ordering}").text, place.type)

    def _global(self, node: ast.expr) -> Any:
        """The object that a global name, or an attribute of a module or class, stands for."""
        match node:
            case ast.Name(name) if name not in self._variables:
                return self._function.__globals__.get(name, vars(builtins).get(name))
            case ast.Attribute(owner, name):
                found = self._global(owner)
                return getattr(found, name, None) if isinstance(found, (ModuleType, type)) else None
        return None

    def _type(self, annotation: ast.expr) -> Any:
        return eval(ast.unparse(annotation), self._function.__globals__)

    def _unsupported(self, node: ast.AST) -> NotImplementedError:
        name = self._function.__name__
        return NotImplementedError(f"`{ast.unparse(node)}` in {name} is outside the native subset")

    # Instructions

    def _name(self) -> str:
        return f".{next(self._numbers)}"

    def _compute(self, instruction: str) -> _Word:
        """Emits an instruction, and gives its result."""
        name = f"%{self._name()}"
        self._body.append(f"{name} = {instruction}")
        return _Word(name)

    def _effect(self, instruction: str) -> _Word:
        self._body.append(instruction)
        return _Word("poison", None)

    def _leave(self, terminator: str) -> None:
        self._body += terminator, f"{self._name()}:"

    def _jump_if(self, test: _Word, yes: str, no: str) -> None:
        bit = self._compute(f"icmp ne i64 {test.text}, 0")
        self._body.append(f"br i1 {bit.text}, label %{yes}, label %{no}")

    def _compare(self, predicate: str, left: _Word, right: _Word) -> _Word:
        bit = self._compute(f"icmp {predicate} i64 {left.text}, {right.text}")
        return self._compute(f"zext i1 {bit.text} to i64")

    def _flag(self, instruction: str, word: str) -> _Word:
        """The second result of an instruction that gives a word and a bit."""
        bit = self._compute(f"extractvalue {{{word}, i1}} {self._compute(instruction).text}, 1")
        return self._compute(f"zext i1 {bit.text} to i64")

    def _slot(self, kind: Any, size: int = 8) -> _LValue:
        """Adds room on the stack, at the function's entry."""
        name = f"%{self._name()}"
        self._slots.append(f"{name} = alloca [{size} x i8], align 16")
        return _LValue(name, kind)

    def _at(self, base: _Word, offset: str, kind: Any) -> _LValue:
        """The place at a number of bytes from an address."""
        start = self._compute(f"inttoptr i64 {base.text} to ptr")
        address = self._compute(f"getelementptr i8, ptr {start.text}, i64 {offset}")
        return _LValue(address.text, kind)

    def _field(self, record: _Word, name: str) -> _LValue:
        fields = _annotations(record.type)
        earlier = [*fields.values()][: [*fields].index(name)]
        return self._at(record, str(_size_of_fields(earlier)), fields[name])

    def _length(self, items: _Word) -> _Word:
        return self._load(self._at(items, "0", int))

    def _address(self, place: _LValue, kind: Any = None) -> _Word:
        """The address of a place, as a pointer to its type unless `kind` is given."""
        word = self._compute(f"ptrtoint ptr {place.text} to i64")
        return _Word(word.text, kind or _pointer_to(place.type))

    def _load(self, place: _LValue) -> _Word:
        word = self._compute(f"load {_c_type(place.type)}, ptr {place.text}")
        return self._widen(word.text, place.type)

    def _store(self, place: _LValue, value: _Word) -> None:
        self._body.append(f"store {self._narrow(value, place.type)}, ptr {place.text}")

    def _widen(self, operand: str, kind: Any) -> _Word:
        """The value of an operand that has the C type of `kind`."""
        if kind == Int32:
            return self._compute(f"sext i32 {operand} to i64")
        return _Word(operand, kind)

    def _narrow(self, value: _Word, kind: Any) -> str:
        """A value as an operand with the C type of `kind`, that type first."""
        if kind == Int32:
            value = self._compute(f"trunc i64 {value.text} to i32")
        return f"{_c_type(kind)} {value.text}"


def _c_type(kind: Any) -> str:
    return "void" if kind in (None, NoneType) else "i32" if kind == Int32 else "i64"


def _pointer_to(kind: Any) -> Any:
    return Ptr[kind]


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct | tuple)


def _is_library(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Library)


@functools.cache
def _size_of(kind: Any) -> int:
    """The bytes that an item takes in an array, where a record lies whole."""
    if _is_record(kind):
        return _size_of_fields(_annotations(kind).values())
    return 4 if kind == Int32 else 8


def _size_of_fields(kinds: Iterable[Any]) -> int:
    return sum(PADDED_BYTES if kind == Padded else 8 for kind in kinds)


@functools.cache
def _annotations(owner: Any) -> dict[str, Any]:
    return typing.get_type_hints(owner, include_extras=True)


@functools.cache
def _type_of(function: FunctionType) -> Any:
    *parameters, result = _annotations(function).values()
    return Callable[parameters, result]


def _definition(function: FunctionType) -> ast.FunctionDef:
    """The syntax tree of a function. A frozen application has only its bytecode."""
    if (tree := _parse(function.__module__)) is None:
        from gpukern.decompiler import decompile

        tree = ast.parse("".join(decompile(function).lines))
    definitions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    return next(node for node in definitions if node.name == function.__name__)


@functools.cache
def _parse(module: str) -> ast.Module | None:
    """The syntax tree of a module, if it has its source."""
    loader: Any = sys.modules[module].__loader__
    source = loader.get_source(module) if hasattr(loader, "get_source") else None
    return ast.parse(source) if source else None
