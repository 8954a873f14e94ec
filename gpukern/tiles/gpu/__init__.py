"""Lowers tiles to the code of one GPU thread, for every GPU target. Start with `lowering.py`."""
