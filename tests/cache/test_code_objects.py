"""Code objects as bytes, for keys and pickles."""

import types

from gpukern.cache.code_objects import dump_code, load_code


def outer():
    return lambda: "constant"


def with_constant(value):
    """`outer`'s code, with the constant that it gives changed. Python 3.14 compiles slices so."""

    def change(code, old, new):
        return code.replace(co_consts=tuple(new if x == old else x for x in code.co_consts))

    inner = outer().__code__
    return change(outer.__code__, inner, change(inner, "constant", value))


def test_constant_slices_come_back():
    for value in (slice(1, None, -2), (slice(None), 3, ...), (1, None, -2)):
        code = load_code(dump_code(with_constant(value)))
        assert types.FunctionType(code, {})()() == value
        assert code.co_filename == outer.__code__.co_filename
        assert list(code.co_positions()) == list(outer.__code__.co_positions())


def test_different_constants_give_different_bytes():
    values = slice(1, 2), slice(1, 3), slice(1, 2, 1), slice(1.0, 2), (1, 2, None), (slice(1, 2),)
    assert len({dump_code(with_constant(value)) for value in values}) == len(values)


def test_the_bytes_do_not_depend_on_who_else_holds_a_constant():
    held = slice(int("1000"), None)
    assert dump_code(with_constant(held)) == dump_code(with_constant(slice(int("1000"), None)))
