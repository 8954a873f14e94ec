"""Matches the arguments of a call to the parameters of its function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from gpukern.errors import CompileError
from gpukern.frontend.syntax.activations import Callee
from gpukern.frontend.terms import Keywords, Term, Tuple


def match_arguments(
    signature: inspect.Signature,
    arguments: Sequence[Term],
    keywords: dict[str, Term],
    name: str,
    partly: bool = False,
) -> dict[str, Any]:
    """The arguments by the names of their parameters. If `partly`, any may be left out."""
    try:
        bind = signature.bind_partial if partly else signature.bind
        return bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise _bad_arguments(signature, name, str(error)) from None


def _bad_arguments(signature: inspect.Signature, name: str, problem: str) -> CompileError:
    stars: dict[object, str] = {
        inspect.Parameter.VAR_POSITIONAL: "*",
        inspect.Parameter.VAR_KEYWORD: "**",
    }
    names = [stars.get(each.kind, "") + each.name for each in signature.parameters.values()]
    kinds = [each.kind for each in signature.parameters.values()]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        names.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    hint = f"In a kernel it is called as {name}({', '.join(names)})."
    if problem.endswith("'mask'") and names[:2] == ["array", "offset"]:
        hint += " Edges need no mask. For another limit, pass a view such as a[:n]."
    return CompileError(f"{name}(): {problem}", hint=hint)


def bind(
    callee: Callee,
    arguments: list[Term],
    keywords: dict[str, Term],
    default: Callable[[str], Term | None],
) -> list[Term]:
    """A term for each parameter, in order."""
    scope = callee.scope
    declared = scope.node.args
    is_plain = not (keywords or declared.vararg or declared.kwonlyargs or declared.kwarg)
    if is_plain and len(arguments) == len(scope.parameters):
        return arguments
    parameters = [
        p.replace(name=callee.mangled(p.name)) for p in scope.signature.parameters.values()
    ]
    given = match_arguments(
        inspect.Signature(parameters), arguments, keywords, scope.name, partly=True
    )
    bound: list[Term] = []
    for parameter in parameters:
        name = parameter.name
        if parameter.kind is parameter.VAR_POSITIONAL:
            bound.append(Tuple(given.get(name, ())))
        elif parameter.kind is parameter.VAR_KEYWORD:
            extra = given.get(name, {})
            bound.append(Keywords(tuple(extra.values()), tuple(extra)))
        elif term := given.get(name) or default(name):
            bound.append(term)
        else:
            raise _bad_arguments(
                scope.signature, scope.name, f"missing a required argument: '{name}'"
            )
    return bound
