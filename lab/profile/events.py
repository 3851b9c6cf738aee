"""Intel's RTM events, under the names of each generation (from intel/perfmon)."""

import re
from pathlib import Path

STARTS, COMMITS, ABORTS = "rtm_retired.start", "rtm_retired.commit", "rtm_retired.aborted"
IN_TRANSACTIONS, IN_COMMITTED = "cycles-t", "cycles-ct"
GENERAL = ("task-clock", "context-switches", "page-faults", "cycles", "instructions")

_HASWELL_AND_BROADWELL = {0x3C, 0x3F, 0x45, 0x46, 0x3D, 0x47, 0x4F, 0x56}
_SKYLAKE_CORES = {0x4E, 0x5E, 0x55, 0x8E, 0x9E, 0xA5, 0xA6}
_UMASKS = (0x08, 0x10, 0x20, 0x40, 0x80)


def cpu_model() -> int:
    """Return the CPU's model number from /proc/cpuinfo, or zero."""
    found = re.search(r"^model\s*: (\d+)", Path("/proc/cpuinfo").read_text(), re.M)
    return int(found[1]) if found else 0


def abort_causes(model: int) -> dict[str, int]:
    """Return the events that count aborts by cause on this CPU model, with their umasks."""
    causes = ["mem", "timer", "unfriendly", "memtype", "events"]
    if model in _HASWELL_AND_BROADWELL:
        causes = [f"misc{number}" for number in range(1, 6)]
    return {
        f"{ABORTS}_{cause}": umask
        for cause, umask in zip(causes, _UMASKS, strict=True)
        if cause != "timer" or model in _SKYLAKE_CORES
    }


def rtm_events(model: int) -> dict[str, str]:
    """Return each RTM event's name, and how to ask perf for it.

    Starts, commits and aborts go by number: a perf older than the CPU has no names for them.
    """
    umasks = {STARTS: 0x01, COMMITS: 0x02, ABORTS: 0x04} | abort_causes(model)
    events = {
        name: f"cpu/event=0xc9,umask={umask:#x},name={name}/" for name, umask in umasks.items()
    }
    return events | {name: f"cpu/{name}/" for name in (IN_TRANSACTIONS, IN_COMMITTED)}


def in_passes(events: dict[str, str]) -> list[dict[str, str]]:
    """Split the RTM events into groups that are counted one after the other.

    A thread may have only four counters, and shared ones give estimates.
    """
    causes = [name for name in events if name.startswith(f"{ABORTS}_")]
    passes = ([STARTS, COMMITS, ABORTS], [IN_TRANSACTIONS, IN_COMMITTED], causes[:3], causes[3:])
    return [{name: events[name] for name in names} for names in passes]
