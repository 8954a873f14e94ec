"""Random statements. They end, and they do not race: thread `g` writes only its own elements."""

import contextlib

from tests.fuzz.expressions import FLOATS, INTEGERS, Expressions
from tests.fuzz.syntax import Node

ATOMIC_TYPES = ("int32", "int64", "uint32", "uint64", "float32", "float64")
SIZES = (2, 3, 4, 5, 7, 11)
"""Roughly how many statements a kernel has, beside those that set up and store its variables."""
RECURRENCES = (
    "i0, i1 = i0 + i1, i0",
    "i0, i1 = i0 - i1, i0",
    "i0, i1 = 2 * i0 + i1, i0 + 1",
    "i0, i1 = i0 * i1, i0 + 1",
    "i0, i1 = max(i0, i1) + 1, min(i0 + 2, i1)",
    "i0 = i0 * 48271 % 2147483647",
    "i0 ^= (i0 << 13) ^ (i0 >> 7)",
    "i0 = i0 // 2 if i0 % 2 == 0 else 3 * i0 + 1",
)
"""Steps to repeat. A compiler that treats shared values as trees runs past the time limit."""


class Statements(Expressions):
    """Beside the inputs, `ok[own]` and row `g` of `w` and `twin` are outputs, and `c` counts.

    In a `cooperative` kernel, barriers go where all threads pass, or where those that do not pass
    have no further barrier ahead. A stray `break` can still misuse one; the sanitizer says so.
    """

    def __init__(self, random, types, own, cooperative, most):
        super().__init__(random, types)
        self.own = own
        self.cooperative = cooperative
        self.counting = self.pick("add", "add", "sub", "min", "max")
        self.budget = self.pick(*(size for size in SIZES if size <= most))
        self.depth = 0
        self.loops = 0
        self.together = True
        self.in_helper = False
        self.leave = "return"
        self.extremes = ["end64", "end32"]

    @contextlib.contextmanager
    def changed(self, **values):
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        yield
        vars(self).update(before)

    def block(self, last=False, most=3):
        count = 1 + self.random.randrange(most)
        with self.changed(depth=self.depth + 1):
            return tuple(self.statement(last and k == count - 1) for k in range(count))

    def statement(self, last):
        self.budget -= 1
        if self.budget > 0 and self.depth < 4 and self.chance(65 if last else 35):
            return self.loop(last) if self.loops < 2 and self.chance(50) else self.branch(last)
        if self.cooperative and self.chance(50):
            return self.barrier() if self.together and self.chance(55) else self.warp()
        if self.chance(30 if self.loops else 10):
            return Node("if {}:\n{}", (self.condition(), (self.exit(),)))
        return self.carry() if self.in_helper or self.chance(35) else self.effect()

    def exit(self):
        if self.loops and self.chance(80):
            return Node(self.pick("break", "continue"))
        if self.in_helper:
            return Node("return {}", (self.integer(1),))
        return Node("return" if self.loops else self.leave)

    def carry(self):
        name = self.pick(*self.variables)
        if self.chance(10):
            return Node("i0, i1 = i1, {}", (self.integer(),))
        if self.chance(50):
            step = self.literal() if self.chance(50) else self.integer(1)
            return Node(f"{name} {self.pick(*'+++-*^')}= {{}}", (step,))
        return Node(name + " = {}", (self.integer(3),))

    def recurrence(self):
        start = Node("i0, i1 = {}, {}", (self.near(), self.integer(1)))
        steps = Node("\n".join([self.pick(*RECURRENCES)] * self.pick(24, 40, 64)))
        test = Node(f"if i0 {self.pick('<', '>=')} {{}}:\n{{}}", (self.name(), (self.effect(),)))
        return start, steps, test

    def effect(self):
        k = self.random.randrange(len(self.types))
        kind, element = self.types[k], f"o{k}[{self.own}]"
        match self.pick("assign", "assign", "store", "update", "alias", "local", "atomic"):
            case "store":
                source = self.pick(kind, "int", *self.types)
                if kind == "bfloat16" or source.startswith("complex"):
                    source = kind
                return Node(element + " = {}", (self.value(source, 3),))
            case "update":
                symbol = "^" if kind == "bool" else self.pick(*"+-")
                return Node(f"{element} {symbol}= {{}}", (self.value(kind),))
            case "alias":
                first, second = self.pick(("w", "twin"), ("twin", "w"))
                mine, other = self.column(), self.column()
                other = self.pick(mine, other)
                # A compiler that takes the two to be apart would reuse the first value.
                lines = f"{first}[g, {{0}}] = {{1}}", f"{second}[g, {{2}}] = {{3}}"
                parts = mine, self.value(self.types[0]), other, self.value(self.types[0], 1)
                return Node("\n".join([*lines, f"v0 = {first}[g, {{0}}]"]), parts)
            case "local":
                parts = self.column(), self.integer(), self.column()
                return Node("scratch[{}] = {}\ni1 += int(scratch[{}])", parts)
            case "atomic" if kind in ATOMIC_TYPES and self.chance(50):
                bitwise = () if kind in FLOATS else ("and_", "or_", "xor")
                name = self.pick("add", "sub", "min", "max", "exch", *bitwise)
                return Node(f"v{k} = gk.atomic.{name}(o{k}, {self.own}, {{}})", (self.value(kind),))
            case "atomic":
                parts = self.index("c.size", 1), self.integer(1)
                return Node(f"gk.atomic.{self.counting}(c, {{}} % 3, {{}} % 100 + 1)", parts)
        if self.chance(10):
            return Node(f"assert {{}} != {self.pick(0, 7, 33, -1)}", (self.integer(),))
        return Node(f"v{k} = {{}}", (self.value(kind, 3),))

    def column(self):
        if self.chance(40):
            return Node(self.pick("0", "1", "2", "-1"))
        return Node(self.pick("{} % 4", "{} & 3", "{} % 8 - 4"), (self.integer(1),))

    def uniform_integer(self):
        with self.changed(indices=["bx"], variables=[], counters=[]):
            return Node("({} + {})", (self.name(), self.name()))

    def branch(self, last):
        uniform = self.chance(40 if self.cooperative else 15)
        test = Node("{} % 3", (self.uniform_integer(),)) if uniform else self.condition()
        with self.changed(together=self.together and (uniform or last)):
            then = self.block(last)
        if self.chance(50):
            return Node("if {}:\n{}", (test, then), unwraps=True)
        with self.changed(together=self.together and uniform):
            return Node("if {}:\n{}\nelse:\n{}", (test, then, self.block(last)), unwraps=True)

    def loop(self, last):
        k, uniform = f"k{self.loops}", self.chance(50 if self.cooperative else 30)
        bound = self.uniform_integer() if uniform else self.integer(1)
        counted = ("{} % 5", "{} % 4, -1, -1", "{} % 3, 7, 2", "1, 4", "4", "{} % 9, 0, -3")
        varying = ("max(g - 2, 0), g + 1", "g, min(g + 3, a0.size)", "g, a0.size, n // 3 + 1")
        varying += ("{0}, {0} + 3", "{0}, {0} - 5, -2", "g, -1, -(n // 2 + 1)", "g - 1, g + 2")
        varying += ("0, {} % 7 - 3, 1 if g & 1 else -1",)
        header = f"for {k} in range({self.pick(*counted, *(() if uniform else varying))}):"
        parts = (bound,) if "{" in header else ()
        header = header.replace("{}", "{0}")
        if self.chance(8):
            header = header.replace("range(", "reversed(range(").replace("):", ")):")
        elif self.chance(25):
            parts = (bound,) if uniform else (bound, self.condition(0))
            start, test, step = self.pick(("% 5", "> 0", "-= 1"), ("& 15", "", ">>= 1"))
            test += "" if uniform else " and {1}"
            header = f"{k} = {{0}} {start}\nwhile {k} {test}:\n    {k} {step}"
        together = self.together and (uniform or last)
        with self.changed(counters=[*self.counters, k], loops=self.loops + 1, together=together):
            parts += (self.block(),)
        template = f"{header}\n{{{len(parts) - 1}}}"
        if self.chance(12):
            with self.changed(together=False):
                parts += (self.block(most=1),)
            template += f"\nelse:\n{{{len(parts) - 1}}}"
        return Node(template, parts)

    def reduction(self, scope, *extra):
        """Floats are only compared, as the order of a sum is the target's choice."""
        k = self.random.randrange(len(self.types))
        kind, name = self.types[k], self.pick("sum", "min", "max", *extra)
        if self.in_helper or kind not in (*INTEGERS, *FLOATS) or self.chance(40):
            return Node(f"i0 += int(gk.{scope}.{name}({{}}))", (self.integer(1),))
        if kind in FLOATS:
            name = self.pick("min", "max")
        return Node(f"v{k} = np.{kind}(gk.{scope}.{name}({{}}) + 0)", (self.value(kind, 1),))

    def exchange(self, wait, partner):
        parts = self.integer(1), self.integer(1)
        return Node(f"tile[t] = {{}}\n{wait}\ni1 ^= int(tile[{partner}])\n{wait}", parts)

    def barrier(self):
        match self.pick("exchange", "exchange", "vote", "reduce", "plain"):
            case "exchange":
                return self.exchange("gk.syncthreads()", "{} % threads")
            case "vote":
                name = self.pick("count", "and", "or")
                return Node(f"i0 += int(gk.syncthreads_{name}({{}}))", (self.condition(),))
            case "reduce":
                return self.reduction("block", "cumsum")
        return Node("gk.syncthreads()")

    def warp(self):
        match self.pick("shuffle", "shuffle", "vote", "reduce", "exchange"):
            case "vote":
                name = self.pick("ballot", "ballot", "any", "all")
                return Node(f"i1 += int(gk.warp.{name}({{}}))", (self.condition(),))
            case "reduce":
                return self.reduction("warp")
            case "exchange" if self.together:
                return self.exchange("gk.syncwarp()", "min(t ^ ({} & 31), threads - 1)")
        k = self.random.randrange(len(self.types))
        name, kind = (
            ("i0", "int") if self.in_helper or self.chance(40) else (f"v{k}", self.types[k])
        )
        how = self.pick("", "_up", "_down", "_xor")
        lane = Node(self.pick("{} % 32", "{} % 40 - 4"), (self.integer(1),))
        lane = self.pick(Node(str(self.pick(1, 2, 5, 16, 31))), lane)
        return Node(f"{name} = gk.warp.shuffle{how}({{}}, {{}})", (self.value(kind, 1), lane))

    def helper(self):
        with self.changed(in_helper=True, budget=3, together=False, cooperative=False):
            body, result = self.block(), self.integer()
        self.has_helper = True
        return Node("def helper(i0, i1):\n{}\n    return {}", (body, result))
