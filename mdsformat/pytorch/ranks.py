"""Finding out which rank this is, and keeping in step with the others."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from mdsformat.errors import ConfigError
from mdsformat.order.world import World


def process_group_place() -> tuple[int, int] | None:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else None


def process_group_store() -> Any:
    """Torch has no public call for this."""
    return dist.distributed_c10d._get_default_store()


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


def vote(world: World, placement: Placement, group: Any) -> Callable[[bool], bool]:
    """Return a function that tells whether every rank has another batch. `group` is the loader's `stop_together`."""
    place = process_group_place()
    if group is False or place is None or world.size == 1:
        return bool
    if group is True and place[1] != world.size * placement.replication:
        raise ConfigError(
            f"{world.size} ranks share this dataset and the process group has {place[1]}; pass the group of "
            "those that read it as stop_together=, or False"
        )
    group = None if group is True else group
    backend = str(dist.get_backend(group))
    device = "cpu" if "gloo" in backend or "mpi" in backend else torch.accelerator.current_accelerator() or "cpu"

    def everyone_has(batch: bool) -> bool:
        flag = torch.tensor([int(batch)], device=device)
        dist.all_reduce(flag, dist.ReduceOp.MIN, group)
        return bool(flag)

    return everyone_has
