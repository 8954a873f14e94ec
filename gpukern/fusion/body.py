"""A loop nest as the body of a kernel, which `jit` compiles and caches as it does any other."""

from __future__ import annotations

import hashlib
import linecache
import weakref
from typing import TYPE_CHECKING, Any

from gpukern.captures import make_quotable
from gpukern.errors import Span
from gpukern.fusion import prelude
from gpukern.fusion.listing import listing
from gpukern.fusion.nest import LoopNest
from gpukern.signature import Options, Signature

if TYPE_CHECKING:
    from gpukern.frontend import Translation


def fused(sizes: Any, scalars: Any, arrays: Any) -> None:
    """The parameters of every fused kernel: three tuples."""


class FusedBody:
    def __init__(self, nest: LoopNest) -> None:
        self._nest = nest
        self.key = nest, prelude.add_exactly, prelude.corrected, prelude.across_warp
        self._lines = listing(nest)
        text = "".join(self._lines).encode(errors="replace")
        self._filename = f"<fused {hashlib.sha256(text).hexdigest()[:12]}>"
        make_quotable(self._filename, self._lines)
        weakref.finalize(self, linecache.cache.pop, self._filename, None)

    def translate(self, signature: Signature, options: Options, frame: object) -> Translation:
        from gpukern.fusion.emission import emit

        spans = {"": Span(self._filename, 1, function="fused")}
        for number, line in enumerate(self._lines, 1):
            target, _, value = line.partition(" = ")
            columns = len(line) - len(value), len(line)
            spans[target.strip()] = Span(self._filename, number, *columns, "fused")
        return emit(self._nest, signature, options, spans)
