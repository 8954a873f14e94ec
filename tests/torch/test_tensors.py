"""PyTorch's CPU tensors as kernel arguments, through Python and through the native launcher."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from gpukern.jit import devices, entry
from tests.needs import need_module

torch = need_module("torch")


@gk.kernel
def copy(source, out):
    i = gk.grid(1)
    out[i] = source[i]


@gk.kernel
def add(a, b, out):
    i, j = gk.grid(2)
    out[i, j] = a[i, j] + b[i, j]


@pytest.fixture
def python_launches():
    with mock.patch.object(entry, "launch", wraps=entry.launch) as spy:
        yield spy


def warm(source, out):
    """Leaves the native launcher with a plan, which must then refuse what Python refuses."""
    for _ in range(3):
        copy.forall(4)(source, out)


def test_importing_gpukern_does_not_import_torch():
    program = "import inspect, sys, gpukern; from gpukern import *; inspect.getmembers(gpukern)\n"
    program += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_any_strides(target):
    numbers = torch.arange(96.0).reshape(8, 12)
    for a, b in [
        (numbers[:4, :3], numbers[4:, 5:8]),
        (numbers.T[1:5, ::3], numbers[0, :3].expand(4, 3)),
    ]:
        for shift in range(3):
            whole, expected = torch.zeros(9, 9), torch.zeros(9, 9)
            add.forall(a.shape)(a, b, whole[1::2, shift::3])
            expected[1::2, shift::3] = a + b
            assert torch.equal(whole, expected)


def test_every_dtype():
    names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 "
    dtypes = [getattr(torch, name) for name in f"{names} float64 complex64 complex128".split()]

    @gk.kernel
    def widen(sources, out):
        row = 0
        for source in sources:
            out[row, gk.grid(1)] = source[gk.grid(1)]
            row += 1

    sources = tuple(torch.tensor([0, 9, 100, 9, -3]).to(dtype)[::2] for dtype in dtypes)
    for _ in range(3):
        out = torch.zeros(len(dtypes), 3, dtype=torch.complex128)
        widen.forall(3)(sources, out)
        assert out.tolist() == [[complex(x) for x in source.tolist()] for source in sources]


def test_tensors_of_no_dimensions_and_of_no_elements():
    @gk.kernel
    def count(items, out):
        out[()] += items.size + 1

    out = torch.tensor(0)
    for size in (5, 5, 5, 0, 0):
        count[1, 1](torch.ones(size), out)
    assert out.item() == 20


class Subclass(torch.Tensor):
    """The launcher asks its methods, where it reads PyTorch's own classes through DLPack."""


@pytest.mark.parametrize(
    "wrap", [torch.Tensor.detach, torch.nn.Parameter, lambda x: x.as_subclass(Subclass)]
)
def test_the_native_launcher_takes_tensors_and_their_sizes(wrap, python_launches):
    out = wrap(torch.zeros(4))
    with torch.no_grad():
        warm(torch.ones(4), out)
        python_launches.reset_mock()
        version = out._version
        copy.forall(out.shape)(torch.arange(9.0)[5:], out)
    assert not python_launches.called
    assert out.tolist() == [5, 6, 7, 8]
    assert out._version == version + 1


def test_a_warm_launch_tells_apart_types_of_one_size():
    out = torch.zeros(4)
    for dtypes in [(torch.float16, torch.bfloat16, torch.int16), (torch.bool, torch.uint8)]:
        for dtype in dtypes:
            source = torch.tensor([0, 1, 2, 3, 4, 5, 6, 7]).to(dtype)[1::2]
            warm(source, out)
            assert out.tolist() == source.tolist()
    with pytest.raises(TypeError, match=r"kernels do not support torch\.uint4"):
        copy.forall(4)(source.view(torch.uint4), out)


def test_only_a_written_tensor_gets_a_new_version():
    source, whole = torch.ones(4), torch.zeros(8)
    kernel = gk.kernel(copy.__wrapped__)
    for launches in range(1, 5):
        kernel.forall(4)(source, whole[4:])
        assert (source._version, whole._version) == (0, launches)


def test_autograd_notices_a_write_to_what_it_saved():
    result = torch.ones(4, requires_grad=True).exp()
    with torch.no_grad():
        copy.forall(4)(torch.zeros(4), result)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("part", [lambda o: o, lambda o: o[4:], lambda o: o.view(2, 4).unbind()[1]])
def test_the_history_of_a_written_tensor_gives_no_gradient(part):
    warm(torch.ones(4), torch.zeros(4))
    x = torch.ones(8, requires_grad=True)
    o = x * 5
    earlier, written = o + 1, part(o)
    copy.forall(4)(torch.zeros(4), written)
    with pytest.raises(RuntimeError, match=r"'out' of copy was written by a kernel.*@gk.torch.op"):
        o.sum().backward()
    earlier.sum().backward()
    assert x.grad.tolist() == [5] * 8


def test_a_leaf_that_requires_grad_is_read_but_not_written():
    leaf, out = torch.ones(4, requires_grad=True), torch.zeros(4)
    warm(leaf.detach(), out)
    with torch.no_grad():
        warm(leaf, out)
    warm(leaf, out.int())
    with pytest.warns(UserWarning, match="of copy requires grad, and the gradient stops") as caught:
        warm(leaf, out.zero_())
    assert caught[0].filename == __file__
    assert out.tolist() == [1] * 4
    for written in (leaf, leaf[:]):
        with pytest.raises(ValueError, match="'out' of copy is a leaf that requires grad"):
            copy.forall(4)(torch.zeros(4), written)
    assert (leaf.tolist(), leaf._version) == ([1] * 4, 0)


def test_inference_mode():
    with torch.inference_mode():
        out = torch.zeros(4)
        warm(torch.ones(4), out)
    assert out.tolist() == [1] * 4


def test_lazy_negation_and_conjugation_are_refused():
    z = torch.full((4,), 1 + 2j)
    warm(z, torch.empty_like(z))
    with pytest.raises(ValueError, match=r"'source' of copy: .* pass x.resolve_conj\(\)"):
        copy.forall(4)(z.conj(), torch.empty_like(z))
    warm(z.imag, torch.empty(4))
    with pytest.raises(ValueError, match=r"'source' of copy: .* pass x.resolve_neg\(\)"):
        copy.forall(4)(z.conj().imag, torch.empty(4))


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to("meta"), "has no memory of its own; .* @gk.torch.op"),
        (lambda x: torch._subclasses.FakeTensorMode().from_tensor(x), "FakeTensor has no memory"),
        (lambda x: torch._efficientzerotensor(4), "has no memory of its own"),
        (lambda x: freed(torch.ones(8)[4:]), "has no memory of its own"),
        (lambda x: x.to_sparse(), "a sparse or nested tensor has no strides"),
        (lambda x: torch.nested.as_nested_tensor(list(x)), "a sparse or nested tensor"),
        (lambda x: x.to(torch.float8_e5m2), "kernels do not support torch.float8_e5m2"),
    ],
)
def test_tensors_that_are_not_plain_memory_are_refused(make, message):
    warm(torch.ones(4), torch.zeros(4))
    with pytest.raises(TypeError, match=f"'source' of copy: .*{message}"):
        copy.forall(4)(make(torch.ones(4)), torch.zeros(4))


def test_a_launch_under_vmap_is_refused():
    warm(torch.ones(4), torch.zeros(4))
    with pytest.raises(TypeError, match="has no memory of its own"):
        torch.vmap(lambda row: copy.forall(4)(row, torch.zeros(4)))(torch.ones(2, 4))


def test_a_bare_launch_runs_between_the_graphs_of_torch_compile():
    kernel = gk.kernel(copy.__wrapped__)

    @torch.compile(backend="aot_eager")
    def shifted(x):
        out = torch.empty_like(x)
        kernel.forall(x.shape)(x + 1, out)
        return out + 1

    for size in (4, 4, 4, 9):
        assert shifted(torch.ones(size)).tolist() == [3] * size


@pytest.mark.parametrize(
    "configure", [lambda kernel: kernel[1, 4], lambda kernel: kernel.forall(4)]
)
def test_a_bare_launch_in_a_full_graph_is_told_of_operators(configure):
    kernel = gk.kernel(copy.__wrapped__)

    def copied(x):
        out = torch.empty_like(x)
        configure(kernel)(x, out)
        return out

    for _ in range(2):  # before the native launcher has taken over, and after
        torch.compiler.reset()
        with pytest.raises(
            RuntimeError, match=r"move it into a function decorated with @gk\.torch"
        ):
            torch.compile(copied, backend="eager", fullgraph=True)(torch.ones(4))
        for _ in range(3):
            copied(torch.ones(4))


def test_a_tensor_stays_on_the_cpu_unless_a_device_is_chosen(monkeypatch):
    monkeypatch.setattr(devices, "_best", lambda: gk.device("sanitizer"))

    @gk.kernel
    def race(out):
        out[0] = gk.grid(1)

    race[1, 2](torch.zeros(1))
    with pytest.raises(gk.SanitizerError, match="race"):
        race[1, 2](np.zeros(1, np.float32))
    with gk.device("sanitizer"), pytest.raises(gk.SanitizerError, match="race"):
        race[1, 2](torch.zeros(1))
