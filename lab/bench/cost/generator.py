"""Runs the load generator of native/workloads, which never runs under the launcher."""

import json
import random
import subprocess
from collections.abc import Mapping, Sequence
from functools import partial

from pudica.lab.bench.answers import WrongResultError
from pudica.lab.bench.cost.energy import Meter
from pudica.lab.bench.cost.rows import row_name
from pudica.lab.bench.cost.server import Server
from pudica.lab.bench.cost.stage import IDLE_SECONDS, BenchSide, Stage
from pudica.lab.bench.cost.trials import CostTrial, Sample
from pudica.reports.text import printable
from pudica.validators.common.native import native_file
from pudica.validators.common.table import Row

FLAT_OUT = 0  # as a rate: everything is due at once
TURN_SECONDS, LEAST_REQUESTS, PROBES = 0.025, 50, 5
WRONG_ANSWER = 1  # its exit status
# Times the latency at the lowest rate. Past it, latency is mostly that of a queue which a few
# percent of speed can double, so `kept` compares the rates that were served.
QUEUEING = 4

Load = Sequence[str | int]  # as in native/workloads/generator.c


class Generator:
    """Drives servers from the CPU that the stage keeps free."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._spins = stage.driver_cpus != stage.workload_cpus
        # It spins while it waits for a request's time, and that is not the server's energy.
        self.waiting_meter = Meter.calibrated(
            lambda: self._call("-", "", IDLE_SECONDS, 1, ["idle"])
        )

    def _call(
        self, address: str, password: str, count: int, rate: int, load: Load
    ) -> subprocess.CompletedProcess[bytes]:
        waits = "spin" if rate and self._spins else "sleep"
        words = [address, count, rate, random.randrange(10**8), waits, *load]
        return subprocess.run(
            [native_file("bench-generator"), *map(str, words)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={"REDISCLI_AUTH": password} if password else {},
        )

    def drive(self, server: Server, load: Load, count: int, rate: int = FLAT_OUT) -> Sample:
        """Send so many requests at a rate, and check every answer."""
        meter = self.waiting_meter if rate else self._stage.meter
        mark = meter.mark()
        done = self._call(server.address, server.password, count, rate, load)
        joules, complaint = meter.joules_since(mark), done.stderr.decode(errors="replace")
        if done.returncode == WRONG_ANSWER:
            launcher = server.workload.launcher
            raise WrongResultError(
                printable(f"under {launcher.name}, {complaint}" if launcher else complaint)
            )
        if done.returncode:
            server.workload.listen(1)
            raise server.workload.failure(f"was lost ({complaint or 'the generator was ended'})")
        return Sample(joules=joules, **json.loads(done.stdout))

    def at_rate(self, server: Server, load: Load, rate: int) -> Sample:
        """Run one turn at a fixed rate."""
        return self.drive(server, load, max(round(rate * TURN_SECONDS), LEAST_REQUESTS), rate)

    def probe(self, server: Server, load: Load, rate: int) -> float:
        """Return the median latency in the best of a few turns, which no hiccup decides."""
        return min(self.at_rate(server, load, rate).p50_us for _ in range(PROBES))

    def rate_trials(
        self, servers: Mapping[BenchSide, Server], key: Row, load: Load, probed: Mapping[int, float]
    ) -> list[CostTrial]:
        """Return a trial for each rate at which the plain server's latency was probed."""
        trials = []
        for rate in probed:
            # A queue grows with the rate. A high latency below a low one was only noise.
            from_here = min(latency for other, latency in probed.items() if other >= rate)
            by_latency = from_here < QUEUEING * min(probed.values())
            if earlier := self._stage.plan.earlier_rows.get(row_name(key | {"rate": rate})):
                by_latency = earlier.get("by") == "latency"
            turns = {side: partial(self.at_rate, its, load, rate) for side, its in servers.items()}
            trials.append(CostTrial(key | {"rate": rate}, turns, by_latency=by_latency))
        return trials
