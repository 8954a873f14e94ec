"""A random helper class: a named tuple that gives some of its operators meanings of its own."""

from tests.fuzz.expressions import Expressions
from tests.fuzz.syntax import Node

# Each method's heading, what it calls `i0` and `i1`, and the form of its result.
METHODS = (
    ("def __add__(self, other):", "self.b, other.a", "Pair({}, {})"),
    ("def __mul__(self, other):", "self.a, other", "Pair({}, {})"),
    ("def __rmul__(self, other):", "other, self.b", "Pair({}, {})"),
    ("def __getitem__(self, other):", "self.a, self.b + other", "{}"),
    ("def __lt__(self, other):", "self.b, other.b", "{} < {}"),
    ("def __eq__(self, other):", "self.a, other.b", "{} <= {}"),
    ("def __contains__(self, other):", "self.a, other", "{} > {}"),
    ("def __bool__(self):", "self", "{} < {}"),
    ("def __len__(self):", "self", "{} & 3"),
    ("@property\ndef a(self):", "self", "{}"),
)


def helper_class(random):
    """The methods that are left out keep the meaning that they have for any tuple."""
    maker = Expressions(random, ("int",))
    maker.indices = maker.uniform = []
    methods = []
    for heading, operands, result in METHODS:
        if maker.chance(50):
            parts = tuple(maker.integer(1) for _ in range(result.count("{}")))
            methods.append(Node(f"{heading}\n    i0, i1 = {operands}\n    return {result}", parts))
    return Node('class Pair(namedtuple("Pair", "a b")):\n{}', (tuple(methods),))
