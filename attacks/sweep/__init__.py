"""Looks after every instruction of an operation, where the Mimosa paper sampled once a second.

Three copies of the compiled code answer the same requests with the same randomness and aborts: one
with the lab's keys, one with another RSA key, and one with another master key. Whatever is visible
in them must be the same, and so must their branches and addresses.

It passes if the three differ only in the ranges that the target declares, and no visible value is
part of a secret. It fails on such a difference or value, on a wrong result, on declared ciphertext
that is none, on a transaction that can never commit, on a missing refusal, on a protection key left
open, and on weak blinding or a weak check of the result. Its controls are the build without
transactions, which both the comparison and the search must catch, and the build without the wipe,
which the comparison must. Its control for the traces is a run with aborts, whose branches must
differ.
"""

from functools import partial

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from pudica.attacks.base import Attack, Checked, Observations, Scene
from pudica.attacks.sweep.arithmetic import BLINDING, RESULT_CHECK, blinding, result_check
from pudica.attacks.sweep.differential import (
    CIPHERTEXT,
    COMMITS,
    COMPARED,
    REFUSALS,
    SEARCHED,
    TRACES,
    Coverage,
    DifferentialRun,
)
from pudica.attacks.sweep.splits import adapted_splits, many_splits
from pudica.targets.base import Capability
from pudica.targets.keys.keysource import UNUSUAL, USUAL, Shape
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.model.hooks import L1_WAYS
from pudica.targets.model.pages import LINE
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
OTHER_SPLITS = 5  # uneven, and with state to seal even where the default is 1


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
        key, coverage = next(iter(replica.setup.keys.private.values())), Coverage(scene)
        differential = DifferentialRun(replica, key, replica.splits, coverage)
        rows: list[Row] = [
            {"range": each.name, "holds": each.content, "bytes": each.size}
            for each in differential.first.ready.declared
        ]
        scene.tables.append(Table("exempt", "Exempt from the comparison", rows))
        yield from _aborts(differential, scene)
        yield from _errors(replica, coverage)
        yield from _variety(replica, coverage)
        yield from _paddings(differential) if replica.runs_whole_core else ()
        yield from result_check(replica, coverage, OTHER_SPLITS)
        yield from _sizes(differential, replica, coverage)
        yield from many_splits(replica, coverage) if replica.runs_whole_core else ()
        yield from adapted_splits(replica, coverage) if replica.adapts_splits else ()


def _aborts(differential: DifferentialRun, scene: Scene) -> Observations:
    yield from differential.compare(differential.requests.raw())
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


def _errors(replica: Replica, coverage: Coverage) -> Observations:
    """Compare the paths that end in an error, with the smallest key and without ADX.

    The keys with a wrong dp, dq or qinv run on the usual arithmetic.
    """
    key = _key(replica, KEY_SIZES[0])
    differential = DifferentialRun(replica, key, OTHER_SPLITS, coverage, portable=True)
    yield from differential.compare(differential.requests.raw(), " without ADX")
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
        faulty = DifferentialRun(replica, key, OTHER_SPLITS, coverage, faulty=part)
        how = f" with a wrong {part}"
        for request in (
            faulty.requests.raw(),
            *(_padded(faulty, replica) if part == "dp" else ()),
        ):
            yield from faulty.compare(request, how, refusal=Status.FAULT)


def _padded(differential: DifferentialRun, replica: Replica) -> list[KnownRequest]:
    ask = differential.requests
    return [ask.signature(), ask.pss(), ask.pkcs1(), ask.oaep()] if replica.runs_whole_core else []


def _key(replica: Replica, bits: int, shape: Shape = USUAL) -> RSAPrivateKey:
    return replica.setup.keys.source.rsa("lab", bits, shape)


def _variety(replica: Replica, coverage: Coverage) -> Observations:
    """Compare every shape of key and kind of request, hash and padding, with the smallest keys."""
    bits = KEY_SIZES[0]
    differential = DifferentialRun(
        replica, _key(replica, bits), OTHER_SPLITS, coverage, replica.runs_whole_core
    )
    yield from blinding(differential, replica)
    for request in differential.requests.extremes():
        yield from differential.compare(request)
    if not replica.runs_whole_core:
        for name, shape in UNUSUAL.items():
            alone = DifferentialRun(replica, _key(replica, bits, shape), OTHER_SPLITS, coverage)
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


def _sizes(swept: DifferentialRun, replica: Replica, coverage: Coverage) -> Observations:
    """Compare one operation for each other size of key, and put the write sets in a table.

    It is the operation with the deepest stack, if the target has that one.
    """
    rows: list[Row] = []
    note = f"The largest of any transaction. A cache set holds {L1_WAYS} lines."
    coverage.scene.tables.append(Table("write_sets", "Write sets", rows, note))
    for bits in KEY_SIZES:
        differential = swept
        if bits != swept.first.key.key_size:
            differential = DifferentialRun(replica, _key(replica, bits), replica.splits, coverage)
            request = (
                differential.requests.pkcs1()
                if replica.runs_whole_core
                else differential.requests.raw()
            )
            yield from differential.compare(request, f" at {bits} bits")
        lines, fullest = differential.first.model.most_lines, differential.first.model.fullest_set
        sizes: Row = {"lines": lines, "bytes": lines * LINE, "fullest_set": fullest}
        rows.append({"bits": bits, "splits": replica.splits, **sizes})


ATTACK = Sweep()
