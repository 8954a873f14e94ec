"""What several runs of pytest have left untested between them: python -m tests.summary FILE.

Each run adds a line to the file, through `--outcomes`.
"""

import json
import re
import sys
import textwrap
from collections import Counter
from pathlib import Path

NEEDS_GPU, INAPPLICABLE, ELSEWHERE = "without a GPU", "not applicable", "for another run"
_CATEGORIES = {
    r"a GPU for \w+ is missing": NEEDS_GPU,
    r"the device (has no|lacks)|needs NumPy before": INAPPLICABLE,
    r"a stand-in driver is missing|a run without the stand-in": ELSEWHERE,
}
_REMEDIES = {
    r"GPU for ptx|CUDA build of PyTorch": ("an NVIDIA GPU", "On such a machine, run ci/gpu."),
    r"GPU for amdgpu": ("an AMD GPU", "With one and the rocm extra: pytest --targets=amdgpu."),
    r"\btorch\b": ("PyTorch", "Run TORCH=torch ci/test."),
    r"(?i)\bjax\b": ("JAX", "Install the jax extra into .venv-test."),
    r"PoCL|pocl|OpenCL loader|ocml|the program": (
        "OpenCL drivers and tools that pip cannot install",
        "On Debian, with micromamba, .ci/run installs them.",
    ),
    r"stand-in driver": ("the stand-in GPU drivers", "They run only on Linux on x86-64."),
}


def reason_of(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def category_of(reason):
    """What pytest counts a test as, in the place of "skipped"."""
    return next((name for pattern, name in _CATEGORIES.items() if re.match(pattern, reason)), None)


def record(path, stats):
    """Adds a run's outcomes to a file. `stats` are pytest's reports, by their category."""
    ran = [each.nodeid for name in ("passed", "failed", "xfailed") for each in stats.get(name, ())]
    names = "skipped", NEEDS_GPU, ELSEWHERE
    skipped = {each.nodeid: reason_of(each) for name in names for each in stats.get(name, ())}
    with Path(path).open("a") as file:
        print(json.dumps({"ran": ran, "skipped": skipped}), file=file)


def summarise(runs):
    """A test counts as skipped only if no run has run it. So does a file that was skipped whole."""
    ran = {name for run in runs for name in run["ran"]}
    files, functions = ({name.partition(mark)[0] for name in ran} for mark in ("::", "["))
    skipped = {name: reason for run in runs for name, reason in run["skipped"].items()}
    groups = {}
    for name, reason in skipped.items():
        is_elsewhere = category_of(reason) == ELSEWHERE and name.partition("[")[0] in functions
        if not (name in ran or name in files or is_elsewhere):
            found = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, reason))
            unit = "test" if "::" in name else "file"
            groups.setdefault(next(found, (reason, "")), Counter())[unit] += 1
    lines = [f"{len(ran):,} tests ran." + (" These did not:" if groups else " None was skipped.")]
    for (need, remedy), counts in sorted(groups.items(), key=lambda item: -item[1].total()):
        amount = " and ".join(f"{n:,} {unit}{'s' * (n > 1)}" for unit, n in counts.items())
        text = f"{amount}, for want of {need}. {remedy}" if remedy else f"{amount}: {need}"
        lines.append(textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    "))
    if any(name in ran and category_of(why) == NEEDS_GPU for name, why in skipped.items()):
        lines.append("Code for a GPU that is not here ran only on a stand-in for its driver.")
    return "\n".join(lines)


if __name__ == "__main__":
    print(summarise([*map(json.loads, Path(sys.argv[1]).read_text().splitlines())]))
