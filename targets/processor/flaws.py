"""Processors with one mistake each. They show that the attacks' passes depend on the mechanisms."""

from dataclasses import replace

from pudica.targets.model.cpu import Registers
from pudica.targets.processor.abi import LINE
from pudica.targets.processor.ciphers import LineCipher
from pudica.targets.processor.contexts import SealedContext
from pudica.targets.processor.designs import SEV, SGX, XOM
from pudica.targets.processor.freshness import CounterTree
from pudica.targets.processor.key_table import Compartment, RegisterKey
from pudica.targets.processor.memories import SevMemory, SgxMemory, XomMemory


class _UnboundCipher(LineCipher):
    def mac(self, data: bytes, address: int, version: int = 0) -> bytes:
        return super().mac(data, 0, version)


class _UnboundMemory(XomMemory):
    cipher = _UnboundCipher


class _LastingKey(SealedContext):
    def interrupt(self, thread: RegisterKey, registers: Registers) -> tuple[Registers, int]:
        return registers, thread.index


class _UncheckedTree(CounterTree):
    def _check(self, mac: bytes, counters: bytes, address: int, version: int) -> None:
        pass


class _UncheckedMemory(SgxMemory):
    tree = _UncheckedTree


class _HastyMemory(SevMemory):
    """The last line of each page goes out once before the cipher has had it."""

    def store(self, owner: Compartment, address: int, physical: int, plain: bytes) -> None:
        if physical // LINE % 32 == 31:
            self._bus.write(physical, plain)
        super().store(owner, address, physical, plain)


UNBOUND_MAC = replace(XOM, memory=_UnboundMemory)
LASTING_KEY = replace(XOM, context=_LastingKey)
UNCHECKED_TREE = replace(SGX, memory=_UncheckedMemory)
CLEAR_LINE = replace(SEV, memory=_HastyMemory)
