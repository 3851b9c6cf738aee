"""Holds a running process still for as long as it takes to write its core. It changes nothing.

A thread attaches, and lets go by ending, so the kernel does the same as if the lab were killed.
That thread never waits for a stop: waiting would take away the signal that a stop may stand for.
"""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.tracing import ptrace
from pudica.targets.tracing.corefile import write_core_into
from pudica.targets.tracing.memory import ProcessMemory
from pudica.validators.errors import InputError, PudicaError

MAX_PID, KERNEL_THREAD, ELF_32_BIT = 1 << 22, 0x200000, b"\x7fELF\1"
STOP_SECONDS, RELEASE_SECONDS, POLL_SECONDS = 10, 5, 0.001
WAIT_FOR_THREADS = 0x40000000  # __WALL
YAMA_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")


@dataclass(frozen=True)
class AttachedCore:
    """What is known of a core besides its bytes."""

    program: str  # the short name by which the kernel knows the process
    restless: list[int]  # the threads that did not stop, whose registers it lacks


def _stat(tid: int) -> list[bytes]:
    """Return the fields of a thread's stat, from its state on."""
    return Path(f"/proc/{tid}/task/{tid}/stat").read_bytes().rpartition(b") ")[2].split()


def _status(tid: int, name: bytes) -> int:
    text = Path(f"/proc/{tid}/status").read_bytes()
    return int(text.partition(b"\n%b:" % name)[2].split()[0])


def _is_alive(tid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return _stat(tid)[0] not in (b"Z", b"X")
    return False


def _threads(pid: int) -> list[int]:
    return [*map(int, os.listdir(f"/proc/{pid}/task"))]


def _live_threads(pid: int) -> list[int]:
    """Return them, the oldest first. The first thread may have ended before the others."""
    return [*filter(_is_alive, _threads(pid))]


def _is_stopped(tid: int) -> bool:
    with suppress(ProcessLookupError):
        ptrace.get_registers(tid)
        return True
    return False


def _not_permitted(pid: int) -> InputError:
    hint = ""
    with suppress(OSError, ValueError):
        if scope := int(YAMA_SCOPE.read_text()):
            hint = f", or kernel.yama.ptrace_scope forbids it (it is {scope})"
    return InputError(
        f"you may not trace process {pid}: it is another user's, or not dumpable{hint}; "
        "run the scan as root, or with CAP_SYS_PTRACE"
    )


def check_attachable(pid: int) -> None:
    """Refuse a process that cannot be captured, as far as that shows without touching it."""
    if not 0 < pid <= MAX_PID:
        raise InputError(f"a process id is from 1 to {MAX_PID}")
    try:
        if (leader := _status(pid, b"Tgid")) == os.getpid():
            raise InputError(f"process {pid} is Pudica itself, which holds the keys to search for")
        if leader != pid:
            raise InputError(f"{pid} is the id of a thread; its process is {leader}")
        if int(_stat(pid)[6]) & KERNEL_THREAD:
            raise InputError(f"process {pid} is a kernel thread, which has no memory of its own")
        if not (threads := _live_threads(pid)):
            raise InputError(f"process {pid} is a zombie: it has ended, and its memory is gone")
        for tid in threads:
            with suppress(FileNotFoundError, ProcessLookupError):
                if tracer := _status(tid, b"TracerPid"):
                    raise InputError(f"process {pid} is already traced, by {tracer}")
        with suppress(FileNotFoundError, ProcessLookupError):  # that thread has just ended
            ProcessMemory(threads[0], writable=False).close()
            _refuse_32_bit(pid, threads[0])
    except (FileNotFoundError, ProcessLookupError):
        raise InputError(f"there is no process {pid}") from None
    except PermissionError:
        raise _not_permitted(pid) from None


def _refuse_32_bit(pid: int, tid: int) -> None:
    # A program that may be executed but not read can still be traced.
    with suppress(PermissionError), open(f"/proc/{tid}/exe", "rb") as program:
        if program.read(len(ELF_32_BIT)) == ELF_32_BIT:
            raise InputError(f"process {pid} is a 32-bit program; only 64-bit ones can be scanned")


class _Cancelled(Exception):
    """The lab was interrupted, so the process must be let go at once."""


class _CancellableMemory(ProcessMemory):
    def __init__(self, tid: int, cancelled: threading.Event) -> None:
        super().__init__(tid, writable=False)
        self._cancelled = cancelled

    def read(self, address: int, size: int) -> bytes:
        if self._cancelled.is_set():
            raise _Cancelled
        return super().read(address, size)


class _Tracer(threading.Thread):
    def __init__(self, pid: int, fd: int) -> None:
        super().__init__(name="tracer", daemon=True)
        self.cancelled, self.is_over = threading.Event(), threading.Event()
        self.outcome: AttachedCore | Exception = _Cancelled()
        self.seized: list[int] = []
        # Its own descriptor, as a read that hangs can make it outlast the caller's.
        self._pid, self._fd = pid, os.dup(fd)

    def run(self) -> None:
        try:
            self.outcome = self._capture()
        except Exception as error:
            self.outcome = error
        finally:
            os.close(self._fd)
            self.is_over.set()

    def _capture(self) -> AttachedCore:
        stopped, restless = self._stop_all()
        if not stopped and restless:
            raise PudicaError(f"process {self._pid} did not stop within {STOP_SECONDS} s")
        if not stopped:
            raise ProcessLookupError
        _refuse_32_bit(self._pid, stopped[0])  # again: it may have executed another program
        try:
            with _CancellableMemory(stopped[0], self.cancelled) as memory:
                write_core_into(self._fd, memory, stopped, as_crash=False)
        except OSError:
            ptrace.get_registers(stopped[0])  # raises if the cause is that it has been killed
            raise
        program = Path(f"/proc/{self._pid}/comm").read_text(errors="replace").strip()
        return AttachedCore(program, restless)

    def _stop_all(self) -> tuple[list[int], list[int]]:
        """Return the threads that have stopped, and those that would not in time.

        One inside vfork or in uninterruptible sleep may never answer.
        """
        deadline = time.monotonic() + STOP_SECONDS
        stopped: set[int] = set()
        while not self.cancelled.is_set():
            # Only a list that was made while all stood still lacks no new thread.
            listed = {*_threads(self._pid)}
            running = [tid for tid in listed - stopped if _is_alive(tid)]
            is_whole = not running and listed == {*_threads(self._pid)}
            if is_whole or time.monotonic() > deadline:
                return sorted(stopped & listed), sorted(running)
            for tid in running:
                self._seize(tid)
            time.sleep(POLL_SECONDS)
            stopped.update(filter(_is_stopped, running))
        raise _Cancelled

    def _seize(self, tid: int) -> None:
        with suppress(ProcessLookupError, FileNotFoundError):
            if (tracer := _status(tid, b"TracerPid")) == threading.get_native_id():
                return
            if tracer:
                raise InputError(f"process {self._pid} is already traced, by {tracer}")
            try:
                # Without options: the lab's end must not kill it, nor its children be followed.
                ptrace.request(ptrace.SEIZE, tid)
            except PermissionError:
                if _is_alive(tid):
                    raise
                return
            self.seized.append(tid)
            ptrace.request(ptrace.INTERRUPT, tid)


def _reap_ended(pid: int, tids: list[int]) -> None:
    """Collect the traced threads that have ended. An exec waits for that, and attaching for it."""
    for tid in tids:
        with suppress(OSError):
            if tid != pid and _stat(tid)[0] == b"Z":
                os.waitpid(tid, WAIT_FOR_THREADS | os.WNOHANG)


def _await_release(tracer: _Tracer) -> None:
    """Wait until the kernel has ended the thread, which is a little later than Python says."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while time.monotonic() < deadline and os.path.exists(f"/proc/self/task/{tracer.native_id}"):
        time.sleep(POLL_SECONDS)


def write_core_of(pid: int, fd: int) -> AttachedCore:
    """Write a core of the process into an empty file, and let the process go on as it was."""
    check_attachable(pid)
    tracer = _Tracer(pid, fd)
    try:
        tracer.start()
        while not tracer.is_over.wait(0.2):
            _reap_ended(pid, tracer.seized.copy())
    finally:
        tracer.cancelled.set()
        _await_release(tracer)
    if isinstance(outcome := tracer.outcome, AttachedCore):
        return outcome
    if isinstance(outcome, ProcessLookupError | FileNotFoundError):
        raise PudicaError(f"process {pid} ended before it was captured")
    raise _not_permitted(pid) if isinstance(outcome, PermissionError) else outcome
