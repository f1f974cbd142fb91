"""One rank's place among all that share an epoch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1
    nodes: int = 1
    """Divides `size`. Consecutive ranks share a node."""

    @property
    def slot(self) -> int:
        """The positions that this rank takes, modulo `size`. Modulo `nodes` they are its node, and so are its lanes."""
        node, local_rank = divmod(self.rank, self.size // self.nodes)
        return local_rank * self.nodes + node
