"""The part `redis`: load and SCAN (the study's figure 7), and YCSB's workload A (figure 8)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from pudica.lab.bench.cost import study
from pudica.lab.bench.cost.generator import Generator
from pudica.lab.bench.cost.peer import compare_with_peer
from pudica.lab.bench.cost.rows import row_name
from pudica.lab.bench.cost.server import Server, find_redis, redis_servers
from pudica.lab.bench.cost.stage import BenchSide, staged
from pudica.lab.bench.cost.trials import CostTrial, Sample, kept_note, settle
from pudica.lab.bench.figures import Figures
from pudica.lab.bench.plan import BenchPlan
from pudica.validators.common.table import Row, Table

# With the seconds that a round of each may take. The last size is far past SGX's 93.5 MiB.
LOAD_SECONDS = {1_000: 0.2, 10_000: 0.4, 100_000: 2.2}
SCAN_SECONDS, SCANNED_KEYS, SLICE = 0.25, 30_000, 2_500
YCSB_RECORDS, YCSB_SECONDS = 10_000, 2.5
RATES = tuple(5_000 << doubling for doubling in range(11))
SPIKE, SPIKE_US = 10, 1_000  # latency has spiked at so many times its best, and at least so long


@dataclass
class _Loader:
    """Stores the next slice of the records at each call, and then begins anew."""

    generator: Generator
    server: Server
    records: int
    stored: int = 0

    def __call__(self) -> Sample:
        if not self.stored:
            self.server.ask("FLUSHALL")
        count = min(SLICE, self.records - self.stored)
        sample = self.generator.drive(self.server, ("insert", self.stored), count)
        self.stored = (self.stored + count) % self.records
        return sample


def _load_and_scan(
    plan: BenchPlan, generator: Generator, servers: Mapping[BenchSide, Server], records: int
) -> list[CostTrial]:
    loaders = {side: _Loader(generator, server, records) for side, server in servers.items()}
    load = CostTrial({"workload": "load", "records": records}, loaders, -(-records // SLICE))
    settle([load], plan.rounds, LOAD_SECONDS[records])
    passes = -(-SCANNED_KEYS // records)
    scans = {s: partial(generator.drive, e, ("scan", records), passes) for s, e in servers.items()}
    scan = CostTrial({"workload": "scan", "records": records}, scans)
    settle([scan], plan.rounds, SCAN_SECONDS)
    return [load, scan]


def _workload_a(
    plan: BenchPlan, generator: Generator, servers: Mapping[BenchSide, Server]
) -> list[CostTrial]:
    """Raise the rate until the plain server's latency spikes, and to every rate of a baseline."""
    key: Row = {"workload": "ycsb-a", "records": YCSB_RECORDS}
    load = "use", YCSB_RECORDS, 50, "zipf"
    for server in servers.values():
        generator.drive(server, ("insert", 0), YCSB_RECORDS)
        generator.drive(server, load, YCSB_RECORDS)  # a warm-up
    latencies, has_spiked = {}, False
    for rate in RATES:
        if has_spiked and row_name(key | {"rate": rate}) not in plan.earlier_rows:
            break
        latencies[rate] = generator.probe(servers[BenchSide.PLAIN], load, rate)
        has_spiked = latencies[rate] > max(SPIKE * min(latencies.values()), SPIKE_US)
    trials = generator.rate_trials(servers, key, load, latencies)
    settle(trials, plan.rounds, YCSB_SECONDS)
    return trials


def redis_costs(plan: BenchPlan) -> Figures:
    """Measure a real server on each side, and the generator beside its peer."""
    find_redis()
    figures = Figures()
    with staged(plan) as stage:
        generator = Generator(stage)
        with redis_servers(stage) as servers:
            figures.arithmetic |= {(f"redis-server, {s}", e.version) for s, e in servers.items()}
            plan.progress("YCSB's workload A")
            trials = _workload_a(plan, generator, servers)
            plan.progress("load and SCAN")
            for records in LOAD_SECONDS:
                trials += _load_and_scan(plan, generator, servers, records)
        figures.operations = sum(each.operations for each in trials)
        rows = [each.row(plan, figures) for each in trials]
        note = (
            "Records of ten fields of 100 bytes. Load and scan run flat out, in records a second. "
            "Workload A has half reads and half updates of Zipf keys, at a fixed rate; latency "
            "counts from when a request was due. Its rows are compared by median latency, or by "
            f"the rate served where the plain server queues. {kept_note(plan, trials)} "
            f"{stage.meter.note}"
        )
        figures.tables += [Table("redis", "Redis", rows, note), study.beside("redis", rows)]
        compare_with_peer(stage, generator, figures)
    return figures
