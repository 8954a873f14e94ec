"""The user's classes of tuples, and what all classes share: `super()` and binding members."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from gpukern.captures import MISSING, TUPLE_FIELD
from gpukern.errors import CompileError
from gpukern.frontend.rules.sequences import listed
from gpukern.frontend.rules.tuple_methods import instance_of
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.syntax.arguments import match_arguments
from gpukern.frontend.terms import Fields, Method, Static, Super, Term, Tuple, describe, protocols
from gpukern.frontend.terms.emitter import Emitter
from gpukern.frontend.terms.mistakes import no_attribute
from gpukern.language.subclasses import is_standard


def is_tuple_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, tuple)


def is_generated_constructor(value: object) -> bool:
    """Whether a value is the `__new__` that `namedtuple` writes, which has no source."""
    return isinstance(value, FunctionType) and "_tuple_new" in value.__globals__


def require_plain_metaclass(cls: type) -> None:
    if any("__call__" in vars(each) for each in inspect.getmro(type(cls)) if each is not type):
        raise CompileError(f"kernels cannot run the metaclass of '{cls.__name__}'")


def construct(
    activation: Activation, cls: type, arguments: list[Term], keywords: dict[str, Term]
) -> Term:
    """`cls(*arguments, **keywords)`."""
    emitter, name = activation.emitter, cls.__name__
    require_plain_metaclass(cls)
    new = emitter.reader.member(cls.__mro__, "__new__")
    new = Static(new.__func__ if isinstance(new, staticmethod) else new)
    made = emitter.call_term(new, [Static(cls), *arguments], keywords, name)
    is_instance = cls in (protocols.own_class(made) or object).__mro__
    if is_instance and (initialise := protocols.method(emitter, made, "__init__")):
        emitter.call_term(initialise, arguments, keywords, f"{name}.__init__")
    return made


def run_generated_constructor(
    activation: Activation,
    new: FunctionType,
    arguments: list[Term],
    keywords: dict[str, Term],
    name: str,
) -> Term:
    outside = activation.session.outside
    _, *fields = inspect.signature(new).parameters.values()
    given = match_arguments(inspect.Signature(fields), arguments[1:], keywords, name)
    items = [given.get(each.name) or outside.default(new, each.name) for each in fields]
    return instance_of(activation.emitter, arguments[0], Tuple(tuple(filter(None, items))))


def make_super(activation: Activation, arguments: Sequence[Term]) -> Super:
    if not arguments and activation.scope.parameters and activation.callee.parent is None:
        first = activation.variables[activation.scope.parameters[0]].binding
        cls = activation.emitter.reader.variable(activation.callee.function, "__class__")
        arguments = (Static(cls), first.term) if first else ()
    match arguments:
        case Static(type() as cls), receiver if cls in _class_behind(receiver).__mro__:
            return Super((receiver,), cls)
    raise CompileError(
        "super() has no class and instance to work on here",
        hint="Call it in a method, or name the base class, as in Base.method(self).",
    )


def _class_behind(receiver: Term) -> type:
    if isinstance(receiver, Static):
        return receiver.value if isinstance(receiver.value, type) else type(receiver.value)
    return protocols.own_class(receiver) or tuple


def super_attribute(activation: Activation, proxy: Super, name: str) -> Term:
    (receiver,) = proxy.items
    cls = _class_behind(receiver)
    member = activation.emitter.reader.member(
        cls.__mro__[cls.__mro__.index(proxy.label) + 1 :], name
    )
    if member is MISSING:
        raise no_attribute(proxy, name, ())
    return get_member(activation, member, receiver, cls, name)


def tuple_attribute(activation: Activation, owner: Tuple, name: str) -> Term:
    emitter = activation.emitter
    names, cls, hidden = owner.label or Fields(())
    if cls is None and name in names:
        return owner.items[names.index(name)]
    if names and name == "_fields":
        return Tuple(tuple(map(Static, names)))
    if cls is None and names and name == "_replace":
        return Method((owner,), _replace)
    if cls is not None:
        if cls.__getattribute__ is not tuple.__getattribute__:
            problem = f"kernels cannot run the __getattribute__ of '{cls.__name__}'"
            raise CompileError(problem, hint="Define properties or __getattr__ instead.")
        if name == "__class__":
            return Static(cls)
        member = emitter.reader.member(cls.__mro__, name)
        is_computed = isinstance(member, property | functools.cached_property | TUPLE_FIELD)
        if name in hidden and not is_computed:
            raise CompileError(
                f"'{name}' was set on this one {cls.__name__}, and a kernel sees only its items",
                hint="Make it a field.",
            )
        if member is not MISSING:
            return get_member(activation, member, owner, cls, name)
        if result := protocols.invoke(emitter, owner, "__getattr__", Static(name)):
            return result
    error = no_attribute(owner, name, names)
    error.hint = error.hint or (f"Its fields are {', '.join(names)}." if names else "")
    raise error


def get_member(activation: Activation, member: Any, receiver: Term, cls: type, name: str) -> Term:
    """What Python's descriptor protocol makes of a member of the receiver's class."""
    if isinstance(receiver, Tuple):
        if isinstance(member, TUPLE_FIELD):
            _, (position, _) = member.__reduce__()
            return receiver.items[int(position)]
        if name == "_replace" and is_standard(member, name):
            return Method((receiver,), _replace)
    if bound := protocols.bind(member, receiver, cls):
        return bound
    if type(member) in (property, functools.cached_property):
        getter = member.fget if isinstance(member, property) else member.func
        return activation.emitter.call_term(Static(getter), [receiver], {}, name)
    if hasattr(type(member), "__get__"):
        problem = f"'{name}' of '{cls.__name__}' is {describe(Static(member))}"
        raise CompileError(f"{problem}, which kernels cannot run", hint="Make it a property.")
    return activation.session.outside.lift(member, name)


def _replace(emitter: Emitter, owner: Tuple, /, **changes: Term) -> Term:
    names = owner.label.names
    if unknown := changes.keys() - names:
        raise no_attribute(owner, min(unknown), names)
    items = tuple(map(changes.get, names, listed(emitter, owner, "_replace()")))
    if len(items) != len(names):
        raise CompileError(f"_replace() needs {len(names)} items, and __iter__ gave {len(items)}")
    made = protocols.invoke(emitter, owner, "_make", Tuple(items))
    return made or Tuple(items, owner.label._replace(hidden=()))
