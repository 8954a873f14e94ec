"""The architecture page says what the compiler does."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np

import gpukern as gk
from gpukern import pipeline
from gpukern.passes import promote

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")


def section(title):
    return PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]


def first_column(title):
    """The names in the first column of a section's table."""
    cells = re.findall(r"(?m)^\| (.*?) \|", section(title))
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


def test_the_walk_shows_what_the_compiler_prints(tmp_path, monkeypatch, capsys):
    source, *listings = re.findall(
        r"(?s)```\w*\n(.*?)```", section("One kernel from source to launch")
    )
    (script := tmp_path / "walk.py").write_text(source, encoding="utf-8")
    a, b = np.arange(1000, dtype=np.float32), np.zeros(1000, np.float32)
    monkeypatch.setenv("GPUKERN_PRINT_PASSES", "1")
    with gk.device("cpu"):
        scale = runpy.run_path(str(script), {"gk": gk, "a": a, "b": b})["scale"]
    printed = dict(
        re.findall(r"(?ms)^# (\w+): [^\n]*ms\n(.*?)\n(?=^# |\Z)", capsys.readouterr().err)
    )

    np.testing.assert_array_equal(b, 2 * a)
    typed = scale.compile(a, b, target="sanitizer").ir
    assert listings == [
        typed,
        *(printed[x] for x in ("resolve_positions", "narrow", "choose_axes")),
    ]


def test_the_page_lists_the_passes_that_the_pipeline_runs():
    run = set(
        re.findall(r"run_pass\(\s*(\w+),", inspect.getsource(pipeline) + inspect.getsource(promote))
    )
    listed = first_column("Passes")
    only_for_library_code, only_in_targets = (
        {"unfuse_polynomials"},
        {"expand_global_ids", "expand_counters"},
    )
    assert listed == (run - {"step"} - only_for_library_code) | only_in_targets


def test_the_page_names_every_part_of_the_package():
    package = Path(gk.__file__).parent
    parts = {path.stem for path in package.glob("*.py")} - {"__init__"}
    parts |= {path.parent.name for path in package.glob("*/__init__.py")}
    assert parts == first_column("Layers")
