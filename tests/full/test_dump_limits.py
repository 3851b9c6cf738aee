"""Dumps that are made to take memory: `pudica scan` stays under 256 MiB, or refuses them."""

import bz2
import json
import lzma
import struct
import subprocess
import sys
import zipfile

import pytest

from support.dump_files import full_minidump, zip_of
from support.dump_sets import filler
from support.keys import private_bytes, seeded_key
from support.scans import KEY, P, noise
from support.tools import pudica

MAPPINGS = 60_000


def scanned(folder, data):
    """Return the exit code and the report, once the peak of memory has been checked."""
    (folder / "key").write_bytes(private_bytes(KEY))
    (folder / "dump").write_bytes(data)
    arguments = ["--json", "--key", "key", "--out", "out", "dump"]
    done = pudica("scan", *arguments, prefix=["/usr/bin/time", "-f", "%e s %M"], cwd=folder)
    print(figures := done.stderr.splitlines()[-1], "KiB")
    assert int(figures.split()[-1]) < 256 << 10
    return done.returncode, json.loads(done.stdout or "{}")


def zstd(data, window):
    argv = ["zstd", "-1", f"--long={window}"]
    return subprocess.run(argv, input=data, capture_output=True, check=True).stdout


def core_with_many_mappings():
    """Each is of another file, has a page in the core, and leaves one out."""
    starts = range(1 << 40, (1 << 40) + MAPPINGS * 0x2000, 0x2000)
    files = struct.pack("<QQ", MAPPINGS, 4096)
    files += b"".join(struct.pack("<QQQ", start, start + 0x2000, 0) for start in starts)
    files += b"".join(b"/var/lib/index/segment-%016x\0" % start for start in starts)
    notes = struct.pack("<III", 5, len(files), 0x46494C45) + b"CORE\0\0\0\0" + files
    offset = 64 + 56 * (MAPPINGS + 1)
    table = [struct.pack("<II6Q", 4, 0, offset, 0, 0, len(notes), 0, 4)]
    for number, start in enumerate(starts):
        at = offset + len(notes) + 4096 * number
        table.append(struct.pack("<II6Q", 1, 6, at, start, 0, 4096, 0x2000, 1))
    header = struct.pack("<HHI3QI6H", 4, 62, 1, 0, 64, 0, 0, 64, 56, len(table), 0, 0, 0)
    pages = noise(4096) * (MAPPINGS - 300) + P.ljust(4096) * 300
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + b"".join(table) + notes + pages


@pytest.mark.parametrize("pack", [bytes, lambda data: zstd(data, 27)], ids=["plain", "zstd"])
def test_many_mappings(folder, pack):
    status, report = scanned(folder, pack(core_with_many_mappings()))
    (case,) = report["cases"]
    assert (status, case["finding_count"]) == (1, 300)
    assert case["gap_count"] >= MAPPINGS


def test_a_minidump_with_many_ranges(folder):
    page = noise(4096)
    ranges = ((0x1000 * number, page) for number in range(MAPPINGS))
    assert scanned(folder, full_minidump(*ranges))[0] == 0


def test_nested_zstd(folder):
    inner = zstd(noise(140 << 20) + P, 27)
    assert scanned(folder, zstd(inner, 23))[0] == 1
    assert scanned(folder, zstd(zstd(inner, 27), 27))[0] == 2


def test_very_many_members(folder):
    status, report = scanned(folder, zip_of({f"{n:0200}": P * 9 for n in range(20_000)}))
    assert (status, len(report["cases"])) == (1, 5001)
    assert "only the first 5,000" in report["cases"][-1]["reason"]


def test_bombs(folder):
    assert scanned(folder, zip_of({"zeros": bytes(400 << 20)}, zipfile.ZIP_BZIP2))[0] == 3
    endless_line = bz2.compress(b"ProblemType: Crash\nA: ") + bz2.compress(b"a" * (1 << 24)) * 32
    assert scanned(folder, endless_line)[0] == 3


@pytest.mark.parametrize("keys", [1, 100])
def test_many_dumps_on_many_cores(folder, keys):
    for seed in range(keys):
        (folder / f"key{seed}").write_bytes(private_bytes(seeded_key(2048, seed)))
    (folder / "large").write_bytes(filler(200 << 20) + P)
    (folder / "small").write_bytes(filler(7 << 20) + P)
    (folder / "packed").write_bytes(lzma.compress(filler(12 << 20) + P))
    dumps = [*["packed"] * 20, "large", *["small", "packed"] * 10]
    code = "import pudica.lab.scan.budget as b, pudica.lab.cli as c; b.usable_cores = lambda: 64"
    scan = [sys.executable, "-P", "-c", f"{code}; c.main()", "scan", "--json", *dumps]
    argv = ["/usr/bin/time", "-f", "%M", *scan, *(f"--key=key{seed}" for seed in range(keys))]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    print(peak := int(done.stderr.split()[-1]), "KiB")
    assert [case["finding_count"] for case in json.loads(done.stdout)["cases"]] == [1] * len(dumps)
    assert peak < 256 << 10
