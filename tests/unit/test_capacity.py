"""The cores and the memory that cgroups leave to the process."""

import os

import pytest

from pudica.targets.host.capacity import usable_cores, usable_memory

GIB = 1 << 30
TWO = "0::/ci/job\n"
ONE = "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n0::/\n"
CFS = "cpu,cpuacct/cpu.cfs_"


def machine(root, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": groups, "proc/meminfo": f"MemAvailable:   {16 << 20} kB\n"}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}")
    return root


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, 8),
        (TWO, {"ci/job/cpu.max": "max 100000"}, 8),
        (TWO, {"ci/job/cpu.max": "50000 100000"}, 1),
        (TWO, {"ci/job/cpu.max": "6400000 100000"}, 8),
        (TWO, {"ci/job/cpu.max": "max 100000", "ci/cpu.max": "250000 100000"}, 3),
        (TWO, {"other/cpu.max": "100000 100000"}, 8),
        (ONE, {f"{CFS}quota_us": -1, f"{CFS}period_us": 100000}, 8),
        (ONE, {f"{CFS}quota_us": 200000, f"{CFS}period_us": 100000}, 2),
    ],
)
def test_cores(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert usable_cores(machine(tmp_path, groups, files)) == cores


@pytest.mark.parametrize(
    ("groups", "files", "gib"),
    [
        (TWO, {"ci/job/memory.max": "max"}, 16),
        (TWO, {"ci/memory.max": 4 * GIB, "ci/memory.stat": f"anon {GIB}\nfile {3 * GIB}"}, 3),
        (TWO, {"ci/job/memory.high": GIB, "ci/job/memory.stat": f"shmem {2 * GIB}"}, 0),
        (ONE, {"memory/memory.limit_in_bytes": (1 << 63) - 4096}, 16),
        (
            ONE,
            {"memory/memory.limit_in_bytes": 2 * GIB, "memory/memory.stat": f"total_rss {GIB}"},
            1,
        ),
    ],
)
def test_memory(tmp_path, groups, files, gib):
    assert usable_memory(machine(tmp_path, groups, files)) == gib * GIB


def test_this_machine():
    assert 1 <= usable_cores() <= len(os.sched_getaffinity(0))
    assert 0 < usable_memory() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
