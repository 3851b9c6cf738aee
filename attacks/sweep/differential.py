"""Three copies of a target that answer in step, and the comparison of what they did."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import rsa

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.targets.keys.keysource import UNUSUAL, Shape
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
)
from pudica.validators.traces.recording import Recording, VisibleCapture

COMPARED, SEARCHED = "the visible state under other keys", "the visible state, for key bytes"
TRACES, CIPHERTEXT = "branches and addresses", "the declared ciphertext"
COMMITS, REFUSALS = "transactions that can commit", "requests that must be refused"


@dataclass
class Coverage:
    """Counts the instructions and abort points that a sweep has checked, for the report."""

    scene: Scene
    instructions: int = 0
    abort_points: int = 0

    def add(self, exchange: Exchange, recording: Recording, refusal: Status | None = None) -> None:
        """Count one exchange, and tell the scene's traffic if its reply was right or wrong."""
        self.instructions += recording.instructions
        self.abort_points += exchange.injected
        if exchange.is_right or (refusal and exchange.reply == reply_of(refusal)):
            self.scene.load.verified += 1
        elif not (exchange.own_abort or refusal):
            self.scene.load.wrong += 1
        counts = {"instructions": self.instructions, "abort_points": self.abort_points}
        extent = " and ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in counts.items())
        self.scene.figures |= counts | {"extent": f"checked {extent}"}


class DifferentialRun:
    """Three instances of a target that get the same requests, and differ only in a secret.

    The first has the given key and the lab's master key. The second has another RSA key, and the
    third another master key. With `unusual`, each also holds a key of every unusual shape, and in
    the second the larger prime is the other one.
    """

    def __init__(
        self,
        replica: Replica,
        key: rsa.RSAPrivateKey,
        splits: int,
        coverage: Coverage,
        unusual: bool = False,
        portable: bool = False,
        faulty: str = "",
        most_splits: int = 0,
    ) -> None:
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
                portable=portable,
                most_splits=most_splits,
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
        self.first, self._coverage, self._audit = self._instances[0], coverage, CiphertextAudit()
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
        shown, title = self.first.expected(request), request.title + how
        with ThreadPoolExecutor(len(self._instances)) as pool:
            exchanges = list(
                pool.map(lambda each: each.ask(request, plan, shown, tampering), self._instances)
            )
        recordings = [each.take_recording(title) for each in self._instances]
        for exchange, recording in zip(exchanges, recordings, strict=True):
            self._coverage.add(exchange, recording, refusal)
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
        recordings = []
        for instance in self._instances:
            own = instance.public_keys()
            instance.show_public_keys(self.first.public_keys())
            reply = instance.ready.answer(request)
            instance.show_public_keys(own)
            recordings.append(instance.take_recording(title))
            self._coverage.add(Exchange(reply, is_right(reply)), recordings[-1])
        yield from _differences(*recordings)
        yield Taken(SEARCHED, VisibleCapture(recordings[0]))

    def record_first(self, request: KnownRequest, shown: Answer | None = None) -> Recording:
        """Record a request in the first instance alone, which is then out of step with the rest."""
        exchange = self.first.ask(request, shown=shown)
        self._coverage.add(exchange, recording := self.first.take_recording(request.title))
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
