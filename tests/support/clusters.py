"""Real Dask clusters: `dask scheduler` and `dask worker`, on loopback or on a test's own hosts."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

from distributed import Client

from support.tools import PUDICA, TESTS, wait_until

DASK = [sys.executable, "-P", "-m", "dask"]
ENDS_WITH_US = ["setpriv", "--pdeathsig", "KILL"]  # should the test itself be killed
FAULTS = ["--preload", TESTS / "programs" / "dask_faults.py"]


def patience(seconds):
    """Return the variable that says how long a scan waits for a cluster."""
    return {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": f"{seconds}s"}


class Cluster:
    """A scheduler and its workers. All that they write goes into `folder`."""

    def __init__(self, folder, stack, settings):
        self.folder, self._stack, self._count = folder, stack, 0
        self._variables = {"PATH": os.environ["PATH"], "HOME": str(folder), **settings}
        self._variables |= {k: v for k, v in os.environ.items() if k.startswith("PYTHON")}
        self.workers = []

    def _start(self, role, arguments, prefix, variables):
        self._count += 1
        log = self.folder / f"{role}-{self._count}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*prefix, *ENDS_WITH_US, *DASK, role, "--no-dashboard", *map(str, arguments)],
                env=self._variables | variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.log = log
        self._stack.callback(kill, process)
        return process

    def start_scheduler(self, *arguments, host="127.0.0.1", prefix=()):
        file = self.folder / "scheduler.json"
        where = ["--host", host, "--port", "0", "--dashboard-address", "127.0.0.1:0"]
        arguments = [*where, "--scheduler-file", file, *arguments]
        self.scheduler = self._start("scheduler", arguments, prefix, {})
        self._wait(self.scheduler, lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(
        self, *arguments, host="127.0.0.1", prefix=(), nanny=False, wait=True, to=None, **variables
    ):
        where = ["--host", host, "--dashboard-address", "127.0.0.1:0"]
        own = ["--nthreads", "1", "--local-directory", self.folder / "spill"]
        own.append("--nanny" if nanny else "--no-nanny")
        arguments = [to or self.address, *where, *own, *arguments]
        self.workers.append(process := self._start("worker", arguments, prefix, variables))
        if wait:
            self.wait_for_workers()
        return process

    def wait_for_workers(self):
        for each in self.workers:
            self._wait(each, lambda each=each: b"Registered to" in each.log.read_bytes())

    def _wait(self, process, condition):
        wait_until(lambda: condition() or process.poll() is not None, 120)
        assert condition(), process.log.read_text()


def kill(process):
    """End a scheduler or worker, with a nanny's child."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def empty_cluster(folder, **settings):
    folder.mkdir()
    with ExitStack() as stack:
        yield Cluster(folder, stack, settings)


@contextmanager
def cluster_of(folder, workers, *arguments, **settings):
    with empty_cluster(folder, **settings) as cluster:
        cluster.start_scheduler()
        for _ in range(workers):
            cluster.add_worker(*arguments, wait=False)
        cluster.wait_for_workers()
        yield cluster


def comparable(report):
    """Return a report's JSON without what differs from one run to the next."""
    cases = [case | {"seconds": 0} for case in report["cases"]]
    return report | {"cases": cases, "started": "", "repeat": []}


def events(cluster, start=""):
    """Return the process id and the words of what workers with FAULTS have logged."""
    log = cluster.folder / "events"
    lines = (line.partition(" ") for line in (log.read_text() if log.exists() else "").splitlines())
    return [(int(pid), event) for pid, _, event in lines if event.startswith(start)]


@contextmanager
def scanning(folder, *arguments, prefix=(), **variables):
    """Yield a running `pudica scan`, whose `finish` returns its report and what it has said."""
    argv = [*prefix, *PUDICA, "scan", "--json", "--key", "key", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=folder, env=os.environ | variables, text=True, **pipes) as scan:

        def finish():
            output, said = scan.communicate(timeout=200)
            assert "Traceback" not in said, said
            return json.loads(output or "null"), said

        scan.finish = finish
        try:
            yield scan
        finally:
            scan.kill()


def ask_workers(cluster, function):
    """Return what the function returns in each worker."""
    with Client(cluster.address, set_as_default=False) as client:
        return [*client.run(function).values()]


def scanners_on(cluster):
    """Return how many scanners, and so sets of keys, the workers' processes hold."""

    def count():
        import gc

        gc.collect()
        kinds = (type(each) for each in gc.get_objects())
        names = (kind.__name__ for kind in kinds if str(kind.__module__).startswith("pudica"))
        return sum(name in ("Scanner", "ScanKey") for name in names)

    return sum(ask_workers(cluster, count))
