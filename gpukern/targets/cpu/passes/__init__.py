"""The CPU target's own passes, from IR to IR. `codegen.passes` has their order."""
