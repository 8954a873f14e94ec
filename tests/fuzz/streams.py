"""Random `forall` kernels that touch adjacent memory, for which a GPU gets wide accesses.

Each element owns a row of `out` and of `twin`, which may be one array, so no two elements race.
"""

from tests.fuzz.arguments import Alias, Launch, Memory
from tests.fuzz.programs import Program
from tests.fuzz.syntax import Node

DTYPES = ("int8", "uint8", "int16", "float16", "int32", "float32", "int64", "float64")
_MARGIN = 2


def generate(random):
    maker = _Maker(random)
    body = tuple(maker.statement(2) for _ in range(random.choice([1, 1, 2, 3, 6])))
    if random.random() < 0.4:
        tests = "i < limit", "i >= limit", "0 < i < limit", "i < 3 or i > limit", "i % 3", "flag"
        test = random.choice(tests)
        leave = Node(f"if {test}:\n    return")
        body = random.choice([(leave, *body), (Node(f"if {test}:\n{{}}", (body,), unwraps=True),)])
    definitions = {"i": f"i = gk.grid({maker.rank}){'[1]' * (maker.rank == 2)}"}
    definitions |= {"row": "row = gk.grid(2)[0]"}
    launches = tuple(maker.launch(number) for number in range(3))
    return Program({"number": ("a[0, 0]",)}, {}, definitions, "none", body, True, launches)


class _Maker:
    def __init__(self, random):
        self.random = random
        self.rank = random.choice([1, 1, 2])
        self.width = random.choice([1, 1, 1, 2, 3, 4, 8])
        self.dtype = random.choice(DTYPES)
        self.other = random.choice([self.dtype, *DTYPES])
        self.counter = None

    def element(self, array, reach=0):
        own = self.counter or self.random.randrange(self.width)
        index = f"{self.width} * i + {own} + {self.random.choice([0, 0, reach])}"
        return f"{array}[{'row' if self.rank == 2 else 0}, {index}]"

    def number(self, depth):
        pick = self.random.choice
        if depth and self.random.random() < 0.6:
            template = pick(["({} + {})", "({} - {})", "max({}, {})", "({} if {} > 0 else {})"])
            parts = tuple(self.number(depth - 1) for _ in range(template.count("{}")))
            return Node(template, parts, "number")
        leaves = (
            self.element("a"),
            self.element("a", pick([1, _MARGIN])),
            f"np.{self.dtype}({self.element('b')} > 0)",
            self.element(pick(["out", "twin"])),
            pick(["a[0, 1]", f"np.{self.dtype}(i % 5)", f"np.{self.dtype}(flag)"]),
        )
        return Node(pick(leaves), kind="number")

    def statement(self, depth):
        pick, kind = self.random.choice, self.random.randrange(8) if depth else 0
        target = self.element(pick(["out", "out", "twin"]))
        store = Node(f"{target} = {{}}", (self.number(2),))
        if kind >= 6 and self.width > 1 and not self.counter:
            self.counter = "k"
            body = tuple(self.statement(depth - 1) for _ in range(pick([1, 2])))
            self.counter = None
            return Node(f"for k in range({self.width}):\n{{}}", (body,))
        if kind == 3 and self.random.random() < 0.5:
            divisor = f"(np.int32({self.element('b')} > {pick([-5, -5, 2])}))"
            return Node(f"{target} = np.{self.dtype}(np.int32(i % 9) // {divisor})")
        if kind in (4, 5):
            test = pick([Node("flag"), Node("{} > 0", (self.number(0),))])
            other = Node(f"{target} = {{}}", (self.number(1),))
            arms = (store,), pick([(other,), (self.statement(depth - 1), other), ()])
            return Node("if {}:\n{}\nelse:\n{}", (test, *arms), unwraps=True)
        return store

    def launch(self, number):
        pick = self.random.choice
        count, rows = pick([1, 17, 32, 45, 64, 131]), pick([1, 3, 9]) if self.rank == 2 else 1
        length = count * self.width + _MARGIN
        length += -length % pick([16, 16, 16, 2, 1])

        def memory(dtype):
            layout = pick(["dense"] * (8 if number else 30) + ["shifted"])
            return Memory(dtype, (rows, length), layout, self.random.randrange(1000), True)

        arguments = {name: memory(self.dtype) for name in ("a", "out")}
        arguments["twin"] = pick([memory(self.dtype), Alias("out", 1)])
        arguments |= {"b": memory(self.other), "limit": self.random.randrange(count + 2)}
        arguments["flag"] = pick([False, True])
        return Launch((rows, count) if self.rank == 2 else (count,), None, arguments)
