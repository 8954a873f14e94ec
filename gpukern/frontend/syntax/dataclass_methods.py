"""Making a dataclass, `dataclasses.replace`, and the methods that `@dataclass` writes.

Those methods have no source, so each is done again here from the class's fields.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType, MemberDescriptorType
from typing import Any

from gpukern.captures import MISSING, DataclassField, dataclass_fields
from gpukern.errors import CompileError
from gpukern.frontend.rules import printing
from gpukern.frontend.rules.comparisons import compare
from gpukern.frontend.syntax import attributes, classes, instances
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.syntax.arguments import match_arguments
from gpukern.frontend.terms import (
    NONE,
    Conflict,
    Instance,
    Members,
    Reference,
    Static,
    Term,
    Tuple,
    describe,
    protocols,
)
from gpukern.frontend.terms.mistakes import no_attribute
from gpukern.frontend.terms.small_arrays import settled
from gpukern.language.subclasses import is_dataclass

_SYMBOLS = {f"__{name}__": symbol for symbol, name in protocols.COMPARISONS.items()}
_COPY = "Write x.copy() for an array, and dataclasses.replace(x) for a dataclass."
_NAME_FIELDS = "Name the fields, as in (p.x, p.y), or define __iter__ and write tuple(p)."
_REFUSED: dict[object, str] = {
    **dict.fromkeys((copy.copy, copy.deepcopy), _COPY),
    **dict.fromkeys((dataclasses.astuple, dataclasses.asdict, dataclasses.fields), _NAME_FIELDS),
}


def rule_for(value: object) -> Callable[..., Term] | None:
    """What calling a value does, if that is defined here. It takes the activation first."""
    if isinstance(value, type):
        return partial(_construct, value) if is_dataclass(value) else None
    if value is dataclasses.replace:
        return _replace
    if value is object.__setattr__:
        return instances.store
    if value is object.__init__:
        return lambda activation, instance, /: NONE
    if isinstance(value, FunctionType):
        if value in _REFUSED:
            problem = f"kernels cannot call {value.__module__}.{value.__name__}()"
            raise CompileError(problem, hint=_REFUSED[value])
        # `__repr__` is wrapped, to catch recursion.
        code = getattr(value, "__wrapped__", value) if value.__name__ == "__repr__" else value
        if isinstance(code, FunctionType) and code.__code__.co_qualname.startswith("__create_fn__"):
            return partial(_run_generated, value)
    return None


def _construct(cls: Any, activation: Activation, /, *arguments: Term, **keywords: Term) -> Term:
    emitter, heap = activation.emitter, activation.paths.heap
    classes.require_plain_metaclass(cls)
    if emitter.reader.member(cls.__mro__, "__new__") is not object.__new__:
        problem = f"kernels cannot run the __new__ of '{cls.__name__}'"
        raise CompileError(problem, hint="Do its work in __post_init__, or in a class method.")
    if inspect.isabstract(cls):
        raise CompileError(f"'{cls.__name__}' is abstract", hint="Make one of a subclass.")
    made = heap.new(cls)
    if initialise := protocols.method(emitter, made, "__init__"):
        emitter.call_term(initialise, list(arguments), keywords, cls.__name__)
    elif arguments or keywords:
        raise CompileError(f"{cls.__name__}() takes no arguments")
    if not cls.__dataclass_params__.frozen or "__dataclass_params__" not in vars(cls):
        return made
    made.label.is_sealed = True
    held = heap.contents(made)
    return Instance(held.items, Members(cls, held.label.names))


def _run_generated(
    method: FunctionType, activation: Activation, owner: Term, /, *others: Term, **keywords: Term
) -> Term:
    name, cls = method.__name__, protocols.class_with_methods(owner)
    reader = activation.emitter.reader
    bases = cls.__mro__ if cls else ()
    definer = next((each for each in bases if reader.own_member(each, name) is method), None)
    if definer is None:
        raise CompileError(f"this {name} needs an instance of its class, not {describe(owner)}")
    fields = [field for field in dataclass_fields(definer) if not field.is_init_var]
    match name, others:
        case "__init__", _:
            _initialise(activation, definer, owner, others, keywords)
            return NONE
        case "__repr__", ():
            return _represent(activation, owner, [each.name for each in fields if each.repr])
        case "__setattr__", (Static(str() as field) as key, value):
            if cls is definer or any(each.name == field for each in fields):
                raise instances.frozen(definer, field)
            return instances.store(activation, owner, key, value)
        case _, (other,) if name in _SYMBOLS:
            if protocols.class_with_methods(other) is not cls:
                return Static(NotImplemented)
            names = [each.name for each in fields if each.compare]
            left, right = (Tuple(_values(activation, each, names)) for each in (owner, other))
            return compare(_SYMBOLS[name], activation.emitter, left, right)
    raise CompileError(f"kernels cannot run the {name} of '{definer.__name__}' in this way")


def _initialise(
    activation: Activation,
    cls: Any,
    owner: Term,
    arguments: tuple[Term, ...],
    keywords: dict[str, Term],
) -> None:
    emitter, fields = activation.emitter, dataclass_fields(cls)
    if not isinstance(owner, Instance | Reference):
        raise CompileError(f"cannot assign to the fields of {describe(owner)} that is captured")
    parameters = sorted((_parameter(each) for each in fields if each.init), key=lambda p: p.kind)
    given = match_arguments(inspect.Signature(parameters), arguments, keywords, cls.__name__)
    passed_on = []
    for field in fields:
        if not (field.name in given or field.has_default):
            continue
        if not field.init and (shared := _class_attribute(activation, owner, field.name)):
            # Python leaves it to the class. As a field, it can be assigned on some paths only.
            instances.store(activation, owner, Static(field.name), shared)
            continue
        term = given.get(field.name) or _default(activation, cls, field.name)
        if field.is_init_var:
            passed_on.append(term)
        elif cls.__dataclass_params__.frozen:
            instances.store(activation, owner, Static(field.name), term)
        else:
            instances.assign(activation, owner, field.name, term)
    if emitter.reader.member(cls.__mro__, "__post_init__") is not MISSING:
        protocols.invoke(emitter, owner, "__post_init__", *passed_on)


def _parameter(field: DataclassField) -> inspect.Parameter:
    kinds = inspect.Parameter
    kind = kinds.KEYWORD_ONLY if field.kw_only else kinds.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(field.name, kind, default=None if field.has_default else kinds.empty)


def _class_attribute(activation: Activation, owner: Instance | Reference, name: str) -> Term | None:
    """The default of a field as the instance's own class has it, unless `__init__` must set it."""
    cls, reader = owner.label.owner, activation.emitter.reader
    member = reader.member(cls.__mro__, name)
    if member is MISSING or isinstance(member, MemberDescriptorType):
        return None
    is_factory, _ = reader.field_default(cls, name)
    return None if is_factory else activation.session.outside.lift(member, name)


def _default(activation: Activation, cls: type, name: str) -> Term:
    emitter = activation.emitter
    is_factory, value = emitter.reader.field_default(cls, name)
    term = activation.session.outside.lift(value, name)
    if is_factory:
        return settled(emitter, emitter.call_term(term, [], {}, f"the default_factory of {name}"))
    return term


def _values(activation: Activation, owner: Term, names: list[str]) -> tuple[Term, ...]:
    _require_read(activation, owner, names)
    return tuple(attributes.attribute(activation, owner, name) for name in names)


def _require_read(activation: Activation, owner: Term, names: list[str]) -> None:
    if isinstance(owner, Instance | Reference):
        instances.contents(activation, owner).label.require_read(names)


def _represent(activation: Activation, owner: Term, names: list[str]) -> Term:
    cls = protocols.class_with_methods(owner)
    assert cls is not None
    pieces = [printing.Piece(Static(f"{cls.__qualname__}("))]
    for name, value in zip(names, _values(activation, owner, names), strict=True):
        pieces.append(printing.Piece(Static(f"{name}=" if name == names[0] else f", {name}=")))
        pieces += printing.formatted(activation.emitter, value, "r")
    return printing.text_of([*pieces, printing.Piece(Static(")"))])


def _replace(activation: Activation, owner: Term, /, **changes: Term) -> Term:
    cls = protocols.class_with_methods(owner)
    if cls is None or not is_dataclass(cls):
        hint = "A named tuple has x._replace(...)." if isinstance(owner, Tuple) else ""
        problem = f"dataclasses.replace() needs a dataclass, not {describe(owner)}"
        raise CompileError(problem, hint=hint)
    fields = {field.name: field for field in dataclass_fields(cls)}
    if unknown := changes.keys() - fields:
        raise no_attribute(owner, min(unknown), fields)
    for name, field in fields.items():
        if name in changes and not field.init:
            problem = f"'{name}' has init=False, so dataclasses.replace() cannot be given it"
            raise CompileError(problem, hint="Assign it afterwards.")
        if name not in changes and field.is_init_var and not field.has_default:
            raise CompileError(f"dataclasses.replace() must be given the InitVar '{name}'")
    kept = [name for name, field in fields.items() if field.init and name not in changes]
    _require_read(activation, owner, kept)
    held = instances.contents(activation, owner)
    stored = dict(zip(held.label.names, held.items, strict=True))
    for name in kept:
        term = stored.get(name)
        # A field that kernels cannot use is copied all the same: only reading it is an error.
        is_copied = isinstance(term, Conflict)
        changes[name] = (
            term if term and is_copied else attributes.attribute(activation, owner, name)
        )
    return _construct(cls, activation, **changes)
