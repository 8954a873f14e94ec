"""Random nests of loops, and the iteration of each loop in which their calls are made."""

import ast
import itertools
import textwrap

WAYS_OUT = [
    *[" if {test}:\n  break"] * 6,
    " if {test}:\n  continue\n {call}\n break",
    " if {test}:\n  f(-4)\n else:\n  {call}\n  break",
]


def generate(random):
    """A function whose conditions are calls `c(n)`, and whose other statements are calls `f(n)`."""
    numbers = itertools.count()

    def block(depth, in_loop):
        statements = [statement(depth, in_loop) for _ in range(random.randint(1, 2))]
        return textwrap.indent("\n".join(statements), " ")

    def statement(depth, in_loop):
        test, call = f"c({next(numbers)})", f"f({next(numbers)})"
        kinds = ["call"] + ["jump"] * 2 * in_loop
        kinds += ["if", "else", "for", "while", "forever", "forever"] * (depth > 0)
        match random.choice(kinds):
            case "jump":
                before = random.choice(("", f" {call}\n"))
                return f"if {test}:\n{before} {random.choice(('break', 'continue'))}"
            case "if":
                return f"if {test}:\n{block(depth - 1, in_loop)}"
            case "else":
                return (
                    f"if {test}:\n{block(depth - 1, in_loop)}\nelse:\n{block(depth - 1, in_loop)}"
                )
            case "for":
                return f"for i in {test}:\n{block(depth - 1, True)}"
            case "while":
                return f"while {test}:\n{block(depth - 1, True)}"
            case "forever":
                way_out = random.choice(WAYS_OUT).format(test=test, call=call)
                before = [block(depth - 1, True)] * (random.random() < 0.7)
                after = [block(depth - 1, True)] * (random.random() < 0.5)
                return "\n".join(["while True:", *before, way_out, *after])
        return call

    return f"def nest():\n{block(random.randint(1, 3), False)}\n f(-1)\n f(-2)\n f(-3)\n"


def trace(text, random):
    """Runs such a function, and gives each call with the iterations of the loops around it."""
    calls, iterations = [], []

    def holds(node):
        match node:
            case ast.Constant(value):
                return value
            case ast.UnaryOp(operand=operand):
                return not holds(operand)
            case ast.BoolOp(operator, values):
                return (all if isinstance(operator, ast.And) else any)(map(holds, values))
        calls.append((ast.unparse(node), *iterations))
        return random.random() < 0.5

    def run(statements):
        """Gives the class of the statement that left them early, if one did."""
        for node in statements:
            left_by = None
            match node:
                case ast.Expr(call):
                    holds(call)
                case ast.If(test, body, otherwise):
                    left_by = run(body if holds(test) else otherwise)
                case ast.While() | ast.For():
                    left_by = repeat(node)
                case ast.Break() | ast.Continue() | ast.Return():
                    left_by = type(node)
            if left_by:
                return left_by
        return None

    def repeat(loop):
        iterations.append(0)
        left_by = None
        while not left_by and holds(loop.test if isinstance(loop, ast.While) else loop.iter):
            left_by = run(loop.body)
            if left_by is ast.Continue:
                left_by = None
            iterations[-1] += 1
        iterations.pop()
        if not left_by:
            return run(loop.orelse)
        return None if left_by is ast.Break else left_by

    run(ast.parse(text).body[0].body)
    return calls
