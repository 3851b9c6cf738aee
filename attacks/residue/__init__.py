"""Watches a service from start-up, through thousands of requests, to its end.

It passes if nothing that the service holds at rest, writes or leaves open gives a key away.
It fails on key bytes, on a number whose gcd with n is a prime, and on a way into secret memory.
Its control is a build that skips the wipe, prints its master key, leaves it in a file, and is
dumpable. Under the model, the build that only skips the wipe must also leak into memory at rest.
"""

import signal
from collections.abc import Iterator
from dataclasses import replace

from pudica.attacks.base import Attack, Checked, Observations, Scene, Taken
from pudica.attacks.residue import holdings
from pudica.attacks.residue.requests import Requester
from pudica.targets.base import Capability
from pudica.targets.process.program import WAIT_SECONDS
from pudica.targets.process.service import ProcessService
from pudica.targets.tracing.outflow import REPLIES, Outflow
from pudica.validators.capture import MemoryCapture
from pudica.validators.errors import PudicaError
from pudica.validators.findings import Finding
from pudica.validators.places import Place, Region

MEMORY, OUTPUT = "memory and registers at rest", "all that the service wrote or sent"
FILES, OPENINGS = "its files and descriptors", "the ways into its secret memory"
# After so many operations, all memory is searched. A later request may overwrite what one leaves.
STOPS = (0, 200, 1000, 4000, 10_000)


class Residue(Attack):
    """Searches all that a service holds at each of the STOPS, and all that it has put out."""

    name = "residue"
    order = 87
    needs = frozenset({Capability.PROCESS, Capability.LONG_RUN})
    aims = proofs = (MEMORY, OUTPUT, FILES, OPENINGS)
    limits = f"at rest only, and over {STOPS[-1]:,} operations: a rarer leak can stay unseen"
    needs_clients = False
    varied_keys = True
    slow = True

    def run(self, scene: Scene) -> Observations:
        service = scene.service_as(ProcessService)
        if (outflow := service.outflow) is None:
            raise PudicaError("the target's output is not being kept")
        requester = Requester(service, scene)
        for stop in STOPS:
            requester.go_on_to(stop)
            when = f"after {requester.operations:,} operations" if stop else "after start-up"
            yield Checked(OPENINGS, list(holdings.openings(service)))
            everything, written = holdings.memory(service, f"memory {when}")
            yield Taken(MEMORY, everything)
            yield Checked(MEMORY, _remainders(requester, written, 1 if stop == STOPS[-1] else 8))
            yield from _files(requester, holdings.files(service, outflow, f"files {when}"))
            if not stop:
                yield from _output(requester, outflow, f"output {when}")
        service.supervisor.send_signal(signal.SIGTERM)
        if not service.supervisor.finished.wait(WAIT_SECONDS) or service.supervisor.exit_code:
            raise PudicaError(f"the service did not end when asked to: {service.problem()}")
        if len(outflow.streams[REPLIES]) < requester.bytes_received:
            raise PudicaError("the lab did not see all that the service sent")
        yield from _output(requester, outflow, "output to the end")
        yield from _files(requester, holdings.files(service, outflow, "files at the end"))
        scene.figures["extent"] = f"{len(requester.remainders)} keys, from start-up to the end"
        service.restart()


def _files(requester: Requester, capture: MemoryCapture) -> Observations:
    if capture.size or capture.damage:
        yield Taken(FILES, capture)
    yield Checked(FILES, _remainders(requester, capture, 1))


def _output(requester: Requester, outflow: Outflow, name: str) -> Observations:
    everything, unchecked = MemoryCapture(name), MemoryCapture(name)
    everything.damage = min(outflow.unseen, default="")
    for title, data in list(outflow.streams.items()):
        everything.add(bytes(data), Place(title, Region.OUTPUT))
        if title != REPLIES:  # each byte of those is known to be right
            unchecked.add(bytes(data), Place(title, Region.OUTPUT))
    yield Taken(OUTPUT, everything)
    yield Checked(OUTPUT, _remainders(requester, unchecked, 1))


def _remainders(requester: Requester, capture: MemoryCapture, step: int) -> list[Finding]:
    """Return, for each key, the first number in the capture that gives it away."""

    def located(findings: Iterator[Finding]) -> Iterator[Finding]:
        for found in findings:
            yield replace(found.at(capture.locate(found.offset)), capture=capture.name)

    data = b"".join(chunk.data for chunk in capture.chunks())
    firsts = (
        next(located(each.search(data, step)), None) for each in requester.remainders.values()
    )
    return [finding for finding in firsts if finding]


ATTACK = Residue()
