"""Vector registers get their names in every layout of the XSAVE area."""

import struct

import pytest

from pudica.validators.dumps import elf_format as elf
from pudica.validators.dumps.registers import RegisterNotes

AVX, MPX, AVX512, PKRU, AMX = 0x7, 0x18, 0xE7, 0x200, 0x60000
INTEL = {1088: "K0", 1152: "upper half of ZMM0", 1663: "upper half of ZMM15", 1664: "ZMM16"}
INTEL |= {1920: "ZMM20", 2687: "ZMM31", 900: "state"}
AMD = {832: "K0", 896: "upper half of ZMM0", 1407: "upper half of ZMM15", 1408: "ZMM16"}
AMD |= {1664: "ZMM20", 2431: "ZMM31"}
EVERYWHERE = {32: "ST0", 272: "XMM7", 464: "state", 831: "upper half of YMM15"}


def names_at(offsets, xcr0, size, layout=None):
    area = (bytes(464) + xcr0.to_bytes(8, "little")).ljust(size, b"\0")
    data = elf.pack_note(b"CORE", elf.NT_PRSTATUS, bytes(elf.PRSTATUS_SIZE))
    data += elf.pack_note(b"LINUX", elf.NT_X86_XSTATE, area)
    if layout is not None:
        data += elf.pack_note(b"LINUX", 0x205, layout)
    notes = [*elf.parse_notes(data, 0)]
    places = {at: RegisterNotes(notes).place(notes[1].offset + at) for at in offsets}
    return {at: place.symbol for at, place in places.items()}


@pytest.mark.parametrize(
    ("xcr0", "size", "expected"),
    [
        pytest.param(AVX512, 2432, AMD, id="Zen 4 without PKRU"),
        pytest.param(AVX512 | PKRU, 2440, AMD | {2432: "state"}, id="Zen 4"),
        pytest.param(AVX | PKRU, 2440, {1664: "state", 896: "state"}, id="Zen 3"),
        pytest.param(AVX512, 2688, INTEL, id="Ice Lake without PKRU"),
        pytest.param(AVX512 | MPX | PKRU, 2696, INTEL | {2688: "state"}, id="Skylake"),
        pytest.param(AVX | PKRU, 2696, {1664: "state", 1152: "state"}, id="Alder Lake"),
        pytest.param(AVX | MPX, 1088, {960: "state"}, id="Kaby Lake"),
        pytest.param(AVX512 | PKRU | AMX, 11008, INTEL | {2816: "TMM0", 11007: "TMM7"}, id="AMX"),
        pytest.param(0, 2432, AMD, id="AMD without XCR0"),
        pytest.param(0, 2696, INTEL, id="Intel without XCR0"),
    ],
)
def test_without_a_layout_note(xcr0, size, expected):
    assert names_at(EVERYWHERE | expected, xcr0, size) == EVERYWHERE | expected


def test_a_layout_note_decides():
    """AMD's offsets, in an area whose size suggests Intel's. Its last entry is unknown, and cut."""
    entries = [(2, 256, 576), (5, 64, 832), (6, 512, 896), (7, 1024, 1408), (40, 999, 2432)]
    layout = b"".join(struct.pack("<IIII", *entry, 0) for entry in entries) + b"cut!"
    expected = EVERYWHERE | AMD | {2687: "state"}
    assert names_at(expected, AVX512, 4096, layout) == expected
    assert names_at(INTEL, AVX512, 4096, b"") == INTEL
