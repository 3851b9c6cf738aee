"""The RSA example of `pudica cc` as a replica: start-up, load_key, and private_operation."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from operator import xor

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESOCB3
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pudica.targets.host.machine import BackEnd
from pudica.targets.keys.wrapping import NONCE_SIZE, WrappedKey, public_part
from pudica.targets.model.hooks import ModelError
from pudica.targets.protocol.client import REQUEST, Request, Status
from pudica.targets.replica.base import Ready, Replica, StartState, declare
from pudica.targets.replica.layouts import Layout, read_layouts
from pudica.targets.replica.libc import add_libc_stubs
from pudica.targets.replica.requests import KnownRequest, reply_of
from pudica.targets.replica.sandbox import Sandbox, StoppedError
from pudica.validators.traces.recording import Content, Declared, Seal, Sealing

STACK_KIB, BLOCK = 8, 16
SET_UP_STACK = 16 * 1024
KEY_FILE_SIZE = 2560  # with zeros after the DER, whose length depends on the key


def _layout(**sizes: int) -> Layout:
    members = map(Layout, accumulate(sizes.values(), initial=0), sizes.values())
    return Layout(0, sum(sizes.values()), dict(zip(sizes, members, strict=True)))


# As in native/peapods/abi.h.
_SEAL = _layout(nonce=16, tag=16, edge_tag=16, edges=32)
_SEAL_CONTENTS = dict.fromkeys(("nonce", "tag", "edge_tag"), Content.TAG)
_SEAL_CONTENTS["edges"] = Content.CIPHERTEXT
_PIECE_HEAD, _REGION, _SLOT = struct.Struct("<QQ"), struct.Struct("<16xQQ"), struct.Struct("<QQ16x")
_SECRET_SLOTS, _SHARED = {0: "w", 1: "the carried locals"}, 2
_VALUES = _layout(seed=16, input=512, output=512)  # of private_operation
_WITHOUT_EFFECT = (
    "dl_iterate_phdr fopen pthread_mutex_lock pthread_mutex_unlock pthread_setcancelstate "
    "pthread_sigmask __register_atfork tdelete"
)


class ExampleReplica(Replica):
    """The RSA example as a replica. It has one key, and takes only raw blocks."""

    default_splits = 16

    def set_up(self, sandbox: Sandbox, start: StartState) -> Ready:
        size = start.keys[0].bits // 8
        vault = self._start(sandbox, start)
        # The set-up's frames are compared, so the locals that count as ciphertext must lie apart.
        sandbox.keep_stack(SET_UP_STACK)
        output, block, seed = (sandbox.allocate(n, size) for n in ("output", "input", "seed"))
        arguments = output, block, size, seed, start.back_end is not BackEnd.PORTABLE, start.splits

        def begin(request: bytes) -> None:
            sandbox.show(block, request[REQUEST.size :])
            sandbox.show(seed, sandbox.random_bytes(BLOCK))
            sandbox.enter("private_operation", *arguments)

        def finish() -> bytes:
            try:
                is_checked = sandbox.finish() & 1
            except StoppedError as stop:
                gave_up = "keeps aborting" in str(stop)
                return reply_of(Status.ABORTED if gave_up else Status.TAMPERED)
            if not is_checked:
                return reply_of(Status.FAULT)
            return reply_of(Status.OK, sandbox.read(output, size))

        # The locals are on the stack, so a call is taken as far as the runtime's first seed.
        stubs, sandbox.stubs = sandbox.stubs, sandbox.stubs | {"getrandom": _stop}
        with suppress(StoppedError):
            sandbox.call("private_operation", *arguments)
        sandbox.stubs = stubs
        pieces, values = self._find_pieces(sandbox)

        declared = [
            Declared("the vault", Content.MASTER_KEY, vault, BLOCK),
            Declared("values.output", Content.RESULT, values + _VALUES.find("output").offset, size),
        ]
        stack = self.program.symbols["peapods_stack"]
        (guarded,) = read_layouts(self.program.path, "/region.c", "peapods_stack")
        workspaces = {stack.address + guarded.find("frames").offset: Layout(0, STACK_KIB * 1024)}
        for name, (data, length, seal) in pieces.items():
            sandbox.names.add(name, data, length)
            workspaces[data] = Layout(0, length)
            if body := length // BLOCK * BLOCK:
                declared.append(Declared(name, Content.CIPHERTEXT, data, body))
            declared += declare(name, seal, _SEAL, _SEAL_CONTENTS)

        def ordered() -> KnownRequest:
            """Return the request that the memory now holds.

            The example takes a block above the modulus for its remainder.
            """
            given = sandbox.read(values + _VALUES.find("input").offset, size)
            remainder = int.from_bytes(given) % start.keys[0].n
            return KnownRequest("", Request.RAW, remainder.to_bytes(size))

        key, key_size, key_seal = pieces["key"]
        loaded = {at: sandbox.read(at, n) for at, n in ((key, key_size), (key_seal, _SEAL.size))}

        def restart() -> None:
            for address, image in loaded.items():
                sandbox.write(address, image)

        sealing = partial(_sealing, sandbox, start.master)
        return Ready(begin, finish, declared, ordered, workspaces, sealing=sealing, restart=restart)

    def _start(self, sandbox: Sandbox, start: StartState) -> int:
        """Run the runtime's start-up and load_key, and return the master key's address."""
        add_libc_stubs(sandbox)
        sandbox.stubs |= dict.fromkeys(_WITHOUT_EFFECT.split(), lambda *_: 0)
        _add_one_buffer_stubs(sandbox)
        vault, getrandom = (
            sandbox.read_word(self.program.address_of("pudica_vault")),
            sandbox.stubs["getrandom"],
        )

        def draw(out: int, size: int, *rest: int) -> int | None:
            if out != vault:
                return getrandom(out, size, *rest)
            sandbox.write(out, start.master)
            return size

        sandbox.stubs["getrandom"] = draw
        sandbox.call("start_up")
        key_file = sandbox.allocate("the key file", KEY_FILE_SIZE)
        sandbox.write(key_file, _as_der(start.keys[0], start.master))
        if not sandbox.call("load_key", key_file, KEY_FILE_SIZE):
            raise ModelError("the example did not take its key")
        return vault

    def _find_pieces(self, sandbox: Sandbox) -> tuple[dict[str, tuple[int, int, int]], int]:
        """Return each secret's address, size and seal; and the address of the local `values`."""
        (run,) = read_layouts(self.program.path, "/call.c", "run")
        sandbox.names.add("run", self.program.address_of("run"), run)
        number, frame, seals = (
            sandbox.read_word(self.program.address_of("run") + run.find(f"call.{member}").offset)
            for member in ("region", "frame", "seals")
        )
        sections = {section.name: section.address for section in self.program.sections}
        key, region = (
            sections["peapods_pieces"],
            sections["peapods_regions"] + number * _REGION.size,
        )
        data, size = _PIECE_HEAD.unpack(sandbox.read(key, _PIECE_HEAD.size))
        pieces, values = {"key": (data, size, key + _PIECE_HEAD.size)}, 0
        slots, count = _REGION.unpack(sandbox.read(region, _REGION.size))
        sandbox.names.add("the frame", frame, 8 * count)
        sandbox.names.add("the locals' seals", seals, len(_SECRET_SLOTS) * _SEAL.size)
        for at, (size, kind) in enumerate(
            _SLOT.iter_unpack(sandbox.read(slots, count * _SLOT.size))
        ):
            address = sandbox.read_word(frame + 8 * at)
            if kind in _SECRET_SLOTS:
                pieces[_SECRET_SLOTS[kind]] = address, size, seals + (len(pieces) - 1) * _SEAL.size
            elif kind == _SHARED:
                sandbox.names.add("values", values := address, _VALUES)
            else:
                sandbox.names.add(f"the local in slot {at}", address, size)
        return pieces, values


def _stop(*_: int) -> None:
    raise StoppedError


def _add_one_buffer_stubs(sandbox: Sandbox) -> None:
    """Stub a heap and a tree, with room for the one buffer that load_key lists."""
    heap, node = sandbox.allocate("the heap", 4096), sandbox.allocate("the tree", 8)

    def tsearch(piece: int, *_: int) -> int:
        sandbox.show(node, piece.to_bytes(8, "little"))
        return node

    sandbox.stubs |= {"tsearch": tsearch, "tfind": lambda *_: sandbox.read_word(node) and node}
    # What is freed is a seal, which differs with the keys and gives nothing away.
    sandbox.stubs |= {"malloc": lambda *_: heap, "free": lambda *_: sandbox.show(heap, bytes(4096))}


def _as_der(wrapped: WrappedKey, master: bytes) -> bytes:
    plain = AESOCB3(master).decrypt(
        wrapped.nonce, wrapped.sealed, public_part(wrapped.n, wrapped.e)
    )
    size = wrapped.bits // 16
    p, q, dp, dq, _, _, qinv = (
        int.from_bytes(plain[part * size :][:size], "little") for part in range(7)
    )
    d, public = pow(wrapped.e, -1, (p - 1) * (q - 1)), rsa.RSAPublicNumbers(wrapped.e, wrapped.n)
    key = rsa.RSAPrivateNumbers(p, q, d, dp, dq, qinv, public).private_key(
        unsafe_skip_rsa_key_validation=True
    )
    return key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())


def _sealing(sandbox: Sandbox, master: bytes, seals: Sequence[Seal]) -> Sealing:
    """Return the master key and the nonces with which the last commit should have sealed.

    This is a second implementation of how native/peapods/runtime/step.c derives them.
    """
    ocb, encrypt = AESOCB3(master), Cipher(algorithms.AES(master), modes.ECB()).encryptor().update

    def hashed(data: bytes) -> bytes:
        """Return OCB's digest of associated data, which is what that data adds to a tag."""
        return bytes(map(xor, *(ocb.encrypt(bytes(NONCE_SIZE), b"", each) for each in (data, b""))))

    digest = hashed(sandbox.read(sandbox.program.address_of("run"), BLOCK))
    for body, edges in zip(seals[::2], seals[1::2], strict=False):
        for part in (body.associated, hashed(body.plain), hashed(edges.plain)):
            digest = encrypt(bytes(map(xor, digest, part)))
    low, high = int.from_bytes(digest[:8], "little"), digest[8 : NONCE_SIZE - 1]
    nonces = ((low + number) % (1 << 64) for number in range(0, len(seals), 2))
    return Sealing(
        master, tuple((n.to_bytes(8, "little") + high).ljust(BLOCK, b"\0") for n in nonces)
    )
