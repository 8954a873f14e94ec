"""The `simulation` suite's programs in gpukern, its checks, and its count of lines."""

import importlib

import numpy as np
import pytest

import gpukern as gk
from benchmarks import simulations
from benchmarks.simulations.lines import kernel_length
from benchmarks.simulations.spelling import measure
from benchmarks.workloads import WrongResultError

NAMES = (*simulations.PROGRAMS, *simulations.DECOMPOSITIONS)


def quick(name):
    return simulations.build(name, simulations.size_of(name, quick=True))


@pytest.mark.parametrize("name", NAMES)
def test_gpukern_programs_are_right(name):
    case = quick(name)
    program = importlib.import_module(f"benchmarks.simulations.{name}.with_gpukern")
    with gk.device("cpu"):
        step, outputs = program.bind(*case.launch.arguments)
        step()
    case.check([output.numpy() for output in outputs])


@pytest.mark.parametrize("name", simulations.SPELLINGS)
@pytest.mark.parametrize("form", measure.FORMS)
def test_both_spellings_are_right(name, form):
    case = quick(name)
    with gk.device("cpu"):
        measure.kernel(case, form).forall(case.launch.extents)(*case.launch.arguments)
    case.check(case.launch.arguments[-len(case.expected) :])


@pytest.mark.parametrize("name", [*NAMES, *simulations.SPELLINGS])
def test_any_one_untouched_output_fails_the_check(name):
    case = quick(name)
    for index in range(-len(case.expected), 0):
        outputs = list(case.expected)
        outputs[index] = case.launch.arguments[index]
        with pytest.raises(WrongResultError, match="elements differ from NumPy"):
            case.check(outputs)


def test_an_svd_may_have_other_signs_but_not_another_order():
    case = quick("svd")
    u, s, vt = case.expected
    case.check([-u, s, -vt])
    with pytest.raises(WrongResultError, match="elements differ from NumPy"):
        case.check([np.flip(u, 2), np.flip(s, 1), np.flip(vt, 1)])


def test_only_the_statements_of_kernel_code_are_counted():
    source = '''
SIZE = 3

@decorator
def helper(
    a
):
    """A docstring."""
    # A comment.

    return a  # Another.

def bind(x):
    y = x
    def kernel():
        pass
    def step():
        kernel()
'''
    tokens = "def helper ( a ) : return a def kernel ( ) : pass"
    assert kernel_length(source) == (4, len(tokens.split()))
