"""A small operating system that the processor does not trust (XOMOS 5).

It has only the privileged instructions. The same kernel serves every design; on SEV it stands for
the hypervisor.
"""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pudica.targets.processor.abi import (
    NULL,
    SAVED,
    CrashError,
    EnclaveTask,
    KernelCall,
    ViolationError,
)
from pudica.targets.processor.chip import Processor, Trap, TrapCause
from pudica.targets.processor.costs import Costs
from pudica.targets.processor.frames import (
    SEALED_FRAME,
    frame_instructions,
    restore_frame,
    save_frame,
)
from pudica.targets.processor.package import Package
from pudica.targets.processor.pager import PagedSpace, Pager

SIGNAL_STACK = 1024  # the part of the open stack that lies below the program's own frames


@dataclass(eq=False)
class HostedProcess:
    """What the kernel knows of a process."""

    package: Package
    space: PagedSpace
    requests: deque[bytes] = field(default_factory=deque)
    replies: deque[bytes] = field(default_factory=deque)
    ending: ViolationError | CrashError | None = None
    index: int = NULL  # of its register key, while it has one
    wants_compartment: bool = False
    frame_size: int = 0
    is_inside: bool = False  # when it last trapped
    is_waiting: bool = False  # for a request
    is_in_handler: bool = False
    pending_signals: int = 0
    traps: Counter[TrapCause] = field(default_factory=Counter)


class Kernel:
    """Runs processes in turn, serves their system calls, and shares the key table among them."""

    def __init__(self, processor: Processor) -> None:
        self.processor, self.pager = processor, Pager(processor)
        self.processes: list[HostedProcess] = []
        self.reclaimed = 0  # entries of the key table
        self._running: HostedProcess | None = None
        self._instructions = 0
        self._symbols = processor.program.symbols

    def costs(self) -> Costs:
        """Return the processor's counts so far, with the kernel's own."""
        return replace(self.processor.costs(), kernel_instructions=self._instructions)

    def spawn(self, package: Package, task: EnclaveTask = EnclaveTask.FINE) -> HostedProcess:
        """Return a new process of the program, which has not run yet."""
        self.preempt()
        self.processes.append(process := HostedProcess(package, self.pager.new_space(package)))
        self.start(process, task)
        return process

    def start(
        self, process: HostedProcess, task: EnclaveTask = EnclaveTask.FINE, at: str = "start"
    ) -> None:
        """Have a process that is not running begin anew, at a symbol outside its compartment."""
        self.pager.switch_to(process.space)
        self._start_at(at, rdi=task)
        process.is_waiting = False
        self._save(process, is_inside=False)

    def run(self, process: HostedProcess, instructions: int) -> None:
        """Let a process run until it waits for a request, or ends, or has had so many instructions.

        In the last case it keeps the processor, until `preempt` or another process takes it.
        """
        deadline = self.processor.instructions + instructions
        if self._running is not process:
            self.preempt()
        with self.ending_on_error(process):
            while not process.ending and (process.requests or not process.is_waiting):
                if self._running is not process and not self._dispatch(process):
                    return
                if not (trap := self.processor.run(deadline - self.processor.instructions)):
                    return
                self._serve(process, trap)

    def preempt(self) -> None:
        """Interrupt the running process, if there is one, and save its registers."""
        if process := self._running:
            with self.ending_on_error(process):
                self._serve(process, self.processor.interrupt())

    def abandon(self) -> None:
        """Take the processor from the running process, as a fault would, and save nothing."""
        self.processor.abandon()
        self._running = None

    def signal(self, process: HostedProcess) -> None:
        """Send a signal. Its handler runs when the process is next resumed in its compartment."""
        self.preempt()
        process.pending_signals += 1

    @contextmanager
    def ending_on_error(self, process: HostedProcess) -> Iterator[None]:
        """End the process if the processor refuses what the block does for it, or if it crashes."""
        try:
            yield
        except (ViolationError, CrashError) as error:
            process.ending = process.ending or error
            self.abandon()
            self.pager.forget(process.space)
            self._release(process)

    # Traps (5.3)

    def _serve(self, process: HostedProcess, trap: Trap) -> None:
        self._running = None
        process.traps[trap.cause] += 1
        number = (
            self.processor.registers.read("rax") if trap.cause is TrapCause.SYSTEM_CALL else None
        )
        if number == KernelCall.SIGNAL_RETURN and process.is_in_handler:
            return self._return_from_handler(process)
        self._save(process, trap.was_inside)
        if number is not None:
            self._system_call(process, number)
        elif trap.cause is TrapCause.INVALID_INSTRUCTION:
            if process.is_in_handler or not trap.was_inside:
                raise CrashError("an invalid instruction")
            process.pending_signals += 1
        return None

    def _save(self, process: HostedProcess, is_inside: bool) -> None:
        registers = self.processor.registers
        is_protected = any(map(registers.xgetid, SAVED))
        self._store_frame(process, save_frame(registers, is_long=is_protected))
        process.is_inside = is_inside
        self._instructions += frame_instructions(is_protected)

    def _store_frame(self, process: HostedProcess, frame: bytes) -> None:
        self.processor.cache.write(self.processor.cache.kernel_page, frame)
        process.frame_size = len(frame)

    def _restore(self, process: HostedProcess) -> None:
        cache = self.processor.cache
        restore_frame(self.processor.registers, cache.read(cache.kernel_page, process.frame_size))

    def _start_at(self, symbol: str, **given: int) -> None:
        for name, value in (dict.fromkeys(SAVED, 0) | given).items():
            self.processor.registers.write(name, value)
        self.processor.registers.write("rip", self._symbols[symbol].address)

    def _dispatch(self, process: HostedProcess) -> bool:
        """Give the process the processor. Return False if it must wait for the key table."""
        if process.wants_compartment and not process.index and not self._allocate(process):
            return False
        self.pager.switch_to(process.space)
        self.processor.selected = process.index
        self._restore(process)
        if process.is_waiting:
            self._hand_over_request(process)
        elif process.pending_signals and process.is_inside and not process.is_in_handler:
            self._start_handler(process)
        self.processor.resume(process.is_inside)
        self._running = process
        return True

    # System calls

    def _system_call(self, process: HostedProcess, number: int) -> None:
        if number == KernelCall.ALLOCATE:
            process.wants_compartment = True
        elif number == KernelCall.RECEIVE:
            process.is_waiting = True
        elif number == KernelCall.SEND:
            buffer = self._symbols["open_reply"]
            size = min(self.processor.registers.read("rdi"), buffer.size)
            process.replies.append(self.processor.cache.read(buffer.address, size))
        elif number == KernelCall.FORK:
            self._fork(process)
        elif number != KernelCall.NOTHING:
            raise CrashError(f"there is no system call {number}")

    def _hand_over_request(self, process: HostedProcess) -> None:
        buffer, request = self._symbols["open_request"], process.requests.popleft()
        self.processor.cache.write(buffer.address, request[: buffer.size])
        self.processor.registers.write("rax", len(request))
        process.is_waiting = False

    def _fork(self, parent: HostedProcess) -> None:
        """The child has its parent's compartment key, but gets a register key of its own (5.6)."""
        child = HostedProcess(parent.package, self.pager.copy_space(parent.space))
        child.wants_compartment, child.frame_size = True, parent.frame_size
        self.processes.append(child)

    # Signals (5.7)

    def _start_handler(self, process: HostedProcess) -> None:
        """Show the program its interrupted registers, sealed as they are, and run its handler."""
        registers, stack = self.processor.registers, self._symbols["open_stack"]
        context = save_frame(registers, is_long=True)
        self._instructions += frame_instructions(any(map(registers.xgetid, SAVED)))
        self.processor.cache.write(self._symbols["signal_context"].address, context)
        self._start_at("signal_start", rsp=stack.address + SIGNAL_STACK)
        process.pending_signals -= 1
        process.is_in_handler, process.is_inside = True, False

    def _return_from_handler(self, process: HostedProcess) -> None:
        context = self.processor.cache.read(self._symbols["signal_context"].address, SEALED_FRAME)
        restore_frame(self.processor.registers, context)
        self._save(process, is_inside=True)
        process.is_in_handler = False

    # The key table (5.1 and 5.2)

    def _allocate(self, process: HostedProcess) -> bool:
        holders = [each for each in self.processes if each.index]
        if len(holders) == self.processor.design.key_table_size:
            # Taking the key of a process that was interrupted inside would lose its registers.
            idle = [each for each in holders if not (each.is_inside or each.is_in_handler)]
            if not idle:
                return False
            self.pager.page_all_out(idle[0].space)
            self._release(idle[0])
            self.reclaimed += 1
        slots = {each.package.ticket: each.space.slot for each in self.processes if each.index}
        free = min({*range(1, len(slots) + 2)} - {*slots.values()})
        slot = slots.get(process.package.ticket, free)
        process.index = self.processor.xalloc(process.package.ticket, slot)
        process.space.slot = slot
        # The one that has had its entry longest loses it first.
        self.processes.append(self.processes.pop(self.processes.index(process)))
        return True

    def _release(self, process: HostedProcess) -> None:
        index, slot = process.index, process.space.slot
        process.index = process.space.slot = NULL
        if index:
            self.processor.xinval(index)
            if all(each.space.slot != slot for each in self.processes):
                self.processor.cache.flush()
                self.processor.xrclm(slot)
