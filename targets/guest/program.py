"""A user-space service, running in the guest so that physical memory can be attacked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pudica.targets.base import Setup
from pudica.targets.guest import initramfs
from pudica.targets.guest.image import GuestImage
from pudica.targets.guest.ram import PAGE
from pudica.targets.guest.service import WORKSPACE_PAGES, GuestService, GuestTarget, Workspace
from pudica.targets.host import back_ends
from pudica.targets.host.evidence import Evidence
from pudica.targets.keys.keyfile import keyring_records
from pudica.targets.keys.labkeys import LabKeys
from pudica.targets.model.process import xbegin_offsets
from pudica.targets.protocol.launch import WEAK_STORAGE, service_argv
from pudica.validators.common.native import native_file
from pudica.validators.dumps.symbols import read_image
from pudica.validators.errors import PudicaError

PROGRAM, SECRET_FD = "/bin/service", 9
BYTES_PER_LINE = 1024  # a terminal's line holds 4,095 characters


class ProgramService(GuestService):
    """A guest in which a user-space program serves the requests."""

    def __init__(
        self, image: GuestImage, program: Path, secret: bytes, setup: Setup, evidence: Evidence
    ) -> None:
        super().__init__(image, program, setup, evidence)
        self._secret = secret
        self.files |= initramfs.with_libraries({PROGRAM: program})
        self.files["/keys"] = keyring_records(setup.keys.file)

    def bring_up(self) -> None:
        """Start the program, give it its secret and its keys, and find its workspace.

        The service waits for its wrapped keys, which leaves time to attach the model.
        """
        guest, launch = self.guest, f"taskset 2 {self._command()}"
        self._pid = int(guest.run(f"mkfifo /fifo; {launch} >/log 2>&1 & echo $!"))
        self.wait_for_terminal(b"Secret: ")
        for at in range(0, len(self._secret), BYTES_PER_LINE):
            guest.terminal.sendall(self._secret[at : at + BYTES_PER_LINE].hex().encode() + b"\n")
        guest.terminal.sendall(b"\n")
        wait_for_go = "until [ -e /go ]; do usleep 10000; done"
        guest.run(f"(exec 3>/fifo; {wait_for_go}; cat /keys >&3) >/dev/null 2>&1 &")
        maps = f"/proc/{self._pid}/maps"
        is_loaded = f"grep -q {PROGRAM} {maps} && grep -q libc.so {maps}"
        first = guest.run(self._until(is_loaded) + f"grep -m 1 {PROGRAM} {maps}")
        base = int(first.partition("-")[0], 16)
        if self.driver:
            self.driver.watch([base + offset for offset in xbegin_offsets(self.program)])
        guest.run("touch /go;" + self._until("grep -q serving /log"))
        self._find_workspace(base)
        self._read_back_end(self.program, self._pid, base)

    def _command(self) -> str:
        """Return the shell command that starts the service.

        It asks the terminal for the secret, reads the keys from /fifo, and becomes PROGRAM.
        """
        splits, path = self.setup.splits, Path("/tmp/socket")
        argv = service_argv(
            Path(PROGRAM), path, 0, SECRET_FD, 1, splits, [WEAK_STORAGE], self._modelled
        )
        return f"agent launch /dev/ttyS1 /fifo {' '.join(argv)}"

    def _until(self, condition: str) -> str:
        alive = f"[ -e /proc/{self._pid}/exe ] || {{ cat /log; exit 1; }}"
        return f" until {condition}; do {alive}; usleep 10000; done; "

    def _physical(self, pid: int, *addresses: int) -> list[int]:
        words = self.guest.run(f"agent physical {pid} {' '.join(map(str, addresses))}")
        return [int(word) for word in words.split()]

    def _read_back_end(self, program: Path, pid: int, base: int) -> None:
        if symbol := read_image(program).named(back_ends.SYMBOL):
            (address,) = self._physical(pid, base + symbol.offset)
            self.back_end = back_ends.back_end_details(self.guest.ram.read(address, 1))

    def _find_workspace(self, base: int) -> None:
        if (symbol := read_image(self.program).named("pudica_worker_map")) is None:
            raise PudicaError("the program has no symbol pudica_worker_map")
        (entry,) = self._physical(self._pid, base + symbol.offset)
        start = self.guest.ram.read_word(entry)
        pages = self._physical(
            self._pid, *(start + number * PAGE for number in range(WORKSPACE_PAGES))
        )
        signature = self.guest.ram.read(entry, 16)
        self.cpu_workspaces = [Workspace(pages, entry, signature)]


@dataclass(frozen=True, kw_only=True)
class GuestProgram(GuestTarget):
    """The variant of a user-space target that runs in the guest.

    It claims nothing: memfd_secret does not hide a page from physical memory.
    """

    program: str
    secret: Callable[[LabKeys], bytes]
    uses_workspace: bool = True

    def start(self, setup: Setup) -> ProgramService:
        program, evidence = native_file(self.program), self.evidence(setup.machine)
        service = ProgramService(self.image(), program, self.secret(setup.keys), setup, evidence)
        service.has_open_workspace = self.uses_workspace and not self.transactional
        return service
