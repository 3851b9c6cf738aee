"""The copies of OpenSSL that are timed: the system's, and those that the user names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pudica.lab.bench.answers import is_answered, known_answer
from pudica.lab.bench.contenders import OPENSSL, Contender, openssl
from pudica.targets.host.machine import Machine
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.protocol.client import Client
from pudica.validators.errors import InputError, PudicaError

FEATURE_BITS = {"adx": 19, "ifma": 21}  # in CPUID.7.0 EBX, the second word of OPENSSL_ia32cap
LIBRARY_FOLDERS = (".", "lib", "lib64")  # of a folder that is named


@dataclass(frozen=True)
class Libcrypto:
    """One libcrypto, as a service that runs on it has described it."""

    name: str  # in tables and ratios
    file: Path
    version: str
    features: frozenset[str]  # those of FEATURE_BITS that it sees

    @classmethod
    def described_as(cls, description: str) -> Self:
        """Read what native/bench/backend_libcrypto.c prints."""
        version, cpu, file = description.split("; ", 2)
        words = re.search(r"OPENSSL_ia32cap=\w+:(0x[0-9a-f]+)", cpu)
        seen = int(words[1], 16) if words else 0  # one built without assembly tells of none
        features = frozenset(name for name, bit in FEATURE_BITS.items() if seen >> bit & 1)
        return cls(OPENSSL, Path(file).resolve(), version, features)

    @property
    def release(self) -> tuple[int, ...]:
        """Its major and minor version; nothing if it is not OpenSSL."""
        found = re.match(r"OpenSSL (\d+)\.(\d+)", self.version)
        return tuple(map(int, found.groups())) if found else ()

    @property
    def contender(self) -> Contender:
        """The service that runs on it."""
        return openssl(self.name, self.file)

    def uses_all_of(self, machine: Machine) -> bool:
        """Whether it sees each of the machine's features that speed RSA up."""
        return all(name in self.features for name in FEATURE_BITS if getattr(machine, name))


def _file_at(path: Path) -> Path:
    """Return the library that a user means by a file, by its folder, or by an installation."""
    if not os.path.exists(path):
        raise InputError(f"there is no {path}: name a libcrypto.so, or a folder that has one")
    if not path.is_dir():
        return path.resolve()
    found = (file for name in LIBRARY_FOLDERS for file in (path / name).glob("libcrypto.so*"))
    files = sorted({file.resolve() for file in found})
    if len(files) != 1:
        raise InputError(f"{path} has {len(files)} copies of libcrypto.so: name one file")
    return files[0]


def _tried(file: Path | None, keys: LabKeys) -> Libcrypto:
    """Start a service on the library, and return its description once it has answered rightly."""
    request, answer = known_answer(keys)
    with openssl(OPENSSL, file).start(keys) as started, Client(started.socket) as client:
        client.send(request)
        is_answered(client, answer)
        return Libcrypto.described_as(started.arithmetic)


def find_libraries(paths: Sequence[Path], keys: LabKeys) -> list[Libcrypto]:
    """Return the system's libcrypto, and then each other one of `paths`, named by its release."""
    libraries = [_tried(None, keys)]
    for file in map(_file_at, paths):
        try:
            library = _tried(file, keys)
        except (PudicaError, OSError) as error:
            raise InputError(f"cannot time {file}: {error}") from None
        if any(library.file == each.file for each in libraries):
            continue
        name = f"{OPENSSL}-{'.'.join(map(str, library.release)) or 'other'}"
        if namesakes := sum(each.release == library.release for each in libraries[1:]):
            name += f"-{namesakes + 1}"
        libraries.append(replace(library, name=name))
    return libraries


def missing_peer(libraries: Sequence[Libcrypto], machine: Machine, oldest: tuple[int, int]) -> str:
    """Say which OpenSSL a goal needs, unless one of `libraries` is that new and at full speed."""
    recent = [library for library in libraries if library.release >= oldest]
    if not recent:
        return "needs OpenSSL {}.{} or later".format(*oldest)
    if not any(library.uses_all_of(machine) for library in recent):
        return f"needs an OpenSSL that uses {'IFMA' if machine.ifma else 'ADX'}"
    return ""
