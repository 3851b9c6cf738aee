"""How many cores and how much memory this process may use."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def usable_cores(root: Path = ROOT) -> int:
    """Return the number of CPUs in the affinity mask, or fewer under a cgroup's quota."""
    cores = len(os.sched_getaffinity(0))
    for group in _groups(root, "cpu"):
        match _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(root: Path = ROOT) -> int:
    """Return how many more bytes can be used without swapping, or reaching a cgroup's limit."""
    room = [_field(root / "proc/meminfo", "MemAvailable:") << 10]
    for group in _groups(root, "memory"):
        # The kernel drops cached files before it enforces the limit.
        used = _field(group / "memory.stat", "anon|total_rss") + _field(
            group / "memory.stat", "shmem|total_shmem"
        )
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        room += (limit - used for limit in limits)
    return max(min(room), 0)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of its ancestors, in version 1 or 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            mount = root / "sys/fs/cgroup" / controllers
            yield from (mount / each for each in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Return the numbers in these files. "max" and -1, which mean no limit, are left out."""
    words = (word for name in names for word in _text(group / name).split())
    return [int(word) for word in words if word.isdecimal()]


def _field(path: Path, name: str) -> int:
    values = re.findall(rf"^(?:{name}) +(\d+)", _text(path), re.M)
    return max(map(int, values), default=0)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
