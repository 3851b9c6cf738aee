"""Reading and writing the user's small files."""

import errno
import os
import tempfile
from pathlib import Path

from pudica.validators.common.discretion import WITHHELD, is_file_name
from pudica.validators.errors import InputError


class DiskFullError(InputError):
    """A write failed because the disk or the user's quota is full."""


def read_small(path: Path, limit: int, what: str) -> bytes:
    """Return a file's bytes, refusing more than `limit`. `what` names the file in errors."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        if is_file_name(str(path)):
            raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
        raise InputError(
            f"cannot read the {what} {WITHHELD}: {error.strerror}. Give a file's name, never "
            "the secret itself"
        ) from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than {limit:,} bytes, the limit for a {what}")
    return data


def decode_text(data: bytes) -> str | None:
    """Decode text as editors save it, with or without a byte-order mark; None if it is not text."""
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        return None


def write_atomically(path: Path, data: bytes, private: bool = False) -> None:
    """Write a file so that it is either as it was or complete.

    One that exists keeps its mode, and its owner if root writes it. A new one that is `private` is
    for its owner alone.
    """
    try:
        _replace(path.resolve(), data, private)
    except OSError as error:
        kind = DiskFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise kind(f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, data: bytes, private: bool) -> None:
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # such as /dev/stdout, which must not be replaced
        return
    fd, temporary = tempfile.mkstemp(dir=path.parent, prefix=".pudica-")
    try:
        with open(fd, "wb") as stream:
            if path.exists():
                old = path.stat()
                if os.geteuid() == 0:
                    os.fchown(fd, old.st_uid, old.st_gid)
                os.fchmod(fd, old.st_mode & 0o777)
            elif not private:
                os.umask(mask := os.umask(0o077))
                os.fchmod(fd, 0o666 & ~mask)
            stream.write(data)
            stream.flush()
            os.fsync(fd)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise
