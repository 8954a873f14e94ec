"""Whole random tile programs, with no race: a block writes only memory of its own, or adds.

They aim at what a lowering may get wrong: a load after a store to the same memory, stores between
the loads of a product's loop, and variables that are swapped or kept while another is updated.
"""

import math

from tests.fuzz.arguments import Alias, Launch, Memory
from tests.fuzz.programs import Program
from tests.fuzz.statements import ATOMIC_TYPES
from tests.fuzz.syntax import Node, names_in, render
from tests.fuzz.tiles.expressions import FLOATS, HALVES, Expressions, accumulator, spelled

SIZE = 5
"""Roughly the most statements in a kernel, unless a campaign asks for another number."""

_BLOCKS = ((32, 1), (32, 1), (64, 1), (96, 1), (128, 1), (128, 1), (256, 1), (160, 1))
_BLOCKS += ((16, 4), (32, 3), (16, 16), (48, 2))
_FACTORS = ("float32",) * 4 + ("float16",) * 4 + ("bfloat16", "int8", "int8", "float64", "int32")
_OTHERS = ("bool", "uint8", "int16", "uint16", "uint32", "int64", "uint64")
_LAYOUTS = ("stepped", "reversed", "mirrored", "padded", "padded", "transposed", "transposed")
_LAYOUTS += ("shifted",)

# The oracle runs a function named `thread_...` once for each thread. A thread has its own columns.
_GLOBALS = {
    "TABLE": "TABLE = (np.arange(19 * 37).reshape(19, 37) % 11 - 5).astype(np.int32)",
    "thread_get": """\
def thread_get(array, row, column):
    return array[row % array.shape[0], column % array.shape[1]]""",
    "thread_own": """\
def thread_own(array, row, t, other):
    if t < array.shape[1]:
        return array[row % array.shape[0], t]
    return other""",
    "thread_put": """\
def thread_put(array, row, t, threads, value):
    for column in range(t, array.shape[1], threads):
        if (column + row) % 5 != 0:
            array[row % array.shape[0], column] = value""",
}
_POSITIONS = {
    "bx": "bx = gk.blockIdx.x",
    "by": "by = gk.blockIdx.y",
    "b": "b = by * gk.gridDim.x + bx",
    "t": "t = gk.threadIdx.y * gk.blockDim.x + gk.threadIdx.x",
    "threads": "threads = gk.blockDim.x * gk.blockDim.y",
    "u": "u = q",
}


class Statements(Expressions):
    def __init__(self, random, size, smooth):
        super().__init__(random, smooth)
        self.budget, self.block = size, self.pick(*_BLOCKS)
        self.threads = math.prod(self.block)
        self.is_fast = not smooth and self.chance(10)
        other = self.pick(*_FACTORS, *_OTHERS)
        self.types = ("float64",) * 2 if smooth else (self.pick(*_FACTORS, other), other)
        self.extents = self._extents()
        self.memories = {f"o{k}": each for k, each in enumerate(self.types)}
        if self.chance(35):
            self.memories["twin0"] = self.types[0]
        if self.chance(35):
            self.memories["stage"] = self.types[0]
        self.mixes = self.chance(30)
        """Whether threads have code of their own."""
        self.threads_write = self.mixes and self.chance(60)
        self.atomic_type = self.types[0] if smooth else self.pick(*ATOMIC_TYPES)
        self._choose_variables()

    def _extents(self):
        """A thread's share of a tile is kept small, as compile times grow with it."""
        options = (16, 16, 16, 32, 32, 64) + (1, 2, 4, 8, 8, 128) * self.chance(
            15 if self.is_regular else 60
        )
        options = (1, 2, 4, 8, 16, 16, 32) if self.smooth else options
        while True:
            extents = tuple(self.pick(*options) for _ in range(3))
            if max(extents) ** 2 <= self.threads * self.pick(16, 32, 32, 64):
                return extents

    def _choose_variables(self):
        m, n, k = self.extents
        total = accumulator(self.types[0])
        kinds = [(total, (m, n)), (total, (m, n)), (total, (m, k)), (total, (m,))]
        kinds += [(self.types[0], (m, k)), (self.types[0], (k, n)), (self.types[1], self.shape())]
        chosen = [kinds[0], *(self.pick(*kinds) for _ in range(self.pick(1, 2, 2, 3)))]
        self.variables = {f"x{number}": kind for number, kind in enumerate(chosen)}

    def statements(self, most=3):
        count = 1 + self.random.randrange(most)
        return tuple(self.statement() for _ in range(count) if self.budget > 0)

    def statement(self):
        self.budget -= 1
        forms = [self.assignment] * 5 + [self.accumulation, self.store, self.store, self.addition]
        forms += [self.exchange, self.uniform, self.round_trip]
        if len(self.counters) < 2 and self.budget > 0:
            forms += [self.loop, self.product_loop, self.product_loop, self.branch]
        forms += [self.leaving] * bool(self.counters or self.chance(20))
        forms += [self.thread_code] * 7 * self.mixes
        return self.pick(*forms)()

    def assignment(self):
        name, (dtype, shape) = self.pick(*self.variables.items())
        if dtype != "bool" and self.chance(35):
            return Node(f"{name} {self.pick(*'+-*')}= {{}}", (self.operand(dtype, shape, 2),))
        return Node(f"{name} = {{}}", (self.tile(dtype, shape, self.pick(1, 2, 2, 3)),))

    def accumulation(self):
        name = self.pick("x0", "x0", *self.variables)
        dtype, shape = self.variables[name]
        if dtype == "bool":
            return self.assignment()
        parts = [self.product(dtype, shape, self.pick(0, 0, 1, 2))]
        template = self.pick("X += {}", "X += {}", "X += {}", "X = {} + X", "X -= {}")
        if self.chance(20):
            template, parts = "X = X * {} + {}", [self.operand(dtype, shape, 0), *parts]
        elif alike := self.chance(15) and self._alike(name):
            template = f"X = {self.pick(*alike)} + {{}}"
        return Node(template.replace("X", name), tuple(parts))

    def _alike(self, name):
        kind = self.variables[name]
        return [each for each, own in self.variables.items() if own == kind and each != name]

    def exchange(self):
        if "twin0" in self.memories and self.chance(40):
            return Node("o0, twin0 = twin0, o0")
        name = self.pick(*self.variables)
        if not (alike := self._alike(name)):
            return self.assignment()
        other, value = self.pick(*alike), self.tile(*self.variables[name], 1)
        if self.chance(40):
            return Node(f"{name}, {other} = {other}, {name}")
        return Node(f"{name}, {other} = {{}}, {name}", (value,))

    def _write(self, function, name, dtype, shape):
        own = dtype if self.chance(80) else self.pick(*self.variables.values())[0]
        place, offsets = self.place(name, shape)
        value = self.tile(own, shape, self.pick(0, 1, 2))
        return Node(f"gk.tile.{function}({place}, {{}})", (*offsets, value))

    def store(self):
        return self._write("store", *self.pick(*self.memories.items()), self.shape())

    def addition(self):
        targets = [x for x in self.memories.items() if x[1] in (*ATOMIC_TYPES, *HALVES)]
        target = self.pick(("sums", self.atomic_type), *targets)
        return self._write("atomic_add", *target, self.shape())

    def round_trip(self):
        """A variable is stored, and loaded so that other threads' elements come back."""
        name, (dtype, shape) = self.pick(*self.variables.items())
        memory = self.pick(*self.memories)
        origin = (0,) * len(shape)
        shifted = tuple(self.pick(0, 1, -1, extent // 2) for extent in shape)
        views = [self.view(memory, len(shape)) for _ in range(2)]
        views[1] = views[self.pick(0, 0, 1)]
        loaded = Node(f"gk.tile.load({views[1]}, {shifted}, {shape})")
        steps = (
            Node(f"gk.tile.store({views[0]}, {origin}, {name})"),
            Node(f"{name} = {{}}", (self.converted(loaded, self.memories[memory], dtype, shape),)),
        )
        return Node("{}\n{}", steps[:: self.pick(1, 1, -1)])

    def uniform(self):
        if self.threads_write or self.smooth or self.chance(50):
            return Node("u = {}", (self.number(2),))
        return Node(f"u = int({self.pick(*self.memories)}[0, 0] > 0) * 3")

    def _body(self, step, make):
        self.counters.append((f"k{len(self.counters)}", step))
        body = make()
        self.counters.pop()
        return body

    def loop(self):
        name, body = f"k{len(self.counters)}", self._body(1, self.statements)
        if self.chance(20):
            header = f"{name} = -1\nwhile {name} < n and ({name} < 0 or {{}}):\n    {name} += 1"
            return Node(f"{header}\n{{}}", (self.condition(1), body))
        rounds = self.pick("n", "n", "2", "3", "bx + 1", "n, -1, -1", "1, n + 1", "u % 3")
        return Node(f"for {name} in range({rounds}):\n{{}}", (body,), unwraps=True)

    def product_loop(self):
        def body():
            before, after = (self.statements(2) if self.chance(35) else () for _ in range(2))
            between = (self.store(),) * self.chance(20)
            return (*before, self.accumulation(), *between, *after)

        name, step = f"k{len(self.counters)}", max(self.extents[2], 2)
        end = f"min(a0.shape[1], {6 * step})" if step < 16 else "a0.shape[1]"
        rounds = self.pick(*[f"0, {end}, {step}"] * 4, f"p, n * {step}, {step}")
        rounds = f"n * {step}, -1, -{step}" if self.chance(10) else rounds
        template = f"for {name} in range({rounds}):\n{{}}"
        return Node(template, (self._body(step, body),), unwraps=True)

    def branch(self):
        parts = self.condition(2), self.statements(2)
        if self.chance(50):
            return Node("if {}:\n{}", parts, unwraps=True)
        return Node("if {}:\n{}\nelse:\n{}", (*parts, self.statements(2)), unwraps=True)

    def leaving(self):
        word = self.pick("break", "continue") if self.counters else "return"
        return Node(f"if {{}}:\n    {word}", (self.condition(1),))

    def thread_code(self):
        """On `own`, a number of the first dtype in each thread."""
        dtype, row = self.types[0], self.pick("0", "1", "n", *(name for name, _ in self.counters))
        memory = self.pick(*(x for x in ("o0", "stage") if x in self.memories))
        forms = [f"own = thread_own({memory}, {row}, t, own)", "gk.syncthreads()"]
        if self.threads_write:
            forms += [f"thread_put({memory}, {row}, t, threads, own)"] * 3
        else:
            forms += [f"own = thread_get({memory}, t, t * 7 + {row})"] * 2
        if dtype in (*FLOATS, "int32"):
            forms += [f"own = own + {spelled(dtype)}(t % 3)", "own = own - gk.block.max(own)"]
        if self.chance(15):
            arms = (tuple(Node(x) for x in ("gk.syncthreads()", self.pick(*forms))) for _ in "12")
            return Node("if {}:\n{}\nelse:\n{}", (self.condition(0), *arms), unwraps=True)
        if self.threads.bit_count() > 1 or self.chance(50):
            return Node(self.pick(*forms))
        if self.chance(50):
            return Node("own = gk.tile.to_threads({})", (self.tile(dtype, (self.threads,), 1),))
        place, offsets = self.place(memory, (self.threads,))
        mine = "gk.tile.from_threads(own)"
        if dtype != "bool" and self.chance(50):
            return Node(f"own = gk.tile.to_threads({mine} - {mine}.{self.pick('min', 'max')}())")
        return Node(f"gk.tile.store({place}, {mine})", tuple(offsets))


def generate(random, size=SIZE, smooth=False):
    maker = Statements(random, size, smooth)
    variables, span = maker.variables, max(maker.extents)
    body = (maker.product_loop(),) if maker.is_regular else ()
    while maker.budget > 0:
        body += maker.statements(1)
    used = names_in(render(body))
    for k, (name, (_, shape)) in enumerate(variables.items()):
        corner = f"(bx * {shape[0]}, by * {shape[-1]})" if len(shape) == 2 else f"b * {shape[0]}"
        body += (Node(f"gk.tile.store(r{k}, {corner}, {name})"),) * (name in used)
    body += (Node("mine[b, t] = own"),) * ("own" in used)

    dtype, side = spelled(maker.types[0]), max(span, 4)
    staged = side - maker.pick(0, 0, 1), side - maker.pick(0, 0, 3)
    definitions = _POSITIONS | {
        **{f"o{k}": f"o{k} = w{k}[b]" for k in range(2)},
        "twin0": "twin0 = twin[b]",
        "stage": f"stage = gk.shared.array({staged}, {dtype})\n"
        f"gk.tile.store(stage, (0, 0), gk.tile.load(a0, (0, 0), ({side}, {side})))",
        "own": "own = thread_get(a0, t // 5, t)",
    }
    maker.variables = {}
    for name, (dtype, shape) in variables.items():
        zeros = f"gk.tile.zeros({shape}, {spelled(dtype)})"
        first = zeros if maker.chance(25) else render(maker.load(dtype, shape))
        definitions[name] = f"{name} = {first}"
    fastmath = maker.is_fast or maker.pick(False, False, "strict")
    header = {"fuzzed": f"FASTMATH = {fastmath!r}"} | _GLOBALS
    launches = tuple(_launches(maker, variables))
    return Program(maker.leaves, header, definitions, "none", body, maker.chance(90), launches)


def _launches(maker, variables):
    """The first is often of round sizes, and the second is offered the code that those got."""
    pick, span, layouts = maker.pick, max(*maker.extents, 4), {}
    is_plain, overlaps = maker.is_regular or maker.chance(15), maker.chance(70)

    def memory(name, dtype, *shape):
        odd = _LAYOUTS + ("unaligned", "repeated") * (name[0] == "a")
        layout = "plain" if is_plain or maker.chance(60) else pick(*odd)
        seed = maker.random.randrange(5000)
        return name, Memory(dtype, shape, layouts.setdefault(name, layout), seed, is_tiny=True)

    for is_ragged in (maker.chance(50 + 30 * maker.smooth), maker.chance(85)):

        def about(extent):
            if not is_ragged:
                return extent
            if maker.is_regular and maker.chance(85):
                return max(extent + pick(0, -8, 8, -16, 16), 8)
            return max(extent + pick(0, -1, 1, -3, 5, -8, 8, -extent // 2, 1 - extent), 1)

        def matrix(*factors):
            return about(span * pick(*factors)), about(span * pick(*factors))

        grid = pick((1, 1), (2, 1), (2, 2), (3, 2), (1, 2))
        blocks, own = math.prod(grid), matrix(1, 2, 2)
        arguments = {"n": pick(0, 1, 2, 2, 3, 4), "p": pick(0, 1, -3, 4), "q": pick(0, 1, 2, 5, -2)}
        arguments |= {
            "far": pick(2**63 - 1, -(2**63), 2**31, 2**32, -(2**32), 2**31 - 9),
            "f": 0.75,
        }
        for k, dtype in enumerate(maker.types):
            arguments |= [memory(f"a{k}", dtype, *matrix(1, 2, 3, 3, 4))]
            arguments |= [memory(f"w{k}", dtype, blocks, *own)]
        arguments |= [memory("twin", maker.types[0], blocks, *own)]
        if overlaps ^ maker.chance(20):
            arguments["twin"] = Alias("w0", pick(1, 1, -1))
        arguments |= [memory("sums", maker.atomic_type, *matrix(1, 2))]
        arguments |= [memory("mine", maker.types[0], blocks, maker.threads)]
        for k, (dtype, shape) in enumerate(variables.values()):
            covered = zip(shape, grid if len(shape) == 2 else (blocks,))
            extents = (
                max(extent * count - is_ragged * pick(0, 1, 3, extent // 2 - 1, extent - 1), 1)
                for extent, count in covered
            )
            arguments |= [memory(f"r{k}", dtype, *extents)]
        yield Launch(grid, maker.block, arguments)
        if maker.smooth:
            return
