"""Kernels of which Python keeps no source text."""

import ast
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import gpukern as gk
from gpukern.compat import cuda

PROGRAM = """\
def steps(n, limit=50):
    count = 0
    while n != 1 and count < limit:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1
    return count

import numpy as np, gpukern as gk
from gpukern.compat import cuda
def fill(out):
    i = gk.grid(1)
    if i < out.size:
        out[i] = steps(i + 1)

own, numbas = gk.kernel(fill), cuda.jit(fill)
each = gk.vectorize(lambda n: steps(n))
fused = gk.fuse(lambda n: each(n) + 0)
a, b, n = np.zeros(30, int), np.zeros(30, int), np.arange(1, 31)
own[1, 32](a); numbas[1, 32](b)
expected = [steps(k) for k in range(1, 31)]
print("right:", sum(x.tolist() == expected for x in (a, b, each(n), fused(n))))
"""


def python(*arguments, given=None, **environment):
    environment = os.environ | {"GPUKERN_TARGET": "cpu"} | environment
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, input=given, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("option", ["-c", "-", "-i"])
def test_the_command_line_and_the_prompt(option):
    output = python(option, PROGRAM) if option == "-c" else python(option, given=PROGRAM)
    assert "right: 4" in output


def built_by_hand(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        for name in node._attributes:
            delattr(node, name)
        if isinstance(node, ast.Name) and node.id == "count":
            node.id = "count.1"
    return compile(ast.fix_missing_locations(tree), "<ast>", "exec")


@pytest.mark.parametrize(
    "prepare", [str, lambda text: compile(ast.parse(text), __file__, "exec"), built_by_hand]
)
def test_strings_and_trees(prepare, capsys):
    with gk.device("cpu"):
        exec(prepare(PROGRAM), {"__name__": "generated"})
    assert capsys.readouterr().out == "right: 4\n"


def define(text):
    namespace = {"gk": gk, "cuda": cuda, "__name__": "generated"}
    exec(text, namespace)
    return namespace["k"]


def test_threads_meet_at_a_barrier_that_python_copied(target):
    kernel = define(
        "def publish(tile, t):\n if t % 2:\n  tile[t] = -t\n else:\n  tile[t] = t\n sync()\n"
        "sync = gk.syncthreads\n"
        "def k(out):\n t, tile = gk.threadIdx.x, gk.shared.array(4, out.dtype)\n"
        " publish(tile, t)\n out[t] = tile[3 - t]"
    )
    out = np.zeros(4, np.int32)
    gk.kernel(kernel)[1, 4](out)
    assert out.tolist() == [-3, 2, -1, 0]


NESTED = """\
def vote(): return gk.warp.sum(1)
def k(out):
    t = left = gk.threadIdx.x
    while True:
        while True:
            left -= 1
            if left % 2:
                continue
            if left < 0:
                break
        out[t] += {}
        if out[t] > 0:
            break
"""


def test_lanes_meet_after_a_loop_that_begins_another():
    out = np.zeros(32, np.int32)
    gk.kernel(define(NESTED.format("vote()")), target="cpu")[1, 32](out)
    assert out.tolist() == [32] * 32


def test_without_line_numbers_such_loops_may_hold_no_warp_call():
    alone, together = (
        gk.kernel(define(built_by_hand(NESTED.format(addend))), target="cpu")
        for addend in ("t + 1", "vote()")
    )
    out = np.zeros(32, np.int32)
    alone[1, 32](out)
    assert out.tolist() == list(range(1, 33))
    with pytest.raises(gk.CompileError, match=r"(?s)which `while` loops hold.*in a \.py file"):
        together[1, 32](out)


def test_errors_quote_the_line_of_the_right_text():
    first = gk.kernel(define("def k(a):\n    x = 1\n\n    a[x + 7] = 1"), target="cpu")
    second = gk.kernel(define("def k(a):\n    if a.size: x = 1\n    a[0] = missing"), target="cpu")
    with pytest.raises(gk.CompileError, match=r"line 3, in k\n +a\[0\] = missing\n +\^{7}"):
        second[1, 1](np.zeros(1))
    with pytest.raises(IndexError, match=r"line 4, in k\n +a\[x \+ 7\] = 1\n"):
        first[1, 1](np.zeros(1))


def test_what_cannot_be_rebuilt_is_refused_with_a_way_out():
    kernel = gk.kernel(define("def k(a):\n    a[0] = 1\n    b = [x for x in a]"), target="cpu")
    with pytest.raises(gk.CompileError, match=r"(?s)has a comprehension.*line 3.*in a \.py file"):
        kernel[1, 1](np.zeros(1))


@pytest.mark.parametrize("decorator", [gk.kernel, cuda.jit])
def test_another_process_unpickles_it(decorator):
    kernel = decorator(define("def twice(x): return 2 * x\ndef k(a): a[0] = twice(21)"))
    program = f"import pickle, numpy\na = numpy.zeros(1)\nk = pickle.loads({pickle.dumps(kernel)})"
    assert "[42.]" in python("-c", f"{program}\nk[1, 1](a)\nprint(a)")


CACHED = """\
import sys, numpy as np, gpukern as gk
exec("def place(): return " + sys.argv[1])
@gk.kernel
def k(a):
    a[place() + int(a[0])] = 1
try:
    k[1, 1](np.zeros(1))
except IndexError as error:
    print(error, *error.__notes__, "gpukern.frontend" in sys.modules)
"""


def test_the_cache_keeps_the_code_and_its_lines(tmp_path):
    cold, warm, changed = (
        python("-", index, given=CACHED, GPUKERN_CACHE_DIR=str(tmp_path)) for index in "556"
    )
    assert "a[place() + int(a[0])] = 1" in cold
    assert "index 5" in cold
    assert warm == cold.replace("True", "False") != cold
    assert "index 6" in changed
