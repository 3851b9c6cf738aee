"""The kernel module, loaded and unlocked in a guest."""

from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from iced_x86 import Decoder, Mnemonic

from pudica.targets.base import Setup
from pudica.targets.guest.image import GuestImage
from pudica.targets.guest.ram import PAGE
from pudica.targets.guest.service import WORKSPACE_PAGES, GuestService, Workspace
from pudica.targets.host import back_ends
from pudica.targets.host.evidence import Evidence
from pudica.targets.keys.unlocking import unlock_bundle
from pudica.validators.errors import PudicaError

# struct cpu_space in native/kernel/workers.c: the workspace, a signature, and the busy flag.
WORKSPACE_SIZE, SIGNATURE = 13568, b"mimosa!!"


class ModuleService(GuestService):
    """A guest in which the kernel module serves the requests."""

    def __init__(self, image: GuestImage, module: Path, setup: Setup, evidence: Evidence) -> None:
        super().__init__(image, module, setup, evidence)
        self.files |= {"/mimosa.ko": module.read_bytes(), "/bundle": unlock_bundle(setup.keys.file)}

    def bring_up(self) -> None:
        self.load_module()
        status, said = self.unlock(self.setup.keys.passphrase)
        if status:
            raise PudicaError(self.problem() or f"the module was not unlocked: {said.strip()}")
        self.back_end = back_ends.back_end_details(self.bus.read(self._back_end_address, 1))

    def load_module(self) -> None:
        """Insert the module, find its workspaces, and show its XBEGINs to the model, if any."""
        self.guest.run(f"insmod /mimosa.ko splits={self.setup.splits or 1}")
        symbols = self._addresses("mimosa_spaces", "pudica_transact", back_ends.SYMBOL)
        self._back_end_address = symbols[back_ends.SYMBOL]
        spaces = self._word(symbols["mimosa_spaces"])
        self.cpu_workspaces = [self._workspace(self._word(spaces + 8 * cpu)) for cpu in (0, 1)]
        if self.driver:
            start = symbols["pudica_transact"]
            code = Decoder(64, self.bus.read(start, 128), ip=start)
            if not (sites := [each.ip for each in code if each.mnemonic == Mnemonic.XBEGIN]):
                raise PudicaError("the module has no XBEGIN where the model expects one")
            self.driver.watch(sites)

    def unlock(self, passphrase: bytes) -> tuple[int, str]:
        """Run `unlock` with the passphrase, and return its exit status and output.

        The passphrase is typed on a serial terminal, as a file or a pipe would leave it in RAM.
        """
        guest = self.guest
        say_so = "{ s=$?; echo 'No: ' >/dev/ttyS1; exit $s; }"
        guest.begin(f"unlock /dev/mimosa /bundle /dev/ttyS1 || {say_so}")
        was_asked = self.wait_for_terminal(b"Passphrase: ", b"No: ").endswith(b"Passphrase: ")
        if was_asked:
            guest.terminal.sendall(passphrase + b"\n")
        status, said = guest.finish()
        if status and was_asked:
            self.wait_for_terminal(b"No: ")
        return status, said

    def _addresses(self, *names: str) -> dict[str, int]:
        """Return where these symbols were loaded. Emulated, /proc/kallsyms takes a second."""
        with self.program.open("rb") as stream:
            module = ELFFile(stream)
            table = module.get_section_by_name(".symtab")
            assert isinstance(table, SymbolTableSection)
            found = {each.name: each for each in table.iter_symbols() if each.name in names}
            sections = [module.get_section(each["st_shndx"]).name for each in found.values()]
        starts = self.guest.run(f"cd /sys/module/mimosa/sections; cat {' '.join(sections)}").split()
        return {
            name: int(start, 16) + symbol["st_value"]
            for (name, symbol), start in zip(found.items(), starts, strict=True)
        }

    def _word(self, address: int) -> int:
        return int.from_bytes(self.bus.read(address, 8), "little")

    def _workspace(self, address: int) -> Workspace:
        if self.bus.read(address + WORKSPACE_SIZE, len(SIGNATURE)) != SIGNATURE:
            raise PudicaError("the module's workspace is not where the lab expects it")
        pages = [self.bus.physical(address + number * PAGE) for number in range(WORKSPACE_PAGES)]
        return Workspace(pages, self.bus.physical(address + WORKSPACE_SIZE), SIGNATURE)
