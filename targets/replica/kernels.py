"""Tells from a trace which of the core's back ends has really done the arithmetic."""

from pudica.targets.host.machine import BackEnd
from pudica.targets.model.hooks import ModelError
from pudica.targets.model.recorder import executed_bytes
from pudica.targets.replica.program import LoadedProgram

# How the names start of the functions that only one back end calls.
_PREFIXES = {
    BackEnd.PORTABLE: "pudica_portable_reduce",  # IFMA borrows the portable product
    BackEnd.ADX: "pudica_adx_",
    BackEnd.IFMA: "pudica_ifma_",
}


class KernelLog:
    """The kernels that ran in a program while one back end was chosen."""

    def __init__(self, program: LoadedProgram, back_end: BackEnd) -> None:
        self.ran: set[str] = set()
        self._back_end, self._size = back_end, program.writable_from - program.base
        code = [section for section in program.sections if section.name.startswith(".text")]
        self._offsets = {
            name: symbol.address - program.base
            for name, symbol in program.symbols.items()
            if name.startswith(tuple(_PREFIXES.values()))
            and any(section.holds(symbol.address) for section in code)
        }
        self._own = {name for name in self._offsets if name.startswith(_PREFIXES[back_end])}

    def add(self, trace: memoryview) -> None:
        """Note the kernels that the trace enters."""
        executed = executed_bytes(trace, self._size)
        self.ran |= {name for name, offset in self._offsets.items() if executed[offset]}

    def require(self, every_kernel: bool) -> None:
        """Raise ModelError unless the back end's kernels ran, all or some, and no other's did."""
        if foreign := self.ran - self._own:
            raise ModelError(f"{min(foreign)} ran in place of the {self._back_end} back end")
        if not self.ran:
            raise ModelError(f"the {self._back_end} back end never ran, so it went unchecked")
        if every_kernel and (missed := self._own - self.ran):
            raise ModelError(f"{min(missed)} never ran, so it went unchecked")
