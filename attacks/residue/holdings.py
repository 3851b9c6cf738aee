"""What a service holds while it is at rest: memory, registers, files, and ways into its secrets."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pudica.targets.process.service import ProcessService
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.outflow import MAX_KEPT, Outflow
from pudica.validators.capture import MemoryCapture
from pudica.validators.dumps.elf_format import NT_FPREGSET, NT_PRSTATUS, NT_X86_XSTATE
from pudica.validators.findings import Finding, Problem
from pudica.validators.places import Place, Region

REGISTERS = Place("a thread's registers", Region.REGISTER)
SECRET_MEMORY = "/secretmem"
OUTPUT = ("1", "2")  # the descriptors whose file is the lab's own log


def memory(service: ProcessService, name: str) -> tuple[MemoryCapture, MemoryCapture]:
    """Capture the service's memory and registers.

    Return all that a privileged reader gets of every process, and the part that the process can
    have written.
    """
    everything, written, supervisor = MemoryCapture(name), MemoryCapture(name), service.supervisor

    def capture() -> None:
        for process in list(supervisor.processes.values()):
            for tid in supervisor.freeze(process):
                for kind in (NT_PRSTATUS, NT_FPREGSET, NT_X86_XSTATE):
                    with suppress(OSError):  # a CPU without XSAVE
                        everything.add(ptrace.get_register_set(tid, kind), REGISTERS)
            with ProcessMemory(process.pid) as view:
                for mapping in view.mappings(details=True):
                    is_own = "w" in mapping.permissions or mapping.sizes.get("Anonymous")
                    is_own = is_own and "x" not in mapping.permissions
                    for address, data in view.contents(mapping, everything.gaps):
                        for each in (everything, written) if is_own else (everything,):
                            each.add(data, mapping.place, address)

    supervisor.call(capture)
    return everything, written


def _descriptors(service: ProcessService) -> Iterator[tuple[Path, str]]:
    for pid in list(service.supervisor.processes):
        with suppress(FileNotFoundError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    yield link, os.readlink(link)


def files(service: ProcessService, outflow: Outflow, name: str) -> MemoryCapture:
    """Capture the files that the service has open, memfds included, or ever opened for writing."""
    capture = MemoryCapture(name)
    held = {
        link: f"the open file {Path(to).name}"
        for link, to in _descriptors(service)
        if not _is_window(to) and link.name not in OUTPUT
    }
    for path, title in (held | {path: f"the file {path.name}" for path in outflow.files}).items():
        with suppress(FileNotFoundError):
            if not stat.S_ISREG((status := path.stat()).st_mode) or not status.st_size:
                continue
            if status.st_size > MAX_KEPT:
                capture.damage = f"{title} has more than {MAX_KEPT >> 20} MiB"
            else:
                capture.add(path.read_bytes(), Place(title, Region.FILE))
    return capture


def _is_window(target: str) -> bool:
    """Whether a descriptor with this link target reaches secret memory."""
    return target.startswith(SECRET_MEMORY) or bool(re.fullmatch(r"/proc/.*/mem", target))


def openings(service: ProcessService) -> Iterator[Finding]:
    """Yield a finding for each way to the service's secrets that it has left open."""

    def opening(part: str, where: str) -> Finding:
        return Finding("master", "access", 0, 0, where, part=part, problem=Problem.ACCESS)

    for link, target in _descriptors(service):
        if _is_window(target):
            where = f"descriptor {link.name}, of {target.removesuffix(' (deleted)')}"
            yield opening("whoever borrows a descriptor can reach the service's secrets", where)
    vault = service.master_key()
    for mapping in service.memory.mappings():
        is_vault = vault is not None and mapping.start <= vault.address < mapping.end
        if mapping.name.startswith(SECRET_MEMORY) and not is_vault:
            yield opening("secret memory is mapped a second time", f"at {mapping.start:#x}")
        if is_vault and "w" in mapping.permissions:
            yield opening("the master key can be overwritten", "its page is writable")
    if not all(process.refused_dumps for process in list(service.supervisor.processes.values())):
        yield opening("any debugger of the same user can fetch the master key", "it is dumpable")
    if (mode := stat.S_IMODE(service.socket.stat().st_mode)) & (stat.S_IWGRP | stat.S_IWOTH):
        yield opening("other users can reach the service", f"its socket has the mode {mode:o}")
