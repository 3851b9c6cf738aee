"""Measures what a request costs besides its arithmetic: `python benchmarks/round_trip.py [ROUNDS]`.

Each service has one thread. `list` only crosses the socket. `refused` has a block above the
modulus, so it goes all the way to the key, which is unwrapped, and comes back without an
exponentiation. Each is asked one at a time, and then with six requests in flight.
"""

import re
import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

from pudica.lab.bench import contenders
from pudica.lab.bench.answers import known_answer
from pudica.lab.bench.clients import Clients
from pudica.lab.bench.figures import interleave
from pudica.lab.bench.programs import cpu_seconds
from pudica.targets.host.machine import this_machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Request, Status, pack_request

TURN_SECONDS, BITS = 0.03, 1024
PACES = {1: (1, 1), 6: (2, 3)}  # connections, and requests in flight on each


def switches(pid: int) -> int:
    """Return how often the threads of the process and of its children have left a CPU."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    status = "".join((task / "status").read_text() for task in tasks)
    children = "".join((task / "children").read_text() for task in tasks).split()
    own = sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))
    return own + sum(switches(int(child)) for child in children)


def take_turn(clients: Clients, pid: int) -> list[float]:
    """Return the microseconds, CPU microseconds and context switches of one request."""
    switched, cpu, started = switches(pid), cpu_seconds(pid), time.perf_counter()
    answers = clients.drive(TURN_SECONDS)
    spent = 1e6 * (time.perf_counter() - started), 1e6 * (cpu_seconds(pid) - cpu)
    return [total / answers for total in (*spent, switches(pid) - switched)]


def main(rounds: int) -> None:
    machine, keys = this_machine(), LabKeys.generate(BITS)
    (key_id,) = keys.private
    works = {
        "list": ((pack_request(Request.LIST_KEYS), key_id.encode().ljust(32, b"\0")), Status.OK),
        "refused": (
            (pack_request(Request.RAW, key_id, b"\xff" * (BITS // 8)), b""),
            Status.BAD_INPUT,
        ),
        f"RSA-{BITS}": (known_answer(keys), Status.OK),
    }
    services = contenders.ours(machine)[0], contenders.micron(machine)
    services += (contenders.openssl(contenders.OPENSSL, None),)
    with ExitStack() as stack:
        # The micron does not split, so its twin here does not either.
        started = {each.name: stack.enter_context(each.start(keys, splits=1)) for each in services}
        turns = {}
        for work, pace, name in product(works, PACES, started):
            known, status = works[work]
            clients = Clients(started[name].socket, [known], *PACES[pace], status)
            stack.enter_context(clients).drive(0)
            turns[work, pace, name] = partial(take_turn, clients, started[name].pid)
        samples = interleave(turns, rounds)
    print(f"{machine.cpu}; medians of {rounds} rounds, for one request")
    print(f"{'work':10}{'in flight':>9}  {'service':14}{'us':>8}{'CPU us':>8}{'switches':>10}")
    for (work, pace, name), each in samples.items():
        wall, cpu, switched = map(statistics.median, zip(*each, strict=True))
        print(f"{work:10}{pace:9}  {name:14}{wall:8.1f}{cpu:8.1f}{switched:10.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 31)
