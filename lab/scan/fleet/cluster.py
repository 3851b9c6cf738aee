"""Runs jobs on a Dask cluster. Each ends with an answer or an error, whatever else happens."""

import asyncio
import itertools
import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

import dask.config
from cryptography.exceptions import InvalidTag
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, Security
from distributed.utils import silence_logging_cmgr

from pudica.lab.scan.fleet.jobs import WorkerJob
from pudica.lab.scan.fleet.roster import LONGEST_STEP, POLL_SECONDS, Roster
from pudica.lab.scan.fleet.sealing import ScanKey
from pudica.lab.scan.fleet.worker import UnfinishedError
from pudica.validators.errors import InputError
from pudica.validators.search.scanner import Scanner

ATTEMPTS = 3  # at one job, each of which ends only when all its workers have gone, or Dask gives up
MAX_DEADLY_JOBS = 3  # before the scan spares the cluster any more
MAX_MOVES = 20  # of one job, away from workers that were left out
TICK = 0.05
DEADLY = "each worker that took up this dump was lost"

Answer = TypeVar("Answer")


def _task_function() -> Callable[..., object]:
    """Return the tasks' function. It is pickled by value, so the scheduler needs no Pudica."""

    def pudica_scan(scan: str, task: str, sealed_job: bytes) -> object:
        from pudica.lab.scan.fleet.worker import work

        return work(scan, task, sealed_job)

    return pudica_scan


def _security(address: str) -> Any:
    """Return Dask's own configuration of TLS, once it is known to suffice for the address."""
    try:
        security = Security()
        context = security.get_connection_args("client")["ssl_context"]
    except (OSError, ValueError) as error:
        raise InputError(f"Dask's TLS configuration cannot be used: {error}") from None
    if address.startswith("tls://") and context is None:
        raise InputError(
            "a tls:// scheduler needs ca-file, client.cert and client.key "
            "under distributed.comm.tls in Dask's configuration"
        )
    if security.require_encryption and not address.startswith("tls://"):
        raise InputError("Dask's configuration requires encryption: give a tls:// address")
    return security


class _WorkersLostError(Exception):
    pass


class DaskCluster:
    """One scan's use of a cluster. Dask's client runs on an event loop in a thread of its own."""

    def __init__(self, address: str, scanner: Scanner, tell: Callable[[str], None]) -> None:
        """Connect, and hand the keys to the workers. If that fails, every job is unfinished."""
        self._address, self._security, self._tell = address, _security(address), tell
        self._patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        # Nothing of a task's name or input follows from a key, or is the same in another scan.
        self._scan, self._key, self._numbers = secrets.token_hex(16), ScanKey(), itertools.count()
        self._function, self._deadly_jobs = _task_function(), 0
        self._tasks = 0  # that the cluster has
        self.lost = ""  # why no more jobs can be done
        self._loop, self._retrying = asyncio.new_event_loop(), asyncio.Lock()
        self._submitting, self._is_closed = threading.Lock(), False
        self._begun: Future[None] = Future()
        self._watch = self._loop.create_task(self._connect_and_watch(scanner))
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()
        try:
            self._begun.result()
        except BaseException:
            self.close()
            raise

    @property
    def threads(self) -> int:
        """The threads of the workers that hold the keys now."""
        if self.lost:
            return 1
        listed = self._roster.listed
        return max(sum(listed.get(address, 0) for address in self._roster.ready.copy()), 1)

    def submit(self, job: WorkerJob[Answer]) -> Future[Answer]:
        """Start a job. Its future raises UnfinishedError, or what the job has raised."""
        with self._submitting:
            if self._is_closed:
                raise CancelledError
            return asyncio.run_coroutine_threadsafe(self._do(job), self._loop)

    def close(self) -> None:
        """Cancel all jobs, take the keys back, and disconnect."""
        with self._submitting:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            self._loop.call_soon_threadsafe(self._watch.cancel)
        self._thread.join()

    def _run_loop(self) -> None:
        # Dask would print a traceback for each fault that the report already names.
        with (
            silence_logging_cmgr(logging.CRITICAL),
            asyncio.Runner(loop_factory=lambda: self._loop) as runner,
        ):
            self._loop.set_exception_handler(lambda _loop, _context: None)
            runner.run(asyncio.wait([self._watch]))

    async def _connect_and_watch(self, scanner: Scanner) -> None:
        """Keep the roster until this task is cancelled."""
        client = roster = None
        try:
            try:
                self._client = client = self._new_client()
                async with asyncio.timeout(self._patience):
                    await client
                self._roster = roster = Roster(
                    client, self._scan, self._key, scanner, self._patience, self._tell
                )
                await roster.refresh(is_first=True)
                self.lost = await self._watch_workers(roster)
            except InputError as error:
                self._begun.set_exception(error)
            except Exception as error:
                cause = "no answer" if isinstance(error, TimeoutError) else _cause(error)
                what = "was lost" if roster else "cannot be reached"
                self.lost = f"the scheduler {self._address} {what} ({cause})"
            if not self._begun.done():
                self._begun.set_result(None)
            await asyncio.Event().wait()
        finally:
            self.lost = self.lost or "the scan was cut off"
            if roster:
                await roster.close()
            if client:
                with suppress(Exception):
                    await asyncio.wait_for(client.close(), 3)

    def _new_client(self) -> Any:
        return Client(
            self._address,
            name="pudica",
            security=self._security,
            timeout=self._patience,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=False,
        )

    async def _watch_workers(self, roster: Roster) -> str:
        """Follow the workers until none is left to wait for, and return that in words."""
        if not roster.listed:
            self._tell(f"waiting up to {self._patience:g} s for a worker")
        last_hope = last_poll = time.monotonic()
        while self._client.status == "running":
            now = time.monotonic()
            if roster.ready and not roster.is_enrolling and not self._begun.done():
                self._begun.set_result(None)
            last_hope = now if roster.ready or roster.is_enrolling else last_hope
            all_unfit = roster.listed and roster.listed.keys() <= roster.unfit.keys()
            if now - last_hope > self._patience or (all_unfit and not self._begun.done()):
                gone = "all workers have gone" if self._begun.done() else "it has no workers"
                return f"the cluster cannot search: {next(iter(roster.unfit.values()), gone)}"
            roster.last_work = roster.last_work if self._tasks else now
            if now - roster.last_work > (longest := LONGEST_STEP * self._patience):
                return f"the cluster has run none of the scan's tasks for {longest:g} s"
            if now - last_poll >= POLL_SECONDS:
                await roster.refresh()
                last_poll = time.monotonic()
            await asyncio.sleep(POLL_SECONDS if self._begun.done() else TICK)
        raise ConnectionError("the connection was closed")

    async def _do(self, job: WorkerJob[Answer]) -> Answer:
        with suppress(_WorkersLostError):
            return await self._attempt(job)
        # One at a time, so that a job that kills workers is not taken for those beside it.
        async with self._retrying:
            for _ in range(ATTEMPTS - 1):
                with suppress(_WorkersLostError):
                    return await self._attempt(job)
            self._deadly_jobs += 1
            if self._deadly_jobs >= MAX_DEADLY_JOBS:
                self.lost = self.lost or "the scan was given up, as it kept losing its workers"
        raise UnfinishedError(DEADLY)

    async def _attempt(self, job: WorkerJob[Answer]) -> Answer:
        for _ in range(MAX_MOVES):
            while not (self.lost or (self._roster.ready and self._client.status == "running")):
                await asyncio.sleep(TICK)
            if self.lost:
                raise UnfinishedError(self.lost)
            task = f"pudica-scan-{self._scan}{next(self._numbers):08x}"
            sealed = await self._outcome(task, job)
            if isinstance(sealed, str):
                self._roster.doubt(sealed)
                break
            if sealed is not None:
                return self._opened(sealed, task)  # type: ignore[no-any-return]
        raise _WorkersLostError

    async def _outcome(self, task: str, job: WorkerJob[object]) -> bytes | str | None:
        """Return what a task returns, or None if it had better be started anew.

        Dask itself moves it from a worker that dies to another of those that it names.
        """
        roster, workers = self._roster, self._roster.ready.copy()
        arguments = self._scan, task, self._key.seal(job, task)
        future = self._client.submit(self._function, *arguments, key=task, workers=workers)
        result = asyncio.ensure_future(future.result())
        self._tasks += 1
        try:
            while not (await asyncio.wait([result], timeout=POLL_SECONDS))[0]:
                if self.lost or not workers.isdisjoint(roster.unfit):
                    return None
                if workers.isdisjoint(roster.listed):
                    raise _WorkersLostError
            if result.cancelled() or isinstance(result.exception(), CancelledError | OSError):
                await asyncio.sleep(2 * POLL_SECONDS)  # for a lost scheduler to be noticed
                raise _WorkersLostError
            if isinstance(result.exception(), KilledWorker):
                raise _WorkersLostError
            roster.last_work = time.monotonic()
            if error := result.exception():
                raise UnfinishedError(f"the task failed in the cluster ({type(error).__name__})")
            return result.result()  # type: ignore[no-any-return]
        finally:
            self._tasks -= 1
            result.cancel()
            future.release()

    def _opened(self, sealed: bytes, task: str) -> Any:
        try:
            answer = self._key.open(sealed, f"{task} answer")
        except (InvalidTag, TypeError, ValueError):
            raise UnfinishedError("the cluster gave an answer that is not to this task") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def _cause(error: BaseException) -> str:
    """Return the words of the error at the root, which for Dask's own hold no data."""
    while error.__cause__:
        error = error.__cause__
    is_plain = isinstance(error, OSError | ImportError)
    return str(getattr(error, "strerror", None) or error) if is_plain else type(error).__name__
