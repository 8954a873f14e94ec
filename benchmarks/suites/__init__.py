"""One module for each suite, with `run(options, report)` and the `WORKLOADS` and `PEERS` it has."""
