"""Random programs whose variables are small arrays: rebound, shared and updated in place."""

import numpy as np

from tests.fuzz.arguments import Alias, Launch, Memory
from tests.fuzz.array_expressions import (
    MATRIX,
    VECTOR,
    VIEWS,
    ArrayExpressions,
    Variable,
    can_convert,
    kind_of,
)
from tests.fuzz.programs import GUARDS, Program, positions
from tests.fuzz.statements import ATOMIC_TYPES, SIZES
from tests.fuzz.syntax import Node

DTYPES = (*("float32", "float64", "int32") * 4, "int64", "int64", "int16", "int8", "complex64")
BLOCKS = (*(2, 3, 4, 4, 7) * 2, 17, 33)
"""Mostly narrow, like the dtypes mostly wide: on cpu, code for many lanes is slow to compile."""
LONG = 19
"""More than the extents that a kernel is specialised on."""


class ArrayStatements(ArrayExpressions):
    """The branches, loops and exits of `Statements`, around statements on arrays."""

    def __init__(self, random, types, most):
        super().__init__(random, types, most)
        self.results = self.pick(("",), ("",), ("[0]", "[1]"))
        """How to get each array from what the helper returns."""
        self.checks = not self.chance(10)

    def value_for(self, variable, depth):
        return self.array(variable.dtype, variable.shape, depth, variable.is_written)

    def returned(self):
        parts = tuple(self.value_for(each, 1) for each in self.arrays[: len(self.results)])
        return Node("return " + ", ".join(["{}"] * len(parts)), parts)

    def helper(self):
        with self.changed(in_helper=True, budget=3, arrays=self.arrays[:2]):
            body = *self.block(most=2), self.returned()
        self.has_helper = True
        return Node(f"def helper({self.arrays[0].name}, {self.arrays[1].name}):\n{{}}", (body,))

    def exit(self):
        if not self.in_helper:
            return super().exit()
        if self.loops and self.chance(50):
            return Node(self.pick("break", "continue"))
        return self.returned()

    def loop(self, last):
        vectors = [each for each in self.arrays if each.shape == VECTOR]
        if not vectors or self.chance(85):
            return super().loop(last)
        row = self.pick(*vectors)
        rows = self.array(row.dtype, self.pick(MATRIX, (2, 3)), 1, row.is_written)
        with self.changed(loops=self.loops + 1):
            return Node(f"for {row.name} in {{}}:\n{{}}", (rows, self.block()))

    def carry(self):
        if self.in_helper and self.chance(50):
            return self.update()
        first, second = self.pick(*self.arrays), self.pick(*self.arrays)
        if self.has_helper and len(self.results) == 2 and self.chance(30):
            return Node(f"{self.arrays[0].name}, {self.arrays[1].name} = {{}}", (self.call(1),))
        if first is not second and self.chance(30):
            if first[1:] == second[1:] and self.chance(25):
                return Node(f"{first.name} = {second.name} = {{}}", (self.value_for(first, 1),))
            parts = self.value_for(first, 1), self.value_for(second, 1)
            if self.chance(30):
                parts += self.condition(0), self.value_for(first, 0), self.value_for(second, 0)
                return Node(
                    f"{first.name}, {second.name} = ({{}}, {{}}) if {{}} else ({{}}, {{}})", parts
                )
            return Node(f"{first.name}, {second.name} = {{}}, {{}}", parts)
        return Node(first.name + " = {}", (self.value_for(first, self.pick(1, 2)),))

    def effect(self):
        match self.pick(*["carry"] * 5, *["update"] * 9, "observe", "observe", "long", "atomic"):
            case "carry":
                return self.carry()
            case "observe":
                return Node("seen[g] += {}", (self.operand(self.types[0], VECTOR, 1),))
            case "long":
                return self.long_store()
            case "atomic" if self.types[0] in ATOMIC_TYPES:
                return Node("gk.atomic.add(x0, g, {})", (self.array(self.types[0], VECTOR, 1),))
        return self.update()

    def place(self, dtype, shape):
        """The target of a store, which calls no helper."""
        with self.changed(has_helper=False):
            return self.array(dtype, shape, self.pick(0, 0, 0, 1), True)

    def update(self):
        name, dtype, shape, _ = self.pick(*(each for each in self.arrays if each.is_written))
        source = self.pick(dtype, *(each for each in self.types if can_convert(each, dtype)))
        narrower = source if np.can_cast(source, dtype, "same_kind") else dtype
        symbol = self.pick("+=", "+=", "-=")
        match self.pick("name", "name", "element", "element", "view", "view", "other"):
            case "name":
                value = self.pick(self.weak(), self.operand(narrower, shape, 1))
                return Node(f"{name} {symbol} {{}}", (value,))
            case "element":
                indices = tuple(self.below(length) for length in shape)
                target = f"{name}[{', '.join(['{}'] * len(shape))}]"
                value = self.pick(self.weak(), self.number(narrower, 1))
                return Node(f"{target} {self.pick('=', symbol)} {{}}", (*indices, value))
            case "view":
                shape = self.pick(VECTOR, *(each for each in VIEWS if shape in VIEWS[each]))
                symbol, source = self.pick(("=", source), (symbol, narrower))
                parts = self.place(dtype, shape), self.operand(source, shape, self.pick(0, 1, 2))
                return Node(f"{{}}[{self.pick(':', '...')}] {symbol} {{}}", parts)
        match self.pick("out", "items", "product"):
            case "out":
                parts = self.array(dtype, shape, 0), self.operand(narrower, shape, 0)
                return Node("np.subtract({}, {}, out={})", (*parts, self.named(dtype, shape, True)))
            case "items" if shape[0] == 3:
                items = tuple(self.item(dtype, shape[1:]) for _ in range(3))
                return Node(name + "[:] = {}, {}, {}", items)
            case "product" if shape[-1] == 3:
                return Node(name + " @= {}", (self.tiny(dtype, MATRIX),))
        return Node(name + " *= {}", (self.tiny(dtype, shape),))

    def long_store(self):
        """Few sources overlap the target in a way that a kernel refuses."""
        dtype, symbol = self.types[0], self.pick("=", "+=")
        if self.checks and self.chance(6):
            rank = self.pick(1, 2)
            parts = self.long_view(dtype, rank), self.long(dtype, rank)
            return Node(f"{{}}[...] {symbol} {{}}", parts)
        if self.chance(30):
            return Node(f"long0[g] {symbol} {{}}", (self.new(dtype, (3, 1), 0),))
        source = self.pick("long0[g, I, 1:]", "long0[g, 2, ::-1][1:]", "long0[g, 1:, 1:].sum(0)")
        return self.filled(f"long0[g, 0, :-1] {symbol} {source} - {{0}}", (self.number(dtype, 0),))


def generate(random, size=SIZES[-1]):
    types = tuple({DTYPES[random.randrange(len(DTYPES))]: None for _ in range(2)})
    maker = ArrayStatements(random, types, size)
    forall = maker.chance(6)
    guard = "none" if forall else maker.pick("none", *GUARDS)
    if guard == "stride":
        maker.leave = "continue"
    if not forall:
        maker.vectors.append("tile[tx]")
    else:
        maker.uniform = ["p", "q", "n"]
    body = [Node("key = int(keys[g]) + 3")]
    if not forall and maker.chance(95):  # or else cpu joins the blocks, and uses all its lanes
        body.append(Node("keys[g] = tx"))
    for variable in _variables(maker):
        body.append(Node(variable.name + " = {}", (maker.value_for(variable, 1),)))
        maker.arrays.append(variable)
    if maker.chance(30):
        body.append(maker.helper())
    maker.budget += 1
    while maker.budget > 0:
        body += maker.block(most=1)
    results = [each for each in maker.arrays if each is maker.arrays[0] or maker.chance(70)]
    body += (Node(f"last_{each.name}[g] = {each.name}") for each in results)
    first = f"np.{types[0]}"
    definitions = positions(1, forall) | {
        "scratch": f"scratch = gk.local.array(3, {first})\nscratch[:] = 3, 1, 2",
        "tile": f"tile = gk.shared.array((40, 3), {first})\ntile[tx] = 2, 3, 1",
    }
    captures, leaves = {}, {"int": ("g", "p"), "bool": ("(p > 0)", "(g > 0)")}
    for k, dtype in enumerate(types):
        for name, numbers in (
            ("VECTOR", [2, -1, 3]),
            ("MATRIX", [[1, 0, 2], [-1, 1, 0], [0, -2, 1]]),
        ):
            captures[f"{name}{k}"] = f"{name}{k} = np.array({numbers}, np.{dtype})"
        for shape, row in (VECTOR, f"x{k}[g]"), (MATRIX, f"f{k}[g]"), ((6,), f"h{k}[g]"):
            for is_written in False, True:
                leaves[kind_of(dtype, shape, is_written)] = row, f"({row} + 1)"
    launches = tuple(_launches(maker, forall, guard))
    return Program(leaves, captures, definitions, guard, tuple(body), maker.checks, launches)


def _variables(maker):
    """Most are alike, so that they can stand for each other."""
    usual = maker.pick(*[VECTOR] * 6, (2,), MATRIX, (2, 3))
    for name in "abcd"[: maker.pick(2, 2, 3, 3, 4)]:
        is_usual = name == "a" or maker.chance(70)
        shape = usual if is_usual else maker.pick(VECTOR, VECTOR, MATRIX, (2,), (6,), (3, 2))
        dtype = maker.types[0] if maker.chance(90) or name == "a" else maker.types[-1]
        yield Variable(name, dtype, shape, name in "ab" or maker.chance(50))


def _launches(maker, forall, guard):
    pick, layouts = maker.pick, {}
    block, twin = pick(*BLOCKS), pick(None, 1, -1)

    def memory(name, dtype, *shape):
        odd = ["stepped", "reversed", "fortran", *["unaligned"] * (name != "x0")]
        layout = layouts.setdefault(name, pick(*odd) if maker.chance(30) else "plain")
        return name, Memory(dtype, shape, layout, maker.random.randrange(1000), is_tiny=True)

    for _ in range(2):
        blocks = pick(2, 3, 4) if block < 10 else 1
        n = blocks * block + {"none": 0, "stride": pick(-1, 4)}.get(guard, -1)
        first = maker.types[0]
        arrays = [memory("keys", "int64", n), memory("seen", first, n, 3)]
        arrays.append(("twin", Alias("x0", twin)) if twin else memory("twin", first, n, 3))
        for k, dtype in enumerate(maker.types):
            shapes = {"x": (n, 3), "f": (n, 3, 3), "h": (n, 6), "flat": (3 * n + LONG,)}
            shapes |= {"long": (n, 3, LONG), "u": (n + LONG, 3), "a": (n + LONG,)}
            arrays += (memory(f"{name}{k}", dtype, *shape) for name, shape in shapes.items())
        arrays += (memory(f"last_{x.name}", x.dtype, n, *x.shape) for x in maker.arrays)
        numbers = {"n": n, "p": pick(0, 1, 2, 3, 7), "q": pick(0, 1, 2, 5, -4)}
        shape = ((n,), None) if forall else ((blocks, 1), (block, 1))
        yield Launch(*shape, numbers | dict(arrays))
