"""A writer of data changes each word that a transaction reads, before each transaction in turn,
and likewise each word of static data that the code around the transactions reads. It does so on
each of the core's back ends; the word that chooses one is among them.

It passes if every answer is the right result or an error, and nothing that can be observed differs
between two copies with other keys. It fails on a wrong result, on such a difference, on a nonce
that the writer can have used twice, on a writable pointer to what must be trusted, and on a
protection key left open. Its control is a build that trusts its pointers, so that one of them can
be aimed into the workspace. The build without the wipe must also differ in its visible state.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from pudica.attacks.base import Attack, Checked, Observations, Scene
from pudica.attacks.tamper.changes import Change, Changes
from pudica.targets.base import Capability
from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.keysource import Shape
from pudica.targets.keys.wrapping import KEY_SIZES
from pudica.targets.model.footprint import marked_words
from pudica.targets.replica.base import Replica
from pudica.targets.replica.boundaries import Boundary, SteppedInstance, Trial
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.kernels import KernelLog
from pudica.targets.replica.requests import KEY_ID, KnownRequest, KnownRequests
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem

STATE, ANSWERS = "the visible state after a change", "the answers after a change"
INPUTS = "the words that transactions read"
BITS, SPLITS = KEY_SIZES[0], 3
# A block that starts with BETWEEN is above both moduli and the low key's primes, and below the high
# key's primes. So a comparison with a prime in place of the modulus cannot go unseen by chance.
LOW, HIGH, BETWEEN = Shape(leading=(0xC0, 0xB8)), Shape(leading=(0xE8, 0xE0)), b"\xd0"
# The moduli differ in public. No change to a block below this puts it between them.
BELOW = 1 << BITS - 1
OTHER_KEY = "other"


class Tamper(Attack):
    """Makes the same changes in two instances with different keys, and compares what follows."""

    name = "tamper"
    order = 85
    needs = frozenset({Capability.REPLICA, Capability.BOUNDARIES})
    aims = (STATE, ANSWERS, INPUTS)
    proofs = (STATE, ANSWERS)
    limits = f"one change at a time, at {BITS} bits, in the model; not control flow or page tables"
    needs_clients = False
    only_in_model = True
    slow = True

    def run(self, scene: Scene) -> Observations:
        replica = scene.service_as(Replica)  # type: ignore[type-abstract]
        tally = _Tally(scene)
        # The runtime of `pudica cc` checks its inputs before the example's arithmetic is reached.
        back_ends = replica.back_ends if replica.runs_whole_core else replica.back_ends[:1]
        for back_end in back_ends:
            pair = _Pair(replica, back_end, tally)
            yield from _attack(pair, replica, scene)
            if tally.breached:
                return
            pair.kernels.require(every_kernel=False)
        names = [each.value for each in back_ends]
        extent = f"{scene.figures['extent']}, on the back ends {', '.join(names)}"
        scene.figures |= {"back_ends": names, "extent": extent}


def _attack(pair: "_Pair", replica: Replica, scene: Scene) -> Observations:
    requests = KnownRequests(scene.randomness, *pair.keys(KEY_ID), below=BELOW)
    # These leave earlier values behind, such as the pointer to another key.
    pair.survey(requests.raw())
    if replica.runs_whole_core:
        others = pair.keys(OTHER_KEY)
        pair.survey(KnownRequests(scene.randomness, *others, key_id=OTHER_KEY, below=BELOW).raw())
        yield from pair.attack(requests.too_large(BETWEEN))
    yield from pair.attack(requests.raw())
    yield from pair.attack_outside(requests.raw())
    if replica.runs_whole_core:
        # These differ from the raw operation only in what the first transaction is given.
        yield from pair.attack(requests.pkcs1(), briefly=True)
        yield from pair.attack(requests.signature(), briefly=True)


class _Tally:
    """What has been tried and found so far, on all back ends."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.counts: Counter[str] = Counter()
        self.rows: list[Row] = []
        self.breached: set[str] = set()  # aims
        note = (
            "Words that are read from writable memory, in the transaction or outside, after it; "
            "transaction 0 is the start of the request. Each word gets several changes."
        )
        scene.tables.append(Table("tampered", "Words tried", self.rows, note))


class _Pair:
    """Two copies of the target that share no secret, and get the same changes."""

    def __init__(self, replica: Replica, back_end: BackEnd, tally: _Tally) -> None:
        source, master = replica.setup.keys.source, replica.setup.keys.unlocked.master
        masters = master, source.token("other master", len(master))
        self._instances = [
            Instance(
                replica,
                source.rsa("lab", BITS, shape),
                its_master,
                replica.setup.splits or SPLITS,
                back_end=back_end,
                other_keys={OTHER_KEY: source.rsa(OTHER_KEY, BITS, shape)},
            )
            for shape, its_master in zip((LOW, HIGH), masters, strict=True)
        ]
        self._stepped = [SteppedInstance(instance) for instance in self._instances]
        self._earlier: list[list[Boundary]] = [[], []]
        self._plaintexts: dict[tuple[bytes, bytes], int] = {}  # hashed, by key and nonce
        self._replica, self._back_end = replica, back_end
        self._scene, self._names = tally.scene, self._instances[0].sandbox.names
        self._counts, self._rows, self._breached = tally.counts, tally.rows, tally.breached
        self.kernels = KernelLog(replica.program, back_end)

    def keys(self, key_id: str) -> list[RSAPrivateKey]:
        return [instance.keys[key_id] for instance in self._instances]

    def survey(self, request: KnownRequest) -> None:
        for stepped, earlier in zip(self._stepped, self._earlier, strict=True):
            if not stepped.survey(request):
                self._scene.load.wrong += 1
                raise PudicaError(f"{request.title} was answered wrongly, with nothing changed")
            earlier += stepped.boundaries
            self.kernels.add(stepped.surveyed_trace())
        if len({len(stepped.boundaries) for stepped in self._stepped} - {0}) != 1:
            raise PudicaError(f"{request.title} took no transaction, or not as many in both copies")

    def attack(self, request: KnownRequest, briefly: bool = False) -> Observations:
        """Try every change to the words that each transaction of the request reads.

        `briefly` changes only values, and only before the first transaction.
        """
        if self._breached:
            return
        self.survey(request)
        count = len(self._stepped[0].boundaries)
        for number in range(1 if briefly else count):
            if self._breached:
                return
            earlier = [each[: len(each) - count + number + 1] for each in self._earlier]
            changes, boundaries = Changes(self._instances[0], earlier), [e[-1] for e in earlier]
            when = f"before transaction {number + 1} of {self._title(request)}"
            if not changes.words:
                raise PudicaError(f"no read of writable memory was seen {when}")
            row = self._new_row(request, number + 1, "inside", changes)
            yield from self._try(changes.of_values() if briefly else changes, boundaries, row, when)
            if not self._is_settled():
                yield self._checked(INPUTS, list(self._double_reads(boundaries[0], when)))

    def attack_outside(self, request: KnownRequest) -> Observations:
        """Change the words that decide whether a transaction begins, and what follows it."""
        if self._breached:
            return
        self.survey(request)
        words_before = self._counts["words"]
        for number, stretches in enumerate(zip(*(s.stretches for s in self._stepped), strict=True)):
            when = f"before transaction {number} of" if number else "at the start of"
            histories = [[*each, now] for each, now in zip(self._earlier, stretches, strict=True)]
            changes = Changes(self._instances[0], histories)
            row = self._new_row(request, number, "outside", changes)
            yield from self._try(
                changes.of_values(), stretches, row, f"{when} {self._title(request)}"
            )
            if self._breached:
                return
        if self._counts["words"] == words_before:
            raise PudicaError("no read of static data was seen outside the transactions")

    def _title(self, request: KnownRequest) -> str:
        return f"{request.title}, on the {self._back_end} back end"

    def _new_row(self, request: KnownRequest, number: int, read: str, changes: Changes) -> Row:
        row: Row = {"back_end": self._back_end.value, "request": request.title}
        row |= {"transaction": number, "read": read}
        self._rows.append(row := row | {"words": len(changes.words), "changes": 0})
        self._counts["words"] += len(changes.words)
        return row

    def _try(
        self, changes: Iterable[Change], boundaries: Sequence[Boundary], row: Row, when: str
    ) -> Observations:
        copies = list(zip(self._stepped, boundaries, strict=True))
        trials = [stepped.run(at, None) for stepped, at in copies]
        yield from self._judge(trials, lambda: "nothing is changed", when)
        if self._breached:
            return  # every change would show the same
        for tried, change in enumerate(changes, 1):
            trials = [stepped.run(at, change.made_for(n)) for n, (stepped, at) in enumerate(copies)]
            row["changes"] = tried
            self._count_change()
            yield from self._judge(trials, change.describe, when)
            if self._is_settled():
                return

    def _is_settled(self) -> bool:
        return self._breached >= {STATE, ANSWERS}

    def _checked(self, aim: str, findings: list[Finding]) -> Checked:
        """Return the check of an aim. Its first findings settle it, so later ones are dropped."""
        is_new = bool(findings) and aim not in self._breached
        self._breached |= {aim} if findings else set()
        return Checked(aim, findings if is_new else [])

    def _count_change(self) -> None:
        self._counts["changes"] += 1
        self._scene.load.verified += len(self._stepped)
        extent = f"tried {self._counts['words']:,} words, with {self._counts['changes']:,} changes"
        self._scene.figures |= {**self._counts, "extent": extent}

    def _double_reads(self, boundary: Boundary, when: str) -> Iterator[Finding]:
        base = self._replica.program.base
        for offset in marked_words(boundary.read_again)[:1] if self._replica.reads_once else ():
            word = self._names.place(base + offset)
            place = replace(word, label=f"{word}, written {when}")
            part = "a word is read twice, and without transactions can change in between"
            yield Finding("key", "model", 0, 8, part=part, problem=Problem.FORGERY).at(place)

    def _judge(self, trials: list[Trial], what: Callable[[], str], when: str) -> Observations:
        def found(flaw: str, problem: Problem) -> list[Finding]:
            if not flaw:
                return []
            return [
                Finding("key", "comparison", 0, 0, f"{what()} {when}", part=flaw, problem=problem)
            ]

        yield self._checked(STATE, found(self._differing(*trials), Problem.DEPENDENCE))
        yield self._checked(STATE, found(self._sealing_flaw(*trials), Problem.CIPHERTEXT))
        if any(trial.leaves_vault_open for trial in trials):
            flaw = "the protection key stays open, so an over-read gets the master key"
            yield self._checked(STATE, found(flaw, Problem.ACCESS))
        is_wrong = any(trial.is_wrong for trial in trials)
        flaw = "the answer is neither the right result nor an error" if is_wrong else ""
        if any(trial.is_hijacked for trial in trials):
            flaw = "a writer of data can replace a transaction's code, constants or master key"
        yield self._checked(ANSWERS, found(flaw, Problem.FORGERY))

    def _differing(self, one: Trial, other: Trial) -> str:
        for ours, theirs in zip(one.views, other.views, strict=False):
            if ours.words != theirs.words:
                address = min(at for at, _ in ours.words.items() ^ theirs.words.items())
                return f"{self._names.place(address)} depends on the keys"
            for name, value in ours.registers.items():
                if value != theirs.registers[name] and not name.startswith("dr"):
                    return f"register {name.upper()} depends on the keys"
            if ours.blocks != theirs.blocks:
                return "a transaction's time depends on the keys"
        return "" if len(one.views) == len(other.views) else "the commits depend on the keys"

    def _sealing_flaw(self, one: Trial, other: Trial) -> str:
        if {seal.key for seal in one.seals} & {seal.key for seal in other.seals}:
            return "a sealing key does not depend on the master key"
        for seal in (*one.seals, *other.seals):
            content = hash((seal.plain, seal.associated))
            if self._plaintexts.setdefault((seal.key, seal.nonce), content) != content:
                return "a nonce is used twice under one key"
        return ""


ATTACK = Tamper()
