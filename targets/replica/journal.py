"""Turns what a sandbox's recorder and model see into Recordings."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import unicorn

from pudica.targets.keys.wrapping import NONCE_SIZE
from pudica.targets.model.pages import LINE
from pudica.targets.model.recorder import Recorder, last_write
from pudica.targets.model.transaction import Abort
from pudica.targets.replica.base import Ready
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.places import Place
from pudica.validators.traces.recording import Commit, Content, Declared, Recording, Seal, Sealing

SEAL_FUNCTION = "pudica_ocb_seal"
MAX_SEALED = 1 << 14  # the cipher's limit; a target that was tampered with may ask for more


class Committed(NamedTuple):
    """The extent of one committed transaction."""

    instructions: int
    span: range  # in the trace
    lines: int  # in its write set


class Journal:
    """The record of one instance: the recorder's logs, and what each commit has sealed."""

    def __init__(self, sandbox: Sandbox, recorder: Recorder, ready: Ready, master: bytes) -> None:
        """Start recording, with what the set-up has left outside the declared ranges."""
        self._sandbox, self._recorder = sandbox, recorder
        self._sealing = ready.sealing or (lambda _: Sealing(master))
        self._ciphertexts = ready.places(Content.CIPHERTEXT, Content.TAG)
        self._seals: list[Seal] = []
        self._began = 0, 0
        self.settle()
        self._commits = [
            Commit(0, 0, {d: (bytes(d.size), b) for d, b in self._settled.items()}, [])
        ]

        program = sandbox.program
        recorder.rewind_to(bytes(program.image).ljust(len(sandbox.memory), b"\0"))
        recorder.set_exempt([(at, at + d.size) for d, at in ready.places(*Content).items()])
        recorder.notice(program.base, len(sandbox.memory), exempting=True)
        recorder.set_exempt([(at, at + d.size) for d, at in self._ciphertexts.items()])
        watch_seals(sandbox, lambda seal: self._seals.append(seal))

    def settle(self) -> None:
        """Accept the ciphertext as it is now."""
        self._settled: dict[Declared, bytes] = {
            declared: self._sandbox.read(address, declared.size)
            for declared, address in self._ciphertexts.items()
        }

    def notice_stray_writes(self) -> None:
        """Record the changes to the ciphertext since it was last accepted.

        Only a transaction may write ciphertext. Whatever else changes there is compared.
        """
        earlier = self._settled
        self.settle()
        for declared, image in self._settled.items():
            for at in range(0, declared.size, 8) if image != earlier[declared] else ():
                if image[at : at + 8] != earlier[declared][at : at + 8]:
                    self._recorder.notice(self._ciphertexts[declared] + at, 8)

    def begin(self) -> None:
        """Note that a try at a transaction begins."""
        self.notice_stray_writes()
        self._began, self._seals = (self._recorder.time, self._recorder.trace_size), []

    def abort(self) -> None:
        """Drop the trace of the try that has aborted."""
        self._recorder.trace_size = self._began[1]  # the commit will trace the same again

    def commit(self) -> Committed:
        """Record what the transaction has made visible and has sealed, and return its extent."""
        recorder, before = self._recorder, self._settled
        lines = sorted(line for ways in self._sandbox.model.written.by_set() for line in ways)
        for _, adjoining in groupby(enumerate(lines), key=lambda entry: entry[1] - entry[0]):
            stretch = [line for _, line in adjoining]
            recorder.notice(stretch[0] * LINE, len(stretch) * LINE, exempting=True)
        self.settle()
        images = {declared: (before[declared], now) for declared, now in self._settled.items()}
        time, position = recorder.time, recorder.trace_size
        self._commits.append(
            Commit(time, position, images, self._seals, self._sealing(self._seals))
        )
        return Committed(time - self._began[0], range(self._began[1], position), len(lines))

    def site_of(self, abort: Abort) -> Place:
        """Return the place of an abort that the open transaction has caused itself."""
        sandbox, names = self._sandbox, self._sandbox.names
        if abort.line:
            writer = self._last_writer(abort.line * LINE, LINE)
            line = names.place(abort.line * LINE)
            return replace(line, written_by=writer.written_by, history=f"written by {writer}")
        site = names.instruction(abort.instruction)
        if abort.instruction in sandbox.program.stubs:
            # The call is what wrote the return address.
            caller = self._last_writer(sandbox.model.cpu["rsp"], 8)
            return replace(caller, label=f"{site}, from {caller}")
        return site

    def take(self, title: str) -> Recording:
        """Return the recording of all that happened since the last one, and start a new one."""
        recording = self._so_far(title)
        self._recorder.start_afresh()
        self._commits = []
        return recording

    def _so_far(self, title: str) -> Recording:
        recorder = self._recorder
        logs = recorder.recorded_trace(), recorder.recorded_changes(), self._commits
        whole = recorder.time, recorder.is_complete(), self._sandbox.names
        return Recording(title, *logs, *whole, recorder.divisions, recorder.recorded_products())

    def _last_writer(self, address: int, size: int) -> Place:
        so_far = self._so_far("")
        position = last_write(so_far.trace, len(so_far.trace), address, size)
        return so_far.names.instruction(so_far.instruction_before(position))


def watch_seals(sandbox: Sandbox, note: Callable[[Seal], None]) -> None:
    """Call `note` with each encryption that the sandbox's transactions are about to make."""
    cpu = sandbox.model.cpu

    def on_seal(*_: object) -> None:
        # The cipher's state starts with its key.
        key, plain = cpu.peek(cpu["rdi"], 16), cpu.peek(cpu["rdx"], cpu["rcx"] % MAX_SEALED)
        nonce, associated = (cpu[name].to_bytes(16, "little") for name in ("xmm0", "xmm1"))
        note(Seal(key, nonce[:NONCE_SIZE], plain, associated, cpu["rsi"]))

    if seal := sandbox.program.symbols.get(SEAL_FUNCTION):
        sandbox.program.decoded.leave_to_unicorn(seal.address)
        cpu.engine.hook_add(unicorn.UC_HOOK_CODE, on_seal, None, seal.address, seal.address)
        cpu.engine.ctl_remove_cache(seal.address, seal.address + 1)
