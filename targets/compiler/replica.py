"""The RSA example of `pudica cc` as a replica: from private_operation down, with the runtime."""

from contextlib import suppress
from itertools import accumulate

from cryptography.hazmat.primitives.ciphers.aead import AESOCB3

from pudica.targets.client import REQUEST, Request, Status
from pudica.targets.model.pages import PAGE
from pudica.targets.replica.base import Conditions, Ready, Replica, declare
from pudica.targets.replica.layouts import Layout
from pudica.targets.replica.questions import reply_of
from pudica.targets.replica.sandbox import Sandbox
from pudica.targets.replica.service import add_libc_stubs
from pudica.targets.wrapping import NONCE_SIZE, TAG_SIZE, public_part
from pudica.validators.recording import Content, Declared

STACK_KIB, BLOCK = 8, 16
# The struct peapods_piece of native/peapods/abi.h.
_SIZES = {"data": 8, "size": 8, "nonce": 16, "tag": 16, "edge_tag": 16, "edges": 32}
_MEMBERS = map(Layout, accumulate(_SIZES.values(), initial=0), _SIZES.values())
_PIECE = Layout(0, sum(_SIZES.values()), dict(zip(_SIZES, _MEMBERS, strict=True)))
_SEAL = {"tag": Content.TAG, "edge_tag": Content.TAG, "edges": Content.CIPHERTEXT}
_SEALED = b"\0\0\0\x80"  # ends a nonce's block
_WITHOUT_EFFECT = (
    "dl_iterate_phdr dprintf fopen madvise pkey_set pthread_mutex_lock pthread_mutex_unlock "
    "pthread_setcancelstate pthread_sigmask sigdelset sigfillset usleep"
)


class _StoppedError(Exception):
    """The call does not return."""


class ExampleReplica(Replica):
    requests = frozenset({Request.RAW})
    default_splits = 16

    def set_up(self, sandbox: Sandbox, conditions: Conditions) -> Ready:
        program, size = self.program, conditions.key.bits // 8
        vault = sandbox.allocate("the master key's page", PAGE)
        sandbox.write(vault, conditions.master)
        sandbox.set("pudica_vault", vault)
        sandbox.set("protection_key", 1, 4)
        sandbox.set("peapods_stack", sandbox.allocate("the regions' stack", STACK_KIB * 1024))
        key = next(each.address for each in program.sections if each.name == "peapods_pieces")
        self._seal_key(sandbox, conditions, key)
        output, block, seed = (sandbox.allocate(n, size) for n in ("output", "input", "seed"))
        arguments = output, block, size, seed, not conditions.portable, conditions.splits
        _add_stubs(sandbox)

        def answer(request: bytes) -> bytes:
            sandbox.show(block, request[REQUEST.size :])
            sandbox.show(seed, sandbox.randomness.randbytes(BLOCK))
            try:
                is_checked = sandbox.call("private_operation", *arguments) & 1
            except _StoppedError as stop:
                return reply_of(
                    Status.ABORTED if "keeps aborting" in str(stop) else Status.INTERNAL
                )
            if not is_checked:
                return reply_of(Status.FAULT)
            return reply_of(Status.OK, sandbox.read(output, size))

        workspace = _first_local(sandbox, arguments)
        pieces = {"key": key, "w": workspace, "the carried locals": workspace + _PIECE.size}
        declared = [
            Declared("the vault", Content.MASTER_KEY, vault, BLOCK),
            Declared("output", Content.RESULT, output, size),
        ]
        for name, address in pieces.items():
            data, length = (
                _word(sandbox, address + _PIECE.find(m).offset) for m in ("data", "size")
            )
            sandbox.names.add(name, data, length)
            if body := length // BLOCK * BLOCK:
                declared.append(Declared(name, Content.CIPHERTEXT, data, body))
            declared += declare(name, address, _PIECE, _SEAL)
        return Ready(answer, declared)

    def _seal_key(self, sandbox: Sandbox, conditions: Conditions, at: int) -> None:
        """As load_key would leave it, but by another implementation of the cipher."""
        variable, wrapped = self.program.symbols["key"], conditions.key
        limbs = wrapped.bits // 128
        header = limbs.to_bytes(8, "little") + wrapped.e.to_bytes(8, "little")
        cipher, nonces = (
            AESOCB3(conditions.master),
            [n.to_bytes(NONCE_SIZE, "little") for n in (0, 1)],
        )
        parts = cipher.decrypt(wrapped.nonce, wrapped.sealed, public_part(wrapped.n, wrapped.e))
        plain = header + parts[: 7 * 8 * limbs]
        body = cipher.encrypt(nonces[0], plain.ljust(variable.size, b"\0"), None)
        edges = cipher.encrypt(nonces[1], bytes(2 * BLOCK), None)
        sandbox.write(variable.address, body[:-TAG_SIZE])
        for member, value in {
            "nonce": nonces[0] + _SEALED,
            "tag": body[-TAG_SIZE:],
            "edges": edges[:-TAG_SIZE],
            "edge_tag": edges[-TAG_SIZE:],
        }.items():
            sandbox.write(at + _PIECE.find(member).offset, value)


def _word(sandbox: Sandbox, address: int) -> int:
    return int.from_bytes(sandbox.read(address, 8), "little")


def _stop(*_: int) -> None:
    raise _StoppedError


def _first_local(sandbox: Sandbox, arguments: tuple[int, ...]) -> int:
    """Their pieces are on the stack, so a call is taken as far as the runtime's first nonce."""
    stubs, sandbox.stubs = sandbox.stubs, sandbox.stubs | {"getrandom": _stop}
    with suppress(_StoppedError):
        sandbox.call("private_operation", *arguments)
    sandbox.stubs = stubs
    return _word(sandbox, sandbox.program.address_of("run"))


def _add_stubs(sandbox: Sandbox) -> None:
    errno = sandbox.allocate("errno", 4)

    def die(_descriptor: int, message: int, *_: int) -> None:
        raise _StoppedError(sandbox.read(message, 80))

    add_libc_stubs(sandbox)
    sandbox.stubs |= dict.fromkeys(_WITHOUT_EFFECT.split(), lambda *_: 0)
    sandbox.stubs |= {"__errno_location": lambda *_: errno, "vdprintf": die}
