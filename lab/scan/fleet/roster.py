"""Keeps the list of the workers that hold a scan's keys and can be trusted with its jobs."""

import asyncio
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pudica.lab.scan.fleet import worker
from pudica.lab.scan.fleet.addresses import TLS_HINT, is_safe
from pudica.lab.scan.fleet.identity import code_identity
from pudica.lab.scan.fleet.sealing import ScanKey
from pudica.validators.errors import InputError
from pudica.validators.search.scanner import Scanner

POLL_SECONDS = 0.5
# In units of the patience:
RENEWAL, LEASE, LONGEST_STEP = 1 / 6, 3, 10


class _UnfitError(Exception):
    """The message completes "the worker ..."."""


class Roster:
    """Enrols each worker that joins, renews its lease, and drops one that stops working.

    It runs on the client's event loop. `patience` is how long anyone may take to answer.
    """

    def __init__(
        self,
        client: Any,
        scan: str,
        key: ScanKey,
        scanner: Scanner,
        patience: float,
        tell: Callable[[str], None],
    ) -> None:
        self._client, self._scan, self._key = client, scan, key
        self._patience, self._tell = patience, tell
        self._sealed_scanner = key.seal(scanner, worker.SCANNER_LABEL)
        self._fingerprint = scanner.fingerprint()
        self.listed: dict[str, int] = {}  # by the scheduler, with their threads
        self.ready: set[str] = set()
        self.unfit: dict[str, str] = {}  # with the reason
        self.last_work = time.monotonic()  # when a job was last known to run
        self._attending: dict[str, asyncio.Task[None]] = {}
        self._greeted: set[str] = set()

    @property
    def is_enrolling(self) -> bool:
        """Whether some worker is neither ready nor unfit yet."""
        return bool(self._attending.keys() - self.ready - self.unfit.keys())

    async def refresh(self, is_first: bool = False) -> None:
        """Ask the scheduler for its workers. At first, one that keys may not go to is an error."""
        async with asyncio.timeout(self._patience):
            self.listed = await self._client.nthreads()
        if is_first and (unsafe := [each for each in self.listed if not is_safe(each)]):
            raise InputError(f"the worker {unsafe[0]} is not on loopback: {TLS_HINT}")
        for address in self._attending.keys() - self.listed.keys():
            self._attending.pop(address).cancel()
            self.ready.discard(address)
            self.unfit.pop(address, None)  # another may come at the same address
        for address in self.listed.keys() - self._attending.keys():
            self._attending[address] = asyncio.create_task(self._attend(address))

    def doubt(self, address: str) -> None:
        """Give a worker no jobs until its lease is confirmed: one that was restarted has none."""
        self.ready.discard(address)

    async def _attend(self, address: str) -> None:
        try:
            while True:
                await self._enrol(address)
                await self._keep(address)
                self.ready.discard(address)
        except _UnfitError as error:
            self.ready.discard(address)
            self.unfit[address] = reason = f"the worker {address} {error}"
            self._tell(f"{reason}, so it is left out")
            await self._release(address)

    async def _enrol(self, address: str) -> None:
        if not is_safe(address):
            raise _UnfitError("is not on loopback, and has no TLS")
        self._greeted.add(address)
        long = LONGEST_STEP * self._patience
        code, scheduler, public_key = await self._ask(address, worker.greet, long)
        if code != code_identity():
            raise _UnfitError(f"has Pudica {code}, not {code_identity()}")
        if not is_safe(scheduler):
            raise _UnfitError("reaches the scheduler off loopback, and without TLS")
        keys = self._key.wrapped_for(public_key), self._sealed_scanner
        if not (fingerprint := await self._ask(address, worker.enrol, *keys, seconds=long)):
            raise _UnfitError("cannot prepare the search: run `pudica scan` there to see why")
        if self._key.open(fingerprint, address) != self._fingerprint:
            raise _UnfitError("would search for other forms, as its extensions differ")

    async def _keep(self, address: str) -> None:
        """Renew the lease for as long as the worker has it."""
        last_running = time.monotonic()
        while state := await self._ask(address, worker.renew, LEASE * self._patience):
            self.ready.add(address)
            is_running, pauses = state
            self.last_work = time.monotonic() if pauses else self.last_work
            last_running = time.monotonic() if is_running else last_running
            if time.monotonic() - last_running > self._patience:
                raise _UnfitError("is paused")
            if max(pauses, default=0) > LONGEST_STEP * self._patience:
                raise _UnfitError("makes no progress")
            due = time.monotonic() + RENEWAL * self._patience
            while address in self.ready and time.monotonic() < due:
                await asyncio.sleep(POLL_SECONDS)

    async def _ask(
        self, address: str, function: Callable[..., Any], *arguments: object, seconds: float = 0
    ) -> Any:
        """Call a function of `worker` there, outside its queue of tasks."""
        try:
            async with asyncio.timeout(seconds or self._patience):
                answers = await self._client.run(
                    function, self._scan, *arguments, workers=[address]
                )
            return answers[address]
        except Exception as error:
            # Dask may hand on only the words of the worker's error.
            if re.search("ModuleNotFoundError|ImportError|AttributeError", repr(error)):
                raise _UnfitError("has no Pudica, or one of another version") from None
            # It may have died or left. Then the scheduler stops listing it, which ends this task.
            await asyncio.sleep(3 * POLL_SECONDS)
            raise _UnfitError("does not answer") from None

    async def _release(self, address: str) -> None:
        if address in self._greeted:
            with suppress(Exception):  # then its lease runs out
                async with asyncio.timeout(min(self._patience, 3)):
                    await self._client.run(worker.release, self._scan, workers=[address])

    async def close(self) -> None:
        """Take the keys back from every worker that can be reached."""
        for task in self._attending.values():
            task.cancel()
        self.ready.clear()
        await asyncio.gather(*map(self._release, self._greeted & self.listed.keys()))
