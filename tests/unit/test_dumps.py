"""Dump formats, whole, cut and corrupted."""

import gzip
import io
import os
import struct
import subprocess
import tarfile
import zipfile
import zlib

import cramjam
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lzallright import LZOCompressor

from pudica.validators.errors import InputError
from support.scans import P, Q, elf_core, lime_image, noise, scan_file, spots

PAGE = 4096
COMPRESSORS = ["gzip", "xz", "zstd", "lz4", "bzip2"]


def scan_data(folder, data):
    (folder / "dump").write_bytes(data)
    return scan_file(folder / "dump")


def compress(tool, data):
    return subprocess.run([tool, "-c"], input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize("tool", COMPRESSORS)
def test_compressed_cores(folder, tool):
    core = elf_core((0x1000, bytes(3 << 20) + noise(50_000) + P))
    expected = scan_data(folder, core).findings
    assert len(expected) == 1
    # Two streams in a row, with the key across their joint.
    packed = compress(tool, core[:-64]) + compress(tool, core[-64:])
    result = scan_data(folder, packed)
    assert (result.findings, result.damage, result.format) == (expected, "", f"ELF core, {tool}")
    assert "cut" in scan_data(folder, compress(tool, noise(500_000))[:-5]).damage
    assert "corrupt" in scan_data(folder, compress(tool, noise(999)) + b"trailing junk" * 9).damage


def test_nested_compression(folder):
    assert spots(scan_data(folder, gzip.compress(zlib.compress(P)))) == [("p", 0, 128)]
    with pytest.raises(InputError, match="times over"):
        scan_data(folder, gzip.compress(gzip.compress(gzip.compress(gzip.compress(P)))))


def test_what_is_no_single_readable_dump_is_refused(folder):
    archive, tar = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("core", P)
    with tarfile.open(fileobj=tar, mode="w:gz") as file:
        file.addfile(tarfile.TarInfo("core"))
    legacy = subprocess.run(["lz4", "-lc"], input=P, capture_output=True).stdout
    refused = {"zip": archive.getvalue(), "tar": tar.getvalue(), "legacy": legacy}
    refused |= {"apport": b"ProblemType: Crash\n", "decompress": b"\x1f\x8b\x08" + b"\xff" * 99}
    for cause, data in refused.items():
        with pytest.raises(InputError, match=cause):
            scan_data(folder, data)


@pytest.mark.parametrize("make", [elf_core, lime_image])
@pytest.mark.parametrize("cut", [3, 64, 125])
@pytest.mark.parametrize("in_order", [True, False])
def test_a_copy_across_adjoining_segments_is_one_finding(folder, make, cut, in_order):
    low, high = (0x10000, bytes(PAGE - cut) + P[:cut]), (0x11000, P[cut:] + bytes(999))
    dump = make(low, high) if in_order else make(high, low)
    result = scan_data(folder, dump)
    assert spots(result) == [("p", dump.index(low[1]) + PAGE - cut, 128)]
    assert (result.count, result.findings[0].address, result.damage) == (1, 0x11000 - cut, "")


def test_a_limb_across_segments_counts_only_if_they_adjoin(folder):
    assert scan_data(folder, elf_core((0, P[:4]), (4, P[4:8]))).count == 1
    assert scan_data(folder, elf_core((0, P[:4]), (PAGE, P[4:8]))).count == 0


@pytest.mark.parametrize("make", [elf_core, lime_image])
def test_every_cut_is_noticed(folder, make):
    whole = make((0x1000, noise(200)))
    assert not scan_data(folder, whole).flaw
    for size in range(len(whole)):
        assert scan_data(folder, whole[:size]).flaw, size


def test_a_sparse_file_larger_than_memory(folder):
    size = 2 * os.sysconf("SC_PHYS_PAGES") * PAGE
    with (folder / "dump").open("wb") as file:
        file.seek(size - 60)
        file.write(P)
        file.truncate(size + (1 << 30))
    result = scan_file(folder / "dump")
    assert (spots(result), result.bytes_scanned) == ([("p", size - 60, 128)], size + (1 << 30))


@pytest.fixture(scope="module")
def qemu_dumps(tmp_path_factory):
    """Of a guest that never ran, with p across a page edge."""
    folder = tmp_path_factory.mktemp("qemu")
    (folder / "planted").write_bytes(P)
    machine = ["-S", "-m", "16", "-nodefaults", "-display", "none", "-monitor", "stdio"]
    loader = ["-device", f"loader,file=planted,addr={0x500000 - 50},force-raw=on"]
    script = "".join(f"dump-guest-memory {flag} {name}\n" for flag, name in QEMU_FORMATS)
    argv = ["qemu-system-x86_64", *machine, *loader]
    subprocess.run(
        argv, input=script + "quit\n", cwd=folder, capture_output=True, text=True, check=True
    )
    return folder


QEMU_FORMATS = [("", "elf"), ("-z", "zlib")]


@pytest.mark.parametrize("name", ["elf", "zlib"])
def test_dumps_written_by_qemu(qemu_dumps, folder, name):
    whole = (qemu_dumps / name).read_bytes()
    for data in (whole, gzip.compress(whole, 1)):
        result = scan_data(folder, data)
        assert [(f.secret, f.length, f.address) for f in result.findings] == [
            ("p", 128, 0x500000 - 50)
        ]
        assert result.findings[0].where == "physical address 0x4fffce"
        assert (result.damage, result.bytes_scanned >= 16 << 20) == ("", True)
    assert scan_data(folder, whole[:-1000]).damage


def kdump(pages, method=1, filtered=(), status=0):
    pack = {
        0: bytes,
        1: zlib.compress,
        2: LZOCompressor().compress,
        4: lambda page: bytes(cramjam.snappy.compress_raw(page)),
        0x20: lambda page: bytes(cramjam.zstd.compress(page)),
    }[method]
    header = struct.pack("<8si412xIIII", b"KDUMP   ", 6, status, PAGE, 1, 2)
    dumped = sum(1 << number for number in pages)
    ram = dumped + sum(1 << number for number in filtered)
    head = header.ljust(PAGE, b"\0") + struct.pack("<8xi", 31).ljust(PAGE, b"\0")
    head += ram.to_bytes(PAGE, "little") + dumped.to_bytes(PAGE, "little")
    table, body = b"", b""
    for _, page in sorted(pages.items()):
        data = pack(page.ljust(PAGE, b"\0"))
        table += struct.pack("<QII8x", len(head) + 24 * len(pages) + len(body), len(data), method)
        body += data
    return head + table + body


@pytest.mark.parametrize("method", [0, 1, 2, 4, 0x20])
def test_kdump_page_compressions_and_filtered_pages(folder, method):
    result = scan_data(folder, kdump({1: b"", 9: b"x" + Q}, method, filtered=(3, 4)))
    assert (spots(result), result.damage) == ([("q", 9 * PAGE + 1, 128)], "")
    assert [(gap.address, gap.size, gap.harmless) for gap in result.gaps] == [
        (3 * PAGE, 2 * PAGE, False)
    ]
    assert "only zeros" in scan_data(folder, kdump({1: b""}, method)).damage
    assert "incomplete" in scan_data(folder, kdump({1: b""}, method, status=8)).damage


def flatten(data):
    records = [
        struct.pack(">qq", at, len(data[at:][:5000])) + data[at:][:5000]
        for at in range(0, len(data), 5000)
    ]
    header = b"makedumpfile".ljust(16, b"\0") + struct.pack(">qq", 1, 1)
    return header.ljust(PAGE, b"\0") + b"".join(reversed(records)) + b"\xff" * 16


SAMPLES = [
    elf_core((0x1000, P), (0x1080, Q, 999)),
    lime_image((0, P), (128, Q)),
    kdump({2: P, 3: Q}),
]
SAMPLES += [flatten(SAMPLES[0]), flatten(SAMPLES[2]), gzip.compress(SAMPLES[0], mtime=0)]
EXTREMES = st.sampled_from(
    [b"\0" * 8, b"\xff" * 8, b"\xff" * 7 + b"\x7f", b"\xff\xff", b"\0\0\0\1"]
)


@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
@given(data=st.data())
def test_corrupted_dumps_give_a_result_or_a_clear_error(folder, sample, data):
    assert scan_data(folder, sample).count == 2
    damaged = bytearray(sample)
    # Headers are where the bytes are not zero.
    places = [at for at in range(len(sample)) if any(sample[max(at - 8, 0) : at + 8])]
    for _ in range(data.draw(st.integers(1, 4))):
        at, patch = data.draw(st.sampled_from(places)), data.draw(EXTREMES | st.binary(max_size=4))
        damaged[at : at + len(patch)] = patch
    size = data.draw(st.just(len(sample)) | st.integers(0, len(sample)))
    try:
        assert scan_data(folder, damaged[:size]).marker_found
    except InputError as error:
        assert "dump" in str(error)


def test_what_follows_a_core_is_a_gap(folder):
    core = elf_core((0x1000, noise(PAGE)))
    assert scan_data(folder, core + bytes(100)).gaps == []
    (gap,) = scan_data(folder, core + gzip.compress(P * 99 + noise(9999))).gaps
    assert "what follows the core's end" in gap.reason
