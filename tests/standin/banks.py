"""Counts the bank conflicts of NVIDIA's shared memory, from the addresses that threads touched.

Memory has 32 banks of 4 bytes. It serves a warp's access in phases of up to 128 bytes: all lanes
for 4 bytes each, half of them for 8, and eight for 16, which is one matrix of an `ldmatrix`. A
phase takes as many cycles as the most words that it needs from one bank, and each cycle after the
first is a conflict.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

BANKS, BANK_BYTES, WARP = 32, 4, 32


@dataclass
class Tally:
    """By the kind of access: "load", "store", "ldmatrix" and "cp.async"."""

    phases: Counter = field(default_factory=Counter)
    conflicts: Counter = field(default_factory=Counter)

    def add(self, accesses):
        """Takes those of one launch, each thread's in order.

        Between two barriers, the lanes' nth visits to an instruction count as made together.
        """
        visits, phases = Counter(), defaultdict(set)
        for each in accesses:
            place = each.block, each.barriers, each.site, each.kind
            visits[place, each.thread] += 1
            lanes = min(WARP, BANKS * BANK_BYTES // each.size)
            first, last = each.offset // BANK_BYTES, (each.offset + each.size - 1) // BANK_BYTES
            phase = each.kind, place, visits[place, each.thread], each.thread // lanes
            phases[phase].update(range(first, last + 1))
        for (kind, *_), words in phases.items():
            self.phases[kind] += 1
            self.conflicts[kind] += max(Counter(word % BANKS for word in words).values()) - 1
