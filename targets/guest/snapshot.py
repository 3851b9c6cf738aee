"""An emulated guest that has just booted, kept in the cache so that no case waits for a boot.

It is saved before it gets a target or a key. Each guest that starts from it is a new QEMU with its
own copy of the RAM, so nothing passes from one to the next.
"""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from pudica.targets.guest import initramfs, qemu
from pudica.targets.guest.image import QEMU, GuestImage
from pudica.targets.guest.qemu import Guest
from pudica.targets.guest.ram import RAM_SIZE
from pudica.targets.host.cache import ensure, entry
from pudica.validators.errors import PudicaError

DEVICES, RAM = "devices", "ram"

_failed: set[Path] = set()


def snapshot_of(image: GuestImage) -> Path | None:
    """Return the snapshot's folder, making it if need be; or None, if this QEMU cannot."""
    emulator = os.stat(shutil.which(QEMU) or QEMU)
    inputs = [bytes(image.kernel), bytes(image.initramfs)]
    inputs += [f"{emulator.st_size} {emulator.st_mtime_ns}".encode()]
    inputs += [Path(source).read_bytes() for source in (qemu.__file__, __file__)]
    if (folder := entry("booted", inputs)) not in _failed:
        try:
            return ensure(folder, lambda out: _save(image, out), lambda _: None)
        except PudicaError:
            _failed.add(folder)
    return None  # each guest then boots, and reports what is wrong if that fails too


def _save(image: GuestImage, out: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="pudica-") as name:
        folder = Path(name)
        with Guest(image, {}, folder, kvm=False) as guest:
            guest.monitor("cont")
            guest.run("true")
            guest.monitor("stop")
            _migrate(guest, "migrate", out / DEVICES, os.O_WRONLY | os.O_CREAT)
            with (out / RAM).open("wb") as saved:
                _copy_sparse(guest.ram.fd, saved.fileno())
        with Guest(image, {}, folder, kvm=False, is_resumed=True) as trial:
            restore(trial, out)
            trial.monitor("cont")
            equip(trial, {"/trial": b""})


def restore(guest: Guest, snapshot: Path) -> None:
    """Put a guest that `is_resumed` into the saved state. It still waits for its debugger."""
    with (snapshot / RAM).open("rb") as saved:
        _copy_sparse(saved.fileno(), guest.ram.fd)
    _migrate(guest, "migrate-incoming", snapshot / DEVICES, os.O_RDONLY)
    guest.wait_until(
        lambda: guest.monitor("query-status")["status"] == "paused", "the guest was not restored"
    )


def equip(guest: Guest, files: initramfs.Files) -> None:
    """Give a restored, running guest its files, and random numbers that no other guest gets."""
    with guest.disk.open("r+b") as disk:
        disk.write(initramfs.archive(files))
    guest.run(f"agent reseed {os.urandom(32).hex()} && cd / && cpio -idu </dev/vda")
    guest.clear_disk()


def _migrate(guest: Guest, command: str, path: Path, flags: int) -> None:
    """Save or load all but the RAM, which the lab shares with QEMU and copies itself."""
    wanted = [{"capability": "x-ignore-shared", "state": True}]
    guest.monitor("migrate-set-capabilities", capabilities=wanted)
    descriptor = os.open(path, flags, 0o600)
    try:
        guest.hand_over(DEVICES, descriptor)
    finally:
        os.close(descriptor)
    guest.monitor(command, uri=f"fd:{DEVICES}")

    def is_over() -> bool:
        if (status := guest.monitor("query-migrate").get("status")) == "failed":
            raise PudicaError(f"QEMU cannot use {path}")
        return bool(status == "completed")

    guest.wait_until(is_over, f"QEMU did not finish with {path}")


def _copy_sparse(source: int, destination: int) -> None:
    """Copy an image of RAM. Most of it is holes, which stay holes."""
    os.ftruncate(destination, RAM_SIZE)
    end = 0
    while True:
        try:
            start = os.lseek(source, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(source, start, os.SEEK_HOLE)
        os.lseek(destination, start, os.SEEK_SET)
        while start < end:
            start += os.sendfile(destination, source, start, end - start)
