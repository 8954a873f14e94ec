"""Variables that hold an array expression which is too long to be a small array.

Such an array never gets memory, so nothing can change it, and each use computes its elements
anew. That is what NumPy gives as long as nothing has written what the expression reads.
"""

from __future__ import annotations

from dataclasses import replace

from gpukern.errors import UnknownSizeError
from gpukern.frontend import limits
from gpukern.frontend.syntax import calls
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.terms import ArrayExpression, Index, Number, Term
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.small_arrays import can_be_small, may_change, settled


def held(emitter: Emitter, term: Term) -> Term:
    """What a variable holds once a term is assigned to it."""
    if not isinstance(term, ArrayExpression) or can_be_small(term.shape):
        return settled(emitter, term)
    span, compute = emitter.span, term.at

    def at(index: Index) -> Number:
        emitter.expressions += 1
        if emitter.expressions > limits.EXPRESSIONS:
            raise calls.too_large()
        use, emitter.span = emitter.span, span  # An element fails on the line that defines it.
        number = compute(index)
        emitter.span = use
        return number

    return replace(term, at=at, sources=tuple(dict.fromkeys(term.sources)))


def resumed(activation: Activation, name: str, array: ArrayExpression) -> ArrayExpression:
    """The value of a variable, as if its expression stood where it is now read."""
    assert array.start
    since = activation.paths.statements_since(*array.start)
    if since is None:
        obstacle = "a loop has begun or a branch has ended"
    elif may_change(since, array.sources):
        obstacle = "a store or a barrier may have changed what it reads"
    else:
        statements = activation.emitter.statements
        return replace(array, start=(statements, len(statements)))
    raise UnknownSizeError(
        f"'{name}' is too long to be a small array, so it is computed where it is used, but since "
        f"its assignment {obstacle}",
        hint=f"Assign '{name}' just before this line, or store it in a scratch array with a row "
        "for each thread.",
    )
