"""Files that are no dumps, or none that can be read, and logs that a user means to search."""

import base64
import gzip
import subprocess

import pytest

from pudica.validators.errors import InputError
from support.dump_files import outcomes, results_of, tar_of, zip_of
from support.scans import P, elf_core, lime_image, noise

CORE = elf_core((0x1000, noise(3000)))
PAGES = {
    "html": "<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>\n",
    "large": "<html>\n" + "<p>12:00:00 Sorry</p>\n" * 60_000,
    "xml": '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "json": '{\n  "message": "Bad credentials"\n}\n',
    "text": "Traceback (most recent call last):\n" + "  File x\n" * 99 + "KeyError: 3\n",
    "japanese": "404 ページが見つかりません。\r\nもう一度お試しください。",
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "shift-jis"]
LOG = "".join(f"Mar  3 12:00:{second:02} host app: error 7\n" for second in range(30))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_an_error_page_is_no_dump(folder, page, encoding):
    data = page.encode(encoding)
    assert outcomes(folder, data, "core.1234") == outcomes(folder, data, "download") == ["doubt"]
    assert outcomes(folder, gzip.compress(data + bytes(9999), 1), "core.gz") == ["doubt"]


@pytest.mark.parametrize("kind", ["html", "xml", "json"])
def test_nor_under_its_own_name(folder, kind):
    assert outcomes(folder, PAGES[kind].encode(), f"answer.{kind}") == ["doubt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_can_pass(folder, encoding):
    for name in ("app.log", "syslog.1", "notes.txt", "unnamed"):
        assert outcomes(folder, LOG.encode(encoding), name) == ["clean"]
    assert outcomes(folder, "started\n".encode(encoding), "core.log") == ["clean"]
    assert outcomes(folder, LOG.encode(encoding), "core") == ["doubt"]
    assert outcomes(folder, (LOG + P[::-1].hex()).encode(encoding), "core") == ["found"]


def test_the_notes_beside_a_core_do_not_spoil_its_archive(folder):
    notes = {"vmcore-dmesg.txt": LOG.encode(), "core.json": b'{"pid": 404}', "VERSION": b"1.2\n"}
    assert outcomes(folder, tar_of({"core": CORE, **notes})) == ["clean"] * 4


def test_memory_that_starts_with_text_is_no_text(folder):
    assert outcomes(folder, LOG.encode() + bytes(2 << 20) + noise(9999)) == ["clean"]


def test_encoded_dumps_under_any_name(folder):
    listing = subprocess.run(["od", "-tx1"], input=CORE, capture_output=True).stdout
    in_json = b'{"core": "%s"}' % base64.b64encode(gzip.compress(CORE))
    plain = base64.encodebytes(noise(3000))
    for data in (
        base64.encodebytes(CORE),
        plain,
        plain.decode().encode("utf-16"),
        listing,
        in_json,
    ):
        assert "encoded" in results_of(folder, data, "file.txt")[0].damage


@pytest.mark.parametrize(
    "start",
    [
        b"EVF\t\r\n\xff\0",
        b"PAGEDU64",
        b"\xd2\xbe\xd2\xbe",
        b"KDMV",
        b"\0\0\0blemType: Crash\nCoreDump: base64\n",
        noise(5000) + b"QEVM\0\0\0\3",
        bytes(4086) + b"S1SUSPEND",
        b"version https://git-lfs.github.com/spec/v1\n",
        b"HTTP/1.1 200 OK\r\n\r\n",
        b"Warning: a new host key\n" + gzip.compress(CORE),
        CORE.decode("latin-1").encode("utf-16"),
    ],
    ids=range(11),
)
def test_a_known_format_without_a_reader_is_searched_but_never_passes(folder, start):
    assert outcomes(folder, start + noise(999), "file.log") == ["doubt"]
    assert outcomes(folder, start + P) == ["found"]


@pytest.mark.parametrize("start", [b"HIBR\0\0\0\0", b"QFI\xfb\0\0\0\3", b"7z\xbc\xaf\x27\x1c"])
def test_others_are_refused(folder, start):
    with pytest.raises(InputError, match="cannot read"):
        outcomes(folder, start + noise(999))


def test_zeros(folder):
    zeros = bytes(3 << 20)
    wrapped = [gzip.compress(zeros), tar_of({"a": zeros}), zip_of({"a": zeros})]
    for data in (zeros, elf_core((0x1000, zeros)), lime_image((0, zeros)), *wrapped):
        assert [r.damage for r in results_of(folder, data)] == ["the dump holds only zeros"]
    for data in (zeros + b"\1", elf_core((0x1000, zeros + b"\1")), lime_image((0, zeros + b"\1"))):
        assert outcomes(folder, data) == ["clean"]
