"""How the service binary is started, alike by `pudica serve` and by the lab."""

import os
from collections.abc import Sequence
from pathlib import Path

from pudica.targets.keyfile import KeyFile


def descriptor_holding(data: bytes) -> int:
    """Secrets go by descriptor: arguments and the environment would stay in the process."""
    fd = os.memfd_create("pudica")
    os.write(fd, data)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def keyring_records(file: KeyFile) -> bytes:
    return b"".join(key.record() for key in file.keys)


def service_argv(
    program: Path,
    socket: Path,
    keys_fd: int,
    secret_fd: int,
    threads: int,
    splits: int,
    flags: Sequence[str] = (),
) -> list[str]:
    values = {"socket": socket, "keys-fd": keys_fd, "secret-fd": secret_fd}
    values |= {"threads": threads, "splits": splits}
    return [str(program), *(f"--{name}={value}" for name, value in values.items()), *flags]
