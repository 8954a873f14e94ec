"""Compiled code on disk, so that a new process does not compile it again.

`launches` is the first level: from a Python function to an artifact, with no compiler imported.
`code` is the second: from the IR that leaves the passes to a target's code. Both, and the object
files and driver binaries of the runtime, are kept in `store` under keys that `keys` makes.
"""
