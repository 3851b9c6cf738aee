"""The services that are timed. All answer on the same kind of socket, with the same server code."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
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
NO_CONFIGURATION = {"OPENSSL_CONF": os.devnull}  # the system's could choose a slower provider


@dataclass(frozen=True)
class Started:
    """A contender that is running and takes connections."""

    socket: Path
    pid: int
    arithmetic: str  # what it says that it runs on


def _ask_for_keys(socket: Path) -> None:
    with Client(socket) as client:
        client.key_ids()


@dataclass(frozen=True)
class Contender:
    """A service to be timed, and how to start it."""

    name: str
    program: Path
    secret: Callable[[LabKeys], bytes] = keys_as_der
    environment: Mapping[str, str] = field(default_factory=dict)
    lacks: str = ""  # why it cannot be measured here
    flags: Sequence[str] = ()

    @property
    def absence(self) -> str:
        """In a few words, that it cannot be measured here; or nothing."""
        return f"{self.name} cannot run here" if self.lacks else ""

    @contextmanager
    def start(
        self,
        keys: LabKeys,
        threads: int = 1,
        splits: int | None = None,
        flags: Sequence[str] = (),
    ) -> Iterator[Started]:
        """Yield the service once it answers, and end it afterwards. It inherits no variable."""
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pudica-")))
            folder.chmod(0o711)  # the service decides who may connect
            socket, flags = folder / "socket", [WEAK_STORAGE, *self.flags, *flags]
            argv, fds = self._command(keys, socket, threads, splits, flags)
            for fd in fds:
                stack.callback(os.close, fd)
            program = stack.enter_context(running(argv, folder / "log", self.environment, fds))
            program.wait_until(lambda: _ask_for_keys(socket))
            log = program.log.read_text(errors="surrogateescape")
            if not (said := re.search(", with the back end (.+)", log)):
                raise program.failure("did not name its back end")
            yield Started(socket, program.process.pid, said[1])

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


def on_adx(our: Contender) -> Contender:
    """Return one of our services, held to its ADX back end."""
    return replace(our, name=f"{our.name}-adx", flags=["--back-end=adx"])


def openssl(name: str, library: Path | None) -> Contender:
    """Return the service on that libcrypto, or else on the system's."""
    choice = {"PUDICA_LIBCRYPTO": str(library)} if library else {}
    return Contender(name, native_file("bench-libcrypto"), environment=NO_CONFIGURATION | choice)


def without_ifma(peer: Contender) -> Contender:
    """Return OpenSSL with IFMA masked. It shows what IFMA is worth, and decides no goal."""
    return replace(peer, name=OPENSSL_WITHOUT_IFMA, environment={**peer.environment, **MASK_IFMA})


def mbedtls(progress: Progress) -> Contender:
    """Build the Mbed TLS contender. If a package is missing, its `lacks` says so."""
    files = [native_file("source/bench/backend_mbedtls.c"), native_file("libservice-host.a")]
    flags = ["-Wl,--gc-sections", "-pthread", "-lmbedcrypto", "-l:libcrypto.so.3"]
    needs = "mbedtls/version.h", "libmbedtls-dev"
    try:
        return Contender(MBEDTLS, compile_cached("lab-mbedtls", files, flags, needs, progress))
    except MissingPackageError as error:
        return Contender(MBEDTLS, Path(), lacks=str(error))
