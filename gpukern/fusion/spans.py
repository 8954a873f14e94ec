"""A set of addresses."""

from __future__ import annotations

from bisect import bisect_left, bisect_right


class Spans(list[int]):
    """The start and the end of each run of addresses, in order. Each call takes a half-open run."""

    __slots__ = ()

    def add(self, start: int, end: int) -> None:
        self._set(start, end, is_inside=True)

    def discard(self, start: int, end: int) -> None:
        self._set(start, end, is_inside=False)

    def meets(self, start: int, end: int) -> bool:
        at = bisect_right(self, start)
        return at % 2 == 1 or (at < len(self) and self[at] < end)

    def _set(self, start: int, end: int, is_inside: bool) -> None:
        if start < end:
            first, last = bisect_left(self, start), bisect_right(self, end)
            edges = (start, first), (end, last)
            self[first:last] = [edge for edge, before in edges if before % 2 != is_inside]
