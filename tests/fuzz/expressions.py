"""Random typed expressions, made only of operations whose result is exactly defined.

A literal is only ever the other operand of a run-time value, so the compiler cannot fold a fault
away, and Python ints never outgrow 64 bits while they are still exact constants.
"""

import numpy as np

from tests.fuzz.syntax import Node

INTEGERS = ("int32", "int64", "uint8", "uint32", "int8", "int16", "uint16", "uint64")
FLOATS = ("float32", "float64", "float16")
DTYPES = (*INTEGERS, *FLOATS, *FLOATS[:2], "bool", "bfloat16", "complex64", "complex128")
SMALL = (1, 2, 3, 4, 5, 7, 8, 16, 31, 32, 33)
LARGE = (255, 1000, 46341, 65536, 10**9, 2**31 - 1, 2**31, 2**32 - 1, 2**32 + 1, 2**40)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# Integers made of the helper class. Each `P` is a new pair.
PAIR_USES = ("(P + P)[1]", "(P * 2)[0]", "(2 * P)[-1]", "P.a", "len(P)", "(1 if P else 2)")
PAIR_USES += ("int({} in P)", "int(not P)", *(f"int(P {symbol} P)" for symbol in COMPARISONS))


class Expressions:
    """For each dtype `types[k]` a kernel has an input `ak`, a scalar `sk` and a variable `vk`."""

    def __init__(self, random, types):
        self.random = random
        self.types = types
        self.indices = ["g", "g", "g", "x", "y"]
        self.uniform = ["n", "p", "q", "a0.size", "m.shape[1]"]
        self.variables = ["i0", "i1"]
        self.counters = []
        self.has_helper = False
        self.has_class = False
        self.extremes = []
        """The parameters that hold integers at the ends of their ranges."""

    def pick(self, *options):
        return options[self.random.randrange(len(options))]

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    def value(self, kind, depth=2):
        if kind == "int":
            return self.integer(depth)
        if kind == "bool":
            return self.condition(depth)
        if depth <= 0 or not self.chance(75):
            return self.stored(kind, depth)
        if self.chance(10):
            return self.choice(kind, depth)
        if kind in INTEGERS:
            return self.fixed_width(kind, depth - 1)
        return self.real(kind, depth - 1) if kind in FLOATS else self.exotic(kind, depth - 1)

    def choice(self, kind, depth):
        parts = self.value(kind, depth - 1), self.condition(depth - 1), self.value(kind, depth - 1)
        return Node("({} if {} else {})", parts, kind)

    def stored(self, kind, depth):
        if kind not in self.types:
            return self.cast(kind, depth)
        k = self.types.index(kind)
        if self.chance(55):
            return self.load(k, depth)
        return Node(self.pick(f"v{k}", f"v{k}", f"s{k}"), kind=kind)

    def cast(self, kind, depth):
        if kind == "bfloat16":  # From wider types, ml_dtypes rounds twice.
            return Node("bfloat16({})", (self.value("float32", depth - 1),), kind)
        source = self.value(self.pick("int", *self.types), depth - 1)
        if source.kind.startswith("complex") and not kind.startswith("complex"):
            return Node(f"np.{kind}({{}}.{self.pick('real', 'imag')})", (source,), kind)
        return Node(f"np.{kind}({{}})", (source,), kind)

    def operands(self, kind, depth, literals):
        """Two operands that promote to `type`."""
        if self.chance(35):
            other = Node(str(self.pick(*literals)))
        elif self.chance(15):
            other = Node(self.pick("({} & 127)", "({} & 127)", "{}"), (self.integer(depth),))
        else:
            narrower = self.pick(*self.types)
            fits = narrower in (*INTEGERS, *FLOATS) and np.result_type(narrower, kind) == kind
            other = self.value(narrower if fits else kind, depth)
        pair = self.value(kind, depth), other
        return pair[::-1] if self.chance(25) else pair

    def fixed_width(self, kind, depth):
        limits = np.iinfo(kind)
        match self.pick("binary", "binary", "divide", "shift", "unary", "extreme", "cast"):
            case "binary":
                pair = self.operands(kind, depth, (*SMALL, limits.max, limits.min))
                return Node(f"({{}} {self.pick(*'+-*&|^')} {{}})", pair, kind)
            case "divide":
                divisors = (*SMALL, limits.max, *((-1, -3, -8) if limits.min else ()))
                divisor = Node(str(self.pick(*divisors)))
                if self.chance(50):
                    divisor = Node(self.pick(*["({} | 1)"] * 5, "{}"), (self.value(kind, depth),))
                pair = self.value(kind, depth), divisor
                return Node(f"({{}} {self.pick('//', '%')} {{}})", pair, kind)
            case "shift":
                count = Node(self.pick("({} & 7)", "({} & 63)", "{}"), (self.value(kind, depth),))
                pair = self.value(kind, depth), self.pick(count, Node(str(self.pick(*SMALL))))
                return Node(f"({{}} {self.pick('<<', '>>')} {{}})", pair, kind)
            case "unary":
                template = self.pick("(-{})", "(~{})", "abs({})", "np.sign({})")
                return Node(template, (self.value(kind, depth),), kind)
            case "extreme":
                name = self.pick("min", "max", "np.minimum", "np.maximum")
                pair = self.value(kind, depth), self.value(kind, depth)
                return Node(name + "({}, {})", pair, kind)
        return self.cast(kind, depth + 1)

    def real(self, kind, depth):
        match self.pick("binary", "binary", "binary", "unary", "extreme", "cast"):
            case "binary":
                pair = self.operands(kind, depth, (0.5, 2.0, 0.1, -1.5, 3, 0.0, 1, 1e30, "f"))
                symbol = self.pick("//", "%") if self.chance(5) else self.pick(*"+-*/")
                return Node(f"({{}} {symbol} {{}})", pair, kind)
            case "unary":
                name = self.pick(
                    "-", "abs", "np.sqrt", "np.floor", "np.ceil", "np.rint", "np.trunc"
                )
                return Node(f"({name}({{}}))", (self.value(kind, depth),), kind)
            case "extreme":
                # NumPy may give either of two zeros, so adding zero hides which.
                ufuncs = (f"(np.{name}({{}}, {{}}) + 0.0)" for name in ("maximum", "fmin"))
                template = self.pick("min({}, {})", "max({}, {})", *ufuncs)
                return Node(template, (self.value(kind, depth), self.value(kind, depth)), kind)
        return self.cast(kind, depth + 1)

    def exotic(self, kind, depth):
        if self.chance(20):
            return self.cast(kind, depth + 1)
        extra = ("({} * {})", "({} / {})") if kind == "bfloat16" else ("({}.conjugate() + {})",)
        template = self.pick("({} + {})", "({} - {})", "(-{} + {})", *extra)
        return Node(template, (self.value(kind, depth), self.value(kind, depth)), kind)

    def name(self):
        names = (*self.indices, *self.variables * 2, *self.counters * 3, *self.uniform)
        return Node(self.pick(*names), kind="int")

    def literal(self):
        number = self.pick(*LARGE) if self.chance(12) else self.pick(*SMALL)
        return Node(f"(-{number})" if self.chance(15) else str(number))

    def integer(self, depth=2):
        if depth <= 0 or not self.chance(80):
            return self.name()
        if self.has_class and self.chance(15):
            template = self.pick(*PAIR_USES).replace("P", "Pair({}, {})")
            parts = tuple(self.integer(depth - 2) for _ in range(template.count("{}")))
            return Node(template, parts, "int")
        left = self.integer(depth - 1)
        right = self.literal() if self.chance(50) else self.integer(depth - 1)
        forms = ("ring",) * 5 + ("divide", "divide", "extreme", "bits", "shift", "unary", "other")
        match self.pick(*forms):
            case "ring":
                pair = (right, left) if self.chance(25) else (left, right)
                return Node(f"({{}} {self.pick(*'++--*')} {{}})", pair, "int")
            case "divide":
                if right.kind and self.chance(90):
                    right = Node(self.pick("({} | 1)", "max({}, 1)", "(abs({}) + 1)"), (right,))
                return Node(f"({{}} {self.pick('//', '%')} {{}})", (left, right), "int")
            case "extreme":
                return Node(self.pick("min", "max") + "({}, {})", (left, right), "int")
            case "bits":
                return Node(f"({{}} {self.pick(*'&&|^')} {{}})", (left, right), "int")
            case "shift":
                count = Node(self.pick("({} & 3)", "({} & 31)", "({} % 70)"), (self.name(),))
                count = self.pick(count, Node(str(self.pick(*SMALL))))
                return Node(f"({{}} {self.pick('<<', '>>')} {{}})", (left, count), "int")
            case "unary":
                return Node(self.pick("abs({})", "(-{})", "(~{})"), (left,), "int")
        if self.has_helper and self.chance(60):
            return Node("helper({}, {})", (left, self.name()), "int")
        kind = self.pick(*self.types)
        if kind in (*INTEGERS, *FLOATS, "bool") and kind != "uint64" and self.chance(60):
            return Node("int({})", (self.value(kind, depth - 1),), "int")
        return self.choice("int", depth)

    def condition(self, depth=1):
        if depth > 0 and self.chance(25):
            template = self.pick("({} and {})", "({} or {})", "(not {} and {})", "({} ^ {})")
            return Node(template, (self.condition(depth - 1), self.condition(depth - 1)), "bool")
        if self.extremes and self.chance(6):
            return self.extreme_guard()
        symbol, kind = self.pick(*COMPARISONS), self.pick("int", "int", "int", *self.types)
        if kind == "bool":
            return self.stored(kind, depth)
        if kind != "int":
            other = self.pick(kind, "int") if kind in INTEGERS else kind
            other = self.pick(*INTEGERS) if kind in INTEGERS and self.chance(20) else other
            symbol = self.pick("==", "!=") if kind.startswith("complex") else symbol
            pair = self.value(kind, depth), self.value(other, depth - 1)
            return Node(f"({{}} {symbol} {{}})", pair, "bool")
        if self.chance(30):
            return Node(f"({{}} % {self.pick(2, 3, 5)} {symbol} 1)", (self.integer(depth),), "bool")
        if self.chance(15):
            parts = self.literal(), self.integer(depth), self.name()
            return Node(f"({{}} <= {{}} {symbol} {{}})", parts, "bool")
        right = self.literal() if self.chance(40) else self.integer(depth)
        return Node(f"({{}} {symbol} {{}})", (self.integer(depth), right), "bool")

    def extreme_guard(self):
        index = self.pick(self.near(), Node(self.pick("g", "x", "(x + p)", "(q - x)"), kind="int"))
        pair = index, Node(self.pick(*self.extremes))
        pair = pair[::-1] if self.chance(30) else pair
        return Node(f"({{}} {self.pick(*COMPARISONS[:4])} {{}})", pair, "bool")

    def near(self):
        """An index that is often in range, and otherwise just outside it."""
        template = self.pick(
            *("{}", "{}", "{}", "({} - 1)", "({} + 1)", "({} // 2)", "({} >> 1)", "({} ^ 1)"),
            *("(n - 1 - {})", "(-{})", "(-1 - {})", "abs({} - 3)", "({} - n)", "({} & -4)"),
            *("(({} + 1) // 2 * 2)", "({} // 4 * 4 + 3 - g % 4)", "(2 * {} - n)", "(n - {})"),
        )
        return Node(template, (Node(self.pick("g", "g", "x", *self.counters), kind="int"),), "int")

    def index(self, extent, depth):
        if self.chance(25):
            return Node(self.pick("g", "g", "x"), kind="int") if self.chance(50) else self.near()
        inner = self.near() if self.chance(40) else self.integer(depth)
        if self.chance(10):
            inner = self.value(self.pick("int32", "int64", "uint32"), depth - 1)
            return Node(f"({{}} % {extent})", (inner,))
        safe = (f"({{}} % {extent})",) * 2 + (f"max(0, min({{}}, {extent} - 1))",)
        safe += (f"({{}} % {extent} - {extent})", f"min(max({{}}, -{extent}), {extent} - 1)")
        risky = (f"min(abs({{}}), {extent})", f"({{}} % ({extent} + 1))", "({} & 7)", "{}")
        return Node(self.pick(*(risky if self.chance(6) else safe)), (inner,), "int")

    def load(self, k, depth):
        kind, array = self.types[k], f"a{k}"
        if k == 0 and self.chance(25):
            row, column = self.index("m.shape[0]", depth), self.index("m.shape[1]", 0)
            if not self.chance(10):
                column = Node("({} % m.shape[1])", (column,))
            if self.chance(25):
                return Node("m.T[{}, {}]", (column, row), kind)
            return Node(self.pick("m[{}, {}]", "m[{}][{}]"), (row, column), kind)
        if self.chance(10):
            view = array + self.pick("[::-1]", "[1:]", "[::2]", "[g // 2 :]", "[: g + 1]", "[-3:]")
            return Node(view + "[{}]", (self.index(f"len({view})", depth),), kind)
        if self.chance(20):
            low, high = self.pick("0 <=", "0 <=", "-2 <", "-n <="), self.pick(*"<" * 9, "<=")
            template = f"({array}[{{0}}] if {low} {{0}} {high} {array}.size else s{k})"
            return Node(template, (self.near() if self.chance(50) else self.integer(depth),), kind)
        return Node(array + "[{}]", (self.index(f"{array}.size", depth),), kind)
