"""Refusals at run time, for a derivative that exists on some data and not on other."""

from __future__ import annotations

from gpukern.ir import Builder, Function, Message, Site, Value, walk_ops


class _Refusal(Site):
    """The site of a check that the kernel itself does not make."""


def refuse(builder: Builder, condition: Value, exception: type[Exception], text: str) -> None:
    site = _Refusal(exception, Message((text,)), builder.span)
    builder.effect("check", builder.op("not", condition), attribute=site)


def may_refuse(function: Function) -> bool:
    return any(isinstance(op.attribute, _Refusal) for op in walk_ops(function.body))
