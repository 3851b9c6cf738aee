"""On a machine without RTM, runs the transactions of programs from `pudica cc` in the model."""

from contextlib import suppress
from dataclasses import replace

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from pudica.reports.report import Case, Verdict
from pudica.targets.evidence import Evidence
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.process.supervisor import Process, Supervisor

CONTROL = "unwiped-control"


def _has_runtime(tid: int) -> bool:
    with suppress(OSError, ELFError), open(f"/proc/{tid}/exe", "rb") as stream:
        return ELFFile(stream).get_section_by_name("peapods_runtime") is not None
    return False


class RegionWatcher(ModelWatcher):
    """Other programs are left alone: one that probes for RTM must get the machine's own answer."""

    def __init__(self) -> None:
        self.settings = ModelSettings()
        super().__init__(self.settings)

    def on_exec(self, process: Process, tid: int) -> None:
        if _has_runtime(tid):
            super().on_exec(process, tid)

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        return _has_runtime(tid) and super().on_signal(supervisor, process, tid, number)


def with_control(cases: list[Case], control: Case) -> list[Case]:
    """A pass under the model counts only if a transaction without its wipe leaked there."""
    caught = control.verdict is Verdict.FAIL and control.evidence is Evidence.MODEL
    missed = "a transaction without its wipe did not leak under the model"

    def judged(case: Case) -> Case:
        if case.verdict is not Verdict.PASS:
            return case
        if caught:
            return replace(case, controls=[*case.controls, CONTROL])
        return replace(case, verdict=Verdict.INCONCLUSIVE, reason=f"{missed}: {control.reason}")

    return [*map(judged, cases)]
