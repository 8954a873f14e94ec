"""Random statements on real numbers. They end, and they do not race."""

import contextlib

from tests.fuzz.gradients.expressions import Expressions
from tests.fuzz.syntax import Node

MOST_ROUNDS, MOST_SLOTS = 6, 2
"""The most rounds of a loop that takes slots, and the most statements of a kernel that do."""

_CARRIES = ("u = R", "v = R", "u += R", "v += R", "v -= R", "u *= R", "u, v = v, R")
_CARRIES += ("u = squash(u) * R", "v = max(v, R)", "i = I % 7")
_STORES = ("o[g] = R", "o[g] += R", "o[g] *= R", "o[g] = 0.25", "w[g, I % 3] = R")
_EFFECTS = {
    "aliases": (
        *("twin[g, I % 3] *= R", "w[g, 0] = R\ntwin[g, I % 3] += R", "row[I % 3] = R"),
        *("u += blend(row, R)", "w[g, 0], twin[g, 2] = twin[g, 2], w[g, 0]"),
    ),
    "local": (
        "scratch[I % 4] = R",
        "scratch[I % 4] *= R",
        "scratch[2] += R",
        "u += scratch[I % 4]",
        "pair = gk.local.array(2, REAL)\npair[0], pair[1] = R, R\nv *= pair[I % 2]",
    ),
    "records": (
        *('r[g]["mass"] = R', 'r["spin"][g, I % 2] += R', 'r[g]["mass"] *= R'),
        *('r[g]["link"] = I', 'r[g]["spin"][:] = R, R'),
    ),
    "links": ("links[g] = I", "links[g] += 1", "u *= y[links[g] % n]\nlinks[g] = I"),
    "vectors": ("vec[I % 3] = R", "w[g] = V", "w[g] += V", "twin[g] *= R", "v += blend(vec, R)"),
    "complex": ("z[g] = Z", "z[g] *= Z", "z[g] += Z"),
}
# These assign to variables that a helper does not have.
_REBINDINGS = {
    "aliases": ("row = w[g] if B else twin[g]", "row = row[::-1]"),
    "vectors": ("vec = V * R", "vec += V", "vec *= R", "vec, old = old, vec", "old = vec.copy()"),
    "complex": ("c = Z", "c *= Z", "c += Z"),
}
_BARRIERS = (
    "tile[t] = R\ngk.syncthreads()\nu = u * tile[I % threads]\ngk.syncthreads()",
    "tile[t] *= R\ngk.syncthreads()\nv += tile[(t + 1) % threads]\ngk.syncthreads()",
    (
        "if t == p % threads:\n    tile[t] = R\ngk.syncthreads()\n"
        "u *= tile[p % threads]\ngk.syncthreads()"
    ),
    (
        "gk.atomic.add(tile, I % threads, R / 4)\ngk.syncthreads()\n"
        "v += squash(tile[I % threads])\ngk.syncthreads()"
    ),
    (
        "tile[t] = R\ngk.syncthreads()\nstep = 32\nwhile step:\n"
        "    if t < step and t + step < threads:\n"
        "        tile[t] = squash(tile[t]) + tile[t + step] / 2\n"
        "    gk.syncthreads()\n    step //= 2\nu += tile[0]\ngk.syncthreads()"
    ),
    (
        "for shift in range(1, p % 3 + 2):\n    left = tile[t - shift] if t >= shift else R\n"
        "    gk.syncthreads()\n    tile[t] += squash(left)\n    gk.syncthreads()\nv *= tile[t]\n"
        "gk.syncthreads()"
    ),
    "o[g] = R\ngk.syncthreads()\nv *= o[min(g - t + I % threads, n - 1)]\ngk.syncthreads()",
    "tile[t] = R\ngk.syncwarp()\nu *= tile[min(t ^ (I & 31), threads - 1)]\ngk.syncthreads()",
    "u = u * gk.syncthreads_count(B) / threads",
    "v += gk.block.cumsum(R) / 8",
)
_FILLS = (
    *("{0}[t] = R", "{0}[threads - 1 - t] = R", "{0}[t] = 0\nif B:\n    {0}[t] = R"),
    *("{0}[t] = R\n{0}[t] *= R", "if B:\n    {0}[t] = R"),
)
_REDUCTIONS = (
    *(
        "u = u * gk.{}.sum(R) / 8",
        "v += gk.{}.sum(R) / 8",
        "v *= gk.{}.max(R)",
        "u -= gk.{}.min(R)",
    ),
    "u += gk.{}.prod(1 + squash(R) / 4)",
    "v += gk.{}.prod(R1 - gk.stop_gradient(R1) if t == 1 else 1 + squash(R) / 4)",
)
_SHUFFLES = ("shuffle(R, I % 32)", "shuffle(R, 1)", "shuffle_up(R, 2)", "shuffle_down(R, I % 5)")
_SHUFFLES += ("shuffle_xor(R, 1)", "shuffle_xor(R, I & 31)")
_UNIFORM_RANGES = ("p % 5", "p % 3 + 1", "3", "p % 4, -1, -1", "1, n % 6 + 1, 2", "min(n, 6)")
_RANGES = ("I % 5", "I % 4, -1, -1", "I % 3, 7, 2", "max(g - 2, 0), g + 1", "g % 6, 0, -2")
_UNIFORM_SWEEPS = ("n", "n - 1, -1, -1", "p % 2, n, 3")
_SWEEPS = ("g, n, 16", "tx, n, 8", "g + 1", "g, min(g + 3, n)", "g - g % 4, g + 1")
"""Ranges of indices."""


class Statements(Expressions):
    """A barrier goes only where the threads are `together`: all that have not returned pass it."""

    def __init__(self, random, features, budget):
        super().__init__(random, features)
        self.budget = budget
        self.update = self.pick(*["add"] * 8, "sub", "max", "min")
        self.depth = 0
        self.slots = 0
        self.together = True
        self.in_helper = False
        self.leave = "return"
        """The statement that leaves the innermost function or grid-stride loop, if one may."""
        self.jumps = None
        """Which threads may `break` or `continue`: "any", "all" at once, or none."""

    @contextlib.contextmanager
    def changed(self, **values):
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        yield
        vars(self).update(before)

    def block(self, most=3):
        with self.changed(depth=self.depth + 1):
            return tuple(self.statement() for _ in range(self.random.randint(1, most)))

    def statement(self):
        self.budget -= 1
        if self.budget > 0 and self.depth < 4 and self.chance(45):
            return self.loop() if len(self.counters) < 2 and self.chance(65) else self.branch()
        if "barriers" in self.features and self.together and self.chance(50):
            return self.barrier()
        if "warps" in self.features and not self.in_helper and self.chance(40):
            return self.warp()
        if self.chance(25 if self.jumps else 6) and (leaving := self.exit()):
            return leaving
        optional = [name for name in self.features if name in (*_EFFECTS, "atomics", "slots")]
        if optional and self.chance(55):
            return self.effect(self.pick(*optional))
        return self.fill(self.pick(*self.pick(_CARRIES, _CARRIES, _STORES)))

    def effect(self, feature):
        is_repeated = len(self.counters) > 1 or self.indices or self.in_helper
        if feature == "slots" and self.slots < MOST_SLOTS and not is_repeated:
            self.slots += 1
            later = self.pick("", "", "\nqueue[slot] *= R", "\nu *= queue[slot]")
            return self.fill(f"slot = gk.atomic.add(count, 0, 1)\nqueue[slot] = R{later}")
        if feature in ("atomics", "slots"):
            index = self.pick("I % n", "I % min(n, 2)", "0", "g")
            shared = f"gk.atomic.{self.update}(total, {index}, R)"
            return self.fill("v = gk.atomic.add(o, g, R)" if self.chance(8) else shared)
        rebindings = () if self.in_helper else _REBINDINGS.get(feature, ())
        return self.fill(self.pick(*_EFFECTS[feature], *rebindings))

    def uniform_condition(self):
        counter = self.pick("n", *self.counters)
        return Node(self.pick(f"(p + {counter}) % 3 == 0", f"x[{counter} % n] > 0.13", "s > 0.13"))

    def exit(self):
        jump = (Node(self.pick("break", "continue")),)
        if self.jumps == "all" and self.together and self.chance(70):
            return Node("if {}:\n{}", (self.uniform_condition(), jump))
        if self.jumps == "any" and self.chance(85):
            return Node("if {}:\n{}", (self.expression("bool", 1), jump))
        if self.leave:
            return Node("if {}:\n{}", (self.expression("bool", 1), (self.fill(self.leave, 1),)))
        return None

    def branch(self):
        uniform = self.chance(50 if "barriers" in self.features else 15)
        test = self.uniform_condition() if uniform else self.expression("bool", 2)
        with self.changed(together=self.together and uniform):
            arms = [self.block(2) for _ in range(self.pick(1, 2))]
        return Node(
            "\nelse:\n".join(["if {}:\n{}", "{}"][: len(arms)]), (test, *arms), unwraps=True
        )

    def loop(self):
        k = f"k{len(self.counters)}"
        uniform = self.chance(80 if "barriers" in self.features else 40)
        sweeps = not self.indices and self.chance(25)
        if sweeps:
            header = Node(
                f"for {k} in range({self.pick(*(_UNIFORM_SWEEPS if uniform else _SWEEPS))}):"
            )
        elif self.chance(20):
            test = f"{k} < p % 5" if uniform else f"{k} < {MOST_ROUNDS} and B"
            header = self.fill(f"{k} = 0\nwhile {test}:\n    {k} += 1", 1)
        else:
            bounds = self.pick(*(_UNIFORM_RANGES if uniform else _RANGES))
            header = self.fill(f"for {k} in range({bounds}):", 1)
        together = self.together and uniform and "barriers" in self.features
        inside = {"together": together, "jumps": "all" if together else "any"}
        inside["indices"] = self.indices + [k] * sweeps
        with self.changed(counters=[*self.counters, k], **inside):
            body = self.block()
        if self.chance(8):
            with self.changed(together=False):
                return Node("{}\n{}\nelse:\n{}", (header, body, self.block(1)))
        return Node("{}\n{}", (header, body), unwraps=True)

    def barrier(self):
        if self.chance(25):
            return self.fill(self.pick(*_REDUCTIONS).format("block"), 1)
        if self.chance(55):
            return self.fill(self.pick(*_BARRIERS), 1)
        # Between two barriers, any statement may read all of a shared array. `stage` starts unset.
        tile = self.pick("tile", "stage", "stage") if "full blocks" in self.features else "tile"
        fill = self.fill(self.pick(*_FILLS[: None if tile == "tile" else -1]).format(tile))
        with self.changed(tile=tile, together=False, jumps=None, leave=None):
            body = self.block(2)
        return Node("{}\ngk.syncthreads()\nif True:\n{}\ngk.syncthreads()", (fill, body))

    def warp(self):
        if "vectors" in self.features and self.chance(20):
            return self.fill(self.pick("vec += gk.warp.sum(V) / 8", "vec *= gk.warp.shuffle(V, 2)"))
        if self.chance(50):
            return self.fill(self.pick(*_REDUCTIONS).format("warp"), 1)
        return self.fill(f"{self.pick('u *=', 'v +=', 'v =')} gk.warp.{self.pick(*_SHUFFLES)}", 1)

    def helper(self):
        with self.changed(in_helper=True, together=False, budget=2, leave="return R"):
            body, result = self.block(2), self.expression("real", 1)
        self.has_helper = True
        return Node("def helper(u, v, i):\n{}\n    return {}", (body, result))
