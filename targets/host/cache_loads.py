"""Native loads that compete with a service for the caches and the memory bus."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError

MAX_SECONDS = 900


class CacheLoad(StrEnum):
    """A kind of load that `pudica-load` makes."""

    STREAM = "stream"
    THRASH = "thrash"
    SAME_SET = "same-set"


@dataclass(frozen=True)
class Placement:
    """The CPUs on which the service and a load run."""

    service: int
    load: int
    relation: str  # of the load's CPU to the service's


def _siblings(cpu: int, topology: Path) -> set[int]:
    try:
        spans = (topology / f"cpu{cpu}/topology/thread_siblings_list").read_text().split(",")
    except OSError:
        return set()
    ends = [[int(end) for end in span.split("-")] for span in spans]
    return {other for span in ends for other in range(span[0], span[-1] + 1)} - {cpu}


def place(load: CacheLoad, topology: Path = Path("/sys/devices/system/cpu")) -> Placement:
    """Choose the CPUs for the service and the load.

    The service's CPU is the same for every load. Only a sibling shares its first-level cache.
    """
    allowed = os.sched_getaffinity(0)
    service = max(allowed, key=lambda cpu: (bool(_siblings(cpu, topology) & allowed), cpu))
    siblings = _siblings(service, topology) & allowed
    others = allowed - siblings - {service}
    if siblings and (load is CacheLoad.SAME_SET or not others):
        return Placement(service, min(siblings), "sibling thread")
    if others:
        return Placement(service, max(others), "another core")
    return Placement(service, service, "same CPU")


def pin(pid: int, cpu: int) -> None:
    """Keep all of a process's threads on one CPU."""
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {cpu})


@contextmanager
def running(load: CacheLoad) -> Iterator[None]:
    """Run the load on its CPU for the block. Raises if it does not last that long."""
    argv = [str(native_file("pudica-load")), load, str(MAX_SECONDS)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env={}) as process:
        try:
            pin(process.pid, place(load).load)
            if not (process.stdout and process.stdout.read(1)):
                raise PudicaError(f"the {load} load did not start")
            yield
            if process.poll() is not None:
                raise PudicaError(f"the {load} load ended early")
        finally:
            process.kill()
