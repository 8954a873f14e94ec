"""Source that is rebuilt from bytecode."""

import ast
import random
import textwrap

import pytest

from gpukern.decompiler import DecompileError, bytecode, decompile, expressions
from tests.decompiler import loop_nests
from tests.fuzz import control_flow


def define(text, positions=True):
    tree, namespace = ast.parse(text), {}
    if not positions:
        for node in ast.walk(tree):
            for name in node._attributes:
                delattr(node, name)
    exec(compile(ast.fix_missing_locations(tree), "<generated>", "exec"), namespace)
    return namespace[tree.body[0].name]


def rebuilt(text):
    return "".join(decompile(define(text)).lines)


BODIES = [
    "if a < b:\n    if a:\n        f(1)\nelif b or not a:\n    f(2)\nelse:\n    f(3)\nsync()",
    "for i, j in a:\n    if i:\n        continue\n    b[i, :2] += j\n\n\nreturn a",
    "while a < b:\n    a += 1\n    if f(a):\n        break\nelse:\n    f(0)\nf(a, b, 1, 2)",
    "while True:\n    while a:\n        a -= 1\n    sync()",
    "while True:\n    a += 1\n    if a > b:\n        a = ballot(a)\n        break\nf(a, b, 1, 2)",
    "for i in a:\n for j in b:\n  if j:\n   break\n else:\n  continue\n break\nf(a, b, 1, 2)",
    "if a:\n    b = 1\nelse:\n    b = 2\nreturn ballot(b)",
    "if a:\n    b[0] = 1\nelse:\n    b[0] = 2.5",
    "a, b = b, a\nreturn 0 < a <= b and (a if b else -a)",
    "assert a, f'{b:>4}'\nraise ValueError(a)",
    "def g(x, /, y=1, *z, k=2, **w):\n    nonlocal a\n    a = x\nreturn g(*b, **a)",
    "return (-1) ** a, -0.0, -1j, 1e309, (a - b) * 2, a - (b - 1), (1).real",
]


@pytest.mark.parametrize("body", BODIES)
def test_the_tree_and_the_lines_come_back(body):
    text = f"def original(a, b):\n{textwrap.indent(body, '    ')}\n"
    before, after = ast.parse(text), ast.parse(rebuilt(text))
    assert ast.dump(after) == ast.dump(before)
    assert [getattr(node, "lineno", 0) for node in ast.walk(after)] == [
        getattr(node, "lineno", 0) for node in ast.walk(before)
    ]


@pytest.mark.parametrize("ending", ["sync()", "return ballot(b)"])
@pytest.mark.parametrize("start", ["if a:\n  b = 1\n else:\n  b = 2", "for b in a:\n  if b: break"])
def test_what_was_written_once_comes_back_once_without_positions(start, ending):
    lines = decompile(define(f"def f(a):\n {start}\n {ending}", positions=False)).lines
    assert [line for line in lines if ending in line] == [f"    {ending}\n"]


@pytest.mark.parametrize("positions", [True, False])
def test_random_functions_are_rebuilt(positions):
    for seed in range(60):
        text = control_flow.generate(random.Random(seed))
        lines = decompile(define(text, positions)).lines
        assert bytecode.same_function(define("".join(lines)).__code__, define(text).__code__), text


@pytest.mark.parametrize("positions", [True, False])
def test_each_call_comes_back_in_the_same_iterations_unless_the_loops_are_a_guess(positions):
    certain = 0
    for seed in range(200):
        text = loop_nests.generate(random.Random(seed))
        try:
            _, lines, has_guessed_loops = decompile(define(text, positions))
        except DecompileError:
            continue
        if not has_guessed_loops:
            certain += 1
            for path in range(8):
                expected = loop_nests.trace(text, random.Random(path))
                assert loop_nests.trace("".join(lines), random.Random(path)) == expected, text
    assert certain > (120 if positions else 40)


ORIGINAL = (
    "def f(a, b):\n for i in a:\n  if 0 < i < b:\n   break\n  b += 1\n return lambda: b + 0.0"
)
CHANGES = [("0.0", "-0.0"), ("1", "True"), ("break", "continue"), ("if 0", "if not 0")]
CHANGES += [("+=", "-="), ("a, b", "b, a"), ("  b += 1", " b += 1"), ("i < b", "i and i < b")]


@pytest.mark.parametrize(("old", "new"), CHANGES)
def test_the_check_sees_a_change(old, new):
    first, second = define(ORIGINAL), define(ORIGINAL.replace(old, new))
    assert not bytecode.same_function(first.__code__, second.__code__)


def test_a_fault_of_the_decompiler_is_caught(monkeypatch):
    monkeypatch.setattr(expressions.Expression, "within", lambda self, _: self.text)
    with pytest.raises(DecompileError, match="does not compile to the same bytecode"):
        rebuilt("def f(a, b):\n return (a + b) * 2")


def test_long_sums_and_chains():
    terms = " + ".join(f"{k} * a" for k in range(1000))
    assert terms in "".join(decompile(eval(f"lambda a: {terms}")).lines)
    arms = "".join(f" elif a == {k}:\n  b = {k}\n" for k in range(200))
    assert rebuilt(f"def f(a):\n if a < 0:\n  b = 0\n{arms} f(a, b, 1)").count("elif") == 200
    guards = "".join(f" if a == {k}:\n  return\n f(a)\n" for k in range(200))
    assert rebuilt(f"def f(a):\n{guards}").count("f(a)") == 201
