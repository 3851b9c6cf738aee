"""The user-space service as a replica: from pudica_answer down, with libc and libcrypto stubbed."""

from pudica.targets.client import HASHES, MAX_BODY, REPLY, REQUEST
from pudica.targets.limits import DEFAULT_SPLITS
from pudica.targets.replica.base import Conditions, Ready
from pudica.targets.replica.core import CoreReplica, digest_stub
from pudica.targets.replica.layouts import read_layouts
from pudica.targets.replica.sandbox import Sandbox
from pudica.validators.recording import Content, Declared


class ServiceReplica(CoreReplica):
    default_splits = DEFAULT_SPLITS

    def set_up(self, sandbox: Sandbox, conditions: Conditions) -> Ready:
        worker, options = read_layouts(
            self.program.path, "/backend_core.c", "pudica_worker", "options"
        )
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
        add_libc_stubs(sandbox)

        def answer(data: bytes) -> bytes:
            sandbox.show(request, data)
            keys = self.program.address_of("keyring")
            sandbox.call("pudica_answer", worker_address, job_address, keys, request, reply)
            return sandbox.read(
                reply, REPLY.size + REPLY.unpack(sandbox.read(reply, REPLY.size))[2]
            )

        master_key = Declared("the vault", Content.MASTER_KEY, vault, 16)
        return self.ready(sandbox, conditions, job_address, master_key, answer)


def add_libc_stubs(sandbox: Sandbox) -> None:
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
