"""Whole random programs: a kernel, and several launches of it with different sizes."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from tests.fuzz.arguments import Alias, Launch, Memory, Number
from tests.fuzz.classes import helper_class
from tests.fuzz.expressions import DTYPES, LARGE, SMALL
from tests.fuzz.statements import ATOMIC_TYPES, SIZES, Statements
from tests.fuzz.syntax import Node, names_in, render, simplifications

BLOCKS = ((8, 1), (1, 1), (3, 1), (16, 1), (17, 1), (32, 1), (33, 1), (48, 1), (64, 1), (70, 1))
BLOCKS_2D = ((4, 2), (5, 3), (8, 5), (16, 4), (1, 9), (33, 2))
# Where thread g writes, and how many elements n threads need for that.
OWN = {"g": (1, 0), "-1 - g": (1, 0), "2 * g + 1": (2, 0), "g + 1": (1, 1)}
GUARDS = {
    "none": "{}",
    "return": "    if g >= n:\n        return\n{}",
    "if": "    if g < n:\n{}",
    "stride": "    for g in range(g, n, gx * gy):\n{}",
}


@dataclass(frozen=True)
class Program:
    """`globals` precede the kernel and `definitions` open it, as far as the rest uses their names.

    `leaves` are what shrinking may put for an expression of each kind.
    """

    leaves: dict
    globals: dict
    definitions: dict
    guard: str
    body: tuple
    checks: bool
    launches: tuple

    @property
    def source(self):
        body = self.body if self.guard in ("none", "return") else (Node("{}", (self.body,)),)
        lines = [GUARDS[self.guard].format(render(body))]
        used = names_in(lines[0])
        for name, definition in reversed(self.definitions.items()):
            if name in used:
                lines.insert(0, render((Node(definition),)))
                used |= names_in(definition)
        parameters = ", ".join(name for name in self.launches[0].arguments if name in used)
        function = "\n".join([f"def fuzzed({parameters}):", *lines, ""])
        needed = [text for name, text in self.globals.items() if name in function]
        return "\n\n\n".join([*needed, function])

    def simplifications(self):
        for position in range(len(self.launches) if len(self.launches) > 1 else 0):
            rest = self.launches[:position] + self.launches[position + 1 :]
            yield dataclasses.replace(self, launches=rest)
        for body in simplifications(self.body, self.leaves):
            yield dataclasses.replace(self, body=body)


def generate(random, cooperative=True, size=SIZES[-1]):
    """A program drawn with `random.randrange`. Only a `cooperative` one may have barriers."""
    types = tuple({DTYPES[random.randrange(len(DTYPES))]: None for _ in range(2)})
    own = (*OWN, "g", "g")[random.randrange(len(OWN) + 2)]
    maker = Statements(random, types, own, cooperative and random.randrange(100) >= 65, size)
    rank = maker.pick(1, 1, 2)
    forall = not maker.cooperative and maker.chance(30)
    guard = "none" if forall else maker.pick(*GUARDS)
    if guard == "stride":
        maker.leave = "continue"
    if not forall:
        maker.indices += ["tx", "t"]
        maker.uniform += ["bx", "threads"]
    with maker.changed(variables=[]):
        definitions = positions(rank, forall) | {
            "i0": f"i0 = {render(maker.near())}",
            "i1": f"i1 = {maker.pick('p', 'g', '0', '1', 'x * 3')}",
        }
    definitions |= {f"v{k}": f"v{k} = s{k}" for k in range(len(types))}
    definitions["scratch"] = (
        "scratch = gk.local.array(4, np.int64)\nfor slot in range(4):\n    scratch[slot] = slot"
    )
    definitions["tile"] = "tile = gk.shared.array(70, np.int32)\ntile[t] = t\ngk.syncthreads()"
    maker.has_class = maker.chance(20)
    body = (maker.helper(),) if maker.chance(20) else ()
    if maker.chance(10):
        body += (Node(f"if {{}}:\n    {maker.leave}", (maker.extreme_guard(),)),)
    if maker.chance(5):
        body += maker.recurrence()
    while maker.budget > 3:
        body += maker.block(most=1)
    maker.budget = max(maker.budget, min(size, 4))
    body += maker.block(last=guard != "stride", most=1)
    results = {"i0": "z[g, 0]", "i1": "z[g, 1]", "v0": "r0[g]", "v1": "r1[g]"}
    used = names_in(render(body)) | {maker.pick("i0", "i1")}
    body += tuple(Node(f"{place} = {name}") for name, place in results.items() if name in used)
    launches = tuple(_launches(maker, rank, forall, guard))
    leaves = {kind: (f"s{k}", f"a{k}[g]") for k, kind in enumerate(types)}
    leaves |= {"int": ("g", "p"), "bool": ("(p > 0)", "(g > 0)")}
    classes = {"Pair": render(helper_class(random))}
    return Program(leaves, classes, definitions, guard, body, not maker.chance(10), launches)


def positions(rank, forall):
    if rank == 1:
        lines = {"x": "x = gk.grid(1)", "y": "y = x // 4", "g": "g = x"}
        lines |= {"gx": "gx = gk.gridsize(1)", "gy": "gy = 1"}
    else:
        x, y = (1, 0) if forall else (0, 1)
        lines = {"x": f"x = gk.grid(2)[{x}]", "y": f"y = gk.grid(2)[{y}]"}
        lines |= {"gx": f"gx = gk.gridsize(2)[{x}]", "gy": f"gy = gk.gridsize(2)[{y}]"}
        lines["g"] = "g = y * gx + x"
    return lines | {
        "tx": "tx = gk.threadIdx.x",
        "t": "t = gk.threadIdx.y * gk.blockDim.x + tx" if rank == 2 else "t = tx",
        "bx": "bx = n // 2" if forall else "bx = gk.blockIdx.x",
        "threads": "threads = gk.blockDim.x * gk.blockDim.y",
    }


def _launches(maker, rank, forall, guard):
    """Most keep their block and layouts, so code compiled for the first is offered the others."""
    pick, types = maker.pick, maker.types
    blocks = BLOCKS if rank == 1 else BLOCKS_2D
    block, counter = pick(*blocks), pick(*ATOMIC_TYPES)
    layouts, overlaps = {}, maker.chance(35)

    def memory(name, dtype, *shape):
        odd = ["stepped", "reversed", "fortran"]
        odd += ["unaligned"] * (name[0] not in "oc")  # These two take atomics.
        odd += ["repeated"] * (name[0] in "am")  # These two are only read.
        layout = layouts.setdefault(name, pick(*odd) if maker.chance(25) else "plain")
        return name, Memory(dtype, shape, layout, maker.random.randrange(1000))

    def scalar(daring):
        size = pick(*LARGE, 2**62, 2**63 - 1) if maker.chance(daring) else pick(0, *SMALL)
        return -size - pick(0, 1) if maker.chance(25) else size

    def end_of(dtype):
        limits, gap = np.iinfo(dtype), pick(0, 0, 1, 5, 40)
        return pick(limits.min + gap, limits.max - gap)

    for daring in (10, 15, 40):
        block = pick(*blocks) if maker.chance(5) else block
        most = max(80 // math.prod(block), 2)
        grid = (1 + maker.random.randrange(min(most, 5)), pick(1, 1, 2) if rank == 2 else 1)
        n = math.prod(grid) * math.prod(block)
        if forall:
            grid = (pick(1, 2, 5), pick(1, 7, 16, 19)) if rank == 2 else (pick(2, 9, 32, 67),)
            n = math.prod(grid)
        elif guard != "none":
            n = max(
                n + pick(0, -1, -3, -9, -n // 2, *([5, n // 2] if guard == "stride" else [])), 2
            )
        scale, extra = OWN[maker.own]

        def spare():
            return pick(-1, 0, -n // 2) if maker.chance(daring // 5) else pick(0, 1, 1, 2, 5, n)

        arrays = [
            memory("m", types[0], n + spare(), pick(2, 3, 8)),
            memory("w", types[0], n, 4),
            memory("twin", types[0], n, 4),
            memory("z", "int64", n, 2),
            memory("c", counter, 3),
        ]
        for k, kind in enumerate(types):
            arrays += memory(f"a{k}", kind, n + spare()), memory(f"r{k}", kind, n)
            arrays.append(memory(f"o{k}", kind, scale * n + extra + spare()))
            arrays.append((f"s{k}", Number(kind, maker.random.randrange(1000))))
        arguments = {"n": n, "p": scalar(daring), "q": scalar(daring), "f": pick(0.3, -2.0, 1e40)}
        arguments |= {"end64": end_of(np.int64), "end32": np.int32(end_of(np.int32))}
        arguments |= arrays
        arguments["c"] = dataclasses.replace(arguments["c"], seed=None)
        overlaps ^= maker.chance(20)
        if overlaps:
            arguments["twin"] = Alias("w", pick(1, 1, -1))
        yield Launch(grid, None if forall else block, arguments)
