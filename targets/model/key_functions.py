"""What the model of protection keys puts in place of libc's pkey_* functions.

A thread's rights are in MM0, laid out as in PKRU. Linux treats that register as it treats PKRU:
each thread has its own, and a new thread or process inherits it. So `pkey_set` needs no trap, which
would park the workers at the very moments when they hold no key. Should anything clear MM0, the
thread has every right, and the attack succeeds.
"""

import mmap
import struct
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from pudica.targets.model.hooks import ModelError
from pudica.targets.tracing import ptrace
from pudica.targets.tracing.memory import ProcessMemory
from pudica.validators.dumps.elf_format import NT_FPREGSET

OVER_READ = "pudica_over_read"  # a NOP before the heartbeat's copy: native/service/over_read.h
WIPE = "wipe_registers"  # of native/micron/runtime/gate.S
MARK = "rr"  # in smaps, of a mapping that has been through the modelled pkey_mprotect
BREAKPOINT, NOP, CALL, JUMP = b"\xcc", b"\x90", b"\xe8", b"\xe9"
FXSAVE_STATUS, FXSAVE_STACK = 2, 32

_LIBC_NAMES = ("pkey_alloc", "pkey_mprotect", "pkey_set", "mprotect")
_SET_RIGHTS = bytes.fromhex(
    "83c8ff"  # or    eax, -1
    "83ff0f"  # cmp   edi, 15
    "771b"  # ja    done
    "83fe03"  # cmp   esi, 3
    "7716"  # ja    done
    "8d0c3f"  # lea   ecx, [rdi + rdi]
    "0f7ec0"  # movd  eax, mm0
    "d3c8"  # ror   eax, cl
    "83e0fc"  # and   eax, ~3
    "09f0"  # or    eax, esi
    "d3c0"  # rol   eax, cl
    "0f6ec0"  # movd  mm0, eax
    "0f77"  # emms
    "31c0"  # xor   eax, eax
    "c3"  # done: ret
)
# The wipe's XRSTOR leaves PKRU alone, so here it must leave MM0 alone: mov eax, its mask.
_WIPES_ALL, _SPARES_X87 = bytes.fromhex("b8e7000000"), bytes.fromhex("b8e6000000")
_RETURN_KEY = bytes.fromhex("89f8c3")  # mov eax, edi; ret
# This harmless advice lives as long as a protection key would: a new mapping over it has neither.
_MARK_PAGES = b"".join(
    (
        b"\x52",  # push  rdx
        b"\xba" + struct.pack("<I", mmap.MADV_RANDOM),  # mov   edx, MADV_RANDOM
        b"\xb8\x1c\0\0\0",  # mov   eax, SYS_madvise
        b"\x0f\x05",  # syscall
        b"\x5a",  # pop   rdx
    )
)


class Code(NamedTuple):
    """Where a symbol's machine code lies."""

    address: int
    size: int


@lru_cache(maxsize=16)
def _defined_in(file: Path, _modified: int) -> dict[str, Code]:
    """Return the code that the model needs, by offset from the file's first byte in memory."""
    with file.open("rb") as stream:
        try:
            elf = ELFFile(stream)
            base = min(load["p_vaddr"] - load["p_offset"] for load in elf.iter_segments("PT_LOAD"))
            table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
        except (ELFError, ValueError):
            return {}
        return {
            symbol.name: Code(symbol["st_value"] - base, symbol["st_size"])
            for symbol in (table.iter_symbols() if isinstance(table, SymbolTableSection) else ())
            if symbol.name in (*_LIBC_NAMES, OVER_READ, WIPE) and symbol["st_shndx"] != "SHN_UNDEF"
        }


def _find_code(memory: ProcessMemory) -> dict[str, Code]:
    program, found = (memory.folder / "exe").resolve(), {}
    for mapping in reversed(memory.mappings()):
        file = Path(mapping.name)
        is_libc = file.name.startswith(("libc.so", "libc-"))
        if mapping.file_offset == 0 and (file == program or is_libc) and file.is_file():
            for name, code in _defined_in(file, file.stat().st_mtime_ns).items():
                found[name] = Code(mapping.start + code.address, code.size)
    return found


def _bodies(code: Mapping[str, Code]) -> dict[str, bytes]:
    def branch(start: bytes, source: str, target: str) -> bytes:
        distance = code[target].address - (code[source].address + len(start) + 4)
        return start + struct.pack("<i", distance)

    bodies = {
        "pkey_set": _SET_RIGHTS,
        # At the breakpoint, the model puts the new key in place of the flags.
        "pkey_alloc": branch(BREAKPOINT + CALL, "pkey_alloc", "pkey_set") + _RETURN_KEY,
    }
    if "pkey_mprotect" in code:
        start = BREAKPOINT + _MARK_PAGES + JUMP
        bodies["pkey_mprotect"] = branch(start, "pkey_mprotect", "mprotect")
    return bodies


def replace_functions(memory: ProcessMemory) -> dict[int, str]:
    """Rewrite the pkey_* functions of a process, and return the breakpoints' names by address.

    Its libc must be loaded. A process in which they cannot be found is left as it is, and so gets
    no key.
    """
    code = _find_code(memory)
    if not {"pkey_alloc", "pkey_set"} <= code.keys():
        return {}
    bodies = _bodies(code)
    for name, body in bodies.items():
        if len(body) > code[name].size:
            raise ModelError(f"this libc's {name} is too short to be replaced by the model's")
    if OVER_READ in code:
        bodies[OVER_READ] = BREAKPOINT
    if WIPE in code:
        bodies[WIPE] = memory.read(*code[WIPE]).replace(_WIPES_ALL, _SPARES_X87)
    for name, body in bodies.items():
        memory.write(code[name].address, body)
    return {code[name].address: name for name in bodies if bodies[name].startswith(BREAKPOINT)}


def rights_of(tid: int) -> int:
    """Return what a stopped thread's PKRU would hold."""
    state = ptrace.get_register_set(tid, NT_FPREGSET)
    # The eight registers are saved from the top of the x87 stack on.
    top = struct.unpack_from("<H", state, FXSAVE_STATUS)[0] >> 11 & 7
    return int(struct.unpack_from("<I", state, FXSAVE_STACK + 16 * (-top % 8))[0])
