"""Where a thread's registers are in its XSAVE area.

The CPU chooses where each state component lies. Linux 6.12 and later write that into the core.
For older cores it follows from the components in use and from the area's size.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from pudica.validators.dumps.elf_format import FXSAVE_XMM
from pudica.validators.errors import PudicaError

Offsets = Mapping[int, int]  # by state component, which is also its bit in XCR0

X87, SSE, AVX, OPMASK, ZMM_UPPER, ZMM_HIGH, TILES = 0, 1, 2, 5, 6, 7, 18
XCR0_AT = 464  # Linux puts it in the bytes that FXSAVE leaves to software
IN_USE_AT = 512  # XSTATE_BV. A component without its bit is all zeros, whatever its bytes say.
LAYOUT_ENTRY = struct.Struct("<IIII")  # component, size, offset, flags


class _Bank(NamedTuple):
    name: str
    numbers: range
    width: int

    @property
    def size(self) -> int:
        return len(self.numbers) * self.width


_BANKS = {
    X87: _Bank("ST{}", range(8), 16),
    SSE: _Bank("XMM{}", range(16), 16),
    AVX: _Bank("upper half of YMM{}", range(16), 16),
    OPMASK: _Bank("K{}", range(8), 8),
    ZMM_UPPER: _Bank("upper half of ZMM{}", range(16), 32),
    ZMM_HIGH: _Bank("ZMM{}", range(16, 32), 64),
    TILES: _Bank("TMM{}", range(8), 1024),
}
_FIXED = {X87: 32, SSE: FXSAVE_XMM}
_INTEL = {AVX: 576, OPMASK: 1088, ZMM_UPPER: 1152, ZMM_HIGH: 1664, TILES: 2816}
_AMD = {AVX: 576, OPMASK: 832, ZMM_UPPER: 896, ZMM_HIGH: 1408}  # it leaves no room for MPX


def stated_offsets(layout_note: bytes) -> Offsets:
    """Return the offsets in an NT_X86_XSAVE_LAYOUT note."""
    whole_entries = layout_note[: len(layout_note) - len(layout_note) % LAYOUT_ENTRY.size]
    return {component: at for component, _, at, _ in LAYOUT_ENTRY.iter_unpack(whole_entries)}


def _inferred_offsets(area: bytes) -> Offsets:
    # With or without PKRU, AMD's area ends before Intel's ZMM31 would.
    vendor = _INTEL if len(area) >= _INTEL[ZMM_HIGH] + _BANKS[ZMM_HIGH].size else _AMD
    # PKRU keeps its place on a CPU without AVX-512, so the size does not tell what is there.
    xcr0 = int.from_bytes(area[XCR0_AT : XCR0_AT + 8], "little")
    return {component: at for component, at in vendor.items() if not xcr0 or xcr0 >> component & 1}


def register_at(at: int, area: bytes, stated: Offsets) -> str:
    """Return the name of the register at an offset in `area`, or "state" for all else in it."""
    offsets = {**(stated or _inferred_offsets(area)), **_FIXED}
    for component, bank in _BANKS.items():
        if component in offsets and 0 <= (inside := at - offsets[component]) < bank.size:
            return bank.name.format(bank.numbers[inside // bank.width])
    return "state"


def _span(area: bytes, component: int, offset: int) -> slice:
    end = offset + _BANKS[component].size
    if offset < _INTEL[AVX] or end > len(area):
        raise PudicaError(f"an XSAVE area of {len(area)} bytes has no registers at {offset}")
    return slice(offset, end)


def content_of(area: bytes, component: int, offset: int) -> bytes:
    """Return the registers of a component from AVX on, which lies at this offset."""
    content = area[_span(area, component, offset)]
    is_in_use = area[IN_USE_AT + component // 8] >> component % 8 & 1
    return content if is_in_use else bytes(len(content))


def with_content(area: bytes, component: int, offset: int, content: bytes) -> bytes:
    """Return the area with new registers in one component, which is marked as in use."""
    changed = bytearray(area)
    memoryview(changed)[_span(area, component, offset)] = content
    changed[IN_USE_AT + component // 8] |= 1 << component % 8
    return bytes(changed)
