"""The NVIDIA architectures for which PTX can be made."""

from __future__ import annotations

SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227}
SHARED_KIB |= {120: 99, 121: 99}
"""For each compute capability, the most shared memory that a block can ask for."""

CAPABILITIES = tuple(SHARED_KIB)
ARCHITECTURES = {f"sm_{capability}": capability for capability in CAPABILITIES}


def architecture_for(capability: int) -> str | None:
    """The newest architecture whose PTX a GPU can run; a driver translates older PTX for it."""
    usable = [name for name, needed in ARCHITECTURES.items() if needed <= capability]
    return usable[-1] if usable else None
