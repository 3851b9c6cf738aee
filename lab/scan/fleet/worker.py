"""What runs in a Dask worker. It holds a scan's keys in memory only, and only on a lease.

Dask logs the arguments, traceback and text of whatever raises, so nothing here does. The functions
that take `dask_worker` run on the worker's event loop.
"""

import asyncio
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from distributed import get_worker

from pudica.lab.scan.fleet.identity import NotHereError, code_identity
from pudica.lab.scan.fleet.sealing import ScanKey
from pudica.validators.dumps.sharing import Share, TooLargeToShareError
from pudica.validators.errors import InputError, PudicaError
from pudica.validators.search.scanner import Scanner

SCANNER_LABEL = "scanner"
# Now, and not at the first scan: the files may be upgraded under a running worker.
CODE = code_identity()


class UnfinishedError(Exception):
    """A job was not done. The message says why, and is the reason of an inconclusive case."""


@dataclass
class _Lease:
    private_key: X25519PrivateKey = field(default_factory=X25519PrivateKey.generate, repr=False)
    keys: tuple[ScanKey, Scanner] | None = field(default=None, repr=False)
    expiry: asyncio.TimerHandle | None = None
    last_steps: dict[int, float] = field(default_factory=dict)  # of each thread that has a job


_leases: dict[tuple[str, str], _Lease] = {}  # by scan and worker: a process may have several


def _extend(scan: str, worker: Any, seconds: float) -> None:
    lease = _leases[scan, worker.address]
    if lease.expiry:
        lease.expiry.cancel()
    lease.expiry = asyncio.get_running_loop().call_later(seconds, release, scan, worker)


def greet(scan: str, seconds: float, dask_worker: Any) -> tuple[str, str, bytes]:
    """Begin a lease. Return the worker's code, its address for the scheduler, and a public key."""
    release(scan, dask_worker)
    lease = _leases[scan, dask_worker.address] = _Lease()
    _extend(scan, dask_worker, seconds)
    return CODE, dask_worker.scheduler.address, lease.private_key.public_key().public_bytes_raw()


async def enrol(scan: str, wrapped_key: bytes, sealed_scanner: bytes, dask_worker: Any) -> bytes:
    """Prepare the search, and return its fingerprint, sealed; or nothing, if that fails."""

    def prepare(lease: _Lease) -> bytes:
        key = ScanKey.unwrapped(wrapped_key, lease.private_key)
        scanner = key.open(sealed_scanner, SCANNER_LABEL)
        lease.keys = key, scanner
        return key.seal(scanner.fingerprint(), dask_worker.address)

    try:
        return await asyncio.to_thread(prepare, _leases[scan, dask_worker.address])
    except (Exception, SystemExit):
        return b""


def renew(scan: str, seconds: float, dask_worker: Any) -> tuple[bool, list[float]] | None:
    """Extend the lease, or return None if it has ended.

    Return whether the worker takes jobs, and for each running one the time since its last step.
    """
    if (lease := _leases.get((scan, dask_worker.address))) is None:
        return None
    _extend(scan, dask_worker, seconds)
    now = time.monotonic()
    pauses = [now - step for step in lease.last_steps.copy().values()]
    return dask_worker.status.name == "running", pauses


def release(scan: str, dask_worker: Any) -> None:
    """Drop the scan's keys. Its running jobs end at their next step."""
    if lease := _leases.pop((scan, dask_worker.address), None):
        lease.keys = None
        if lease.expiry:
            lease.expiry.cancel()


def work(scan: str, task: str, sealed_job: bytes) -> bytes | str:
    """Do a job, and return its answer or error, sealed. Without a lease, return this address."""
    address, thread = str(get_worker().address), threading.get_ident()
    lease = _leases.get((scan, address))
    if lease is None or (keys := lease.keys) is None:
        return address

    def step() -> None:
        if lease.keys is None:
            raise CancelledError
        lease.last_steps[thread] = time.monotonic()

    key, scanner = keys
    try:
        step()
        answer = key.open(sealed_job, task).run(scanner, Share(step))
    except CancelledError:
        return address
    except (Exception, SystemExit) as error:
        answer = _without_data(error, address)
    finally:
        lease.last_steps.pop(thread, None)
    return key.seal(answer, f"{task} answer")


def _without_data(error: BaseException, address: str) -> Exception:
    """Return an error for the client to raise, with no frames and no text that may show a key."""
    if type(error) in (NotHereError, TooLargeToShareError, InputError):
        return type(error)(*error.args)  # type: ignore[return-value]
    cause = error.strerror if isinstance(error, OSError) else None
    cause = str(error) if isinstance(error, PudicaError) else cause or type(error).__name__
    return UnfinishedError(f"the search failed on the worker {address}: {cause}")
