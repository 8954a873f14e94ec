"""The kernels that fusion generates: their listings, their errors, and the disk cache."""

import numpy as np
import pytest

import gpukern as gk
from tests.fusing import agree, normal
from tests.scripts import run_script


def test_the_listing_of_a_kernel():
    centre = gk.fuse(lambda x: (x - x.max(axis=1, keepdims=True)) ** 2)
    [kernel] = centre.explain(np.ones((4, 8), np.float32)).kernels
    assert kernel.source.splitlines() == [
        "def fused(n0, n1, a0, a1):",
        "    for i0 in range(n0):",
        "        v2 = np.float32(-np.inf)",
        "        for i1 in range(n1):",
        "            v1 = a1[i0, i1]",
        "            v2 = np.maximum(v2, v1)",
        "        for i1 in range(n1):",
        "            v3 = a1[i0, i1]",
        "            v4 = np.float32(np.subtract(v3, v2))",
        "            v5 = np.float32(np.power(v4, 2))",
        "            a0[i0, i1] = v5",
    ]


def test_a_failure_quotes_the_operation():
    with pytest.raises(ValueError, match="negative integer powers") as caught:
        gk.fuse(target="cpu")(lambda x, y: (x + x) ** y)(np.int64([2, 3]), np.int64([1, -1]))
    place, line, carets = caught.value.__notes__[0].splitlines()[:3]
    assert place.endswith("in fused")
    assert line[carets.index("^") : len(carets)] == "np.int64(np.power(v2, v3))"


def test_a_ufunc_that_always_raises():
    @gk.vectorize(["(float64, float64)(float64)"])
    def refuse(x):
        raise ValueError("not this one")

    with pytest.raises(ValueError, match="not this one"):
        gk.fuse(lambda x: refuse(x)[1] + x)(np.ones(3))


SCRIPT = """
GAIN = int(os.environ["GAIN"])
gained = gk.vectorize(lambda x: GAIN * x)
if GAIN:
    function = lambda x: gained(x).sum(1)
else:
    function = lambda x: np.where(x > 0, x // 2, x**2).sum(1) + np.exp(x * 0).sum(1)
print(gk.fuse(function, target="cpu")(np.full((1, 40), 4))[0])
print(*(f"gpukern.{name}" in sys.modules for name in ("frontend", "pipeline")))
"""


@pytest.fixture
def run(tmp_path):
    cache = str(tmp_path / "cache")
    return lambda gain: run_script(
        tmp_path, SCRIPT, GAIN=gain, GPUKERN_CACHE_DIR=cache
    ).stdout.split()


def test_a_new_process_finds_the_kernel_without_the_compiler(run):
    assert run("0") == ["120.0", "True", "True"]
    assert run("0") == ["120.0", "False", "False"]


def test_the_cache_notices_what_a_fused_ufunc_reads(run):
    """The ufunc needs the front end to choose its types."""
    assert run("2") == ["320", "True", "True"]
    assert run("3") == ["480", "True", "True"]
    assert run("2") == ["320", "True", "False"]


def test_six_axes_that_do_not_merge_take_one_kernel(target):
    x = np.arange(3**6, dtype=np.float32).reshape((3,) * 6)
    function = gk.fuse(lambda x, y: x + y.T)
    on_device = gk.to_device(x)
    np.testing.assert_array_equal(function(on_device, on_device).numpy(), x + x.T)
    np.testing.assert_array_equal(on_device.T.copy().numpy(), x.T)
    assert len(function.explain(x, x).kernels) == 1


def test_a_result_that_a_reduction_passes_is_stored_once_and_in_its_loop(on_cpu):
    def relax(u):
        new = (u[2:] + u[:-2]) / 2
        change = np.abs(new - u[1:-1]).max()
        u[1:-1] = new
        return new, change

    assert agree(relax, normal(300)) == 2
    source = gk.fuse(relax).explain(normal(300)).kernels[0].source
    assert (source.count("for "), source.count("np.divide"), source.count("[i0] = ")) == (1, 1, 1)
