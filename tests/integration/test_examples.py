"""Every script in examples/ runs. Each checks its own result."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "examples"
PICTURE = FOLDER / "picture.py"
EXAMPLES = sorted(set(FOLDER.glob("*.py")) - {PICTURE})


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, target, capsys, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def show(image, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["example.py", *map(str, arguments)])
    runpy.run_path(str(PICTURE))["show"](np.array(image))


def test_a_picture_shrinks_to_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "3")
    show(np.kron([[0, 1, 0.5], [0, 1, 0.5]], np.ones((3, 2, 2))).T.swapaxes(0, 1), monkeypatch)
    assert capsys.readouterr().out == "@ +\n"


def test_a_terminal_gets_colours(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show([[(1, 0, 0)], [(0, 0, 1)]], monkeypatch)
    assert capsys.readouterr().out == "\x1b[38;2;255;0;0m\x1b[48;2;0;0;255m▀\x1b[0m\n"


def test_a_picture_is_saved_if_a_file_is_named(tmp_path, monkeypatch):
    from PIL import Image

    show([[(1, 0, 2), (0, -1, 0.2)]], monkeypatch, tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as image:
        assert np.asarray(image).tolist() == [[[255, 0, 255], [0, 0, 51]]]
