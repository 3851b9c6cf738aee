"""What each design does with a compartment's registers at an interrupt."""

import hashlib
from collections.abc import Callable

from pudica.targets.model.cpu import Registers
from pudica.targets.processor.abi import BLOCK, NULL, SAVED, ViolationError
from pudica.targets.processor.cache import Cache
from pudica.targets.processor.key_table import RegisterKey

Tags = dict[str, int]  # the owner of each register


class ClearContext:
    """The system gets the registers as they are, and the program gets what the system left."""

    has_one_thread = False  # in a compartment

    def __init__(self, cache: Cache, new_key: Callable[[], bytes]) -> None:
        self._cache, self._new_key = cache, new_key

    def enter(self, thread: RegisterKey) -> None:
        """Raise ViolationError if the thread cannot enter its compartment now."""

    def interrupt(self, thread: RegisterKey, registers: Registers) -> tuple[Registers, int]:
        """Return the registers as the system finds them, and their owner."""
        return registers, NULL

    def resume(self, thread: RegisterKey, registers: Registers, tags: Tags) -> Registers:
        """Return the registers that the program goes on with, or raise ViolationError."""
        return registers


class SealedContext(ClearContext):
    """XOM: the registers stay the compartment's, so the system can only save them sealed.

    Each interrupt revokes the key, and with it all that was sealed before (XOMOS 4.2).
    """

    def interrupt(self, thread: RegisterKey, registers: Registers) -> tuple[Registers, int]:
        thread.register_key = self._new_key()
        return registers, thread.index

    def resume(self, thread: RegisterKey, registers: Registers, tags: Tags) -> Registers:
        if any(tag != thread.index for tag in tags.values()):
            raise ViolationError("a register belongs to another compartment")
        return registers


class HiddenContext(ClearContext):
    """SGX: the processor saves the registers in the enclave's memory, and shows zeros.

    There is room for one set. A second thread, or a second entry, would run on the first's stack.
    """

    has_one_thread = True

    def enter(self, thread: RegisterKey) -> None:
        if thread.saved_digest is not None:
            raise ViolationError("the compartment was interrupted, and can only be resumed")

    def interrupt(self, thread: RegisterKey, registers: Registers) -> tuple[Registers, int]:
        saved = b"".join(registers[name].to_bytes(BLOCK, "little") for name in SAVED)
        self._cache.write(thread.save_area, saved, secure=True)
        thread.saved_digest = self._digest(saved)
        return dict.fromkeys(SAVED, 0), NULL

    def resume(self, thread: RegisterKey, registers: Registers, tags: Tags) -> Registers:
        saved = self._cache.read(thread.save_area, BLOCK * len(SAVED), secure=True)
        if thread.saved_digest != self._digest(saved):
            raise ViolationError("these are not the registers of the last interrupt")
        thread.saved_digest = None
        values = (saved[at : at + BLOCK] for at in range(0, len(saved), BLOCK))
        return {n: int.from_bytes(v, "little") for n, v in zip(SAVED, values, strict=True)}

    def _digest(self, saved: bytes) -> bytes:
        """Nothing: the chip knows only that there is something to resume. Memory does the rest."""
        return b""


class CheckedContext(HiddenContext):
    """SEV-ES: likewise; but as its memory can be forged, the chip keeps a digest of them."""

    def _digest(self, saved: bytes) -> bytes:
        return hashlib.sha256(saved).digest()
