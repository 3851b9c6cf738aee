"""Copies by cause: whose they are, the fix, and how each file of a report shows them."""

import json
from dataclasses import replace

import pytest
from lxml import etree, html
from markdown_it import MarkdownIt

from pudica.lab.output.saved import load_report
from pudica.reports.causes import causes_of
from pudica.reports.folder import write_report
from pudica.reports.sarif import to_sarif
from pudica.reports.terminal import report_text
from pudica.reports.text import printable
from pudica.validators.places import Frame, Region, Usage
from support.reports import (
    FILES,
    HOSTILE,
    LIBCRYPTO,
    PROGRAM,
    call,
    checked,
    left_by,
    own,
    sarif_results,
    validated,
)

PYTHON = "/usr/bin/python3.11"
MEMCPY, FREE, BINDER = call("memcpy"), call("free"), call("_dl_runtime_resolve", "/lib/ld-2.so")
SCRIPT = own("sign.py", module=PYTHON)
VECTOR = Frame("push_back", "/usr/include/c++/12/bits/stl_vector.h", 9, PROGRAM)


def crypto(*functions):
    return [call(function, LIBCRYPTO) for function in functions]


DECODER = [MEMCPY, *crypto(None, "PEM_read_PrivateKey"), own(line=7)]
LIBRARYS = left_by(*DECODER, freed=[FREE, *crypto("CRYPTO_free"), *DECODER[1:]], length=256)
USERS = left_by(MEMCPY, own(), freed=[FREE, own(line=50)], source_line="memcpy(a, key, n);")
NUMBER = [*crypto("BN_bin2bn"), own()]
YOURS, LIBRARY = "Your code: signer.c:42 in load_key", "A library: "

CAUSES = {
    "c": (USERS, YOURS, "explicit_bzero"),
    "c++": (left_by(VECTOR, own("a.cc"), freed=[FREE, VECTOR, own("a.cc")]), "Your", "allocator"),
    "rust": (left_by(MEMCPY, own("main.rs")), "Your code: main.rs:42", "zeroize"),
    "go": (left_by(own("main.go"), region=Region.MAPPING), "Your", "clear(key)"),
    "java": (left_by(own("Main.java")), "Your", "char[]"),
    "node": (left_by(own("main.js")), "Your", "buffer.fill"),
    "python": (left_by(call("read"), call("_Py_read", PYTHON), SCRIPT), "Your", "bytearray"),
    "extension": (left_by(*crypto("HMAC"), call(None, PYTHON), SCRIPT), LIBRARY + "HMAC", "micron"),
    "runtime": (left_by(MEMCPY, call("gc", "/jdk/libjvm.so")), "The runtime: gc", "baseline"),
    "realloc": (left_by(own(), freed=[call("realloc"), own(line=9)]), YOURS, "realloc leaves"),
    "stdio": (left_by(call("_IO_file_underflow"), call("fgets"), own()), YOURS, "unbuffered"),
    "fread": (left_by(call("read"), call("fread"), own()), YOURS, "explicit_bzero"),
    "binder": (left_by(BINDER, own(), region=Region.STACK), "The dynamic linker", "Link with"),
    "its binder": (left_by(BINDER, *NUMBER, region=Region.STACK), "The dynamic", "LD_BIND_NOW"),
    "BN_free": (left_by(*NUMBER, freed=[FREE, *crypto("BN_free"), own()]), YOURS, "BN_clear_free"),
    "export": (left_by(*crypto("BN_bn2bin"), own()), YOURS, "OPENSSL_cleanse"),
    "tail call": (left_by(*crypto(None), own(), source_line="BN_bn2bin(d, b);"), YOURS, "cleanse"),
    "its binder in python": (left_by(BINDER, call("f", PYTHON), SCRIPT), "The dyn", "LD_BIND_NOW"),
    "own free": (left_by(*DECODER[:2], own(), freed=[FREE, own()]), YOURS, "OPENSSL_cleanse"),
    "its free": (LIBRARYS, LIBRARY + "PEM_read_PrivateKey in libcrypto.so.3, called", "allocator"),
    "held": (left_by(*DECODER), LIBRARY, "Free the object"),
    "scratch": (left_by(*DECODER, region=Region.STACK), LIBRARY, "wipe the stack"),
    "nobody's": (left_by(*DECODER[:3]), LIBRARY + "PEM_read_PrivateKey", "provider"),
    "printed": (left_by(call("write"), SCRIPT, region=Region.OUTPUT), "Your", "fingerprint"),
}


@pytest.mark.parametrize("name", CAUSES)
def test_whose_a_copy_is_and_its_fix(name):
    finding, title, fix = CAUSES[name]
    (cause,) = causes_of(checked(finding))
    assert cause.title.startswith(title)
    assert fix in cause.remedy.fix


def test_own_code_comes_first_and_a_line_is_one_cause():
    unnamed = left_by(region=Region.REGISTER, length=128, unexplained="it is in a register")
    again = replace(USERS, secret="q", encoding="hex", length=8)
    allowed = left_by(own(line=1), allowed=True)
    causes = causes_of(checked(LIBRARYS, unnamed, again, USERS, allowed))
    assert [cause.findings for cause in causes] == [[USERS, again], [unnamed], [LIBRARYS]]
    assert causes[0].copies == (
        "2 copies of p, q [{rsa}]: up to 64 bytes, raw; on the heap; "
        "freed at signer.c:50 in load_key"
    )
    assert "No line is named: it is in a register" in causes[1].lines()


def test_a_program_without_debug_information():
    main = call("main", PROGRAM)
    (cause,) = causes_of(checked(left_by(MEMCPY, main, own_frame=main)))
    assert cause.title == "Your code: main in signer"
    assert cause.unexplained.endswith("build it with -g")


def test_without_writers_copies_go_by_place():
    registers = [left_by(region=Region.REGISTER, symbol=name) for name in ("XMM0", "XMM1")]
    variables = [left_by(region=Region.STATIC, symbol=name) for name in "ab"]
    causes = causes_of(checked(left_by(), left_by(secret="q"), *registers, *variables))
    assert [cause.title for cause in causes] == [
        "On the heap",
        "In registers (XMM0, XMM1)",
        "In the global variable a",
        "In the global variable b",
    ]


@pytest.mark.parametrize(
    ("program", "fix"),
    [("python3.11", "bytearray"), ("java", "char[]"), ("node", "Buffer"), ("nodes", "bzero")],
)
def test_without_writers_the_program_tells_the_language(program, fix):
    (cause,) = causes_of(checked(left_by(), program=program))
    assert fix in cause.remedy.fix


def test_every_format_shows_the_causes(folder):
    write_report(report := checked(LIBRARYS, USERS), folder)
    validated(folder)
    page = html.parse(folder / "report.html").find(".//*[@id='causes']")
    summary = html.fromstring(MarkdownIt().render((folder / "summary.md").read_text()))
    junit = etree.parse(folder / "junit.xml").findall(".//failure")[1].text
    for text in (report_text(report), page.text_content(), summary.text_content(), junit):
        wanted = (YOURS, USERS.source_line, "explicit_bzero", LIBRARY, "allocator that wipes")
        assert sorted(wanted, key=text.index) == [*wanted]
    assert [len(table.findall("tr")) for table in page.iter("table")] == [2, 2, 4, 5]
    assert report_text(load_report(folder)) == report_text(report)


def results(*findings, **fields):
    return json.loads(to_sarif(replace(checked(*findings), **fields)))["runs"][0]["results"]


def test_sarif_points_at_the_line_and_has_the_stacks():
    first, library, unnamed = results(LIBRARYS, USERS, replace(USERS, secret="q"), left_by())
    line = {"artifactLocation": {"uri": "signer.c"}, "region": {"startLine": 42}}
    assert first["locations"] == [{"physicalLocation": line}]
    written, freed = (stack["frames"] for stack in first["stacks"])
    assert [frame["module"] for frame in written] == ["libc.so.6", "signer"]
    assert freed[1]["location"]["physicalLocation"]["region"] == {"startLine": 50}
    assert library["locations"][0]["physicalLocation"]["region"] == {"startLine": 7}
    assert unnamed == results(left_by())[0]


def test_sarif_names_files_from_the_repository_or_else_the_working_folder(folder, monkeypatch):
    (inner := folder / "build").mkdir()
    (folder / ".git").touch()
    monkeypatch.chdir(inner)
    frames = [Frame("f", file, 1, PROGRAM) for file in (f"{inner}/../src/a b.c", "/other/c.c")]
    found = results(*(left_by(frame, own_frame=frame) for frame in frames), source_root="")
    uris = [each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for each in found]
    assert uris == ["src/a%20b.c", "file:///other/c.c"]


def test_an_alert_follows_its_line_and_twins_stay_apart():
    def prints(*lines, **fields):
        found = results(*(left_by(own(line=n), source_line="f(key);", **fields) for n in lines))
        return [each["partialFingerprints"]["primaryLocationLineHash"] for each in found]

    assert prints(10, 20) == prints(25, 15, secret="q")
    assert len(set(prints(10, 20))) == 2


def test_the_users_names_and_lines_stay_text(folder):
    frame = Frame(HOSTILE, f"/src/app/{HOSTILE}", -1, f"/{HOSTILE}")
    findings = [left_by(frame, freed=[frame], source_line=HOSTILE), left_by(unexplained=HOSTILE)]
    write_report(report := checked(*findings), folder)
    validated(folder)
    page = html.parse(folder / "report.html")
    summary = html.fromstring(MarkdownIt().render((folder / "summary.md").read_text()))
    assert page.findtext(".//pre[@class='source']") == printable(HOSTILE)
    assert summary.findtext(".//pre/code") == printable(HOSTILE) + "\n"
    assert not summary.xpath("//a | //img | //h4/*") + page.xpath("//img | //script")
    for output in [(folder / name).read_text() for name in FILES] + [report_text(report)]:
        assert output.replace("\n", "").isprintable()


def test_deep_stacks_stay_within_the_limits_of_ci(folder):
    deep = [call("f" * 400, LIBCRYPTO)] * 60
    write_report(checked(*(left_by(*deep, own(line=n + 1)) for n in range(60))), folder)
    found = sarif_results(folder)
    assert (len(found), "stacks" in found[0], "stacks" in found[-1]) == (60, True, False)
    assert "35 more are in report.html" in (folder / "summary.md").read_text()


@pytest.mark.parametrize("usage", Usage)
@pytest.mark.parametrize("region", [None, Region.STACK, Region.MAPPING])
def test_every_use_of_memory_has_plain_words(region, usage):
    (cause,) = causes_of(checked(left_by(region=region, usage=usage)))
    assert ("left by a function that has returned" in cause.title) == (usage is Usage.RETURNED)
