"""One copy of a target under one pair of keys, answering requests with aborts injected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, RSAPrivateNumbers

from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.wrapping import NONCE_SIZE, wrap_key
from pudica.targets.model.cpu import Registers
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.recorder import PRODUCT_STRIDES
from pudica.targets.model.transaction import Abort, Injection, ModelSettings
from pudica.targets.protocol.client import REPLY, Request, Statistics, Status, pack_request
from pudica.targets.replica.base import Replica, StartState, Tampering
from pudica.targets.replica.journal import Committed, Journal
from pudica.targets.replica.requests import KEY_ID, Answer, KnownRequest, reply_of
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.places import Place
from pudica.validators.traces.recording import Content, Recording

MAX_ATTEMPTS = 5000  # at one transaction

# Given how many transactions have committed, and how often the next has aborted.
AbortPlan = Callable[[int, int], Injection | None]


@dataclass
class Exchange:
    """One request's reply, and what happened on the way to it."""

    reply: bytes = field(default=b"", repr=False)
    is_right: bool = False
    commits: int = 0
    injected: int = 0
    transactions: list[Committed] = field(default_factory=list)  # if recorded
    own_abort: str = ""  # the cause of one that was not injected
    own_abort_site: Place | None = None  # if recorded
    left_vault_open: bool = False  # before or after the request

    @property
    def lengths(self) -> list[int]:
        """The number of instructions in each committed transaction, if they were recorded."""
        return [each.instructions for each in self.transactions]

    @property
    def gave_up(self) -> bool:
        """Whether the target gave the request up because of its aborts."""
        return self.reply == reply_of(Status.ABORTED)


def _spoilt(key: RSAPrivateKey, part: str) -> RSAPrivateNumbers:
    """Return the key's numbers, with the part "dp", "dq" or "qinv" made wrong if one is named.

    Its results are then wrong modulo one prime, as after a fault.
    """
    k = key.private_numbers()
    parts = {"dp": k.dmp1, "dq": k.dmq1, "qinv": k.iqmp}
    dp, dq, qinv = (value ^ 2 * (name == part) for name, value in parts.items())
    return RSAPrivateNumbers(k.p, k.q, k.d, dp, dq, qinv, k.public_numbers)


class Instance:
    """One copy of a replica, set up in a sandbox of its own with its own keys."""

    def __init__(
        self,
        replica: Replica,
        key: RSAPrivateKey,
        master: bytes,
        splits: int,
        *,
        back_end: BackEnd | None = BackEnd.ADX,
        most_splits: int = 0,
        trial_fails: bool = False,
        faulty: str = "",
        other_keys: Mapping[str, RSAPrivateKey] = {},
        record: bool = False,
        track_writes: bool = False,
    ) -> None:
        self.key, self.model = key, ModelSettings(track_writes=record or track_writes)
        self.sandbox = Sandbox(replica.program, self.model, replica.setup.seed, record)
        self.keys = {KEY_ID: key, **other_keys}
        # The nonces are public, and decide a branch, so all instances share them.
        wrapped = [
            wrap_key(name, _spoilt(each, faulty), master, bytes(range(at, at + NONCE_SIZE)))
            for at, (name, each) in enumerate(self.keys.items())
        ]
        start = StartState(wrapped, master, splits, back_end, most_splits, trial_fails)
        self.ready = replica.set_up(self.sandbox, start)
        if recorder := self.sandbox.recorder:
            recorder.product_stride = PRODUCT_STRIDES[key.key_size]
        self._journal = Journal(self.sandbox, recorder, self.ready, master) if recorder else None
        self._exchange, self._attempts, self._doom = Exchange(), 0, Injection(0)
        self.sandbox.transact = self._transact

    def ask(
        self,
        request: KnownRequest,
        plan: AbortPlan = lambda *_: None,
        shown: Answer | None = None,
        tampering: str = "",
    ) -> Exchange:
        """Run one request, with the plan's aborts and the named tampering.

        The result is public, but it differs between instances. So once it is seen to be right it is
        replaced by `shown`, and from there on all that is visible must be equal.
        """
        self._plan, self._attempts, self._exchange = plan, 0, Exchange()
        self._request, self._own = request, self.expected(request)
        self._shown = shown or self._own
        self._tampering = self.ready.tamperings.get(tampering)
        was_open = self.sandbox.vault_is_open
        self._exchange.reply = self.ready.answer(request.packed())
        self._exchange.left_vault_open = was_open or self.sandbox.vault_is_open
        if self._journal:
            self._journal.notice_stray_writes()
        if self._exchange.gave_up:
            self.ready.restart()
            if self._journal:
                self._journal.settle()
        if tampering and self._tampering is None and self.ready.tamperings[tampering].lasts:
            self._flip(self.ready.tamperings[tampering])
        self._exchange.is_right = self._exchange.reply == self._shown.reply or request.accepts(
            self.keys.get(request.key_id, self.key), self._exchange.reply
        )
        return self._exchange

    def expected(self, request: KnownRequest) -> Answer:
        """Return the answer that this instance should give."""
        return request.answer(self.keys.get(request.key_id, self.key))

    def public_keys(self) -> dict[int, bytes]:
        """Return the public keys as they lie in memory, by address."""
        places = self.ready.places(Content.PUBLIC_KEY).items()
        return {address: self.sandbox.read(address, d.size) for d, address in places}

    def show_public_keys(self, images: Mapping[int, bytes]) -> None:
        """Overwrite the public keys in memory with images such as `public_keys` returns."""
        for address, image in images.items():
            self.sandbox.write(address, image)

    def holds_result(self, request: KnownRequest, answer: Answer) -> bool:
        """Whether all that the result's place holds is right. For PSS, any valid signature is."""
        key = self.keys.get(request.key_id, self.key)
        if request.kind is Request.SIGN_PSS:
            (address,) = self.ready.places(Content.RESULT).values()
            signature = self.sandbox.read(address, key.key_size // 8)
            if not request.accepts(key, reply := reply_of(Status.OK, signature)):
                return False
            answer = Answer(signature, reply)
        images = self._result_images(key, answer).items()
        return all(self.sandbox.read(at, len(data)) == data for at, data in images)

    def show_result(self, request: KnownRequest, answer: Answer) -> None:
        """Put the answer in the place of the result."""
        key = self.keys.get(request.key_id, self.key)
        for address, data in self._result_images(key, answer).items():
            self.sandbox.write(address, data)

    def _result_images(self, key: RSAPrivateKey, answer: Answer) -> dict[int, bytes]:
        return {
            address: answer.released.rjust(key.key_size // 8, b"\0")
            if declared.content is Content.RESULT
            else len(answer.released).to_bytes(declared.size, "little")
            for declared, address in self.ready.places(Content.RESULT, Content.RESULT_SIZE).items()
        }

    def statistics(self) -> Statistics:
        """Return the statistics that the target itself has counted."""
        reply = self.ready.answer(pack_request(Request.STATISTICS))
        return Statistics.from_reply(reply[REPLY.size :])

    def take_recording(self, title: str) -> Recording:
        """Return the recording of all that happened since the last one, and start a new one."""
        if self._journal is None:
            raise ModelError("this instance does not record")
        return self._journal.take(title)

    def visible_memory(self) -> bytes:
        """Return all of the memory, with zeros in the master key's own place."""
        memory = bytearray(self.sandbox.memory)
        for declared, address in self.ready.places(Content.MASTER_KEY).items():
            at = address - self.sandbox.program.base
            memory[at : at + declared.size] = bytes(declared.size)
        return bytes(memory)

    def _flip(self, tampering: Tampering) -> None:
        address = tampering.address
        self.sandbox.write(address, bytes([self.sandbox.read(address, 1)[0] ^ tampering.bits]))
        if self._journal:
            self._journal.settle()

    def _transact(self, registers: Registers) -> Registers:
        exchange, model, journal = self._exchange, self.sandbox.model, self._journal
        if self._attempts == MAX_ATTEMPTS:
            raise ModelError(f"the code is still retrying after {MAX_ATTEMPTS} aborts")
        if journal:
            journal.begin()
        if self._tampering and self._tampering.transaction == exchange.commits:
            self._flip(self._tampering)
            self._tampering = None
        # A transaction that has aborted by itself would do so again.
        injection = (
            self._doom if exchange.own_abort else self._plan(exchange.commits, self._attempts)
        )
        registers = model.run(registers, injection)
        if abort := model.last_abort:
            self._note_abort(abort)
        else:
            exchange.commits, self._attempts = exchange.commits + 1, 0
            self._replace_result()
            exchange.transactions += [journal.commit()] if journal else []
        return registers

    def _note_abort(self, abort: Abort) -> None:
        exchange, journal = self._exchange, self._journal
        self._attempts += 1
        if abort.cause:
            self._doom, exchange.own_abort = Injection(abort.status), abort.cause
            exchange.own_abort_site = journal.site_of(abort) if journal else None
        exchange.injected += not exchange.own_abort
        if journal:
            journal.abort()

    def _replace_result(self) -> None:
        """Replace the result by the one to be shown, but only if all of it is right.

        A part that is other than it should be must show in the comparison.
        """
        if self.holds_result(self._request, self._own):
            self.show_result(self._request, self._shown)
