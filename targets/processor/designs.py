"""The configurations of the modelled processor. docs/processors.md says what each leaves out."""

from dataclasses import dataclass, replace

from pudica.targets.processor.abi import PAGE
from pudica.targets.processor.contexts import (
    CheckedContext,
    ClearContext,
    HiddenContext,
    SealedContext,
)
from pudica.targets.processor.memories import PlainMemory, SevMemory, SgxMemory, XomMemory

MIB = 1 << 20


@dataclass(frozen=True)
class Design:
    """The mechanisms that a processor is made of."""

    memory: type[PlainMemory]
    context: type[ClearContext]
    by_instruction: bool = False  # each load and store says whether it is secure; else its page
    private_frames: int = 1024 * MIB // PAGE  # beyond these, the system must page
    cache_size: int = 128 * 1024
    key_table_size: int = 4


PLAIN = Design(PlainMemory, ClearContext)
XOM = Design(XomMemory, SealedContext, by_instruction=True)
SGX = Design(SgxMemory, HiddenContext, private_frames=int(93.5 * MIB) // PAGE)
SEV = Design(SevMemory, ClearContext)
SEV_ES = replace(SEV, context=CheckedContext)
