"""The cases of the `arrays` suite.

Each module has `CASES`, by name. A case takes whether the run is quick, builds its inputs, and
gives gpukern's call and the peer's. Those take no arguments, and must agree at their first call.
"""
