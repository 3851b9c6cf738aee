"""Times `scan --scheduler` on one worker and on two: python benchmarks/fleet.py [DUMPS [MIB]]

Each figure is a median of interleaved runs of the whole command, with the dumps in the page cache.
Each cluster is a real scheduler on loopback, with workers of one thread. The cluster that is not
being timed is stopped. The dumps are a real core, repeated to their size, and one holds the key.
To fit the page cache, most are links to a few files; a scan searches each anew all the same.
"""

import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
from distributed import Client
from scan import SCAN, fill, real_core

ROUNDS, GOAL, DISTINCT = 3, 1.7, 8
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Timing(NamedTuple):
    wall: float
    client: float  # CPU seconds, as are the next two
    scheduler: float
    workers: float


class Cluster:
    """A scheduler and its workers, which run only while a scan is timed on them."""

    def __init__(self, folder: Path, workers: int, stack: ExitStack) -> None:
        def start(*arguments: str | Path) -> psutil.Popen:
            argv = [sys.executable, "-P", "-m", "dask", *arguments, *LOOPBACK]
            process = stack.enter_context(psutil.Popen(argv, cwd=folder, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        file = ["--scheduler-file", folder / f"scheduler-{workers}.json"]
        self._processes = [start("scheduler", "--port", "0", *file)]
        own = ["--nthreads", "1", "--no-nanny", "--local-directory", folder]
        self._processes += [start("worker", *own, *file) for _ in range(workers)]
        deadline = time.monotonic() + 60
        while not file[1].exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        if not file[1].exists():
            sys.exit("the scheduler did not start")
        with Client(scheduler_file=str(file[1])) as client:
            client.wait_for_workers(workers, timeout=60)
            self._address = client.scheduler.address
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)

    def _cpu(self) -> list[float]:
        scheduler, *workers = (sum(each.cpu_times()[:2]) for each in self._processes)
        return [sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), scheduler, sum(workers)]

    def scan(self, arguments: list[str | Path]) -> tuple[Timing, list[dict[str, object]]]:
        self._signal(signal.SIGCONT)
        before, started = self._cpu(), time.perf_counter()
        cases = cases_of([*arguments, "--scheduler", self._address])
        wall, after = time.perf_counter() - started, self._cpu()
        self._signal(signal.SIGSTOP)
        return Timing(wall, *(new - old for new, old in zip(after, before, strict=True))), cases


def cases_of(arguments: list[str | Path]) -> list[dict[str, object]]:
    done = subprocess.run([*SCAN, "--json", *arguments], capture_output=True, text=True)
    if done.returncode != 1:
        sys.exit(f"the scan did not find the key:\n{done.stderr}")
    return [case | {"seconds": 0} for case in json.loads(done.stdout)["cases"]]


def main(folder: Path, count: int = 120, size: int = 256) -> None:
    key = folder / "key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    core = real_core(folder)
    dumps = [folder / f"dump-{number}" for number in range(count)]
    for number, dump in enumerate(dumps):
        if DISTINCT <= number < count - 1:
            dump.hardlink_to(dumps[number % DISTINCT])
        else:
            fill(dump, size, lambda: core)
    with dumps[-1].open("ab") as file:
        file.write(key.read_bytes())
    os.sync()
    arguments: list[str | Path] = ["--key", key, *dumps]
    expected = cases_of(arguments)
    timings: dict[int, list[Timing]] = {1: [], 2: []}
    with ExitStack() as stack:
        clusters = {workers: Cluster(folder, workers, stack) for workers in timings}
        for cluster in clusters.values():
            cluster.scan(["--key", key, key])  # its workers import Pudica
        for _ in range(ROUNDS):
            for workers, cluster in clusters.items():
                timing, cases = cluster.scan(arguments)
                if cases != expected:
                    sys.exit("the report differs from that of a local scan")
                timings[workers].append(timing)

    print(f"{count} dumps of {size} MiB   wall s   CPU s: client  scheduler  workers  not workers")
    for workers, runs in timings.items():
        wall, client, scheduler, work = map(statistics.median, zip(*runs, strict=True))
        share = (client + scheduler) / (client + scheduler + work)
        figures = f"{wall:9.2f}{client:16.2f}{scheduler:11.2f}{work:9.2f}{share:13.1%}"
        print(f"{workers} x one thread      {figures}")
    ratio = statistics.median(a.wall / b.wall for a, b in zip(*timings.values(), strict=True))
    print(f"two workers to one: {ratio:.2f}x (goal {GOAL}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="pudica-") as temporary:
        main(Path(temporary), *map(int, sys.argv[1:3]))
