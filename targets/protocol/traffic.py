"""Clients that keep a service busy, and check every answer."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import Protocol, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Client, ServiceError, Status

MAX_SECONDS = 900  # the traffic stops by itself

Exercise = Callable[[Client, str, rsa.RSAPublicKey, bytes], bool]


def _verifies(
    key: rsa.RSAPublicKey, signature: bytes, message: bytes, scheme: padding.AsymmetricPadding
) -> bool:
    try:
        key.verify(signature, message, scheme, SHA256())
    except InvalidSignature:
        return False
    return True


def _sign_pkcs1(client: Client, key_id: str, key: rsa.RSAPublicKey, message: bytes) -> bool:
    return _verifies(key, client.sign(key_id, message), message, padding.PKCS1v15())


def _sign_pss(client: Client, key_id: str, key: rsa.RSAPublicKey, message: bytes) -> bool:
    scheme = padding.PSS(padding.MGF1(SHA256()), SHA256.digest_size)
    return _verifies(key, client.sign(key_id, message, padding="pss"), message, scheme)


def _decrypt_oaep(client: Client, key_id: str, key: rsa.RSAPublicKey, message: bytes) -> bool:
    ciphertext = key.encrypt(message, padding.OAEP(padding.MGF1(SHA256()), SHA256(), None))
    return client.decrypt(key_id, ciphertext) == message


def _decrypt_pkcs1(client: Client, key_id: str, key: rsa.RSAPublicKey, message: bytes) -> bool:
    ciphertext = key.encrypt(message, padding.PKCS1v15())
    return client.decrypt(key_id, ciphertext, padding="pkcs1") == message


EXERCISES: list[Exercise] = [_sign_pkcs1, _decrypt_oaep, _sign_pss, _decrypt_pkcs1]


class Reachable(Protocol):
    """Anything that clients can connect to."""

    def connect(self) -> Client: ...


class Traffic:
    """Clients that sign and decrypt with each key in turn, and count right and wrong answers.

    They reconnect when an attack restarts the service.
    """

    def __init__(self, service: Reachable, keys: LabKeys, clients: int = 3) -> None:
        self.verified = 0
        self.wrong = 0
        self.errors: Counter[str] = Counter()
        self._service = service
        self._keys = {key_id: key.public_key() for key_id, key in keys.private.items()}
        self._lock = threading.Lock()
        self._deadline = time.monotonic() + MAX_SECONDS
        self._clients, self._running = clients, ExitStack()

    def __enter__(self) -> Self:
        self._running.enter_context(self.clients(self._clients))
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    @contextmanager
    def clients(self, count: int, patience: float = 2) -> Iterator[None]:
        """Run `count` more clients for the block, as for traffic that has none of its own.

        At the end it waits `patience` seconds for the requests that are under way.
        """
        stop = threading.Event()
        threads = [
            threading.Thread(target=self._work, args=(n, stop), daemon=True) for n in range(count)
        ]
        try:
            for thread in threads:
                thread.start()
            yield
        finally:
            stop.set()
            # A client that waits on a hung service is released when the service is ended.
            deadline = time.monotonic() + patience
            for thread in (thread for thread in threads if thread.is_alive()):
                thread.join(max(deadline - time.monotonic(), 0))

    def ask_once(self, client: Client) -> None:
        """Have the first key sign one message through this client, and count the answer."""
        self._check(client, EXERCISES[0], next(iter(self._keys)))

    def _going(self, stop: threading.Event) -> bool:
        return not stop.is_set() and time.monotonic() < self._deadline

    def _work(self, number: int, stop: threading.Event) -> None:
        turn = number % len(EXERCISES)
        exercises = EXERCISES[turn:] + EXERCISES[:turn]
        jobs = cycle([(exercise, key_id) for exercise in exercises for key_id in self._keys])
        while self._going(stop):
            try:
                with self._service.connect() as client:
                    while self._going(stop):
                        self._check(client, *next(jobs))
            except OSError:
                stop.wait(0.005)

    def _check(self, client: Client, exercise: Exercise, key_id: str) -> None:
        try:
            right = exercise(client, key_id, self._keys[key_id], os.urandom(32))
        except ServiceError as error:
            with self._lock:
                if error.status == Status.DECRYPT_FAILED:
                    self.wrong += 1
                # Giving up after many aborts is what the service should do.
                elif error.status != Status.ABORTED:
                    self.errors[str(error)] += 1
            return
        with self._lock:
            self.verified += right
            self.wrong += not right
