"""The ctypes face of native/model."""

import ctypes
import struct
from ctypes import c_uint64, c_void_p
from functools import cache

from unicorn.unicorn_py3.unicorn import Uc, uclib

from pudica.validators.common.native import native_file
from pudica.validators.errors import PudicaError

L1_SETS, L1_WAYS = 64, 8  # 32 KiB of 64-byte lines


class ModelError(PudicaError):
    """The model met something that it cannot judge, so the run proves nothing."""


@cache
def library() -> ctypes.CDLL:
    """Return libmodel.so, loaded once."""
    return ctypes.CDLL(str(native_file("libmodel.so")))


def add_native_hook(engine: Uc, kind: int, name: str, state: ctypes.Structure) -> c_void_p:
    """Hook a function of libmodel.so into the engine, which `state` must outlive, and return it.

    Unicorn's Python binding takes only Python callbacks.
    """
    function = ctypes.cast(getattr(library(), name), c_void_p)
    handle = ctypes.c_size_t()
    everywhere = c_uint64(1), c_uint64(0)
    if uclib.uc_hook_add(
        engine._uch, ctypes.byref(handle), kind, function, ctypes.byref(state), *everywhere
    ):
        raise ModelError(f"Unicorn refused the hook {name}")
    return function


class NumberSet(ctypes.Structure):
    """A set of numbers, of fixed capacity, that the native hooks can search."""

    _fields_ = (("count", c_uint64), ("slots", c_uint64 * (1 << 16)))

    def add(self, value: int) -> None:
        if not library().pudica_set_add(ctypes.byref(self), c_uint64(value)):
            raise ModelError("the transaction has more code than the model can follow")


class WriteSet(ctypes.Structure):
    """The cache lines that a transaction has written, by their set in the first-level cache."""

    _fields_ = (("counts", c_uint64 * L1_SETS), ("lines", c_uint64 * 16 * L1_SETS))

    def clear(self) -> None:
        ctypes.memset(self.counts, 0, ctypes.sizeof(self.counts))

    def by_set(self) -> list[list[int]]:
        """Return the numbers of the lines, each set's in the order of their first writes."""
        return [self.lines[at][:count] for at, count in enumerate(self.counts) if count]


class Gate(ctypes.Structure):
    """The state of the hook that lets only vetted code run, and only so many blocks of it."""

    _fields_ = (
        ("stop", c_void_p),
        ("blocks_left", c_uint64),
        ("unknown_size", c_uint64),
        ("shortcut", c_uint64),
        ("vetted", NumberSet),
    )

    def __init__(self) -> None:
        super().__init__(ctypes.cast(uclib.uc_emu_stop, c_void_p))


class RegisterFile:
    """Reads and writes registers past Unicorn's Python binding, which is ten times slower."""

    WIDTH = 16

    def __init__(self, engine: Uc, ids: dict[str, int]) -> None:
        self._handle, self._ids = engine._uch, ids
        self._one = ctypes.create_string_buffer(self.WIDTH)
        self._all = ctypes.create_string_buffer(self.WIDTH * len(ids))
        offsets = {name: self.WIDTH * at for at, name in enumerate(ids)}
        self._lower_halves = struct.Struct("<" + "Q8x" * len(ids))
        self._vectors = [(n, slice(at, at + self.WIDTH)) for n, at in offsets.items() if "mm" in n]
        start = ctypes.addressof(self._all)
        places = (c_void_p * len(ids))(*(start + at for at in offsets.values()))
        self._batch = (ctypes.c_int * len(ids))(*ids.values()), places, len(ids)

    def read(self, name: str) -> int:
        self._one.raw = bytes(self.WIDTH)
        uclib.uc_reg_read(self._handle, self._ids[name], self._one)
        return int.from_bytes(self._one.raw, "little")

    def write(self, name: str, value: int) -> None:
        uclib.uc_reg_write(self._handle, self._ids[name], value.to_bytes(self.WIDTH, "little"))

    def read_all(self) -> dict[str, int]:
        self._all.raw = bytes(len(self._all))
        uclib.uc_reg_read_batch(self._handle, *self._batch)
        data = self._all.raw
        values = dict(zip(self._ids, self._lower_halves.unpack(data), strict=True))
        for name, place in self._vectors:
            values[name] = int.from_bytes(data[place], "little")
        return values

    def write_all(self, values: dict[str, int]) -> None:
        width = self.WIDTH
        self._all.raw = b"".join([values[name].to_bytes(width, "little") for name in self._ids])
        uclib.uc_reg_write_batch(self._handle, *self._batch)
