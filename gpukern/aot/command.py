"""`gpukern build`: finds the modules that a Python file describes."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from gpukern.aot.module import Module


def find_modules(script: Path) -> list[Module]:
    """Those among the file's globals. As in a script, it may import the files beside it."""
    folder = str(script.resolve().parent)
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(str(script), run_name=script.stem)
    finally:
        sys.path.remove(folder)
    modules = list(dict.fromkeys(each for each in names.values() if isinstance(each, Module)))
    if not modules:
        raise ValueError(f"{script} makes no gk.aot.Module, or keeps none in a global")
    return modules
