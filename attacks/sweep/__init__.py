"""Looks after every instruction of an operation, where the Mimosa paper sampled once a second.

Three copies of the compiled code answer the same requests with the same randomness and aborts: one
with the lab's keys, one with another RSA key, and one with another master key. Whatever is visible
in them must be the same, and so must their branches and addresses.
"""

from pudica.attacks.base import Attack, Checked, Observations, Scene
from pudica.attacks.sweep.trio import (
    CIPHERTEXT,
    COMMITS,
    COMPARED,
    REFUSALS,
    SEARCHED,
    TRACES,
    Tally,
    Trio,
    new_key,
)
from pudica.targets.base import Capability
from pudica.targets.client import Request, Status
from pudica.targets.model.hooks import L1_WAYS
from pudica.targets.model.pages import LINE
from pudica.targets.replica import aborts
from pudica.targets.replica.base import Replica
from pudica.targets.replica.questions import Question
from pudica.targets.wrapping import KEY_SIZES
from pudica.validators.dependence import PADDING, differing_trace, first_divergence
from pudica.validators.errors import PudicaError
from pudica.validators.recording import KIND_SHIFT, Recording
from pudica.validators.table import Row, Table

MAX_GIVE_UPS = 8
OTHER_SPLITS = 5  # uneven, and with state to seal even where the default is 1


class Sweep(Attack):
    name = "sweep"
    order = 80
    needs = frozenset({Capability.REPLICA})
    aims = (COMPARED, SEARCHED, TRACES, CIPHERTEXT, COMMITS, REFUSALS)
    proofs = (COMPARED, SEARCHED)
    limits = "one thread, in the model; not start-up, libraries, or instructions of variable time"
    needs_clients = False
    only_in_model = True
    slow = True

    def run(self, scene: Scene) -> Observations:
        replica = scene.service_as(Replica)  # type: ignore[type-abstract]
        key, tally = next(iter(replica.setup.keys.private.values())), Tally(scene)
        trio = Trio(replica, key, replica.splits, tally)
        rows: list[Row] = [
            {"range": each.name, "holds": each.content, "bytes": each.size}
            for each in trio.first.ready.declared
        ]
        scene.tables.append(Table("exempt", "Exempt from the comparison", rows))
        yield from _aborts(trio, scene)
        yield from _errors(replica, tally)
        yield from _paddings(trio, replica)
        yield from _sizes(trio, replica, tally)


def _aborts(trio: Trio, scene: Scene) -> Observations:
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
        how = f" whose transaction {at + 1} always aborts"
        yield from trio.compare(trio.questions.raw(), how, plan, refusal=Status.ABORTED)


def _errors(replica: Replica, tally: Tally) -> Observations:
    """With the smallest key, and on the other arithmetic."""
    key = new_key(KEY_SIZES[0])
    trio = Trio(replica, key, OTHER_SPLITS, tally, portable=True)
    yield from trio.compare(trio.questions.raw(), " without ADX")
    if replica.checks_range:
        yield from trio.compare(trio.questions.too_large(), refusal=Status.BAD_INPUT)
    for name, tampering in trio.first.ready.tamperings.items():
        question, how = trio.questions.raw(), f" with {name} altered"
        yield from trio.compare(question, how, tampering=name, refusal=tampering.refusal)
    yield from trio.compare(trio.questions.raw(), " after the refusals")
    faulty = Trio(replica, key, OTHER_SPLITS, tally, faulty=True)
    yield from faulty.compare(faulty.questions.raw(), " with a wrong dp", refusal=Status.FAULT)


def _paddings(trio: Trio, replica: Replica) -> Observations:
    questions = trio.questions
    valid: dict[Request, tuple[Question, Recording]] = {}
    for question in (questions.signature(), questions.pkcs1(), questions.oaep()):
        if question.kind in replica.requests:
            yield from trio.compare(question)
            valid[question.kind] = question, trio.recording
    if Request.DECRYPT_PKCS1 in valid:
        question, recording = valid[Request.DECRYPT_PKCS1]
        for other in questions.other_pkcs1():
            answered = trio.record_first(other, shown=question.answer(trio.first.key))
            yield Checked(TRACES, differing_trace(recording, answered, PADDING))
    if Request.DECRYPT_OAEP in valid:
        # The reply says whether the padding was valid, but nothing may say why it was not.
        first, *rest = map(trio.record_first, questions.wrong_oaep())
        recording = valid[Request.DECRYPT_OAEP][1]
        decoded = _end_of(replica, "pudica_decode_oaep", recording)
        yield Checked(TRACES, differing_trace(recording, first, PADDING, decoded))
        for refused in rest:
            yield Checked(TRACES, differing_trace(first, refused, PADDING))


def _end_of(replica: Replica, function: str, recording: Recording) -> int | None:
    start = replica.program.address_of(function) % (1 << KIND_SHIFT)
    code = range(start, start + replica.program.symbols[function].size)
    trace = recording.trace
    return next((at + 1 for at in reversed(range(len(trace))) if trace[at] in code), None)


def _sizes(swept: Trio, replica: Replica, tally: Tally) -> Observations:
    """One operation for each other size of key; the one with the deepest stack, if it is there."""
    rows: list[Row] = []
    note = f"The largest of any transaction. A cache set holds {L1_WAYS} lines."
    tally.scene.tables.append(Table("write_sets", "Write sets", rows, note))
    for bits in KEY_SIZES:
        trio = swept
        if bits != swept.first.key.key_size:
            trio = Trio(replica, new_key(bits), replica.splits, tally)
            decrypts = Request.DECRYPT_PKCS1 in replica.requests
            question = trio.questions.pkcs1() if decrypts else trio.questions.raw()
            yield from trio.compare(question, f" at {bits} bits")
        lines, fullest = trio.first.model.most_lines, trio.first.model.fullest_set
        sizes: Row = {"lines": lines, "bytes": lines * LINE, "fullest_set": fullest}
        rows.append({"bits": bits, "splits": replica.splits, **sizes})


ATTACK = Sweep()
