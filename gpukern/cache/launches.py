"""The first level: from a kernel's body and a signature to an artifact, without the compiler.

What a kernel depends on is known only once it has been translated, so there are two steps. Under
the key of the request lie its *traces*: for each earlier translation, the reads that it made from
outside. Making those reads again, on the live objects, gives a second key, and the captures. If an
entry has that key, the front end would see just what it saw then. It lists the variants that were
compiled, with their guards.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from gpukern.artifact import Artifact, is_disjoint, is_small
from gpukern.cache import artifacts, store
from gpukern.cache.keys import UnkeyableError, digest, key
from gpukern.cache.objects import Objects
from gpukern.captures import Capture, Read, Reader, is_value
from gpukern.signature import (
    HEADER_WORDS,
    Argument,
    ArrayArgument,
    ConstArgument,
    ObjectArgument,
    ScalarArgument,
    Signature,
    TupleArgument,
    Word,
)

_MOST_TRACES = 8
_MOST_VARIANTS = 16

_Found = TypeVar("_Found")
_Trace = list[list[Any]]
"""For each read, the method of `Reader`, the number of the object that it reads, and a name."""


class Request:
    """One compilation. `settings` is all else that decides the code, as parts of a key."""

    def __init__(
        self,
        body: object,
        signature: Signature,
        frame: Sequence[int] | None,
        guarded: bool,
        settings: object,
    ) -> None:
        self._body = body
        self._signature = signature
        self._example = frame
        self._frame = frame if guarded else None
        self._settings = settings

    def load(self) -> tuple[Artifact, tuple[Capture, ...]] | None:
        def decode(variant: Any, objects: Objects) -> Artifact | None:
            artifact = artifacts.decode(variant, self._signature, objects)
            suits = self._suits(artifact, variant["sizes"])
            return artifacts.with_code(artifact, variant) if suits else None

        return self.find(decode)

    def save(self, artifact: Artifact, reads: Sequence[Read], copies: Mapping[int, Any]) -> None:
        """`copies` are the contents of the captured arrays as the front end took them."""

        def encode(objects: Objects) -> object:
            return artifacts.encode(artifact, objects) | {"sizes": self._sizes()}

        self.keep(encode, reads, copies)

    def find(
        self, decode: Callable[[Any, Objects], _Found | None]
    ) -> tuple[_Found, tuple[Capture, ...]] | None:
        """The first variant that `decode` accepts, which need not be an artifact."""
        try:
            traces = _read_list(self._first_key(Objects()))
        except (UnkeyableError, RecursionError):
            return None
        for trace in traces:
            objects, reader = Objects(), Reader()
            # The trace may be that of other objects than these, on which a read can do anything.
            try:
                first = self._first_key(objects)
                seen = [
                    _describe(objects, how, getattr(reader, how)(objects.numbered[owner], name))
                    for how, owner, name in trace
                ]
            except Exception:
                continue
            for variant in _read_list(key(first, trace, seen)):
                if found := decode(variant, objects):
                    reader.restore_sources()
                    reader.watch(objects.arrays)
                    return found, reader.in_order()
        return None

    def keep(
        self, encode: Callable[[Objects], object], reads: Sequence[Read], copies: Mapping[int, Any]
    ) -> None:
        """Adds a variant, which `encode` gives as JSON's values."""
        objects = Objects(copies)
        trace: _Trace = []
        seen = []
        try:
            first = self._first_key(objects)
            for how, owner, name, value in reads:
                if (number := objects.number(owner)) is not None:
                    trace.append([how, number, name])
                    seen.append(_describe(objects, how, value))
                elif not is_value(owner):
                    return
            variant = encode(objects)
        except (UnkeyableError, RecursionError):
            return
        _add(key(first, trace, seen), variant, _MOST_VARIANTS)
        _add(first, trace, _MOST_TRACES)

    def _first_key(self, objects: Objects) -> str:
        signature = self._signature
        return key(
            "launch",
            self._settings,
            objects.describe(self._body),
            (signature.names, signature.block, signature.forall, self._frame is None),
            (signature.fixed, signature.repeated),
            [_describe_argument(objects, argument) for argument in signature.arguments],
        )

    def _suits(self, artifact: Artifact, sizes: list[int]) -> bool:
        """Whether the code is right for the launch, and as fast as compiling now would make it.

        One odd launch must not leave slow code for every later process. So code with checks serves
        only a launch of the same sizes: for other sizes the checks might be proved needless.
        """
        frame, guards = self._frame, artifact.guards
        if frame is None:
            return self._example is None or guards.allow_sizes(self._example)
        return (
            artifact.accepts(frame)
            and guards.small == is_small(self._signature, frame)
            and guards.disjoint == is_disjoint(self._signature, artifact.written, frame)
            and (not artifact.sites or sizes == self._sizes())
        )

    def _sizes(self) -> list[int]:
        """The grid, the shape of a `forall` and the extents of the arrays."""
        if self._frame is None:
            return []
        sizes = [*self._frame[: Word.SHARED_BYTES]]
        sizes += self._frame[HEADER_WORDS : HEADER_WORDS + (self._signature.forall or 0)]
        for leaf in self._signature.leaves():
            if isinstance(leaf.argument, ArrayArgument):
                sizes += self._frame[leaf.word + 1 : leaf.word + 1 + leaf.argument.ndim]
        return [int(size) for size in sizes]


def _describe(objects: Objects, how: str, value: Any) -> object:
    if how == "source":
        return digest("".join(value).encode(errors="surrogatepass"))
    return objects.describe(value)


def _describe_argument(objects: Objects, argument: Argument) -> object:
    match argument:
        case ScalarArgument(type, weak, is_flags):
            return "scalar", str(type), weak, is_flags
        case ArrayArgument(element, ndim, aligned, unit_axis, is_matrix):
            return "array", objects.describe(element.dtype), ndim, aligned, unit_axis, is_matrix
        case TupleArgument(items, fields, owner, hidden):
            inner = [_describe_argument(objects, item) for item in items]
            return "tuple", inner, objects.describe((fields, owner, hidden))
        case ObjectArgument(items, names, owner, absent, unusable):
            inner = [_describe_argument(objects, item) for item in items]
            return "object", inner, objects.describe((names, owner, absent, unusable))
        case ConstArgument(value):
            return "constant", objects.describe(value)


def _read_list(name: str) -> list[Any]:
    contents = store.read(name)
    return list(json.loads(contents)) if contents else []


def _add(name: str, item: object, limit: int) -> None:
    """Of two processes that add at once, one may lose its item, and will compile it again."""
    items = _read_list(name)
    if json.loads(json.dumps(item)) not in items:
        store.write(name, json.dumps([item, *items][:limit]).encode())
