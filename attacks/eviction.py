"""Cache loads and aborts try to make the service leak, err or go unprotected (Mimosa VI-B).

They may slow it down or starve it, as long as it recovers. It must also recover by itself when its
pages are taken away, which no transaction can fault back in. The run times it separately.

It passes if aborts were induced, the service recovered from them and from absent pages, and no
capture holds a secret. It fails on key bytes, on a wrong result, on an operation that goes on
without its transactions, and on a transaction that can never commit once its pages are gone.
Its control is the build without transactions, which must leak its workspace under load; under the
model, so must the build without the wipe.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

from pudica.attacks.base import Attack, Checked, Observations, Scene, Taken
from pudica.attacks.polling import POLLS, poll_workspaces
from pudica.targets.base import Capability, LiveService, Service
from pudica.targets.host.cache_loads import CacheLoad, place, running
from pudica.targets.host.machine import BackEnd
from pudica.targets.protocol.client import Statistics
from pudica.targets.replica.absent_pages import AbsentPages
from pudica.targets.replica.base import Replica
from pudica.targets.replica.disturbance import AbortSimulation, Cause
from pudica.targets.replica.instance import Instance
from pudica.targets.replica.requests import KnownRequests
from pudica.validators.capture import MemoryCapture
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding, Problem

WORKSPACE, ABORTS, RECOVERY = "the workspace under load", "induced aborts", "a recovery"
SEEDED, PAGES = "memory after seeded aborts", "a recovery from absent pages"
CLIENTS, LOAD_SECONDS = 2, 1.0
ABORT_RATE_UNDER_LOAD = 0.5  # in the model, which no real load can reach
SPLITS, RATES, OPERATIONS = (1, 128, 256), (0.1, 1.0, 10.0), 3
SPLITS_WITHOUT_PAGES, KEYS_WITHOUT_PAGES = 4, 6  # the keys fill several pages


class Eviction(Attack):
    """Polls the workspaces beside each cache load, then tries absent pages and seeded aborts."""

    name = "eviction"
    order = 90
    needs = frozenset({Capability.RSA_CORE})
    aims = (WORKSPACE, ABORTS, RECOVERY, PAGES, SEEDED)
    proofs = (WORKSPACE,)
    limits = (
        "not availability: a neighbour can starve the service; absent pages and seeded aborts "
        "are modelled on every machine, at chosen rates"
    )
    needs_clients = False
    slow = True
    loads = tuple(CacheLoad)

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(LiveService)  # type: ignore[type-abstract]
        service.pin_to(place(CacheLoad.SAME_SET).service)
        before = _statistics(service)
        for load in self.loads:
            aborting = _aborting(service, ABORT_RATE_UNDER_LOAD)
            with running(load), scene.load.clients(CLIENTS, scene.stall_seconds), aborting:
                taken = _poll(service, scene, f"polls beside the {load} load")
            yield taken
        if _aborts(_statistics(service)) == _aborts(before):
            return
        # Where the model runs the transactions, it can also abort every one of them.
        unaborted, is_modelled = scene.load.verified, service.aborts.commits > 0
        with _aborting(service, 1.0), service.connect() as client:
            scene.load.ask_once(client)
        if is_modelled and scene.load.verified > unaborted:
            yield Checked(ABORTS, _fallback(True, "when every transaction aborts"))
        answered, commits = scene.load.verified, _statistics(service).commits - before.commits
        scene.figures["aborts_under_load"] = _aborts(_statistics(service)) - _aborts(before)

        with scene.also(Capability.REPLICA) as replica:
            if not isinstance(replica, Replica):
                raise PudicaError("the target has no replica")
            yield Checked(ABORTS, _fallback(commits < answered * replica.splits, "under load"))
            with scene.load.clients(CLIENTS, scene.stall_seconds):
                scene.wait_for(max(scene.operations, answered + CLIENTS + 1))
                yield Taken(RECOVERY, _poll(service, scene, "polls after the loads").capture)
            scene.figures["extent"] = "absent pages and seeded aborts were tried in the model"
            yield Checked(PAGES, _without_pages(replica, scene))
            yield from _seeded(replica, scene)


def _statistics(service: Service) -> Statistics:
    with service.connect() as client:
        return client.statistics()


def _aborts(counted: Statistics) -> int:
    return counted.conflict_aborts + counted.capacity_aborts + counted.other_aborts


@contextmanager
def _aborting(service: LiveService, rate: float) -> Iterator[None]:
    usual, service.aborts.abort_rate = service.aborts.abort_rate, rate
    try:
        yield
    finally:
        service.aborts.abort_rate = usual


def _poll(service: LiveService, scene: Scene, name: str) -> Taken:
    capture = MemoryCapture(name)
    was_hit = poll_workspaces(service, capture, scene.randomness, 2 * LOAD_SECONDS / POLLS)
    return Taken(WORKSPACE, capture, was_hit)


def _fallback(happened: bool, when: str) -> list[Finding]:
    part, where = "an operation went on without its transactions", f"too few commits {when}"
    found = Finding("key", "counts", 0, 0, where, part=part, problem=Problem.FALLBACK)
    return [found] if happened else []


def _without_pages(replica: Replica, scene: Scene) -> list[Finding]:
    """Take every page away before each transaction, and report the first that never came back.

    Each back end has its own code, constants and part of the workspace.
    """
    aborts = 0
    for back_end in replica.back_ends:
        pages = _starve(replica, scene, back_end)
        if page := pages.starved_of():
            part = "a transaction can never commit once its pages were taken away"
            return [Finding("key", "model", 0, 0, part=part, problem=Problem.ABORT).at(page)]
        aborts += pages.aborts
    scene.figures["aborts_for_absent_pages"] = aborts
    return []


def _starve(replica: Replica, scene: Scene, back_end: BackEnd) -> AbsentPages:
    """Ask once for each key while pages go away, up to a request that stays without one."""
    keys = replica.setup.keys
    key = next(iter(keys.private.values()))
    copies = {f"copy-{number}": key for number in range(1, KEYS_WITHOUT_PAGES)}
    instance = Instance(
        replica,
        key,
        keys.unlocked.master,
        SPLITS_WITHOUT_PAGES,
        back_end=back_end,
        other_keys=copies,
    )
    pages, requests = AbsentPages(instance.sandbox), KnownRequests(scene.randomness, key)
    # Only decryption needs the hash's constants.
    for request in (requests.pkcs1(), *(replace(requests.raw(), key_id=n) for n in copies)):
        run = instance.ask(request)
        if pages.starved_of():
            break
        if run.gave_up or not pages.aborts:
            raise PudicaError("the target's aborts were not those of absent pages")
        scene.load.wrong += not run.is_right
    return pages


def _seeded(replica: Replica, scene: Scene) -> Observations:
    rows: list[Row] = []
    for splits in SPLITS:
        simulation = AbortSimulation(replica, splits, scene.randomness)
        if not rows:
            note = (
                f"In the model ({simulation.extent}), at chosen rates; {OPERATIONS} requests a row."
                " Not real abort rates."
            )
            scene.tables.append(
                Table("model_aborts", "Seeded interrupts and evictions", rows, note)
            )
        for cause, rate in product(Cause, RATES):
            totals = simulation.run({cause: rate}, OPERATIONS)
            scene.load.wrong += totals.wrong
            row: Row = {"cause": cause, "per_million_instructions": rate, "splits": splits}
            row |= {"operations": totals.operations, "given_up": totals.given_up}
            row |= {"commits": totals.commits, "aborts": totals.aborts.total()}
            rows.append(row | {"wasted": totals.wasted})
            if totals.unprotected:
                yield Checked(ABORTS, _fallback(True, f"at {splits} split(s)"))
        if not simulation.run({}, 1).operations:
            raise PudicaError(f"the target did not recover at {splits} split(s)")
        capture = MemoryCapture(f"memory after aborts at {splits} split(s)")
        sandbox = simulation.instance.sandbox
        capture.add(simulation.instance.visible_memory(), "the replica", sandbox.program.base)
        capture.namer = sandbox.names.place
        yield Taken(SEEDED, capture)
    rows.sort(key=lambda row: (row["cause"], row["per_million_instructions"]))


ATTACK = Eviction()
