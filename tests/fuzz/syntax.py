"""Random kernels as trees, their source text, and the smaller trees that shrinking tries."""

import dataclasses
import re
import textwrap
from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """Source text with a `{}` for each child.

    An expression has a `kind`: a dtype's name, or "int" for a Python int. A statement has none, and
    a child that is a tuple of statements is an indented block. `unwraps` says that the blocks of a
    statement are valid in its place.
    """

    template: str
    children: tuple = ()
    kind: str | None = None
    unwraps: bool = False


def render(node):
    if isinstance(node, Node):
        return node.template.format(*map(render, node.children))
    return textwrap.indent("\n".join(map(render, node)) or "pass", "    ")


def names_in(text):
    return set(re.findall(r"(?<![.\w])[a-z]\w*", text))


def simplifications(node, leaves):
    """Trees with one part removed, the large parts first. `leaves` gives a leaf for each type."""
    if isinstance(node, Node):
        if node.kind and node.children:
            yield from (Node(leaf, kind=node.kind) for leaf in leaves.get(node.kind, ()))
            yield from _nearest(node, node.kind)
        for parts in _with_one_simplified(node.children, leaves):
            yield dataclasses.replace(node, children=parts)
        return
    for position, statement in enumerate(node):
        before, after = node[:position], node[position + 1 :]
        yield before + after
        if statement.unwraps:
            blocks = (child for child in statement.children if isinstance(child, tuple))
            yield from (before + block + after for block in blocks)
    yield from _with_one_simplified(node, leaves)


def _with_one_simplified(parts, leaves):
    for position, part in enumerate(parts):
        for simpler in simplifications(part, leaves):
            yield (*parts[:position], simpler, *parts[position + 1 :])


def _nearest(expression, kind):
    for child in expression.children:
        if child.kind == kind:
            yield child
        else:
            yield from _nearest(child, kind)
