"""Starts a program under ptrace, follows its threads and children, and always ends them.

A process has only one tracer, so everything that needs one is a Watcher of this supervisor.
"""

import os
import queue
import resource
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from pudica.targets.tracing import ptrace
from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError

T = TypeVar("T")

GATE_FD = 99
SYS_PRCTL, PR_GET_DUMPABLE, PR_SET_DUMPABLE = 157, 3, 4
GROUP_STOPS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
FREEZE_SECONDS = 3
EAGER_SECONDS = 0.0003

# Gets a system call's result, or None if the thread was killed inside the call.
Returned = Callable[[int | None], None]
# Names a process alike in each run: (2, 1) is the first child of the program's second child.
Lineage = tuple[int, ...]


class CallFilter(NamedTuple):
    """A system call to watch; with a mask, only if that argument has one of its bits."""

    number: int
    argument: int = 0
    mask: int = 0


@dataclass(frozen=True)
class Command:
    """A program to start, and which of its system calls the watchers hear of."""

    argv: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: Path = Path()
    descriptors: Mapping[int, int] = field(default_factory=dict)  # the child's number: ours
    watch_calls: Sequence[CallFilter] = ()  # watchers hear of these, and of all 32-bit calls
    watch_output: bool = False  # or else, whether they hear of all that can carry data out
    follow_calls: bool = False  # whether they hear of the entry and return of every system call


@dataclass(eq=False)
class Process:
    """What the supervisor knows of one traced process."""

    pid: int
    threads: set[int] = field(default_factory=set)  # those that have not begun to exit
    is_launcher: bool = False  # until it has become the program
    has_executed: bool = False  # otherwise it is a fork of its parent
    borrows_memory: bool = False  # its parent's, between vfork and exec
    refused_dumps: bool = False  # it asked not to be dumpable, and was overruled
    lineage: Lineage = ()
    children: int = 0  # how many it has had


class Watcher:
    """Something that hears of the events in traced processes. By default it ignores them.

    Its methods run on the supervisor's thread, while the thread `tid` is stopped.
    """

    def on_exec(self, process: Process, tid: int) -> None:
        """Handle the start of a new program, before its first instruction."""

    def on_fork(self, parent: Process, child: Process) -> None:
        """Handle a new process, before it runs and before the thread that forked it goes on."""

    def on_pause(self, process: Process, tid: int) -> None:
        """Handle a thread that is about to start, or to go on after `freeze`."""

    def on_signal(self, supervisor: "Supervisor", process: Process, tid: int, number: int) -> bool:
        """Handle a signal that is about to be delivered. Return True to swallow it."""
        return False

    def on_call(
        self, supervisor: "Supervisor", process: Process, tid: int, registers: dict[str, int]
    ) -> None:
        """Handle a system call of a command with `watch_output`, before the kernel runs it."""

    def on_watched_call(
        self, supervisor: "Supervisor", process: Process, tid: int, call: ptrace.SystemCall
    ) -> None:
        """Handle one of the command's `watch_calls`, before the kernel runs it."""

    def on_entry_or_return(self, tid: int) -> None:
        """Handle the entry or return of any system call, if the command has `follow_calls`."""

    def on_exit(self, supervisor: "Supervisor", process: Process, tid: int) -> None:
        """Handle a thread that is about to exit. The memory is still there."""


class Supervisor:
    """A thread that starts a command, traces all its processes, and kills them at the end."""

    def __init__(self, command: Command, watchers: Sequence[Watcher] = ()) -> None:
        self.pid = 0
        self.processes: dict[int, Process] = {}
        self.exit_codes: dict[int, int] = {}  # by pid; negative for a signal
        self.error: BaseException | None = None
        self.finished = threading.Event()  # every process is gone
        self._command, self._watchers = command, watchers
        self._owners: dict[int, Process] = {}
        self._events: deque[tuple[int, int]] = deque()
        # Not SimpleQueue, whose get() can block for ever if a very short timeout runs out early.
        self._calls: queue.Queue[Callable[[], None]] = queue.Queue()
        self._returning: dict[int, Returned] = {}  # by thread
        self._eager_until = 0.0
        self._closing = False
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._started.wait()
            if self.error:
                raise PudicaError(f"cannot start a traced process: {self.error}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._thread.join()

    @property
    def exit_code(self) -> int | None:
        """The first process's exit code, negative for a signal; or None while it runs."""
        return self.exit_codes.get(self.pid)

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the supervisor's thread, and return its result."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self._calls.put(run)
        while not self.finished.is_set():
            with suppress(TimeoutError):
                future.exception(0.05)
                break
        if not future.done():
            raise ProcessLookupError
        return future.result()

    def send_signal(self, number: int, pid: int | None = None) -> None:
        """Signal a traced process, by default the first.

        Only one that has not been reaped gets it, so never a stranger with its id.
        """

        def send() -> None:
            if (pid or self.pid) in self.processes:
                os.kill(pid or self.pid, number)

        with suppress(ProcessLookupError):
            self.call(send)

    def freeze(self, process: Process, stopped: int | None = None) -> list[int]:
        """Stop a process's threads until the caller returns, and return the ids of those stopped.

        Call it on the supervisor's thread.
        """
        wanted = set(process.threads)
        running = wanted - {stopped, *(tid for tid, _ in self._events)}
        for tid in running:
            with suppress(ProcessLookupError):
                ptrace.request(ptrace.INTERRUPT, tid)
        # A thread inside vfork or in uninterruptible sleep may never answer.
        deadline = time.monotonic() + FREEZE_SECONDS
        while running and time.monotonic() < deadline:
            if self._collect():
                running.discard(self._events[-1][0])
            else:
                time.sleep(0.0002)
        gone = {tid for tid, status in self._events if not os.WIFSTOPPED(status)}
        return sorted(wanted - running - gone)

    def step(self, tid: int) -> int:
        """Run one instruction, and return the signal that follows.

        Call it on the supervisor's thread.
        """
        while True:
            ptrace.request(ptrace.SINGLESTEP, tid)
            _, status = os.waitpid(tid, ptrace.WAIT_FLAGS)
            if not os.WIFSTOPPED(status) or status >> 16 == ptrace.EVENT_EXIT:
                self._events.append((tid, status))
                raise ProcessLookupError
            if status >> 16 == 0:
                return os.WSTOPSIG(status)

    def on_return(self, tid: int, returned: Returned) -> None:
        """Have `returned` called once the thread's watched call is over, which may take long."""
        self._returning[tid] = returned

    def expect_more(self) -> None:
        """Have the next event awaited without a sleep, since this one is part of a run."""
        self._eager_until = time.monotonic() + EAGER_SECONDS

    def finish_call(self, tid: int) -> None:
        """Run the thread's watched call to its end, before any other event is handled.

        It must be a call that cannot block.
        """
        ptrace.request(ptrace.SYSCALL, tid)
        _, status = os.waitpid(tid, ptrace.WAIT_FLAGS)
        if not os.WIFSTOPPED(status) or os.WSTOPSIG(status) != ptrace.SYSCALL_STOP:
            self._events.append((tid, status))
            raise ProcessLookupError

    def _run(self) -> None:
        try:
            self._launch()
            self._started.set()
            self._serve()
        except ChildProcessError:
            pass  # nothing is left to wait for
        except BaseException as error:
            self.error = error
        finally:
            self._kill_all()
            self.finished.set()
            self._started.set()

    def _launch(self) -> None:
        command = self._command
        gate, opener = os.pipe()
        # Through spare numbers first, as one descriptor's source may be another's destination.
        moves = [*command.descriptors.items(), (GATE_FD, gate)]
        spare = max(GATE_FD, *(source for _, source in moves)) + 1
        actions: list[tuple[int, ...]] = []
        for at, (_, source) in enumerate(moves):
            actions.append((os.POSIX_SPAWN_DUP2, source, spare + at))
        for at, (number, _) in enumerate(moves):
            actions += [
                (os.POSIX_SPAWN_DUP2, spare + at, number),
                (os.POSIX_SPAWN_CLOSE, spare + at),
            ]
        launcher = str(native_file("pudica-launch"))
        listed = "".join("{:d}:{}:{},".format(*each) for each in command.watch_calls)
        watch = listed or ("output" if command.watch_output else "nothing")
        argv = [launcher, str(GATE_FD), str(command.folder), watch]
        try:
            self.pid = os.posix_spawn(
                launcher,
                [*argv, *command.argv],
                command.environment,
                file_actions=actions,
                setsid=True,
                setsigmask=(),
                setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
            )
            self._owner_of(self.pid).is_launcher = True
            ptrace.request(ptrace.SEIZE, self.pid, 0, ptrace.OPTIONS)
            # One byte stops core files, and also cores piped to a collector, which zero does not.
            with suppress(OSError, ValueError):
                hard_limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
                resource.prlimit(self.pid, resource.RLIMIT_CORE, (1, hard_limit))
            os.write(opener, b"!")
        finally:
            os.close(gate)
            os.close(opener)

    def _serve(self) -> None:
        """Handle events and calls until the supervisor is closed.

        waitpid cannot be woken for a call, so this polls, faster while there is work.
        """
        pause = 0.0
        while not self._closing:
            if self._events or self._collect():
                with suppress(ProcessLookupError):
                    self._handle(*self._events.popleft())
                pause = 0.0
            elif time.monotonic() < self._eager_until:
                # Watched calls come in runs, and the shortest sleep takes longer than one of them.
                os.sched_yield()
            else:
                pause = min(2 * pause + 0.00002, 0.002)
            if pause or not self._calls.empty():
                with suppress(queue.Empty):
                    self._calls.get(timeout=pause)()

    def _collect(self) -> bool:
        tid, status = os.waitpid(-1, ptrace.WAIT_FLAGS | os.WNOHANG)
        if tid:
            self._events.append((tid, status))
        return tid != 0

    def _owner_of(self, tid: int) -> Process:
        if tid not in self._owners:
            try:
                status = Path(f"/proc/{tid}/status").read_bytes()
            except FileNotFoundError:
                raise ProcessLookupError from None
            pid = int(status.partition(b"\nTgid:")[2].split()[0])
            if pid not in self.processes:
                self._add_process(pid, int(status.partition(b"\nPPid:")[2].split()[0]))
            self._owners[tid] = self.processes[pid]
            self._owners[tid].threads.add(tid)
        return self._owners[tid]

    def _add_process(self, pid: int, parent_pid: int) -> None:
        self.processes[pid] = child = Process(pid)
        if parent := self.processes.get(parent_pid):
            parent.children += 1
            child.lineage = (*parent.lineage, parent.children)
            for watcher in self._watchers:
                watcher.on_fork(parent, child)

    def _handle(self, tid: int, status: int) -> None:
        if returned := self._returning.pop(tid, None):
            self._on_return(tid, status, returned)
        if not os.WIFSTOPPED(status):
            self._forget(tid, status)
            return
        process, event, number = self._owner_of(tid), status >> 16, os.WSTOPSIG(status)
        if event == ptrace.EVENT_STOP and number in GROUP_STOPS:
            ptrace.request(ptrace.LISTEN, tid)
            return
        if event == ptrace.EVENT_EXEC:
            self._on_exec(process, tid)
        elif event in (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE):
            self._on_birth(process, ptrace.event_message(tid), event == ptrace.EVENT_VFORK)
        elif event == ptrace.EVENT_SECCOMP:
            self._on_call(process, tid)
        elif event == ptrace.EVENT_STOP:
            for watcher in self._watchers:
                watcher.on_pause(process, tid)
        elif event == ptrace.EVENT_EXIT:
            try:
                for watcher in self._watchers:
                    watcher.on_exit(self, process, tid)
            finally:
                process.threads.discard(tid)
        elif number == ptrace.SYSCALL_STOP:
            for watcher in () if process.is_launcher else self._watchers:
                watcher.on_entry_or_return(tid)
        is_signal = event == 0 and number != ptrace.SYSCALL_STOP
        delivered = is_signal and not any(
            watcher.on_signal(self, process, tid, number) for watcher in self._watchers
        )
        # Killed meanwhile, it may stand at its exit by now, and that stop must not be lost.
        if event == ptrace.EVENT_EXIT or ptrace.signal_info(tid).code >> 8 != ptrace.EVENT_EXIT:
            follows = self._command.follow_calls or tid in self._returning
            resume = ptrace.SYSCALL if follows else ptrace.CONT
            ptrace.request(resume, tid, 0, number if delivered else 0)

    def _on_return(self, tid: int, status: int, returned: Returned) -> None:
        result = None
        if os.WIFSTOPPED(status) and os.WSTOPSIG(status) == ptrace.SYSCALL_STOP:
            with suppress(ProcessLookupError):
                result = ptrace.call_result(tid)
        with suppress(ProcessLookupError):
            returned(result)
        self.expect_more()

    def _forget(self, tid: int, status: int) -> None:
        if process := self._owners.pop(tid, None):
            process.threads.discard(tid)
        if self.processes.pop(tid, None):
            self.exit_codes[tid] = os.waitstatus_to_exitcode(status)

    def _on_birth(self, parent: Process, tid: int, by_vfork: bool) -> None:
        """Note what a new thread or child inherits.

        The newcomer's own first stop may come before or after this.
        """
        with suppress(ProcessLookupError):
            if tid not in self.exit_codes and not (child := self._owner_of(tid)).has_executed:
                child.refused_dumps = child.refused_dumps or parent.refused_dumps
                child.borrows_memory = child.borrows_memory or by_vfork

    def _on_exec(self, process: Process, tid: int) -> None:
        # Whichever thread called exec now has the leader's id.
        if (former := ptrace.event_message(tid)) != tid:
            self._owners.pop(former, None)
        process.threads = {tid}
        # Attaching can race with the launcher's own exec.
        process.is_launcher = os.path.samefile(f"/proc/{tid}/exe", native_file("pudica-launch"))
        process.has_executed, process.refused_dumps, process.borrows_memory = True, False, False
        for watcher in () if process.is_launcher else self._watchers:
            watcher.on_exec(process, tid)

    def _on_call(self, process: Process, tid: int) -> None:
        if self._command.watch_calls:
            call = ptrace.system_call(tid)
            if call.number != SYS_PRCTL or call.is_32_bit:
                for watcher in () if process.is_launcher else self._watchers:
                    watcher.on_watched_call(self, process, tid, call)
                self.expect_more()
                return
        registers = ptrace.get_registers(tid)
        option = registers["rdi"] & 0xFFFFFFFF
        if registers["orig_rax"] == SYS_PRCTL and option in (PR_GET_DUMPABLE, PR_SET_DUMPABLE):
            # The lab plays a privileged attacker, also when an ordinary user runs it.
            is_query = option == PR_GET_DUMPABLE
            if not is_query:
                process.refused_dumps = registers["rsi"] == 0
            result = int(is_query and not process.refused_dumps)
            ptrace.set_registers(tid, registers | {"orig_rax": -1, "rax": result})
        elif not process.is_launcher:
            for watcher in self._watchers:
                watcher.on_call(self, process, tid, registers)

    def _kill_all(self) -> None:
        with suppress(ChildProcessError):
            while True:
                for tid, status in self._events:
                    with suppress(ProcessLookupError):
                        if os.WIFSTOPPED(status):
                            self._owner_of(tid)
                        else:
                            self._forget(tid, status)
                self._events.clear()
                for pid in self.processes:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                # A killed thread still stops at its exit, unless it is pushed on.
                for tid in self._owners:
                    with suppress(ProcessLookupError):
                        ptrace.request(ptrace.CONT, tid)
                self._events.append(os.waitpid(-1, ptrace.WAIT_FLAGS))
