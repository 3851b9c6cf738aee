"""Turns a kernel's BTF and System.map into a symbol table that volatility3 reads."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

INT, POINTER, ARRAY, STRUCT, UNION, ENUM, FORWARD, FUNCTION_TYPE, FLOAT, ENUM64 = (
    1, 2, 3, 4, 5, 6, 7, 13, 16, 19,
)  # fmt: skip
TRANSPARENT = (8, 9, 10, 11, 18)  # typedefs, qualifiers and tags
# Bytes that follow a type's header: (once, for each member). See Documentation/bpf/btf.rst.
_TRAILERS = {INT: (4, 0), ARRAY: (12, 0), STRUCT: (0, 12), UNION: (0, 12), ENUM: (0, 8)}
_TRAILERS |= {FUNCTION_TYPE: (0, 8), 14: (4, 0), 15: (0, 12), 17: (4, 0), ENUM64: (0, 12)}
# volatility3 insists on these, which a kernel without networking lacks.
_ASSUMED = ("inet_sock", "unix_sock")

Json = dict[str, Any]


class _Type(NamedTuple):
    name: str
    kind: int
    size_or_type: int
    trailer: bytes


class _Btf:
    def __init__(self, data: bytes) -> None:
        header, at, size, strings_at, _ = struct.unpack_from("<4xIIIII", data)
        self._strings = data[header + strings_at :]
        self.types = [_Type("void", 0, 0, b""), *self._parse(data[header + at :][:size])]

    def string(self, at: int) -> str:
        return self._strings[at : self._strings.index(0, at)].decode()

    def _parse(self, data: bytes) -> Iterator[_Type]:
        at = 0
        while at < len(data):
            name, info, size_or_type = struct.unpack_from("<III", data, at)
            kind = info >> 24 & 31
            once, each = _TRAILERS.get(kind, (0, 0))
            end = at + 12 + once + each * (info & 0xFFFF)
            yield _Type(self.string(name), kind, size_or_type, data[at + 12 : end])
            at = end

    def name(self, number: int) -> str:
        return self.types[number].name or f"unnamed_{number}"

    def reference(self, number: int) -> Json:
        _, kind, other, trailer = self.types[number]
        if kind in TRANSPARENT:
            return self.reference(other)
        if kind == POINTER:
            return {"kind": "pointer", "subtype": self.reference(other)}
        if kind == ARRAY:
            element, _, count = struct.unpack("<III", trailer)
            return {"kind": "array", "count": count, "subtype": self.reference(element)}
        if kind in (STRUCT, UNION, FORWARD):
            return {"kind": "union" if kind == UNION else "struct", "name": self.name(number)}
        if kind in (ENUM, ENUM64):
            return {"kind": "base", "name": f"enum of {other}"}
        return (
            {"kind": "function"}
            if kind == FUNCTION_TYPE
            else {"kind": "base", "name": self.name(number)}
        )

    def fields(self, number: int) -> Json:
        fields = {}
        for at, (name, kind, place) in enumerate(
            struct.iter_unpack("<III", self.types[number].trailer)
        ):
            if not place >> 24:  # nothing here needs bit fields
                field = {"type": self.reference(kind), "offset": place // 8, "anonymous": not name}
                fields[self.string(name) or f"unnamed_field_{at}"] = field
        return fields


def _base(size: int, signed: bool = False, kind: str = "int") -> Json:
    return {"kind": kind, "size": size, "signed": signed, "endian": "little"}


def symbol_table(btf_data: bytes, symbols: Mapping[str, int]) -> Json:
    """Return volatility3's JSON table for a kernel's BTF types and its symbols' addresses."""
    btf = _Btf(btf_data)
    bases = {"void": _base(0, kind="void"), "pointer": _base(8)}
    bases |= {f"enum of {size}": _base(size) for size in (1, 2, 4, 8)}
    users: Json = {name: {"kind": "struct", "size": 0, "fields": {}} for name in _ASSUMED}
    for number, (name, kind, size, trailer) in enumerate(btf.types):
        if kind in (INT, FLOAT):
            bases[name] = _base(size, signed=kind == INT and bool(trailer[3] & 1))
        elif kind in (STRUCT, UNION):
            shape = "union" if kind == UNION else "struct"
            users[btf.name(number)] = {"kind": shape, "size": size, "fields": btf.fields(number)}
    return {
        "metadata": {
            "format": "6.2.0",
            "producer": {"name": "pudica", "version": "1.0.0"},
            "linux": {},
        },
        "base_types": bases,
        "user_types": users,
        "enums": {},
        "symbols": {name: {"address": address} for name, address in symbols.items()},
    }
