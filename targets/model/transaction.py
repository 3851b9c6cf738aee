"""One transaction, from XBEGIN to its commit or abort."""

import random
from dataclasses import dataclass, field

import unicorn

from pudica.targets.model.cpu import ARITHMETIC_FLAGS, FLAGS, GENERAL, VECTOR, Cpu, Registers
from pudica.targets.model.hooks import L1_WAYS, WriteSet
from pudica.targets.model.instructions import Role
from pudica.targets.model.interpreter import WIDE
from pudica.targets.model.pages import Bus, Paging, PrivatePages, all_present
from pudica.targets.model.recorder import Recorder

EXPLICIT, RETRY, CONFLICT, CAPACITY, DEBUG, NESTED = 1, 2, 4, 8, 16, 32
MAX_NESTING = 7
INJECTED_ABORT_RATE = 0.05  # in the lab's runs


@dataclass
class ModelSettings:
    """The settings that the models of one target share, and the counts that they add to."""

    abort_rate: float = 0.0  # of injected aborts, which keep the retry path in use
    track_writes: bool = False  # needed for capacity aborts; makes the model slower
    randomness: random.Random = field(default_factory=random.Random)
    commits: int = 0
    aborts: int = 0
    most_lines: int = 0  # in any one write set
    fullest_set: int = 0

    def counts(self) -> dict[str, int]:
        """Return the numbers of commits and aborts, for the report."""
        return {"model_commits": self.commits, "model_aborts": self.aborts}


@dataclass(frozen=True)
class Injection:
    """An abort from outside, after so many instructions. More than none needs a recorder."""

    status: int
    after: int = 0


@dataclass(frozen=True)
class Abort:
    """Why a transaction did not commit. `status` is what the program finds in EAX."""

    status: int
    cause: str = ""  # if it is the transaction's own doing
    instruction: int = 0  # that caused it
    line: int = 0  # that did not fit the cache
    missing: int = 0  # an address whose page was absent, or not ready for a write


class Model:
    """The model of one address space."""

    def __init__(
        self,
        bus: Bus,
        settings: ModelSettings,
        recorder: Recorder | None = None,
        paging: Paging = all_present,
    ) -> None:
        self.cpu = Cpu(lambda address, size: self.pages.read_code(address, size))
        self.written = WriteSet()  # by the last transaction, if writes are tracked
        self.last_abort: Abort | None = None  # None after a commit
        self._settings, self._recorder = settings, recorder
        self.pages: PrivatePages = PrivatePages(self.cpu.engine, bus, paging)
        if recorder:
            recorder.watch_inside(self.cpu, self.written)
        elif settings.track_writes:
            hook = unicorn.UC_HOOK_MEM_WRITE
            self.cpu.engine.add_native_hook(hook, "pudica_note_write", self.written)

    def run(self, registers: Registers, injection: Injection | None = None) -> Registers:
        """Run the transaction at an XBEGIN, and return the registers after its commit or abort."""
        settings = self._settings
        if settings.randomness.random() < settings.abort_rate:
            # An abort undoes everything, so from outside it does not matter where it struck.
            injection = Injection(settings.randomness.choice((0, CONFLICT | RETRY, CAPACITY)))
        if injection and not injection.after:
            self.last_abort = Abort(injection.status)
        else:
            self.last_abort = self._transact(registers, injection)
        if self.last_abort:
            return self.abort(registers, self.last_abort.status)
        settings.commits += 1
        now = self.cpu.registers()
        after = {name: now[name] for name in (*GENERAL, *VECTOR, *WIDE, "rip", "mxcsr")}
        flags = registers["eflags"] & ~FLAGS | now["eflags"] & FLAGS
        return registers | after | {"eflags": flags}

    def abort(self, registers: Registers, status: int) -> Registers:
        """Count an abort of the transaction at an XBEGIN, and return the registers after it."""
        self._settings.aborts += 1
        fallback = self.cpu.decode(registers["rip"]).near_branch_target
        return registers | {"rax": status, "rip": fallback}

    def _transact(self, registers: Registers, injection: Injection | None) -> Abort | None:
        self.pages.refresh()
        self.written.clear()
        self.cpu.load(registers | {"rip": self.cpu.decode(registers["rip"]).next_ip})
        if self._recorder and injection:
            self._recorder.stop_after(injection.after)
        abort = self._run_to_end(registers)
        if self._recorder and self._recorder.has_stopped() and injection:
            abort = Abort(injection.status)
        if self._settings.track_writes and (line := self._line_beyond_cache()):
            return Abort(CAPACITY, f"more than {L1_WAYS} lines in one cache set", line=line)
        if abort is None and not self.pages.publish():
            return Abort(CONFLICT | RETRY)
        return abort

    def _line_beyond_cache(self) -> int:
        counts, settings = self.written.counts[:], self._settings
        settings.most_lines = max(settings.most_lines, sum(counts))
        settings.fullest_set = max(settings.fullest_set, *counts)
        return max(self.written.by_set(), key=len)[L1_WAYS] if max(counts) > L1_WAYS else 0

    def _is_cut_short(self) -> bool:
        if self.pages.error:
            raise self.pages.error
        return self.pages.faulted or bool(self._recorder and self._recorder.expired)

    def _run_to_end(self, before: Registers) -> Abort | None:
        cpu, depth = self.cpu, 1
        while depth:
            nested = NESTED if depth > 1 else 0
            if (reached := cpu.run(self._is_cut_short)) is None:
                if self.pages.missing:
                    return Abort(nested, instruction=cpu["rip"], missing=self.pages.missing)
                return Abort(nested, "a fault, or no end", cpu["rip"])
            role, instruction = reached
            if role is Role.XABORT:
                status = EXPLICIT | nested | instruction.immediate8 << 24
                return Abort(status, "XABORT", instruction.ip)
            if role is Role.XBEGIN and depth == MAX_NESTING:
                return Abort(nested, "too deep a nesting", instruction.ip)
            if role is Role.ABORTS or (
                role is Role.READS_DEBUG_REGISTER
                and not cpu.read_debug_register(instruction, before)
            ):
                return Abort(nested, "an instruction that aborts RTM", instruction.ip)
            if role is Role.XTEST:
                cpu["eflags"] &= ~ARITHMETIC_FLAGS
            depth += (role is Role.XBEGIN) - (role is Role.XEND)
            cpu["rip"] = instruction.next_ip
        return None
