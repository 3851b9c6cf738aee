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
    scene: Scene
    instructions: int = 0
    abort_points: int = 0

    def add(self, run: Exchange, recording: Recording, refusal: Status | None = None) -> None:
        self.instructions += recording.instructions
        self.abort_points += run.injected
        if run.is_right or (refusal and run.reply == reply_of(refusal)):
            self.scene.load.verified += 1
        elif not (run.own_abort or refusal):
            self.scene.load.wrong += 1
        counts = {"instructions": self.instructions, "abort_points": self.abort_points}
        extent = " and ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in counts.items())
        self.scene.figures |= counts | {"extent": f"checked {extent}"}


class DifferentialRun:
    """The first has the given key and the lab's master key. The others each differ in one.

    With `unusual`, each also holds a key of every unusual shape, and in the second the larger prime
    is the other one.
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
        """Leaves the first instance's `run` and `recording` behind."""
        shown, title = self.first.expected(request), request.title + how
        with ThreadPoolExecutor(len(self._instances)) as pool:
            runs = list(pool.map(lambda s: s.ask(request, plan, shown, tampering), self._instances))
        recordings = [each.take_recording(title) for each in self._instances]
        for run, recording in zip(runs, recordings, strict=True):
            self._coverage.add(run, recording, refusal)
        self.run, self.recording = runs[0], recordings[0]
        self.under_other_master = recordings[2]

        yield Checked(COMMITS, _own_aborts(runs))
        yield Checked(COMPARED, [_left_open(title)] * self.run.left_vault_open)
        yield from _differences(*recordings)
        yield Checked(CIPHERTEXT, self._audit.check(self.recording, recordings[2]))
        if refusal:
            others = (r for r in runs if r.reply != reply_of(refusal) and not r.own_abort)
            yield Checked(REFUSALS, [_unrefused(title, refusal, run) for run in others][:1])
        yield Taken(SEARCHED, VisibleCapture(self.recording))

    def compare_public(
        self, request: bytes, title: str, is_right: Callable[[bytes], bool]
    ) -> Observations:
        """For a request that uses no private key. All three get the first one's public keys."""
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
        """After this the first is out of step with the others."""
        run = self.first.ask(request, shown=shown)
        self._coverage.add(run, recording := self.first.take_recording(request.title))
        return recording


def _differences(first: Recording, *others: Recording) -> Observations:
    for other, varied in zip(others, (RSA_KEY, MASTER_KEY), strict=True):
        yield Checked(TRACES, timing := differing_trace(first, other, varied))
        if not timing:
            yield Checked(TRACES, differing_divisions(first, other, varied))
            yield Checked(COMPARED, differing_state(first, other, varied))


def _own_aborts(runs: list[Exchange]) -> list[Finding]:
    for run in (run for run in runs if run.own_abort):
        part = f"a transaction can never commit ({run.own_abort})"
        found = Finding("key", "model", 0, 0, part=part, problem=Problem.ABORT)
        return [found.at(run.own_abort_site) if run.own_abort_site else found]
    return []


def _left_open(title: str) -> Finding:
    part = "the protection key stays open between requests, so an over-read gets the master key"
    return Finding("master", "model", 0, 0, f"around {title}", part=part, problem=Problem.ACCESS)


def _unrefused(title: str, refusal: Status, run: Exchange) -> Finding:
    part, problem = "a result was given where it must be refused", Problem.FORGERY
    if run.reply[1] != Status.OK:
        part = f"the error {refusal.name} went unnoticed, or was replaced by another"
    elif refusal is Status.ABORTED:
        part, problem = "the operation went on without its transaction", Problem.FALLBACK
    return Finding("key", "model", 0, 0, title, part=part, problem=problem)
