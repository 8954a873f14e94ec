"""Every script in examples/ runs. Each checks its own result."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, target, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
