"""`gk.torch.op` against PyTorch's own checks, its compiler and its exporter, on the CPU."""

import copy
import functools
import pickle
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpukern as gk
from tests.needs import need_module

torch = need_module("torch")
Tensor = torch.Tensor

from tests.torch.operators import (  # noqa: E402
    Multiples,
    Pair,
    assert_same_with_gradients,
    matrices,
    multiples,
    scale_,
    scale_kernel,
    scaled,
    wave,
)

FLOAT64 = {"dtype": torch.float64}


def compiled(function, backend="aot_eager"):
    return torch.compile(function, backend=backend, fullgraph=True, dynamic=True)


def test_the_schema_comes_from_the_annotations():
    operators = torch.ops.gpukern_tests
    assert str(operators.wave.default._schema) == (
        "gpukern_tests::wave(Tensor x, Tensor y, float rate=1.) -> Tensor"
    )
    assert str(operators.scale_.default._schema).endswith("(Tensor(a0!) x, float factor) -> ()")
    assert (wave.__name__, wave.__doc__) == ("wave", "sin(rate * x) * y")
    assert copy.deepcopy(wave) is pickle.loads(pickle.dumps(wave)) is wave


def test_values_and_gradients():
    x, y = matrices(3, 4, **FLOAT64)
    assert_same_with_gradients(wave, lambda x, y: x.sin() * y, x, y)
    assert torch.autograd.gradcheck(lambda x, y: wave(y=y, x=x, rate=2.5), (x, y))
    assert torch.autograd.gradcheck(lambda x: wave(x, y.detach()), (x,))


def test_opcheck():
    x, y = matrices(3, 4, **FLOAT64)
    torch.library.opcheck(wave, (x, y, 2.0))
    torch.library.opcheck(multiples, (x[0].detach().requires_grad_(),))
    torch.library.opcheck(scale_, (torch.ones(5, **FLOAT64), 2.0))


def test_nested_results():
    x = torch.arange(3, **FLOAT64).requires_grad_()
    result = multiples(x)
    assert (type(result), type(result.pair)) == (Multiples, Pair)
    torch.testing.assert_close((*result.pair, result.rest), (2 * x, 3 * x, (4 * x, (5 * x,))))
    (result.pair.triple + result.rest[1][0]).sum().backward()
    assert x.grad.tolist() == [8] * 3


def test_one_compilation_serves_every_size():
    def model(x, y):
        parts = multiples(wave(x, y, 2.0).flatten())
        return parts.pair.double + parts.rest[1][0]

    fast = compiled(model)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((3, 4), (70, 9), (5, 130)):
            assert_same_with_gradients(
                fast, lambda x, y: 7 * ((2 * x).sin() * y).flatten(), *matrices(*shape, **FLOAT64)
            )


def test_inductor(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    def model(x, y):
        return wave(wave(x, y).T, y.T, 2.0)

    # Nothing here needs Inductor's C++, whose compiler takes most of a minute to probe the CPU.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        x, y = matrices(3, 4, **FLOAT64)
        y = y.detach()
        fast = compiled(model, "inductor")
        assert_same_with_gradients(
            lambda x: fast(x, y), lambda x: ((2 * x.sin() * y).sin() * y).T, x
        )


def test_export_with_a_dynamic_size():
    class Model(torch.nn.Module):
        def forward(self, x):
            return multiples(wave(x, x).sum(1)).pair.triple

    shapes = [{0: torch.export.Dim("rows")}]
    program = torch.export.export(Model(), (torch.ones(3, 4, **FLOAT64),), dynamic_shapes=shapes)
    assert torch.ops.gpukern_tests.wave.default in [node.target for node in program.graph.nodes]
    x = torch.rand(100, 4, **FLOAT64)
    torch.testing.assert_close(program.module()(x), 3 * (x.sin() * x).sum(1))


def test_the_training_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pytorch" / "train.py"))
    assert "the loss fell" in capsys.readouterr().out


def test_the_attention_example(capsys, monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pytorch" / "attention.py"))
    assert "all three gradients are PyTorch's" in capsys.readouterr().out


def test_every_launch_is_skipped_for_shapes_and_only_then():
    tally = np.ones(1)

    @gk.torch.op("gpukern_tests::tallied")
    def tallied(x: Tensor, length: int) -> Tensor:
        scale_kernel[1, 64](tally, 2.0, tally)
        return x.new_zeros(10 // length)

    for _ in range(3):
        tallied(torch.ones(1), 1)
    assert tallied(torch.ones(1, device="meta"), 2).shape == (5,)
    with pytest.raises(ZeroDivisionError):
        tallied(torch.ones(1, device="meta"), 0)
    assert tally[0] == 8
    tallied(torch.ones(1), 1)
    assert tally[0] == 16


def test_writing_in_place():
    def step(x):
        before = x + 1
        scale_(x[1:], 3.0)
        return before + x

    for function in (step, compiled(step)):
        x = torch.ones(3, **FLOAT64)
        assert function(x).tolist() == [3, 5, 5]
        assert x.tolist() == [1, 3, 3]


def test_a_write_that_autograd_cannot_follow_is_refused():
    leaf = torch.ones(3, **FLOAT64, requires_grad=True)
    with pytest.raises(ValueError, match="'x' of gpukern_tests::scale_ requires grad"):
        scale_(leaf, 2.0)
    with pytest.raises(ValueError, match="'x' of gpukern_tests::scale_ requires grad"):
        scale_(factor=2.0, x=leaf + 1)
    with torch.no_grad():
        assert scale_(leaf, 2.0) is None
    assert leaf.tolist() == [2] * 3


def test_an_undeclared_write_is_reported():
    def into(x: Tensor, out: Tensor) -> Tensor:
        scale_kernel[1, 64](x, 2.0, out)
        return x.clone()

    rows = torch.ones(2, 3, **FLOAT64)
    gk.torch.op("gpukern_tests::declared", mutates=["out"])(into)(rows[0], rows[1])
    assert rows[:, 0].tolist() == [1, 2]
    with pytest.raises(RuntimeError, match=r"wrote to its argument 'out', .* mutates="):
        gk.torch.op("gpukern_tests::undeclared")(into)(rows[0].clone(), rows[1])


def test_a_write_in_place_warns_of_an_input_that_requires_grad():
    @gk.torch.op("gpukern_tests::keep", mutates="out")
    def keep(x: Tensor, out: Tensor) -> None:
        out.copy_(x)

    x, out = torch.ones(2, requires_grad=True), torch.zeros(2)
    for call in keep, compiled(keep):
        with pytest.warns(UserWarning, match="'x' of gpukern_tests::keep requires grad"):
            call(x, out.zero_())
        assert out.tolist() == [1, 1]
    with torch.no_grad():
        keep(x, out)


def test_a_gradient_gets_what_it_asks_for():
    @gk.torch.op("gpukern_tests::shifted_exp")
    def shifted_exp(x: Tensor, shift: Tensor | None = None, *, times: int = 1) -> Tensor:
        return (times * x + (0 if shift is None else shift)).exp()

    @shifted_exp.backward
    def gradient(grad, output, times, shift):
        return scaled(grad * output, float(times)), None if shift is None else grad * output

    x, shift = (each[0].detach().requires_grad_() for each in matrices(1, 3, **FLOAT64))
    assert torch.autograd.gradcheck(lambda x, shift: shifted_exp(x, shift, times=3), (x, shift))
    result = shifted_exp(x)
    assert [x.data_ptr() for x in result.grad_fn.saved_tensors if x is not None] == [
        result.data_ptr()
    ]
    assert_same_with_gradients(compiled(shifted_exp), torch.exp, x)


def test_a_gradient_may_return_what_it_was_given():
    @gk.torch.op("gpukern_tests::total")
    def total(a: Tensor, b: Tensor) -> Tensor:
        return a + b

    inputs = matrices(2, 2, **FLOAT64)
    total.backward(lambda grad: (grad, grad))
    torch.library.opcheck(total, inputs)
    assert_same_with_gradients(total, torch.add, *inputs)
    total.backward(lambda grad: grad)
    with pytest.raises(TypeError, match=r"a tensor or None for each of \(a, b\), not \(Tensor\)"):
        total(*inputs).sum().backward()


def test_forward_mode_raises_where_it_would_lose_the_tangents():
    x, y = matrices(3, 4, **FLOAT64)
    with pytest.raises(NotImplementedError, match="wave has no forward-mode derivative"):
        # As an exported program calls it.
        torch.func.jvp(torch.ops.gpukern_tests.wave.default, (x, y), (x, y))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2))
        with pytest.raises(NotImplementedError, match="scale_ has no forward-mode derivative"):
            scale_(dual, 2.0)


def test_a_kernels_error_comes_through():
    with pytest.raises(IndexError, match="out of bounds") as caught:
        wave(torch.ones(3, 4, **FLOAT64), torch.ones(2, 4, **FLOAT64))
    assert caught.value.filename == scale_kernel.__wrapped__.__code__.co_filename


def test_a_postponed_annotation_may_name_a_local_class():
    class Local(NamedTuple):
        only: "Tensor"

    @gk.torch.op("gpukern_tests::local")
    def local(x: "Tensor") -> "Local":
        return Local(x + 1)

    assert local(torch.ones(())).only.item() == 2


class Counted(NamedTuple):
    values: Tensor
    total: int


@dataclass
class Adjusted:
    values: Tensor

    def __post_init__(self):
        self.values = self.values + 1


@dataclass
class Chain:
    rest: "Chain"


def returning(annotation, result=None):
    def function(x: Tensor) -> annotation:
        return result

    return gk.torch.op("gpukern_tests::odd")(function)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (float, "odd is annotated as float; an operator returns a tensor, or tuples"),
        (list[Tensor], r"odd is annotated as list\[torch.Tensor\]"),
        (Tensor | None, "odd is annotated as .*Tensor"),
        (tuple[Tensor, Counted], r"odd\[1\].total is annotated as int"),
        (tuple[Tensor, ...], "must name each of its items"),
        (tuple, "must name each of its items"),
        (Adjusted, "Adjusted must take exactly its fields, and have no __post_init__"),
        (Chain, "odd.rest is a Chain inside another"),
        (None, "returns nothing, so it must name what it writes in mutates="),
        ("Unknown", "annotations of function cannot be read: name 'Unknown' is not defined"),
    ],
)
def test_other_results_are_refused_at_definition(annotation, message):
    with pytest.raises(TypeError, match=message):
        returning(annotation)


def test_a_result_must_match_its_annotation():
    x = torch.ones(1)
    with pytest.raises(TypeError, match=r"odd\[1\] is annotated as Tensor, but is int"):
        returning(tuple[Tensor, Tensor], (x, 1))(x)
    with pytest.raises(TypeError, match="odd is annotated with 2 items, but has 3"):
        returning(tuple[Tensor, Tensor], (x, x, x))(x)


def test_mistakes_in_a_definition():
    def untyped(x) -> Tensor: ...
    def listed(xs: list[Tensor]) -> Tensor: ...

    define = gk.torch.op("gpukern_tests::odd")
    with pytest.raises(TypeError, match="an operator needs a name"):
        gk.torch.op(listed)
    with pytest.raises(ValueError, match="is 'namespace::name', in ASCII, not 'odd'"):
        gk.torch.op("odd")
    with pytest.raises(TypeError, match="a Python function that launches kernels, not Kernel"):
        define(scale_kernel)
    with pytest.raises(TypeError, match="needs a return annotation"):
        define(lambda: None)
    with pytest.raises(TypeError, match="no PyTorch schema: Parameter x must have a type"):
        define(untyped)
    with pytest.raises(ValueError, match="mutates names 'y', which is not a parameter"):
        gk.torch.op("gpukern_tests::odd", mutates="y")(listed)
    with pytest.raises(TypeError, match="cannot have a gradient, as 'xs' is a list of tensors"):
        define(listed).backward(lambda grad: grad)
    with pytest.raises(TypeError, match="asks for 'z', which is not among: x, y, rate, output"):
        wave.backward(lambda grad, z: grad)
    with pytest.raises(TypeError, match="must take the gradient of the result first"):
        wave.backward(lambda: None)
    with pytest.raises(TypeError, match="writes to its arguments, so PyTorch allows it no grad"):
        scale_.backward(lambda grad: grad)
