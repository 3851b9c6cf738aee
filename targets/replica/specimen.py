"""One copy of a target under one pair of keys, answering requests with aborts injected."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

import unicorn
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPrivateNumbers

from pudica.targets.client import REPLY, Request, Statistics, Status, pack_request
from pudica.targets.model.cpu import Registers
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.pages import LINE
from pudica.targets.model.recorder import Recorder, last_write
from pudica.targets.model.transaction import Abort, Injection, ModelSettings
from pudica.targets.replica.base import Conditions, Replica, Tampering
from pudica.targets.replica.questions import KEY_ID, Answer, Question, reply_of
from pudica.targets.replica.sandbox import Sandbox
from pudica.targets.wrapping import NONCE_SIZE, wrap_key
from pudica.validators.recording import Commit, Content, Declared, Recording, Seal, Sealing

MAX_ATTEMPTS = 5000  # at one transaction
SEAL_FUNCTION = "pudica_ocb_seal"

# Given how many transactions have committed, and how often the next has aborted.
AbortPlan = Callable[[int, int], Injection | None]


@dataclass
class Run:
    reply: bytes = field(default=b"", repr=False)
    is_right: bool = False
    commits: int = 0
    injected: int = 0
    lengths: list[int] = field(default_factory=list)  # of the transactions, if recorded
    spans: list[range] = field(default_factory=list)  # their places in the trace
    lines: list[int] = field(default_factory=list)  # in their write sets
    own_abort: str = ""  # the cause of one that was not injected
    own_abort_site: str = ""

    @property
    def gave_up(self) -> bool:
        return self.reply == reply_of(Status.ABORTED)


def _spoilt(key: RSAPrivateKey) -> RSAPrivateNumbers:
    """Its results are wrong modulo one prime, as after a fault."""
    k = key.private_numbers()
    return RSAPrivateNumbers(k.p, k.q, k.d, k.dmp1 ^ 2, k.dmq1, k.iqmp, k.public_numbers)


class Specimen:
    def __init__(
        self,
        replica: Replica,
        key: RSAPrivateKey,
        master: bytes,
        splits: int,
        *,
        portable: bool = False,
        faulty: bool = False,
        record: bool = False,
        track_writes: bool = False,
    ) -> None:
        self.key, self.model = key, ModelSettings(track_writes=record or track_writes)
        self.sandbox = Sandbox(replica.program, self.model, replica.setup.seed, record)
        pristine = self.sandbox.memory[:]
        # The nonce is public, and decides a branch, so all specimens share it.
        wrapped = wrap_key(
            KEY_ID,
            _spoilt(key) if faulty else key.private_numbers(),
            master,
            bytes(range(NONCE_SIZE)),
        )
        ready = replica.set_up(self.sandbox, Conditions(wrapped, master, splits, portable))
        self.declared, self._answer = ready.declared, ready.answer
        self.tamperings, self._sealing = (
            ready.tamperings,
            ready.sealing or (lambda: Sealing(master)),
        )
        self._commits: list[Commit] = []
        self._seals: list[Seal] = []
        self._run, self._attempts, self._doom = Run(), 0, Injection(0)
        self._ciphertexts = self._declared_as(Content.CIPHERTEXT, Content.TAG)
        self._settled = self._ciphertext_images()  # as the last transaction left them
        if recorder := self.sandbox.recorder:
            self._start_recording(recorder, pristine)
        self.sandbox.transact = self._transact

    def ask(
        self,
        question: Question,
        plan: AbortPlan = lambda *_: None,
        shown: Answer | None = None,
        tampering: str = "",
    ) -> Run:
        """The result is public, but it differs between specimens. So once it is seen to be right
        it is replaced by `shown`, and from there on all that is visible must be equal."""
        self._plan, self._attempts, self._run = plan, 0, Run()
        self._own = question.answer(self.key)
        self._shown = shown or self._own
        self._tampering = self.tamperings.get(tampering)
        self._run.reply = self._answer(question.request())
        self._notice_stray_writes()
        if tampering and self._tampering is None and self.tamperings[tampering].lasts:
            self._flip(self.tamperings[tampering])
        self._run.is_right = self._run.reply in (self._own.reply, self._shown.reply)
        return self._run

    def statistics(self) -> Statistics:
        """As the target itself has counted."""
        reply = self._answer(pack_request(Request.STATISTICS))
        return Statistics(*struct.unpack_from("<6Q", reply, REPLY.size))

    def take_recording(self, title: str) -> Recording:
        """Of all that happened since the last one."""
        if (recorder := self.sandbox.recorder) is None:
            raise ModelError("this specimen does not record")
        logs = recorder.recorded_trace(), recorder.recorded_changes(), self._commits
        recording = Recording(
            title, *logs, recorder.time, recorder.is_complete(), self.sandbox.names
        )
        recorder.start_afresh()
        self._commits = []
        return recording

    def visible_memory(self) -> bytes:
        """All of it but the master key's own place."""
        memory = bytearray(self.sandbox.memory)
        for declared, address in self._declared_as(Content.MASTER_KEY).items():
            at = address - self.sandbox.program.base
            memory[at : at + declared.size] = bytes(declared.size)
        return bytes(memory)

    def _declared_as(self, *contents: Content) -> dict[Declared, int]:
        return {d: d.address for d in self.declared if d.content in contents and d.address}

    def _start_recording(self, recorder: Recorder, pristine: bytes) -> None:
        program = self.sandbox.program
        recorder.rewind_to(pristine)
        recorder.set_exempt([(at, at + d.size) for d, at in self._declared_as(*Content).items()])
        recorder.notice(program.base, len(pristine), exempting=True)
        recorder.set_exempt([(at, at + d.size) for d, at in self._ciphertexts.items()])
        images = {d: (bytes(d.size), image) for d, image in self._settled.items()}
        self._commits = [Commit(0, 0, images, [])]
        if seal := program.symbols.get(SEAL_FUNCTION):
            engine = self.sandbox.model.cpu.engine
            engine.hook_add(unicorn.UC_HOOK_CODE, self._on_seal, None, seal.address, seal.address)

    def _ciphertext_images(self) -> dict[Declared, bytes]:
        return {d: self.sandbox.read(address, d.size) for d, address in self._ciphertexts.items()}

    def _notice_stray_writes(self) -> None:
        """Only a transaction may write ciphertext. Whatever else changes there is compared."""
        if not (recorder := self.sandbox.recorder):
            return
        earlier, self._settled = self._settled, self._ciphertext_images()
        for declared, image in self._settled.items():
            for at in range(0, declared.size, 8) if image != earlier[declared] else ():
                if image[at : at + 8] != earlier[declared][at : at + 8]:
                    recorder.notice(self._ciphertexts[declared] + at, 8)

    def _flip(self, tampering: Tampering) -> None:
        address = tampering.address
        self.sandbox.write(address, bytes([self.sandbox.read(address, 1)[0] ^ tampering.bits]))
        self._settled = self._ciphertext_images()

    def _on_seal(self, engine: unicorn.Uc, *_: object) -> None:
        """The cipher's state starts with its key."""
        cpu = self.sandbox.model.cpu
        key, plain = engine.mem_read(cpu["rdi"], 16), engine.mem_read(cpu["rdx"], cpu["rcx"])
        nonce = cpu["xmm0"].to_bytes(16, "little")[:NONCE_SIZE]
        associated = cpu["xmm1"].to_bytes(16, "little")
        self._seals.append(Seal(bytes(key), nonce, bytes(plain), associated, cpu["rsi"]))

    def _transact(self, registers: Registers) -> Registers:
        run, model, recorder = self._run, self.sandbox.model, self.sandbox.recorder
        if self._attempts == MAX_ATTEMPTS:
            raise ModelError(f"the code is still retrying after {MAX_ATTEMPTS} aborts")
        # A transaction that has aborted by itself would do so again.
        injection = self._doom if run.own_abort else self._plan(run.commits, self._attempts)
        time, position = (recorder.time, recorder.trace_size) if recorder else (0, 0)
        self._notice_stray_writes()
        if self._tampering and self._tampering.transaction == run.commits:
            self._flip(self._tampering)
            self._tampering = None
        self._seals = []
        registers = model.run(registers, injection)
        if abort := model.last_abort:
            self._attempts += 1
            self._note_abort(abort)
            if recorder:
                recorder.trace_size = position  # the commit will trace the same again
            return registers
        run.commits, self._attempts = run.commits + 1, 0
        self._replace_result()
        if recorder:
            run.lengths.append(recorder.time - time)
            run.spans.append(range(position, recorder.trace_size))
            self._record_commit(recorder)
        return registers

    def _record_commit(self, recorder: Recorder) -> None:
        lines = sorted(line for ways in self.sandbox.model.written.by_set() for line in ways)
        self._run.lines.append(len(lines))
        for _, adjoining in groupby(enumerate(lines), key=lambda entry: entry[1] - entry[0]):
            stretch = [line for _, line in adjoining]
            recorder.notice(stretch[0] * LINE, len(stretch) * LINE, exempting=True)
        before, self._settled = self._settled, self._ciphertext_images()
        images = {d: (before[d], after) for d, after in self._settled.items()}
        place = recorder.time, recorder.trace_size
        self._commits.append(Commit(*place, images, self._seals, self._sealing()))

    def _note_abort(self, abort: Abort) -> None:
        run, recorder, names = self._run, self.sandbox.recorder, self.sandbox.names
        if not abort.cause:
            run.injected += not run.own_abort
            return
        self._doom = Injection(abort.status)
        run.own_abort, sites = abort.cause, []
        if abort.line:
            sites.append(names.place(abort.line * LINE))
        if recorder and (abort.line or abort.instruction in self.sandbox.program.stubs):
            so_far = Recording("", recorder.recorded_trace(), b"", [], 0, True, names)
            end = len(so_far.trace)
            # Of a call, the last write is that of its return address.
            written = (
                (abort.line * LINE, LINE) if abort.line else (self.sandbox.model.cpu["rsp"], 8)
            )
            writer = so_far.instruction_before(last_write(so_far.trace, end, *written))
            sites.append(f"{'written by' if abort.line else 'from'} {names.instruction(writer)}")
        if abort.instruction:
            sites.insert(0, names.instruction(abort.instruction))
        run.own_abort_site = ", ".join(sites)

    def _replace_result(self) -> None:
        """Not if any part of it is other than it should be: that must show in the comparison."""
        size = self.key.key_size // 8
        places = self._declared_as(Content.RESULT, Content.RESULT_SIZE)

        def image(declared: Declared, answer: Answer) -> bytes:
            if declared.content is Content.RESULT:
                return answer.released.rjust(size, b"\0")
            return len(answer.released).to_bytes(declared.size, "little")

        expected = {address: image(declared, self._own) for declared, address in places.items()}
        if all(self.sandbox.read(at, len(data)) == data for at, data in expected.items()):
            for declared, address in places.items():
                self.sandbox.write(address, image(declared, self._shown))
