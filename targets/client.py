"""The public client of `pudica serve` and of the kernel module. See docs/service.md."""

from pudica.targets.protocol.client import (
    HASHES,
    ID_SIZE,
    MAX_BODY,
    REPLY,
    REQUEST,
    VERSION,
    Client,
    Request,
    ServiceError,
    Statistics,
    Status,
    pack_request,
)

__all__ = [
    "HASHES",
    "ID_SIZE",
    "MAX_BODY",
    "REPLY",
    "REQUEST",
    "VERSION",
    "Client",
    "Request",
    "ServiceError",
    "Statistics",
    "Status",
    "pack_request",
]
