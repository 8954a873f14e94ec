"""Kernels from odd, missing and changed source files."""

import ast
import importlib.util
import linecache
import os

import numpy as np
import pytest

import gpukern as gk
from gpukern.frontend.syntax.source import source_of

HEADER = "import functools\nimport gpukern as gk\n"
PLAIN = "def fill(a):\n    if a.size:\n        a[gk.grid(1)] = 7\n"
WRAPPED = """
def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1
    return wrapper

@traced
@gk.func
def six(scale):
    return 3 * scale

def fill(a):
    a[0] = six(scale=2)
"""
FILES = {
    "bom": b"\xef\xbb\xbf" + (PLAIN + HEADER).encode(),
    "crlf": (HEADER + PLAIN).replace("\n", "\r\n").encode(),
    "tabs": (HEADER + PLAIN.replace("    ", "\t")).encode(),
    "form feed": (HEADER + "\f\n\f" + PLAIN).encode(),
    "no final newline": (HEADER + PLAIN.rstrip()).encode(),
    "latin-1": "# coding: latin-1\ndef fill(a):\n    größe = 7\n    a[0] = größe\n".encode(
        "latin-1"
    ),
    "shift-jis": "# coding: shift_jis\ndef fill(a):\n    値 = 7\n    a[0] = 値\n".encode(
        "shift_jis"
    ),
    "normalised names": "def fill(a):\n    \N{MICRO SIGN} = 7\n    a[0] = \u03bc\n".encode(),
    "line separator": "def fill(a):\n    '''\u2028\x1c'''\n    a[0] = 7\n".encode(),
    "one line": b"def fill(a): x = 3; a[0] = x + 4\n",
    "string at the margin": b"if 1:\n def fill(a):\n   '''\ndef fill(a): pass\n'''\n   a[0] = 7\n",
    "comment at the margin": b"if 1:\n def fill(a):\n  x = 7\n# comment\n  a[0] = x\n",
    "brackets at the margin": b"if 1:\n def fill(\na\n):\n  a[0] = (3 +\n4)\n",
    "continued line": b"def fill(a):\n    a[0] = 3 + \\\n4\n",
    "redefined": b"def fill(a):\n a[0] = 7\nfirst = fill\ndef fill(a):\n a[0] = 8\nfill = first\n",
    "two lambdas": b"six, one = lambda: 6, lambda: 1\ndef fill(a):\n    a[0] = six() + one()\n",
    "lambda in a lambda": b"add = (lambda n: lambda x: x + n)(3)\ndef fill(a):\n a[0] = add(4)\n",
    "lambda kernel": b"fill = (\n    lambda a: a.fill(7)\n)\n",
    "method": b"class C:\n @staticmethod\n def fill(a):\n  __x = 7\n  a[0] = __x\nfill = C.fill\n",
    "imported object": b"from numpy import float32\nimport math\nm = math\n"
    b"def fill(a):\n    a[0] = m.sqrt(math.fabs(49))\n",
    "postponed annotations": b"from __future__ import annotations\n"
    b"def fill(a: Missing):\n    def seven(x: Missing): return 7\n    a[0] = seven(1)\n",
    "wrapped helper": (HEADER + WRAPPED).encode(),
}


def load(path, contents):
    write(path, contents)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def write(path, contents):
    before = path.stat().st_mtime if path.exists() else 0
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    os.utime(path, (before + 10, before + 10))


def result(function):
    kernel = function if hasattr(function, "forall") else gk.kernel(target="sanitizer")(function)
    a = np.zeros(1, int)
    kernel[1, 1](a)
    return a[0]


@pytest.mark.parametrize("name", FILES)
def test_odd_files_compile(name, tmp_path):
    function = load(tmp_path / "odd.py", FILES[name]).fill
    assert result(function) == 7
    assert source_of(function).filename == str(tmp_path / "odd.py")


def test_carets_count_characters_not_bytes(tmp_path):
    module = load(tmp_path / "wide.py", "def fill(größe):\n    größe[0] = größe[0] + fehlt\n")
    with pytest.raises(gk.CompileError) as caught:
        result(module.fill)
    _, _, line, carets, _ = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == "fehlt"


def test_a_notebook_cell_compiles():
    name, namespace, text = "<cell 1>", {}, HEADER + PLAIN
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), namespace)
    assert result(namespace["fill"]) == 7


HELPER = """import gpukern as gk
{}
def helper(n):
    for k in range(n):
        if k == 7:
            break
        pass
    return k + 0

def fill(a):
    a[0] = helper(10)
"""
EDITS = [("7", "8"), ("==", ">="), ("break", "continue"), ("+ 0", "+ 0.0"), ("n k", "n n")]
EDITS += [("        pass\n    return", "        pass\n        return")]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edited_helper_runs_as_it_was_loaded(old, new, tmp_path):
    path, text = tmp_path / "edited.py", HELPER.format("")
    kernel = gk.kernel(target="sanitizer")(load(path, text).fill)
    write(path, text.replace(old, new))
    linecache.checkcache(str(path))
    assert result(kernel) == 7
    assert "rebuilt" in source_of(kernel.__wrapped__.__globals__["helper"]).filename


def test_decorated_functions_outlive_their_file(tmp_path):
    path = tmp_path / "gone.py"
    kernel = gk.kernel(target="sanitizer")(load(path, HELPER.format("@gk.func")).fill)
    path.unlink()
    linecache.checkcache(str(path))
    assert result(kernel) == 7


def test_a_function_that_only_moved_is_found(tmp_path):
    path, text = tmp_path / "moved.py", HELPER.format("")
    module = load(path, text)
    write(path, "# a new comment\n\n\n" + text)
    assert result(module.fill) == 7
    assert source_of(module.fill).filename == str(path)


def test_a_reloaded_module_compiles_its_new_text(tmp_path):
    path, text = tmp_path / "reloaded.py", HELPER.format("")
    assert result(load(path, text).fill) == 7
    assert result(load(path, text.replace("7", "8")).fill) == 8
