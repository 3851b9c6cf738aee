"""Reads what a thread has just written from secret memory, by having the thread itself load it."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.tracing.supervisor import Process, Supervisor

WORD = 8
POP_RAX = b"\x58"
_FAULTS = (signal.SIGSEGV, signal.SIGBUS)
_CODE_SEARCHED = 1 << 20


class SecretBuffers(ProcessMemory):
    """The memory of a thread that stands at the end of a system call, secret pages included.

    Each word of those takes a single step, so `allowance` limits their bytes, and counts down.
    """

    def __init__(self, supervisor: Supervisor, process: Process, tid: int, allowance: int) -> None:
        super().__init__(tid)
        self.allowance = allowance
        self._supervisor, self._process = supervisor, process
        self._delayed_signals: list[int] = []

    def read(self, address: int, size: int) -> bytes:
        data = super().read(address, size)
        if not (wanted := min(size - len(data), self.allowance)):
            return data
        start = address + len(data)
        with self._borrowed_thread() as instruction:
            words = self._load(instruction, range(start - start % WORD, start + wanted, WORD))
            loaded = b"".join(words)[start % WORD :][:wanted]
        self.allowance -= len(loaded)
        return data + loaded

    @contextmanager
    def _borrowed_thread(self) -> Iterator[int]:
        """Yield the address of a POP RAX. Afterwards the thread is as it was."""
        saved = ptrace.get_registers(self._tid)
        code = next(each for each in self.mappings() if each.start <= saved["rip"] < each.end)
        text = super().read(code.start, min(code.size, _CODE_SEARCHED))
        if POP_RAX not in text:
            raise ProcessLookupError  # only a process that is gone shows no such byte
        try:
            yield code.start + text.index(POP_RAX)
        finally:
            ptrace.set_registers(self._tid, saved)
            while self._delayed_signals:
                ptrace.signal_thread(self._process.pid, self._tid, self._delayed_signals.pop(0))

    def _load(self, instruction: int, addresses: range) -> Iterator[bytes]:
        # Without a call's number, the kernel takes no word in RAX for a call to restart.
        registers = ptrace.get_registers(self._tid) | {"rip": instruction, "orig_rax": -1}
        for address in addresses:
            ptrace.set_registers(self._tid, registers | {"rsp": address})
            while (number := self._supervisor.step(self._tid)) != signal.SIGTRAP:
                if number in _FAULTS:
                    return
                self._delayed_signals.append(number)
            yield ptrace.get_register(self._tid, "rax").to_bytes(WORD, "little")
