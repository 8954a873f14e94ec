"""The derivatives of kernels, from IR to IR.

`preparation.prepare` inlines a kernel and finds what is active, a mode's transformation builds the
derived kernel from that with the table in `rules`, and `preparation.conclude` makes it ordinary IR.
"""
