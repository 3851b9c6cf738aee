"""A capture that is searched range by range gives what one pass gives."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pudica.validators.capture import Chunk, MemoryCapture
from pudica.validators.encodings.aes import round_keys
from pudica.validators.keys.secret import Kind, Secret
from pudica.validators.keys.user_keys import UserKey, secrets_of
from pudica.validators.search import effort
from pudica.validators.search.blocks import BLOCK_SIZE, cut_into_blocks
from pudica.validators.search.for_users import scanner_for
from pudica.validators.search.patterns import PatternDetector
from pudica.validators.search.scanner import NOT_TILED, Scanner
from pudica.validators.search.unknown_aes import UnknownAesDetector
from support.scans import KEY, NUMBERS, P, Q, noise, scan_bytes, spots

MULTIPLE = (0x1234567 * NUMBERS.p).to_bytes(132, "little")


@cache
def scanner():
    return scanner_for([UserKey("k", secrets_of(KEY, "k"), [KEY])])


@cache
def dump():
    """Blocks 1, 2, 4, 5 and 6 are bulk. Each block has multiples, and each edge a copy."""
    data = bytearray()
    for block in range(8):
        data += bytes(BLOCK_SIZE) if block in (0, 3, 7) else noise(BLOCK_SIZE, block)
        for at in range(block * BLOCK_SIZE + 5000, block * BLOCK_SIZE + 17_000, 200):
            data[at : at + 134] = b"\0" + MULTIPLE + b"\0"
    for edge, before in enumerate((0, 1, 7, 64, 127, 128, 131), 1):
        at = edge * BLOCK_SIZE - before
        data[at : at + 128] = P
    # Only together are these all of q.
    data[1000:1070], data[-1000:-930] = Q[:70], Q[-70:]
    return bytes(data[:-77])


def read(start, end):
    start = max(start - scanner().margin, 0)
    return [Chunk(start, dump()[start : end + scanner().margin])]


def pieces_at(*edges, searcher=None):
    def search(ends):
        start, end = (edge * BLOCK_SIZE for edge in ends)
        return (searcher or scanner()).search_range(read(start, end), start, end, len(dump()))

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(search, pairwise(edges)))


def merged(pieces, reread=read):
    capture = MemoryCapture("bytes")
    capture.add(dump(), "bytes")
    return scanner().merge(capture, iter(pieces), reread)


@pytest.fixture(autouse=True)
def three_blocks_of_bulk(monkeypatch):
    monkeypatch.setattr(effort, "BULK_SEARCHED", 4 * BLOCK_SIZE)


@pytest.mark.parametrize("edges", [range(9), (0, 2, 8), (0, 1, 7, 99), (0, 6, 8)], ids=str)
def test_pieces_give_the_findings_counts_and_gaps_of_one_pass(edges):
    whole = scan_bytes(dump(), scanner())
    assert [gap.size for gap in whole.gaps] == [2 * BLOCK_SIZE]
    assert {(str(each), each.copies) for each in whole.exposures} == {
        ("all of p", 7),
        ("all of q", 2),
        ("all of a multiple of p", 6 * 60),
    }
    assert merged(pickle.loads(pickle.dumps(pieces_at(*edges)))) == whole


def test_another_detectors_finding_may_span_the_edge_of_a_range():
    finder, capture = Scanner([], [UnknownAesDetector()]), MemoryCapture("bytes")
    data = bytes(BLOCK_SIZE - 96) + b"".join(round_keys(noise(16))) + bytes(999)
    capture.add(data, "bytes")
    pieces = [
        finder.search_range([Chunk(0, data)], start, start + BLOCK_SIZE, len(data))
        for start in (0, BLOCK_SIZE)
    ]
    assert spots(finder.merge(capture, pieces, read)) == [("key", BLOCK_SIZE - 96, 176)]


def test_a_token_in_short_indented_lines_may_span_the_edge_of_a_block():
    token = noise(20).hex().encode()
    finder = Scanner([Secret("key", Kind.TEXT, token)])
    digits = token.hex().encode("utf-16-le")
    lines = [digits[:16], *(digits[at : at + 4] for at in range(16, len(digits), 4))]
    text = (b"\n" + b" " * 22).join(lines)
    for start in range(BLOCK_SIZE - 16, BLOCK_SIZE + 9, 8):
        assert [at for _, at, _ in spots(scan_bytes(bytes(start) + text + bytes(9), finder))] == [
            start
        ]


def test_the_marker_is_missed_if_the_search_of_whole_cache_lines_is_blind(monkeypatch):
    search = PatternDetector.search

    def only_the_tail(detector, block):
        lines = len(block.data) // 64 * 64
        return search(detector, block._replace(data=bytes(lines) + block.data[lines:]))

    (capture := MemoryCapture("bytes")).add(noise(999), "bytes")
    assert scanner().scan(capture).marker_found
    monkeypatch.setattr(PatternDetector, "search", only_the_tail)
    assert not scanner().scan(capture).marker_found


def test_a_copy_of_the_scanner_searches_alike_and_says_so():
    copy = pickle.loads(pickle.dumps(scanner()))
    assert merged(pieces_at(0, 3, 8, searcher=copy)) == scan_bytes(dump(), scanner())
    assert copy.fingerprint() == scanner().fingerprint()
    copy.is_thorough = True
    assert copy.fingerprint() != scanner().fingerprint()


def test_a_piece_that_is_missing_repeated_or_blind_leaves_a_flaw():
    a, b, c = pieces_at(0, 3, 5, 8)
    assert not merged([a, b, c]).flaw
    for pieces in ([], [b, c], [a, c], [a, b], [a, b, b, c]):
        assert merged(pieces).flaw == NOT_TILED
    assert not merged([a, replace(b, marker_found=False), c]).marker_found


def test_bulk_data_that_cannot_be_read_again_stays_a_gap():
    result = merged(pieces_at(0, 1, 8), lambda _start, _end: ())
    assert [gap.size for gap in result.gaps] == [5 * BLOCK_SIZE]


@given(st.sets(st.integers(1, 2) | st.integers(1, 9000), max_size=4), st.integers(0, 20))
def test_blocks_do_not_depend_on_the_chunks(cuts, start):
    data = dump()[: 2 * BLOCK_SIZE + 9000]
    edges = sorted({0, len(data), *(n * BLOCK_SIZE - 4500 + cut for cut in cuts for n in (1, 2))})
    chunks = [Chunk(start + low, data[low:high]) for low, high in pairwise(edges)]
    assert [*cut_into_blocks(chunks, 999)] == [*cut_into_blocks([Chunk(start, data)], 999)]
