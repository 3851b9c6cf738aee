"""Stubs for the parts of libc and libcrypto that the programs in user space call."""

from pudica.targets.protocol.client import HASHES
from pudica.targets.replica.core import digest_stub
from pudica.targets.replica.sandbox import Sandbox, StoppedError

_WITHOUT_EFFECT = (
    "__sigsetjmp close ftruncate madvise mlock prctl sigaction sigdelset sigfillset "
    "sigprocmask usleep"
)
# What they print is left to `residue`. Their arguments are compared like all registers.
_OUTPUT = (
    "dprintf fprintf fputc fputs fwrite perror printf puts syslog "
    "__dprintf_chk __fprintf_chk __printf_chk __syslog_chk"
)
SECRET_FILE, PROTECTION_KEY, DISABLE_ACCESS = 3, 1, 1


def text_at(sandbox: Sandbox, address: int) -> str:
    """Return the C string at the address, cut to 100 bytes."""
    return sandbox.read(address, 100).partition(b"\0")[0].decode(errors="replace")


def add_libc_stubs(sandbox: Sandbox) -> None:
    """Give the sandbox its stubs for libc and libcrypto."""
    errno = sandbox.allocate("errno", 4)

    def getrandom(out: int, size: int, *_: int) -> int:
        sandbox.show(out, sandbox.random_bytes(size))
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

    def memcmp(one: int, other: int, size: int, *_: int) -> int:
        left, right = sandbox.read(one, size), sandbox.read(other, size)
        return (left > right) - (left < right)

    def mmap(address: int, size: int, *_: int) -> int:
        return address or sandbox.allocate("mapped memory", size)

    def pkey_set(_key: int, rights: int, *_: int) -> None:
        sandbox.vault_is_open = not rights & DISABLE_ACCESS

    def pkey_alloc(_flags: int, rights: int, *_: int) -> int:
        pkey_set(PROTECTION_KEY, rights)
        return PROTECTION_KEY

    def die(_stream: int, message: int, *_: int) -> None:
        raise StoppedError(text_at(sandbox, message))

    stubs = sandbox.stubs
    stubs |= dict.fromkeys(f"{_WITHOUT_EFFECT} {_OUTPUT}".split(), lambda *_: 0)
    stubs |= dict.fromkeys(("memcpy", "memmove", "__memcpy_chk", "__memmove_chk"), memcpy)
    stubs |= dict.fromkeys(("memset", "__memset_chk"), memset)
    stubs |= dict.fromkeys(("memcmp", "bcmp"), memcmp)
    stubs |= dict.fromkeys(("mprotect", "pkey_mprotect"), sandbox.protect)
    stubs |= dict.fromkeys(("vfprintf", "vdprintf"), die)
    stubs |= dict.fromkeys(
        ("__vfprintf_chk", "__vdprintf_chk"), lambda stream, _, *rest: die(stream, *rest)
    )
    stubs |= dict.fromkeys(
        ("explicit_bzero", "__explicit_bzero_chk"), lambda to, size, *_: memset(to, 0, size)
    )
    stubs |= {"getrandom": getrandom, "mmap": mmap, "__errno_location": lambda *_: errno}
    stubs |= {"syscall": lambda *_: SECRET_FILE, "pkey_set": pkey_set}
    stubs["pkey_alloc"] = pkey_alloc
    stubs["EVP_Digest"] = digest
    stubs["EVP_MD_fetch"] = lambda _, name, *_rest: HASHES[text_at(sandbox, name).lower()]
