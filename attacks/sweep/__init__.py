"""Looks after every instruction of an operation, where the Mimosa paper sampled once a second.

Three copies of the compiled code answer the same requests with the same randomness and aborts: one
with the lab's keys, one with another RSA key, and one with another master key. Whatever is visible
in them must be the same, and so must their branches and addresses. All of it is done on each of the
core's back ends, and the traces must show that each of their kernels ran.

It passes if the three differ only in the ranges that the target declares, and no visible value is
part of a secret. It fails on such a difference or value, on a wrong result, on declared ciphertext
that is none, on a transaction that can never commit, on a missing refusal, on a protection key left
open, and on weak blinding or a weak check of the result. Its controls are the build without
transactions, which both the comparison and the search must catch, and the build without the wipe,
which the comparison must. Its control for the traces is a run with aborts, whose branches must
differ.
"""

from collections.abc import Iterator
from functools import partial

from pudica.attacks.base import Attack, Checked, Observations, Scene
from pudica.attacks.sweep.arithmetic import BLINDING, RESULT_CHECK, blinding, result_check
from pudica.attacks.sweep.coverage import Coverage
from pudica.attacks.sweep.differential import (
    CIPHERTEXT,
    COMMITS,
    COMPARED,
    OTHER_SPLITS,
    REFUSALS,
    SEARCHED,
    TRACES,
    DifferentialRun,
    Subject,
)
from pudica.attacks.sweep.sizes import larger_kernels, sizes, write_set_table
from pudica.attacks.sweep.splits import adapting, falling_splits, many_splits, rising_splits
from pudica.targets.base import Capability
from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.keysource import UNUSUAL
from pudica.targets.protocol.client import Request, Status, pack_request
from pudica.targets.replica import aborts
from pudica.targets.replica.base import Replica
from pudica.targets.replica.program import LoadedProgram
from pudica.targets.replica.requests import KnownRequest
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError
from pudica.validators.traces.dependence import (
    PADDING,
    differing_divisions,
    differing_trace,
    first_divergence,
)
from pudica.validators.traces.recording import KIND_SHIFT, Recording

MAX_GIVE_UPS = 8


class Sweep(Attack):
    """Compares three instances in the model, over requests, keys, errors, aborts and splits."""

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
        coverage = Coverage(scene, replica)
        exempt: list[Row] = []
        write_sets: list[Row] = []
        table = Table("exempt", "Exempt from the comparison", exempt)
        scene.tables[:0] = [table, write_set_table(write_sets)]
        subjects = [Subject(replica, each, coverage) for each in replica.back_ends]
        # The back ends take turns, so that a flaw in the last is found as soon as one in the first.
        for stages in zip(*(_stages(each, exempt, write_sets) for each in subjects), strict=True):
            for stage in stages:
                yield from stage
        coverage.conclude()


def _stages(subject: Subject, exempt: list[Row], write_sets: list[Row]) -> Iterator[Observations]:
    """Yield the parts of the sweep of one back end. Each must end before the next is asked for."""
    replica = subject.replica
    key = next(iter(replica.setup.keys.private.values()))
    if is_portable := subject.back_end is BackEnd.PORTABLE:
        key = (
            subject.key()
        )  # it shares all but its two loops with ADX, and takes four times as long
    differential = DifferentialRun(subject, key, replica.splits)
    exempt[:] = [
        {"range": each.name, "holds": each.content, "bytes": each.size}
        for each in differential.first.ready.declared
    ]
    yield differential.compare(differential.requests.raw())
    yield _aborts(differential, subject.coverage.scene)
    adapted = adapting(subject) if replica.adapts_splits and not is_portable else None
    yield rising_splits(adapted) if adapted else _nothing()
    yield _errors(subject)
    yield _probe(subject)
    yield larger_kernels(subject)
    yield _variety(subject)
    if replica.runs_whole_core:
        yield _paddings(differential)
    yield result_check(subject)
    yield _nothing() if is_portable else many_splits(subject)
    yield sizes(subject, differential, write_sets)
    del differential
    yield falling_splits(adapted) if adapted else _nothing()


def _nothing() -> Observations:
    yield from ()


def _aborts(differential: DifferentialRun, scene: Scene) -> Observations:
    """Abort the transactions of an operation like the one that was last compared."""
    if not (lengths := differential.run.lengths):
        raise PudicaError("the operation ran without a transaction")
    plain = differential.recording
    plan = aborts.every_cause(lengths, scene.randomness)
    yield from differential.compare(
        differential.requests.raw(), " with aborts of every cause", plan
    )
    # The control of the traces: these two runs took different branches.
    if first_divergence(plain.trace, differential.recording.trace) is None:
        raise PudicaError("the traces do not show the retries, so they would miss a branch")
    count = max(min(len(lengths), MAX_GIVE_UPS), len(aborts.STATUSES))
    for number in range(count):
        at = number * (len(lengths) - 1) // (count - 1)
        plan = aborts.without_end(at, aborts.STATUSES[number % len(aborts.STATUSES)], lengths[at])
        how = f" whose transaction {at + 1} always aborts"
        yield from differential.compare(
            differential.requests.raw(), how, plan, refusal=Status.ABORTED
        )


def _errors(subject: Subject) -> Observations:
    """Compare the paths that end in an error, with the smallest key."""
    replica, key = subject.replica, subject.key()
    differential = DifferentialRun(subject, key, OTHER_SPLITS)
    yield from differential.compare(differential.requests.raw())
    if replica.runs_whole_core:
        yield from differential.compare(differential.requests.too_large(), refusal=Status.BAD_INPUT)
    for name, tampering in differential.first.ready.tamperings.items():
        request, how = differential.requests.raw(), f" with {name} altered"
        yield from differential.compare(request, how, tampering=name, refusal=tampering.refusal)
    # An error must come through every padding as it is.
    for request in _padded(differential, replica):
        plan, how = aborts.without_end(1, 0, 1), " whose transaction 2 always aborts"
        yield from differential.compare(request, how, plan, refusal=Status.ABORTED)
        name = "the sealed state"
        yield from differential.compare(
            request, f" with {name} altered", tampering=name, refusal=Status.TAMPERED
        )
    yield from differential.compare(differential.requests.raw(), " after the refusals")
    yield from blinding(differential, replica)
    for part in ("dp", "dq", "qinv"):
        faulty = DifferentialRun(subject, key, OTHER_SPLITS, faulty=part)
        how = f" with a wrong {part}"
        for request in (
            faulty.requests.raw(),
            *(_padded(faulty, replica) if part == "dp" else ()),
        ):
            yield from faulty.compare(request, how, refusal=Status.FAULT)


def _padded(differential: DifferentialRun, replica: Replica) -> list[KnownRequest]:
    ask = differential.requests
    return [ask.signature(), ask.pss(), ask.pkcs1(), ask.oaep()] if replica.runs_whole_core else []


def _variety(subject: Subject) -> Observations:
    """Compare every shape of key and kind of request, hash and padding, with the smallest keys."""
    replica = subject.replica
    differential = DifferentialRun(subject, subject.key(), OTHER_SPLITS, replica.runs_whole_core)
    for request in differential.requests.extremes():
        yield from differential.compare(request)
    if not replica.runs_whole_core:
        for name, shape in UNUSUAL.items():
            alone = DifferentialRun(subject, subject.key(shape=shape), OTHER_SPLITS)
            yield from alone.compare(alone.requests.raw(), f" on the key {name}")
        return
    for name in UNUSUAL:
        asked = differential.requests_for(name)
        for request in (asked.raw(), asked.signature(), asked.pss(), asked.pkcs1(), asked.oaep()):
            yield from differential.compare(request, f" on the key {name}")
    for request in (*differential.requests.every_hash(), *differential.requests.malformed()):
        yield from differential.compare(request)
    for name, key in differential.first.keys.items():
        request = differential.requests_for(name).public_key()
        accepts = partial(request.accepts, key)
        yield from differential.compare_public(request.packed(), request.title, accepts)
    for kind in (Request.LIST_KEYS, Request.STATISTICS):
        title = f"the request {kind.name}"
        yield from differential.compare_public(
            pack_request(kind), title, lambda r: r[1] == Status.OK
        )


def _paddings(differential: DifferentialRun) -> Observations:
    requests = differential.requests
    yield from differential.compare(requests.signature())
    yield from differential.compare(requests.pss())
    yield from differential.compare(pkcs1 := requests.pkcs1())
    valid_pkcs1 = differential.recording
    yield from differential.compare(requests.oaep())
    valid_oaep = differential.recording
    for other in requests.other_pkcs1():
        answered = differential.record_first(other, shown=differential.first.expected(pkcs1))
        yield Checked(TRACES, differing_trace(valid_pkcs1, answered, PADDING))
        yield Checked(TRACES, differing_divisions(valid_pkcs1, answered, PADDING))
    # The reply says whether the padding was valid, but nothing may say why it was not.
    first, *rest = map(differential.record_first, requests.wrong_oaep())
    decoded = _end_of(differential.first.sandbox.program, "pudica_decode_oaep", valid_oaep)
    yield Checked(TRACES, differing_trace(valid_oaep, first, PADDING, decoded))
    for refused in rest:
        yield Checked(TRACES, differing_trace(first, refused, PADDING))


def _end_of(program: LoadedProgram, function: str, recording: Recording) -> int | None:
    start = program.address_of(function) % (1 << KIND_SHIFT)
    code = range(start, start + program.symbols[function].size)
    trace = recording.trace
    return next((at + 1 for at in reversed(range(len(trace))) if trace[at] in code), None)


def _probe(subject: Subject) -> Observations:
    """Compare what a start leaves that tries the fastest back end, and keeps it or falls back."""
    if subject.replica.probes_at_start and subject.back_end in subject.replica.back_ends[:2]:
        differential = DifferentialRun(subject, subject.key(), OTHER_SPLITS, probing=True)
        yield from differential.compare(differential.requests.raw(), " after the start-up's probe")


ATTACK = Sweep()
