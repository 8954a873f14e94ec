"""Whole random programs to differentiate: a host function that makes one to three launches."""

import dataclasses
import textwrap
from dataclasses import dataclass

from tests.fuzz.gradients.expressions import HELPERS
from tests.fuzz.gradients.statements import MOST_ROUNDS, MOST_SLOTS, Statements
from tests.fuzz.syntax import Node, names_in, render, simplifications

PARAMETERS = ("a", "b", "table", "scale")
"""Those of `fuzzed` that may be differentiated, of shapes (n,), (n, 2), (n, 3) and ()."""
SIZE = 5
"""Roughly the most statements in a kernel, unless a campaign asks for another number."""

_FEATURES = {"aliases": 20, "local": 15, "records": 12, "links": 12, "vectors": 20, "complex": 12}
_FEATURES |= {"matrices": 4, "atomics": 20, "slots": 10, "helper": 15}
_LEAVES = {"real": ("u", "x[g]"), "int": ("g", "p"), "bool": ("(p > 0)", "(g > 0)")}
_LEAVES |= {"vector": ("m[g]",), "complex": ("c",)}
_GUARDS = {
    "none": "{}",
    "return": "    if g >= n:\n        return\n{}",
    "if": "    if g < n:\n{}",
    "stride": "    for g in range(g, n, gk.gridsize(1)):\n{}",
}
# What a kernel defines before its guard, by the form of its launch, if it uses the name.
# Neither `tx` nor `ty` is above `g`.
_BLOCKS = {
    "tx": "tx = gk.threadIdx.x",
    "ty": "ty = gk.blockIdx.x",
    "t": "t = tx",
    "threads": "threads = gk.blockDim.x",
    "g": "g = gk.grid(1)",
    "tile": "tile = gk.shared.array(64, REAL)\ntile[t] = y[g % n]\ngk.syncthreads()",
    "stage": "stage = gk.shared.array(65, REAL)",
}
_POSITIONS = {
    "blocks": _BLOCKS,
    "blocks in rows": _BLOCKS
    | {
        "ty": "ty = gk.threadIdx.y",
        "t": "t = ty * gk.blockDim.x + tx",
        "threads": "threads = gk.blockDim.x * gk.blockDim.y",
        "g": "g = gk.blockIdx.x * threads + t",
    },
    "forall": {"g": "g = gk.grid(1)", "tx": "tx = g % 4", "ty": "ty = g // 4"},
    "forall in rows": {
        "tx": "tx = gk.grid(2)[1]",
        "ty": "ty = gk.grid(2)[0]",
        "g": "g = ty * gk.gridsize(2)[1] + tx",
    },
}
# And after its guard.
_VARIABLES = {
    "u": "u = x[g]",
    "v": "v = s",
    "i": "i = g // 2",
    "k0": "k0 = 0",
    "k1": "k1 = 0",
    "c": "c = complex(y[g], 0.5)",
    "vec": "vec = m[g].copy()",
    "old": "old = np.zeros(3)",
    "row": "row = w[g]",
    "scratch": "scratch = gk.local.array(4, REAL)\nscratch[:] = x[g], s, 0.5, y[g]",
}
_RESULTS = {
    "u": "o[g] += u",
    "v": "w[g, 1] += v",
    "c": "z[g] += c",
    "vec": "w[g] += vec",
    "scratch": "w[g, 2] += scratch.sum()",
}
# The host's own arrays, and what `fuzzed` returns of each array that it uses.
_ARRAYS = {
    "fresh": "fresh = gk.zeros(n + 1, REAL)",
    "spare": "spare = gk.zeros((3, n), REAL).T",
    "r": "r = gk.zeros(n, RECORD)",
    "z": "z = gk.zeros(n, COMPLEX)",
    "links": "links = gk.zeros(n, np.int64)",
    "count": "count = gk.zeros(1, np.int64)",
    "queue": f"queue = gk.zeros({6 * MOST_ROUNDS * MOST_SLOTS} * n, REAL)",
}
_OUTPUTS = {name: name for name in ("a", "b", "table", "fresh", "spare")}
_OUTPUTS |= {"r": 'r["mass"], r["spin"]', "z": "xp.real(z), xp.imag(z)"}
_OUTPUTS["queue"] = "xp.sin(queue).sum()"  # which is the same in any order
# Views of n elements. No two of different rows overlap.
_VECTORS = (
    ("a", "a", "a[::-1]"),
    ("b[:, 0]",),
    ("b[:, 1]", "b[::-1, 1]"),
    ("fresh[1:]", "fresh[:n]"),
)
_HOST = ("a *= scale", "a[1:] = a[:-1]", "b[:, 0] = xp.sin(a) * b[:, 1]", "table[...] = 0.5")
_HOST += ("fresh[1:] += a * a", "a[...] = xp.cumsum(b[:, 0]) / 4", "a -= b.mean()")
_HOST += (
    "table[:, :2] = b[::-1]",
    "scale = scale * scale - 0.5",
    "spare[...] = table * a[:, None]",
)


@dataclass(frozen=True)
class Launch:
    """`arguments` has the host's expression for each parameter that the kernel might use."""

    body: tuple
    guard: str
    positions: str
    geometry: str
    arguments: dict
    checks: bool
    before: str = ""
    """A statement on whole arrays."""
    form: str = "once"

    def source(self, name):
        """The kernel's definition, and the host's statements."""
        body = _define(_VARIABLES, render(self.body))
        if self.guard in ("if", "stride"):
            body = textwrap.indent(body, "    ")
        body = _define(_POSITIONS[self.positions], _GUARDS[self.guard].format(body))
        passed = {key: value for key, value in self.arguments.items() if key in names_in(body)}
        decorator = f"@gk.kernel(default_float=REAL, checks={self.checks}, cache=False)"
        launcher, values = name + self.geometry, ", ".join(passed.values())
        call = {
            "once": f"{launcher}({values})",
            "twice": f"for _ in range(2):\n    {launcher}({values})",
            "checkpoint": f"gk.checkpoint(lambda *given: {launcher}(*given))({values})",
        }[self.form]
        kernel = f"{decorator}\ndef {name}({', '.join(passed)}):\n{body}"
        return kernel, f"{self.before}\n{call}".strip()

    def simplifications(self):
        for plain in ({"before": ""}, {"form": "once"}):
            if (simpler := dataclasses.replace(self, **plain)) != self:
                yield simpler
        for body in simplifications(self.body, _LEAVES):
            yield dataclasses.replace(self, body=body)


@dataclass(frozen=True)
class Setting:
    """The inputs, which of the `PARAMETERS` are differentiated, and whether twice."""

    n: int
    p: int
    dtype: str
    seed: int
    active: tuple
    second_order: bool


@dataclass(frozen=True)
class Program:
    launches: tuple
    setting: Setting

    @property
    def source(self):
        parts = (launch.source(f"kernel{k}") for k, launch in enumerate(self.launches))
        kernels, statements = zip(*parts)
        body = _define(_ARRAYS, render(tuple(map(Node, statements))))
        outputs = [text for name, text in _OUTPUTS.items() if name in names_in(body)] or ["a"]
        host = (
            f"def fuzzed({', '.join(PARAMETERS)}, n, p):\n{body}\n    return {', '.join(outputs)},"
        )
        code = "\n\n\n".join([*kernels, host])
        for name, helper in reversed(HELPERS.items()):
            code = f"{helper}\n\n\n{code}" if name in names_in(code) else code
        bits = int(self.setting.dtype[-2:])
        return (
            f"REAL, COMPLEX = np.float{bits}, np.complex{2 * bits}\n"
            'RECORD = np.dtype([("mass", REAL), ("link", np.int64), ("spin", REAL, 2)], align=True)'
            f"\n\n\n{code}\n"
        )

    def simplifications(self):
        launches, setting = self.launches, self.setting
        for k in range(len(launches) if len(launches) > 1 else 0):
            yield Program(launches[:k] + launches[k + 1 :], setting)
        if setting.second_order:
            yield Program(launches, dataclasses.replace(setting, second_order=False))
        for k, launch in enumerate(launches):
            for simpler in launch.simplifications():
                yield Program((*launches[:k], simpler, *launches[k + 1 :]), setting)
        for name in setting.active if len(setting.active) > 1 else ():
            rest = tuple(each for each in setting.active if each != name)
            yield Program(launches, dataclasses.replace(setting, active=rest))


def _define(definitions, body):
    """An indented body, after those of the definitions that it needs."""
    for name, definition in reversed(definitions.items()):
        if name in names_in(body):
            body = f"{textwrap.indent(definition, '    ')}\n{body}"
    return body


def generate(random, size=SIZE, second_order=False):
    n = random.choice((1, 3, 8, 13, 16, 32, 37, 40, 64, 70))
    launches = tuple(_launch(random, n, size) for _ in range(random.choice((1, 1, 1, 1, 2, 2, 3))))
    active = tuple(name for name in PARAMETERS if random.random() < 0.75) or PARAMETERS
    dtype = "float32" if random.random() < 0.15 else "float64"
    setting = Setting(n, random.randint(1, 29), dtype, random.randrange(1000), active, second_order)
    return Program(launches, setting)


def _launch(random, n, size):
    pick = random.choice
    features = [name for name, percent in _FEATURES.items() if random.randrange(100) < percent]
    cooperation = pick([[]] * 5 + [["barriers"], ["barriers"], ["warps"], ["barriers", "warps"]])
    positions, geometry, guard = _geometry(random, n, bool(cooperation))
    if guard == "none" and "barriers" in cooperation:
        features.append("full blocks")
    maker = Statements(random, features + cooperation, random.randint(2, size))
    if guard == "stride" or "full blocks" in features:
        maker.leave = None
    body = (maker.helper(),) if "helper" in features else ()
    while maker.budget > 0:
        body += maker.block(most=1)
    used = names_in(render(body))
    body += tuple(Node(store) for name, store in _RESULTS.items() if name in used)
    before = pick(_HOST) if random.random() < 0.15 else ""
    form = pick(["once"] * 10 + ["twice", "checkpoint"])
    checks = random.random() < 0.9
    return Launch(body, guard, positions, geometry, _arguments(random), checks, before, form)


def _geometry(random, n, cooperative):
    """A key of `_POSITIONS`, the launch's configuration, and a key of `_GUARDS`."""
    pick = random.choice
    columns = pick([each for each in range(1, n + 1) if n % each == 0])
    threads = pick((1, 3, 8, 16, 32, 32, 33, 40, 64, min(n, 64), min(columns, 64)))
    if not cooperative and random.random() < 0.5:
        in_rows = "forall in rows", f".forall(({n // columns}, {columns}))", "none"
        strided = "blocks", f"[2, {threads}]", "stride"
        return pick([("forall", ".forall(n)", "none"), in_rows, strided])
    blocks, guard = -(-n // threads), pick(("return", "if")) if n % threads else "none"
    if threads % 4 == 0 and random.random() < 0.3:
        return (
            "blocks in rows",
            f"[{blocks}, {pick([(threads // 4, 4), (4, threads // 4)])}]",
            guard,
        )
    return "blocks", f"[{blocks}, {threads}]", guard


def _arguments(random):
    """Two arguments overlap only if both are read, or if each thread has the same part of both."""
    pick = random.choice
    x, y, o, total = (pick(views) for views in random.sample(_VECTORS, 4))
    if "fresh" in x:  # which may hold only zeros
        x, o = o, x
    m, w = pick([("table", "spare"), ("table[::-1]", "spare"), ("spare", "table")])
    o = pick((o, o, o, f"{w}[:, 2]"))
    arguments = {"x": x, "y": pick((y, y, x, f"{m}[:, 0]")), "m": m, "o": o, "w": w}
    arguments |= {"own": pick((o, o, x)), "twin": pick((w, f"{w}[:, ::-1]")), "total": total}
    arguments["s"] = pick(("scale", "scale", "1 - 2 * scale", "0.75"))
    return arguments | {name: name for name in ("r", "z", "links", "count", "queue", "n", "p")}
