"""As much of gdb's remote protocol as the lab needs from QEMU's stub."""

import re
import select
import socket

from pudica.targets.model.cpu import GENERAL, VECTOR, Registers
from pudica.validators.errors import PudicaError

# Offsets and sizes in the reply to `g`, as QEMU's i386-64bit.xml lays it out.
_LAYOUT = {name: (8 * at, 8) for at, name in enumerate((*GENERAL, "rip"))}
_LAYOUT |= {"eflags": (136, 4), "fs_base": (164, 8), "gs_base": (172, 8), "cr3": (204, 8)}
_LAYOUT |= {name: (348 + 16 * at, 16) for at, name in enumerate(VECTOR)} | {"mxcsr": (604, 4)}
_BLOCK_SIZE = 608
_PACKET = re.compile(rb"\$([^#]*)#..")


class Debugger:
    """A client of QEMU's gdbstub. Threads are vCPUs, counted from 1. Every stop stops them all."""

    def __init__(self, link: socket.socket) -> None:
        link.settimeout(30)
        self._link, self._received = link, b""
        self._blocks: dict[int, bytearray] = {}

    def _send(self, text: str) -> None:
        self._link.sendall(f"${text}#{sum(text.encode()) % 256:02x}".encode())

    def _read_more(self) -> None:
        if not (more := self._link.recv(65536)):
            raise ConnectionResetError
        self._received += more

    def _receive(self) -> str:
        # Never acknowledged: QEMU does not wait for that, and a stray byte stops a running guest.
        while not (packet := _PACKET.search(self._received)):
            self._read_more()
        self._received = self._received[packet.end() :]
        return packet[1].decode()

    def ask(self, text: str) -> str:
        """Send a packet, and return the reply. Raises if it is refused or the guest has ended."""
        self._send(text)
        # A stop that was reported twice is no answer.
        while (reply := self._receive()).startswith("T0"):
            pass
        if reply.startswith("W"):
            raise ConnectionResetError
        if not reply or re.fullmatch(r"E\d\d", reply):
            raise PudicaError(f"QEMU's gdbstub refused {text[:12]}")
        return reply

    def resume(self, only: int | None = None) -> None:
        """Let all vCPUs run, or only the given one."""
        self._send(f"vCont;c:{only:x}" if only else "vCont;c")

    def wait_for_stop(self, seconds: float) -> int | None:
        """Return the thread that stops next, or None if none does in time."""
        while not _PACKET.search(self._received):
            if not select.select([self._link], [], [], seconds)[0]:
                return None
            self._read_more()
        if not (thread := re.search(r"thread:(\w+)", self._receive())):
            raise ConnectionResetError
        return int(thread[1], 16)

    def interrupt(self) -> None:
        """Stop the running guest, unless it has just stopped by itself."""
        if self.wait_for_stop(0) is None:
            self._link.sendall(b"\x03")
            if self.wait_for_stop(30) is None:
                raise PudicaError("the guest does not stop for its debugger")

    def registers(self, thread: int) -> Registers:
        self.ask(f"Hg{thread:x}")
        block = self._blocks[thread] = bytearray.fromhex(self.ask("g"))
        if len(block) != _BLOCK_SIZE:
            raise PudicaError(
                "this QEMU lays out its registers in a way that the model does not know"
            )
        return {
            n: int.from_bytes(block[at : at + size], "little") for n, (at, size) in _LAYOUT.items()
        }

    def debug_registers(self, thread: int) -> Registers:
        """Return the thread's DR0 to DR3.

        The stub has no access to them, but it passes commands on to the monitor.
        """
        self._send("qRcmd," + b"info registers -a".hex())
        text = b""
        while (reply := self._receive()) != "OK":
            text += bytes.fromhex(reply[1:]) if reply.startswith("O") else b""
        rows = re.findall(rb"DR0=(\w+) DR1=(\w+) DR2=(\w+) DR3=(\w+)", text)
        return {f"dr{number}": int(value, 16) for number, value in enumerate(rows[thread - 1])}

    def set_registers(self, thread: int, registers: Registers) -> None:
        """Write a thread's registers, which `registers` must have read first."""
        block = self._blocks[thread]
        for name, (at, size) in _LAYOUT.items():
            block[at : at + size] = registers[name].to_bytes(size, "little")
        self.ask(f"Hg{thread:x}")
        self.ask("G" + block.hex())
