"""Runs programs from `pudica cc` in the models of what the machine lacks: RTM, protection keys."""

import signal
from contextlib import suppress

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from pudica.targets.host.machine import Machine
from pudica.targets.model.process import ModelWatcher
from pudica.targets.model.protection_keys import KeyModel
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.tracing.supervisor import Process, Supervisor, Watcher


def _has_runtime(tid: int) -> bool:
    with suppress(OSError, ELFError), open(f"/proc/{tid}/exe", "rb") as stream:
        return ELFFile(stream).get_section_by_name("peapods_runtime") is not None
    return False


class RegionWatcher(Watcher):
    """Applies the models to the processes that have the runtime of `pudica cc`.

    Other programs are left alone: one that probes the machine must get its own answer.
    """

    def __init__(self, machine: Machine) -> None:
        self._settings, self._keys = ModelSettings(), KeyModel()
        self._transactions = ModelWatcher(self._settings, self._keys.forbids)
        self._models: list[Watcher] = [] if machine.protection_keys else [self._keys]
        self._models += [] if machine.rtm else [self._transactions]

    def details(self) -> dict[str, object]:
        """Return what has been modelled, for the report; nothing if all was native."""
        details: dict[str, object] = {"protection_keys": "model"} if self._keys.allocations else {}
        counts = self._settings.counts()
        return details | (counts if any(counts.values()) else {})

    def close(self) -> None:
        """Release what the RTM model holds."""
        self._transactions.close()

    def on_exec(self, process: Process, tid: int) -> None:
        for model in self._models_for(tid):
            model.on_exec(process, tid)

    def on_signal(self, supervisor: Supervisor, process: Process, tid: int, number: int) -> bool:
        if number == signal.SIGSYS:  # a micron gets one for each system call, and no model wants it
            return False
        return any(m.on_signal(supervisor, process, tid, number) for m in self._models_for(tid))

    def on_exit(self, supervisor: Supervisor, process: Process, tid: int) -> None:
        self._transactions.on_exit(supervisor, process, tid)

    def _models_for(self, tid: int) -> list[Watcher]:
        return self._models if self._models and _has_runtime(tid) else []
