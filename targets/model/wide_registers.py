"""Where ZMM16-31 are before and after a modelled transaction of a real thread or vCPU."""

import ctypes
from collections.abc import Callable
from functools import cache

from pudica.targets.model.cpu import Registers
from pudica.targets.model.hooks import ModelError, library
from pudica.targets.model.interpreter import WIDE, WIDE_SIZE, pack_wide, unpack_wide
from pudica.targets.tracing import ptrace
from pudica.validators.dumps import xsave
from pudica.validators.dumps.elf_format import NT_X86_XSTATE

Transact = Callable[[Registers], Registers]

# Not zeros, so that code which counts on what it never set goes wrong, as it would on hardware.
_UNKNOWN = unpack_wide(b"".join(bytes([0xA0 + at]) * WIDE_SIZE for at in range(len(WIDE))))


def run_without_wide(transact: Transact, registers: Registers, why: str) -> Registers:
    """Run a transaction for a CPU whose ZMM16-31 the model cannot reach, for the reason `why`.

    Raises ModelError if it leaves anything in them. No capture would show that, and an attack
    would pass which on hardware might not.
    """
    after = transact(registers | _UNKNOWN)
    if left := [name.upper() for name in WIDE if after[name] not in (0, _UNKNOWN[name])]:
        raise ModelError(
            f"a transaction left data in {', '.join(left)}, which no capture can show: {why}"
        )
    return after


@cache
def component_offset(component: int) -> int:
    """Return where this CPU puts a component in an XSAVE area, or 0 if it is not in use here."""
    return int(library().pudica_xsave_offset(ctypes.c_uint(component)))


def read_component(tid: int, component: int) -> bytes:
    """Return the registers in one component of a stopped thread's state."""
    area = ptrace.get_register_set(tid, NT_X86_XSTATE)
    return xsave.content_of(area, component, component_offset(component))


def write_component(tid: int, component: int, content: bytes) -> None:
    """Set the registers in one component of a stopped thread's state, and leave the others."""
    area = ptrace.get_register_set(tid, NT_X86_XSTATE)
    area = xsave.with_content(area, component, component_offset(component), content)
    ptrace.set_register_set(tid, NT_X86_XSTATE, area)
    if read_component(tid, component) != content:
        raise ModelError("the kernel did not take the vector registers that a transaction left")


def run_in_thread(transact: Transact, registers: Registers, tid: int) -> Registers:
    """Run a transaction on a stopped thread's own ZMM16-31, and write back what it leaves."""
    if not component_offset(xsave.ZMM_HIGH):
        return run_without_wide(transact, registers, "this CPU has no AVX-512")
    before = read_component(tid, xsave.ZMM_HIGH)
    after = transact(registers | unpack_wide(before))
    if (content := pack_wide(after)) != before:
        write_component(tid, xsave.ZMM_HIGH, content)
    return after
