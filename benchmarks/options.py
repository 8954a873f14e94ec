"""What the command line asked of a suite."""

from dataclasses import dataclass

from benchmarks import workloads


@dataclass(frozen=True)
class Options:
    only: tuple[str, ...]
    peers: tuple[str, ...]
    quick: bool
    fastmath: bool
    size: workloads.Scale = "usual"

    def wants(self, peer: str) -> bool:
        """Whether to measure `peer`. gpukern always is."""
        return peer in self.peers or peer.startswith("gpukern")

    def sizes(self, scale: workloads.Scale) -> dict[str, workloads.Size]:
        """The size of each chosen workload."""
        if self.quick and scale != "simulator":
            scale = "quick"
        return {name: workloads.size_of(name, scale) for name in self.only}

    def groups(self) -> dict[str, tuple[str, ...]]:
        """The sets of workloads that get a mean each, by what to add to the mean's label."""
        if set(workloads.FIRST_EIGHT) < set(self.only):
            return {", first eight": workloads.FIRST_EIGHT, ", all": self.only}
        return {"": self.only}

    def rounds(self, full: int) -> int:
        return 1 if self.quick else full
