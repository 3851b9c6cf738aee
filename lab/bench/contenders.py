"""The services that are timed. All answer on the same kind of socket, with the same server code."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pudica.lab.bench.programs import running
from pudica.targets.host.cache import Progress
from pudica.targets.host.compiling import MissingPackageError, compile_cached
from pudica.targets.host.machine import Machine
from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.micron import MICRON
from pudica.targets.openssl import keys_as_der
from pudica.targets.peapods import NOTSX, PEAPODS
from pudica.targets.protocol.client import Client
from pudica.targets.protocol.launch import WEAK_STORAGE, descriptor_holding, service_argv
from pudica.validators.common.native import native_file

OPENSSL, OPENSSL_WITHOUT_IFMA, MBEDTLS = "openssl", "openssl-noifma", "mbedtls"
MASK_IFMA = {"OPENSSL_ia32cap": ":~0x200000"}  # CPUID.7.0 EBX[21]


@dataclass(frozen=True)
class Started:
    """A contender that is running and takes connections."""

    socket: Path
    pid: int


@dataclass(frozen=True)
class Contender:
    """A service to be timed, and how to start it."""

    name: str
    program: Path
    secret: Callable[[LabKeys], bytes] = keys_as_der
    environment: Mapping[str, str] = field(default_factory=dict)
    lacks: str = ""  # why it cannot be measured here

    @contextmanager
    def start(
        self,
        keys: LabKeys,
        threads: int = 1,
        splits: int | None = None,
        flags: Sequence[str] = (),
    ) -> Iterator[Started]:
        """Yield the service once it takes connections, and end it afterwards."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pudica-")))
            folder.chmod(0o711)  # the service decides who may connect
            socket, flags = folder / "socket", [WEAK_STORAGE, *flags]
            argv, fds = self._command(keys, socket, threads, splits, flags)
            for fd in fds:
                stack.callback(os.close, fd)
            program = stack.enter_context(running(argv, folder / "log", self.environment, fds))
            program.wait_until(lambda: Client(socket).close())
            yield Started(socket, program.process.pid)

    def _command(
        self, keys: LabKeys, socket: Path, threads: int, splits: int | None, flags: Sequence[str]
    ) -> tuple[list[str], list[int]]:
        """Return its arguments, and the descriptors that it inherits."""
        fds = [descriptor_holding(data) for data in (keyring_records(keys.file), self.secret(keys))]
        return service_argv(self.program, socket, fds[0], fds[1], threads, splits, flags), fds


class _MicronContender(Contender):
    """The micron, started as a user starts it. It has no transactions, and so no splits."""

    def _command(
        self, keys: LabKeys, socket: Path, threads: int, splits: int | None, flags: Sequence[str]
    ) -> tuple[list[str], list[int]]:
        keys.file.save(file := socket.with_name("keys"))
        fd = descriptor_holding(keys.passphrase)
        options = [f"--socket={socket}", f"--threads={threads}", f"--passphrase-file=/dev/fd/{fd}"]
        serve = [str(self.program), "-P", "-m", "pudica.lab", "serve", "--micron", str(file)]
        return [*serve, *options, *flags], [fd]


def micron(machine: Machine) -> Contender:
    """Return the contender that `pudica serve --micron` starts."""
    python = Path(sys.executable)
    paths = {name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ}
    return _MicronContender(MICRON.name, python, environment=paths, lacks=machine.lacks("aesni"))


def has_ifma() -> bool:
    """Whether the CPU has AVX-512 IFMA, with which OpenSSL speeds up RSA."""
    return " avx512ifma" in Path("/proc/cpuinfo").read_text()


def ours(machine: Machine) -> list[Contender]:
    """Return the twin without transactions, and then the protected service.

    The last is the deployed binary, which is never timed under the model.
    """
    return [
        Contender(
            target.name,
            native_file(target.program),
            lambda keys: keys.unlocked.master,
            lacks=machine.lacks("aesni", "rtm") if target.transactional else machine.lacks("aesni"),
        )
        for target in (NOTSX, PEAPODS)
    ]


def openssl(ifma: bool) -> list[Contender]:
    """Return OpenSSL as it is and, if the CPU has `ifma`, also with that masked.

    The last is the one that goals are held against: the core cannot use AVX-512.
    """
    plain = Contender(OPENSSL, native_file("lab-openssl"))
    masked = Contender(OPENSSL_WITHOUT_IFMA, plain.program, environment=MASK_IFMA)
    return [plain, masked] if ifma else [plain]


def mbedtls(progress: Progress) -> Contender:
    """Build the Mbed TLS contender. If a package is missing, its `lacks` says so."""
    files = [native_file("source/bench/backend_mbedtls.c"), native_file("libservice-host.a")]
    flags = ["-Wl,--gc-sections", "-pthread", "-lmbedcrypto", "-l:libcrypto.so.3"]
    needs = "mbedtls/version.h", "libmbedtls-dev"
    try:
        return Contender(MBEDTLS, compile_cached("lab-mbedtls", files, flags, needs, progress))
    except MissingPackageError as error:
        return Contender(MBEDTLS, Path(), lacks=str(error))
