"""A loaded kernel: the checks that a driver makes of a launch, and the packing of its arguments."""

import ctypes
import functools
import math

from tests.standin.machine import HostKernel
from tests.standin.memory import JUNK
from tests.standin.status import Refusal, Status

LARGEST_BLOCK = (1024, 1024, 64)
LARGEST_GRID = (2**31 - 1, 65535, 65535)


class Kernel:
    def __init__(self, interface, llvm, ordinal, shared_bytes):
        self.interface = interface
        self.ordinal = ordinal
        self.max_dynamic_bytes = shared_bytes - interface.static_shared_bytes
        self._host = HostKernel(interface, llvm)

    def prepare(self, grid, block, dynamic_bytes, pointers, memory):
        """A launch, as a function. `pointers` is the address of an array of argument pointers."""
        self._check(grid, block, dynamic_bytes)
        parameters, hidden = self.interface.parameters, self.interface.hidden
        places = (ctypes.c_void_p * len(parameters)).from_address(pointers)
        values = {
            parameter: ctypes.string_at(place, parameter.size)
            for parameter, place in zip(parameters, places)
        }
        for number, (parameter, value) in enumerate(values.items()):
            address = int.from_bytes(value, "little")
            if parameter.kind == "global_buffer" and address and not self._reaches(memory, address):
                reason = f"argument {number} is {address:#x}, which is not this device's memory"
                raise Refusal(Status.ILLEGAL_ADDRESS, reason)
        known = _hidden_arguments(grid, block, dynamic_bytes)
        values |= {
            each: known[each.kind].to_bytes(each.size, "little")
            for each in hidden
            if each.kind in known
        }
        segment = bytearray(JUNK * (self.interface.hidden_offset + 256))
        for parameter, value in values.items():
            segment[parameter.offset : parameter.offset + parameter.size] = value
        return functools.partial(self._host.run, grid, block, dynamic_bytes, segment)

    def _reaches(self, memory, address):
        allocation = memory.find(address)
        return allocation is not None and allocation.ordinal in (None, self.ordinal)

    def _check(self, grid, block, dynamic_bytes):
        interface = self.interface
        sizes = zip(grid + block, LARGEST_GRID + LARGEST_BLOCK)
        if not all(0 < size <= largest for size, largest in sizes):
            reason = f"a grid of {grid} with blocks of {block} is out of range"
        elif interface.required_block not in (None, block):
            reason = f"the kernel requires blocks of {interface.required_block}, not {block}"
        elif math.prod(block) > interface.max_threads:
            reason = f"the kernel allows {interface.max_threads} threads in a block, not {block}"
        elif dynamic_bytes > self.max_dynamic_bytes:
            reason = f"the kernel allows {self.max_dynamic_bytes} bytes of dynamic shared memory"
        else:
            return
        raise Refusal(Status.INVALID_VALUE, reason)


def _hidden_arguments(grid, block, dynamic_bytes):
    known = {"hidden_grid_dims": 3, "hidden_dynamic_lds_size": dynamic_bytes}
    for axis, blocks, threads in zip("xyz", grid, block):
        known[f"hidden_block_count_{axis}"] = blocks
        known[f"hidden_group_size_{axis}"] = threads
        known[f"hidden_remainder_{axis}"] = known[f"hidden_global_offset_{axis}"] = 0
    return known
