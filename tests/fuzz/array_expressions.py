"""Random expressions over small arrays, each made to order: of a given dtype and shape.

The numbers are small and whole, and one factor of every product is tiny, so that no sum is rounded.
"""

import itertools
from typing import NamedTuple

import numpy as np

from tests.fuzz.expressions import COMPARISONS
from tests.fuzz.statements import Statements
from tests.fuzz.syntax import Node

VECTOR, MATRIX = (3,), (3, 3)
# The views that have each shape: what they are taken of, and how. `I` is an index below 3, `J` is 0
# or 1, and `K` is from 0 to 3. Following the first of each leads to a vector or a matrix.
VIEWS = {
    (1,): {VECTOR: ("[1:2]", "[-1:]", "[I, None]")},
    (2,): {VECTOR: ("[1:]", "[:2]", "[::2]", "[::-2]", "[J : J + 2]"), (2, 3): ("[:, I]",)},
    VECTOR: {
        VECTOR: ("[::-1]", "[::-1]", "[:]", "[...]", ".T", ".reshape(3)"),
        MATRIX: ("[I]", "[:, I]", "[I, ::-1]"),
        (6,): ("[K : K + 3]", "[::2]", "[3:]", "[4:1:-1]"),
    },
    (6,): {(6,): ("[::-1]",)},
    (1, 3): {VECTOR: ("[None]", ".reshape(1, -1)"), MATRIX: ("[1:2]",)},
    (3, 1): {VECTOR: ("[:, None]", ".reshape(3, 1)"), MATRIX: ("[:, 2:]",)},
    (2, 3): {MATRIX: ("[1:]", "[::2]", "[J : J + 2]"), (6,): (".reshape(2, 3)",), (3, 2): (".T",)},
    (3, 2): {MATRIX: ("[:, :2]", "[::-1, 1:]"), (6,): (".reshape(-1, 2)",), (2, 3): (".T",)},
    MATRIX: {MATRIX: (".T", ".T", "[::-1]", "[:, ::-1]", ".swapaxes(0, 1)", ".transpose(1, 0)")},
}
# The thread's own part of each argument, `#` being the number of a dtype.
ROWS = {
    VECTOR: ("x#[g]", "x#[g]", "x#[g]", "flat#[3 * g : 3 * g + 3]", "long#[g, :, 1]"),
    MATRIX: ("f#[g]",),
    (6,): ("h#[g]", "h#[g]", "long#[g, 1, 2:8]"),
}
# What nothing writes, and so stays tiny.
CONSTANTS = {
    VECTOR: ("VECTOR#", "VECTOR#", "u#[g]", "u#[g - 1]", "MATRIX#[I]", "a#[g : g + 3]"),
    MATRIX: ("MATRIX#", "u#[g : g + 3]"),
}


class Variable(NamedTuple):
    name: str
    dtype: str
    shape: tuple
    is_written: bool
    """If not, it may stand for a captured array, or for a row that other threads read."""


def kind_of(dtype, shape, is_written=False):
    return f"{'writable ' * is_written}{dtype}{list(shape)}"


def can_convert(source, dtype):
    """Whether NumPy defines the result for every number that a program may reach."""
    kinds = np.dtype(source).kind, np.dtype(dtype).kind
    if kinds[0] == "c":
        return kinds[1] == "c"
    return kinds[0] != "f" or kinds[1] in "fc" or dtype in ("int32", "int64")


class ArrayExpressions(Statements):
    """An array that `is_written` is the thread's own, so it may be stored to."""

    def __init__(self, random, types, most):
        super().__init__(random, types, "g", False, most)
        self.indices, self.uniform = ["g", "key", "key"], ["p", "q"]
        self.variables, self.extremes = [], []
        self.arrays = []
        """The variables in scope."""
        self.vectors = ["twin[g]", "scratch"]
        """Further arrays of the first dtype that the thread may write."""

    def integer(self, depth=1):
        if depth > 0 and self.chance(40):
            return Node(f"({{}} {self.pick(*'+-^')} {{}})", (self.name(), self.name()), "int")
        return self.name()

    def condition(self, depth=1):
        symbol = self.pick(*COMPARISONS)
        if depth <= 0 or self.chance(75):
            return Node(f"({{}} % {self.pick(3, 4)} {symbol} 1)", (self.integer(),), "bool")
        if self.chance(50):
            return Node(f"({{}}.real {symbol} 0)", (self.number(self.types[0], 0),), "bool")
        return Node(f"{{}}.{self.pick('any', 'all')}()", (self.mask(VECTOR, 0),), "bool")

    def filled(self, template, parts=(), kind=None):
        """The node for a template of numbered parts, once it has its indices."""
        for letter, count in ("I", 3), ("J", 2), ("K", 4):
            pieces = template.replace("MATRIX", "\0").split(letter)
            if len(pieces) > 1:
                template = f"{{{len(parts)}}}".join(pieces).replace("\0", "MATRIX")
                parts += (self.below(count, may_wrap=letter == "I"),)
        return Node(template, parts, kind)

    def below(self, count, may_wrap=True):
        if self.chance(55):
            return Node(str(self.random.randrange(count) - count * (may_wrap and self.chance(20))))
        if may_wrap and count == 3 and self.chance(10):
            template = f"{{}}.real.{self.pick('argmax', 'argmin')}()"
            with self.changed(has_helper=False):
                return Node(template, (self.named(self.types[0], VECTOR, False),))
        wrap = f" - {count}" * (may_wrap and self.chance(20))
        return Node(f"({{}} % {count}{wrap})", (self.integer(),))

    # Arrays that may be others

    def array(self, dtype, shape, depth, is_written=False):
        kind = kind_of(dtype, shape, is_written)
        if depth <= 0:
            return self.named(dtype, shape, is_written)
        match self.pick(*["named"] * 3, "view", "view", *["new"] * 4, "choice", "call"):
            case "view":
                return self.view(dtype, shape, depth - 1, is_written)
            case "new":
                return Node("{}", (self.new(dtype, shape, depth - 1),), kind)
            case "choice":
                yes, no = (self.array(dtype, shape, depth - 1, is_written) for _ in range(2))
                return Node("({} if {} else {})", (yes, self.condition(0), no), kind)
            case "call" if self.has_helper and (dtype, shape) == self.arrays[0][1:3]:
                return Node("{}" + self.results[0], (self.call(depth - 1),), kind)
        return self.named(dtype, shape, is_written)

    def call(self, depth):
        parts = tuple(self.array(*each[1:3], depth, True) for each in self.arrays[:2])
        return Node("helper({}, {})", parts)

    def named(self, dtype, shape, is_written):
        kind = kind_of(dtype, shape, is_written)
        if dtype not in self.types:
            return Node("{}", (self.converted(dtype, shape, 0),), kind)
        usable = [x for x in self.arrays if x.dtype == dtype and x.is_written >= is_written]
        if (names := [x.name for x in usable if x.shape == shape]) and self.chance(75):
            return Node(self.pick(*names), kind=kind)
        if not is_written and self.chance(25):
            return self.tiny(dtype, shape)
        for variable in usable if self.chance(60) else ():
            if ways := VIEWS[shape].get(variable.shape):
                return self.filled(variable.name + self.pick(*ways), kind=kind)
        if shape not in ROWS:
            source, ways = next(iter(VIEWS[shape].items()))
            parts = (self.named(dtype, source, is_written),)
            return self.filled("{0}" + self.pick(*ways), parts, kind)
        k = self.types.index(dtype)
        rows = *ROWS[shape], *(self.vectors if k == 0 and shape == VECTOR else ())
        return Node(self.pick(*rows).replace("#", str(k)), kind=kind)

    def view(self, dtype, shape, depth, is_written):
        kind = kind_of(dtype, shape, is_written)
        if shape == (6,) and self.chance(50):
            # Of most arrays NumPy would copy, which a kernel refuses to do.
            source = self.array(dtype, self.pick((2, 3), (3, 2)), depth, is_written)
            copy = ".copy()" * self.chance(90)
            return Node(f"{{}}{copy}.{self.pick('ravel()', 'reshape(-1)')}", (source,), kind)
        if shape == VECTOR and self.chance(3):
            return Node("{}.ravel()", (self.array(dtype, VECTOR, depth, is_written),), kind)
        if shape == VECTOR and not is_written and self.chance(10):
            return Node("{}.diagonal()", (self.array(dtype, MATRIX, depth),), kind)
        source, ways = self.pick(*VIEWS[shape].items())
        parts = (self.array(dtype, source, depth, is_written),)
        return self.filled("{0}" + self.pick(*ways), parts, kind)

    def tiny(self, dtype, shape):
        kind = kind_of(dtype, shape)
        if dtype not in self.types or shape == (6,):
            return Node(f"np.full({shape}, 2, np.{dtype})", kind=kind)
        if shape in CONSTANTS:
            template = self.pick(*CONSTANTS[shape]).replace("#", str(self.types.index(dtype)))
            return self.filled(template, kind=kind)
        source, ways = next(iter(VIEWS[shape].items()))
        return self.filled("{0}" + self.pick(*ways), (self.tiny(dtype, source),), kind)

    # New arrays

    def new(self, dtype, shape, depth):
        match self.pick(*["elementwise"] * 5, "copy", "made", "made", "reduced", "product"):
            case "copy":
                if self.chance(40):
                    return self.converted(dtype, shape, depth)
                template = self.pick("{}.copy()", "np.array({})", "(+{})", "(-{})")
                return Node(template, (self.array(dtype, shape, depth),))
            case "made":
                return self.made(dtype, shape, depth)
            case "reduced" if shape in (VECTOR, (2,), (1, 3), (3, 1)):
                return self.reduced(dtype, shape, depth)
            case "product" if shape in (VECTOR, MATRIX, (2,), (2, 3), (3, 2)):
                return self.product(dtype, shape, depth)
        return self.elementwise(dtype, shape, depth)

    def converted(self, dtype, shape, depth):
        source = self.pick(*self.types)
        if not can_convert(source, dtype):
            return Node(f"{{}}.astype(np.{dtype})", (self.mask(shape, depth),))
        return Node(f"{{}}.astype(np.{dtype})", (self.array(source, shape, depth),))

    def promoting(self, dtype):
        """Two dtypes that promote to this one."""
        pairs = itertools.product((*self.types, dtype), repeat=2)
        return self.pick(*(pair for pair in pairs if np.result_type(*pair) == dtype))

    def operand(self, dtype, shape, depth):
        """Something that broadcasts to the shape."""
        if self.chance(25):
            return self.number(dtype, depth)
        if self.chance(65):
            return self.array(dtype, shape, depth)
        smaller = (shape[-1:], (1, shape[-1]), (shape[0], 1)) if len(shape) == 2 else ((1,),)
        return self.array(dtype, self.pick(*(x for x in smaller if x in VIEWS)), depth)

    def weak(self):
        return self.pick(Node("1"), Node("2"), Node("({} % 3)", (self.name(),)))

    def mask(self, shape, depth):
        left = self.array(self.pick(*self.types), shape, depth)
        right = self.operand(self.pick(*self.types), shape, 0)
        return Node(f"({{}}.real {self.pick(*COMPARISONS)} {{}}.real)", (left, right))

    def elementwise(self, dtype, shape, depth):
        if self.chance(35):
            template = self.pick("({} + {})", "({} - {})", "({1} - {0})", "({} * {})")
            return Node(template, (self.array(dtype, shape, depth), self.weak()))
        first, second = self.promoting(dtype)
        left = self.array(first, shape, depth)
        if self.chance(15):
            return Node("({} * {})", (left, self.tiny(second, shape)))
        pair = (left, self.operand(second, shape, depth))[:: self.pick(1, -1)]
        if self.chance(10):
            return Node("np.where({}, {}, {})", (self.mask(shape, 0), *pair))
        extremes = () if "complex" in dtype else ("np.maximum({}, {})", "np.minimum({}, {})")
        return Node(self.pick(*("({} + {})", "({} - {})") * 3, *extremes), pair)

    def made(self, dtype, shape, depth):
        if self.chance(40):
            name = self.pick("zeros", "ones")
            return Node(f"np.{name}({shape}, np.{dtype})")
        if shape == (6,):
            parts = tuple(self.array(each, VECTOR, depth) for each in self.promoting(dtype))
            return Node("np.concatenate(({}, {}))", parts)
        if self.chance(25) or shape[1:] not in ((), *VIEWS):
            return Node(f"np.full({shape}, {{}})", (self.operand(dtype, shape, depth),))
        if shape == VECTOR and self.chance(30):
            template = self.pick("{0}[[2, I, 0]]", "np.roll({0}, 1)", "{0}.flatten()")
            return self.filled(template, (self.array(dtype, shape, depth),))
        parts = tuple(self.item(dtype, shape[1:]) for _ in range(shape[0]))
        name = self.pick("array", "stack") if shape[1:] else "array"
        return Node(f"np.{name}([{', '.join(['{}'] * shape[0])}])", parts)

    def item(self, dtype, shape, depth=0):
        return self.array(dtype, shape, depth) if shape else self.number(dtype, depth)

    def reducer(self, dtype, *arguments):
        name = "sum" if "complex" in dtype else self.pick("sum", "sum", "min", "max")
        if name == "sum" and np.zeros(1, dtype).sum().dtype != dtype:
            arguments += (f"dtype=np.{dtype}",)
        listed = ", ".join(arguments)
        return self.pick(f"{{}}.{name}({listed})", f"np.{name}({', '.join(('{}', *arguments))})")

    def reduced(self, dtype, shape, depth):
        if shape == VECTOR and dtype in self.types and self.chance(20):
            return Node(self.reducer(dtype, "axis=1"), (self.long(dtype, rank=2),))
        if len(shape) == 2:
            arguments, source = (f"axis={shape.index(1)}", "keepdims=True"), MATRIX
        else:
            axis = self.pick(0, 1, -1)
            arguments, source = (f"axis={axis}",), (shape[0], 3) if axis else (3, shape[0])
        return Node(self.reducer(dtype, *arguments), (self.array(dtype, source, depth),))

    def product(self, dtype, shape, depth):
        """Of any shape whose extents are 2 or 3."""
        matmul = self.pick("({} @ {})", "({} @ {})", "np.dot({}, {})")
        if len(shape) == 2:
            ways = [(matmul, (shape[0], 3), (3, shape[1]))]
            ways += [("np.outer({}, {})", shape[:1], shape[1:])]
        elif shape:
            ways = [(matmul, (*shape, 3), VECTOR), (matmul, VECTOR, (3, *shape))]
            ways += [("np.cross({}, {})", VECTOR, VECTOR)] * (shape == VECTOR)
        else:
            ways = [(matmul, VECTOR, VECTOR), ("np.vdot({}, {})", MATRIX, MATRIX)]
        template, left, right = self.pick(*ways)
        first, second = self.promoting(dtype)
        if self.chance(50):
            return Node(template, (self.array(first, left, depth), self.tiny(second, right)))
        return Node(template, (self.tiny(first, left), self.array(second, right, depth)))

    def number(self, dtype, depth):
        if depth > 0 and self.chance(50):
            if self.chance(30):
                return self.product(dtype, (), depth - 1)
            if dtype in self.types and self.chance(25):
                return Node(self.reducer(dtype), (self.long(dtype, self.pick(1, 2)),))
            shape = self.pick(VECTOR, VECTOR, (2, 3), MATRIX)
            return Node(self.reducer(dtype), (self.array(dtype, shape, depth - 1),))
        if self.chance(15):
            parts = self.array(dtype, MATRIX, depth), self.below(3), self.below(3)
            return Node(self.pick("{}[{}, {}]", "{}[{}][{}]"), parts)
        return Node("{}[{}]", (self.array(dtype, VECTOR, depth), self.below(3)))

    # Views that are too long to be small

    def long_view(self, dtype, rank):
        """One element shorter than the argument's rows."""
        rows = self.pick(":", "::-1") if rank == 2 else "I"
        columns = self.pick("1:", "1:", ":-1", ":0:-1")
        return self.filled(f"long{self.types.index(dtype)}[g, {rows}, {columns}]")

    def long(self, dtype, rank):
        view = self.long_view(dtype, rank)
        match self.pick("view", "number", "long", "small"):
            case "number":
                return Node("({} - {})", (view, self.number(dtype, 0)))
            case "long":
                return Node("({} + 2 * {})", (view, self.long_view(dtype, self.pick(1, rank))))
            case "small" if rank == 2:
                return Node("({} + {})", (view, self.array(dtype, (3, 1), 1)))
            case "small":
                return Node("({} @ {})", (self.tiny(dtype, VECTOR), self.long_view(dtype, 2)))
        return view
