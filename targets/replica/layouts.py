"""The layout of a program's structures, from its debugging information."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from pudica.targets.model.hooks import ModelError


@dataclass(frozen=True)
class Layout:
    """A structure or one of its members."""

    offset: int
    size: int
    members: "dict[str, Layout]" = field(default_factory=dict)

    def find(self, path: str) -> "Layout":
        """Return a member such as "job.sealed.state", with its offset from this one's start."""
        found = Layout(0, self.size, self.members)
        for name in path.split("."):
            if (member := found.members.get(name)) is None:
                raise ModelError(f"the program's structure has no member {path}")
            found = Layout(found.offset + member.offset, member.size, member.members)
        return found

    def size_from(self, offset: int) -> int:
        """Return the size of the largest object at the offset, or the rest of the one around it."""
        for member in self.members.values() if offset else ():
            if 0 <= offset - member.offset < member.size:
                return member.size_from(offset - member.offset)
        return self.size - offset

    def edges(self) -> set[int]:
        """Return the offsets at which it and its own members start and end."""
        spans = [(0, self.size), *((each.offset, each.size) for each in self.members.values())]
        return {edge for start, size in spans for edge in (start, start + size)}

    def member_at(self, offset: int) -> tuple[list[str], int]:
        """Return the path to the innermost member at the offset, and the offset within that."""
        for name, member in self.members.items():
            if 0 <= offset - member.offset < member.size:
                inner, rest = member.member_at(offset - member.offset)
                return [name, *inner], rest
        return [], offset


def _layout(kind: Any, offset: int) -> Layout:
    while "DW_AT_byte_size" not in kind.attributes and kind.tag != "DW_TAG_array_type":
        if kind.tag == "DW_TAG_pointer_type":  # clang leaves its size out
            return Layout(offset, 8)
        kind = kind.get_DIE_from_attribute("DW_AT_type")
    if kind.tag == "DW_TAG_array_type":
        size = _layout(kind.get_DIE_from_attribute("DW_AT_type"), 0).size
        for bounds in (child.attributes for child in kind.iter_children()):
            counted = "DW_AT_count" in bounds
            size *= (
                bounds["DW_AT_count"].value if counted else bounds["DW_AT_upper_bound"].value + 1
            )
        return Layout(offset, size)
    members = {}
    for child in (each for each in kind.iter_children() if each.tag == "DW_TAG_member"):
        at = child.attributes.get("DW_AT_data_member_location")
        name = child.attributes.get("DW_AT_name")
        if at is None and kind.tag != "DW_TAG_union_type":
            continue  # a bit field
        member = _layout(child.get_DIE_from_attribute("DW_AT_type"), at.value if at else 0)
        if name:
            members[name.value.decode()] = member
        else:  # the members of a nameless structure or union count as its parent's
            for inner_name, inner in member.members.items():
                members[inner_name] = replace(inner, offset=member.offset + inner.offset)
    return Layout(offset, kind.attributes["DW_AT_byte_size"].value, members)


def read_layouts(path: Path, source: str, *names: str) -> list[Layout]:
    """Return the layouts of the named structures, which the source file of that name uses."""
    return _read(path, path.stat().st_mtime_ns, source, names)


@lru_cache(maxsize=32)
def _read(path: Path, _modified: int, source: str, names: tuple[str, ...]) -> list[Layout]:
    found = {}
    with path.open("rb") as stream:
        for unit in ELFFile(stream).get_dwarf_info().iter_CUs():
            top = unit.get_top_DIE()
            for entry in top.iter_children() if top.get_full_path().endswith(source) else ():
                if entry.tag == "DW_TAG_structure_type" and "DW_AT_byte_size" in entry.attributes:
                    name = entry.attributes.get("DW_AT_name")
                    if name and name.value.decode() in names:
                        found[name.value.decode()] = _layout(entry, 0)
    if missing := [name for name in names if name not in found]:
        raise ModelError(f"{path.name} has no debugging information on struct {missing[0]}")
    return [found[name] for name in names]
