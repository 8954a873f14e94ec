"""The `gradients` suite's programs and adjoints are right, and its check can fail."""

import pytest

import gpukern as gk
from benchmarks.gradients import by_hand, problems, with_gpukern
from benchmarks.workloads import WrongResultError


def differentiate(version, name, device):
    problem = problems.build(name, quick=True)
    with gk.device(device):
        loss, gradients = version.bind(name, problem)[1]()
    return problem, loss.item(), [each.numpy() for each in gradients]


@pytest.mark.parametrize("name", [name for name in problems.NAMES if name != "mpm"])
def test_derived_gradients_are_right(name):
    """MPM, which is slow to compile, is left to the suite."""
    problem, loss, gradients = differentiate(with_gpukern, name, "cpu")
    problem.check(loss, gradients)


@pytest.mark.parametrize("name", ["nbody", "matmul", "layer_norm"])
def test_an_adjoint_by_hand_passes_and_fails_if_any_part_is_off(name):
    problem, loss, gradients = differentiate(by_hand, name, "sanitizer")
    problem.check(loss, gradients)
    with pytest.raises(WrongResultError, match="the loss is"):
        problem.check(loss + 0.01 * problem.loss_scale, gradients)
    for k, gradient in enumerate(gradients):
        with pytest.raises(WrongResultError, match=f"the gradient of argument {k} gives a slope"):
            problem.check(loss, [*gradients[:k], 1.05 * gradient, *gradients[k + 1 :]])
