"""Where a part's workloads run: their sides, CPUs, addresses and meter."""

import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pudica.lab.bench.cost.energy import Meter
from pudica.lab.bench.cost.launcher import Workload, launched, on_cpus
from pudica.lab.bench.plan import BenchPlan

LONGEST_FOLDER = 80  # bytes: a socket's whole path has at most 107
IDLE_SECONDS = 1
PATIENCE_SECONDS = 120  # for a workload's answer, once it runs
ADDRESS_VARIABLE = "PUDICA_ADDRESS"  # for a launcher that has to forward the socket


class BenchSide(StrEnum):
    """The two ways in which a workload runs."""

    PLAIN = "plain"
    UNDER = "under"


def connect(address: str, seconds: float) -> socket.socket:
    """Connect to the path of a unix socket, or to the number of a port on loopback."""
    if address.isdecimal():
        return socket.create_connection(("127.0.0.1", int(address)), seconds)
    with ExitStack() as on_error:
        link = on_error.enter_context(socket.socket(socket.AF_UNIX))
        link.settimeout(seconds)
        link.connect(address)
        on_error.pop_all()
    return link


@dataclass(frozen=True)
class Stage:
    """Starts workloads. They get all CPUs but one, which is kept for whatever drives them."""

    plan: BenchPlan
    folder: Path  # private, and short enough for sockets
    meter: Meter
    driver_cpus: set[int]
    workload_cpus: set[int]

    @property
    def sides(self) -> list[BenchSide]:
        return [*BenchSide] if self.plan.launcher else [BenchSide.PLAIN]

    def new_address(self, loopback: bool) -> str:
        """Return an address that nothing knows yet. So what answers there has been told it."""
        if not loopback:
            return str(self.folder / f"{secrets.token_hex(6)}.sock")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return str(probe.getsockname()[1])

    @contextmanager
    def start(self, side: BenchSide, argv: Sequence[str], address: str = "") -> Iterator[Workload]:
        """Start a workload, which is to listen at `address` if it has one."""
        launcher = self.plan.launcher if side is BenchSide.UNDER else None
        log, variables = self.folder / f"{side}.log", {ADDRESS_VARIABLE: address}
        with ExitStack() as stack:
            with on_cpus(self.workload_cpus):
                workload = stack.enter_context(launched(launcher, argv, log, variables))
            yield workload


@contextmanager
def staged(plan: BenchPlan) -> Iterator[Stage]:
    """Yield a stage for one part, with this thread on the driver's CPU."""
    parent = plan.folder.absolute()
    is_short = len(bytes(parent / "pudica-12345678")) <= LONGEST_FOLDER
    cpus = os.sched_getaffinity(0)
    driver = {max(cpus)}
    meter = Meter.calibrated(lambda: time.sleep(IDLE_SECONDS))
    with (
        tempfile.TemporaryDirectory(prefix="pudica-", dir=parent if is_short else "/tmp") as folder,
        on_cpus(driver),
    ):
        yield Stage(plan, Path(folder), meter, driver, cpus - driver or cpus)
