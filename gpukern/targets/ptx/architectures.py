"""The NVIDIA architectures for which PTX can be made."""

from __future__ import annotations

CAPABILITIES = (75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)
ARCHITECTURES = {f"sm_{capability}": capability for capability in CAPABILITIES}


def architecture_for(capability: int) -> str | None:
    """The newest architecture whose PTX a GPU can run; a driver translates older PTX for it."""
    usable = [name for name, needed in ARCHITECTURES.items() if needed <= capability]
    return usable[-1] if usable else None
