"""The derivatives that an operator gets from its kernels, against PyTorch's own."""

import ctypes
import math

import numpy as np
import pytest

import gpukern as gk
from tests.needs import need_module

torch = need_module("torch")
Tensor = torch.Tensor

from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from tests.torch.operators import matrices, scale_, wave, wave_kernel  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

FLOAT64 = {"dtype": torch.float64}


@gk.torch.op("gpukern_tests::plain_wave")
def plain_wave(x: Tensor, y: Tensor, *, rate: float = 1.5) -> Tensor:
    out = torch.empty_like(x)
    wave_kernel.forall(x.shape)(x, y, rate, out)
    return out


def in_torch(x, y, rate=1.5):
    return (rate * x).sin() * y


def test_gradcheck_and_gradgradcheck_pass_with_no_backward():
    inputs = matrices(2, 2, **FLOAT64)
    assert torch.autograd.gradcheck(
        plain_wave, inputs, check_forward_ad=True, check_batched_grad=False
    )
    assert torch.autograd.gradgradcheck(plain_wave, inputs, check_fwd_over_rev=True)
    torch.library.opcheck(plain_wave, inputs, {"rate": 2.0})


def test_the_result_may_be_changed_in_place_or_checkpointed():
    def gradients(f):
        result = checkpoint(lambda x, y: f(x, y).relu_(), *inputs, use_reentrant=False)
        return torch.autograd.grad(result.sum(), inputs)

    inputs = matrices(2, 2, **FLOAT64)
    assert_close(gradients(plain_wave), gradients(in_torch))


def test_inputs_may_be_overlapping_views_of_one_tensor():
    def gradient(f):
        return torch.autograd.grad((f(x[1:], x[:2]) + f(x[1:], x[1:].detach())).sum(), x)

    x = matrices(3, 2, **FLOAT64)[0].detach().contiguous().requires_grad_()
    assert_close(gradient(plain_wave), gradient(in_torch))


def test_a_gradient_on_a_device_that_copies_the_tensors():
    def gradients(f):
        return torch.autograd.grad(f(*inputs).square().sum(), inputs)

    inputs = matrices(2, 2, **FLOAT64)
    with gk.device("sanitizer"):
        assert_close(gradients(plain_wave), gradients(in_torch))


def jvp_by_x(f):
    return lambda x, y: torch.func.jvp(lambda x: f(x, y), (x,), (y.cos(),))[1]


def summed(f):
    return lambda x, y: f(x, y).square().sum()


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(summed(f), argnums=(0, 1)),
    "vjp": lambda f: lambda x, y: torch.func.vjp(f, x, y)[1](y),
    "jvp": jvp_by_x,
    "jvp of jvp": lambda f: jvp_by_x(jvp_by_x(f)),
    "grad of jvp": lambda f: torch.func.grad(summed(jvp_by_x(f))),
    "hessian": lambda f: torch.func.hessian(summed(f)),
    "vmap of grad": lambda f: (
        lambda x, y: torch.vmap(torch.func.grad(summed(f)), (0, None))(torch.stack((x, -y)), y)
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_torch_func(name):
    x, y = (each.detach() for each in matrices(2, 3, **FLOAT64))
    assert_close(TRANSFORMS[name](plain_wave)(x, y), TRANSFORMS[name](in_torch)(x, y))


def test_a_network_trains_under_torch_compile():
    torch.manual_seed(0)
    x = torch.linspace(-1, 1, 32, **FLOAT64)[:, None]
    start = [0.5 * torch.randn(shape, **FLOAT64) for shape in ((1, 8), (1, 8), (8, 1))]

    def losses(activation, prepare):
        def loss(first, gate, last):
            return (activation(x @ first, 1 + x @ gate) @ last - x * x).square().mean()

        weights = [each.clone().requires_grad_() for each in start]
        step, optimiser, found = prepare(loss), torch.optim.SGD(weights, 0.05), []
        for _ in range(30):
            optimiser.zero_grad()
            found.append(step(*weights))
            found[-1].backward()
            optimiser.step()
        return torch.stack(found).detach()

    found = losses(plain_wave, lambda f: torch.compile(f, backend="aot_eager", fullgraph=True))
    assert_close(found, losses(in_torch, lambda f: f))
    assert found[-1] < found[0] / 5


@gk.kernel
def weigh_kernel(rows, bins, counts, totals):
    i = gk.grid(1)
    gk.atomic.add(counts, bins[i], 1)
    gk.atomic.add(totals, bins[i], math.exp(rows[i, 0]) * rows[i, 1])


def test_a_function_may_mix_launches_views_and_pytorchs_operations():
    @gk.torch.op("gpukern_tests::weigh")
    def weigh(columns: list[Tensor], bins: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor]:
        totals, counts = columns[0].new_zeros(2, 2), bins.new_zeros(2)
        weigh_kernel.forall(bins.shape)(torch.stack(columns).T, bins, counts, totals[:, 1])
        totals[0] += gk.stop_gradient(columns[1][0]) - columns[1][0] + columns[0][0]
        scale_(totals.view(-1), 3.0)
        return plain_wave(totals, totals) * (1 if scale is None else scale), counts

    def expected(a, b):
        totals = torch.stack((a.new_zeros(2), a.new_zeros(2).index_add(0, bins, a.exp() * b)), 1)
        totals[0] += b[0].detach() - b[0] + a[0]
        return in_torch(3 * totals, 3 * totals)

    def two_orders(f):
        first = torch.autograd.grad(f(a, b).sum(), (a, b), create_graph=True)
        return first, torch.autograd.grad((first[0] * first[1]).sum(), (a, b))

    a, b = (each[0] for each in matrices(1, 3, **FLOAT64))
    bins = torch.tensor([1, 0, 1])
    assert_close(two_orders(lambda a, b: weigh([a, b], bins, None)[0]), two_orders(expected))


def test_complex_and_expanded_tensors():
    @gk.kernel
    def kernel(z, out):
        out[gk.grid(1)] = z[gk.grid(1)] ** 2 * abs(z[0])

    @gk.torch.op("gpukern_tests::complex_square")
    def square(z: Tensor) -> Tensor:
        out = z.new_empty(z.shape)
        kernel.forall(z.shape)(z, out)
        return out

    z = torch.tensor([1 + 2j], dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: square(z.expand(2)), z)


def test_a_backward_of_operators_or_of_launches_is_differentiated_again():
    @gk.torch.op("gpukern_tests::opaque_cosine")
    def cosine(x: Tensor) -> Tensor:
        return torch.from_numpy(np.cos(x.detach().numpy()))

    cosine.backward(lambda grad, x: -plain_wave(x, grad, rate=1.0))
    x, y = matrices(2, 3, **FLOAT64)
    assert torch.autograd.gradgradcheck(cosine, x)
    assert_close(torch.func.jvp(cosine, (x,), (y,))[1], -x.sin() * y)
    assert torch.autograd.gradgradcheck(wave, (x, y))


def through_item(x: Tensor) -> Tensor:
    return x * x.sum().item()


def through_numpy(x: Tensor) -> Tensor:
    return torch.from_numpy(2 * x.detach().numpy())


def without_grad(x: Tensor) -> Tensor:
    with torch.no_grad():
        return 2 * x


def into_numpy(x: Tensor) -> Tensor:
    out = np.empty(x.shape)
    wave_kernel.forall(x.shape)(x, x, 1.0, out)
    return torch.from_numpy(out)


def through_a_ufunc(x: Tensor) -> Tensor:
    return torch.as_tensor(gk.vectorize(lambda a: a * a)(x))


def through_a_new_tensor(x: Tensor) -> Tensor:
    return torch.tensor([x[0, 0], x[1, 1]])


def through_an_address(x: Tensor) -> Tensor:
    return x.new_tensor(ctypes.c_double.from_address(x.data_ptr()).value)


WEIGHT = torch.ones(3, dtype=torch.float64, requires_grad=True)


def with_a_global_weight(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    wave_kernel.forall(x.shape)(x, WEIGHT.expand(x.shape), 1.0, out)
    return out


def with_noise(x: Tensor) -> Tensor:
    return x * torch.rand_like(x)


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (through_item, r"(?s)item\(\) would lose a gradient.*x.sum\(\).item\(\).*stop_gradient"),
        (through_numpy, r"detach\(\) would lose a gradient"),
        (without_grad, r"torch.no_grad\(\) would lose a gradient"),
        (into_numpy, "writing to argument 'out' of wave_kernel would lose a gradient"),
        (through_a_ufunc, "the ufunc <lambda> would lose a gradient"),
        (through_a_new_tensor, r"tensor\(\) would lose a gradient"),
        (through_an_address, "handing its address to other code would lose a gradient"),
        (with_a_global_weight, r"a parameter of shape \(3,\) would lose a gradient"),
        (with_noise, "gave another result when it was run again"),
    ],
)
def test_what_would_make_a_gradient_wrong_is_refused(function, message):
    operator = gk.torch.op(f"gpukern_tests::{function.__name__}")(function)
    result = operator(matrices(2, 3, **FLOAT64)[0]).sum()
    with pytest.raises(gk.CompileError, match=message):
        result.backward()


def test_a_global_is_refused_though_no_argument_requires_grad():
    x, weights = torch.ones(2, 3), torch.ones(2, 3, requires_grad=True)

    @gk.torch.op("gpukern_tests::launches_on_a_global")
    def launches(x: Tensor) -> Tensor:
        wave_kernel.forall(x.shape)(x, weights, 1.0, out := torch.empty_like(x))
        return out

    @gk.torch.op("gpukern_tests::multiplies_by_a_global")
    def multiplies(x: Tensor) -> Tensor:
        return x * weights

    with torch.no_grad():
        for _ in range(4):  # The launch gets a native plan.
            assert_close(launches(x), x.sin())
    for operator in launches, multiplies:
        with pytest.raises(gk.CompileError, match=r"(?s)not one of its arguments.*no_grad"):
            operator(x)
    with pytest.raises(gk.CompileError, match="not one of its arguments"):
        torch.compile(lambda x, y: launches(x) * y, backend="aot_eager")(x, weights + 1)


def test_a_global_whose_gradient_is_stopped_is_a_constant():
    @gk.torch.op("gpukern_tests::stopped_global")
    def stopped(x: Tensor) -> Tensor:
        return x * gk.stop_gradient(WEIGHT)

    assert not stopped(WEIGHT.detach()).requires_grad


def test_a_tensor_that_requires_grad_is_not_taken_as_a_float():
    @gk.torch.op("gpukern_tests::scaled_by_a_float")
    def scaled(x: Tensor, scale: float) -> Tensor:
        return x * scale

    with pytest.raises(TypeError, match=r"'scale' of \S+ requires grad"):
        scaled(WEIGHT, scale=WEIGHT[0])
    assert scaled(WEIGHT, 2 * WEIGHT[0].detach()).tolist() == [2, 2, 2]


def one_sided_product(a, b):
    return a * b


@gk.custom_jvp(one_sided_product)
def one_sided_product_jvp(primals, tangents):
    return primals[0] * primals[1], tangents[0] * primals[1]


@gk.kernel(target="cpu")
def one_sided_kernel(a, b, out):
    i = gk.grid(1)
    out[i] = one_sided_product(a[i], b[i])


@gk.torch.op("gpukern_tests::one_sided")
def one_sided(a: Tensor, b: Tensor) -> Tensor:
    out = torch.empty_like(a)
    one_sided_kernel.forall(a.shape)(a, b, out)
    return out


def test_a_rule_whose_mixed_derivatives_may_differ_is_refused_at_second_order():
    a, b = (torch.tensor([x], **FLOAT64, requires_grad=True) for x in (2, 3))
    _, tangent = torch.func.jvp(one_sided, (a, b), (torch.ones_like(a), torch.ones_like(b)))
    da, db = torch.autograd.grad(one_sided(a, b), (a, b), create_graph=True)
    assert (tangent.item(), da.item(), db.item()) == (3, 3, 0)
    # The rule makes d(da)/db one, and d(db)/da zero.
    with pytest.raises(TypeError, match=r"(?s)has its own rule, so its derivative.*gk\.jvp of"):
        torch.autograd.grad(da, b)
