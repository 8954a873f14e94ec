"""Describing a module, `gpukern build`, and the example package in an empty environment."""

import ctypes.util
import os
import platform
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.__main__ import main
from gpukern.aot.architectures import choose_architectures
from gpukern.aot.exports import describe
from gpukern.aot.versions import VersionCompiler
from tests.aot.building import OLDEST_CPU
from tests.needs import need_module, need_program

ROOT = Path(__file__).parents[2]


@gk.kernel
def copy(source, out):
    i = gk.grid(1)
    if i < source.size:
        out[i] = source[i]


@pytest.fixture
def module():
    module = gk.aot.Module("copying")
    module.export("copy", copy, np.empty(0), np.empty(0), block=64)
    return module


@pytest.mark.parametrize("name", ["a.b", "class", "", "__name__"])
def test_bad_names(module, name):
    with pytest.raises(ValueError, match=f"a module must be an ordinary Python name, not '{name}'"):
        gk.aot.Module(name)
    with pytest.raises(ValueError, match="the name of an export must be an ordinary Python name"):
        module.export(name, copy)


def test_bad_exports(module):
    @gk.kernel
    def clash(*, block=1):
        pass

    with pytest.raises(TypeError, match=r"export needs a @gk\.kernel, not function"):
        module.export("copy", copy.__wrapped__)
    with pytest.raises(ValueError, match=r"out: float64\[:\]\) is exported already"):
        module.export("copy", copy, np.empty(9)[::2], np.empty(3))
    with pytest.raises(ValueError, match="has 2048 threads, and the limit is 1024"):
        module.export("wide", copy, np.empty(0), np.empty(0), block=(64, 32))
    with pytest.raises(gk.CompileError, match=r"source\.size"):
        module.export("numbers", copy, 1, 2)
    with pytest.raises(ValueError, match="cannot have the keyword-only parameter 'block'"):
        module.export("clash", clash)


def test_bad_builds(module, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"one or more of cpu, spir, ptx, not \['amdgpu'\]"):
        module.build(tmp_path, ["amdgpu"])
    with pytest.raises(TypeError, match=re.escape("a sequence of names, such as ('cpu',)")):
        module.build(tmp_path, "cpu")
    with pytest.raises(ValueError, match=r"architectures of ptx must be .* not \['sm_1'\]"):
        module.build(tmp_path, ["ptx"], architectures={"ptx": ["sm_1"]})
    with pytest.raises(ValueError, match="the module empty exports nothing"):
        gk.aot.Module("empty").build(tmp_path)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(FileNotFoundError, match="needs a C compiler, and there is no 'no-such-"):
        module.build(tmp_path)
    assert not any(tmp_path.iterdir())


def test_an_ordinary_launch_gets_code_with_no_checks():
    overload = describe("copy", copy, (np.empty(0), np.empty(0)), 64)
    versions = VersionCompiler().versions(
        overload, choose_architectures(["cpu"], OLDEST_CPU)["cpu"]
    )
    fastest, *_, general, _ = (x.artifact for x in versions if not x.artifact.signature.forall)
    assert not fastest.sites
    assert fastest.accepts([2, 1, 1, 64, 1, 1, 0, 0, 0, 0, 100, 1, 800, 100, 1])
    assert general.sites
    assert (general.signature.block, general.guards) == (None, type(general.guards)())


def test_the_command(tmp_path, capsys):
    need_program("cc")
    script = tmp_path / "described.py"
    script.write_text("import gpukern as gk\n")
    assert main(["build", str(script)]) == 1
    assert "makes no gk.aot.Module" in capsys.readouterr().err

    with script.open("a") as file:
        file.write("@gk.kernel\ndef hello():\n    print('hello', gk.threadIdx.x)\n")
        file.write("module = gk.aot.Module('greeting')\nmodule.export('hello', hello, block=1)\n")
    assert main(["build", str(script), "-o", str(tmp_path / "out"), "--targets", "ptx,cpu"]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'out' / 'greeting.abi3.so'}\n"
    assert {x.name for x in (tmp_path / "out").iterdir()} == {"greeting.abi3.so", "greeting.pyi"}
    # With no NVIDIA GPU, the call goes to the next target.
    source = "import greeting; greeting.hello(grid=1)"
    assert run(sys.executable, "-S", "-c", source, cwd=tmp_path / "out") == "hello 0\n"
    if not ctypes.util.find_library("cuda"):
        source = "import greeting; greeting.hello(grid=1, target='ptx')"
        with pytest.raises(AssertionError, match="RuntimeError: there is no driver for ptx"):
            run(sys.executable, "-S", "-c", source, cwd=tmp_path / "out")


def run(*command, cwd, **environment):
    result = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": "", **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


USE = """
import importlib.util, sys
from brighten import _kernels, brighten
assert not any(map(importlib.util.find_spec, ("gpukern", "llvmlite", "numpy")))
for target in sys.argv[1:]:
    pixels = bytearray(range(256)) * 400
    brighten(pixels, 1.5, target)
    assert pixels == bytes(min(int(1.5 * x), 255) for x in range(256)) * 400
print(_kernels.__instruction_set__, *_kernels.__targets__)
"""


def test_the_example_package_runs_alone(tmp_path):
    need_program("cc")
    need_module("hatchling")
    source = shutil.copytree(ROOT / "examples" / "package", tmp_path / "source")
    need_module("pip")
    pip, offline = (sys.executable, "-m", "pip"), ("--no-index", "--no-cache-dir")
    run(*pip, "wheel", *offline, "--no-build-isolation", ".", cwd=source, PYTHONPATH=str(ROOT))
    (wheel,) = source.glob("brighten-1.0-cp311-abi3-linux_*.whl")
    venv.create(tmp_path / "empty")
    python = tmp_path / "empty" / "bin" / "python"
    run(*pip, "--python", python, "install", *offline, wheel, cwd=tmp_path)

    def use(*targets, level="host"):
        return run(python, "-c", USE, *targets, cwd=tmp_path, GPUKERN_CPU=level).split()

    best, *targets = use("cpu", *["spir"] * bool(ctypes.util.find_library("OpenCL")))
    assert targets == ["cpu", "spir", "ptx"]
    if platform.machine() == "x86_64":
        flags = Path("/proc/cpuinfo").read_text().split()
        levels = [
            "x86-64",
            *["x86-64-v3"] * ("avx2" in flags),
            *["x86-64-v4"] * ("avx512vl" in flags),
        ]
        assert best == levels[-1]
        assert [use("cpu", level=level)[0] for level in levels] == levels
        assert use("cpu", level="x86-64-v2")[0] == "x86-64"
