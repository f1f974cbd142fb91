"""Finding out which rank this is."""

import os
from dataclasses import dataclass

import torch.distributed as dist

from mdsformat.errors import ConfigError
from mdsformat.order.world import World


def process_group_place() -> tuple[int, int] | None:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else None


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdigit():
        raise ConfigError(f"the environment variable {name} is {text!r}, and should be a whole number")
    return int(text) if text else None


def _count_nodes(size: int) -> int:
    """Every rank must get the same answer, so a count that the launcher gives to all of them comes first."""
    nodes = _variable("GROUP_WORLD_SIZE") or _variable("SLURM_STEP_NUM_NODES")
    return nodes or max(size // (_variable("LOCAL_WORLD_SIZE") or size), 1)


@dataclass(frozen=True)
class Placement:
    """What the user said about ranks."""

    rank: int | None
    world_size: int | None
    replication: int

    def __post_init__(self) -> None:
        if (self.rank is None) != (self.world_size is None):
            raise ConfigError("give both rank and world_size, or neither")

    def world(self, inherited: tuple[int, int] | None = None) -> World:
        """Ask the arguments, then the process group (a spawned worker's parent's), then the environment."""
        if self.rank is not None and self.world_size is not None:
            rank, size = self.rank, self.world_size
        elif place := process_group_place() or inherited:
            rank, size = place
        else:
            size = _variable("WORLD_SIZE") or 1
            if (found := _variable("RANK")) is None and size > 1:
                raise ConfigError(
                    f"WORLD_SIZE is {size} and RANK is not set; start the process group first, or pass rank= and "
                    "world_size="
                )
            rank = found or 0
        if not 0 <= rank < size:
            raise ConfigError(f"rank {rank} is outside a world of size {size}")
        if size % self.replication:
            raise ConfigError(f"replication={self.replication} does not divide the world size, {size}")
        nodes, replicas = _count_nodes(size), size // self.replication
        return World(
            rank // self.replication,
            replicas,
            replicas if nodes % replicas == 0 else nodes if replicas % nodes == 0 else 1,
        )
