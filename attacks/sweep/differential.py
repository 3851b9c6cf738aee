"""Three copies of a target that answer in step, and the comparison of what they did."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cryptography.hazmat.primitives.asymmetric import rsa

from pudica.attacks.base import Checked, Observations, Taken
from pudica.attacks.sweep.coverage import Coverage
from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.keysource import UNUSUAL, USUAL, Shape
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.protocol.client import Status
from pudica.targets.replica.base import Replica
from pudica.targets.replica.instance import AbortPlan, Exchange, Instance
from pudica.targets.replica.requests import KEY_ID, Answer, KnownRequest, KnownRequests, reply_of
from pudica.validators.findings import Finding, Problem
from pudica.validators.traces.ciphertext import CiphertextAudit
from pudica.validators.traces.dependence import (
    MASTER_KEY,
    RSA_KEY,
    differing_divisions,
    differing_state,
    differing_trace,
    first_divergence,
)
from pudica.validators.traces.recording import Recording, VisibleCapture

COMPARED, SEARCHED = "the visible state under other keys", "the visible state, for key bytes"
TRACES, CIPHERTEXT = "branches and addresses", "the declared ciphertext"
COMMITS, REFUSALS = "transactions that can commit", "requests that must be refused"
OTHER_SPLITS = 5  # uneven, and with state to seal even where the default is 1
# The portable loops are the same for every size, and three traces of them at 4096 bits fill 2 GiB.
MOST_PORTABLE_BITS = 2048


@dataclass(frozen=True)
class Subject:
    """A target on one of its back ends."""

    replica: Replica
    back_end: BackEnd
    coverage: Coverage

    @property
    def most_bits(self) -> int:
        """The largest size of key at which it is recorded."""
        return MOST_PORTABLE_BITS if self.back_end is BackEnd.PORTABLE else KEY_SIZES[-1]

    def key(self, bits: int = KEY_SIZES[0], shape: Shape = USUAL) -> rsa.RSAPrivateKey:
        """Return the lab's key of this size and shape."""
        return self.replica.setup.keys.source.rsa("lab", bits, shape)

    def instance(self, key: rsa.RSAPrivateKey, splits: int, track_writes: bool = False) -> Instance:
        """Return a single instance under the lab's master key, which records nothing."""
        master = self.replica.setup.keys.unlocked.master
        return Instance(
            self.replica, key, master, splits, back_end=self.back_end, track_writes=track_writes
        )


class DifferentialRun:
    """Three instances of a target that get the same requests, and differ only in a secret.

    The first has the given key and the lab's master key. The second has another RSA key, and the
    third another master key. With `unusual`, each also holds a key of every unusual shape, and in
    the second the larger prime is the other one. With `probing`, they choose their back end by
    a trial of the fastest, which fails unless that is the subject's.
    """

    def __init__(
        self,
        subject: Subject,
        key: rsa.RSAPrivateKey,
        splits: int,
        unusual: bool = False,
        faulty: str = "",
        most_splits: int = 0,
        probing: bool = False,
    ) -> None:
        replica, self._back_end, self._coverage = (
            subject.replica,
            subject.back_end,
            subject.coverage,
        )
        master, source = replica.setup.keys.unlocked.master, replica.setup.keys.source
        shapes = UNUSUAL if unusual else {}
        bits, e = key.key_size, key.public_key().public_numbers().e
        ours = {name: source.rsa(name, bits, shape) for name, shape in shapes.items()}
        theirs = {name: source.rsa("other", bits, each.mirrored()) for name, each in shapes.items()}
        other_key = source.rsa("other", bits, Shape(e))
        self._instances = [
            Instance(
                replica,
                its_key,
                its_master,
                splits,
                back_end=None if probing else subject.back_end,
                most_splits=most_splits,
                trial_fails=probing and subject.back_end is not replica.back_ends[0],
                faulty=faulty,
                other_keys=its_others,
                record=True,
            )
            for its_key, its_others, its_master in (
                (key, ours, master),
                (other_key, theirs, master),
                (key, ours, source.token("other master", len(master))),
            )
        ]
        self.first, self._audit = self._instances[0], CiphertextAudit()
        self.requests = self.requests_for(KEY_ID)

    def requests_for(self, key_id: str) -> KnownRequests:
        """Return a maker of requests that suit the key of this id in all three instances."""
        keys = (instance.keys[key_id] for instance in self._instances)
        return KnownRequests(self._coverage.scene.randomness, *keys, key_id=key_id)

    def compare(
        self,
        request: KnownRequest,
        how: str = "",
        plan: AbortPlan = lambda *_: None,
        tampering: str = "",
        refusal: Status | None = None,
    ) -> Observations:
        """Have all three answer the request, and yield the checks on what they did.

        The first instance's exchange stays in `run` and its recording in `recording`; the third's
        recording stays in `under_other_master`.
        """
        shown, title = self.first.expected(request), self._titled(request.title + how)
        exchanges: list[Exchange] = []
        recordings: list[Recording] = []
        for instance in self._instances:
            exchanges.append(instance.ask(request, plan, shown, tampering))
            recordings.append(_sharing_trace(instance.take_recording(title), recordings))
        self._coverage.add(self._back_end, exchanges, recordings, refusal)
        self.run, self.recording = exchanges[0], recordings[0]
        self.under_other_master = recordings[2]

        yield Checked(COMMITS, _own_aborts(exchanges))
        yield Checked(COMPARED, [_left_open(title)] if self.run.left_vault_open else [])
        yield from _differences(*recordings)
        yield Checked(CIPHERTEXT, self._audit.check(self.recording, recordings[2]))
        if refusal:
            others = (e for e in exchanges if e.reply != reply_of(refusal) and not e.own_abort)
            yield Checked(
                REFUSALS, [_unrefused(title, refusal, exchange) for exchange in others][:1]
            )
        yield Taken(SEARCHED, VisibleCapture(self.recording))

    def compare_public(
        self, request: bytes, title: str, is_right: Callable[[bytes], bool]
    ) -> Observations:
        """Compare a request that uses no private key. All three get the first's public keys."""
        exchanges, recordings = [], []
        for instance in self._instances:
            own = instance.public_keys()
            instance.show_public_keys(self.first.public_keys())
            reply = instance.ready.answer(request)
            instance.show_public_keys(own)
            recordings.append(instance.take_recording(self._titled(title)))
            exchanges.append(Exchange(reply, is_right(reply)))
        self._coverage.add(self._back_end, exchanges, recordings)
        yield from _differences(*recordings)
        yield Taken(SEARCHED, VisibleCapture(recordings[0]))

    def record_first(self, request: KnownRequest, shown: Answer | None = None) -> Recording:
        """Record a request in the first instance alone, which is then out of step with the rest."""
        exchange = self.first.ask(request, shown=shown)
        recording = self.first.take_recording(self._titled(request.title))
        self._coverage.add(self._back_end, [exchange], [recording])
        return recording

    def _titled(self, title: str) -> str:
        return f"{title}, on the {self._back_end} back end"


def _sharing_trace(recording: Recording, earlier: list[Recording]) -> Recording:
    """Return the recording, with the first one's trace if it is the same: one can take 300 MB."""
    if earlier and first_divergence(earlier[0].trace, recording.trace) is None:
        return replace(recording, trace=earlier[0].trace)
    return recording


def _differences(first: Recording, *others: Recording) -> Observations:
    for other, varied in zip(others, (RSA_KEY, MASTER_KEY), strict=True):
        yield Checked(TRACES, timing := differing_trace(first, other, varied))
        if not timing:
            yield Checked(TRACES, differing_divisions(first, other, varied))
            yield Checked(COMPARED, differing_state(first, other, varied))


def _own_aborts(exchanges: list[Exchange]) -> list[Finding]:
    for exchange in (exchange for exchange in exchanges if exchange.own_abort):
        part = f"a transaction can never commit ({exchange.own_abort})"
        found = Finding("key", "model", 0, 0, part=part, problem=Problem.ABORT)
        return [found.at(exchange.own_abort_site) if exchange.own_abort_site else found]
    return []


def _left_open(title: str) -> Finding:
    part = "the protection key stays open between requests, so an over-read gets the master key"
    return Finding("master", "model", 0, 0, f"around {title}", part=part, problem=Problem.ACCESS)


def _unrefused(title: str, refusal: Status, exchange: Exchange) -> Finding:
    part, problem = "a result was given where it must be refused", Problem.FORGERY
    if exchange.reply[1] != Status.OK:
        part = f"the error {refusal.name} went unnoticed, or was replaced by another"
    elif refusal is Status.ABORTED:
        part, problem = "the operation went on without its transaction", Problem.FALLBACK
    return Finding("key", "model", 0, 0, title, part=part, problem=problem)
