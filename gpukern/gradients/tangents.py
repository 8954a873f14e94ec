"""Forward mode: each launch updates the tangents as it goes, so nothing is kept."""

from __future__ import annotations

from gpukern.arrays import DeviceArray
from gpukern.gradients import memory
from gpukern.gradients.calls import KernelCall
from gpukern.gradients.levels import Level, copy_with_shadows
from gpukern.gradients.pushforward import launch_with_tangents
from gpukern.runtime.device import Device
from gpukern.runtime.views import View


class Tangents(Level):
    """The level of a `gk.jvp`. A shadow's block is memory, which starts as zeros."""

    def tangent(self, view: View) -> View:
        return memory.laid_out(*self.activate(view), view[2:5])

    def _new_block(self, device: Device, nbytes: int) -> View:
        return memory.zeros(device, nbytes)

    def _launch(self, call: KernelCall, leaves: dict[int, View], active: frozenset[int]) -> None:
        found = self._flow(call, leaves, active) if active else None
        if found is None or found.active.isdisjoint(found.written):
            call.launch()
            return
        shadows = self._shadows(call, leaves, found).items()
        tangents = {leaf: memory.laid_out(*place, leaves[leaf][2:5]) for leaf, place in shadows}
        launch_with_tangents(call, tangents)

    def _multiplied(self, a: View, b: View, product: View) -> None:
        terms = []
        if self.is_active(a):
            terms.append(DeviceArray(self.tangent(a)) @ DeviceArray(b))
        if self.is_active(b):
            terms.append(DeviceArray(a) @ DeviceArray(self.tangent(b)))
        if terms:
            DeviceArray(self.tangent(product))[...] = sum(terms[1:], terms[0])

    def _zero(self, view: View) -> None:
        memory.zero(self.tangent(view))

    def _copy_shadow(self, target: View, source: View) -> None:
        [nbytes] = source.shape
        given, taken = (self._allocations.get(id(each.owner)) for each in (source, target))
        if given and given.shadow:
            start, taken = source.address - given.address, self.allocation(target)
            shift = target.address - taken.address - start
            coverage = given.shadow.coverage.moved(start, start + nbytes, shift)
            if coverage.start < coverage.end:
                self._cover(taken, target, coverage)
            tangents = memory.part(given.shadow.block, given.shadow.block.address + start, nbytes)
        elif taken and taken.shadow:
            assert target.device
            tangents = memory.zeros(target.device, nbytes)
        if taken and taken.shadow:
            block = taken.shadow.block
            place = memory.part(block, block.address + target.address - taken.address, nbytes)
            copy_with_shadows(place, tangents)
