"""The commonest operations as functions of nodes alone, whose results can be looked up."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern.fusion import elementwise, reductions
from gpukern.fusion.graph import Node
from gpukern.fusion.trace import Trace, UnfusableError
from gpukern.fusion.values import NodeRule


def _ufunc(ufunc: np.ufunc, is_reflected: bool, trace: Trace, *operands: Any) -> Node:
    if len(operands) != ufunc.nin:
        raise UnfusableError
    return elementwise.apply_ufunc(trace, ufunc, operands[::-1] if is_reflected else operands)[0]


def _reduction(name: str, trace: Trace, node: Node) -> Node:
    return reductions.reduce(trace, name, node)


UFUNCS: dict[object, tuple[NodeRule, NodeRule]] = {
    each: (functools.partial(_ufunc, each, False), functools.partial(_ufunc, each, True))
    for each in vars(np).values()
    if type(each) is np.ufunc and each.nout == 1 and not each.signature and each is not np.power
}
"""For when the first operand is the traced one, and for when the second is."""
SQUARE: NodeRule = functools.partial(_ufunc, np.power, False)
"""Only for an exponent of 2, since a power's operation depends on the exponent's value."""
METHODS: dict[str, NodeRule] = {
    **{name: functools.partial(_reduction, name) for name in ("sum", "min", "max", "any", "all")},
    "copy": lambda trace, node: trace.arranged(node, node.shape, None),
}
"""When they are called with no arguments."""


@functools.cache
def outer(ufunc: np.ufunc) -> NodeRule:
    return functools.partial(elementwise.outer, ufunc=ufunc)
