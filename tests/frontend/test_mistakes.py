"""The mistakes most likely in a first kernel: each names its cause, its line and a way out."""

import linecache
import math
import random
import time
import traceback
from typing import NamedTuple

import numpy as np
import pytest

import gpukern as gk
from gpukern import frontend

WEIGHTS = [0.25, 0.5, 0.25]
TABLE = np.arange(4.0)
COUNT = 0
MISTAKES = []


class Point(NamedTuple):
    x: float
    y: float


class Particle:
    pass


def mistake(*phrases):
    """The kernel's faulty line ends in `# here`, and its error has all the phrases."""

    def register(function):
        MISTAKES.append(pytest.param(function, phrases, id=function.__name__))
        return function

    return register


def refusal(function):
    arguments = np.zeros(8, np.float32), np.zeros((4, 4), np.int32), 3
    with pytest.raises(gk.CompileError) as caught:
        gk.kernel(target="sanitizer")(function)[1, 1](*arguments)
    return caught.value


@gk.kernel
def another_kernel(a):
    a[0] = 1


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)  # here


def sign(x):  # here
    if x > 0:
        return 1
    if x < 0:
        return -1


@mistake("gk.zeros() allocates an array", "np.zeros(shape, dtype)")
def allocating(a, m, n):
    a[0] = gk.zeros(3)[0]  # here


@mistake("kernels cannot call np.linalg.pinv()")
def a_function_of_a_subpackage(a, m, n):
    a[0] = np.linalg.pinv(m)  # here


@mistake("kernels cannot call np.add.reduce()")
def a_method_of_a_ufunc(a, m, n):
    a[0] = np.add.reduce(a)  # here


@mistake("'-' is not defined for a Point and a Point", "p[0] - q[0]", "define __sub__ in the class")
def subtracting_named_tuples(a, m, n):
    a[0] = (Point(n, 1) - Point(2, 3)).x  # here


class Scalable(Point):
    def __rmul__(self, k):
        return Scalable(k * self.x, k * self.y)

    def __sub__(self, other):
        return NotImplemented


@mistake("NumPy makes an array of the Scalable", "__array_ufunc__ = None")
def a_numpy_scalar_on_the_left_of_a_class(a, m, n):
    a[0] = (a[1] * Scalable(2, 3)).x  # here


@mistake("'-' is not defined for a Scalable and a Python int", "returned NotImplemented")
def an_operator_that_declines(a, m, n):
    a[0] = (Scalable(2, 3) - n).x  # here


@mistake("may be a Point or a Scalable", "Make both of one class")
def choosing_between_classes(a, m, n):
    a[0] = (Point(1, 2) if n else Scalable(2, 3)).x  # here


@mistake("cannot return a value", "out[i] = value")
def returning_a_value(a, m, n):
    return a[0]  # here


@mistake("name 'indx' is not defined", "Did you mean 'index'?")
def misspelling_a_variable(a, m, n):
    index = gk.grid(1)
    a[index] = a[indx]  # noqa: F821  # here


@mistake("has no attribute 'threadidx'", "Did you mean 'threadIdx'?")
def misspelling_an_intrinsic(a, m, n):
    a[gk.threadidx.x] = 0  # here


@mistake("name 'threadIdx' is not defined", "gk.threadIdx")
def leaving_out_the_package(a, m, n):
    a[threadIdx.x] = 0  # noqa: F821  # here


@mistake("needs a number, not gk.threadIdx", "gk.threadIdx.x")
def leaving_out_the_axis(a, m, n):
    a[gk.threadIdx] = 0  # here


@mistake("an index needs an integer, not a Python float", "// instead of /")
def indexing_with_a_float(a, m, n):
    a[n / 2] = 0  # here


@mistake("range() needs an integer, not a float32")
def counting_to_a_float(a, m, n):
    for k in range(a[0]):  # here
        a[k] = 0


@mistake("range() needs an integer, not a tuple of 1 item", "a.shape[0]")
def counting_to_a_shape(a, m, n):
    for k in range(a.shape):  # here
        a[k] = 0


@mistake("a Python int has no items", "range(n)")
def looping_over_a_number(a, m, n):
    for k in n:  # here
        a[k] = 0


@mistake("shape of a shared array must be known at compile time", "gk.Const", "shared_bytes")
def sizing_shared_memory_at_run_time(a, m, n):
    gk.shared.array(n, np.float32)  # here


@mistake("missing a required argument: 'dtype'", "gk.shared.array(shape, dtype)")
def leaving_out_the_dtype(a, m, n):
    gk.shared.array(8)  # here


@mistake("too many indices: 'a' has 1 dimension, but got 2")
def giving_too_many_indices(a, m, n):
    a[0, 1] = 0  # here


@mistake("one element of a 1-d array of float32 cannot hold a 1-d array of int32")
def giving_too_few_indices(a, m, n):
    a[0] = m[0] * 2  # here


@mistake("'n' is a Python int, which cannot be indexed")
def indexing_a_number(a, m, n):
    a[0] = n[0]  # here


@mistake("index 1 is out of range for 'a.shape', which is a tuple of 1 item")
def asking_for_a_missing_axis(a, m, n):
    a[0] = a.shape[1]  # here


@mistake("cannot unpack a Python int into 2 values", "gk.grid(1) is a single int")
def unpacking_one_index(a, m, n):
    i, j = gk.grid(1)  # here
    m[i, j] = 0


@mistake("'<' needs a number, not a tuple", "Index it")
def comparing_with_a_shape(a, m, n):
    if gk.grid(1) < a.shape:  # here
        a[0] = 0


@mistake("a grid cannot have 256 dimensions", "gk.grid(1)")
def giving_grid_a_size(a, m, n):
    a[gk.grid(256)] = 0  # here


@mistake("'gk.syncthreads' is never called", "gk.syncthreads()")
def not_calling_a_barrier(a, m, n):
    gk.syncthreads  # noqa: B018  # here


@mistake("'a.size' is a Python int, which cannot be called")
def calling_an_attribute(a, m, n):
    a[0] = a.size()  # here


@mistake("gk.atomic.add() needs an array, not a float32", "gk.atomic.add(a, i, value)")
def giving_an_atomic_an_element(a, m, n):
    gk.atomic.add(a[0], 0, 1)  # here


@mistake("needs the index of a single element")
def giving_an_atomic_a_row(a, m, n):
    gk.atomic.add(m, 0, 1)  # here


@mistake("does not work on a local array")
def updating_local_memory_atomically(a, m, n):
    gk.atomic.add(gk.local.array(1, np.int32), 0, 1)  # here


@mistake("gk.atomic.xor() does not work on an array of float32")
def flipping_float_bits_atomically(a, m, n):
    gk.atomic.xor(a, 0, 1)  # here


@mistake("a list has no attribute 'append'", "fill an array")
def growing_a_list(a, m, n):
    found = []
    found.append(n)  # here


@mistake("'+=' would change a list", "w = w + ...")
def extending_a_list(a, m, n):
    found = [1]
    found += [n]  # here


@mistake("cannot assign to an item of a list")
def changing_a_list(a, m, n):
    weights = [1, 2]
    weights[n] = 0  # here


@mistake("'WEIGHTS' is a list", "tuple(WEIGHTS)")
def reading_a_global_list(a, m, n):
    a[0] = WEIGHTS[0]  # here


@mistake("a comprehension needs a length that is known at compile time", "`for` loop")
def using_a_comprehension_of_any_length(a, m, n):
    a[0] = sum([k * k for k in range(n)])  # here


@mistake("the `if` of a comprehension must be known", "x if x > 0 else 0")
def filtering_at_run_time(a, m, n):
    a[0] = sum(k for k in range(3) if k < n)  # here


@mistake("a generator can only be unpacked", "square brackets")
def looping_over_a_generator(a, m, n):
    for x in (a[k] for k in range(3)):  # here
        a[1] += x


@mistake("a generator can only be unpacked", "square brackets")
def returning_a_generator(a, m, n):
    def firsts():
        return (a[k] for k in range(3))  # here

    a[0] = sum(firsts())


@mistake("an iterator cannot be kept", "tuple(...)")
def keeping_a_generator(a, m, n):
    firsts = (a[k] for k in range(3))  # here
    a[0] = sum(firsts)


@mistake(":= in a comprehension", "gk.static")
def assigning_in_a_comprehension(a, m, n):
    a[0] = sum([n := k for k in range(3)]) + n  # here


@mistake("gk.static() needs a length that is known at compile time", "gk.Const")
def unrolling_any_length(a, m, n):
    for k in gk.static(range(n)):  # here
        a[k] = 0


@mistake("more than the limit of 1024 for unrolling", "plain loop")
def unrolling_too_much(a, m, n):
    for i, j in gk.static(np.ndindex(2**32, 2**32)):  # here
        m[i, j] = 0


@mistake("do not support dicts", "named tuple")
def making_a_dict(a, m, n):
    a[0] = {1: 2}[n]  # here


@mistake("do not support `try`", "`if`")
def catching_an_exception(a, m, n):
    try:  # here
        a[n] = 0
    except IndexError:
        pass


@mistake("cannot create objects of class 'Particle'", "named tuple")
def creating_an_object(a, m, n):
    Particle()  # here


@mistake("recursion (factorial -> factorial)", "Write a loop")
def recursing(a, m, n):
    a[0] = factorial(n)


@mistake("the result of 'sign' may be", "None", "Every path must end in a `return`")
def falling_off_a_helper(a, m, n):
    a[0] = sign(a[0])


@mistake("cannot call or launch the kernel 'another_kernel'", "@gk.func")
def calling_a_kernel(a, m, n):
    another_kernel(a)  # here


@mistake("cannot call or launch the kernel")
def launching_a_kernel(a, m, n):
    another_kernel[1, 1](a)  # here


@mistake("arrays in a kernel have no 'norm'", "np.linalg.norm(v)")
def calling_a_method_of_taichi(a, m, n):
    a[0] = a.norm()  # here


@mistake("cannot call np.median()", "`for` loop")
def calling_an_array_function(a, m, n):
    a[0] = np.median(a)  # here


@mistake("math.sqrt() needs a number, not a 1-d array")
def giving_math_an_array(a, m, n):
    a[0] = math.sqrt(a)  # here


@mistake("host's random numbers", "gk.random.uniform(seed, counter)")
def drawing_from_python(a, m, n):
    a[0] = random.random()  # here


@mistake("host's random numbers")
def drawing_from_numpy(a, m, n):
    a[0] = np.random.rand()  # noqa: NPY002  # here


@mistake("cannot call time.time()", "before the launch")
def reading_the_clock(a, m, n):
    a[0] = time.time()  # here


@mistake("cannot assign 'COUNT'", "gk.atomic.add")
def assigning_a_global(a, m, n):
    global COUNT  # noqa: PLW0603
    COUNT += 1  # here


@mistake("read-only copy", "as an argument")
def writing_a_captured_array(a, m, n):
    TABLE[0] = 1  # here


@mistake("'total' is read before it is assigned")
def not_starting_a_sum(a, m, n):
    for x in a:
        total += x  # noqa: F821  # here
    a[0] = total


@mistake("'best' may be None (line", "a float32 (line", "math.inf")
def starting_from_none(a, m, n):
    best = None
    for x in a:
        if best is None or x < best:  # here
            best = x


@mistake("'row' may be a 1-d array of", "one dtype", ".astype()")
def choosing_between_unlike_arrays(a, m, n):
    row = a
    if n:
        row = m[0]
    row[0] = 0  # here


@mistake("may be a uint64", "an int32", "No integer type holds both")
def mixing_uint64_with_a_signed_type(a, m, n):
    a[0] = np.uint64(n) if n else m[0, 0]  # here


@mistake("'previous' keeps an array made in a loop", "before the loop")
def keeping_a_loops_array(a, m, n):
    previous = gk.local.array(2, np.float32)
    for k in range(n):
        current = gk.local.array(2, np.float32)
        current[0] = previous[0] + k  # here
        previous = current


@mistake("cannot assign to an item of a tuple", "np.array(t)")
def changing_a_tuple(a, m, n):
    point = (1, 2)
    point[0] = n  # here


@mistake("has no attribute 'z'", "Its fields are x, y")
def reading_a_missing_field(a, m, n):
    a[0] = Point(1, 2).z  # here


@mistake("'^' is not defined for a float32 and a Python int", "**")
def squaring_with_a_caret(a, m, n):
    a[0] = a[0] ^ 2  # here


@mistake("a[tuple(v)]", "only be read with")
def indexing_with_an_array(a, m, n):
    a[m[0]] = 0  # here


@mistake("would drop its imaginary part", ".real")
def storing_a_complex_number(a, m, n):
    a[0] = a[0] * 1j  # here


@mistake("cannot print a 1-d array", "a.tolist()")
def printing_an_array(a, m, n):
    print(a)  # here


@mistake("not a string", "f-string")
def formatting_with_percent(a, m, n):
    print("n is %d" % n)  # noqa: UP031  # here


@mistake("do not support `import`", "top of the file")
def importing(a, m, n):
    import cmath  # here

    a[0] = cmath.pi


@mistake("an iterator cannot be kept in 'pairs'")
def keeping_an_iterator(a, m, n):
    pairs = enumerate(a)  # here
    for k, x in pairs:
        a[k] = x


@mistake("sign(): too many positional arguments", "sign(x)")
def miscounting_arguments(a, m, n):
    a[0] = sign(1, 2)  # here


@pytest.mark.parametrize(("function", "phrases"), MISTAKES)
def test_mistake(function, phrases):
    error = refusal(function)
    for phrase in phrases:
        assert phrase in str(error)
    line = linecache.getline(error.filename, error.lineno)
    assert line.endswith("# here\n")
    assert line.strip() in str(error)
    shown = "".join(traceback.format_exception(error))
    assert frontend.__path__[0] not in shown
    assert "During handling" not in shown


def test_the_caret_is_under_the_faulty_expression():
    *_, line, carets, _ = str(refusal(indexing_a_number)).splitlines()
    assert line[carets.index("^") : len(carets)] == "n[0]"


def test_the_chain_of_calls_is_shown_outermost_first():
    def inner(x):
        return x[0]

    def outer(x):
        return (lambda y: inner(y))(x)  # noqa: PLC3002, PLW0108

    def kernel(a, m, n):
        a[0] = outer(n)

    error = refusal(kernel)
    assert [span.function for span in (*error.calls, error.span)] == [
        "kernel",
        "outer",
        "<lambda>",
        "inner",
    ]


@pytest.mark.parametrize(
    "use", [lambda: gk.grid(1), gk.syncthreads, lambda: gk.threadIdx.x, lambda: gk.laneid + 1]
)
def test_intrinsics_refuse_to_run_in_plain_python(use):
    with pytest.raises(RuntimeError, match=r"only inside a running kernel.*kern\[grid, block\]"):
        use()
