"""Looks after every instruction of an operation, where the Mimosa paper sampled once a second.

Three copies of the compiled code answer the same requests with the same randomness and aborts: one
with the lab's keys, one with another RSA key, and one with another master key. Whatever is visible
in them must be the same, and so must their branches and addresses.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import rsa

from pudica.attacks.base import Attack, Checked, Observations, Scene, Taken
from pudica.targets.base import Capability
from pudica.targets.client import Request
from pudica.targets.model.hooks import L1_WAYS
from pudica.targets.model.pages import LINE
from pudica.targets.replica import aborts
from pudica.targets.replica.base import Replica
from pudica.targets.replica.questions import Answer, Question, Questions
from pudica.targets.replica.specimen import AbortPlan, Run, Specimen
from pudica.targets.wrapping import KEY_SIZES
from pudica.validators.ciphertext import CiphertextAudit
from pudica.validators.dependence import (
    MASTER_KEY,
    PADDING,
    RSA_KEY,
    differing_state,
    differing_trace,
    first_divergence,
)
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem
from pudica.validators.recording import KIND_SHIFT, Recording, VisibleCapture
from pudica.validators.table import Row, Table

COMPARED, SEARCHED = "the visible state under other keys", "the visible state, for key bytes"
TRACES, CIPHERTEXT = "branches and addresses", "the declared ciphertext"
COMMITS, GIVING_UP = "transactions that can commit", "endless aborts"
ENDLESS = " with aborts without end"
MAX_GIVE_UPS = 8
OTHER_SPLITS = 5  # uneven, and with state to seal even where the default is 1


class Sweep(Attack):
    name = "sweep"
    order = 80
    needs = frozenset({Capability.REPLICA})
    aims = (COMPARED, SEARCHED, TRACES, CIPHERTEXT, COMMITS, GIVING_UP)
    proofs = (COMPARED, SEARCHED)
    limits = "one thread, in the model; not start-up, libraries, or instructions of variable time"
    needs_clients = False
    only_in_model = True
    slow = True

    def run(self, scene: Scene) -> Observations:
        replica = scene.service_as(Replica)  # type: ignore[type-abstract]
        key, tally = next(iter(replica.setup.keys.private.values())), _Tally(scene)
        trio = _Trio(replica, key, replica.splits, tally)
        rows: list[Row] = [
            {"range": each.name, "holds": each.content, "bytes": each.size}
            for each in trio.first.declared
        ]
        scene.tables.append(Table("exempt", "Exempt from the comparison", rows))
        yield from _aborts(trio, scene)
        yield from _paddings(trio, replica)
        other = _Trio(replica, _new_key(KEY_SIZES[0]), OTHER_SPLITS, tally, portable=True)
        for _ in range(2):
            yield from other.compare(other.questions.raw(), " without ADX")
        yield from _write_sets(replica, key, tally)


@dataclass
class _Tally:
    scene: Scene
    instructions: int = 0
    abort_points: int = 0

    def add(self, run: Run, recording: Recording | None = None, may_give_up: bool = False) -> None:
        self.instructions += recording.instructions if recording else 0
        self.abort_points += run.injected
        if run.is_right or (run.gave_up and may_give_up):
            self.scene.load.verified += 1
        elif not run.own_abort:
            self.scene.load.wrong += 1
        counts = {"instructions": self.instructions, "abort_points": self.abort_points}
        extent = (
            f"checked {self.instructions:,} instructions and {self.abort_points:,} abort points"
        )
        self.scene.figures |= counts | {"extent": extent}


def _new_key(bits: int) -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, bits)


class _Trio:
    def __init__(
        self,
        replica: Replica,
        key: rsa.RSAPrivateKey,
        splits: int,
        tally: _Tally,
        portable: bool = False,
    ) -> None:
        master, other_key = replica.setup.keys.unlocked.master, _new_key(key.key_size)
        self._specimens = [
            Specimen(replica, *secrets, splits, portable=portable, record=True)
            for secrets in ((key, master), (other_key, master), (key, os.urandom(len(master))))
        ]
        self.first, self.tally, self._audit = self._specimens[0], tally, CiphertextAudit()
        self.questions = Questions(tally.scene.randomness, key, other_key)

    def compare(
        self, question: Question, how: str = "", plan: AbortPlan = lambda *_: None
    ) -> Observations:
        """Leaves the first specimen's `run` and `recording` behind."""
        shown, title = question.answer(self.first.key), question.title + how
        with ThreadPoolExecutor(len(self._specimens)) as pool:
            runs = list(pool.map(lambda each: each.ask(question, plan, shown), self._specimens))
        recordings = [each.take_recording(title) for each in self._specimens]
        for run, recording in zip(runs, recordings, strict=True):
            self.tally.add(run, recording, may_give_up=how == ENDLESS)
        self.run, self.recording = runs[0], recordings[0]

        yield Checked(COMMITS, _own_aborts(runs))
        for other, varied in zip(recordings[1:], (RSA_KEY, MASTER_KEY), strict=True):
            yield Checked(TRACES, timing := differing_trace(self.recording, other, varied))
            if not timing:
                yield Checked(COMPARED, differing_state(self.recording, other, varied))
        yield Checked(CIPHERTEXT, self._audit.check(self.recording, recordings[2]))
        if how == ENDLESS:
            yield Checked(GIVING_UP, _fallback(self.run))
        yield Taken(SEARCHED, VisibleCapture(self.recording))

    def record_first(self, question: Question, shown: Answer | None = None) -> Recording:
        run = self.first.ask(question, shown=shown)
        self.tally.add(run, recording := self.first.take_recording(question.title))
        return recording


def _own_aborts(runs: list[Run]) -> list[Finding]:
    return [
        Finding("key", "model", 0, 0, run.own_abort_site, part=part, problem=Problem.ABORT)
        for run in runs
        if run.own_abort and (part := f"a transaction can never commit ({run.own_abort})")
    ][:1]


def _fallback(run: Run) -> list[Finding]:
    where = f"after {run.injected} aborts of transaction {run.commits + 1}"
    part = "the operation went on without its transaction"
    return [
        Finding("key", "model", 0, 0, where, part=part, problem=Problem.FALLBACK)
    ] * run.is_right


def _aborts(trio: _Trio, scene: Scene) -> Observations:
    yield from trio.compare(trio.questions.raw())
    if not (lengths := trio.run.lengths):
        raise PudicaError("the operation ran without a transaction")
    plain = trio.recording
    plan = aborts.every_cause(lengths, scene.randomness)
    yield from trio.compare(trio.questions.raw(), " with aborts of every cause", plan)
    # The control of the traces: these two runs took different branches.
    if first_divergence(plain.trace, trio.recording.trace) is None:
        raise PudicaError("the traces do not show the retries, so they would miss a branch")
    count = max(min(len(lengths), MAX_GIVE_UPS), len(aborts.STATUSES))
    for number in range(count):
        at = number * (len(lengths) - 1) // (count - 1)
        plan = aborts.without_end(at, aborts.STATUSES[number % len(aborts.STATUSES)], lengths[at])
        yield from trio.compare(trio.questions.raw(), ENDLESS, plan)


def _paddings(trio: _Trio, replica: Replica) -> Observations:
    questions = trio.questions
    valid: dict[Request, tuple[Question, Recording]] = {}
    for question in (questions.signature(), questions.pkcs1(), questions.oaep()):
        if question.kind in replica.requests:
            yield from trio.compare(question)
            valid[question.kind] = question, trio.recording
    # From here on the first specimen is alone, and out of step with the others.
    if Request.DECRYPT_PKCS1 in valid:
        question, recording = valid[Request.DECRYPT_PKCS1]
        for wrong in questions.wrong_pkcs1():
            rejected = trio.record_first(wrong, shown=question.answer(trio.first.key))
            yield Checked(TRACES, differing_trace(recording, rejected, PADDING))
    if Request.DECRYPT_OAEP in valid:
        # The reply says whether the padding was valid, but nothing may say why it was not.
        first, *others = map(trio.record_first, questions.wrong_oaep())
        recording = valid[Request.DECRYPT_OAEP][1]
        decoded = _end_of(replica, "pudica_decode_oaep", recording)
        yield Checked(TRACES, differing_trace(recording, first, PADDING, decoded))
        for other in others:
            yield Checked(TRACES, differing_trace(first, other, PADDING))


def _end_of(replica: Replica, function: str, recording: Recording) -> int | None:
    start = replica.program.address_of(function) % (1 << KIND_SHIFT)
    code = range(start, start + replica.program.symbols[function].size)
    trace = recording.trace
    return next((at + 1 for at in reversed(range(len(trace))) if trace[at] in code), None)


def _write_sets(replica: Replica, own: rsa.RSAPrivateKey, tally: _Tally) -> Iterator[Checked]:
    rows: list[Row] = []
    note = f"The largest of any transaction. A cache set holds {L1_WAYS} lines."
    tally.scene.tables.append(Table("write_sets", "Write sets", rows, note))
    for bits in KEY_SIZES:
        key = own if bits == own.key_size else _new_key(bits)
        master, questions = (
            replica.setup.keys.unlocked.master,
            Questions(tally.scene.randomness, key),
        )
        specimen = Specimen(replica, key, master, replica.splits, track_writes=True)
        deepest = questions.pkcs1 if Request.DECRYPT_PKCS1 in replica.requests else questions.raw
        tally.add(run := specimen.ask(deepest()))
        lines, fullest = specimen.model.most_lines, specimen.model.fullest_set
        sizes: Row = {"lines": lines, "bytes": lines * LINE, "fullest_set": fullest}
        rows.append({"bits": bits, "splits": replica.splits, **sizes})
        yield Checked(COMMITS, _own_aborts([run]))


ATTACK = Sweep()
