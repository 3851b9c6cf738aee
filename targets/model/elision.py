"""Lets a program run at full speed without RTM, as if every transaction committed at once.

Nothing hides a transaction's inside then. But once the program is at rest, its memory and its
registers are what the commits would have left.
"""

from iced_x86 import Decoder, Mnemonic

from pudica.targets.model.hooks import ModelError
from pudica.targets.model.process import xbegin_offsets
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import Process, Watcher

NOP, CLEAR_ZERO_FLAG = b"\x90", b"\x48\x85\xe4"  # the latter is `test %rsp, %rsp`
REACH = 4096  # from an XBEGIN to the end of its function


class Elision(Watcher):
    """A watcher that patches the RTM instructions out of each program as it starts."""

    def on_exec(self, process: Process, tid: int) -> None:
        with ProcessMemory(tid) as memory:
            for offset in xbegin_offsets((memory.folder / "exe").resolve()):
                _elide(memory, memory.program_base() + offset)


def _elide(memory: ProcessMemory, start: int) -> None:
    """Patch out one XBEGIN, its XEND, and any XTEST between them."""
    for instruction in Decoder(64, memory.read(start, REACH), ip=start):
        if instruction.mnemonic == Mnemonic.XTEST:
            memory.write(instruction.ip, CLEAR_ZERO_FLAG)
        elif instruction.mnemonic in (Mnemonic.XBEGIN, Mnemonic.XEND):
            memory.write(instruction.ip, NOP * instruction.len)
            if instruction.mnemonic == Mnemonic.XEND:
                return
    raise ModelError(f"no XEND follows the XBEGIN at {start:#x}")
