"""The namespace against array-api-strict, the standard's reference implementation.

The sweeps run on the sanitizer, which takes no time to compile. `HYPOTHESIS_EXAMPLES=200` widens
them.
"""

import inspect
import operator
import os
import warnings

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpukern as gk
import gpukern.numpy as xp
from gpukern.arrays.nesting import mapped
from gpukern.numpy.ufuncs import Ufunc
from tests.numpy_api.comparison import assert_matches, on_the_device

DTYPES = [*map(np.dtype, strict.__array_namespace_info__().dtypes())]
REALS = [dtype for dtype in DTYPES if dtype.kind in "iuf"]
NUMBERS = [dtype for dtype in DTYPES if dtype.kind != "b"]
FLOATS = [dtype for dtype in DTYPES if dtype.kind == "f"]
INEXACT = [dtype for dtype in DTYPES if dtype.kind in "fc"]
NAMES = [
    name
    for name in strict.__all__
    if "strict" not in name.lower() and name not in ("Device", "fft", "__version__", "ModuleType")
]
ELEMENTWISE = [name for name in NAMES if isinstance(getattr(xp, name, None), Ufunc)]


def sweep(examples):
    return settings(
        max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", examples)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@pytest.fixture(autouse=True)
def standard_on_the_sanitizer():
    with strict.ArrayAPIStrictFlags(api_version="2024.12"), gk.device("sanitizer"):
        yield


def takes_every_call(ours, theirs):
    ours, theirs = inspect.signature(ours), inspect.signature(theirs).parameters.values()
    by_position = [p.name for p in theirs if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    by_name = {p.name: 0 for p in theirs if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
    ours.bind(*by_position, **{name: 0 for name in by_name if name not in by_position})
    ours.bind(*(name for name in by_position if name not in by_name), **by_name)
    ours.bind(*(p for p in theirs if p.default is p.empty and p.name in by_position))
    return True


def test_every_name_and_signature():
    for ours, theirs, names in (
        (xp, strict, NAMES),
        (xp.linalg, strict.linalg, strict.linalg.__all__),
    ):
        for name in {*names} - {"eig", "eigvals"}:  # Those two came in 2025.
            assert hasattr(ours, name), name
            if inspect.isfunction(reference := getattr(theirs, name)):
                assert takes_every_call(getattr(ours, name), reference), name


def test_an_array_has_every_attribute():
    public = {name for name in dir(strict.zeros(0)) if name[0] != "_" or name.endswith("__")}
    others = {"__dict__", "__annotations__", "__buffer__", "__release_buffer__"}
    d = xp.zeros((2, 2))
    assert [name for name in public - others if not hasattr(d, name)] == []


def test_every_function_is_documented_and_exported():
    public = {name for name, value in vars(xp).items() if callable(value) and name[0] != "_"}
    assert public - {*xp.__all__} == {"DeviceArray"}
    assert [name for name in public if not getattr(xp, name).__doc__] == []


class Strided:
    """An array for a call, which the device gets with its axes shuffled, stepped or reversed."""

    def __init__(self, values, axes, steps):
        self.values, self.axes, self.steps = values, axes, steps

    def __repr__(self):
        return f"Strided({self.values!r}, {self.axes}, {self.steps})"

    def on_device(self):
        shape = [abs(step) * extent for step, extent in zip(self.steps, self.values.shape)]
        whole = gk.empty([shape[axis] for axis in self.axes], self.values.dtype)
        view = whole.transpose(np.argsort(self.axes).tolist())
        view = view[(*(slice(None, None, step) for step in self.steps), ...)]
        view[...] = self.values
        return view


def elements(dtype, specials):
    if dtype.kind == "f":
        exact = st.integers(-12, 12).map(lambda n: n / 4)
        return exact | st.sampled_from([-0.0, np.nan, np.inf, -np.inf]) if specials else exact
    if dtype.kind == "c":
        return st.builds(complex, *[elements(np.dtype(float), False)] * 2)
    return hnp.from_dtype(dtype) | st.integers(0, 3) if specials else st.integers(0, 3)


def shapes(least=0, most=3, side=0):
    return hnp.array_shapes(min_dims=least, max_dims=most, min_side=side, max_side=4)


@st.composite
def arrays(draw, dtypes=DTYPES, shape=None, specials=True):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(shapes()) if shape is None else shape
    values = draw(hnp.arrays(dtype, shape, elements=elements(dtype, specials).map(dtype.type)))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    return Strided(values, draw(st.permutations(range(len(shape)))), steps)


def agree(name, *args, **kwargs):
    """The two give the same results, or both refuse the call."""

    def call(namespace, convert):
        def converted(x):
            if isinstance(x, np.dtype):
                return getattr(namespace, x.name)
            return convert(x) if type(x) is Strided else x

        positional, named = mapped(converted, (args, kwargs))
        return operator.attrgetter(name)(namespace)(*positional, **named)

    with warnings.catch_warnings(action="ignore"):
        try:
            expected = call(strict, lambda x: strict.asarray(x.values))
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                call(xp, Strided.on_device)
            return
        with on_the_device(counts=3 if name.startswith(("unique", "nonzero", "repeat")) else 0):
            found = call(xp, Strided.on_device)
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    assert_matches(found, mapped(np.from_dlpack, expected))


def is_defined(name, dtypes):
    try:
        getattr(strict, name)(*(strict.asarray(np.empty(0, dtype)) for dtype in dtypes))
    except TypeError:
        return False
    return True


@pytest.mark.parametrize("name", ELEMENTWISE)
@sweep(4)
@given(data=st.data())
def test_elementwise(name, data):
    count = len(inspect.signature(getattr(strict, name)).parameters)
    first = data.draw(st.sampled_from([d for d in DTYPES if is_defined(name, [d] * count)]))
    others = [d for d in DTYPES if count == 2 and is_defined(name, [first, d])]
    extents = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=count, min_side=0, max_side=4))
    operands = [data.draw(arrays([first], extents.input_shapes[0]))]
    if count == 2:  # The standard has no negative shifts, nor such powers of integers.
        specials = first.kind in "fc" or not ("shift" in name or name == "pow")
        operands.append(data.draw(arrays(others, extents.input_shapes[1], specials)))
    agree(name, *operands)


def axis_of(x):
    return st.integers(-x.values.ndim, x.values.ndim - 1)


def axes_of(x):
    several = st.none() | hnp.valid_tuple_axes(x.values.ndim)
    return several | axis_of(x) if x.values.ndim else several


def lines(draw, dtypes=DTYPES, least=1, side=0, specials=True):
    return draw(arrays(dtypes, draw(shapes(least, 3, side)), specials))


def reduction(dtypes, specials=True, side=0, **options):
    def arguments(draw):
        x = lines(draw, dtypes, 0, side, specials)
        chosen = {name: draw(option) for name, option in options.items()}
        return (x,), {"axis": draw(axes_of(x)), "keepdims": draw(st.booleans()), **chosen}

    return arguments


def along_an_axis(dtypes, specials=True, **options):
    def arguments(draw):
        x = lines(draw, dtypes, specials=specials)
        return (x,), {"axis": draw(axis_of(x))} | {k: draw(v) for k, v in options.items()}

    return arguments


def of_one_array(dtypes=DTYPES, least=0, **options):
    return lambda draw: ((lines(draw, dtypes, least),), {k: draw(v) for k, v in options.items()})


def extreme_index(draw):
    x = lines(draw, REALS)
    return (x,), {"axis": draw(st.none() | axis_of(x)), "keepdims": draw(st.booleans())}


def joined(grows):
    def arguments(draw):
        first = lines(draw)
        axis, parts = draw(axis_of(first)), [first]
        kin = [d for d in DTYPES if d.kind == first.values.dtype.kind]
        for _ in range(draw(st.integers(0, 2))):
            shape = [*first.values.shape]
            shape[axis] = draw(st.integers(0, 3)) if grows else shape[axis]
            parts.append(draw(arrays(kin, tuple(shape))))
        return (parts,), {"axis": axis}

    return arguments


def repeated(draw):
    x = lines(draw)
    axis = draw(st.none() | axis_of(x))
    length = x.values.size if axis is None else x.values.shape[axis]
    counts = st.integers(0, 3) | arrays([np.dtype("i2")], (length,), specials=False)
    return (x, draw(counts)), {"axis": axis}


def rolled(draw):
    x = lines(draw)
    axes = draw(axes_of(x).filter(lambda axes: axes != ()))
    shift = st.integers(-9, 9)
    shifts = shift | st.tuples(*[shift] * len(axes)) if type(axes) is tuple else shift
    return (x, draw(shifts)), {"axis": axes}


def taken(along):
    def arguments(draw):
        x = lines(draw, side=1)
        axis, shape = draw(axis_of(x)), [*x.values.shape]
        extent, shape[axis] = shape[axis], draw(st.integers(0, 5))
        indices = draw(arrays([np.dtype("i8")], tuple(shape if along else [shape[axis]])))
        indices.values = indices.values % (2 * extent) - extent
        return (x, indices), {"axis": axis}

    return arguments


def searched(draw):
    ordered = draw(arrays(REALS, draw(shapes(1, 1))))
    ordered.values.sort()
    values = lines(draw, [ordered.values.dtype])
    return (ordered, values), {"side": draw(st.sampled_from(["left", "right"]))}


def broadcast(*kinds):
    def arguments(draw):
        extents = draw(hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3))
        return [draw(arrays(*pair)) for pair in zip(kinds, extents.input_shapes)], {}

    return arguments


def product(signature):
    def arguments(draw):
        extents = draw(
            hnp.mutually_broadcastable_shapes(signature=signature, min_side=0, max_side=3)
        )
        dtype = draw(st.sampled_from(NUMBERS))
        return [draw(arrays([dtype], shape, specials=False)) for shape in extents.input_shapes], {}

    return arguments


def contracted(draw):
    x = lines(draw, NUMBERS, 0, specials=False)
    count = draw(st.integers(0, x.values.ndim))
    shape = x.values.shape[x.values.ndim - count :] + draw(shapes(0, 1))
    return (x, draw(arrays([x.values.dtype], shape, specials=False))), {"axes": count}


def of_numbers(*strategies, **options):
    return lambda draw: ([*map(draw, strategies)], {k: draw(v) for k, v in options.items()})


WIDE = st.sampled_from([None, np.dtype("c16")])
SMALL, WHOLE = st.integers(0, 5), st.integers(-9, 9)
QUARTERS = WHOLE.map(lambda n: n / 4)
ORDERS = st.sampled_from([0, 1, 2, 3, -1, np.inf])
CALLS = {
    **dict.fromkeys(["sum", "prod"], reduction(NUMBERS, specials=False, dtype=WIDE)),
    **dict.fromkeys(["max", "min"], reduction(REALS)),
    **dict.fromkeys(["all", "any", "count_nonzero"], reduction(DTYPES)),
    **dict.fromkeys(["var", "std"], reduction(FLOATS, correction=st.sampled_from([0, 0.5, 1]))),
    "mean": reduction(INEXACT),
    "linalg.vector_norm": reduction(INEXACT, specials=False, side=1, ord=ORDERS),
    "linalg.matrix_norm": of_one_array(FLOATS, 2, keepdims=st.booleans()),
    **dict.fromkeys(["argmax", "argmin"], extreme_index),
    **dict.fromkeys(
        ["cumulative_sum", "cumulative_prod"],
        along_an_axis(NUMBERS, specials=False, dtype=WIDE, include_initial=st.booleans()),
    ),
    **dict.fromkeys(["sort", "argsort"], along_an_axis(REALS, descending=st.booleans())),
    "diff": along_an_axis(NUMBERS, n=st.integers(0, 3)),
    **dict.fromkeys(["flip", "unstack", "expand_dims"], along_an_axis(DTYPES)),
    **dict.fromkeys(["unique_all", "unique_inverse", "unique_counts"], of_one_array(REALS)),
    "nonzero": of_one_array(least=1),
    **dict.fromkeys(["round", "real"], of_one_array(INEXACT)),
    "imag": of_one_array([np.dtype("c8"), np.dtype("c16")]),
    **dict.fromkeys(["tril", "triu"], of_one_array(least=2, k=WHOLE)),
    "linalg.trace": of_one_array(FLOATS, 2, offset=st.integers(-2, 2)),
    "concat": joined(grows=True),
    "stack": joined(grows=False),
    "repeat": repeated,
    "roll": rolled,
    "tile": lambda draw: ((lines(draw, least=0), draw(shapes(0, 3))), {}),
    "take": taken(along=False),
    "take_along_axis": taken(along=True),
    "searchsorted": searched,
    "where": broadcast([np.dtype(bool)], FLOATS, INEXACT),
    "broadcast_arrays": broadcast(DTYPES, DTYPES, DTYPES),
    "matmul": product(np.matmul.signature),
    "vecdot": product("(n),(n)->()"),
    "tensordot": contracted,
    "arange": of_numbers(
        WHOLE | QUARTERS, WHOLE, st.sampled_from([1, -2, 0.3, -0.75]), dtype=st.none()
    ),
    "linspace": of_numbers(QUARTERS, QUARTERS | st.just(2j), SMALL, endpoint=st.booleans()),
    "eye": of_numbers(SMALL, st.none() | SMALL, k=WHOLE, dtype=st.sampled_from(DTYPES)),
    "full": of_numbers(shapes(), st.sampled_from([True, -3, 0.5, 1j]), dtype=WIDE),
}


@pytest.mark.parametrize("name", CALLS)
@sweep(8)
@given(data=st.data())
def test_function(name, data):
    args, kwargs = CALLS[name](data.draw)
    agree(name, *args, **kwargs)
