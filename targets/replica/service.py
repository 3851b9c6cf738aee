"""The user-space service as a replica: from pudica_answer down, with libc and libcrypto stubbed."""

from pudica.targets.client import HASHES, MAX_BODY, REPLY, REQUEST
from pudica.targets.limits import DEFAULT_SPLITS
from pudica.targets.replica.base import (
    Conditions,
    Ready,
    Replica,
    declare_job,
    digest_stub,
    fill_keyring,
)
from pudica.targets.replica.layouts import read_layouts
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.recording import Content, Declared


class ServiceReplica(Replica):
    default_splits = DEFAULT_SPLITS

    def set_up(self, sandbox: Sandbox, conditions: Conditions) -> Ready:
        structures = "pudica_worker", "options", "pudica_keyring", "pudica_named_key"
        worker, options, *keyring = read_layouts(self.program.path, "/backend_core.c", *structures)
        worker_address = self.program.address_of("workers")
        job_address = worker_address + worker.find("job").offset
        sandbox.names.add("worker", worker_address, worker)
        request = sandbox.allocate("request", REQUEST.size + MAX_BODY)
        reply = sandbox.allocate("reply", REPLY.size + MAX_BODY)

        vault = sandbox.allocate("the master key's page", 4096)
        sandbox.write(vault, conditions.master)
        sandbox.set("pudica_vault", vault)
        sandbox.set("protection_key", 1, 4)
        sandbox.set("use_adx", not conditions.portable, 1)
        sandbox.set("options", conditions.splits, 4, options.find("splits").offset)
        for number in HASHES.values():
            sandbox.set("digests", number, offset=8 * number)
        _add_stubs(sandbox)

        def answer(data: bytes) -> bytes:
            sandbox.show(request, data)
            keys = self.program.address_of("keyring")
            sandbox.call("pudica_answer", worker_address, job_address, keys, request, reply)
            return sandbox.read(
                reply, REPLY.size + REPLY.unpack(sandbox.read(reply, REPLY.size))[2]
            )

        declared = declare_job(job_address, worker.find("job"))
        declared += fill_keyring(sandbox, keyring[0], keyring[1], conditions.key)
        return Ready(answer, [*declared, Declared("the vault", Content.MASTER_KEY, vault, 16)])


def _add_stubs(sandbox: Sandbox) -> None:
    def getrandom(out: int, size: int, *_: int) -> int:
        sandbox.show(out, sandbox.randomness.randbytes(size))
        return size

    def digest(data: int, size: int, out: int, _length: int, number: int, _: int) -> int:
        digest_stub(sandbox, number, data, size, out)
        return 1

    def memcpy(to: int, source: int, size: int, *_: int) -> int:
        sandbox.show(to, sandbox.read(source, size))
        return to

    def memset(to: int, value: int, size: int, *_: int) -> int:
        sandbox.show(to, bytes([value & 255]) * size)
        return to

    sandbox.stubs |= {"getrandom": getrandom, "EVP_Digest": digest}
    sandbox.stubs |= {"memcpy": memcpy, "memmove": memcpy, "memset": memset}
    sandbox.stubs |= dict.fromkeys(("pkey_set", "usleep"), lambda *_: 0)
