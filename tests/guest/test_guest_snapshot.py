"""Guests from one snapshot share nothing, and the agent's copies of RAM leave nothing out."""

import os

import pytest
from elftools.elf.elffile import ELFFile

from pudica.attacks import kdump
from pudica.attacks.guest_memory import freeze_ram
from pudica.targets.guest import snapshot
from pudica.targets.guest.ram import PAGE, RAM_SIZE
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.mimosa import NOTSX
from pudica.targets.protocol.traffic import Traffic
from pudica.validators.errors import PudicaError
from pudica.validators.search.scanner import Scanner
from support.guests import guest_of
from support.keys import seeded_key
from support.scans import scan_file

pytestmark = pytest.mark.usefixtures("guest_is_built")
KEYS = LabKeys.of({"k": seeded_key(1024)})


def test_a_guest_has_nothing_of_the_one_before(folder):
    mark, drawn = os.urandom(20), []
    for files in ({"/mark": mark}, {}):
        with guest_of(NOTSX, KEYS, folder, files) as service, Traffic(service, KEYS):
            drawn.append(service.guest.run("head -c 16 /dev/urandom | xxd -p"))
            assert (mark in freeze_ram(service)[0]) == bool(files)
            assert service.details()["back_end"] == "adx" or service.details()["kvm"]
    assert drawn[0] != drawn[1]
    saved = snapshot.snapshot_of(service.image)
    assert [scan_file(path, Scanner(KEYS.secrets())).count for path in saved.glob("ram")] == [0]


def test_without_a_snapshot_a_guest_boots(folder, monkeypatch):
    def refuse(*_):
        raise PudicaError("QEMU refused migrate")

    NOTSX.image()
    monkeypatch.setattr(snapshot, "entry", lambda *_: folder / "booted")
    monkeypatch.setattr(snapshot, "_save", refuse)
    with guest_of(NOTSX, KEYS, folder) as service, service.connect() as client:
        assert len(client.sign("k", b"message")) == 128
    assert not (folder / "booted").exists()


def plant_lone_bytes(ram):
    """Put a byte amid zeros in many unused pieces of RAM, each time at another offset."""
    unused = range(RAM_SIZE * 3 // 8, RAM_SIZE // 2, 1 << 18)
    planted = [start + (1 << 18) - 1 - number for number, start in enumerate(unused)]
    planted = [at for at in planted if not any(ram.read(at & -(1 << 18), 1 << 18))]
    assert len(planted) > 100
    for address in planted:
        ram.write(address, b"\x01")
    return planted


def test_a_sweep_within_an_operation_ends_and_gets_every_byte(folder):
    with guest_of(NOTSX, KEYS, folder) as service, Traffic(service, KEYS):
        guest, low = service.guest, 16 * PAGE
        guest.ram.write(low, b"\x01")
        planted = [low, *plant_lone_bytes(guest.ram)]
        with service.during_transaction():
            guest.run("agent sweep")  # it would hang, if it needed the CPU that is held
        with guest.disk.open("rb") as disk:
            assert [at for at in planted if os.pread(disk.fileno(), 1, at) != b"\x01"] == []


def test_a_vmcore_has_every_byte(folder):
    with guest_of(NOTSX, KEYS, folder) as service:
        guest = service.guest
        guest.run(f"agent arm /capture/kernel /capture/initramfs '{kdump.CAPTURE_OPTIONS}'")
        planted = plant_lone_bytes(guest.ram)
        kdump.crash(service, by_nmi=True)
        with guest.disk.open("rb") as vmcore:
            loads = [each.header for each in ELFFile(vmcore).iter_segments("PT_LOAD")]
            offsets = [
                load["p_offset"] + at - load["p_paddr"]
                for at in planted
                for load in loads
                if 0 <= at - load["p_paddr"] < load["p_filesz"]
            ]
            assert [os.pread(vmcore.fileno(), 1, at) for at in offsets] == [b"\x01"] * len(planted)
            end = max(load["p_offset"] + load["p_filesz"] for load in loads)
        assert guest.disk.stat().st_size >= end
