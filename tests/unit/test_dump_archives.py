"""Files that hold other files: tar, zip and apport's crash files."""

import codecs
import gzip
import io
import lzma
import subprocess
import tarfile
import zipfile
import zlib
from functools import partial

import cramjam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pudica.validators.dumps import formats
from pudica.validators.errors import InputError
from support.dump_files import crash_file, outcome, outcomes, results_of, tar_of, zip_of
from support.keys import private_bytes
from support.scans import KEY, P, elf_core, noise, spots

CLEAN, LEAKY = elf_core((0x1000, noise(3000))), elf_core((0x1000, noise(2000) + P))
MEMBERS = {"a/clean": CLEAN, "a/leaky.gz": gzip.compress(LEAKY), "README": b"Two cores.\n"}
WRITERS = {
    "pax": tar_of,
    "gnu": partial(tar_of, format=tarfile.GNU_FORMAT),
    "tar.xz": lambda members: lzma.compress(tar_of(members), preset=0),
    "deflate": zip_of,
    "stored": partial(zip_of, method=zipfile.ZIP_STORED),
    "bzip2": partial(zip_of, method=zipfile.ZIP_BZIP2),
    "lzma": partial(zip_of, method=zipfile.ZIP_LZMA),
    "zip64": partial(zip_of, zip64=True),
    "piped": partial(zip_of, piped=True),
    "piped-stored-zip64": partial(zip_of, method=zipfile.ZIP_STORED, piped=True, zip64=True),
}


def run(folder, script):
    return subprocess.run(script, shell=True, cwd=folder, capture_output=True, check=True).stdout


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_each_member_is_searched_on_its_own(folder, write):
    results = results_of(folder, write(MEMBERS))
    assert [*map(outcome, results)] == ["clean", "found", "clean"]
    assert [result.capture for result in results] == [f"{folder}/dump:{name}" for name in MEMBERS]
    assert results[1].findings[0].address == 0x1000 + 2000


@pytest.mark.parametrize(
    "command",
    ["tar c", "tar -H v7 -c", "tar -H posix --zstd -c", "zip -r -", "zip -0r -", "zip -r -fz o"],
)
def test_archives_of_the_real_tools(folder, command):
    (folder / "in").mkdir()
    (folder / "in/clean").write_bytes(CLEAN)
    (folder / "in/leaky").write_bytes(LEAKY + noise(2 << 20))
    (folder / "in/latest.core").symlink_to("clean")
    data = run(folder, f"{command} in" + (" >&2; cat o.zip" if command[-1] == "o" else " | cat"))
    assert sorted(set(outcomes(folder, data))) == ["clean", "found"]


def test_archives_in_archives(folder):
    piped = WRITERS["piped-stored-zip64"]
    inner = piped({"x.zip": piped({"c.crash": crash_file(LEAKY), "clean": CLEAN})})
    found, clean = results_of(folder, tar_of({"in.zip": inner}))
    assert found.capture.endswith("dump:in.zip:x.zip:c.crash:CoreDump")
    assert (found.format, found.count, outcome(clean)) == (
        "ELF core, gzip, apport, zip, zip, tar",
        1,
        "clean",
    )
    assert outcomes(folder, zip_of({"deeper": tar_of({"in.zip": inner})})) == ["doubt", "clean"]


@pytest.mark.parametrize(
    "whole",
    [
        tar_of({"a": noise(99), "b": noise(99)})[:3072],
        zip_of({"a": noise(99), "b": noise(99)}),
        zip_of({"a": noise(99), "b": noise(99)}, zipfile.ZIP_STORED, piped=True),
        crash_file(elf_core((0, noise(99)))).partition(b"\n_Logind")[0],
    ],
    ids=["tar", "zip", "piped", "apport"],
)
def test_every_cut_is_noticed(folder, whole):
    assert set(outcomes(folder, whole)) == {"clean"}
    for size in range(len(whole) - 1, 0, -41 if len(whole) > 1000 else -5):
        assert "doubt" in outcomes(folder, whole[:size]), size


@pytest.mark.parametrize("write", [tar_of, zip_of, lambda m: crash_file(m["core"])])
def test_a_key_before_the_cut_is_found(folder, write):
    whole = write({"core": P + noise(50_000)})
    assert outcomes(folder, whole[: len(whole) // 2])[0] == "found"


def test_members_that_cannot_be_read_do_not_hide_the_others(folder):
    bad = {"a.7z": b"7z\xbc\xaf\x27\x1c" + noise(99), "b.gz": b"\x1f\x8b\x08" + b"\xff" * 99}
    bad |= {"empty": b"", "zeros": bytes(9999), "core": b"Please try again\nlater.\n"}
    assert outcomes(folder, tar_of(bad | {"last": LEAKY})) == ["doubt"] * 5 + ["found"]


def test_encrypted_sparse_corrupt_and_empty(folder):
    (folder / "core").write_bytes(LEAKY)
    (folder / "open").write_bytes(LEAKY)
    run(folder, "zip -P word x core && zip x open")
    locked, readable = results_of(folder, (folder / "x.zip").read_bytes())
    assert ("encrypted" in locked.damage, readable.count) == (True, 1)

    for content, expected in ((P, [("p", 1 << 30, 128)]), (noise(128), [])):
        with (folder / "holes").open("wb") as file:
            file.seek(1 << 30)
            file.write(content)
            file.truncate(2 << 30)
        for flavour in ("gnu", "posix"):
            holes, last = results_of(folder, run(folder, f"tar -H {flavour} -Sc holes open"))
            assert (spots(holes), "sparse" in holes.damage, last.count) == (expected, True, 1)

    stored = zip_of({"core": CLEAN}, zipfile.ZIP_STORED)
    assert "CRC" in results_of(folder, stored[:999] + b"flip" + stored[1003:])[0].damage
    deflate64 = stored[:8] + b"\x09" + stored[9:]
    assert "method 9" in results_of(folder, deflate64)[0].damage
    for empty in (tar_of({}), zip_of({}), zip_of({"folder/": b""})):
        assert outcomes(folder, empty) == ["doubt"]


def test_what_lies_in_no_member_is_searched_too(folder):
    tar = tar_of({"core": CLEAN})
    assert outcomes(folder, zip_of({"core": CLEAN}, comment=P)) == ["clean", "found"]
    assert outcomes(folder, tar + P) == ["clean", "found"]
    assert outcomes(folder, tar + tar_of({"core": LEAKY})) == ["clean", "found"]
    assert outcomes(folder, tar + gzip.compress(LEAKY)) == ["clean", "doubt"]
    assert outcomes(folder, zip_of({"a": CLEAN}) + zip_of({"b": LEAKY})) == ["clean", "doubt"]
    assert outcomes(folder, noise(999) + zip_of({"b": LEAKY})) == ["doubt"]


def test_a_link_is_no_dump(folder):
    (folder / "core").symlink_to("/var/crash/core")
    (folder / "notes.txt").write_text("It crashed.\n")
    assert "link" in results_of(folder, run(folder, "tar c core notes.txt"))[-1].damage


def test_limits(folder, monkeypatch):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("x" * (2 << 20)))
    assert "over 1 MiB" in results_of(folder, file.getvalue())[0].damage
    monkeypatch.setattr(formats, "MAX_MEMBERS", 2)
    assert outcomes(folder, zip_of(MEMBERS)) == ["clean", "found", "doubt"]


def rewrapped(data):
    head, _, rest = data.partition(b"base64\n")
    digits = rest.partition(b"_Logind")[0].replace(b"\n ", b"").strip()
    return head + b"base64\n" + b"".join(b" %s\n" % digits[at:][:75] for at in range(0, 9999, 75))


SAVED = {
    "as-is": bytes,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "tabs": lambda data: data.replace(b"\n ", b"\n\t"),
    "blank-lines": lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
    "lower-case": lambda data: data.replace(b"CoreDump", b"coredump").replace(
        b"ProblemT", b"problemt"
    ),
    "reordered": lambda data: b"Date: today\n" + data,
    "rewrapped": rewrapped,
    "gzip": gzip.compress,
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_crash_files(folder, save):
    assert outcomes(folder, save(crash_file(LEAKY))) == ["found"]
    assert outcomes(folder, save(crash_file(CLEAN))) == ["clean"]
    core, text = results_of(folder, save(crash_file(CLEAN, b"KEY=" + private_bytes(KEY))))
    assert outcome(core) == "clean"
    assert {(f.where, f.region) for f in text.findings} == {("field ProcEnviron", "environment")}


@pytest.mark.parametrize("pack", [zlib.compress, lambda data: bytes(cramjam.zstd.compress(data))])
def test_other_compressions_in_crash_files(folder, pack):
    assert outcomes(folder, crash_file(LEAKY, pack=pack)) == ["found"]


def test_a_crash_file_without_a_readable_core(folder):
    assert outcomes(folder, b"ProblemType: Crash\nSignal: 11\n") == ["doubt"]
    assert outcomes(folder, crash_file(noise(999), pack=bytes)) == ["doubt"]
    assert outcomes(folder, crash_file(CLEAN).replace(b"==\n", b"*=\n", 2)) == ["doubt"]


@pytest.mark.parametrize("write", [tar_of, zip_of, WRITERS["piped"], lambda m: crash_file(m["b"])])
@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 1500), st.binary(min_size=1, max_size=4)), max_size=3))
def test_no_corruption_turns_a_leak_into_a_pass(folder, write, patches):
    data = bytearray(write({"a": noise(99), "b": P + noise(99) + P}))
    for at, patch in patches:
        data[at % len(data) : at % len(data) + len(patch)] = patch
    try:
        assert set(outcomes(folder, data)) != {"clean"}
    except InputError as error:
        assert "dump" in str(error)
