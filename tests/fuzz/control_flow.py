"""Random functions that nest every kind of statement and expression of the kernel language.

They are compiled but never run, so they need not make sense.
"""

import textwrap

EXPRESSIONS = (
    "{e} + {e}; {e} * {e}; {e} ** {e}; -{e}; {e} < {e}; {e} < {e} <= {e}; {e} is None; "
    "{e} not in (1, 2); not {e}; {e} and {e}; {e} or {e}; {e} if {e} else {e}; f({e}); "
    "f({e}, key={e}); f(*{v}, {e}); {v}[{e}]; {v}[{e}, :2]; {v}[{e}:{e}]; ({e}, {e}); "
    "{v}.field; {v}.method({e}); (w := {e}); lambda z, k=1: z + {e}; f'{{{v}!r:>4}} is {{{v}}}'"
).split("; ")
SIMPLE = (
    "{v} = {e}; {v} += {e}; {v}[{e}] = {e}; {v}[{v}, 1] -= {e}; {v}.field *= {e}; f({e}); sync(); "
    "a, b = {e}, {e}; a, b[0], c = {e}, {e}, {e}; a, (b, *c) = {e}; a = b[0] = {e}; _, _, a = {e}; "
    "assert {e}; assert {e}, 'message'"
).split("; ")
EXITS = "return", "return {e}", "return 1", "raise ValueError({e})"
COMPOUND = (
    "if {e}:\n{s}",
    "if {e}:\n{s}\nelse:\n{s}",
    "if {e}:\n{s}\nelif {e}:\n{s}\nelse:\n{s}",
    "if {e}:\n{x}",
    "if {e}:\n{s}\n{x}",
    "for i in {v}:\n{l}",
    "for i, j in f({e}):\n{l}\nelse:\n{s}",
    "while {e}:\n{l}",
    "while {e}:\n{l}\nelse:\n{s}",
    "while True:\n{l}\n    if {e}:\n        break\n{l}",
    "def inner(p, q=2):\n    return p + {e}",
)


def fill(template, **makers):
    class Fresh(dict):
        def __missing__(self, name):
            return makers[name]()

    return template.format_map(Fresh())


def expression(random, depth):
    if not depth or random.random() < 0.4:
        return random.choice("abc")
    text = fill(
        random.choice(EXPRESSIONS),
        e=lambda: expression(random, depth - 1),
        v=lambda: random.choice("abc"),
    )
    return f"({text})"


def block(random, depth, in_loop=False):
    exits = EXITS + ("break", "continue") * 3 * in_loop
    makers = {
        "e": lambda: expression(random, 2),
        "v": lambda: random.choice("abc"),
        "s": lambda: block(random, depth - 1, in_loop),
        "l": lambda: block(random, depth - 1, in_loop=True),
        "x": lambda: "    " + fill(random.choice(exits), **makers),
    }
    statements = (
        fill(random.choice(COMPOUND if depth and random.random() < 0.6 else SIMPLE), **makers)
        for _ in range(random.randint(1, 2))
    )
    return textwrap.indent("\n".join(statements), "    ")


def generate(random):
    ending = random.choice(("", "    return a\n", "    sync()\n"))
    return f"def generated(a, b, c):\n{block(random, random.randint(1, 3))}\n{ending}"
