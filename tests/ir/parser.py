"""Reads the text that `format_function` prints.

The text leaves three things out: a message's words, source positions, and a constant array's data,
which is read as zeros. Parameters take the words of the frame in order.
"""

import ast
import builtins
import dataclasses
import re
import textwrap

from gpukern import targets
from gpukern.errors import NOWHERE
from gpukern.ir import (
    TRUE,
    Allocation,
    Arithmetic,
    Call,
    Constant,
    Counter,
    Function,
    If,
    Loop,
    Message,
    Op,
    Parameter,
    Region,
    Site,
    Value,
    constant,
)
from gpukern.ir.messages import Hole
from gpukern.ir.ops import OPS
from gpukern.ir.printer import implied_type
from gpukern.signature import HEADER_WORDS
from gpukern.targets.amdgpu.architectures import WAVE_SIZES
from gpukern.targets.ptx.architectures import ARCHITECTURES
from gpukern.types import BOOL, COMPLEX64, COMPLEX128, SCALARS, Array, Field, Pointer, Space, Tile

ELEMENTS = {str(each): each for each in (*SCALARS, COMPLEX64, COMPLEX128)}
NAME = r"%[^\s,:()]+"
DECLARATION = re.compile(rf"({NAME}): ((?:\w+ )?\w+(?:\[[\d:, ]*\])?)")
STATEMENT = re.compile(r"(?:(%.*?) = )?(\w+)(?:\[(.*?)\](?= |:$|$))?(.*)")


def parse(text):
    """The first function of the text. Those after it are its helpers."""
    chunks = re.split(r"(?m)^def ", textwrap.dedent(text))[1:]
    sources = {chunk.partition("(")[0]: chunk for chunk in chunks}
    functions = {}

    def function(name):
        if name not in functions:
            functions[name] = Parser(sources[name], function).function(name)
        return functions[name]

    return function(next(iter(sources)))


def parse_type(text):
    space, _, rest = text.partition(" ")
    if not rest:
        return ELEMENTS[text]
    if space == "tile":
        element, _, shape = rest[:-1].partition("[")
        return Tile(ELEMENTS[element], tuple(map(int, shape.split(","))))
    if rest == "pointer":
        return Pointer(Space(space))
    return Array(ELEMENTS[rest.partition("[")[0]], rest.count(":"), Space(space))


class Parser:
    def __init__(self, source, function_named):
        lines = [line for line in source.splitlines() if line.strip()]
        self.lines = [((len(x) - len(x.lstrip())) // 4, x.strip()) for x in reversed(lines)]
        self.function_named = function_named
        self.values = {}

    def function(self, name):
        declared = DECLARATION.findall(self.lines.pop()[1])
        for word, (label, type) in enumerate(declared, HEADER_WORDS):
            self.values[label] = Parameter(parse_type(type), label[1:], word)
        return Function(name, tuple(self.values.values()), self.region(1), NOWHERE)

    def define(self, label, type):
        assert label not in self.values, f"{label} is defined twice"
        self.values[label] = Value(type, re.sub(r"^\d+$|\.\d+$", "", label[1:]))
        return self.values[label]

    def declare(self, text):
        return tuple(self.define(x, parse_type(type)) for x, type in DECLARATION.findall(text))

    def value(self, text, type=None):
        if text.startswith("%"):
            return self.values[text]
        if text in ("True", "False"):
            return Constant(BOOL, text == "True")
        if spelled := re.fullmatch(r"(\w+)\((.*)\)", text):
            type, text = ELEMENTS[spelled[1]], spelled[2]
        return constant(type, float(text) if type.is_float else int(text))

    def listed(self, text, types=()):
        items = re.findall(r"[^\s,]+", text)
        return tuple(map(self.value, items, types or [None] * len(items)))

    def region(self, depth, types=()):
        """The lines at this depth, up to the first that yields values, whose types are given."""
        statements = []
        while self.lines and self.lines[-1][0] == depth:
            targets, keyword, detail, rest = STATEMENT.fullmatch(self.lines.pop()[1]).groups("")
            if keyword in ("yield", "return", "while"):
                return Region(tuple(statements), self.listed(rest, types))
            if keyword != "pass":
                results = self.declare(targets)
                statements.append(self.statement(depth, keyword, detail, rest.strip(), results))
        return Region(tuple(statements))

    def statement(self, depth, keyword, detail, rest, results):
        types = [result.type for result in results]
        if keyword == "if":
            condition, then = self.value(rest[:-1]), self.region(depth + 1, types)
            otherwise = Region()
            if self.lines[-1:] == [(depth, "else:")]:
                self.lines.pop()
                otherwise = self.region(depth + 1, types)
            return If(condition, then, otherwise, results, NOWHERE, detail == "likely")
        if keyword in ("for", "loop"):
            return self.loop(depth, detail, rest, results)
        if keyword == "call":
            name, _, operands = rest[:-1].partition("(")
            return Call(self.function_named(name), self.listed(operands), results, NOWHERE)
        variables = [self.values[label] for label in re.findall(NAME, rest)]
        type = implied_type(variables, results)
        operands = tuple(self.value(item, type) for item in re.findall(r"[^\s,]+", rest))
        if keyword in ("invoke", "routine"):
            return Op(keyword, operands, results, self.function_named(detail), NOWHERE)
        attribute = parse_attribute(keyword, detail, operands, results) if detail else None
        return Op(keyword, operands, results, attribute, NOWHERE)

    def loop(self, depth, facts, header, results):
        types = [result.type for result in results]
        counter = None
        if counting := re.match(rf"({NAME}): (\w+) in range\((.*?)\)", header):
            index = self.define(counting[1], ELEMENTS[counting[2]])
            direction = ("up" in facts) - ("down" in facts)
            counter = Counter(index, *self.listed(counting[3], [index.type] * 3), direction)
        pairs = re.findall(rf"({NAME}) = ([^\s,:]+)", header)
        initial = tuple(self.value(x, type) for (_, x), type in zip(pairs, types, strict=True))
        carried = tuple(self.define(x, type) for (x, _), type in zip(pairs, types, strict=True))
        test = self.region(depth + 1) if self.has_test(depth + 1) else Region((), (TRUE,))
        body = self.region(depth + 1, types)
        rounds = re.search(r"rounds <= (\d+)", facts)
        return Loop(
            counter, initial, carried, test, body, results, NOWHERE, rounds and int(rounds[1])
        )

    def has_test(self, depth):
        for level, line in reversed(self.lines):
            if level < depth:
                break
            if level == depth and line.startswith("while "):
                return True
        return False


def parse_attribute(name, text, operands, results):
    if site := re.fullmatch(r"(\w+), line (\d+)", text):
        shown = operands[1:] if name == "check" else operands
        # An index's message takes int64s, however narrow its operands have become.
        holes = [Hole(ELEMENTS["int64"] if name == "index" else x.type) for x in shown]
        span = dataclasses.replace(NOWHERE, line=int(site[2]))
        return Site(getattr(builtins, site[1]), Message(tuple(holes)), span)
    if name == "print":
        first, *rest = ast.literal_eval(text).split("{}")
        pairs = zip((Hole(x.type) for x in operands), rest, strict=True)
        return Message((first, *(part for pair in pairs for part in pair)))
    if name == "allocate":
        element, _, shape = text.partition(" ")
        shape = None if shape == "dynamic" else ast.literal_eval(shape)
        array = Allocation(results[0].type.space, ELEMENTS[element], shape, results[0].name)
        is_table = array.space is Space.CONSTANT
        return dataclasses.replace(array, data=bytes(array.nbytes)) if is_table else array
    if name == "mma":
        codegens = map(targets.codegen, ("ptx", "amdgpu"))
        every = zip(codegens, (ARCHITECTURES, WAVE_SIZES), strict=True)
        traits = (codegen.traits(arch) for codegen, archs in every for arch in archs)
        return next(unit for each in traits for unit in each.matrix_units if unit.name == text)
    if name == "field":
        label, _, offset = text.partition(" at ")
        return Field(label, results[0].type.element, int(offset))
    return Arithmetic(text) if OPS[name].attribute == Arithmetic | None else ast.literal_eval(text)
