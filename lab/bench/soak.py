"""Many clients for a long time: every answer must be right, and the service must not grow."""

import os
import re
import time
from pathlib import Path

from pudica.lab.bench.answers import known_answer
from pudica.lab.bench.clients import Clients
from pudica.lab.bench.figures import Figures
from pudica.lab.bench.plan import BenchPlan
from pudica.targets.base import Setup
from pudica.targets.process.service import ProcessService
from pudica.targets.protocol.launch import WEAK_STORAGE
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError

CLIENTS, REPLACED, STRETCH_SECONDS = 256, 32, 0.25
KNOWN_ANSWERS = 1021  # far more than are in flight, so a reply to the wrong client is a wrong one
SLACK_KIB = 16  # a thread may touch a page of its stack, or the allocator one, for the first time


def _footprint(pid: int) -> tuple[int, int]:
    """Return the process's KiB of memory, and its number of descriptors.

    The memory is read from `smaps_rollup`, which counts exactly, unlike `status`.
    """
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    sizes = re.findall(r"^(?:Anonymous|Swap): +(\d+) kB", text, re.M)
    return sum(map(int, sizes)), len(os.listdir(f"/proc/{pid}/fd"))


def soak(plan: BenchPlan) -> Figures:
    """Keep the service busy with changing clients, and check that it does not grow."""
    subject, known_answers = plan.subject, [known_answer(plan.keys) for _ in range(KNOWN_ANSWERS)]
    setup = Setup(plan.keys, plan.machine, plan.folder, threads=max(min(plan.cpus, 8), 2))
    # Traced, because the service hides its /proc files from its own user.
    service = ProcessService(
        subject.program, subject.secret(plan.keys), setup, flags=[WEAK_STORAGE]
    )
    figures, connections = Figures(), CLIENTS
    with service, Clients(service.socket, known_answers, CLIENTS, 1) as clients:

        def stretch() -> int:
            clients.replace_oldest(REPLACED)
            return clients.drive(STRETCH_SECONDS)

        try:
            clients.drive(0)
            stretch()
            before, started = _footprint(service.supervisor.pid), time.monotonic()
            while (seconds := time.monotonic() - started) < plan.soak_seconds:
                figures.operations += stretch()
                connections += REPLACED
            after = _footprint(service.supervisor.pid)
        except OSError as error:
            figures.failure = f"a client lost the service: {service.problem() or error}"
            return figures
    if not figures.operations:
        raise PudicaError("no operation succeeded")

    if after[0] > before[0] + SLACK_KIB:
        figures.failure = f"the service grew from {before[0]} to {after[0]} KiB"
    if after[1] > before[1]:
        figures.failure = f"the service's descriptors grew from {before[1]} to {after[1]}"
    rows: list[Row] = [
        {
            "seconds": elapsed,
            "answers": answers,
            "connections": made,
            "kib": kib,
            "descriptors": fds,
        }
        for elapsed, answers, made, (kib, fds) in (
            (0, 0, CLIENTS, before),
            (round(seconds, 1), figures.operations, connections, after),
        )
    ]
    note = f"{REPLACED} clients are replaced after each {STRETCH_SECONDS} s of requests."
    figures.tables.append(Table("soak", f"{subject.name} with {CLIENTS} clients", rows, note))
    return figures
