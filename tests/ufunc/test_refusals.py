"""What the ufunc decorators and their objects refuse, and what they say."""

import numpy as np
import pytest

import gpukern as gk


def add(x, y):
    return x + y


def copy(x, out):
    out[0] = x[0]


def scribble(x, out):
    x[0] = 0


f, g = gk.vectorize(add, target="cpu"), gk.guvectorize("(n)->()", target="cpu")(copy)
a = np.ones(3)


@pytest.mark.parametrize(
    ("use", "kind", "message"),
    [
        (lambda: gk.vectorize(abs), TypeError, "Python function, not builtin"),
        (lambda: gk.vectorize(lambda *x: 0), TypeError, r"positional parameters.* \(\*x\)"),
        (lambda: gk.vectorize(["f4(f4)"])(add), ValueError, "1 inputs, and the function has 2"),
        (lambda: gk.vectorize(["f4(f4, real)"])(add), TypeError, "signature .* of add: .*'real'"),
        (lambda: gk.vectorize(["f4(f4 f4"])(add), ValueError, "malformed"),
        (lambda: gk.vectorize(["f4(f4[:], f4)"])(add), ValueError, "only guvectorize"),
        (lambda: gk.vectorize(["ff->f", "dd->dd"])(add), ValueError, "number of outputs"),
        (lambda: gk.vectorize(identity="zero"), TypeError, "identity must be a number"),
        (lambda: gk.vectorize(fallback="numpy"), ValueError, "None or 'python'"),
        (lambda: gk.vectorize(target="metal"), ValueError, "metal"),
        (lambda: gk.guvectorize(["void(f4[:])"], "(n)->()"), TypeError, "layout first"),
        (lambda: gk.guvectorize("(n)->"), ValueError, "malformed"),
        (lambda: gk.guvectorize("(n?)->()"), ValueError, "optional dimensions"),
        (lambda: gk.guvectorize("(n),(n)->()")(copy), TypeError, "3 in all"),
        (
            lambda: gk.guvectorize("(n)->()", "f4[:,:], f4[:]")(copy),
            ValueError,
            r"2 axes for \(n\)",
        ),
        (lambda: f(a), TypeError, "from 2 to 3 positional arguments, but 1"),
        (lambda: f(a, a, a, out=a), TypeError, "both by position and by keyword"),
        (lambda: f(a, a, out=[0]), TypeError, "must be an array, not list"),
        (lambda: f(a, a, out=range(3)), TypeError, "must be an array, not range"),
        (lambda: f(a, a, out=(a, a)), ValueError, "one entry for each of 1 outputs"),
        (lambda: f(a, a, axis=0), TypeError, "unexpected keyword argument 'axis'"),
        (lambda: f(a, ["x"]), TypeError, "add: a ufunc takes bools and numbers, not dtype <U1"),
        (lambda: f(a, None), TypeError, "not dtype object"),
        (lambda: f.reduce(a, axes=0), TypeError, r"add.reduce\(\) takes the arguments"),
        (lambda: f.at([1], 0, 1), TypeError, "must be an array, not list"),
        (lambda: gk.vectorize(lambda x: x).reduce(a), ValueError, "binary functions"),
        (lambda: gk.vectorize("dd->?")(add).reduce(a), TypeError, "cannot reduce float64"),
        (lambda: g(a, where=True), TypeError, "unexpected keyword argument 'where'"),
        (lambda: g.reduce(a), TypeError, "not defined for the generalised ufunc copy"),
        (lambda: g(np.ones((2, 3)), out=np.ones(1)), ValueError, "'out' is not broadcast"),
        (
            lambda: f(gk.to_device(a, "cpu"), gk.to_device(a, "sanitizer")),
            ValueError,
            "two devices: 'x' is on cpu:0 .* 'y' is on sanitizer:0",
        ),
        (lambda: gk.vectorize(lambda x: gk.grid(1))(a), gk.CompileError, "no thread indices"),
        (lambda: gk.vectorize(lambda x: None)(a), gk.CompileError, "returns None"),
        (lambda: gk.vectorize(lambda x: "text")(a), gk.CompileError, "returns a string"),
        (lambda: gk.vectorize("dd->dd")(add)(a, a), gk.CompileError, "its signature has 2"),
        (lambda: gk.vectorize("DD->d")(add)(a, a), gk.CompileError, "returns a complex128"),
        (lambda: gk.guvectorize("()->()")(lambda x, y: x)(a), gk.CompileError, "would be lost"),
        (
            lambda: gk.guvectorize("(n)->()")(scribble)(a),
            gk.CompileError,
            "writes to its input 'x'",
        ),
    ],
)
def test_a_mistake_is_named(use, kind, message):
    with pytest.raises(kind, match=message):
        use()


def test_a_compile_error_shows_only_the_users_lines():
    with pytest.raises(gk.CompileError) as caught:
        gk.vectorize(lambda x: [x])(a)
    assert caught.value.filename == __file__ and "kernels.py" not in str(caught.value)
