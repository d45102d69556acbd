"""The share of CPU time that Linux's control groups, of either version, give this process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress


def quota_in_cores(root: str = "/") -> int | None:
    """The tightest quota of the process's group and those around it, rounded up."""
    return min(_quotas(root), default=None)


def _quotas(root: str) -> Iterator[int]:
    with suppress(OSError):
        for line in _read(root, "proc/self/cgroup").splitlines():
            controllers, _, group = line.partition(":")[2].partition(":")
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            # In a container, the top of the mount may be the group itself, whatever its name.
            names = [name for name in group.split("/") if name]
            for depth in range(len(names) + 1):
                folder = os.path.join(root, "sys/fs/cgroup", controllers, *names[:depth])
                with suppress(OSError, ValueError):  # "max" and -1 stand for no limit
                    quota, period = map(int, " ".join(_read(folder, f) for f in files).split())
                    if quota > 0:
                        yield -(-quota // period)


def _read(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), "rb") as file:
        return os.fsdecode(file.read())
