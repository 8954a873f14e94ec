"""Random expressions that are smooth almost everywhere, and stay inside each function's domain.

In a template, `R` stands for a real number, `I` for an integer, `B` for a condition, `V` for a
vector of three and `Z` for a complex number. A digit, as in `R1`, names one that occurs again.
"""

import re

from tests.fuzz.syntax import Node

KINDS = {"R": "real", "I": "int", "B": "bool", "V": "vector", "Z": "complex"}
HELPERS = {
    "squash": "def squash(u):\n    return u / (1 + u * u)",
    "lift": "def lift(u):\n    return 0.5 + u * u",
    "matrix": "def matrix(a, b):\n    return 2 * np.eye(3) + squash(np.outer(a, b))",
    "blend": "def blend(row, u):\n    row[0] = row[0] * u + row[2]\n    return row[0] - row[1]",
}
"""`squash` lies between -0.5 and 0.5, and a `matrix` is far from singular."""

_ARITHMETIC = (
    *("(R + R)", "(R - R)", "(R * R)", "(R * R)", "(R * R)", "(R / lift(R))", "squash(R)", "(-R)"),
    *("(0.7 * R)", "(R if B else R)", "(R * (I % 3))", "(R ** 2)", "gk.fma(R, R, R)"),
)
_KINKED = (
    *("abs(R)", "min(R, R)", "max(R, R)", "max(R, 0.17)", "np.clip(R, -0.31, 0.43)"),
    *("(math.sqrt(R1) if R1 > 0.21 else R)", "(math.log(R1) if R1 > 0.21 else 1 / (R1 - 0.6))"),
    *("np.where(B, R, R)", "math.copysign(R, R + 0.03)", "((R + 0.013) % lift(R))"),
    *("math.fmod(R + 0.013, lift(R))", "math.floor(3 * R + 0.013)", "gk.stop_gradient(R)"),
)
_SMOOTH = (
    *(f"math.{name}(R)" for name in "sin cos sin tanh atan erf erfc asinh".split()),
    *(f"math.{name}(squash(R))" for name in "exp exp expm1 exp2 log1p tan sinh cosh".split()),
    *(f"math.{name}(squash(R))" for name in "asin acos atanh".split()),
    *(f"math.{name}(lift(R))" for name in "sqrt sqrt log log2 log10 cbrt".split()),
    *("math.acosh(1 + lift(R))", "math.atan2(R, lift(R))", "math.hypot(R, lift(R))"),
    *("(lift(R) ** squash(R))", "(lift(R) ** 0.3)", "(lift(R) ** -2)", "gk.rsqrt(lift(R))"),
    "np.logaddexp(squash(R), squash(R))",
)
_OF_VECTORS = (
    *("(V @ V)", "V.sum()", "V.prod()", "V[I % 3]", "V[1]", "np.linalg.norm(V + 0.37)"),
    *("np.max(V)", "(x[: I % n + 1].sum() / n)", "(x @ y / n)", "(m[:, 1] * x).mean()"),
)
_OF_MATRICES = (
    "np.linalg.solve(matrix(V, V), V)[1]",
    "np.linalg.det(matrix(V, V))",
    "np.linalg.inv(matrix(V, V))[0, 1]",
    "np.linalg.cholesky(matrix(V1, V1))[2, 1]",
    "np.linalg.eigvalsh(np.array([[2 + lift(R), 0], [R, squash(R)]]))[0]",
    "np.linalg.svdvals(np.array([[2 + lift(R), squash(R)], [0, 1 + squash(R)]]))[1]",
    "gk.polar(matrix(V, V))[0][0, 1]",
    "gk.polar(matrix(V, V)[:2, :2])[1][0, 1]",
)
_OF_COMPLEX = ("Z.real", "Z.imag", "Z.imag", "abs(Z + 0.37)")
_COMPOUND = {
    "int": ("(I + I)", "(2 * I + 1)", "(I // 2)", "(I ^ 1)", "int(6 * squash(R) + 3.37)"),
    "bool": ("(R > 0.13)", "(R < R + 0.07)", "(R > -0.29)", "(I % 3 == 0)", "(I & 1)", "(B and B)"),
    "vector": (
        *("(V + V)", "(V * V)", "(V * R)", "np.array([R, R, R])", "np.cross(V, V)", "np.sin(V)"),
        *("V[::-1]", "np.roll(V, 1)", "(np.outer(V, V) @ V)", "np.where(V < 0.11, V, R)"),
    ),
    "complex": (
        *("(Z * Z)", "(Z + Z)", "(Z * R)", "Z.conjugate()", "complex(R, R)", "(Z ** 2)"),
        *("(Z / complex(lift(R), R))", "cmath.exp(complex(squash(R), R))"),
        *("cmath.sqrt(complex(lift(R), R))", "cmath.log(complex(lift(R), R))"),
    ),
}


class Expressions:
    """A thread may read all of `x`, `y` and `m`, and its own part of the other arrays."""

    def __init__(self, random, features):
        self.random = random
        self.features = features
        self.counters = []
        self.indices = []
        """The counters that are below `n`."""
        self.tile = None
        """The shared array that may be read anywhere, since no thread is writing it."""
        self.has_helper = False

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, percent):
        return self.random.randrange(100) < percent

    def fill(self, template, depth=2, kind=None):
        """A node for the template, with an expression of at most this depth in each place."""
        children, named = [], {}

        def place(found):
            letter, name = found.groups()
            if found[0] not in named:
                children.append(self.expression(KINDS[letter], 0 if name else depth))
            position = named.setdefault(found[0], len(children) - 1) if name else len(children) - 1
            return f"{{{position}}}"

        return Node(re.sub(r"\b([RIBVZ])(\d?)\b", place, template), tuple(children), kind)

    def expression(self, kind, depth):
        if kind != "bool" and (depth <= 0 or self.chance(30 if kind == "real" else 55)):
            return self.fill(self.pick(*self.leaves(kind)), -1, kind)
        if kind == "real":
            return self.fill(self.pick(*self.pick(*self.families())), depth - 1, kind)
        return self.fill(self.pick(*_COMPOUND[kind][: None if depth > 0 else -1]), depth - 1, kind)

    def families(self):
        found = [_ARITHMETIC] * 5 + [_KINKED, _SMOOTH]
        optional = {"vectors": _OF_VECTORS, "matrices": _OF_MATRICES, "complex": _OF_COMPLEX}
        found += [family for name, family in optional.items() if name in self.features]
        return found + [("helper(R, R, I)",)] * 2 * self.has_helper

    def leaves(self, kind):
        match kind:
            case "int":
                return "g", "g", "p", "i", "1", *self.counters * 3
            case "vector":
                return "vec", "vec", "old", "m[g]", "m[I % n]", "w[g]", "twin[g]"
            case "complex":
                return "c", "c", "z[g]", "(0.3 - 0.4j)"
        found = ["u", "v"] * 4 + ["s", "x[g]", "y[g]", "x[I % n]", "x[I % n]", "y[0]", "o[g]"]
        found += ["x[-1 - g]", "m[g, I % 3]", "own[g]"]
        # Indices that an analysis can follow, of which some are one thread's own and some are not.
        others = "tx", "ty", "g - 1", "g // 2", "g - tx", "n - 1 - g", "min(g + 1, n - 1)", "g & -2"
        found += [f"x[{self.pick(*others)}]", f"y[{self.pick(*others)}]", "m[ty, tx % 3]"]
        found += [form.format(k) for k in self.indices for form in ("x[{}]", "m[{}, 1]")] * 4
        optional = {
            "aliases": ("w[g, I % 3]", "twin[g, 0]", "row[1]"),
            "local": ("scratch[I % 4]", "scratch[1]"),
            "records": ('r[g]["mass"]', 'r["spin"][g, I % 2]', 'x[r[g]["link"] % n]'),
            "links": ("x[links[g] % n]",),
        }
        found += [leaf for name in self.features for leaf in optional.get(name, ())]
        indices = ("I % threads", "0", "threads - 1 - t", "tx") * 3 if self.tile else ()
        return found + [f"{self.tile}[{index}]" for index in indices]
