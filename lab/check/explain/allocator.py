"""Where a process has glibc's free and realloc, and how far one of their blocks reaches."""

import os

from pudica.lab.check.capture import free_log
from pudica.targets.tracing.memory import ProcessMemory
from pudica.targets.unwinding.snapshot import CodeLayout
from pudica.targets.unwinding.unwinder import Unwinder

FREE, REALLOC = "free", "realloc"
_IS_MAPPED, _FLAGS = 2, 7


def address_of(function: str, layout: CodeLayout, unwinder: Unwinder) -> int | None:
    """Return the address of free or realloc: the hook's of --frees, or else glibc's."""
    by_name = {os.path.basename(file.path): file for file in layout.files}
    hook, library = by_name.get(free_log.LIBRARY), by_name.get("libc.so.6")
    program = by_name.get(os.path.basename(layout.program))  # it may be static
    if (loaded := hook or library or program) and (file := unwinder.file(loaded.path)):
        # Only glibc has the long names, and other allocators' blocks have other headers.
        offset = file.offset_of(function if hook else f"__libc_{function}")
        if offset is not None and layout.is_code(loaded.start + offset):
            return loaded.start + offset
    return None


def block_at(memory: ProcessMemory, pointer: int) -> range:
    """Return the addresses of a block that is in use, by its header."""
    header = memory.read_word(pointer - 8) if pointer else 0
    return range(pointer, pointer + (header & ~_FLAGS) - (16 if header & _IS_MAPPED else 8))
