"""How much of the machine this process may use. Python's own counts ignore a container's quotas."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """A quota is rounded down, as a throttled thread would hold up its whole team."""
    quotas = [*_settings(root, "", "cpu.max"), *_settings(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return max(min([len(os.sched_getaffinity(0)), *(quota // period for quota, period in quotas)]), 1)


def usable_memory(root: Path = Path("/")) -> int:
    limits = [*_settings(root, "", "memory.max"), *_settings(root, "memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(limit for [limit] in limits)])


def _settings(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each control group that sets them. Version 2 has no controller's name."""
    for folder in _groups(root, controller):
        with contextlib.suppress(OSError):
            words = [word for name in files for word in (folder / name).read_text().split()]
            if all(word.isdecimal() for word in words):  # No limit is "max" or -1.
                yield list(map(int, words))


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it. A container may see its own as the topmost."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controller / level for level in (group, *group.parents))
