"""PyTorch on an NVIDIA GPU: its streams and graphs, bfloat16, and operators under its compiler."""

import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import entry
from tests.needs import need_module

torch = need_module("torch")

from tests.torch.operators import (  # noqa: E402
    assert_same_with_gradients,
    matrices,
    multiples,
    scale_,
    scale_kernel,
    wave,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.only_on("ptx"),
    pytest.mark.slow,
    pytest.mark.usefixtures("cuda"),
]

CYCLES = 200_000_000
"""A delay on the GPU, which outlasts by far what the host does meanwhile."""


@pytest.fixture
def cuda(target):
    if not torch.cuda.is_available():
        pytest.skip("a CUDA build of PyTorch is missing")
    yield
    torch.cuda.synchronize()


def new_kernel():
    """One that the native launcher has no plan for, so that its first launches go by Python."""
    return gk.kernel(scale_kernel.__wrapped__)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_strided_tensors_are_used_in_place(dtype):
    options = {"dtype": getattr(torch, dtype), "device": "cuda"}
    x, kernel = torch.arange(64, **options)[1::2], new_kernel()
    for shift in (0, 1, 2, 0):
        whole, expected = torch.zeros(96, **options), torch.zeros(96, **options)
        kernel[1, 32](x, 2.0, whole[shift::3])
        expected[shift::3] = 2 * x
        assert torch.equal(whole, expected)
        assert whole._version == 1


def test_the_tensors_device_wins_over_the_current_one():
    x, out = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    with gk.device("cpu"):
        new_kernel()[1, 32](x, 2.0, out)
    assert out.tolist() == [2] * 4


def test_tensors_on_two_devices_are_refused():
    x, kernel = torch.ones(4, device="cuda"), new_kernel()
    for _ in range(3):
        kernel[1, 32](x, 2.0, torch.empty_like(x))
    with pytest.raises(ValueError, match=r"two devices: 'x' is on .* and 'out' on the CPU"):
        kernel[1, 32](x, 2.0, torch.zeros(4))


def test_launches_go_on_the_current_stream():
    x, out, kernel = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda"), new_kernel()
    kernel[1, 32](x, 2.0, out)
    with mock.patch.object(entry, "launch", wraps=entry.launch) as python:
        for value in range(1, 5):
            torch.cuda.synchronize()
            python.reset_mock()
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(CYCLES)
                x.fill_(value)
                kernel[1, 32](x, 2.0, out)
                assert out.tolist() == [2 * value] * 4
        assert not python.called


def test_a_named_stream_is_ordered_against_the_current_one():
    x, out, kernel = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda"), new_kernel()
    other = torch.cuda.Stream()
    for value in range(1, 4):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(CYCLES)
            x.fill_(value)
            kernel[1, 32, other](x, 2.0, out)
            assert out.tolist() == [2 * value] * 4


def test_other_arrays_are_ordered_against_the_current_stream():
    x, out, kernel = torch.zeros(4, device="cuda"), gk.zeros(4, np.float32), new_kernel()
    for value in range(1, 4):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(CYCLES)
            x.fill_(value)
            kernel[1, 32](x, 2.0, out)
        assert out.numpy().tolist() == [2 * value] * 4


@pytest.mark.parametrize("earlier_launches", [1, 3])
def test_a_graph_captures_launches(earlier_launches):
    x, out, kernel = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda"), new_kernel()
    for _ in range(earlier_launches):
        kernel[1, 32](x, 2.0, out)
        scale_(out, 3.0)
    x.fill_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[1, 32](x, 2.0, out)
        scale_(out, 3.0)
    assert out.tolist() == [0] * 4
    for value in (1, 5):
        x.fill_(value)
        graph.replay()
        assert out.tolist() == [6 * value] * 4


def test_opcheck_and_gradcheck():
    x, y = matrices(3, 4, dtype=torch.float64, device="cuda")
    assert torch.autograd.gradcheck(wave, (x, y))
    torch.library.opcheck(wave, (x, y, 2.0))
    torch.library.opcheck(scale_, (torch.ones(5, device="cuda"), 2.0))


def test_an_operator_in_bfloat16():
    x, y = matrices(33, 65, dtype=torch.bfloat16, device="cuda")
    result = wave(x, y)
    assert result.dtype is torch.bfloat16
    torch.testing.assert_close(result.float(), x.float().sin() * y.float(), rtol=2**-6, atol=0)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compilation_serves_every_size(backend):
    torch.compiler.reset()

    def model(x, y):
        return multiples(wave(x + 1, y, 2.0).flatten()).pair.triple

    def reference(x, y):
        return 3 * ((2 * (x + 1)).sin() * y).flatten()

    need_module("torch._inductor.config")
    fast = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        torch._inductor.config.patch(compile_threads=1),
    ):
        for shape in ((3, 4), (70, 9)):
            inputs = matrices(*shape, dtype=torch.float64, device="cuda")
            assert_same_with_gradients(fast, reference, *inputs)


def test_the_training_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pytorch" / "train.py"))
    assert "on cuda, the loss fell" in capsys.readouterr().out


def test_the_attention_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pytorch" / "attention.py"))
    assert "on cuda, the result and all three gradients" in capsys.readouterr().out
