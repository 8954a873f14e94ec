"""Where the elements of a traced array are, or how to compute them."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.arrays.descriptors import Descriptor, address_of, describe, descriptor_of
from gpukern.arrays.memory import Array
from gpukern.fusion.graph import Node


class Storage:
    """What an array and its views share: a node until the elements exist, and then an array.

    All devices have addresses of their own, so `start` and `end` tell whether two arrays may meet.
    """

    __slots__ = ("__weakref__", "array", "descriptor", "end", "identity", "node", "start")

    array: Array
    descriptor: Descriptor
    start: int
    end: int
    identity: tuple[int, Descriptor]
    """Equal for two arrays only if they are the same elements in the same arrangement."""

    def __init__(self, node: Node | None) -> None:
        self.node = node
        self.array = None

    def hold(self, array: Any, descriptor: Descriptor, address: int) -> Storage:
        self.node, self.array, self.descriptor = None, array, descriptor
        self.start, self.end = address + descriptor.below, address + descriptor.above
        self.identity = address, descriptor
        return self


def storage_of(array: Array) -> Storage:
    if issubclass(type(array), np.ndarray):
        return Storage(None).hold(array, descriptor_of(array), address_of(array))
    view = array._view
    return Storage(None).hold(array, describe(view.device, *view[2:6]), view.address)
