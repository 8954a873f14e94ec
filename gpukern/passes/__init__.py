"""Passes from kernel IR to kernel IR. `gpukern.pipeline` puts them in order."""
