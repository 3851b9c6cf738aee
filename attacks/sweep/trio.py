"""Three copies of a target that answer in step, and the comparison of what they did."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import rsa

from pudica.attacks.base import Checked, Observations, Scene, Taken
from pudica.targets.client import Status
from pudica.targets.replica.base import Replica
from pudica.targets.replica.questions import Answer, Question, Questions, reply_of
from pudica.targets.replica.specimen import AbortPlan, Run, Specimen
from pudica.validators.ciphertext import CiphertextAudit
from pudica.validators.dependence import MASTER_KEY, RSA_KEY, differing_state, differing_trace
from pudica.validators.findings import Finding, Problem
from pudica.validators.recording import Recording, VisibleCapture

COMPARED, SEARCHED = "the visible state under other keys", "the visible state, for key bytes"
TRACES, CIPHERTEXT = "branches and addresses", "the declared ciphertext"
COMMITS, REFUSALS = "transactions that can commit", "requests that must be refused"


@dataclass
class Tally:
    scene: Scene
    instructions: int = 0
    abort_points: int = 0

    def add(self, run: Run, recording: Recording, refusal: Status | None = None) -> None:
        self.instructions += recording.instructions
        self.abort_points += run.injected
        if run.is_right or (refusal and run.reply == reply_of(refusal)):
            self.scene.load.verified += 1
        elif not run.own_abort:
            self.scene.load.wrong += 1
        counts = {"instructions": self.instructions, "abort_points": self.abort_points}
        extent = " and ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in counts.items())
        self.scene.figures |= counts | {"extent": f"checked {extent}"}


def new_key(bits: int) -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, bits)


class Trio:
    """The first has the given key and the lab's master key. The others each differ in one."""

    def __init__(
        self, replica: Replica, key: rsa.RSAPrivateKey, splits: int, tally: Tally, **ways: bool
    ) -> None:
        master, other_key = replica.setup.keys.unlocked.master, new_key(key.key_size)
        self._specimens = [
            Specimen(replica, its_key, its_master, splits, record=True, **ways)
            for its_key, its_master in (
                (key, master),
                (other_key, master),
                (key, os.urandom(len(master))),
            )
        ]
        self.first, self._tally, self._audit = self._specimens[0], tally, CiphertextAudit()
        self.questions = Questions(tally.scene.randomness, key, other_key)

    def compare(
        self,
        question: Question,
        how: str = "",
        plan: AbortPlan = lambda *_: None,
        tampering: str = "",
        refusal: Status | None = None,
    ) -> Observations:
        """Leaves the first specimen's `run` and `recording` behind."""
        shown, title = question.answer(self.first.key), question.title + how
        with ThreadPoolExecutor(len(self._specimens)) as pool:
            runs = list(
                pool.map(lambda s: s.ask(question, plan, shown, tampering), self._specimens)
            )
        recordings = [each.take_recording(title) for each in self._specimens]
        for run, recording in zip(runs, recordings, strict=True):
            self._tally.add(run, recording, refusal)
        self.run, self.recording = runs[0], recordings[0]

        yield Checked(COMMITS, _own_aborts(runs))
        for other, varied in zip(recordings[1:], (RSA_KEY, MASTER_KEY), strict=True):
            yield Checked(TRACES, timing := differing_trace(self.recording, other, varied))
            if not timing:
                yield Checked(COMPARED, differing_state(self.recording, other, varied))
        yield Checked(CIPHERTEXT, self._audit.check(self.recording, recordings[2]))
        if refusal:
            is_answered = self.run.is_right and self.run.reply != reply_of(refusal)
            yield Checked(REFUSALS, [_unrefused(title, refusal)] * is_answered)
        yield Taken(SEARCHED, VisibleCapture(self.recording))

    def record_first(self, question: Question, shown: Answer | None = None) -> Recording:
        """After this the first is out of step with the others."""
        run = self.first.ask(question, shown=shown)
        self._tally.add(run, recording := self.first.take_recording(question.title))
        return recording


def _own_aborts(runs: list[Run]) -> list[Finding]:
    for run in (run for run in runs if run.own_abort):
        part = f"a transaction can never commit ({run.own_abort})"
        return [Finding("key", "model", 0, 0, run.own_abort_site, part=part, problem=Problem.ABORT)]
    return []


def _unrefused(title: str, refusal: Status) -> Finding:
    part, problem = "a result was given where it must be refused", Problem.FORGERY
    if refusal is Status.ABORTED:
        part, problem = "the operation went on without its transaction", Problem.FALLBACK
    return Finding("key", "model", 0, 0, title, part=part, problem=problem)
