"""Random expressions on tiles. Their floats are whole numbers, so a sum is exact in any order.

Those that are `smooth`, for derivatives, have only float64 data and nothing that rounds.
"""

from tests.fuzz.expressions import COMPARISONS
from tests.fuzz.syntax import Node

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64")
ACCUMULATORS = {"float16": "float32", "bfloat16": "float32", "int8": "int32", "int16": "int32"}
ACCUMULATORS |= {"uint8": "uint32", "uint16": "uint32"}

_VIEWS = ("{}.T", "{}.T", "{}[::-1]", "{}[:, ::-1]", "{}[:, ::2]", "{}[::3]", "{}[1:, 1:]")
_VIEWS += ("{}[:, 8:]", "{}[:-1, :-3]")
_LINES = ("{}[0]", "{}[0]", "{}[-1]", "{}[:, 0]", "{}[-1, ::-1]", "{}[0, 1::2]")
_ANY = ("({} + {})", "({} - {})", "({} * {})", "np.maximum({}, {})", "np.minimum({}, {})")
_OF_ONE = {
    "smooth": ("(-{})", "np.tanh({})", "np.sin({})", "({} * 0.5)", "np.exp(np.tanh({}))"),
    "float": ("(-{})", "abs({})", "({} * 2)", "(1 - {})", "np.clip({}, -3, 3)", "np.floor({} / 2)"),
    "rounded": ("np.rint(np.sqrt(abs({})))", "np.rint(np.exp(np.clip({}, -2, 3)))"),
    "integer": ("(~{})", "({} >> 1)", "({} << 1)", "({} % 7)", "({} // 3)", "({} + 1)"),
}


def spelled(dtype):
    return {"bfloat16": "bfloat16", "bool": "np.bool_"}.get(dtype, f"np.{dtype}")


def accumulator(dtype):
    return ACCUMULATORS.get(dtype, dtype)


class Expressions:
    """For each dtype `types[k]` a kernel has an input `ak`, and `ok`, which its block may write."""

    def __init__(self, random, smooth):
        self.random, self.smooth = random, smooth
        self.types, self.extents, self.threads = (), (), 0
        self.is_fast = False
        self.is_regular = not smooth and self.chance(40)
        """Whether accesses are mostly aligned, as a GPU's wide and asynchronous ones must be."""
        self.variables = {}
        """The dtype and the shape of each."""
        self.memories = {}
        """The dtype of each matrix that a block may both read and write."""
        self.counters = []
        """Those of the enclosing loops, each with its step."""
        self.leaves = {"int": ("0", "p"), "bool": ("(p > 0)",)}

    def pick(self, *options):
        return options[self.random.randrange(len(options))]

    def chance(self, percent):
        return self.random.randrange(100) < percent

    def node(self, template, children, dtype, shape):
        kind = f"{dtype}{shape}"
        if kind not in self.leaves:
            origin, view = ((0, 0), "a0") if len(shape) == 2 else (0, "a0[0]")
            plain = f"gk.tile.load({view}, {origin}, {shape})"
            self.leaves[kind] = (plain + f".astype({spelled(dtype)})" * (dtype != self.types[0]),)
        return Node(template, tuple(children), kind)

    # Numbers that all threads share

    def offset(self, extent):
        """Mostly near the start of an array, where there are elements to find."""
        if self.counters and self.chance(50):
            name, step = self.pick(*self.counters)
            scaled = name if step > 1 else f"{name} * {extent}"
            if self.is_regular:
                return Node(self.pick(scaled, scaled, f"{scaled} + {extent}"))
            return Node(self.pick(scaled, scaled, name, f"{scaled} + {extent}", f"{scaled} - 1"))
        if self.is_regular and self.chance(20):
            return Node(self.pick("8", "-8", "p * 8", "u * 16"))
        if self.chance(90 if self.is_regular else 55):
            return Node(self.pick("0", "0", f"bx * {extent}", f"by * {extent}"))
        if self.chance(4):
            return Node("far")
        options = "1", "-1", "3", "8", f"-{extent // 2}", "p", "q", "u", "p * 8", "bx - by"
        return Node("{}", (Node(self.pick(*options)),), "int")

    def number(self, depth):
        """A Python int from -3 to 12."""
        if self.smooth or self.chance(30):
            return Node(self.pick("p", "q", "bx", "u"), kind="int")
        whole = self.tile("int32", self.shape(), depth - 1)
        return Node(f"(int({{}}.{self.pick('sum', 'max', 'min')}()) % 7)", (whole,), "int")

    def condition(self, depth):
        if self.chance(60):
            counter = self.pick("n", *(name for name, _ in self.counters))
            options = "p > 0", "q < 2", "bx == 1", "by == 0", "u > 2", f"{counter} % 3 == 1"
            return Node(f"({self.pick(*options)})", kind="bool")
        if self.smooth or self.chance(50):
            dtype = self.types[0] if self.smooth else self.pick("int32", "float32")
            return Node("({}.sum() > 0.25)", (self.tile(dtype, self.shape(), depth - 1),), "bool")
        vote = self.tile("bool", self.shape(), depth - 1)
        return Node(f"{{}}.{self.pick('any', 'all')}()", (vote,), "bool")

    def scalar(self, dtype, depth):
        if dtype not in (*HALVES, "bool") and depth > 0 and self.chance(50):
            whole = self.tile(dtype, self.shape(), depth - 1)
            return Node(f"{{}}.{self.pick('max', 'min')}()", (whole,))
        if self.smooth:
            return Node(self.pick("f", "f", "0.5", "a0[0, 0]"))
        return Node(f"{spelled(dtype)}({{}})", (Node(self.pick("n", "bx", "2")),))

    # Tiles

    def shape(self):
        if self.variables and self.chance(60):
            return self.pick(*self.variables.values())[1]
        return tuple(self.pick(*self.extents) for _ in range(self.pick(1, 2, 2, 2)))

    def view(self, name, rank):
        if rank == 1:
            return self.pick(*_LINES).format(name)
        if not self.chance(25):
            return name
        views = ("{}.T", "{}[::-1]", "{}[:, 8:]", "{}[1:]") if self.is_regular else _VIEWS
        return self.pick(*views).format(name)

    def place(self, name, shape, offsets=None):
        """The first two arguments of an access, as a template and its children."""
        offsets = offsets or [self.offset(extent) for extent in shape]
        return f"{self.view(name, len(shape))}, ({'{}, ' * len(shape)})", offsets

    def load(self, dtype, shape, offsets=None):
        arrays = {f"a{k}": each for k, each in enumerate(self.types)}
        if self.chance(40):
            arrays = self.memories
        elif self.chance(3) and not self.smooth:
            arrays = {"TABLE": "int32"}
        alike = [name for name, each in arrays.items() if each == dtype]
        name = self.pick(*(alike if alike and self.chance(90) else arrays))
        fill = self.pick(", 1", ", n", ", fill=3") if self.chance(20 - 15 * self.is_regular) else ""
        if self.smooth and self.chance(10):
            fill = ", f"
        elif arrays[name] in (*FLOATS, *HALVES) and self.chance(
            2 - 2 * (self.smooth or self.is_fast)
        ):
            fill = self.pick(", -np.inf", ", np.inf", ", np.nan")
        either = f"({name} if p > 0 else o0)" if arrays[name] == self.types[0] else name
        is_chosen = name[0] in "ao" and self.chance(5)
        place, children = self.place(either if is_chosen else name, shape, offsets)
        loaded = self.node(f"gk.tile.load({place}, {shape}{fill})", children, arrays[name], shape)
        return self.converted(loaded, arrays[name], dtype, shape)

    def converted(self, value, source, dtype, shape):
        if source == dtype:
            return value
        is_huge = source in ("uint16", "uint32", "uint64") and "float" in dtype
        template = "{}" + ".astype(np.int8)" * is_huge + f".astype({spelled(dtype)})"
        return self.node(template, [value], dtype, shape)

    def leaf(self, dtype, shape):
        found = [
            (name + suffix, own)
            for name, (own, extents) in self.variables.items()
            for suffix, wanted in (("", shape), (".T", shape[::-1]))[: len(shape)]
            if extents == wanted
        ]
        if found and self.chance(55):
            alike = [each for each in found if each[1] == dtype]
            text, own = self.pick(*(alike if alike and self.chance(70) else found))
            return self.converted(self.node(text, [], own, shape), own, dtype, shape)
        if self.chance(88):
            return self.load(dtype, shape)
        if self.chance(30):
            template = f"gk.tile.full({shape}, {{}}, {spelled(dtype)})"
            return self.node(template, [self.scalar(dtype, 0)], dtype, shape)
        return self.converted(self.positions(shape), "int32", dtype, shape)

    def positions(self, shape):
        rows, *columns = (f"gk.tile.arange({extent})" for extent in shape)
        text = f"{rows}[:, None] * 3 - {columns[0]}" if columns else f"{rows} - p"
        return self.node(f"(({text}) % 5 - 2)", [], "int32", shape)

    def tile(self, dtype, shape, depth=2):
        if depth <= 0 or self.chance(15):
            return self.leaf(dtype, shape)
        forms = [self.elementwise] * 4 + [self.chosen, self.product, self.product]
        forms += [self.cast] * (not self.smooth)
        forms += [self.transposed] if len(shape) == 2 else [self.reduced] * 4
        forms += [self.reduced] * 3 * (len(shape) == 2 and 1 in shape)
        return self.pick(*forms)(dtype, shape, depth - 1)

    def operand(self, dtype, shape, depth):
        """What broadcasts to a shape."""
        if self.chance(10):
            return self.scalar(dtype, depth)
        if len(shape) == 1 or self.chance(55):
            return self.tile(dtype, shape, depth)
        rows, columns = shape
        template, own = self.pick(
            *[("{}[:, None]", (rows,))] * 3,
            *(("{}[None, :]", (columns,)), ("{}", (columns,))),
            *(("{}", (rows, 1)), ("{}", (1, columns))),
        )
        return Node(template, (self.tile(dtype, own, depth),))

    def pair(self, dtype, shape, depth):
        if len(shape) == 2 and self.chance(8):
            column, row = (self.tile(dtype, (extent,), depth) for extent in shape)
            return [Node("{}[:, None]", (column,)), Node("{}[None, :]", (row,))]
        both = [self.tile(dtype, shape, depth), self.operand(dtype, shape, depth)]
        return both[:: self.pick(1, 1, -1)]

    def elementwise(self, dtype, shape, depth):
        if dtype == "bool":
            if self.chance(30):
                template, own = f"({{}} {self.pick(*'&|^')} {{}})", "bool"
            else:
                template, own = f"({{}} {self.pick(*COMPARISONS)} {{}})", self.numeric()
            return self.node(template, self.pair(own, shape, depth), dtype, shape)
        if dtype in HALVES or self.chance(70):
            bitwise = ("({} ^ {})", "({} & {})") * ("int" in dtype)
            template = self.pick(*_ANY[:2], *_ANY, *bitwise)
            return self.node(template, self.pair(dtype, shape, depth), dtype, shape)
        family = "smooth" if self.smooth else "integer" if "int" in dtype else "float"
        family = "rounded" if family == "float" and not self.is_fast and self.chance(20) else family
        template = self.pick(*_OF_ONE[family])
        return self.node(template, [self.tile(dtype, shape, depth)], dtype, shape)

    def numeric(self):
        return self.pick(*(each for each in self.types if each != "bool"), "int32", "float32")

    def chosen(self, dtype, shape, depth):
        if self.chance(25):
            first, second = (self.tile(dtype, shape, depth) for _ in range(2))
            return self.node("({} if {} else {})", [first, self.condition(0), second], dtype, shape)
        if self.smooth or self.chance(30):
            mask = Node("({} >= 0)", (self.positions(shape),))
        else:
            mask = self.elementwise("bool", shape, depth)
        return self.node(
            "np.where({}, {}, {})", [mask, *self.pair(dtype, shape, depth)], dtype, shape
        )

    def cast(self, dtype, shape, depth):
        source = self.pick(*self.types, accumulator(self.types[0]), self.numeric(), "bool")
        return self.converted(self.tile(source, shape, depth), source, dtype, shape)

    def transposed(self, dtype, shape, depth):
        return self.node("{}.T", [self.tile(dtype, shape[::-1], depth)], dtype, shape)

    def reduced(self, dtype, shape, depth):
        axis = self.pick(0, 1, 1) if len(shape) == 1 else shape.index(1)
        kept, other = shape[-1 - axis * (len(shape) - 1)], self.pick(*self.extents)
        own = dtype if dtype != "bfloat16" else "float32"
        whole = self.tile(own, (kept, other) if axis else (other, kept), depth)
        names = ("any", "all") if own == "bool" else ("sum", "sum", "max", "min")
        names += ("mean",) * self.smooth + ("argmax", "argmin", "prod") * ("int" in own)
        names += ("argmax",) * (own in FLOATS and not self.smooth)
        name, keepdims = self.pick(*names), ", keepdims=True" * (len(shape) == 2)
        if name.startswith("arg") or (name in ("sum", "prod") and "int" in own):
            own = "uint64" if own[0] == "u" and name[0] != "a" else "int64"
        result = self.node(f"{{}}.{name}(axis={axis}{keepdims})", [whole], own, shape)
        return self.converted(result, own, dtype, shape)

    def factor(self, dtype, shape, inner_axis, depth):
        """In a loop, it is often a load that moves along the inner axis, as lowerings expect."""
        if len(shape) == 2 and self.chance(25):
            inner = self.factor(dtype, shape[::-1], 1 - inner_axis, depth)
            return self.node("{}.T", [inner], dtype, shape)
        if not self.counters or self.chance(30):
            return self.tile(dtype, shape, depth)
        name, step = self.counters[-1]
        with_counters, self.counters = self.counters, []
        offsets = [self.offset(extent) for extent in shape]
        self.counters = with_counters
        offsets[inner_axis] = Node(name if step > 1 else f"{name} * {shape[inner_axis]}")
        return self.load(dtype, shape, offsets)

    def product(self, dtype, shape, depth):
        own = self.pick(*[self.types[0]] * 4, *self.types, dtype)
        own = "int8" if own == "bool" else own
        steps = [step for _, step in self.counters[-1:] if step > 1] * 6
        inner = self.pick(*self.extents, *steps)
        left, right = (shape[0], inner), (inner, shape[-1])
        if len(shape) == 1:
            left, right = self.pick((left, (inner,)), ((inner,), right))
        factors = self.factor(own, left, len(left) - 1, depth), self.factor(own, right, 0, depth)
        result = self.node("({} @ {})", factors, accumulator(own), shape)
        return self.converted(result, accumulator(own), dtype, shape)
