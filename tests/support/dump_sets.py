"""Dumps in every format, with copies of the key where a search in pieces could lose them."""

import gzip
import lzma
import shutil
import subprocess

from cryptography.hazmat.primitives.serialization import Encoding

from pudica.lab.scan.ranges import SMALLEST_RANGE as EDGE
from support.dump_files import avml_image, crash_file, full_minidump, tar_of, zip_of
from support.keys import certificate, private_bytes
from support.scans import KEY, NUMBERS, P, Q, elf_core, gcore, lime_image, noise
from support.tools import compile_c

MIB = 1 << 20
MULTIPLE = (NUMBERS.p * (NUMBERS.q - 2)).to_bytes(256, "little")
KEEPER = """
#include <stdio.h>
unsigned char kept_prime[128];
int main(int count, char **words) {
    return !(count && fread(kept_prime, 1, 128, fopen(words[1], "r")) && puts("") && !fflush(stdout)
             && getchar());
}
"""


def filler(size):
    """Bytes that are no text, no zeros and no bulk data, and so are quick to search."""
    return (b"\1\2\3" + bytes(13)) * (size // 16)


def planted(data, copies):
    data = bytearray(data)
    for offset, copy in copies.items():
        data[offset : offset + len(copy)] = copy
    return bytes(data)


def write_keys(folder):
    (folder / "key").write_bytes(private_bytes(KEY))
    (folder / "cert").write_bytes(certificate(KEY).public_bytes(Encoding.PEM))


def _core_with_a_symbol(folder):
    (folder / "keeper.c").write_text(KEEPER)
    (folder / "prime").write_bytes(P)
    core = gcore(folder, compile_c(folder / "keeper", folder / "keeper.c"), folder / "prime")
    return core.read_bytes()


def _from_qemu(folder):
    (folder / "planted").write_bytes(P)
    machine = ["-S", "-m", "4", "-nodefaults", "-display", "none", "-monitor", "stdio"]
    loader = ["-device", f"loader,file=planted,addr={2 * MIB - 50},force-raw=on"]
    script = 'dump-guest-memory -z flattened\nmigrate "exec:cat >stream"\nquit\n'
    argv = ["qemu-system-x86_64", *machine, *loader]
    subprocess.run(argv, input=script.encode(), cwd=folder, capture_output=True, check=True)
    return {name: (folder / name).read_bytes() for name in ("flattened", "stream")}


def write_varied_dumps(folder):
    """Write them into `dumps`, beside `key` and `cert`. Return the names, from the folder."""
    write_keys(folder)
    (work := folder / "work").mkdir()
    large, small = filler(EDGE + 2 * MIB), elf_core((0x1000, noise(999) + P))
    across = planted(large, {EDGE - 60: P, MIB: Q * 150, EDGE + MIB: Q * 150})
    parted = (0x10000000 + len(large), P[60:] + large), (0x10000000, large[:-60] + P[:60])
    # The allowance for bulk data starts in the first range, and ends in the second.
    bulk = filler(EDGE - 3 * MIB) + noise(11 * MIB)
    core = _core_with_a_symbol(work)
    contents = {
        "across": across,
        "clean": elf_core((0x1000, large)),
        "cut": elf_core((0x1000, large))[:-1],
        "zeros": bytes(len(large)),
        "blank-core": elf_core((0x1000, bytes(len(large)))),
        "late-byte": bytes(len(large) - MIB) + b"\1" + bytes(MIB),
        "elf": elf_core(*parted),
        "lime": lime_image(*parted),
        "minidump": full_minidump(*parted),
        "bulk": planted(bulk, {at * MIB + 999: MULTIPLE for at in (6, 9, 15)}),
        "late-base64.log": b"a line of a log\n" * (len(large) // 16) + b" f0VMRgIBAQAAAAAA\n",
        "ends-as-zip": large + zip_of({"a": b"b"})[-22:],
        "across.gz": gzip.compress(across, 1),
        "large-dictionary.xz": lzma.compress(
            small, filters=[{"id": lzma.FILTER_LZMA2, "dict_size": 1 << 25}]
        ),
        "many-segments": elf_core(*((0x2000 * n, b"\1", 4096) for n in range(4000))),
        "avml": avml_image((0x1000, filler(3 * MIB)), (1 << 40, noise(99) + P)),
        "tar": tar_of({"a": small, "b.gz": gzip.compress(filler(999)), P[::-1][:40].hex(): b"\1"}),
        "zip": zip_of({"core": core, "clean": filler(999)}),
        "crash": crash_file(small),
        "core": core,
        "empty": b"",
        "page": b"<html><title>404 Not Found</title></html>",
        **_from_qemu(work),
    }
    (dumps := folder / "dumps").mkdir()
    for name, data in contents.items():
        (dumps / name).write_bytes(data)
    with (dumps / "sparse").open("wb") as file:
        for offset in (5, 3 * EDGE - 128, 5 * EDGE, 9 * EDGE - 60):
            file.seek(offset)
            file.write(P)
        file.truncate(12 * EDGE + 7)
    shutil.copy(work / "prime", dumps / "prime")
    return [f"dumps/{name}" for name in (*contents, "sparse", "prime")]
