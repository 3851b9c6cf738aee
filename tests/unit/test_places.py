"""Advice, SARIF, maps, comparisons and policies go by a finding's fields, not by its words."""

import json
from dataclasses import replace

import pytest

from pudica.lab.verdicts.policy import Allowance
from pudica.reports.advice import advice_for
from pudica.reports.json_file import from_json, json_data, to_json
from pudica.reports.leaks import Leak
from pudica.reports.maps import maps_of
from pudica.reports.report import Case, Report
from pudica.reports.sarif import to_sarif
from pudica.reports.verdict import Verdict
from pudica.targets.host.evidence import Evidence
from pudica.targets.memory import Span
from pudica.validators.capture import MemoryCapture
from pudica.validators.findings import Finding
from pudica.validators.places import KERNEL_LOG, Frame, Place, Region, Usage

NEW_FIELDS = ("region", "symbol", "usage", "written_by", "site")
HEAP = Place("heap", Region.HEAP)
SWEPT = Place(
    "worker.workspace+0x8",
    usage=Usage.WORKSPACE,
    written_by=(Frame("wipe", "core/wipe.c", 12),),
    history="written by `movaps %xmm1,(%rdi)` in wipe (core/wipe.c:12)",
)
RULES = [
    (Place.register("XMM7", "thread 1"), "raw", "key-in-register"),
    (Place("stack of thread 2", Region.STACK), "little-endian", "key-on-stack"),
    (HEAP, "PEM", "key-as-text"),
    (HEAP, "big-endian", "key-on-heap"),
    (
        Place("heap, as it was given back to the kernel", Region.HEAP, usage=Usage.RELEASED),
        "raw",
        "key-in-freed-memory",
    ),
    (Place("workspace of worker 1", usage=Usage.WORKSPACE), "raw", "key-in-workspace"),
    (SWEPT, "raw", "key-in-workspace"),
    (Place.physical(8).within(KERNEL_LOG), "hex", "key-in-log"),
    (Place("mapping of /var/log/stack", Region.MAPPING), "raw", "key-in-memory"),
    *(
        (Place.variable(name, 0, "/heap"), "raw", "key-in-memory")
        for name in ("log", "stack", "heap", "registers", "workspace")
    ),
]


def found_at(place, encoding="raw"):
    return Finding("p", encoding, 0, 8, capture_size=99).at(place)


def report_with(finding, command="run"):
    case = Case("t", "a", Verdict.FAIL, Evidence.NATIVE, "", findings=[finding], finding_count=1)
    return Report(command, Verdict.FAIL, "", {}, [case])


def as_released(report):
    """Saved without the fields of a place, and opened again."""
    data = json_data(report)
    for name in NEW_FIELDS:
        del data["cases"][0]["findings"][0][name]
    return from_json(json.dumps(data))


@pytest.mark.parametrize(("place", "encoding", "rule"), RULES, ids=str)
def test_the_fix_follows_from_the_place(place, encoding, rule):
    assert advice_for(found_at(place, encoding)).name == rule


@pytest.mark.parametrize(("place", "encoding", "rule"), RULES, ids=str)
def test_other_words_change_only_the_words(place, encoding, rule):
    def shown(finding):
        report = from_json(to_json(report_with(finding)))
        (result,) = json.loads(to_sarif(report))["runs"][0]["results"]
        (close_up,) = maps_of(report.cases[0], 1)[0].close_ups
        return result | {"message": None}, close_up.place

    finding = found_at(place, encoding)
    misleading = "register of the log's stack, written by f (core/other.c:7)"
    assert shown(replace(finding, where=misleading)) == shown(finding)


@pytest.mark.parametrize(("place", "encoding", "rule"), RULES, ids=str)
def test_a_finding_that_was_saved_as_words_alone_gets_its_fields(place, encoding, rule):
    report = report_with(found_at(place, encoding))
    assert as_released(report) == report


def test_a_users_variable_named_workers_is_no_workspace():
    finding = found_at(Place.variable("workers", 8, "/p"))
    usages = [
        as_released(report_with(finding, c)).cases[0].findings[0].usage for c in ("check", "run")
    ]
    assert usages == [None, Usage.WORKSPACE]


def test_a_leak_is_the_same_at_another_offset_and_by_another_writer():
    def identity(place):
        return Leak([found_at(place)]).identity

    assert identity(SWEPT) == identity(replace(SWEPT, label="worker.workspace+0x80", history="x"))
    assert identity(Place.variable("a", 0, "/p")) != identity(Place.variable("b", 0, "/p"))


def test_a_capture_adds_the_owner_and_the_workspace():
    capture = MemoryCapture("c")
    capture.add(bytes(32), "a polled page", 0x1000)
    capture.namer = lambda address: HEAP if address < 0x1010 else None
    capture.workspaces = [range(0x1008, 0x1010)]
    owned = Place("heap, a polled page", Region.HEAP, address=0x1007)
    assert capture.locate(7) == owned
    assert capture.locate(8) == replace(owned, address=0x1008, usage=Usage.WORKSPACE)
    assert capture.locate(16) == Place("a polled page", address=0x1010)


@pytest.mark.parametrize(
    ("allowance", "covered"),
    [
        (Allowance(region=["static"]), ["heap_key"]),
        (Allowance(region=["heap"]), ["heap"]),
        (Allowance(symbol=["heap*"]), ["heap_key"]),
        (Allowance(symbol=["*"]), ["heap_key"]),
        (Allowance(region=["heap"], symbol=["heap_key"]), []),
        (Allowance(where=["*heap*"]), ["heap", "heap_key"]),
    ],
)
def test_a_policy_reads_the_fields(allowance, covered):
    places = {"heap": HEAP, "heap_key": Place.variable("heap_key", 0, "/p"), "?": Place("offset 0")}
    assert [
        n for n, place in places.items() if allowance.covers(found_at(place), "exit")
    ] == covered


def test_a_spans_label_keeps_its_region_as_the_released_extension_uses_it():
    capture, span = MemoryCapture("c"), Span(HEAP, 0x1000, 8)
    capture.add(bytes(8), span.label, span.address)
    capture.add(bytes(8), "heap", span.address)
    assert span.label == "heap"
    assert [capture.locate(at).region for at in (0, 8)] == [Region.HEAP, None]
