"""What a kernel is compiled from: a Python function, or anything else that yields IR."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Protocol

from gpukern.signature import Options, Signature
from gpukern.structs import dataclass

if TYPE_CHECKING:
    from gpukern.frontend import Translation


class Body(Protocol):
    @property
    def key(self) -> object:
        """All that decides the IR, for the disk cache: a value that `cache.objects` can describe.

        What a function in it reads from outside is keyed apart, by the translation's `reads`.
        """

    def translate(
        self, signature: Signature, options: Options, frame: Sequence[int] | None
    ) -> Translation:
        """Is not called for a kernel found on disk, so only this should import the compiler.

        It may take extents from the `frame`, an example launch, if its `sizes` say so.
        """


@dataclass(frozen=True)
class PythonBody:
    function: FunctionType

    @property
    def key(self) -> object:
        return self.function

    def translate(
        self, signature: Signature, options: Options, frame: Sequence[int] | None
    ) -> Translation:
        from gpukern.frontend import translate

        return translate(self.function, signature, options, frame)
