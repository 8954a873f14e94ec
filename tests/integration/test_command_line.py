"""The `gpukern` command."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import gpukern as gk
from gpukern import demo
from gpukern.__main__ import main


def test_devices_lists_each_device_and_explains_each_absence(capsys):
    assert main(["devices"]) == 0
    output = capsys.readouterr().out
    present = {device.target for device in gk.devices()}
    assert "cpu" in present
    for target in ("cpu", "spir", "ptx", "amdgpu"):
        assert (f"{target}:0" if target in present else f"No {target} device: ") in output


@pytest.mark.slow
def test_demo(device, tmp_path, capsys):
    path, name = tmp_path / "set.png", f"{device.target}:{device.index}"
    assert main(["demo", "--device", name, "--picture", str(path)]) == 0
    assert capsys.readouterr().out.count("matches NumPy") == 4
    picture = np.asarray(Image.open(path))
    assert picture.shape == (720, 960, 3)
    assert picture[0, 0].any()
    assert not picture[360, 675].any(), "the origin is in the set"


def test_the_demo_notices_a_wrong_result(monkeypatch, tmp_path, capsys):
    right = demo.problems()[-1]
    wrong = dataclasses.replace(right, in_numpy=lambda *inputs: right.in_numpy(*inputs) + 1)
    monkeypatch.setattr(demo, "problems", lambda: [wrong])
    assert main(["demo", "--device", "cpu", "--picture", str(tmp_path / "set.png")]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_an_unknown_device_is_reported_without_a_traceback(capsys):
    assert main(["demo", "--device", "abacus"]) == 1
    assert "abacus" in capsys.readouterr().err
