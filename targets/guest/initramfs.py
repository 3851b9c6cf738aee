"""The guest's files, as cpio archives that the kernel unpacks."""

import re
import stat
import subprocess
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

Files = Mapping[str, bytes]

_MOUNTS = """#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
exec </dev/console >/dev/console 2>&1
"""
# Requests run on CPU 1 and all else on CPU 0, so an attacker goes on while a transaction is open.
INIT = f"""{_MOUNTS}
until [ -e /dev/vport0p4 ]; do usleep 10000; done
for port in 2 3 4; do taskset 2 agent bridge /dev/vport0p$port & done
exec agent control /dev/vport0p1
"""
CAPTURE_INIT = f"""{_MOUNTS}
agent vmcore
reboot -f
"""


def with_libraries(programs: Mapping[str, Path]) -> dict[str, bytes]:
    """Return the contents of the programs and their shared libraries, by path in the guest."""
    files = {name: path.read_bytes() for name, path in programs.items()}
    listing = subprocess.run(
        ["ldd", *programs.values()], capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"}
    )
    for library in set(re.findall(r"(/\S+) \(0x", listing.stdout)):
        # The loader is named by its path; libraries are looked for in /lib.
        name = library if "ld-linux" in library else f"/lib/{Path(library).name}"
        files[name] = Path(library).read_bytes()
    return files


def _member(name: str, mode: int, data: bytes = b"") -> bytes:
    path = name.lstrip("/").encode() + b"\0"
    fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(path), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + path
    return header + bytes(-len(header) % 4) + data + bytes(-len(data) % 4)


def archive(files: Files) -> bytes:
    """Return the files as a cpio archive. Archives can be joined end to end."""
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"/"}
    members = [_member(folder, stat.S_IFDIR | 0o755) for folder in sorted(folders)]
    members += [_member(name, stat.S_IFREG | 0o755, data) for name, data in sorted(files.items())]
    return b"".join(members) + _member("TRAILER!!!", 0)
