"""Gives the findings of an older saved report the fields that it was written without.

Such a report has only the sentence in `where`, in one of the few shapes that it had then. Without
this, its advice would be lost, and a comparison would take each of its findings for a fixed one.
No finding that has a `region`, even a null one, comes through here.
"""

import re
from dataclasses import replace

from pudica.validators.findings import Finding
from pudica.validators.places import Frame, Place, Region, Usage

# The first that matches the sentence's start counts. Names and paths never stand at the start,
# but for a replica's variables, which come last.
_SHAPES: list[tuple[str, Region | None, Usage | None]] = [
    (r"symbol (?P<symbol>.+?)\+0x", Region.STATIC, None),
    (r"static data of ", Region.STATIC, None),
    (r"register (?P<symbol>[^\s,]+)|saved registers of ", Region.REGISTER, None),
    (r"\[?heap\b", Region.HEAP, None),
    (r"\[?stack\b|kernel stack of |near the stack pointer", Region.STACK, None),
    (r"mapping |anonymous |/|the master key's page", Region.MAPPING, None),
    (r"the kernel's log", Region.KERNEL, Usage.LOG),
    (r"a free page", Region.KERNEL, Usage.RELEASED),
    (r"module |vmalloc area |per-CPU data |the kernel's static", Region.KERNEL, None),
    (r"a message from ", Region.OUTPUT, None),
    (r"(the |worker\.)?workspace\b", None, Usage.WORKSPACE),
]
_RELEASED, _WRITTEN = ", as it was given back to the kernel", ", written by "
_SOURCE_LINE = re.compile(r"(\w+) \((\w+/[\w-]+\.[chS]):(\d{1,9})\)")


def with_place_fields(finding: Finding, is_search: bool) -> Finding:
    """Return the finding with its region, symbol, usage, writer and site. Nothing else changes."""
    label, _, writer = finding.where.partition(_WRITTEN)
    place = Place(label, address=finding.address)
    for shape, region, usage in _SHAPES:
        if found := re.match(shape, label):
            place = replace(
                place, region=region, symbol=found.groupdict().get("symbol"), usage=usage
            )
            break
    if label.endswith(_RELEASED):
        place = replace(place, usage=Usage.RELEASED)
    if not is_search:  # a user's program can have any names
        lines = _SOURCE_LINE.findall((writer or label)[:1000])
        place = replace(place, written_by=tuple(Frame(f, file, int(n)) for f, file, n in lines))
        if place.symbol == "workers":
            place = replace(place, usage=Usage.WORKSPACE)
    return replace(finding.at(place), where=finding.where)
