"""Runs a test's program in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gpukern

PRELUDE = "import os, sys\nimport numpy as np\nimport gpukern as gk\n"


def run_script(folder, *sources, name="script.py", **environment):
    path = folder / name
    path.write_text(PRELUDE + "".join(map(textwrap.dedent, sources)))
    package = str(Path(gpukern.__file__).parents[1])
    result = subprocess.run(
        [sys.executable, path],
        env={**os.environ, "PYTHONPATH": package, **environment},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result
