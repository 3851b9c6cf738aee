"""Decides to which addresses keys may travel: to this machine's loopback, or over TLS."""

import importlib.util
import ipaddress
from urllib.parse import urlsplit

from pudica.validators.errors import InputError

TLS_HINT = "keys travel to the workers, so that needs a tls:// address"


def is_safe(address: str) -> bool:
    """Whether an address has TLS or is on loopback. No name is looked up: answers change."""
    parts = urlsplit(address)
    if parts.scheme == "tls" or parts.hostname == "localhost":
        return True
    try:
        return ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False


def with_scheme(address: str) -> str:
    """Return the address as Dask is to take it, whatever its configured default."""
    return address if "://" in address else f"tcp://{address}"


def check_scheduler(address: str) -> None:
    """Raise InputError unless Dask is installed, and the address is one that keys may go to."""
    if importlib.util.find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask: install Pudica with its `fleet` extra")
    try:
        parts = urlsplit(address := with_scheme(address))
        # Dask would read a host out of what stands before an @, or after a slash.
        is_plain = address == f"{parts.scheme}://{parts.netloc}" and "@" not in address
        is_sound = is_plain and parts.scheme in ("tcp", "tls") and parts.hostname and parts.port
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InputError("--scheduler takes tls://HOST:PORT, or tcp://HOST:PORT on loopback")
    if not is_safe(address):
        raise InputError(f"the scheduler is not on loopback: {TLS_HINT}")
