"""Counts what a sweep has checked on each back end, for the report."""

from pudica.attacks.base import Scene
from pudica.targets.host.machine import BackEnd
from pudica.targets.protocol.client import Status
from pudica.targets.replica.base import Replica
from pudica.targets.replica.instance import Exchange
from pudica.targets.replica.kernels import KernelLog
from pudica.targets.replica.requests import reply_of
from pudica.validators.common.table import Row, Table
from pudica.validators.traces.recording import Recording

_NOTE = "`kernels` counts the back end's own functions that the traces enter. A pass needs all."


class Coverage:
    """The instructions, abort points and kernels that a sweep has checked."""

    def __init__(self, scene: Scene, replica: Replica) -> None:
        self.scene = scene
        self._kernels = {each: KernelLog(replica.program, each) for each in replica.back_ends}
        self._counts = {
            each: dict.fromkeys(("requests", "instructions", "abort_points"), 0)
            for each in replica.back_ends
        }
        self._rows: list[Row] = []
        scene.tables.append(Table("back_ends", "Back ends", self._rows, _NOTE))

    def add(
        self,
        back_end: BackEnd,
        exchanges: list[Exchange],
        recordings: list[Recording],
        refusal: Status | None = None,
    ) -> None:
        """Count each instance's exchange, and tell the scene's traffic if it was right or wrong."""
        counts = self._counts[back_end]
        self._kernels[back_end].add(recordings[0].trace)  # the others' must be the same
        for exchange, recording in zip(exchanges, recordings, strict=True):
            counts["requests"] += 1
            counts["instructions"] += recording.instructions
            counts["abort_points"] += exchange.injected
            if exchange.is_right or (refusal and exchange.reply == reply_of(refusal)):
                self.scene.load.verified += 1
            elif not (exchange.own_abort or refusal):
                self.scene.load.wrong += 1
        self._report()

    def conclude(self) -> None:
        """Name the back ends as checked. Raises ModelError if a kernel of one never ran."""
        for kernels in self._kernels.values():
            kernels.require(every_kernel=True)
        names = [each.value for each in self._kernels]
        extent = f"{self.scene.figures['extent']}, on the back ends {', '.join(names)}"
        self.scene.figures |= {"back_ends": names, "extent": extent}

    def _report(self) -> None:
        self._rows[:] = [
            {"back_end": each.value, **counts, "kernels": len(self._kernels[each].ran)}
            for each, counts in self._counts.items()
        ]
        sums = {
            what: sum(counts[what] for counts in self._counts.values())
            for what in ("instructions", "abort_points")
        }
        extent = " and ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in sums.items())
        self.scene.figures |= sums | {"extent": f"checked {extent}"}
