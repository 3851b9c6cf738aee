"""What the service and the module share as replicas: the core's job, keyring and sealing."""

import hashlib
from collections.abc import Callable, Sequence

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from pudica.targets.host.machine import BackEnd
from pudica.targets.protocol.client import Request, Status
from pudica.targets.replica.base import Ready, Replica, StartState, Tampering, declare
from pudica.targets.replica.layouts import Layout, read_layouts
from pudica.targets.replica.requests import KnownRequest
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.traces.recording import Content, Declared, Seal, Sealing

NAMING_KEY, OPERATION_KEY = b"\xf1", b"\xf2"  # as in native/core/split.c
MODE_PKCS1, MODE_CHECK_KEY, BLOCK = 1, 2, 16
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
    """A replica of a program that runs Pudica's core: the service, or the module."""

    back_ends = tuple(reversed(BackEnd))
    runs_whole_core = True

    def layouts(self) -> list[Layout]:
        """Return the layouts of the job, the keyring and a named key."""
        names = "pudica_job", "pudica_keyring", "pudica_named_key"
        return read_layouts(self.program.path, "/requests.c", *names)

    def workspace_layout(self) -> Layout:
        return read_layouts(self.program.path, "/step.c", "pudica_workspace")[0]

    def _key_address(self, index: int) -> int:
        _, keyring, named = self.layouts()
        return self.program.address_of("keyring") + keyring.find("keys").offset + index * named.size

    def fill_keyring(self, sandbox: Sandbox, start: StartState) -> None:
        """Write the wrapped keys into the program's keyring, and name them."""
        _, keyring, named = self.layouts()
        sandbox.set("keyring", len(start.keys), offset=keyring.find("count").offset)
        for index, key in enumerate(start.keys):
            sandbox.write(self._key_address(index), key.record())
            sandbox.names.add(f"keyring.keys[{index}]", self._key_address(index), named)

    def ready(
        self,
        sandbox: Sandbox,
        start: StartState,
        job_address: int,
        workspace_address: int,
        master_key: Declared,
        begin: Callable[[bytes], None],
        finish: Callable[[], bytes],
    ) -> Ready:
        """Declare the keyring and the job, and return the target as ready for requests."""
        job, _, named = self.layouts()
        workspace = self.workspace_layout()
        sandbox.names.workspaces.append(
            range(workspace_address, workspace_address + workspace.size)
        )
        declared = declare("job", job_address, job, _JOB)
        keys = {}
        for index, key in enumerate(start.keys):
            keys[address := self._key_address(index) + named.find("key").offset] = key
            declared += declare(f"key {key.id}", address, named.find("key"), _KEY)

        def at(path: str) -> int:
            return job_address + job.find(path).offset

        def number(path: str) -> int:
            return int.from_bytes(sandbox.read(at(path), job.find(path).size), "little")

        def sealing(_: Sequence[Seal]) -> Sealing:
            key = keys.get(number("key"), start.keys[0])
            order = sandbox.read(at("order"), at("order.input") - at("order") + key.bits // 8)
            back_end = number("back_end").to_bytes(BLOCK, "little")
            naming_key = _last_block(start.master, NAMING_KEY + bytes(BLOCK - 1))
            name = _last_block(naming_key, key.sealed[-BLOCK:] + back_end + order)
            return Sealing(_last_block(start.master, OPERATION_KEY + name[1:]), (name,))

        def ordered() -> KnownRequest:
            key = keys.get(number("key"), start.keys[0])
            kind = Request.DECRYPT_PKCS1 if number("order.mode") == MODE_PKCS1 else Request.RAW
            return KnownRequest("", kind, sandbox.read(at("order.input"), key.bits // 8), key.id)

        first_key = self._key_address(0) + named.find("key.sealed").offset
        tamperings = {
            "the wrapped key": Tampering(first_key, 1, 0, lasts=True),
            "the sealed state": Tampering(at("sealed.state"), 1, 1),
            "the sealed table": Tampering(at("sealed.table"), 1, 1),
            # The first transaction then only unwraps the key, as at start-up.
            "the mode": Tampering(at("order.mode"), MODE_CHECK_KEY, 0, Status.BAD_REQUEST),
        }
        chosen = start.back_end or self.back_ends[0]
        for other in (each for each in self.back_ends if each is not chosen):
            switch = Tampering(at("back_end"), chosen.number ^ other.number, 1)
            tamperings[f"the back end, to {other},"] = switch
        return Ready(
            begin,
            finish,
            [*declared, master_key],
            ordered,
            workspaces={workspace_address: workspace},
            passed_pointers={"the job": job_address, "the workspace": workspace_address},
            tamperings=tamperings,
            sealing=sealing,
        )


def _last_block(key: bytes, data: bytes) -> bytes:
    """Return the data's CBC-MAC, which for one block is plain AES."""
    return Cipher(algorithms.AES(key), modes.CBC(bytes(BLOCK))).encryptor().update(data)[-BLOCK:]


def digest_stub(sandbox: Sandbox, number: int, data: int, size: int, out: int) -> None:
    """Hash the data at an address into `out`, in place of the library or the kernel.

    The replicas store each hash's number in place of a pointer to it.
    """
    name = ("sha1", "sha224", "sha256", "sha384", "sha512")[number - 1]
    sandbox.show(out, hashlib.new(name, sandbox.read(data, size)).digest())
