"""A generalised ufunc that would leave an output unset is refused; one that loses data warns."""

import warnings

import numpy as np
import pytest

import gpukern as gk

BYTES = np.arange(300).astype(np.uint8)


def rebinds(x, out):
    out = x[0]  # noqa: F841


def sums_into_the_name(x, out):
    out = 0
    for each in x:
        out += each


def rebinds_on_one_path(x, out):
    if x[0] > 0:
        out[0] = 1
    else:
        out = x[0]


def only_reads(x, out):
    assert len(out) == 1


def rebinds_in_python(x, out):
    out = sorted({*x})[0]  # noqa: F841


@pytest.mark.parametrize("fallback", [None, "python"])
@pytest.mark.parametrize(
    ("function", "line", "message"),
    [
        (rebinds, 1, "gives the name 'out' a new value"),
        (sums_into_the_name, 1, "gives the name 'out' a new value"),
        (rebinds_on_one_path, 4, "gives the name 'out' a new value"),
        (only_reads, 0, "'only_reads' never writes its output 'out'"),
    ],
)
def test_an_output_that_is_not_written_is_refused(function, line, message, fallback):
    with pytest.raises(gk.CompileError, match=message) as caught:
        gk.guvectorize("(n)->()", fallback=fallback)(function)(BYTES)
    assert caught.value.span.line == function.__code__.co_firstlineno + line
    assert "out[0] = value" in str(caught.value)


@pytest.mark.filterwarnings("ignore::gpukern.FallbackWarning")
def test_python_may_not_leave_an_output_unwritten_either():
    with pytest.raises(gk.CompileError, match="gives the name 'out' a new value"):
        gk.guvectorize("(n)->()", fallback="python")(rebinds_in_python)(BYTES)


def test_each_output_must_be_written():
    @gk.guvectorize("(n),()->(),(n)")
    def first_only(x, k, total, rest):
        total[0] = k

    with pytest.raises(gk.CompileError, match=r"(?s)its output 'rest'.*rest\[i\] = value"):
        first_only(BYTES, 1)


def test_an_output_that_is_only_updated_must_be_given():
    @gk.guvectorize("(n)->()")
    def add_up(x, out):
        for each in x:
            out[0] += each

    assert add_up(np.arange(4), out=np.array(10)) == 16
    with pytest.raises(gk.CompileError, match=r"(?s)'out', which starts uninit.*out\[0\] \+= each"):
        add_up(np.arange(4))


def test_an_output_may_be_narrowed_to_a_view_of_itself():
    @gk.guvectorize("(n)->(n)")
    def walk(x, out):
        for each in x:
            out[0] = each
            rest = out[1:]
            out = rest

    np.testing.assert_array_equal(walk(BYTES), BYTES)


def index_of_last(x, out):
    best = 0
    for i in range(len(x)):
        if x[i] == x[-1]:
            best = i
    out[0] = best


def mean(x, out):
    total = 0.0
    for each in x:
        total += each
    out[0] = total / len(x)


@pytest.mark.parametrize(("function", "lost"), [(index_of_last, "int64"), (mean, "float64")])
def test_an_output_of_the_inputs_type_warns_of_what_it_cannot_hold(target, function, lost):
    message = f"stores {lost} values in 'out', which is uint8"
    with pytest.warns(gk.PrecisionWarning, match=message) as caught:
        gk.guvectorize("(n)->()")(function)(BYTES)
    assert caught[0].filename == __file__


def largest(x, out):
    out[0] = 0
    for each in x:
        out[0] = max(out[0], each)


def threshold(x, out):
    out[0] = 255 if x[0] > 9 else x[1]


def cast_on_purpose(x, out):
    out[0] = out.dtype.type(x[9] / 2)


def test_a_loss_that_is_meant_or_impossible_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", gk.PrecisionWarning)
        untyped = gk.guvectorize("(n)->()")
        assert [untyped(f)(BYTES) for f in (largest, threshold, cast_on_purpose)] == [255, 1, 4]
        assert untyped(index_of_last)(BYTES, out=np.empty((), np.int32)) == 299
        assert untyped(mean)(BYTES, dtype=np.float64) == BYTES.mean()
        assert gk.guvectorize("(n)->()", "B->B")(mean)(BYTES) == int(BYTES.mean())
