"""The summary at the end of `ci/test`."""

from tests.summary import summarise


def test_only_what_no_run_has_run_is_skipped():
    gpu, torch = "a GPU for ptx is missing", "the Python module torch is missing"
    skipped = {"a.py::one[ptx]": gpu, "a.py::two[ptx]": gpu, "b.py": "needs numba-cuda"}
    skipped |= {"c.py": torch, "a.py::three": torch, "a.py::four": torch}
    first = {"ran": ["a.py::one[cpu]"], "skipped": skipped | {"a.py::five": "fork is missing"}}
    second = {"ran": ["a.py::one[ptx]", "b.py::six"], "skipped": {"a.py::one[cpu]": "elsewhere"}}
    assert summarise([first, second]).splitlines() == [
        "3 tests ran. These did not:",
        "  1 file and 2 tests, for want of PyTorch. Run TORCH=torch ci/test.",
        "  1 test, for want of an NVIDIA GPU. On such a machine, run ci/gpu.",
        "  1 test: fork is missing",
        "Code for a GPU that is not here ran only on a stand-in for its driver.",
    ]
    assert summarise([second | {"skipped": {}}]) == "2 tests ran. None was skipped."
