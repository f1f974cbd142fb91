"""Keeping the C allocator from returning memory that the next batch needs."""

import numpy as np


def keep_freed_memory() -> None:
    """Free one block of just under 32 MiB, which is never touched and so costs nothing.

    glibc hands freed memory back to the system once there is twice as much as the largest such block that it has seen.
    Below that, every large batch is made in fresh pages, which doubles its time.
    """
    np.empty((32 << 20) - (1 << 16), np.uint8)
