"""What a target tells the lab so that its compiled code can run in a Sandbox."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pudica.targets.base import Service, Setup
from pudica.targets.client import Client, Request
from pudica.targets.model.hooks import ModelError
from pudica.targets.replica.layouts import Layout
from pudica.targets.replica.program import load_program
from pudica.targets.replica.sandbox import Sandbox
from pudica.targets.wrapping import WrappedKey
from pudica.validators.recording import Content, Declared


@dataclass(frozen=True)
class Conditions:
    key: WrappedKey
    master: bytes = field(repr=False)
    splits: int
    portable: bool = False  # without MULX and ADX


@dataclass(frozen=True)
class Ready:
    answer: Callable[[bytes], bytes]  # a request of the socket's protocol, to its whole reply
    declared: list[Declared]


class Replica(Service):
    """Each sandbox that it sets up is a fresh copy of the target."""

    requests = frozenset(
        {Request.RAW, Request.SIGN_PKCS1, Request.DECRYPT_PKCS1, Request.DECRYPT_OAEP}
    )
    default_splits = 1

    def __init__(self, path: Path, setup: Setup) -> None:
        self.program, self.setup = load_program(path), setup
        self.splits = setup.splits or self.default_splits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @abstractmethod
    def set_up(self, sandbox: Sandbox, conditions: Conditions) -> Ready:
        """Stands in for start-up. Whatever it leaves outside the declared ranges is visible."""

    def connect(self) -> Client:
        raise ModelError("a replica takes no clients")

    def problem(self) -> str:
        return ""

    def details(self) -> dict[str, object]:
        path = self.program.path
        return {"program": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


_JOB = {
    "sealed.operation": Content.TAG,
    "sealed.state_tag": Content.TAG,
    "sealed.table_tag": Content.TAG,
    "sealed.state": Content.CIPHERTEXT,
    "sealed.table": Content.CIPHERTEXT,
    "output": Content.RESULT,
    "result_size": Content.RESULT_SIZE,
}
_KEY = {"modulus": Content.PUBLIC_KEY, "tag": Content.TAG, "sealed": Content.CIPHERTEXT}


def declare(
    name: str, address: int, layout: Layout, contents: dict[str, Content]
) -> list[Declared]:
    members = ((path, content, layout.find(path)) for path, content in contents.items())
    return [Declared(f"{name}.{p}", what, address + m.offset, m.size) for p, what, m in members]


def declare_job(address: int, job: Layout) -> list[Declared]:
    return declare("job", address, job, _JOB)


def fill_keyring(
    sandbox: Sandbox, keyring: Layout, named: Layout, key: WrappedKey
) -> list[Declared]:
    sandbox.set("keyring", 1, offset=keyring.find("count").offset)
    address = sandbox.program.address_of("keyring") + keyring.find("keys").offset
    sandbox.write(address, key.record())
    sandbox.names.add("keyring.keys[0]", address, named)
    return declare("key", address + named.find("key").offset, named.find("key"), _KEY)


def digest_stub(sandbox: Sandbox, number: int, data: int, size: int, out: int) -> None:
    """The replicas store each hash's number in place of a pointer to it."""
    name = ("sha1", "sha224", "sha256", "sha384", "sha512")[number - 1]
    sandbox.show(out, hashlib.new(name, sandbox.read(data, size)).digest())
