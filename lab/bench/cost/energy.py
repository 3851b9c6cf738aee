"""Energy from RAPL's counters, through Linux's powercap. What cannot be read is never estimated."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

POWERCAP = Path("/sys/class/powercap")


class Zone(NamedTuple):
    """A counter of microjoules, which wraps to zero at the end of its range."""

    counter: Path
    range_uj: int


class Counters(NamedTuple):
    """The counters at one moment."""

    time: float
    microjoules: Sequence[int]


def find_zones(root: Path) -> list[Zone]:
    """Return the zones of all packages and of their DRAM, which do not overlap.

    `core` and `uncore` are inside a package, `psys` contains it, and `intel-rapl-mmio` repeats it.
    """
    # A zone is in its parent's folder, and also has a link at the top. AMD's have these names too.
    patterns = "intel-rapl:*", "intel-rapl/intel-rapl:*", "intel-rapl/intel-rapl:*/intel-rapl:*"
    folders = {folder.name: folder for pattern in patterns for folder in root.glob(pattern)}
    return [
        Zone(folder / "energy_uj", int((folder / "max_energy_range_uj").read_text()))
        for _, folder in sorted(folders.items())
        if (folder / "name").read_text().startswith(("package", "dram"))
    ]


@dataclass(frozen=True)
class Meter:
    """Measures the joules that the machine draws above its idle power."""

    zones: Sequence[Zone] = ()
    idle_watts: float = 0.0
    lacks: str = ""  # why it measures nothing

    @classmethod
    def calibrated(cls, stay_idle: Callable[[], object]) -> Self:
        """Return a meter whose idle power is that during the call, which is made only if needed."""
        try:
            zones = find_zones(POWERCAP)
            if not zones or min(zone.range_uj for zone in zones) <= 0:
                return cls(lacks="this machine shows no RAPL counters")
            raw = cls(zones)
            start = raw._read()
        except PermissionError:
            return cls(lacks="this user may not read the RAPL counters")
        except (OSError, ValueError):
            return cls(lacks="the RAPL counters cannot be read")
        stay_idle()
        if not (joules := raw.joules_since(start)):
            return cls(lacks="the RAPL counters do not advance")
        return cls(zones, joules / (time.monotonic() - start.time))

    def _read(self) -> Counters:
        counts = [int(zone.counter.read_text()) for zone in self.zones]
        return Counters(time.monotonic(), counts)

    def mark(self) -> Counters | None:
        """Return the counters now, if they can be read."""
        try:
            return self._read() if self.zones else None
        except (OSError, ValueError):
            return None

    def joules_since(self, start: Counters | None) -> float | None:
        """Return the joules above idle. A counter may wrap once; twice would take many minutes."""
        if not start or not (end := self.mark()):
            return None
        readings = zip(self.zones, start.microjoules, end.microjoules, strict=True)
        used = sum((after - before) % zone.range_uj for zone, before, after in readings) / 1e6
        return used - self.idle_watts * (end.time - start.time)

    @property
    def note(self) -> str:
        """The sentence for a table that has its figures."""
        if self.lacks:
            return f"Energy is unavailable: {self.lacks}."
        return (
            "Joules are RAPL's for each operation, of all packages and their DRAM, "
            f"less {self.idle_watts:.1f} W of idle power."
        )
