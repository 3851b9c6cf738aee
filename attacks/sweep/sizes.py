"""Every size of key, for which the IFMA back end has kernels of its own, and the write sets."""

from pudica.attacks.base import Observations
from pudica.attacks.sweep.arithmetic import secret_blinding
from pudica.attacks.sweep.differential import OTHER_SPLITS, DifferentialRun, Subject
from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.keysource import key_from_primes
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.model.hooks import L1_WAYS
from pudica.targets.model.pages import LINE
from pudica.targets.model.transaction import ModelSettings
from pudica.targets.replica.requests import KnownRequest, KnownRequests
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError


def write_set_table(rows: list[Row]) -> Table:
    """Return the table that `sizes` fills."""
    note = f"The largest of any transaction. A cache set holds {L1_WAYS} lines."
    return Table("write_sets", "Write sets", rows, note)


def sizes(subject: Subject, swept: DifferentialRun, rows: list[Row]) -> Observations:
    """Compare an operation for each size of key other than the swept one, and add the write sets.

    The blinding is checked at each. A size beyond the subject's `most_bits` is only run.
    """
    splits = subject.replica.splits
    for bits in KEY_SIZES:
        if bits == swept.first.key.key_size:
            yield from secret_blinding(swept, subject.replica)
            model = swept.first.model
        elif bits > subject.most_bits:
            model = _run_alone(subject, bits)
        else:
            differential = DifferentialRun(subject, subject.key(bits), splits)
            yield from differential.compare(
                _deepest(subject, differential.requests), f" at {bits} bits"
            )
            yield from secret_blinding(differential, subject.replica)
            model = differential.first.model
        row: Row = {"back_end": subject.back_end.value, "bits": bits, "splits": splits}
        row |= {"lines": model.most_lines, "bytes": model.most_lines * LINE}
        rows.append(row | {"fullest_set": model.fullest_set})


def larger_kernels(subject: Subject) -> Observations:
    """Compare IFMA's larger kernels, and the state that they seal, with either prime the larger."""
    for bits in KEY_SIZES[1:] if subject.back_end is BackEnd.IFMA else ():
        numbers = subject.key(bits).private_numbers()
        key = key_from_primes(*sorted((numbers.p, numbers.q)))  # in the other key, p is the larger
        differential = DifferentialRun(subject, key, OTHER_SPLITS)
        yield from differential.compare(differential.requests.raw(), f" at {bits} bits with p < q")
        yield from secret_blinding(differential, subject.replica)


def _deepest(subject: Subject, requests: KnownRequests) -> KnownRequest:
    """Return the request that takes the most stack."""
    return requests.pkcs1() if subject.replica.runs_whole_core else requests.raw()


def _run_alone(subject: Subject, bits: int) -> ModelSettings:
    key, scene = subject.key(bits), subject.coverage.scene
    instance = subject.instance(key, subject.replica.splits, track_writes=True)
    exchange = instance.ask(_deepest(subject, KnownRequests(scene.randomness, key)))
    if exchange.own_abort:
        raise PudicaError(f"at {bits} bits, a transaction can never commit ({exchange.own_abort})")
    scene.load.wrong += not exchange.is_right
    return instance.model
