"""Runs a pass on IR text, and compares what it makes with other text."""

import itertools
import re
import textwrap

from gpukern.ir import Kernel, format_function, verify
from gpukern.passes.assemble import assemble, read_only_pointers
from tests.ir.parser import NAME, parse


def function_of(text):
    verify(function := parse(text))
    return function


def kernel_of(text, block=(64, 1, 1)):
    """A kernel whose arrays do not overlap."""
    function = function_of(text)
    return assemble(function, block, read_only_pointers(function), True, False)


def assert_becomes(result, expected):
    """The result must be well formed, and have the expected body but for the names of values.

    Parameters keep their names, so that the expected text need not declare them again.
    """
    function = result.function if isinstance(result, Kernel) else result
    verify(function)
    header, _, body = format_function(function).partition("\n")
    parameters = set(re.findall(NAME, header))

    def numbered(text):
        count, numbers = itertools.count(), {}

        def rename(match):
            if match[0] in parameters:
                return match[0]
            return numbers.get(match[0]) or numbers.setdefault(match[0], f"%{next(count)}")

        return re.sub(NAME, rename, textwrap.dedent(text).strip())

    assert numbered(body) == numbered(expected)


def assert_unchanged(step, subject, *arguments):
    function = subject.function if isinstance(subject, Kernel) else subject
    assert_becomes(step(subject, *arguments), format_function(function).partition("\n")[2])
