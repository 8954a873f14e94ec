"""One broken driver must not stop the others from being used, and `gpukern check` must say so."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpukern import check
from gpukern.__main__ import main
from tests.needs import need_module, need_program
from tests.scripts import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux's OpenCL loader is missing")

COMMAND = """
    from gpukern.__main__ import main
    if __name__ == "__main__":
        print("status", main({}))
"""


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    """An environment with the broken driver, and two that cannot even be loaded."""
    need_module("pyopencl")
    folder = tmp_path_factory.mktemp("vendors")
    source, library = Path(__file__).with_name("broken_driver.c"), folder / "broken.so"
    command = [need_program("cc"), "-shared", "-fPIC", "-Wl,-Bsymbolic", source, "-o", library]
    subprocess.run(command, check=True)
    for name, path in {"broken": library, "absent": folder / "absent.so", "text": source}.items():
        (folder / f"{name}.icd").write_text(f"{path}\n")
    # A file of this name keeps gpukern from adding Intel's runtime, if that is installed.
    return {"OCL_ICD_VENDORS": str(folder), "OCL_ICD_FILENAMES": str(folder / "libintelocl.so")}


@pytest.mark.only_on("spir-intel")
@pytest.mark.parametrize("fault", ["listing", "query", "name", "context"])
def test_the_other_opencl_devices_still_work(device, drivers, tmp_path, fault):
    text = """
        @gk.kernel(target="spir")
        def fill(out):
            out[0] = 7

        gk.devices()
        out = np.zeros(1, np.int32)
        fill[1, 1](out)
        print(out, gk.device().target, gk.device("spir").name)
    """
    environment = drivers | {"OCL_ICD_FILENAMES": os.environ["OCL_ICD_FILENAMES"], "FAULT": fault}
    result = run_script(tmp_path, text, COMMAND.format(["devices"]), **environment)
    assert result.stdout.startswith(f"[7] cpu {device.name}\n")
    if fault == "context":
        assert result.stderr.count("passing over spir:0 (Broken GPU), which does not start") == 1
    else:
        assert "of OpenCL, does not answer" in result.stdout


@pytest.mark.parametrize("error", ["OSError('no libfoo')", "RuntimeError('no libfoo')"])
def test_a_package_that_raises_when_imported(tmp_path, error):
    (tmp_path / "pyopencl.py").write_text(f"raise {error}")
    text = "print([device.target for device in gk.devices()][-2:], gk.device().target != 'spir')\n"
    output = run_script(tmp_path, text, COMMAND.format(["devices"])).stdout
    assert output.startswith("['cpu', 'sanitizer'] True\n")
    assert f"No spir device: its driver failed with {error.partition('(')[0]}: no libfoo" in output


def test_the_demo_goes_on_after_a_device_that_does_not_start(drivers, tmp_path):
    picture = tmp_path / "set.png"
    arguments = ["demo", "--device=spir:0", "--device=cpu", f"--picture={picture}"]
    output = run_script(tmp_path, COMMAND.format(arguments), **drivers, FAULT="context").stdout
    assert "FAILED: OpenCL failed while starting Broken GPU" in output
    assert output.count("matches NumPy") == 4
    assert output.endswith("status 1\n")
    assert picture.exists()


ONE_TRIAL = """
    from gpukern.check import TRIALS
    for title in set(TRIALS) - {"messages"}:
        del TRIALS[title]
"""


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("context", "FAILED: OpenCL failed while starting Broken GPU"),
        ("crash", "FAILED: the process was ended by SIGKILL"),
        ("crash-in-listing", "FAILED to list the spir devices: the process was ended by SIGKILL"),
    ],
)
def test_check_reports_the_others_too(drivers, tmp_path, fault, report):
    command = COMMAND.format(["check"])
    output = run_script(tmp_path, ONE_TRIAL, command, **drivers, FAULT=fault).stdout
    assert report in output
    assert "messages: 2 of 2 right" in output.partition("\ncpu:0\n")[2]
    assert output.endswith("status 1\n")


def test_check_gives_up_on_a_device_that_hangs(drivers, monkeypatch, capsys):
    for name, value in (drivers | {"FAULT": "hang"}).items():
        monkeypatch.setenv(name, value)
    assert not check.run(["spir:0"], 3)
    assert "FAILED: no answer came in 3 seconds" in capsys.readouterr().out


@pytest.mark.slow
def test_check_passes_a_sound_device(device, capsys):
    assert main(["check", f"{device.target}:{device.index}"]) == 0
    output = capsys.readouterr().out
    assert "float32: 19 of 19 right" in output
    assert "blocks and warps: 11 of 11 right" in output
    assert f"numpy {need_module('numpy').__version__}" in output


def test_check_reports_a_planted_fault(tmp_path):
    """Code generation that takes `0 - x` for `-x`, as some drivers do."""
    text = """
        from gpukern.check import TRIALS
        from gpukern.ir import Builder, Constant

        op = Builder.op
        def careless(self, name, *operands, **rest):
            if name == "sub" and isinstance(operands[0], Constant) and operands[0].value == 0:
                return op(self, "neg", operands[1])
            return op(self, name, *operands, **rest)

        Builder.op = careless
        for title in set(TRIALS) - {"float32"}:
            del TRIALS[title]
    """
    output = run_script(tmp_path, text, COMMAND.format(["check", "cpu"])).stdout
    assert "WRONG 0 - x: at x = 0.0, y = 0.0 it gave -0.0, not 0.0" in output
    assert "WRONG x + y" not in output
    assert re.search(r"processor: \S+ \S+, with .*(sse2|neon|that name)", output)
    assert output.endswith("status 1\n")


def test_check_lets_no_device_stand_in_for_an_absent_one(monkeypatch, capsys):
    monkeypatch.setenv("GPUKERN_TARGET", "cpu")
    assert main(["check", "cpu:7"]) == 1
    assert "FAILED: there is no device 'cpu:7'" in capsys.readouterr().out
