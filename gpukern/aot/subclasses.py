"""Says which subclasses of an example's class a built kernel treats as Python would."""

from __future__ import annotations

import dataclasses

from gpukern.aot.embedded import own_members
from gpukern.aot.translations import Recipe
from gpukern.errors import CompileError
from gpukern.language.subclasses import OF_ARRAYS, OF_NUMBERS, OF_TUPLES, has_own_meaning
from gpukern.signature import Argument, ArrayArgument, ObjectArgument, ScalarArgument, TupleArgument
from gpukern.types import INT64

_UNDERSTOOD = "numpy.memmap numpy.recarray numpy.rec.recarray ml_dtypes torch.Tensor"


def understood_classes(recipe: Recipe) -> str:
    """Names the subclasses and modules whose special methods make no difference to a kernel.

    A matrix or a flag is among them unless the kernel does what tells it from its base class.
    """
    understood, signature = _UNDERSTOOD, recipe.signature
    for name in ("numpy.matrix", "enum"):
        arguments = tuple(_as_subclass(each, name) for each in signature.arguments)
        try:
            if arguments != signature.arguments:
                other = dataclasses.replace(signature, arguments=arguments)
                dataclasses.replace(recipe, signature=other).translate()
        except CompileError:
            continue
        understood += f" {name}"
    return understood


def _as_subclass(argument: Argument, name: str) -> Argument:
    match argument:
        case ArrayArgument(ndim=2) if name == "numpy.matrix":
            return dataclasses.replace(argument, is_matrix=True)
        case ScalarArgument(type, weak=True) if name == "enum" and type is INT64:
            return dataclasses.replace(argument, is_flags=True)
        case TupleArgument(items) | ObjectArgument(items):
            return dataclasses.replace(argument, items=tuple(_as_subclass(x, name) for x in items))
    return argument


def rule_for(argument: Argument, understood: str) -> tuple[str, str, tuple[str, ...], bool]:
    """What `embedded.departure` takes: the members that matter, the classes whose members do not,
    those that the example had, and whether a value must have them too.
    """
    if not isinstance(argument, TupleArgument):
        names = OF_ARRAYS if isinstance(argument, ArrayArgument) else OF_NUMBERS
        return " ".join(sorted(names)), understood, (), False
    owner = argument.owner or tuple
    ancestors = (each for each in owner.__mro__ if each not in (tuple, object))
    methods = {name for each in ancestors for name in vars(each) if not name.startswith("_")}
    members = " ".join(sorted(OF_TUPLES | methods))
    return members, understood, own_members(owner, members, understood), has_own_meaning(owner)
