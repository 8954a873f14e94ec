"""Writes LLVM IR as text, which is several times quicker than building objects to print."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import NamedTuple

from gpukern.structs import dataclass


class Operand(NamedTuple):
    """An LLVM value: one `element`, or a vector of them if it has `lanes`. Prints with its type."""

    element: str
    text: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as the name of an overloaded intrinsic spells it."""
        element = _SUFFIXES.get(self.element, self.element)
        return f"v{self.lanes}{element}" if self.lanes else element

    def like(self, number: float) -> Operand:
        """A constant of the same type."""
        return literal(self.element, number, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


_SUFFIXES = {"float": "f32", "double": "f64", "half": "f16", "bfloat": "bf16", "ptr": "p0"}


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def struct_type(element: str, count: int) -> str:
    return f"{{{', '.join([element] * count)}}}"


def literal(element: str, number: float, lanes: int = 0) -> Operand:
    if element in ("float", "double"):
        text = "0x" + struct.pack(">d", number).hex().upper()
    elif element == "i1":
        text = "true" if number else "false"
    else:
        text = str(int(number))
    return Operand(element, f"splat ({element} {text})" if lanes else text, lanes)


def literal_vector(element: str, numbers: Iterable[int]) -> Operand:
    items = [str(literal(element, number)) for number in numbers]
    return Operand(element, f"<{', '.join(items)}>", len(items))


def byte_string(data: bytes) -> str:
    """The type and initialiser of a global that holds `data`."""
    escaped = "\\" + data.hex("\\") if data else ""
    return f'[{len(data)} x i8] c"{escaped}"'


@dataclass
class ModuleText:
    """A module without a triple or data layout: the target sets those once it is parsed."""

    globals: dict[str, str] = field(default_factory=dict)
    """Declarations and global variables by name, and any other top-level line."""
    functions: list[Body] = field(default_factory=list)
    nodes: dict[str, int] = field(default_factory=dict)

    def metadata(self, *items: str) -> str:
        """A reference to the metadata node of these items."""
        return f"!{self.nodes.setdefault(', '.join(items), len(self.nodes))}"

    def function(self, head: str, parameters: Sequence[str], attributes: str = "") -> Body:
        """Starts a definition: `head` is all from the linkage to the name."""
        self.functions.append(Body(self, f"define {head}({', '.join(parameters)}) {attributes}"))
        return self.functions[-1]

    def __str__(self) -> str:
        nodes = (f"!{number} = !{{{items}}}" for items, number in self.nodes.items())
        return "\n".join([*self.globals.values(), *map(str, self.functions), *nodes]) + "\n"


@dataclass
class Phi:
    result: Operand
    incoming: list[str] = field(default_factory=list)

    def add(self, operand: Operand, label: str) -> None:
        self.incoming.append(f"[{operand.text}, %{label}]")

    def __str__(self) -> str:
        return f"  {self.result.text} = phi {self.result.type} {', '.join(self.incoming)}"


class Body:
    """A function being written. Instructions go to the end of the block `label`."""

    def __init__(self, module: ModuleText, header: str) -> None:
        self.module = module
        self.label = "entry"
        self._head = [header + " {", "entry:"]
        self._lines: list[str | Phi] = []
        self._count = 0

    def __str__(self) -> str:
        return "\n".join([*self._head, *map(str, self._lines), "}"])

    def fresh(self, stem: str = "v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def let(self, element: str, instruction: str, lanes: int = 0) -> Operand:
        name = "%" + self.fresh()
        self._lines.append(f"  {name} = {instruction}")
        return Operand(element, name, lanes)

    def alloca(self, type: str, alignment: int, space: int = 0) -> Operand:
        name = "%" + self.fresh()
        self._head.append(f"  {name} = alloca {type}, align {alignment}, addrspace({space})")
        return Operand(pointer_type(space), name)

    def binary(self, opcode: str, left: Operand, right: Operand) -> Operand:
        return self.let(left.element, f"{opcode} {left}, {right.text}", left.lanes)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Operand:
        opcode = "fcmp" if left.element in ("float", "double") else "icmp"
        return self.let("i1", f"{opcode} {predicate} {left}, {right.text}", left.lanes)

    def select(
        self, condition: Operand, if_true: Operand, if_false: Operand, likely: bool = False
    ) -> Operand:
        instruction = f"select {condition}, {if_true}, {if_false}{self._weights(likely)}"
        return self.let(if_true.element, instruction, if_true.lanes)

    def convert(self, opcode: str, operand: Operand, element: str) -> Operand:
        """A cast, or nothing if the operand already has that element type."""
        if operand.element == element:
            return operand
        instruction = f"{opcode} {operand} to {vector_type(element, operand.lanes)}"
        return self.let(element, instruction, operand.lanes)

    def resize(self, integer: Operand, element: str, signed: bool = False) -> Operand:
        if int(element[1:]) < int(integer.element[1:]):
            return self.convert("trunc", integer, element)
        return self.convert("sext" if signed else "zext", integer, element)

    def extract(self, vector: Operand, lane: int) -> Operand:
        return self.let(vector.element, f"extractelement {vector}, i32 {lane}")

    def split(self, whole: Operand) -> list[Operand]:
        """The lanes of a vector, or the members of a structure."""
        if whole.lanes:
            return [self.extract(whole, lane) for lane in range(whole.lanes)]
        members = whole.element.strip("{}").split(", ")
        return [self.let(each, f"extractvalue {whole}, {n}") for n, each in enumerate(members)]

    def pack(self, items: Sequence[Operand]) -> Operand:
        vector = Operand(items[0].element, "undef", len(items))
        for lane, item in enumerate(items):
            instruction = f"insertelement {vector}, {item}, i32 {lane}"
            vector = self.let(vector.element, instruction, vector.lanes)
        return vector

    def freeze(self, operand: Operand) -> Operand:
        return self.let(operand.element, f"freeze {operand}", operand.lanes)

    def call(
        self,
        element: str,
        name: str,
        *operands: Operand,
        lanes: int = 0,
        convention: str = "",
        attributes: str = "",
        declare: bool = True,
        is_convergent: bool = False,
    ) -> Operand:
        """Calls a function, declared with `attributes`. The result of a void one means nothing."""
        head = f"{convention} {vector_type(element, lanes)} @{name}".lstrip()
        if declare and name not in self.module.globals:
            types = ", ".join(operand.type for operand in operands)
            self.module.globals[name] = f"declare {head}({types}) {attributes}"
        instruction = f"call {head}({', '.join(map(str, operands))})"
        if is_convergent:
            instruction += " convergent"
        if element != "void":
            return self.let(element, instruction, lanes)
        self.do(instruction)
        return Operand("void", "")

    def intrinsic(self, name: str, *operands: Operand) -> Operand:
        """`llvm.<name>`, overloaded on the first operand's type and returning that type."""
        first = operands[0]
        return self.call(first.element, f"llvm.{name}.{first.suffix}", *operands, lanes=first.lanes)

    def start(self, label: str) -> None:
        self.label = label
        self._lines.append(label + ":")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Operand, if_true: str, if_false: str, likely: bool = False) -> None:
        """`likely` says that the condition nearly always holds."""
        self.do(f"br {condition}, label %{if_true}, label %{if_false}{self._weights(likely)}")

    def _weights(self, likely: bool) -> str:
        weights = '!"branch_weights"', "i32 1048575", "i32 1"
        return f", !prof {self.module.metadata(*weights)}" if likely else ""

    def phi(self, like: Operand) -> Phi:
        """A phi of the same type as `like`, whose incoming values may be added at any time."""
        phi = Phi(Operand(like.element, "%" + self.fresh(), like.lanes))
        self._lines.append(phi)
        return phi

    def merge(self, paths: Sequence[tuple[str, Sequence[Operand]]]) -> list[Operand]:
        """Phis for the operands that arrive from each of the labelled blocks."""
        phis = [self.phi(operand) for operand in paths[0][1]]
        for label, operands in paths:
            for phi, operand in zip(phis, operands, strict=True):
                phi.add(operand, label)
        return [phi.result for phi in phis]


def pointer_type(space: int) -> str:
    return f"ptr addrspace({space})" if space else "ptr"
