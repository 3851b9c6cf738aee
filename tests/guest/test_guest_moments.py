"""Captures of a guest fall in mid-operation at the first try, also when operations are rare."""

import re
import struct
import threading
from contextlib import contextmanager, suppress

import pytest

from pudica.attacks import kdump
from pudica.attacks.guest_memory import freeze_ram
from pudica.lab.run.catalogue import all_targets
from pudica.targets.base import Capability
from pudica.targets.guest import qemu
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.dumps import elf_format as elf
from pudica.validators.errors import PudicaError
from pudica.validators.search.scanner import Scanner
from support.guests import guest_of
from support.keys import seeded_key
from support.scans import scan_bytes, scan_file

KEYS = LabKeys.of({"k": seeded_key(1024)})
PAUSE = 0.1  # between operations of a few milliseconds


def guest_named(name, folder):
    target = all_targets()[name].variant_for(frozenset({Capability.GUEST}))
    return guest_of(target, KEYS, folder)


@contextmanager
def rare_operations(service):
    stop, load = threading.Event(), Traffic(service, KEYS, clients=0)

    def ask():
        with suppress(OSError), service.connect() as client:
            while not stop.wait(PAUSE):
                load.ask_once(client)

    (thread := threading.Thread(target=ask)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert (load.wrong, load.errors) == (0, {})


def saved_instruction_pointers(vmcore):
    with vmcore.open("rb") as file:
        head = file.read(1 << 16)
    notes = elf.Segment(*elf.SEGMENT.unpack_from(head, elf.HEADER.size))
    at = elf.PRSTATUS_REGISTERS + 8 * elf.GENERAL_REGISTERS.index("rip")
    return [
        struct.unpack_from("<Q", note.data, at)[0]
        for note in elf.parse_notes(head[notes.offset :][: notes.file_size], 0)
        if note.type == elf.NT_PRSTATUS
    ]


@pytest.mark.parametrize(("name", "by_nmi"), [("mimosa-notsx", True), ("openssl", False)])
def test_a_crash_finds_the_cpu_at_the_very_instruction_where_it_was_held(folder, name, by_nmi):
    held_at = []

    @contextmanager
    def moment():
        with service.during_transaction():
            shown = service.guest.monitor(
                "human-monitor-command", **{"command-line": "info registers -a"}
            )
            held_at.append(int(re.findall(r"RIP=(\w+)", shown)[1], 16))
            yield

    with guest_named(name, folder) as service:
        service.guest.run(f"agent arm /capture/kernel /capture/initramfs '{kdump.CAPTURE_OPTIONS}'")
        with rare_operations(service):
            kdump.crash(service, by_nmi, moment())
        assert saved_instruction_pointers(service.guest.disk)[1:] == held_at
        assert kdump.shows_an_operation(service)
        assert scan_file(service.guest.disk, Scanner(KEYS.secrets())).count


@pytest.mark.parametrize("name", ["mimosa-notsx", "peapods-notsx", "micron"])
def test_every_frozen_image_of_an_open_workspace_holds_a_prime(folder, monkeypatch, name):
    scanner = Scanner(KEYS.secrets())
    with guest_named(name, folder) as service:
        pages = service.cpu_workspaces[-1].pages
        with rare_operations(service):
            for _ in range(6):
                ram, was_busy = freeze_ram(service)
                assert was_busy
                found = scan_bytes(b"".join(ram[at : at + 4096] for at in pages), scanner)
                assert "p" in {finding.secret for finding in found.findings}
        monkeypatch.setattr(qemu, "ANSWER_SECONDS", 0.5)
        with pytest.raises(PudicaError, match="no operation was under way"):
            freeze_ram(service)
