"""A local scan on several cores gives the report of one pass."""

import lzma
import os
import threading
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pudica.lab import api
from pudica.lab.scan import budget, ranges
from pudica.lab.scan.files import CHANGED
from pudica.validators.capture import Chunk
from pudica.validators.dumps import open_dump, sharing
from pudica.validators.dumps.source import FileSource
from pudica.validators.search.blocks import cut_into_blocks, read_blocks
from pudica.validators.search.scanner import Scanner
from support.dump_sets import EDGE, MIB, filler, write_keys, write_varied_dumps
from support.scans import P, elf_core


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    return folder, [folder / name for name in write_varied_dumps(folder)]


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr(budget, "usable_cores", lambda: count)


def cases_of(dumps, folder, **options):
    report = api.scan(dumps, keys=folder / "key", **options)
    return [replace(case, seconds=0) for case in report.cases]


def spy_on(monkeypatch, owner, name, before):
    original = getattr(owner, name)

    def spied(*arguments, **options):
        before(*arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, spied)


def test_every_format_gives_the_report_of_one_pass(varied, cores, monkeypatch):
    folder, dumps = varied
    starts = []
    spy_on(monkeypatch, Scanner, "search_range", lambda _, __, start, *___: starts.append(start))
    cores(1)
    one_pass = cases_of(dumps, folder)
    assert not starts
    cores(5)
    assert cases_of(dumps, folder) == one_pass
    assert EDGE in starts
    counts = {case.target.rpartition("/")[2]: case.finding_count for case in one_pass}
    expected = {"across": 301, "elf": 1, "lime": 1, "minidump": 1, "bulk": 2, "sparse": 4}
    assert {name: counts[name] for name in expected} == expected


@pytest.mark.parametrize(("method", "dumps"), [("search_range", 1), ("merge", 3)])
def test_ranges_and_dumps_are_searched_at_the_same_time(folder, cores, monkeypatch, method, dumps):
    write_keys(folder)
    (folder / "dump").write_bytes(filler(3 * EDGE if dumps == 1 else 999))
    meeting = threading.Barrier(3, timeout=60)
    spy_on(monkeypatch, Scanner, method, lambda *_: meeting.wait())
    cores(3)
    assert api.scan([folder / "dump"] * dumps, keys=folder / "key").has_passed


def test_a_hole_is_one_range_however_large(folder, cores, monkeypatch):
    write_keys(folder)
    offsets, searched = [999, (1 << 39) - 60, (1 << 40) + 7], []
    with (folder / "dump").open("wb") as file:
        for offset in offsets:
            os.pwrite(file.fileno(), P, offset)
    spy_on(monkeypatch, Scanner, "search_range", lambda *given: searched.append(given))
    cores(2)
    (case,) = cases_of(folder / "dump", folder)
    assert [(each.offset, each.length) for each in case.findings] == [(at, 128) for at in offsets]
    assert 1 < len(searched) < 9


def test_a_large_cores_structure_is_read_without_its_bulk(folder):
    (folder / "dump").write_bytes(elf_core((0x1000, filler(20 * MIB))))
    with open_dump(folder / "dump") as capture:
        assert sum(len(chunk.data) for chunk in capture.skim()) < 3 * MIB
        assert (capture.damage, capture.size) == ("", (folder / "dump").stat().st_size)


@pytest.mark.parametrize("size", [999 * 16, 2 * EDGE], ids=["whole", "in ranges"])
@pytest.mark.parametrize("change", ["overwritten", "grown", "cut", "replaced"])
def test_a_dump_that_changes_is_no_pass(folder, cores, monkeypatch, size, change):
    write_keys(folder)
    (dump := folder / "dump").write_bytes(filler(size))
    (folder / "other").write_bytes(filler(size))
    before = dump.stat()

    def alter(*_):
        time.sleep(0.02)  # the clock of a file system may be coarse
        with dump.open("r+b") as file:
            if change == "overwritten":
                file.write(b"\1")
            elif change == "replaced":
                os.replace(folder / "other", dump)
            else:
                file.truncate(size * 2 if change == "grown" else size // 2)
        os.utime(dump, ns=(before.st_atime_ns, before.st_mtime_ns))

    cores(2)
    assert api.scan(dump, keys=folder / "key").has_passed
    spy_on(monkeypatch, Scanner, "merge", alter)
    (case,) = api.scan(dump, keys=folder / "key").cases
    assert (case.verdict, case.reason) == ("inconclusive", CHANGED)


def test_decompressors_share_one_allowance(folder, cores, monkeypatch):
    write_keys(folder)
    dumps = []
    for number, bits in enumerate([24] * 6 + [26] + [24] * 3):
        filters = [{"id": lzma.FILTER_LZMA2, "dict_size": 1 << bits, "mf": lzma.MF_HC3}]
        dumps.append(folder / f"{number}.xz")
        dumps[-1].write_bytes(lzma.compress(filler(2 * MIB) + P, filters=filters))
    held, peaks = {}, []
    original = Scanner.scan

    def scan(scanner, capture, **options):
        held[capture.name] = 64 * MIB if capture.name.endswith("6.xz") else 16 * MIB
        peaks.append(sum(held.copy().values()))
        time.sleep(0.05)
        del held[capture.name]
        return original(scanner, capture, **options)

    monkeypatch.setattr(Scanner, "scan", scan)
    cores(8)
    assert [case.finding_count for case in cases_of(dumps, folder)] == [1] * 10
    assert [peak for peak in peaks if peak > sharing.ALL_DICTIONARIES] == [64 * MIB]


def test_bad_input_ends_the_scan_in_its_turn_and_leaves_no_thread(folder, cores):
    write_keys(folder)
    (folder / "good").write_bytes(filler(2 * EDGE))
    (folder / "bad").write_bytes(b"7z\xbc\xaf\x27\x1c" + bytes(99))
    cores(4)
    before = threading.active_count()
    with pytest.raises(api.InputError, match="unpack it first"):
        api.scan([folder / name for name in ("good", "bad", "good", "good")], keys=folder / "key")
    assert threading.active_count() == before


def test_a_sparse_files_chunks_do_not_depend_on_where_reading_starts(varied):
    with (varied[0] / "dumps/sparse").open("rb") as file:
        source = FileSource(file.fileno(), os.fstat(file.fileno()).st_size)
        parts = (source.between(at, at + 3 * MIB) for at in range(0, source.file_size, 3 * MIB))
        assert [chunk for part in parts for chunk in part] == [*source.chunks()]
        assert source.skipped_zeros > 10 * EDGE


@pytest.mark.parametrize("reach", [64, 2051, MIB + 5])
def test_blocks_that_are_read_whole_are_those_of_one_pass(varied, reach):
    with (varied[0] / "dumps/sparse").open("rb") as file:
        source = FileSource(file.fileno(), os.fstat(file.fileno()).st_size)
        parts = (read_blocks(source, own, reach) for own in ranges.ranges_of(source, 3 * MIB))
        assert [block for part in parts for block in part] == [
            *cut_into_blocks(source.chunks(), reach)
        ]


@given(st.lists(st.tuples(st.sampled_from([0, 0, 1, 70, MIB, 1 << 40]), st.integers(1, MIB))))
def test_parcels_tile_a_stream_and_have_their_margins(steps):
    chunks, end, margin = [], 0, 64
    for hole, size in steps[:8]:
        chunks.append(Chunk(end + hole, bytes(size)))
        end += hole + size

    def covered(some, start, stop):
        return sum(max(min(at + len(data), stop) - max(at, start), 0) for at, data in some)

    parcels = [*ranges.parcels_of(chunks, ranges.EVERYTHING, margin, MIB)]
    starts, stops = zip(*((own.start, own.stop) for own, _ in parcels), strict=True)
    assert (0, *stops) == (*starts, ranges.EVERYTHING.stop)
    for own, held in parcels:
        span = own.start - margin, own.stop + margin
        assert own.start % MIB == 0
        assert covered(held, *span) == covered(chunks, *span) <= 4 * MIB
