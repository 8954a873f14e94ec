"""The one runner of passes: it verifies and prints, and every pass that it runs has a test."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern import pipeline, targets
from gpukern.errors import InternalError
from gpukern.ir import format_function, verify
from gpukern.passes import promote
from gpukern.passes.editing import edit
from gpukern.passes.runner import pass_name, run_pass
from tests.ir.parser import parse

ARCHITECTURES = {
    "cpu": [None],
    "ptx": [None],
    "amdgpu": [None],
    "spir": ["opencl-c,cpu,intel", "opencl-c,cpu,pocl", "opencl-c,mesa"],
}
TABLE = np.arange(4, dtype=np.float32)


def half(x):
    return x / 2


def busy(a, indices, n):
    tile, t = gk.shared.array(64, np.float32), gk.threadIdx.x
    tile[t] = half(a[indices[t], 0]) + TABLE[t % 4]
    gk.syncthreads()
    for k in range(n, t, -2):
        if tile[k % 64] > 1:
            print("round", k)
            break
        gk.atomic.max(a, (t, 1), gk.warp.sum(a[1:][t, 0]))


def printed_stages(target, arch, monkeypatch, capsys):
    """Each pass that ran, with the IR that it printed."""
    monkeypatch.setenv("GPUKERN_PRINT_PASSES", "1")
    arguments = np.zeros((100, 2), np.float32), np.zeros(64, np.int32), 5
    gk.kernel(cache=False)(busy).compile(*arguments, target=target, arch=arch, block=64)
    return re.findall(r"(?ms)^# (\w+): [^\n]*\n(.*?)\n?(?=^# |\Z)", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("name", "arch"), [(name, arch) for name, each in ARCHITECTURES.items() for arch in each]
)
def test_what_each_pass_prints_can_be_read_back(name, arch, monkeypatch, capsys):
    stages = printed_stages(name, arch, monkeypatch, capsys)
    codegen = targets.codegen(name)
    own = [pass_name(step) for step in codegen.passes(codegen.resolve_arch(arch))]
    assert [step for step, _ in stages[-len(own) :]] == own
    texts = [text for _, text in stages if text]
    assert 0 < len(texts) < len(stages)
    for text in texts:
        verify(function := parse(text))
        assert format_function(function) == text


def test_a_pass_that_breaks_the_ir_is_named(monkeypatch):
    def repeat_everything(function):
        return edit(function, lambda statement: [statement, statement])

    monkeypatch.setenv("GPUKERN_VERIFY_IR", "1")
    with pytest.raises(InternalError, match="defined twice") as caught:
        run_pass(repeat_everything, parse("def f():\n    %t: int64 = lane"))
    assert "after the pass repeat_everything" in caught.value.__notes__


def test_every_pass_is_tested_as_ir_before_and_after():
    names = set(
        re.findall(r"run_pass\(\s*(\w+),", inspect.getsource(pipeline) + inspect.getsource(promote))
    ) - {"step"}
    assert {"inline", "decompose"} <= names
    for name, architectures in ARCHITECTURES.items():
        codegen = targets.codegen(name)
        for arch in architectures:
            names.update(map(pass_name, codegen.passes(codegen.resolve_arch(arch))))
    here = Path(__file__).parent
    files = [*here.glob("test_*.py"), *here.parent.glob("targets/*/test_passes.py")]
    text = "".join(file.read_text() for file in files)
    assert [name for name in sorted(names) if f"def test_{name}_" not in text] == []
