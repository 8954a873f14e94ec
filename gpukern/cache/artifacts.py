"""An artifact as JSON and back. Classes are never imported by a name that an entry gives."""

from __future__ import annotations

import builtins
import dataclasses
import json
from typing import Any

from gpukern import errors
from gpukern.artifact import Artifact, Code, Guards, Slot
from gpukern.cache import store
from gpukern.cache.keys import UnkeyableError, digest
from gpukern.cache.objects import Objects
from gpukern.core.versions import Multiple
from gpukern.errors import Advice, Span
from gpukern.ir import Hole, Message, Site
from gpukern.signature import Signature, SizeGuard
from gpukern.types import COMPLEX64, COMPLEX128, SCALARS, Pointer, Space

_TYPES: dict[str, Any] = {
    str(each): each for each in (*SCALARS, COMPLEX64, COMPLEX128, *map(Pointer, Space))
}


def encode(artifact: Artifact, objects: Objects) -> dict[str, Any]:
    """The code goes to an entry of its own, so that variants can be looked through without it."""
    guards = artifact.guards
    return {
        "target": artifact.target,
        "arch": artifact.arch,
        "name": artifact.name,
        "slots": [(slot.word, str(slot.type)) for slot in artifact.slots],
        "guards": (guards.small, guards.disjoint, guards.inequalities, guards.sizes),
        "multiples": guards.multiples,
        "equal_strides": guards.equal_strides,
        "unused_axes": guards.unused_axes,
        "elements": artifact.elements,
        "written": sorted(map(int, artifact.written)),
        "shared_bytes": artifact.shared_bytes,
        "sites": [
            (
                _name_class(site.exception, objects),
                _encode_message(site.message),
                encode_span(site.span),
            )
            for site in artifact.sites
        ],
        "prints": [_encode_message(message) for message in artifact.prints],
        "advice": [
            (_name_class(each.category, objects), each.message, encode_span(each.span))
            for each in artifact.advice
        ],
        "code": keep_code(artifact.code),
    }


def decode(fields: dict[str, Any], signature: Signature, objects: Objects) -> Artifact:
    """All but the code, which `with_code` adds."""
    small, disjoint, inequalities, sizes = fields["guards"]
    return Artifact(
        fields["target"],
        fields["arch"],
        fields["name"],
        signature,
        Code(b""),
        slots=tuple(Slot(word, _TYPES[type]) for word, type in fields["slots"]),
        guards=Guards(
            small,
            disjoint,
            _tuples(inequalities),
            tuple(map(SizeGuard._make, sizes)),
            tuple(map(Multiple._make, fields["multiples"])),
            _tuples(fields["equal_strides"]),
            tuple(fields["unused_axes"]),
        ),
        written=frozenset(fields["written"]),
        shared_bytes=fields["shared_bytes"],
        sites=tuple(
            Site(_find_class(exception, objects), _decode_message(message), Span(*span))
            for exception, message, span in fields["sites"]
        ),
        prints=tuple(map(_decode_message, fields["prints"])),
        advice=tuple(
            Advice(_find_class(category, objects), message, Span(*span))
            for category, message, span in fields["advice"]
        ),
        cache=True,
        elements=fields["elements"],
    )


def with_code(artifact: Artifact, fields: dict[str, Any]) -> Artifact | None:
    code = find_code(fields["code"])
    return dataclasses.replace(artifact, code=code) if code else None


def keep_code(code: Code) -> str:
    """Stores code under its own digest, and gives that."""
    contents = json.dumps(dict(code.properties)).encode() + b"\n" + code.binary
    name = digest(contents)
    store.fetch(name, lambda: contents)
    return name


def find_code(name: str) -> Code | None:
    if (contents := store.read(name)) is None:
        return None
    properties, _, binary = contents.partition(b"\n")
    return Code(binary, json.loads(properties))


def _name_class(cls: type[BaseException], objects: Objects) -> str | int:
    """A class that the kernel read from outside has a number, and so comes back live."""
    if (number := objects.number(cls)) is not None:
        return number
    if _find_class(cls.__name__, objects) is not cls:
        raise UnkeyableError
    return str(cls.__name__)


def _find_class(name: str | int, objects: Objects) -> Any:
    if isinstance(name, int):
        return objects.numbered[name]
    return getattr(errors, name, None) or getattr(builtins, name, None)


def encode_span(span: Span) -> tuple[object, ...]:
    return span.filename, span.line, span.column, span.end_column, span.function


def _encode_message(message: Message) -> list[object]:
    return [
        part if isinstance(part, str) else (str(part.type), part.weak, part.conversion, part.spec)
        for part in message.parts
    ]


def _decode_message(parts: list[Any]) -> Message:
    return Message(tuple(x if isinstance(x, str) else Hole(_TYPES[x[0]], *x[1:]) for x in parts))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
