"""A hit in the disk cache gives what compiling would have given, and anything else is a miss.

Running a module's text again makes new functions and classes, as a new process would.
"""
# ruff: noqa: E501

import concurrent.futures
import dataclasses
import linecache
import pickle
import shutil
import sys
import textwrap
import types
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern import artifact, frontend, targets
from gpukern.cache import keys, store
from gpukern.drivers.opencl.device import OpenCLDevice
from gpukern.jit import versions
from gpukern.jit.bodies import PythonBody
from gpukern.signature import ArrayArgument, Options, Signature
from gpukern.types import FLOAT32

PRELUDE = (
    "import collections, dataclasses, enum, functools, math, typing, numpy as np, gpukern as gk\n"
)
HIT, SAME_IR, MISS = (0, 0), (1, 0), (1, 1)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUKERN_CACHE_DIR", str(tmp_path / "cache"))
    with gk.device("cpu"):
        yield


@pytest.fixture
def work(monkeypatch):
    """Gives the translations and the code generations since it was last called."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update([name]) or original(*a))

    count(frontend, "translate")
    for target in ("cpu", "spir", "ptx", "amdgpu"):
        count(targets.codegen(target), "generate")
    return lambda: (counts.pop("translate", 0), counts.pop("generate", 0))


@pytest.fixture
def load(tmp_path):
    def run(text, name="kernels", **given):
        path = tmp_path / f"{name}.py"
        path.write_text(text := PRELUDE + textwrap.dedent(text))
        linecache.cache.pop(str(path), None)
        module = types.ModuleType(name)
        vars(module).update(given)
        exec(compile(text, str(path), "exec"), vars(module))
        return module

    return run


def result(kernel, *arguments):
    out = np.zeros(1)
    kernel[1, 1](out, *arguments)
    return out[0]


# What a module of helpers says, with two fillings, and the expression that a kernel stores.
EDITS = {
    "a helper two calls deep": ("def g(): return {}\ndef f(): return g()", "1", "2", "m.f()"),
    "a helper's global": ("K = {}\ndef f(): return K", "1", "2", "m.f()"),
    "a default": ("K = {}\ndef f(x=K): return x\ndel K", "1", "2", "m.f()"),
    "a keyword default": ("K = {}\ndef f(*, x=K): return x\ndel K", "1", "2", "m.f()"),
    "a closure": ("def make(k):\n return lambda: k\nf = make({})", "1", "2", "m.f()"),
    "the sign of zero": ("K = {}", "0.0", "-0.0", "math.copysign(1, m.K)"),
    "a bool or an int": ("K = {}", "True", "1", "isinstance(m.K, bool)"),
    "a scalar's type": ("K = np.{}(-1).view()", "int8", "int16", "m.K.itemsize"),
    "an array's contents": ("T = np.arange(5000); T[2500] = {}", "1", "2", "m.T[2500]"),
    "an array's dtype": ("T = np.full(2, 255, 'u1').view('{}')", "u1", "i1", "m.T[0]"),
    "an array's order": ("T = np.arange(4).reshape(2, 2){}", "", ".T", "m.T[0, 1]"),
    "a record's fields": ("T = np.arange(2).view('i8,i8'); T.dtype.names = {}", "'a', 'b'", "'b', 'a'", "m.T[0]['a']"),
    "a nested tuple": ("T = (0, (1, {}))", "1", "2", "m.T[1][1]"),
    "a range": ("R = range({})", "1", "2", "len(m.R)"),
    "a string": ("S = '{}'", "a", "b", "m.S == 'a'"),
    "a dtype": ("D = np.dtype('{}')", "f4", "f8", "m.D.itemsize"),
    "a maths function": ("f = {}", "math.floor", "np.ceil", "m.f(0.5)"),
    "a builtin that is hidden": ("{}\ndef f(): return abs(-1)", "", "abs = float", "m.f()"),
    "identity": ("f = (make := lambda: lambda: 0)(); g = {}", "f", "make()", "m.f is m.g"),
    "a partial": ("f = functools.partial(lambda x: x, x={})", "1", "2", "m.f()"),
    "a class attribute": ("class C: k = {}", "1", "2", "m.C.k"),
    "a class method": ("class C:\n k = {}\n f = classmethod(lambda c: c.k)", "1", "2", "m.C.f()"),
    "a base class": ("class A: pass\nclass B: pass\nclass P(tuple, {}): _fields = ('x',)\np = P((1,))", "A", "B", "isinstance(m.p, m.A)"),
    "an enum": ("class E(enum.IntEnum): A = {}", "1", "2", "m.E.A + 0"),
    "an enum's member": ("class E(enum.Enum): A = 1; B = 2\nK = E.{}", "A", "B", "m.K is m.E.A"),
    "a named tuple's fields": ("p = collections.namedtuple('P', '{}')(1, 2)", "x y", "y x", "m.p.x"),
    "a named tuple's default": ("class P(typing.NamedTuple): x: int = {}", "1", "2", "m.P().x"),
    "a named tuple's property": ("class P(typing.NamedTuple):\n x: int\n y = property(lambda p: {})", "1", "2", "m.P(0).y"),
    "a named tuple's operator": ("class P(typing.NamedTuple):\n x: int\n {}", "pass", "def __add__(p, q): return (5,)", "(m.P(1) + m.P(2))[0]"),
    "an inherited operator": ("K = {}\nclass A(tuple):\n def __neg__(p): return K\nclass B(A): pass\np = B()", "1", "2", "-m.p"),
    "a dataclass's default": ("K = {}\n@dataclasses.dataclass\nclass D: x: int = K", "1", "2", "m.D().x"),
    "a dataclass's factory": ("K = {}\n@dataclasses.dataclass(slots=True)\nclass D: x: int = dataclasses.field(default_factory=lambda: K)", "1", "2", "m.D().x"),
    "a field's options": ("@dataclasses.dataclass\nclass D:\n x: int\n y: int = dataclasses.field(compare={})", "True", "False", "m.D(1, 2) == m.D(1, 3)"),
}  # fmt: skip
UNKEYABLE = {
    "an instance": ("class C: pass\nc = C(); c.k = {}", "1", "2", "m.c.k"),
    "a callable object": ("class C:\n def __call__(self): return {}\nc = C()", "1", "2", "m.c()"),
    "an object's truth": ("class C: __bool__ = lambda _: K\nc = C(); K = {}", "True", "False", "1 if m.c else 2"),
    "an enum's own truth": ("class E(enum.Enum):\n A = 1\n def __bool__(_): return K\nK = {}", "True", "False", "1 if m.E.A else 2"),
    "a number's own sum": ("class N(int): __add__ = lambda *_: K\nn = N(); K = {}", "1", "2", "m.n + 1"),
}  # fmt: skip


@pytest.mark.parametrize("case", [*EDITS, *UNKEYABLE])
def test_an_edit_outside_the_kernel_is_seen(case, load, work):
    template, before, after, expression = (EDITS | UNKEYABLE)[case]
    expected = []
    for filling in (before, after, before):
        helpers = load(template.format(filling), "helpers")
        module = load(f"def kern(out): out[0] = {expression}", m=helpers)
        expected.append(float(eval(expression, vars(module))))
        work()
        assert result(gk.kernel(module.kern)) == expected[-1]
    assert expected[0] != expected[1]
    assert work() == (HIT if case in EDITS else SAME_IR)


def test_a_method_is_found_without_learning_its_attributes_again(load, work):
    text = """
        class Sim:
            k = {}
            def value(self): return self.inner.x * self.k
            @gk.kernel
            def kern(self, out): out[0] = self.value()
    """
    for k, is_hit in ((2, False), (3, False), (2, True)):
        sim = load(text.format(k)).Sim()
        sim.inner, sim.unused = types.SimpleNamespace(x=5.0), object()
        work()
        assert result(sim.kern) == 5 * k
        assert (work() == HIT) == is_hit


def test_values_that_are_in_no_file_are_keyed(load, work):
    text = """
        def make(cell):
            def helper(x=default, *, y=keyword):
                return x + y + cell + scale
            return helper
        helper = make(cell)

        @gk.kernel
        def kern(out, function: gk.Const):
            out[0] = helper() + function()
    """
    names = "default", "keyword", "cell", "scale", "argument"
    for changed in (None, *names, None):
        values = {name: 10**place * (1 + (name == changed)) for place, name in enumerate(names)}
        module = load(text, **values)
        function = load("def f(): return argument", "other", **values).f
        work()
        assert result(module.kern, function) == sum(values.values())
    assert work() == HIT


def test_source_that_the_bytecode_lacks_is_keyed(load):
    for number in (1, 2):
        module = load(f"@gk.kernel\ndef kern(out): assert out[0] == {number} + {3 - number}")
        with pytest.raises(AssertionError, match=rf"== {number} \+ {3 - number}"):
            result(module.kern)


def test_a_hit_still_watches_what_it_captured(load, work):
    text = """
        K, TABLE = 1, np.array([10])
        def helper(): return 100
        def other(): return 200
        @gk.kernel
        def kern(out): out[0] = K + TABLE[0] + helper()
    """
    assert result(load(text).kern) == 111
    module = load(text)
    work()
    assert [result(module.kern) for _ in range(3)] == [111] * 3
    assert work() == HIT
    module.K = 2
    assert result(module.kern) == 112
    module.TABLE = np.array([20])
    assert result(module.kern) == 122
    module.helper.__code__ = module.other.__code__
    assert result(module.kern) == 222


def test_an_array_is_keyed_as_it_was_when_it_was_read(load, monkeypatch):
    text = "@gk.kernel\ndef kern(out): out[0] = TABLE[0]"
    table, codegen = np.array([1]), targets.codegen("cpu")
    generate = codegen.generate
    monkeypatch.setattr(codegen, "generate", lambda *a: table.fill(2) or generate(*a))
    assert result(load(text, TABLE=table).kern) == 1
    assert result(load(text, TABLE=table).kern) == 2


TALKATIVE = """
    class Negative(ValueError): pass

    def check(x):
        if x < 0:
            raise Negative(f"{x:.1f} is negative")

    @gk.kernel
    def kern(out, a, small):
        print("first", a[0], 1j * a[0])
        check(a[0])
        out[int(a[0])] = small[0] + small[0]
"""


def test_a_hit_has_its_errors_warnings_and_output(target, load, work, capsys):
    runs = [("", "a", MISS), ("", "a", HIT), ("\n\n", "a", SAME_IR), ("", "b", SAME_IR)]
    for padding, name, expected in runs:
        module = load(padding + TALKATIVE, name)
        filename, shift = module.check.__code__.co_filename, len(padding)
        with (
            pytest.warns(gk.PrecisionWarning) as advice,
            pytest.raises(module.Negative, match=r"-2\.0 is negative") as caught,
        ):
            result(module.kern, np.array([-2.0]), np.ones(1, np.uint8))
        assert (advice[0].filename, advice[0].lineno) == (filename, 13 + shift)
        assert (caught.value.filename, caught.value.lineno) == (filename, 7 + shift)
        assert "raise Negative" in caught.value.__notes__[0]
        assert capsys.readouterr().out == f"first -2.0 {1j * np.float64(-2)}\n"
        with pytest.raises(IndexError, match="index 5 "):
            result(module.kern, np.array([5.0]), np.ones(1, np.uint8))
        capsys.readouterr()
        assert work() == expected or target == "sanitizer"


def test_a_hit_of_a_pickled_kernel_quotes_its_source(load, work):
    kern = load("@gk.kernel\ndef kern(out): out[3] = 1").kern
    filename, pickled = kern.__wrapped__.__code__.co_filename, pickle.dumps(kern)
    Path(filename).unlink()
    for expected in (MISS, HIT):
        linecache.cache.pop(filename, None)
        with pytest.raises(IndexError) as caught:
            result(gk.kernel(pickle.loads(pickled).__wrapped__))
        assert "out[3] = 1" in caught.value.__notes__[0]
        assert work() == expected


def test_options_and_signatures_have_their_own_entries(load):
    function = load("def kern(out, x): out[0] = x / 3 + gk.blockDim.x").kern
    for _ in range(2):
        assert result(gk.kernel(function), 1.0) == 1 / 3 + 1
        single = np.float32(1) / 3 + 1
        assert result(gk.kernel(function, default_float=np.float32), 1.0) == single
        assert result(gk.kernel(function), np.float32(1)) == single
        gk.kernel(function)[1, 2](out := np.zeros(1), 3.0)
        assert out[0] == 3


def test_guarded_variants_share_a_signature(load, work):
    text = """
        @gk.kernel
        def kern(a, b):
            i = gk.grid(1)
            b[i] = 1
            b[i] += a[i]
    """

    def apart(size):
        load(text).kern[size // 4, 4](np.full(size, 5), b := np.zeros(size, int))
        assert b.tolist() == [6] * size

    def overlapping():
        load(text).kern[2, 4](a := np.full(8, 5), a)
        assert a.tolist() == [2] * 8

    def too_short():
        with pytest.raises(IndexError, match="out of bounds"):
            load(text).kern[2, 4](np.full(7, 5), np.zeros(8, int))

    # The slower variants come first, and must not serve the launch that allows a faster one.
    launches = too_short, overlapping, lambda: apart(8)
    assert [launch() or work() for launch in launches] == [MISS] * 3
    assert [launch() or work() for launch in (*launches, lambda: apart(400))] == [HIT] * 4


def build(function, target, arch):
    signature = Signature(("a",), (ArrayArgument(FLOAT32, 1, True, 0),), (32, 1, 1))
    frame = [1, 1, 1, 32, 1, 1, 0, 0, 0, 4096, 32, 1]
    return versions.build(
        PythonBody(function), signature, Options(), target, arch, frame, cache=True
    )


EVERYTHING = """
    def kern(a):
        i, shared = gk.grid(1), gk.shared.array(32, np.float32)
        shared[i] = math.exp(a[i]) + np.uint8(i) * np.uint8(3)
        gk.syncthreads()
        a[int(shared[0])] = a.sum()
        print(i)
"""


@pytest.mark.parametrize("name", ["cpu", "spir", "ptx", "amdgpu"])
def test_an_artifact_comes_back_whole(name, load, work):
    arch = targets.codegen(name).resolve_arch(None)
    cold, warm = (build(load(EVERYTHING).kern, name, arch).artifact for _ in range(2))
    assert work() == MISS
    assert warm == cold
    # A new field must be set by this kernel, or comparing the two says nothing about it.
    unset = {f.name for f in dataclasses.fields(cold) if not getattr(cold, f.name)}
    assert unset <= {"function", "ir", "remarks"}
    assert all(dataclasses.astuple(cold.guards)[:-3])  # Those on layout have a test of their own.
    assert isinstance(warm.slots[0], artifact.Slot)


def test_the_machine_is_keyed(load, work, monkeypatch):
    from gpukern.targets.amdgpu import ocml
    from gpukern.targets.ptx import libdevice

    function = load("def kern(a): a[0] = 1").kern
    machines = ("cpu", "host"), ("ptx", "sm_80"), ("amdgpu", "gfx90a")
    for machine in (*machines, ("ptx", "sm_90")):
        build(function, *machine)
        assert work() == MISS
    library = types.SimpleNamespace(path=Path(__file__), bitcode=lambda *_: None)
    monkeypatch.setattr(keys, "processor", lambda: ("another",))
    monkeypatch.setattr(libdevice, "find", lambda: library)
    monkeypatch.setattr(ocml, "find", lambda _: None)
    monkeypatch.setattr(ocml, "locate", lambda: library.path)
    for machine in machines:
        build(function, *machine)
        assert work() == MISS


def test_the_software_is_keyed(monkeypatch, tmp_path):
    import llvmlite

    package = tmp_path / "package"
    (package / "inner").mkdir(parents=True)
    monkeypatch.setattr(keys, "_PACKAGE", str(package))
    monkeypatch.setattr(keys, "_IMPORTED", float("inf"))
    software = keys._software.__wrapped__
    seen = [software()]
    for text in ("x = 1", "x = 22"):
        (package / "inner" / "module.py").write_text(text)
        seen.append(software())
    for owner, name in (llvmlite, "__version__"), (np, "__version__"), (sys, "version"):
        monkeypatch.setattr(owner, name, "0")
        seen.append(software())
    assert len(set(seen)) == len(seen)
    assert software() == seen[-1]
    monkeypatch.setattr(keys, "_IMPORTED", 0)  # The files changed under a running process.
    assert len({software(), software(), seen[-1]}) == 3


def test_cache_false_writes_nothing(target, load):
    assert result(load("@gk.kernel(cache=False)\ndef kern(out): out[0] = 7").kern) == 7
    entries = Path(store.folder()).glob("*")
    assert not [path for path in entries if b"gk_kern" in path.read_bytes()]


def test_each_entry_may_be_torn_or_lost(load, tmp_path):
    text = "@gk.kernel\ndef kern(out): out[0] = 7"
    result(load(text).kern)
    folder = Path(store.folder())
    whole = shutil.copytree(folder, tmp_path / "whole")
    assert len(list(whole.iterdir())) >= 5
    for entry in whole.iterdir():
        for damaged in (entry.read_bytes()[:-20], pickle.dumps("foreign")):
            shutil.copytree(whole, folder, dirs_exist_ok=True)
            (folder / entry.name).write_bytes(damaged)
            assert result(load(text).kern) == 7


@pytest.mark.only_on("spir-intel")
def test_a_drivers_binary_is_kept(target, load, monkeypatch):
    text, compiled = "@gk.kernel\ndef kern(out): out[0] = 7", []
    original = OpenCLDevice._compile
    monkeypatch.setattr(OpenCLDevice, "_compile", lambda *a: compiled.append(1) or original(*a))
    assert [result(load(text).kern) for _ in range(2)] == [7, 7]
    assert len(compiled) == 1

    def refuse(*_):
        raise gk.DeviceError("not a binary of this driver")

    monkeypatch.setattr(OpenCLDevice, "link", refuse)
    assert result(load(text).kern) == 7
    assert len(compiled) == 2


def test_sixteen_threads_on_an_empty_cache(load):
    make = load("def make(k):\n def kern(out): out[0] = k\n return gk.kernel(kern)").make

    def launches(first):
        with gk.device("cpu"):
            return [result(make((first + step) % 4)) for step in range(4)]

    with concurrent.futures.ThreadPoolExecutor(16) as executor:
        results = list(executor.map(launches, range(16)))
    assert results == [[(first + step) % 4 for step in range(4)] for first in range(16)]


def test_a_cached_kernel_follows_the_class_of_an_argument_and_a_partial(load, work):
    text = """
        class P(typing.NamedTuple):
            x: int
            def __neg__(self): return scale(self.x)
        scale = functools.partial(lambda x, k: x * k, k=2)
        def kern(out, p): out[0] = -p
    """
    for expected in (MISS, HIT):
        module = load(text)
        kernel = gk.kernel(module.kern)
        assert result(kernel, module.P(3)) == 6
        assert work() == expected
    module.scale.keywords["k"] = 5
    assert result(kernel, module.P(3)) == 15
    module.P.__neg__ = module.P.__len__
    assert result(kernel, module.P(3)) == 1


def test_wide_code_comes_back_only_for_its_own_alignment():
    @gk.kernel
    def copy(a, out):
        out[gk.grid(1)] = a[gk.grid(1)]

    array = ArrayArgument(FLOAT32, 1, unit_axis=0)
    signature = Signature(("a", "out"), (array, array), (256, 1, 1), forall=1)

    def artifact(address):
        frame = [4, 1, 1, 256, 1, 1, 0, 0, 0, 1000, address, 1000, 1, 1 << 20, 1000, 1]
        body = copy._versions.body
        return versions.build(
            body, signature, Options(), "ptx", "sm_90", frame, cache=True
        ).artifact

    wide, narrow = artifact(4096), artifact(4100)
    assert wide.guards.multiples != narrow.guards.multiples
    assert wide.elements == 4
    with mock.patch("gpukern.pipeline.compile_kernel", side_effect=AssertionError):
        assert (artifact(8192), artifact(8196)) == (wide, narrow)


def test_wide_tiles_of_a_single_row_come_back_with_their_guard():
    @gk.kernel
    def clear(a):
        gk.tile.store(a, (0, 0), gk.tile.zeros((2, 64), np.float32))

    signature = Signature(("a",), (ArrayArgument(FLOAT32, 2, unit_axis=1),), (32, 1, 1))
    frame = [1, 1, 1, 32, 1, 1, 0, 0, 0, 4096, 1, 64, 1, 1]
    arguments = clear._versions.body, signature, Options(), "ptx", "sm_90", frame
    cold = versions.build(*arguments, cache=True).artifact
    assert cold.guards.unused_axes == (10,)
    with mock.patch("gpukern.pipeline.compile_kernel", side_effect=AssertionError):
        assert versions.build(*arguments, cache=True).artifact == cold
