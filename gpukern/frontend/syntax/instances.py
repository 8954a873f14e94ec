"""The attributes of dataclasses, and of the other objects that are a kernel's arguments."""

from __future__ import annotations

import ast
import functools
from types import FunctionType, MemberDescriptorType

from gpukern.captures import MISSING
from gpukern.errors import CompileError
from gpukern.frontend.syntax import classes
from gpukern.frontend.syntax.activations import Activation
from gpukern.frontend.terms import (
    NONE,
    OUTSIDE,
    Conflict,
    Instance,
    Lazy,
    Memory,
    Reference,
    Static,
    Table,
    Term,
    describe,
    parts,
    protocols,
)
from gpukern.frontend.terms.mistakes import no_attribute
from gpukern.frontend.terms.small_arrays import settled
from gpukern.language.subclasses import is_dataclass


def contents(activation: Activation, owner: Term) -> Instance:
    """The attributes that an instance has now, wherever it is from."""
    if isinstance(owner, Reference):
        return activation.paths.heap.contents(owner)
    if isinstance(owner, Static):
        return activation.session.outside.contents(owner.value)
    assert isinstance(owner, Instance)
    return owner


def attribute(activation: Activation, owner: Instance | Reference, name: str) -> Term:
    emitter, held = activation.emitter, contents(activation, owner)
    members = held.label
    cls = members.owner
    if isinstance(emitter.reader.member(cls.__mro__, "__getattribute__"), FunctionType):
        problem = f"kernels cannot run the __getattribute__ of '{cls.__name__}'"
        raise CompileError(problem, hint="Define properties or __getattr__ instead.")
    if name == "__class__":
        return Static(cls)
    if members.places and name not in members.looked_up:
        members.require_read(_read_alike(activation, name))
    if name in members.names:
        term: Term = held.items[members.names.index(name)]
        if isinstance(term, Conflict):
            raise CompileError(f"'{name}' of {describe(owner)} {term.problem}", hint=term.hint)
        return term
    member = emitter.reader.member(cls.__mro__, name)
    if isinstance(member, functools.cached_property):
        problem = f"a {cls.__name__} that is made in a kernel cannot cache '{name}'"
        raise CompileError(problem, hint="Make it a property.")
    if member is not MISSING and not isinstance(member, MemberDescriptorType):
        return classes.get_member(activation, member, owner, cls, name)
    # The launch has already asked the `__getattr__` of an argument.
    if not members.places and (
        result := protocols.invoke(emitter, owner, "__getattr__", Static(name))
    ):
        return result
    raise no_attribute(owner, name, [*members.names, *getattr(cls, "__dataclass_fields__", ())])


def _read_alike(activation: Activation, name: str) -> set[str]:
    """A name, and the others that this function reads from the same owners: one retry finds all."""
    mangled = activation.callee.mangled
    reads = [
        (activation.text(node.value), mangled(node.attr))
        for node in ast.walk(activation.scope.node)
        if isinstance(node, ast.Attribute)
    ]
    owners = {owner for owner, each in reads if each == name}
    return {name, *(each for owner, each in reads if owner in owners)}


def assign(activation: Activation, owner: Instance | Reference, name: str, term: Term) -> None:
    """`owner.name = term`."""
    term = settled(activation.emitter, term)
    if not protocols.invoke(activation.emitter, owner, "__setattr__", Static(name), term):
        store(activation, owner, Static(name), term)


def store(activation: Activation, owner: Term, key: Term, term: Term, /) -> Term:
    """`object.__setattr__`."""
    if not isinstance(key, Static) or not isinstance(key.value, str):
        raise CompileError(f"the name of an attribute must be a string, not {describe(key)}")
    name, emitter = key.value, activation.emitter
    if not isinstance(owner, Instance | Reference):
        raise CompileError(f"cannot assign to the attribute '{name}' of {describe(owner)}")
    held = contents(activation, owner)
    members = held.label
    cls = members.owner
    member = emitter.reader.member(cls.__mro__, name)
    if type(member) is property:
        if member.fset is None:
            problem = f"the property '{name}' of '{cls.__name__}' has no setter"
            raise CompileError(problem, hint=f"Define one with @{name}.setter.")
        emitter.call_term(Static(member.fset), [owner, term], {}, name)
        return NONE
    is_slot = isinstance(member, MemberDescriptorType)
    if hasattr(type(member), "__set__") and not is_slot:
        problem = f"'{name}' of '{cls.__name__}' is {describe(Static(member))}"
        raise CompileError(f"{problem}, which kernels cannot run", hint="Make it a property.")
    old = dict(zip(members.names, held.items, strict=True)).get(name)
    if term is old and isinstance(term, Memory | Table | Instance | Reference):
        return NONE  # as after `p.v += x`
    if OUTSIDE in members.origins:
        verb = "is" if isinstance(owner, Instance) else "may be"
        raise CompileError(
            f"cannot assign to '{name}': this {cls.__name__} {verb} from outside the kernel, and "
            "the host would not see the change",
            hint=f"For a result, keep an array there, and write item.{name}[...] on the left. "
            + (
                f"For this thread alone, use a copy: dataclasses.replace(item, {name}=value)."
                if is_dataclass(cls)
                else "For this thread alone, use a variable."
            ),
        )
    if isinstance(owner, Instance) or owner.label.is_sealed:
        raise frozen(cls, name)
    if not (is_slot or cls.__dictoffset__):
        problem = f"'{cls.__name__}' has slots, and none for '{name}'"
        raise CompileError(problem, hint="Make it a field.")
    if any(isinstance(part, Lazy) for part in parts(term)):
        raise CompileError(
            f"an iterator cannot be kept in '{name}'", hint="Keep its items with tuple(...)."
        )
    activation.paths.heap.write(owner, name, term)
    return NONE


def frozen(cls: type, name: str) -> CompileError:
    return CompileError(
        f"cannot assign to the field '{name}' of '{cls.__name__}', which is frozen",
        hint=f"Make another with dataclasses.replace(item, {name}=value). To change an array that "
        f"it holds, write item.{name}[...] on the left.",
    )
