"""Requests whose answers are known, so that no wrong result is ever counted as speed."""

import random

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Client, Request, ServiceError, Status, pack_request
from pudica.validators.errors import PudicaError


class WrongResultError(PudicaError):
    """A service that was being timed gave a wrong answer."""


def known_answer(keys: LabKeys) -> tuple[bytes, bytes]:
    """Return a request for a private-key operation, and its result."""
    key_id, key = next(iter(keys.private.items()))
    public, size = key.public_key().public_numbers(), key.key_size // 8
    answer = random.randrange(public.n)
    block = pow(answer, public.e, public.n).to_bytes(size)
    return pack_request(Request.RAW, key_id, block), answer.to_bytes(size)


def is_answered(client: Client, answer: bytes) -> bool:
    """Read a reply, and return whether it is the answer: on hardware it may be given up."""
    try:
        if client.receive() != answer:
            raise WrongResultError("a service gave a wrong result")
    except ServiceError as error:
        if error.status != Status.ABORTED:
            raise
        return False
    return True
