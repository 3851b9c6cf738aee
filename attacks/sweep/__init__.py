"""Looks after every instruction of an operation, where the Mimosa paper sampled once a second.

Three copies of the compiled code answer the same requests with the same randomness and aborts: one
with the lab's keys, one with another RSA key, and one with another master key. Whatever is visible
in them must be the same, and so must their branches and addresses.
"""

from functools import partial

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from pudica.attacks.base import Attack, Checked, Observations, Scene
from pudica.attacks.sweep.arithmetic import BLINDING, RESULT_CHECK, blinding, result_check
from pudica.attacks.sweep.splits import adapted_splits, many_splits
from pudica.attacks.sweep.trio import (
    CIPHERTEXT,
    COMMITS,
    COMPARED,
    REFUSALS,
    SEARCHED,
    TRACES,
    Tally,
    Trio,
)
from pudica.targets.base import Capability
from pudica.targets.client import Request, Status, pack_request
from pudica.targets.keysource import UNUSUAL, USUAL, Shape
from pudica.targets.model.hooks import L1_WAYS
from pudica.targets.model.pages import LINE
from pudica.targets.replica import aborts
from pudica.targets.replica.base import Replica
from pudica.targets.replica.program import Program
from pudica.targets.replica.questions import Question
from pudica.targets.wrapping import KEY_SIZES
from pudica.validators.dependence import (
    PADDING,
    differing_divisions,
    differing_trace,
    first_divergence,
)
from pudica.validators.errors import PudicaError
from pudica.validators.recording import KIND_SHIFT, Recording
from pudica.validators.table import Row, Table

MAX_GIVE_UPS = 8
OTHER_SPLITS = 5  # uneven, and with state to seal even where the default is 1


class Sweep(Attack):
    name = "sweep"
    order = 80
    needs = frozenset({Capability.REPLICA})
    aims = (COMPARED, SEARCHED, TRACES, CIPHERTEXT, COMMITS, REFUSALS, BLINDING, RESULT_CHECK)
    proofs = (COMPARED, SEARCHED)
    limits = "one thread, in the model; not libraries, and of start-up only what it leaves behind"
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
        yield from _variety(replica, tally)
        yield from _paddings(trio) if replica.runs_whole_core else ()
        yield from result_check(replica, tally, OTHER_SPLITS)
        yield from _sizes(trio, replica, tally)
        yield from many_splits(replica, tally) if replica.runs_whole_core else ()
        yield from adapted_splits(replica, tally) if replica.adapts_splits else ()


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
    key = _key(replica, KEY_SIZES[0])
    trio = Trio(replica, key, OTHER_SPLITS, tally, portable=True)
    yield from trio.compare(trio.questions.raw(), " without ADX")
    if replica.runs_whole_core:
        yield from trio.compare(trio.questions.too_large(), refusal=Status.BAD_INPUT)
    for name, tampering in trio.first.ready.tamperings.items():
        question, how = trio.questions.raw(), f" with {name} altered"
        yield from trio.compare(question, how, tampering=name, refusal=tampering.refusal)
    # An error must come through every padding as it is.
    for question in _padded(trio, replica):
        plan, how = aborts.without_end(1, 0, 1), " whose transaction 2 always aborts"
        yield from trio.compare(question, how, plan, refusal=Status.ABORTED)
        name = "the sealed state"
        yield from trio.compare(
            question, f" with {name} altered", tampering=name, refusal=Status.TAMPERED
        )
    yield from trio.compare(trio.questions.raw(), " after the refusals")
    yield from blinding(trio, replica)
    for part in ("dp", "dq", "qinv"):
        faulty = Trio(replica, key, OTHER_SPLITS, tally, faulty=part)
        how = f" with a wrong {part}"
        for question in (
            faulty.questions.raw(),
            *(_padded(faulty, replica) if part == "dp" else ()),
        ):
            yield from faulty.compare(question, how, refusal=Status.FAULT)


def _padded(trio: Trio, replica: Replica) -> list[Question]:
    ask = trio.questions
    return [ask.signature(), ask.pss(), ask.pkcs1(), ask.oaep()] if replica.runs_whole_core else []


def _key(replica: Replica, bits: int, shape: Shape = USUAL) -> RSAPrivateKey:
    return replica.setup.keys.source.rsa("lab", bits, shape)


def _variety(replica: Replica, tally: Tally) -> Observations:
    """Every shape of key, and every kind of request, hash and padding, with the smallest keys."""
    bits = KEY_SIZES[0]
    trio = Trio(replica, _key(replica, bits), OTHER_SPLITS, tally, replica.runs_whole_core)
    yield from blinding(trio, replica)
    for question in trio.questions.extremes():
        yield from trio.compare(question)
    if not replica.runs_whole_core:
        for name, shape in UNUSUAL.items():
            alone = Trio(replica, _key(replica, bits, shape), OTHER_SPLITS, tally)
            yield from alone.compare(alone.questions.raw(), f" on the key {name}")
        return
    for name in UNUSUAL:
        asked = trio.questions_for(name)
        for question in (asked.raw(), asked.signature(), asked.pss(), asked.pkcs1(), asked.oaep()):
            yield from trio.compare(question, f" on the key {name}")
    for question in (*trio.questions.every_hash(), *trio.questions.malformed()):
        yield from trio.compare(question)
    for name, key in trio.first.keys.items():
        question = trio.questions_for(name).public_key()
        accepts = partial(question.accepts, key)
        yield from trio.compare_public(question.request(), question.title, accepts)
    for kind in (Request.LIST_KEYS, Request.STATISTICS):
        title = f"the request {kind.name}"
        yield from trio.compare_public(pack_request(kind), title, lambda r: r[1] == Status.OK)


def _paddings(trio: Trio) -> Observations:
    questions = trio.questions
    yield from trio.compare(questions.signature())
    yield from trio.compare(questions.pss())
    yield from trio.compare(pkcs1 := questions.pkcs1())
    valid_pkcs1 = trio.recording
    yield from trio.compare(questions.oaep())
    valid_oaep = trio.recording
    for other in questions.other_pkcs1():
        answered = trio.record_first(other, shown=trio.first.expected(pkcs1))
        yield Checked(TRACES, differing_trace(valid_pkcs1, answered, PADDING))
        yield Checked(TRACES, differing_divisions(valid_pkcs1, answered, PADDING))
    # The reply says whether the padding was valid, but nothing may say why it was not.
    first, *rest = map(trio.record_first, questions.wrong_oaep())
    decoded = _end_of(trio.first.sandbox.program, "pudica_decode_oaep", valid_oaep)
    yield Checked(TRACES, differing_trace(valid_oaep, first, PADDING, decoded))
    for refused in rest:
        yield Checked(TRACES, differing_trace(first, refused, PADDING))


def _end_of(program: Program, function: str, recording: Recording) -> int | None:
    start = program.address_of(function) % (1 << KIND_SHIFT)
    code = range(start, start + program.symbols[function].size)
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
            trio = Trio(replica, _key(replica, bits), replica.splits, tally)
            question = trio.questions.pkcs1() if replica.runs_whole_core else trio.questions.raw()
            yield from trio.compare(question, f" at {bits} bits")
        lines, fullest = trio.first.model.most_lines, trio.first.model.fullest_set
        sizes: Row = {"lines": lines, "bytes": lines * LINE, "fullest_set": fullest}
        rows.append({"bits": bits, "splits": replica.splits, **sizes})


ATTACK = Sweep()
