"""What the service and the module share as replicas: the core's job, keyring and sealing."""

import hashlib
from collections.abc import Callable

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from pudica.targets.client import Status
from pudica.targets.replica.base import Conditions, Ready, Replica, Tampering, declare
from pudica.targets.replica.layouts import Layout, read_layouts
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.recording import Content, Declared, Sealing

NAMING_KEY, OPERATION_KEY = b"\xf1", b"\xf2"  # as in native/core/split.c
MODE_CHECK_KEY, BLOCK = 2, 16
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


class CoreReplica(Replica):
    checks_range = True

    def layouts(self) -> list[Layout]:
        names = "pudica_job", "pudica_keyring", "pudica_named_key"
        return read_layouts(self.program.path, "/requests.c", *names)

    def ready(
        self,
        sandbox: Sandbox,
        conditions: Conditions,
        job_address: int,
        master_key: Declared,
        answer: Callable[[bytes], bytes],
    ) -> Ready:
        """Fills the keyring, and declares it and the job."""
        job, keyring, named = self.layouts()
        sandbox.set("keyring", 1, offset=keyring.find("count").offset)
        address = self.program.address_of("keyring") + keyring.find("keys").offset
        sandbox.write(address, conditions.key.record())
        sandbox.names.add("keyring.keys[0]", address, named)
        declared = declare("job", job_address, job, _JOB)
        declared += declare("key", address + named.find("key").offset, named.find("key"), _KEY)

        def at(path: str) -> int:
            return job_address + job.find(path).offset

        def sealing() -> Sealing:
            order_size = job.find("order.input").offset - job.find("order").offset
            order = sandbox.read(at("order"), order_size + conditions.key.bits // 8)
            naming_key = _last_block(conditions.master, NAMING_KEY + bytes(BLOCK - 1))
            name = _last_block(naming_key, conditions.key.sealed[-BLOCK:] + order)
            return Sealing(_last_block(conditions.master, OPERATION_KEY + name[1:]), (name,))

        tamperings = {
            "the wrapped key": Tampering(
                address + named.find("key.sealed").offset, 1, 0, lasts=True
            ),
            "the sealed state": Tampering(at("sealed.state"), 1, 1),
            "the sealed table": Tampering(at("sealed.table"), 1, 1),
            # The first transaction then only unwraps the key, as at start-up.
            "the mode": Tampering(at("order.mode"), MODE_CHECK_KEY, 0, Status.BAD_REQUEST),
        }
        return Ready(answer, [*declared, master_key], tamperings, sealing)


def _last_block(key: bytes, data: bytes) -> bytes:
    """A CBC-MAC, which for one block is plain AES."""
    return Cipher(algorithms.AES(key), modes.CBC(bytes(BLOCK))).encryptor().update(data)[-BLOCK:]


def digest_stub(sandbox: Sandbox, number: int, data: int, size: int, out: int) -> None:
    """The replicas store each hash's number in place of a pointer to it."""
    name = ("sha1", "sha224", "sha256", "sha384", "sha512")[number - 1]
    sandbox.show(out, hashlib.new(name, sandbox.read(data, size)).digest())
