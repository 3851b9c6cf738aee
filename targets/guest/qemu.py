"""One running guest. It has no network, and the lab reaches it only through socket pairs."""

import os
import select
import shutil
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from qemu.qmp import QMPError
from qemu.qmp.legacy import QEMUMonitorProtocol

from pudica.targets.guest import initramfs
from pudica.targets.guest.image import QEMU, GuestImage
from pudica.targets.guest.ram import KERNEL_TEXT, RAM_SIZE, Ram
from pudica.validators.errors import PudicaError

ANSWER_SECONDS = 60.0
REQUEST_PORTS = 3
LOG_SIZE = 1 << 17
DISK_SIZE = 2 * RAM_SIZE
# Gathering entropy from jitter, and making devices that nothing uses, would be a third of a boot.
_QUICKLY = "random.trust_cpu=on pty.legacy_count=0 i8042.noaux"
BOOT_OPTIONS = f"console=ttyS0 quiet panic=-1 pudica_guest=1 secretmem.enable=1 {_QUICKLY}"
# Told that REP MOVSB is fast, Linux and glibc use it, and emulation then copies a byte at a time.
_EMULATED_CPU = "max,la57=off,erms=off,fsrm=off"
_FIRST_KERNEL = "crashkernel=64M isolcpus=1 irqaffinity=0 unknown_nmi_panic sysrq_always_enabled"


def receive_exactly(connection: socket.socket, size: int) -> bytes:
    """Return `size` bytes. Raises ConnectionResetError if the connection ends before that."""
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ConnectionResetError
        data += more
    return data


class Guest:
    """A QEMU process, with its RAM, its disk and the lab's connections to it.

    Once it is entered, it waits for a debugger on `debug_link` to start it.
    """

    def __init__(
        self,
        image: GuestImage,
        files: initramfs.Files,
        folder: Path,
        kvm: bool,
        is_resumed: bool = False,
    ) -> None:
        """Prepare a guest that boots with these files, or that `is_resumed` from a snapshot."""
        self.disk, self.console_log = folder / "disk", folder / "console.log"
        self._image, self._files, self._folder = image, files, folder
        self._kvm, self._is_resumed = kvm, is_resumed
        self.crashed = False  # on purpose
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._launch()
        except BaseException:
            self._resources.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _launch(self) -> None:
        resources, boot_files = self._resources, self._folder / "initramfs"
        shutil.copyfile(self._image.initramfs, boot_files)
        if self._files:
            with boot_files.open("ab") as archive:
                archive.write(initramfs.archive(self._files))
        self.clear_disk()
        self.ram = Ram()
        resources.callback(self.ram.close)
        names = ["qmp", "terminal", "gdb", *(f"port{n}" for n in range(1, REQUEST_PORTS + 2))]
        pairs = {name: socket.socketpair() for name in names}
        ours = {name: resources.enter_context(pair[0]) for name, pair in pairs.items()}
        with ExitStack() as theirs:
            fds = {name: theirs.enter_context(pair[1]).fileno() for name, pair in pairs.items()}
            log = theirs.enter_context((self._folder / "qemu.log").open("wb"))
            self._process = subprocess.Popen(
                # The guest must not outlive a lab that is killed outright.
                ["setpriv", "--pdeathsig", "KILL", *self._argv(fds)],
                cwd=self._folder,
                pass_fds=[*fds.values(), self.ram.fd],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        resources.callback(self._end)
        self.terminal, self.debug_link, self._control = ours["terminal"], ours["gdb"], ours["port1"]
        self.ports = [ours[f"port{n}"] for n in range(2, REQUEST_PORTS + 2)]
        for connection in (self.terminal, self._control, *self.ports):
            connection.settimeout(ANSWER_SECONDS)
        self._qmp_socket = ours["qmp"]
        self._qmp: QEMUMonitorProtocol | None = None

    def _argv(self, fds: dict[str, int]) -> list[str]:
        # volatility3 cannot follow five levels of page tables.
        cpu = ["kvm", "-cpu", "host,la57=off"] if self._kvm else ["tcg", "-cpu", _EMULATED_CPU]
        memory = f"memory-backend-file,id=ram,size={RAM_SIZE},share=on"
        options = [
            *("-accel", *cpu, "-smp", "2", "-m", f"{RAM_SIZE >> 20}", "-no-reboot"),
            *("-object", f"{memory},mem-path=/proc/self/fd/{self.ram.fd}"),
            *("-machine", "pc,memory-backend=ram", "-nodefaults", "-nic", "none"),
            *("-display", "none", "-kernel", str(self._image.boot_image), "-initrd", "initramfs"),
            *("-append", f"{BOOT_OPTIONS} {_FIRST_KERNEL}"),
            *("-serial", f"file:{self.console_log.name}", "-serial", "chardev:terminal"),
            *("-mon", "chardev=qmp,mode=control", "-device", "virtio-serial-pci"),
            *("-drive", f"file={self.disk.name},format=raw,if=virtio,cache=unsafe"),
            *("-S", "-gdb", "chardev:gdb"),
            *(("-incoming", "defer") if self._is_resumed else ()),
        ]
        for name, fd in fds.items():
            options += ["-chardev", f"socket,id={name},fd={fd}"]
            if name.startswith("port"):
                options += ["-device", f"virtserialport,chardev={name},nr={name[4:]}"]
        return [QEMU, *options]

    def _end(self) -> None:
        if self._qmp:
            with suppress(QMPError, OSError, EOFError):
                self._qmp.close()
        self._process.kill()
        self._process.wait()

    def problem(self) -> str:
        """Return why the guest has stopped; or nothing, if it runs or was crashed on purpose."""
        if self._process.poll() is None or self.crashed:
            return ""
        said = (self._folder / "qemu.log").read_text(errors="replace").strip().rpartition("\n")[2]
        return f"the guest stopped{f' ({said})' if self._process.returncode else ''}"

    def console(self) -> str:
        """Return all that the guest's console has shown."""
        return self.console_log.read_text(errors="replace") if self.console_log.exists() else ""

    def kernel_variable(self, name: str, size: int) -> bytes:
        """Return a kernel variable's present bytes. The guest need not be able to answer."""
        start = self._image.symbols()[name] - KERNEL_TEXT
        return self.ram.read(start, size)

    def times_logged(self, text: str) -> int:
        """Count `text` in the kernel's log buffer, whether or not the console has shown it."""
        return self.kernel_variable("__log_buf", LOG_SIZE).count(text.encode())

    def wait_until(self, condition: Callable[[], bool], otherwise: str) -> None:
        """Wait until the condition holds.

        Raises if the guest stops; or, saying `otherwise`, if it takes as long as a guest that
        hangs.
        """
        deadline = time.monotonic() + ANSWER_SECONDS
        while not condition():
            if (problem := self.problem()) or time.monotonic() > deadline:
                raise PudicaError(problem or otherwise)
            time.sleep(0.002)

    def clear_disk(self) -> None:
        """Make the guest's disk all zeros."""
        self.disk.touch(0o600)
        os.truncate(self.disk, 0)
        os.truncate(self.disk, DISK_SIZE)

    def monitor(self, command: str, **arguments: object) -> Any:
        """Run a QMP command, and return its result."""
        try:
            if self._qmp is None:
                self._qmp = QEMUMonitorProtocol(self._qmp_socket)
                self._qmp.connect()
                self._qmp.settimeout(ANSWER_SECONDS)
            return self._qmp.cmd(command, **arguments)
        except (QMPError, OSError, EOFError) as error:
            raise PudicaError(self.problem() or f"QEMU refused {command}: {error}") from None

    def hand_over(self, name: str, descriptor: int) -> None:
        """Give QEMU a copy of the descriptor, for monitor commands to use by this name."""
        self.monitor("query-status")
        assert self._qmp
        self._qmp.send_fd_scm(descriptor)
        self.monitor("getfd", fdname=name)

    def begin(self, command: str) -> None:
        """Start a shell command in the guest; `finish` collects it."""
        data = f"exec 2>&1; {command}".encode()
        self.talk(lambda: self._control.sendall(struct.pack("<I", len(data)) + data))

    def wait_for_answer(self, seconds: float) -> None:
        """Wait until the command that was begun has ended, or the time is up."""
        select.select([self._control], [], [], seconds)

    def finish(self) -> tuple[int, str]:
        """Wait for the command that was begun, and return its exit status and output."""
        status, size = struct.unpack("<II", self.talk(lambda: receive_exactly(self._control, 8)))
        return status, self.talk(lambda: receive_exactly(self._control, size)).decode(
            errors="replace"
        )

    def attempt(self, command: str) -> tuple[int, str]:
        """Run a shell command that may fail, and return its exit status and output."""
        self.begin(command)
        return self.finish()

    def run(self, command: str) -> str:
        """Run a shell command that must succeed, and return its output."""
        self.begin(command)
        return self.output_of(command)

    def output_of(self, command: str) -> str:
        """Return the output of the command that was begun, which must succeed."""
        status, output = self.finish()
        if status:
            raise PudicaError(f"`{command[:60]}` failed in the guest: {output.strip()[-200:]}")
        return output

    def talk(self, exchange: Callable[[], Any]) -> Any:
        """Return what `exchange` does, turning a time-out or a hang-up into a PudicaError."""
        try:
            return exchange()
        except TimeoutError:
            raise PudicaError(f"the guest did not answer within {ANSWER_SECONDS:g} s") from None
        except OSError:
            self.wait_for_end(5)
            raise PudicaError(self.problem() or "the guest hung up") from None

    def wait_for_end(self, seconds: float) -> bool:
        """Wait for QEMU to exit, and return whether it has."""
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        return self._process.poll() is not None
