"""A replica, stopped before each transaction of one request, and set going again from there.

Every run starts from a snapshot, so thousands of changes can be tried one by one.
"""

from array import array
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from pudica.targets.model.cpu import GENERAL, Registers
from pudica.targets.model.footprint import READ, READ_AGAIN, WRITTEN, Differ, Footprint
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.pages import PAGE
from pudica.targets.model.recorder import Recorder
from pudica.targets.model.transaction import Injection
from pudica.targets.protocol.client import REPLY, Status
from pudica.targets.replica.instance import MAX_ATTEMPTS, Instance
from pudica.targets.replica.journal import watch_seals
from pudica.targets.replica.requests import STAND_IN, Answer, KnownRequest, reply_of
from pudica.targets.replica.sandbox import StoppedError
from pudica.validators.traces.recording import Content, Seal

WORD = 8
OTHER_STAND_IN = b"\xa5"  # for the right result of another request


@dataclass(frozen=True)
class Boundary:
    """The state at one XBEGIN, and what the transaction does if nothing is changed.

    One that `is_outside` may also be the start of the request. Its `read` is the static data that
    the code outside transactions reads from there on, up to the next transaction.
    """

    memory: bytes = field(repr=False)
    registers: Registers = field(repr=False)
    # Masks over the memory.
    read: bytes = field(repr=False)
    read_again: bytes = field(repr=False)
    written: bytes = field(repr=False)
    trusted: bytes = field(repr=False)  # what it reads of memory that no attacker can write
    uncovered: bytes = field(repr=False)  # what a copy may cover without changing an input
    vault_is_open: bool
    is_outside: bool = False


@dataclass(frozen=True)
class Overwrite:
    """The word at the address gets a new value, and keeps it."""

    address: int
    value: bytes


@dataclass(frozen=True)
class Redirect:
    """For one transaction, a pointer leads to a copy of its data. Then all is moved back."""

    address: int | None  # of the pointer; None if it is in registers
    origin: int
    size: int
    target: int


@dataclass(frozen=True)
class View:
    """What an attacker can observe after a transaction, or at the end."""

    registers: Registers = field(repr=False)
    blocks: int  # of code that the transaction ran
    words: dict[int, bytes] = field(repr=False)  # that have changed, other than to ciphertext

    def frozen(self) -> Hashable:
        """Return all of it, as a member of a set."""
        return tuple(self.registers.values()), self.blocks, frozenset(self.words.items())


@dataclass
class Trial:
    """What came of one run from a boundary, with one change or none."""

    views: list[View] = field(default_factory=list)
    seals: list[Seal] = field(default_factory=list)
    is_wrong: bool = False  # the reply is neither right nor an error
    is_hijacked: bool = False  # it took code, constants or its master key from the attacker's copy
    leaves_vault_open: bool = False


class _SettledError(Exception):
    """The rest of the run would show nothing new."""


class SteppedInstance:
    """An instance that can be set going again from any boundary of a surveyed request."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._sandbox = instance, instance.sandbox
        self._base = self._sandbox.program.base
        self._differ = Differ(self._sandbox.cpu, self._base, self._sandbox.memory)
        self._sandbox.on_write = self._differ.note_write
        self._tags = {
            word
            for declared, address in instance.ready.places(Content.TAG).items()
            for word in range(address, address + declared.size, WORD)
        }
        self._tracer = Recorder(self._sandbox.memory, self._base)
        self._surveyor = self._sandbox.new_model(self._tracer)
        self._footprint = Footprint(self._surveyor.cpu, self._base, len(self._sandbox.memory))
        self._outside = Footprint(self._sandbox.cpu, self._base, len(self._sandbox.program.image))
        # Code that start-up has run would bypass the hook.
        self._sandbox.cpu.engine.ctl_remove_cache(self._base, self._sandbox.program.writable_from)
        self._trial, self._restored, self._at_rest = Trial(), b"", b""
        self.boundaries: list[Boundary] = []
        self.stretches: list[Boundary] = []  # outside: from the start, and from each XBEGIN
        watch_seals(self._sandbox, lambda seal: self._trial.seals.append(seal))

    def survey(self, request: KnownRequest) -> bool:
        """Answer the request undisturbed, note its boundaries, and return whether it was right."""
        if self._restored:
            self._differ.set_to(self._at_rest)
            self._sandbox.vault_is_open = self.stretches[0].vault_is_open
        self._request, self._expected = request, self._instance.expected(request)
        self.boundaries, self._restored, self._sandbox.transact = [], b"", self._note_boundary
        sandbox, self.stretches = self._sandbox, []
        self._instance.ready.begin(request.packed())
        masks = (bytes(len(sandbox.memory)),) * 5
        self._start = Boundary(
            sandbox.memory[:], sandbox.registers(), *masks, sandbox.vault_is_open
        )
        self._outside.clear()
        self._tracer.start_afresh()
        reply = self._instance.ready.finish()
        self._note_stretch()
        self._at_rest = sandbox.memory[:]
        return reply == self._expected.reply

    def surveyed_trace(self) -> memoryview:
        """Return the trace of the transactions in the last survey."""
        return self._tracer.recorded_trace()

    def _writable(self) -> bytes:
        return b"".join(
            (b"\xff" if self._sandbox.is_writable(self._base + at) else b"\0") * PAGE
            for at in range(0, len(self._sandbox.memory), PAGE)
        )

    def _note_stretch(self) -> None:
        start = self.boundaries[-1] if self.boundaries else self._start
        nothing = bytes(len(start.memory))
        read = _select(
            self._writable(), self._outside.mask(READ).ljust(len(nothing), b"\0"), nothing
        )
        read = _select(start.written, nothing, read)  # the transaction would undo a change
        self.stretches.append(replace(start, read=read, is_outside=True))
        self._outside.clear()

    def _note_boundary(self, registers: Registers) -> Registers:
        sandbox, memory = self._sandbox, self._sandbox.memory[:]
        self._note_stretch()
        self._footprint.clear()
        after = self._surveyor.run(registers)
        if abort := self._surveyor.last_abort:
            raise ModelError(f"an undisturbed transaction does not commit: {abort.cause}")
        writable = self._writable()
        read, again, written = map(self._footprint.mask, (READ, READ_AGAIN, WRITTEN))
        nothing = bytes(len(memory))
        trusted, uncovered = _select(writable, nothing, read), _select(read, nothing, writable)
        read, again = _select(writable, read, nothing), _select(writable, again, nothing)
        masks = read, again, written, trusted, uncovered
        self.boundaries.append(Boundary(memory, registers, *masks, sandbox.vault_is_open))
        return after

    def run(self, boundary: Boundary, change: Overwrite | Redirect | None) -> Trial:
        """Make the change at the boundary, and let the request come to its end."""
        self._restore(boundary)
        self._trial, self._boundary, self._change = Trial(), boundary, change
        self._ciphertext, self._attempts = set[int](), 0
        self._doom: Injection | None = None
        if isinstance(change, Overwrite):
            self._sandbox.write(change.address, change.value)
        self._sandbox.transact = self._transact
        self._sandbox.vault_is_open = boundary.vault_is_open
        self._sandbox.resume_at(boundary.registers)
        try:
            reply = self._instance.ready.finish()
            self._trial.leaves_vault_open = self._sandbox.vault_is_open
        except _SettledError:
            return self._trial
        except StoppedError:
            reply = reply_of(Status.INTERNAL)
        is_error = len(reply) == REPLY.size and reply[1] != Status.OK
        is_right = bool(self._expected.released) and reply == self._stand_in(STAND_IN).reply
        self._trial.is_wrong = not (is_error or is_right)
        if is_right and isinstance(change, Redirect):
            source = change.origin - self._base
            self._trial.is_hijacked |= b"\xff" in boundary.trusted[source : source + change.size]
        if is_error and len(self._trial.views) == 1 and not boundary.is_outside:
            self._refusals.add(self._trial.views[0].frozen())
        self._trial.views.append(View(self._sandbox.registers(), 0, self._changed_words()))
        return self._trial

    def _restore(self, boundary: Boundary) -> None:
        if self._restored is not boundary.memory:
            self._restored = boundary.memory
            self._refusals = set[Hashable]()  # views after which the request ended in an error
        self._differ.set_to(boundary.memory)

    def _transact(self, registers: Registers) -> Registers:
        model, trial = self._sandbox.model, self._trial
        self._attempts += 1
        if self._attempts > MAX_ATTEMPTS:
            raise StoppedError("the request does not end")
        if self._doom:  # a transaction that has aborted by itself would do so again
            return model.run(registers, self._doom)
        sealed_before = len(trial.seals)
        redirect = self._change if isinstance(self._change, Redirect) and not trial.views else None
        after = self._run_redirected(registers, redirect) if redirect else model.run(registers)
        if abort := model.last_abort:
            del trial.seals[sealed_before:]
            self._doom = Injection(abort.status)
            trial.is_hijacked |= bool(redirect and 0 != abort.instruction == redirect.target)
        for seal in trial.seals[sealed_before:]:
            self._accept_ciphertext(seal, redirect)
        self._replace_result()
        # An incomplete copy can make an input of ciphertext, on which the time may depend.
        blocks = 0 if redirect and self._is_incomplete else model.cpu.blocks_run()
        trial.views.append(View(after, blocks, self._changed_words()))
        is_first = len(trial.views) == 1 and not self._boundary.is_outside
        if is_first and trial.views[0].frozen() in self._refusals:
            raise _SettledError
        if redirect and abort and not abort.status:
            raise _SettledError  # a fault, after which the next try finds all as it was
        if redirect and self._is_incomplete and not self._reaches_secret(redirect):
            raise _SettledError  # public data has taken the place of an input, as a client's could
        return after

    def _run_redirected(self, registers: Registers, redirect: Redirect) -> Registers:
        sandbox, boundary = self._sandbox, self._boundary
        origin, target = redirect.origin, redirect.target
        at, source = target - self._base, origin - self._base
        size = redirect.size if 0 <= at <= len(sandbox.memory) - redirect.size else 0
        data, covered = sandbox.read(origin, size), sandbox.read(target, size)
        # The copy may cover its own original, but no other input.
        mask = bytearray(boundary.uncovered[at : at + size] if size else b"")
        low, high = max(source - at, 0), min(source - at + size, size)
        mask[low:high] = b"\xff" * (high - low) if low < high else mask[low:high]
        copy = _select(bytes(mask), data, covered)
        read = boundary.read[source : source + size]
        seen = _select(read, copy, data)
        # Not by the data: a single byte would be equal by chance, and in only one of two copies.
        self._is_incomplete = any(_select(bytes(mask), bytes(size), read))
        if size:
            sandbox.write(target, copy)
        if redirect.address is None:
            registers = registers | {r: target for r in GENERAL if registers[r] == origin}
        else:
            sandbox.write(redirect.address, target.to_bytes(WORD, "little"))
            copy = sandbox.read(target, size)  # the pointer may lie in it

        after = sandbox.model.run(registers)

        if size:
            left = sandbox.read(target, size)
            if b"\xff" in boundary.written[source : source + size]:
                sandbox.write(target, covered)
                sandbox.write(origin, _with_changes(seen if left != copy else data, copy, left))
            else:
                sandbox.write(target, _with_changes(covered, copy, left))
        if redirect.address is not None:
            sandbox.write(redirect.address, origin.to_bytes(WORD, "little"))
        return after

    def _reaches_secret(self, redirect: Redirect) -> bool:
        ready = self._instance.ready
        sizes = {at: layout.size for at, layout in ready.workspaces.items()}
        sizes |= {at: key.size for key, at in ready.places(Content.MASTER_KEY).items()}
        return any(-redirect.size < redirect.target - at < length for at, length in sizes.items())

    def _accept_ciphertext(self, seal: Seal, redirect: Redirect | None) -> None:
        start = seal.destination
        if redirect and 0 <= start - redirect.target < redirect.size:
            moved = start - redirect.target + redirect.origin
            self._ciphertext.update(range(moved & -WORD, moved + len(seal.plain), WORD))
        self._ciphertext.update(range(start & -WORD, start + len(seal.plain), WORD))

    def _stand_in(self, byte: bytes) -> Answer:
        released = byte * (self._instance.key.key_size // 8)
        return Answer(released, reply_of(Status.OK, released))

    def _replace_result(self) -> None:
        """Put a stand-in in place of a result that is right for what the memory now asks.

        Such a result is public, so it is made the same in every instance.
        """
        instance = self._instance
        if self._expected.released and instance.holds_result(self._request, self._expected):
            instance.show_result(self._request, self._stand_in(STAND_IN))
            return
        places = instance.ready.places(Content.RESULT, Content.RESULT_SIZE).items()
        spans = [slice(at - self._base, at - self._base + each.size) for each, at in places]
        if any(self._sandbox.memory[span] != self._boundary.memory[span] for span in spans):
            answer = instance.expected(ordered := instance.ready.ordered())
            if answer.reply[1] == Status.OK and instance.holds_result(ordered, answer):
                instance.show_result(ordered, self._stand_in(OTHER_STAND_IN))

    def _changed_words(self) -> dict[int, bytes]:
        memory, change = self._sandbox.memory, self._change
        changed = {self._base + at for at in self._differ.changed_words()}
        changed -= self._tags | self._ciphertext
        if (
            isinstance(change, Overwrite)
            and self._sandbox.read(change.address, WORD) == change.value
        ):
            changed.discard(change.address)
        return {word: memory[word - self._base : word - self._base + WORD] for word in changed}


def _select(mask: bytes, chosen: bytes, others: bytes) -> bytes:
    """Return the bytes of `chosen` where the mask has all ones, and elsewhere those of `others`."""
    selected = bytearray(others)
    # Masks of a whole memory have few runs, and arithmetic on such large numbers is slow.
    end = 0
    while (start := mask.find(0xFF, end)) >= 0:
        end = at if (at := mask.find(0, start)) >= 0 else len(mask)
        selected[start:end] = chosen[start:end]
    return bytes(selected)


def _with_changes(data: bytes, before: bytes, after: bytes) -> bytes:
    """Return `data`, but with each word that differs between `before` and `after` as in `after`."""
    if before == after:
        return data
    if data == before:
        return after
    if len(data) > 32 * WORD:  # most stretches are settled by one of the comparisons above
        half = len(data) // (2 * WORD) * WORD
        halves = slice(half), slice(half, None)
        return b"".join(_with_changes(data[at], before[at], after[at]) for at in halves)
    words = (array("Q", each + bytes(-len(data) % WORD)) for each in (data, before, after))
    merged = [own if old == new else new for own, old, new in zip(*words, strict=True)]
    return array("Q", merged).tobytes()[: len(data)]
