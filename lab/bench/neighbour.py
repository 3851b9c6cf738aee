"""How much a steady RSA load slows other work on the machine."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from pudica.lab.bench.answers import known_answer
from pudica.lab.bench.clients import Clients
from pudica.lab.bench.contenders import OPENSSL
from pudica.lab.bench.figures import Figures, interleave, median, spread
from pudica.lab.bench.plan import BenchPlan
from pudica.lab.bench.programs import WAIT_SECONDS, find_program, running
from pudica.validators.common.table import Row, Table
from pudica.validators.errors import PudicaError

ALONE = "nothing"
RATE = 200  # operations a second: as in the paper, a rate that every service keeps up with
MAX_BURST = 64
WORKLOADS = {
    "integer": "--cpu={cpus} --cpu-method=int64",
    "floating point": "--cpu={cpus} --cpu-method=double",
    "memory": "--stream={cpus} --stream-l3-size=8M",
}


def _score(plan: BenchPlan, workload: str, clients: Clients | None, figures: Figures) -> float:
    """Run one workload of stress-ng beside the clients' steady requests, and return its rate."""
    results = plan.folder / "stress.yaml"
    argv = [find_program("stress-ng", "stress-ng"), "--timeout=1", "--metrics", f"--yaml={results}"]
    argv += WORKLOADS[workload].format(cpus=plan.cpus).split()
    with running(argv, plan.folder / "stress.log") as stress:
        started, asked = time.monotonic(), 0
        while clients and stress.process.poll() is None and asked < RATE * WAIT_SECONDS:
            # With every CPU taken, a wake-up can come late: ask at once for all that is due.
            due = int(RATE * (time.monotonic() - started)) + 1 - asked
            clients.depth = min(max(due, 1), MAX_BURST)
            figures.operations += clients.drive(0)
            asked += clients.depth
            time.sleep(max(started + asked / RATE - time.monotonic(), 0))
        stress.output()
        if clients and asked < 0.9 * RATE * (time.monotonic() - started):
            raise PudicaError(f"the machine is too busy to keep up {RATE} operations a second")
    found = re.search(r"bogo-ops-per-second-real-time: ([\d.]+)", results.read_text())
    if not found or not float(found[1]):
        raise PudicaError("stress-ng gave no score")
    return float(found[1])


def beside_other_work(plan: BenchPlan) -> Figures:
    """Measure how much each service slows stress-ng, at a steady rate of requests."""
    find_program("stress-ng", "stress-ng")
    figures, contenders = Figures(), [*plan.ours, plan.openssl[0]]
    with ExitStack() as stack:
        loads: dict[str, Clients | None] = {ALONE: None}
        for each in (each for each in contenders if not each.lacks):
            started = stack.enter_context(each.start(plan.keys))
            figures.arithmetic.add((each.name, started.arithmetic))
            clients = Clients(started.socket, [known_answer(plan.keys)], 1, 1)
            loads[each.name] = stack.enter_context(clients)
        turns: dict[tuple[str, str], Callable[[], float]] = {
            (workload, name): partial(_score, plan, workload, clients, figures)
            for workload in WORKLOADS
            for name, clients in loads.items()
        }
        scores = interleave(turns, (plan.rounds + 2) // 3)  # stress-ng counts in whole seconds

    rows: list[Row] = []
    for workload in WORKLOADS:
        for name in (ALONE, *(each.name for each in contenders)):
            row: Row = {"workload": workload, "beside": name, "score": None}
            rows.append(row)
            if these := scores.get((workload, name)):
                row.update(score=median(these), spread=spread(these))
            if these and name != ALONE:
                pairs = zip(these, scores[workload, ALONE], strict=True)
                row["slowdown_percent"] = median([100 - 100 * this / idle for this, idle in pairs])
        for our in plan.ours:
            figures.compare(
                f"{workload} work beside {our.name} / {OPENSSL}",
                scores.get((workload, our.name), []),
                scores[workload, OPENSSL],
            )
    note = (
        f"stress-ng on every CPU, in its own operations a second, beside {RATE} RSA-2048 "
        "operations a second and their client. The Mimosa paper (Figure 6) ran Geekbench 3 beside "
        "80 HTTPS requests a second, and found Mimosa a little more in the way than PolarSSL."
    )
    figures.tables.append(Table("neighbour", "Other work, beside a service", rows, note))
    return figures
