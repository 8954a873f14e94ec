"""The instances that a loop carries from one round to the next."""

from __future__ import annotations

from collections.abc import Iterable

from gpukern.frontend.syntax.heap import Heap, new_origin, origins_in, with_origins
from gpukern.frontend.syntax.paths import Arm
from gpukern.frontend.syntax.variables import Binding, Variable


class LoopOrigins:
    """Tells the instances that a round of a loop makes from those that earlier rounds left.

    Once its round is over, an instance's origin becomes one that stands for the places in which
    the loop carries it. So two carried instances share an origin only if they may be the same.
    """

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._start = new_origin()
        self._for_places: dict[tuple[object, ...], int] = {}
        self._renamed: dict[int, int] = {}

    def at_start(self, variable: Variable) -> Binding | None:
        """What a variable holds before the loop, opened."""
        return self._rename(self._heap.opened_binding(variable.binding))

    def end_round(self, body: Arm, carried: Iterable[Variable]) -> None:
        places: dict[int, list[object]] = {}
        for variable in carried:
            last = self._heap.opened_binding(body.binding(variable), body.binding)
            for position, origins in enumerate(origins_in(last.term) if last else ()):
                for origin in origins:
                    places.setdefault(origin, []).append((variable, position))
        self._renamed = {
            origin: self._for_places.setdefault(tuple(held), new_origin())
            for origin, held in places.items()
            if origin > self._start and origin not in self._for_places.values()
        }

    def at_end(self, body: Arm, variable: Variable) -> Binding | None:
        """What a round leaves in a variable, opened."""
        return self._rename(self._heap.opened_binding(body.binding(variable), body.binding))

    def _rename(self, binding: Binding | None) -> Binding | None:
        return binding and binding._replace(term=with_origins(binding.term, self._renamed))
