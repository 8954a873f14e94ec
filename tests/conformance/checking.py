"""`@checked`: a kernel whose every launch is compared with the same function run by Python."""

import functools

import numpy as np

import gpukern as gk
from tests.conformance import reference

GUARD_BYTES = 512
GUARD_PATTERN = 0xA5


def assert_same(actual, expected, tolerance=0, label=""):
    """Equal element by element, with NaN equal to NaN and, when exact, 0.0 unlike -0.0."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, label
    if actual.dtype.names:
        for name in actual.dtype.names:
            assert_same(actual[name], expected[name], tolerance, f"{label}[{name!r}]")
        return
    with np.errstate(all="ignore"):
        if actual.dtype.kind in "biu":
            right = actual == expected
        elif tolerance:
            wide = actual.astype(complex), expected.astype(complex)
            right = np.isclose(*wide, rtol=tolerance, atol=0, equal_nan=True)
        elif actual.dtype.kind == "c":
            right = same_floats(actual.real, expected.real)
            right &= same_floats(actual.imag, expected.imag)
        else:
            right = same_floats(actual, expected)
    wrong = [tuple(index) for index in np.argwhere(~right).tolist()]
    lines = [f"  {label}{list(k)} is {actual[k]}, not {expected[k]}" for k in wrong[:12]]
    if wrong:
        raise AssertionError("\n".join([f"{len(wrong)} of {actual.size} differ", *lines]))


def same_floats(left, right):
    left, right = left.astype(float), right.astype(float)
    equal = (left == right) & (np.signbit(left) == np.signbit(right))
    return equal | (np.isnan(left) & np.isnan(right))


class Memory:
    """Copies of arrays, between guard regions, with the originals' strides and overlaps."""

    def __init__(self):
        self.buffers = {}
        self.originals = []
        self.arrays = []

    def copy(self, value):
        if isinstance(value, tuple):
            items = [self.copy(item) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if not isinstance(value, np.ndarray):
            return value
        owner = value
        while getattr(owner, "base", None) is not None:
            owner = owner.base
        guard = np.full(GUARD_BYTES, GUARD_PATTERN, np.uint8)
        content = owner.ravel("K").view(np.uint8)
        buffer = self.buffers.setdefault(id(owner), np.concatenate([guard, content, guard]))
        offset = GUARD_BYTES + value.ctypes.data - owner.ctypes.data
        array = np.ndarray(value.shape, value.dtype, buffer, offset, value.strides)
        array.flags.writeable = value.flags.writeable
        self.originals.append(value)
        self.arrays.append(array)
        return array

    def outside_writable_arrays(self):
        """The bytes that no kernel may change. This destroys the arrays' contents."""
        for array in self.arrays:
            if array.flags.writeable:
                array.view(f"V{array.itemsize}")[...] = bytes(array.itemsize)
        return list(self.buffers.values())


def outcome(run):
    try:
        run()
    except (ArithmeticError, AssertionError, IndexError, ValueError) as error:
        return error
    return None


class Checked:
    def __init__(self, function, tolerance, options):
        self.function = function
        self.tolerance = tolerance
        self.kernel = gk.kernel(**options)(function)

    def __getitem__(self, geometry):
        def interpret(body):
            reference.launch(body, *geometry)

        return functools.partial(self.compare, self.kernel[geometry], interpret)

    def forall(self, shape):
        def interpret(body):
            reference.forall(body, shape)

        return functools.partial(self.compare, self.kernel.forall(shape), interpret)

    def compare(self, launch, interpret, *args):
        """Launch both ways on copies; pass the results, or the error they share, to the caller."""
        __tracebackhide__ = True
        expected, actual = Memory(), Memory()
        body = functools.partial(self.function, *expected.copy(args))
        expected_error = outcome(functools.partial(interpret, body))
        error = outcome(functools.partial(launch, *actual.copy(args)))

        if not isinstance(error, type(expected_error)):
            message = f"the kernel raised {error!r} where Python raised {expected_error!r}"
            raise AssertionError(message) from error or expected_error
        if error is None:
            for number, original in enumerate(actual.originals):
                result = actual.arrays[number]
                assert_same(result, expected.arrays[number], self.tolerance, f"array{number}")
                if original.flags.writeable:
                    original[...] = result
        untouched = actual.outside_writable_arrays(), expected.outside_writable_arrays()
        for after, before in zip(*untouched, strict=True):
            assert_same(after, before, label="stray write: byte")
        if error is not None:
            raise error


def checked(function=None, *, tolerance=0, **options):
    """Like `gk.kernel`. `tolerance` is relative, for results that are not exactly rounded."""
    if function is None:
        return functools.partial(checked, tolerance=tolerance, **options)
    return Checked(function, tolerance, options)
